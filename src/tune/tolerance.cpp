#include "tune/tolerance.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <vector>

namespace kiln::tune {
namespace {

double kernel_tolerance(DataType type) {
  switch (type) {
    case DataType::Float64: return 1e-10;
    case DataType::Float32: return 1e-4;
    case DataType::Float16: return 4e-3;
    case DataType::BFloat16:
    case DataType::Float8: return 3e-2;
    default: return 0;
  }
}

/// Whether the epilogue turns the anchor's result into steps, as a quantisation or a threshold does.
bool makes_steps(const fuse::ScalarProgram& epilogue) {
  using enum ir::ScalarFn;
  using Kind = fuse::Instruction::Kind;
  std::vector<bool> from_anchor;
  const auto follows_anchor = [&](fuse::Register value) {
    return value != fuse::kNoRegister && from_anchor[value];
  };
  for (const fuse::Instruction& instruction : epilogue.instructions) {
    const auto& arguments = instruction.arguments;
    from_anchor.push_back(instruction.kind == Kind::AnchorResult ||
                          std::ranges::any_of(arguments, follows_anchor));
    if (!from_anchor.back() || instruction.kind != Kind::Apply) continue;
    const ir::ScalarFn fn = instruction.fn;
    if (fn == Quantize || fn == EncodeFloat8 || fn == Floor || fn == Ceil || fn == Round || fn == Sign ||
        fn == Rem)
      return true;
    if (fn == Cast && is_float(instruction.type) != is_float(epilogue.instructions[arguments[0]].type))
      return true;
    if (fn == Select && !follows_anchor(arguments[1]) && !follows_anchor(arguments[2])) return true;
  }
  return false;
}

}  // namespace

double loosest_tolerance(const fuse::Problem& problem, double (*of_type)(DataType)) {
  const bool is_tf32 = problem.allow_tf32 && std::ranges::any_of(problem.inputs, [&](const fuse::View& view) {
                         return problem.type_of(view) == DataType::Float32;
                       });
  double loosest = is_tf32 ? of_type(DataType::Float16) : 0;
  for (const fuse::Operand& operand : problem.operands) loosest = std::max(loosest, of_type(operand.type));
  for (const fuse::ScalarProgram* program : {&problem.prologue, &problem.epilogue}) {
    for (const fuse::Instruction& instruction : program->instructions)
      loosest = std::max(loosest, of_type(instruction.type));
  }
  for (const fuse::Problem& link : problem.links)
    loosest = std::max(loosest, loosest_tolerance(link, of_type));
  return loosest;
}

double tolerance(const fuse::Problem& problem) {
  // Which of several updates wins is unspecified, and the made-up indices collide.
  const auto* scatter = problem.anchor_as<ir::Scatter>();
  if (scatter != nullptr && scatter->combine == ir::Combine::Replace)
    return std::numeric_limits<double>::infinity();
  if (!problem.links.empty()) {
    double loosest = 0;
    for (const fuse::Problem& link : problem.links) loosest = std::max(loosest, tolerance(link));
    return loosest;
  }
  const double loosest = loosest_tolerance(problem, kernel_tolerance);
  const bool has_steps = makes_steps(problem.epilogue) ||
                         std::ranges::any_of(problem.operands, [](const fuse::Operand& operand) {
                           return operand.role == fuse::Operand::Role::Output && !is_float(operand.type);
                         });
  // An error of e moves about that share of the elements across a threshold, each by a whole step.
  return has_steps ? std::sqrt(loosest) : loosest;
}

}  // namespace kiln::tune
