#include "inspect/layout.h"

#include <algorithm>
#include <array>

namespace kiln::inspect {
namespace {

using fuse::Problem;

enum class Pattern : std::uint8_t { Dense, Broadcast, Partial, Strided, Masked, Gathered };

Pattern pattern_of(const Problem& problem, const fuse::Access& access, const Shape& space) {
  Shape moving;
  Shape strides;
  for (std::size_t axis = 0; axis < space.size(); ++axis) {
    if (access.strides[axis] == 0) continue;
    moving.push_back(space[axis]);
    strides.push_back(access.strides[axis]);
  }
  if (!moving.empty() && fuse::merged_stride(moving, strides) != Dim(1)) return Pattern::Strided;
  if (product(moving) != problem.operands[access.operand].size) return Pattern::Partial;
  return product(moving) == product(space) ? Pattern::Dense : Pattern::Broadcast;
}

Pattern worst_pattern(const Problem& problem, int operand) {
  Pattern worst = Pattern::Dense;
  const auto note = [&](const fuse::Access& access, const Shape& space, Pattern least = Pattern::Dense) {
    if (access.operand == operand) worst = std::max({worst, least, pattern_of(problem, access, space)});
  };
  for (const Problem& link : problem.links) worst = std::max(worst, worst_pattern(link, operand));
  for (const fuse::View& view : problem.inputs) note(view, view.shape);
  for (const fuse::ScalarProgram* program : {&problem.prologue, &problem.epilogue}) {
    for (const fuse::Instruction& load : program->instructions) {
      if (load.kind != fuse::Instruction::Kind::Load) continue;
      note(load.access, program->space,
           load.displacement() != fuse::kNoRegister ? Pattern::Gathered
           : load.predicate() != fuse::kNoRegister  ? Pattern::Masked
                                                    : Pattern::Dense);
    }
    for (const fuse::Store& store : program->stores) note(store.access, program->space);
  }
  return worst;
}

bool has_contiguous_rows(const fuse::View& view) {
  return view.shape.back() == 1 || view.strides.back() == 1;
}

}  // namespace

std::string_view layout_of(const Problem& problem) {
  if (!problem.links.empty()) return layout_of(problem.links.front());
  if (problem.anchor_as<ir::Conv>() != nullptr || problem.anchor_as<ir::ConvTranspose>() != nullptr ||
      problem.anchor_as<ir::Pool>() != nullptr)
    return has_contiguous_rows(problem.inputs[0]) ? "channels last" : "planar to channels last";
  if (problem.anchor_as<ir::Attention>() != nullptr) return "token major";
  if (problem.anchor_as<ir::MatMul>() != nullptr && !has_contiguous_rows(problem.inputs[1]))
    return "row by column major";
  return "row major";
}

std::string_view access_to(const Problem& problem, int operand) {
  constexpr std::array kNames = {"dense", "broadcast", "partial", "strided", "masked", "gathered"};
  return kNames[static_cast<std::size_t>(worst_pattern(problem, operand))];
}

}  // namespace kiln::inspect
