#include "passes/coded_weights.h"

#include <algorithm>

#include "ir/evaluate.h"
#include "passes/query.h"
#include "passes/views.h"
#include "support/element.h"

namespace kiln::passes {
namespace {

using ir::ScalarFn;
using ir::Value;

Tensor applied(const ir::Op& op, const Tensor& operand) {
  return ir::evaluate(op, std::span(&operand, 1)).front();
}

std::optional<Tensor> parameter(const Value* given, float fallback, int rank) {
  const std::optional<Tensor> elements = given != nullptr
                                             ? ir::evaluate_constant(given)
                                             : Tensor::copy_of(DataType::Float32, {}, std::vector{fallback});
  if (!elements) return std::nullopt;
  return elements->converted(DataType::Float32)
      .reshaped(elements->rank() == 0 ? Extents(rank, 1) : elements->shape());
}

std::optional<CodedWeights> weights_of(const Dequantization& found) {
  std::optional<Tensor> codes = ir::evaluate_constant(found.codes);
  if (!codes || codes->size() == 0) return std::nullopt;
  const std::optional<Tensor> zeros = parameter(found.zero, 0, codes->rank());
  const std::optional<Tensor> scales = parameter(found.scale, 1, codes->rank());
  if (!zeros || !scales) return std::nullopt;
  if (found.is_float8) codes = Tensor::copy_of(DataType::Float8, codes->shape(), codes->bytes());
  Shape shape;
  for (int axis = 0; axis < codes->rank(); ++axis)
    shape.emplace_back(std::max(zeros->shape()[axis], scales->shape()[axis]));
  const ir::Broadcast to_both = {shape};
  return CodedWeights{*codes, applied(to_both, *zeros), applied(to_both, *scales)};
}

/// The parameters may vary along the first of the axes that merge into one, which makes blocks of the others.
std::optional<CodedWeights> reshaped_weights(const CodedWeights& weights, const Shape& shape) {
  const auto groups = group_axes(to_shape(weights.codes.shape()), shape);
  if (!groups) return std::nullopt;
  Extents counts(shape.size(), 1);
  for (const auto& [from, to] : *groups) {
    const Extents own = pick(weights.scales.shape(), from);
    if (element_count(own) == 1) continue;
    if (to.size() != 1 || element_count(own) != own.front()) return std::nullopt;
    counts[to.front()] = own.front();
  }
  return CodedWeights{weights.codes.reshaped(evaluate(shape, {})), weights.zeros.reshaped(counts),
                      weights.scales.reshaped(counts)};
}

}  // namespace

std::optional<Dequantization> as_dequantization(const Value* value) {
  Dequantization found;
  const Shape& shape = value->shape();
  if (comes_from(value, ScalarFn::Cast) && is_short_float(value->element())) value = source(value);
  for (const auto& [fn, operand] : {std::pair(ScalarFn::Mul, &found.scale), {ScalarFn::Sub, &found.zero}}) {
    if (!comes_from(value, fn)) continue;
    *operand = source(value, 1);
    value = source(value, 0);
  }
  found.is_float8 = comes_from(value, ScalarFn::DecodeFloat8);
  const bool is_wide = value->element() == DataType::Float32 ||
                       (value->element() == DataType::Int32 && found.scale == nullptr);
  if (!is_wide || value->shape() != shape || !(found.is_float8 || comes_from(value, ScalarFn::Cast)))
    return std::nullopt;
  found.codes = source(value);
  return is_byte_integer(found.codes->element()) ? std::optional(found) : std::nullopt;
}

bool CodedWeights::is_per_index_of(int axis) const {
  return scales.size() == 1 ||
         (scales.size() == codes.shape()[axis] && scales.size() == scales.shape()[axis]);
}

std::optional<CodedWeights> as_coded_weights(const Value* value) {
  std::vector<const Value*> views;
  for (; comes_from<ir::Transpose, ir::Reshape>(value) && is_static(value->shape()); value = source(value))
    views.push_back(value);
  const std::optional<Dequantization> found = as_dequantization(value);
  std::optional<CodedWeights> weights = found ? weights_of(*found) : std::nullopt;
  for (; weights && !views.empty(); views.pop_back()) {
    if (const auto* op = views.back()->produced_by<ir::Transpose>()) {
      weights = {applied(*op, weights->codes), applied(*op, weights->zeros), applied(*op, weights->scales)};
    } else {
      weights = reshaped_weights(*weights, views.back()->shape());
    }
  }
  return weights;
}

bool expands_codes(const ir::Node& node) {
  return is_any<ir::Map>(node) && node.result()->rank() >= 2 && is_byte_integer(node.operand(0)->element()) &&
         as_dequantization(node.result()).has_value();
}

}  // namespace kiln::passes
