// Turns a Gather or a Scatter of evenly spaced indices into views, and gives other Gathers the Transpose that
// follows them.

#include <algorithm>

#include "passes/affine.h"
#include "passes/query.h"
#include "passes/rules.h"
#include "passes/views.h"

namespace kiln::passes {
namespace {

using ir::Axes;
using ir::Value;

/// Evenly spaced positions along one axis of the data, laid out row-major over some axes of the result.
struct Run {
  Dim start;
  std::int64_t step = 1;
  Axes result_axes;
};

std::optional<Run> as_run(const Value* indices, const Dim& limit) {
  std::optional<Affine> affine = as_affine(indices);
  if (!affine) return std::nullopt;
  auto range = range_of(*affine, indices->shape());
  if (!range) return std::nullopt;
  const Dim wrap = provably_less(range->greatest, 0) ? limit : 0;
  if (!provably_less_equal(0, range->least + wrap) || !provably_less(range->greatest + wrap, limit)) {
    return std::nullopt;
  }
  Run run{affine->offset + wrap, 1, axis_range(0, indices->rank())};
  std::erase_if(run.result_axes, [&](int axis) { return affine->strides[axis] == 0; });
  if (run.result_axes.empty()) return run;

  const Dim& step = affine->strides[run.result_axes.back()];
  if (!step.is_constant()) return std::nullopt;
  run.step = step.constant();
  Shape strides = dense_strides(pick(indices->shape(), run.result_axes));
  for (Dim& stride : strides) stride *= step;
  return strides == pick(affine->strides, run.result_axes) ? std::optional(run) : std::nullopt;
}

/// The part of the data that a Gather reads or a Scatter writes.
struct Block {
  ir::Slice slice;
  /// The axes of the result or updates that its axes are made of, in order. Along the others, it repeats.
  Axes order;
};

/// `shape` is that of the result or updates.
std::optional<Block> as_block(const Value* data, const Axes& axis_of, std::span<Value* const> indices,
                              const Shape& shape) {
  Block block;
  auto next_indices = indices.begin();
  for (int axis = 0; axis < data->rank(); ++axis) {
    const Dim& limit = data->shape()[axis];
    std::optional<Run> run;
    if (axis_of[axis] == ir::kIndexed) {
      run = as_run(*next_indices++, limit);
    } else if (provably_less_equal(shape[axis_of[axis]], limit)) {
      run = Run{0, 1, {axis_of[axis]}};
    }
    if (!run) return std::nullopt;
    block.slice.starts.push_back(run->start);
    block.slice.sizes.push_back(product(pick(shape, run->result_axes)));
    block.slice.steps.push_back(run->step);
    for (const int followed : run->result_axes) {
      const bool is_diagonal = std::ranges::count(block.order, followed) > 0;
      if (is_diagonal) return std::nullopt;
      block.order.push_back(followed);
    }
  }
  return block;
}

Axes repeating_axes(const Block& block, int rank) {
  Axes axes = axis_range(0, rank);
  std::erase_if(axes, [&](int axis) { return std::ranges::count(block.order, axis) > 0; });
  return axes;
}

Value* gather_to_slice(Site& at, const ir::Gather& op) {
  Value* data = at.operand(0);
  const std::optional<Block> block =
      as_block(data, op.axis_of, std::span(at.operands()).subspan(1), op.shape);
  if (!block) return nullptr;
  const Axes repeating = repeating_axes(*block, at.result()->rank());
  const Shape distinct = joined(pick(op.shape, block->order), Shape(repeating.size(), 1));
  Value* taken = reshaped(at, at.add(block->slice, {data}), distinct);
  return expanded(at, transposed(at, taken, ir::inverse(flattened({block->order, repeating}))), op.shape);
}

/// `data` with `part` in place of `place`, whose steps are 1.
Value* with_part_replaced(Site& at, Value* data, ir::Slice place, Value* part) {
  for (int axis = data->rank() - 1; axis >= 0; --axis) {
    if (takes_all(place, data->shape(), axis)) continue;
    const auto stretch = [&](const Dim& begin, const Dim& end) {
      place.starts[axis] = begin;
      place.sizes[axis] = end - begin;
      return at.add(place, {data});
    };
    const Dim begin = place.starts[axis];
    const Dim end = begin + place.sizes[axis];
    const Dim& size = data->shape()[axis];
    std::vector<Value*> parts = {part};
    if (begin != 0) parts.insert(parts.begin(), stretch(0, begin));
    if (end != size) parts.push_back(stretch(end, size));
    part = at.add(ir::Concat{axis}, parts);
    place.starts[axis] = 0;
    place.sizes[axis] = size;
  }
  return part;
}

/// A shape for the data, and the same elements as a Slice of that in steps of 1.
struct DensePlace {
  Shape shape;
  ir::Slice slice;
};

/// Every k-th position of an axis is one column once the axis is split into rows of k.
std::optional<DensePlace> as_dense_place(const ir::Slice& slice, const Shape& shape) {
  DensePlace place;
  const auto add_axis = [&](const Dim& whole, const Dim& start, const Dim& size) {
    place.shape.push_back(whole);
    place.slice.starts.push_back(start);
    place.slice.sizes.push_back(size);
    place.slice.steps.push_back(1);
  };
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    const std::int64_t step = slice.steps[axis];
    const Dim& start = slice.starts[axis];
    if (step < 1 || !shape[axis].is_multiple_of(step) || (step > 1 && !start.is_constant()))
      return std::nullopt;
    add_axis(floor_div(shape[axis], step), floor_div(start, step), slice.sizes[axis]);
    if (step > 1) add_axis(step, floor_mod(start, step), 1);
  }
  return place;
}

/// This is how `x[..., a:b] = y` is exported. Unlike a Scatter, a Concat fuses and needs no indices.
Value* scatter_to_concat(Site& at, const ir::Scatter& op) {
  Value* data = at.operand(0);
  Value* updates = at.operand(1);
  if (op.combine != ir::Combine::Replace) return nullptr;
  const std::optional<Block> block =
      as_block(data, op.axis_of, std::span(at.operands()).subspan(2), updates->shape());
  const std::optional<DensePlace> place = block ? as_dense_place(block->slice, data->shape()) : std::nullopt;
  if (!place) return nullptr;
  const Axes repeating = repeating_axes(*block, updates->rank());
  if (product(pick(updates->shape(), repeating)) != 1) return nullptr;
  Value* ordered = transposed(at, updates, flattened({block->order, repeating}));
  Value* part = reshaped(at, ordered, place->slice.sizes);
  return reshaped(at, with_part_replaced(at, reshaped(at, data, place->shape), place->slice, part),
                  data->shape());
}

/// A look-up in a table can write its result in any order. This keeps a bias from such a table dense along
/// the keys.
Value* gather_in_final_order(Site& at, const ir::Transpose& op) {
  const Value* x = at.operand();
  const auto* gather = x->produced_by<ir::Gather>();
  // A Gather that keeps its rank passes layouts on instead.
  if (gather == nullptr || x->use_count() != 1 || source(x)->rank() == x->rank()) return nullptr;
  std::vector<Value*> operands = x->producer()->operands();
  for (std::size_t i = 1; i < operands.size(); ++i) {
    if (!keeps_order(operands[i]->shape(), op.permutation)) return nullptr;
    operands[i] = transposed(at, operands[i], op.permutation);
  }
  const Axes position = ir::inverse(op.permutation);
  Axes axis_of = gather->axis_of;
  for (int& axis : axis_of) axis = axis == ir::kIndexed ? axis : position[axis];
  return at.add(ir::Gather{axis_of, at.shape()}, operands);
}

}  // namespace

Rules gather_rules() {
  return {{"gather_to_slice", gather_to_slice},
          {"scatter_to_concat", scatter_to_concat},
          {"gather_in_final_order", gather_in_final_order}};
}

}  // namespace kiln::passes
