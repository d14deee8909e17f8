#include "inspect/workload.h"

#include <algorithm>

#include "support/element.h"
#include "support/format.h"

namespace kiln::inspect {
namespace {

using fuse::Problem;

double count_of(std::span<const Dim> shape, const Bindings& sizes) {
  double count = 1;
  for (const Dim& dim : shape) count *= static_cast<double>(dim.evaluate(sizes));
  return count;
}

/// Of a channels-last tensor.
double pixels_of(const Shape& shape, const Bindings& sizes) {
  return count_of(std::span(shape).first(shape.size() - 1), sizes);
}

/// The pairs of a query and a key that it sees, in one head.
double visible_pairs(const ir::Attention& op, std::int64_t queries, std::int64_t keys,
                     const Bindings& sizes) {
  if (!op.causal) return static_cast<double>(queries) * static_cast<double>(keys);
  const std::int64_t offset = std::min(op.causal_offset.evaluate(sizes), keys);
  double pairs = 0;
  for (std::int64_t query = 0; query < queries; ++query)
    pairs += static_cast<double>(std::clamp<std::int64_t>(query + offset + 1, 0, keys));
  return pairs;
}

double multiplications_of(const Problem& problem, const Bindings& sizes) {
  if (!arithmetic_of(problem)) return 0;
  const Shape result = fuse::anchor_shape(problem);
  const Shape& first = problem.inputs[0].shape;
  const Shape& second = problem.inputs[1].shape;
  if (problem.anchor_as<ir::Conv>() != nullptr) return pixels_of(result, sizes) * count_of(second, sizes);
  if (problem.anchor_as<ir::ConvTranspose>() != nullptr)
    return pixels_of(first, sizes) * count_of(second, sizes);
  if (const auto* attention = problem.anchor_as<ir::Attention>()) {
    return count_of(Shape{first[0], first[2], first[3] + result[3]}, sizes) *
           visible_pairs(*attention, first[1].evaluate(sizes), second[1].evaluate(sizes), sizes);
  }
  return count_of(result, sizes) * static_cast<double>(first.back().evaluate(sizes));
}

double distinct_elements(const fuse::Access& access, const Shape& space, const Bindings& sizes) {
  double count = 1;
  for (std::size_t axis = 0; axis < space.size(); ++axis) {
    if (access.strides[axis] != 0) count *= static_cast<double>(space[axis].evaluate(sizes));
  }
  return count;
}

/// Below 1 where a window's stride passes over pixels.
double share_of_image(const Problem& problem, const Bindings& sizes) {
  const auto* conv = problem.anchor_as<ir::Conv>();
  const auto* pool = problem.anchor_as<ir::Pool>();
  if (conv == nullptr && pool == nullptr) return 1;
  const ir::Window& window = conv != nullptr ? conv->window : pool->window;
  const double taps =
      pixels_of(fuse::anchor_shape(problem), sizes) * static_cast<double>(element_count(window.size));
  const double pixels = pixels_of(problem.inputs.front().shape, sizes);
  return taps < pixels ? taps / pixels : 1;
}

void add_used_elements(const Problem& problem, const Bindings& sizes, std::span<double> by_operand) {
  for (const Problem& link : problem.links) add_used_elements(link, sizes, by_operand);
  for (const fuse::View& view : problem.inputs) {
    const double share = &view == &problem.inputs.front() ? share_of_image(problem, sizes) : 1;
    by_operand[view.operand] += share * distinct_elements(view, view.shape, sizes);
  }
  for (const fuse::View& view : problem.outputs) by_operand[view.operand] += count_of(view.shape, sizes);
  for (const fuse::ScalarProgram* program : {&problem.prologue, &problem.epilogue}) {
    const double points = count_of(program->space, sizes);
    for (const fuse::Instruction& load : program->instructions) {
      if (load.kind != fuse::Instruction::Kind::Load) continue;
      const bool is_gathered = load.displacement() != fuse::kNoRegister;
      by_operand[load.access.operand] +=
          is_gathered ? points : distinct_elements(load.access, program->space, sizes);
    }
    for (const fuse::Store& store : program->stores) by_operand[store.access.operand] += points;
  }
}

}  // namespace

std::string to_string(const Arithmetic& arithmetic) {
  if (arithmetic.is_tf32) return "tf32";
  return arithmetic.left == arithmetic.right ? std::string(to_string(arithmetic.left))
                                             : kiln::format("{} x {}", arithmetic.left, arithmetic.right);
}

std::optional<Arithmetic> arithmetic_of(const Problem& problem) {
  for (const Problem& link : problem.links) {
    if (const auto arithmetic = arithmetic_of(link)) return arithmetic;
  }
  if (!problem.links.empty() || fuse::precision_of(problem).empty()) return std::nullopt;
  const DataType left = problem.type_of(problem.inputs[0]);
  // Packed weights are expanded to the type of the rows, and an image that is read in place to the weights'.
  const DataType right =
      problem.anchor_as<ir::PackedMatMul>() != nullptr ? left : problem.type_of(problem.inputs[1]);
  return Arithmetic{is_byte_integer(left) ? left : right, right, problem.allow_tf32};
}

double operations_of(const Problem& problem, const Bindings& sizes) {
  if (problem.links.empty()) return 2 * multiplications_of(problem, sizes);
  double operations = 0;
  for (const Problem& link : problem.links) operations += operations_of(link, sizes);
  return operations;
}

double bytes_of(const Problem& problem, const Bindings& sizes) {
  std::vector<double> used(problem.operands.size());
  add_used_elements(problem, sizes, used);
  double bytes = 0;
  for (std::size_t i = 0; i < used.size(); ++i) {
    const fuse::Operand& operand = problem.operands[i];
    if (operand.role == fuse::Operand::Role::Internal) continue;
    bytes += std::min(used[i], static_cast<double>(operand.size.evaluate(sizes))) *
             static_cast<double>(size_of(operand.type));
  }
  return bytes;
}

}  // namespace kiln::inspect
