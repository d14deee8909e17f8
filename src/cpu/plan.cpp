#include "cpu/plan.h"

namespace kiln::cpu {

void Plan::enter(fuse::Problem link) {
  link.operands = std::move(problem_.operands);
  problem_ = std::move(link);
}

fuse::View Plan::add_temporary(DataType type, Shape shape) {
  fuse::View view;
  view.operand = static_cast<int>(problem_.operands.size());
  view.strides = to_shape(broadcast_strides(shape));
  problem_.operands.push_back({fuse::Operand::Role::Output, type, product(shape)});
  view.shape = std::move(shape);
  return view;
}

Index Plan::tasks_for(double cycles) const {
  constexpr double kShortestTask = 6000;
  constexpr Index kTasksPerThread = 4;
  const Index threads = target_.threads;
  if (threads == 1) return 1;
  const auto tasks =
      static_cast<Index>(std::clamp<double>(cycles / kShortestTask, 1, kTasksPerThread * threads));
  return tasks < threads ? tasks : tasks / threads * threads;
}

Extents broadcast_strides(const Shape& shape) {
  Extents strides = extents_of(dense_strides(shape));
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    if (shape[axis] == 1) strides[axis] = 0;
  }
  return strides;
}

Index offset_of(Index point, std::span<const Index> shape, std::span<const Index> strides) {
  Index offset = 0;
  for (std::size_t axis = shape.size(); axis-- > 0 && point != 0; point /= shape[axis]) {
    offset += point % shape[axis] * strides[axis];
  }
  return offset;
}

}  // namespace kiln::cpu
