// Shortens chains of Reshapes, Transposes, Slices, Pads and Concats.

#include <algorithm>

#include "passes/query.h"
#include "passes/rules.h"
#include "passes/views.h"

namespace kiln::passes {
namespace {

using ir::Axes;
using ir::Value;

Value* merge_reshapes(Site& at, const ir::Reshape& op) {
  Value* x = at.operand();
  if (x->shape() == op.shape) return x;
  return comes_from<ir::Reshape>(x) ? reshaped(at, source(x), op.shape) : nullptr;
}

Value* merge_transposes(Site& at, const ir::Transpose& op) {
  Value* x = at.operand();
  if (const auto* inner = x->produced_by<ir::Transpose>()) {
    return transposed(at, source(x), pick(inner->permutation, op.permutation));
  }
  return keeps_order(x->shape(), op.permutation) ? reshaped(at, x, at.shape()) : nullptr;
}

/// Two Transposes around a Reshape are one Transpose of the axes that the Reshape splits and merges.
Value* merge_transposes_across_reshape(Site& at, const ir::Transpose& outer) {
  if (!comes_from<ir::Reshape>(at.operand())) return nullptr;
  const Value* middle = source(at.operand());
  const auto* inner = middle->produced_by<ir::Transpose>();
  if (inner == nullptr) return nullptr;
  const auto parts = refine(middle->shape(), at.operand()->shape());
  if (!parts) return nullptr;
  const Axes order_before = flattened(pick(parts->from, ir::inverse(inner->permutation)));
  const Axes order_after = flattened(pick(parts->to, outer.permutation));
  Value* split = reshaped(at, source(middle), pick(parts->shape, order_before));
  return reshaped(at, transposed(at, split, pick(ir::inverse(order_before), order_after)), at.shape());
}

Value* merge_slices(Site& at, const ir::Slice& op) {
  Value* x = at.operand();
  const Axes axes = axis_range(0, x->rank());
  if (std::ranges::all_of(axes, [&](int axis) { return takes_all(op, x->shape(), axis); })) return x;
  const auto* inner = x->produced_by<ir::Slice>();
  if (inner == nullptr) return nullptr;
  ir::Slice merged = op;
  for (const int axis : axes) {
    merged.starts[axis] = inner->starts[axis] + op.starts[axis] * inner->steps[axis];
    if (__builtin_mul_overflow(op.steps[axis], inner->steps[axis], &merged.steps[axis])) return nullptr;
  }
  return at.add(merged, {source(x)});
}

/// Whether `slice` reads only positions from `start` on, and fewer than `size` further, along `axis`.
bool reads_within(const ir::Slice& slice, int axis, const Dim& start, const Dim& size) {
  Dim least = slice.starts[axis];
  Dim greatest = least + (slice.sizes[axis] - 1) * slice.steps[axis];
  if (slice.steps[axis] < 0) std::swap(least, greatest);
  return provably_less_equal(start, least) && provably_less(greatest, start + size);
}

Value* slice_one_part(Site& at, const ir::Slice& op) {
  const auto* concat = at.operand()->produced_by<ir::Concat>();
  if (concat == nullptr) return nullptr;
  Dim start = 0;
  for (Value* part : at.operand()->producer()->operands()) {
    const Dim& size = part->shape()[concat->axis];
    if (reads_within(op, concat->axis, start, size)) {
      ir::Slice inside = op;
      inside.starts[concat->axis] += -start;
      return at.add(inside, {part});
    }
    start += size;
  }
  return nullptr;
}

/// A Concat need not hold the parts that its only reader passes over. So a tensor that is filled in piece by
/// piece becomes one Concat.
Value* slice_fewer_parts(Site& at, const ir::Slice& op) {
  const Value* x = at.operand();
  const auto* concat = x->produced_by<ir::Concat>();
  if (concat == nullptr || x->use_count() != 1) return nullptr;
  const int axis = concat->axis;
  std::span<Value* const> parts = x->producer()->operands();
  Dim start = 0;
  Dim size = x->shape()[axis];
  while (parts.size() > 1) {
    const Dim& first = parts.front()->shape()[axis];
    const Dim& last = parts.back()->shape()[axis];
    if (reads_within(op, axis, start + first, size - first)) {
      start += first;
      size = size - first;
      parts = parts.subspan(1);
    } else if (reads_within(op, axis, start, size - last)) {
      size = size - last;
      parts = parts.first(parts.size() - 1);
    } else {
      break;
    }
  }
  if (parts.size() == x->producer()->operands().size()) return nullptr;
  ir::Slice inside = op;
  inside.starts[axis] += -start;
  return at.add(inside, {at.add(*concat, {parts.begin(), parts.end()})});
}

Value* slice_inside_padding(Site& at, const ir::Slice& op) {
  const auto* pad = at.operand()->produced_by<ir::Pad>();
  if (pad == nullptr) return nullptr;
  Value* x = source(at.operand());
  ir::Slice inside = op;
  for (int axis = 0; axis < x->rank(); ++axis) {
    if (!reads_within(op, axis, pad->before[axis], x->shape()[axis])) return nullptr;
    inside.starts[axis] += -pad->before[axis];
  }
  return at.add(inside, {x});
}

Value* merge_pads(Site& at, const ir::Pad& op) {
  Value* x = at.operand();
  if (x->shape() == at.shape()) return x;
  const auto* inner = x->produced_by<ir::Pad>();
  if (inner == nullptr || source(x, 1) != at.operand(1)) return nullptr;
  ir::Pad merged = op;
  for (int axis = 0; axis < x->rank(); ++axis) {
    merged.before[axis] += inner->before[axis];
    merged.after[axis] += inner->after[axis];
  }
  return at.add(merged, {source(x), at.operand(1)});
}

Value* flatten_concat(Site& at, const ir::Concat& op) {
  std::vector<Value*> parts;
  for (Value* part : at.operands()) {
    const auto* inner = part->produced_by<ir::Concat>();
    if (inner != nullptr && inner->axis == op.axis && part->use_count() == 1) {
      parts.insert(parts.end(), part->producer()->operands().begin(), part->producer()->operands().end());
    } else if (part->shape()[op.axis] != 0) {
      parts.push_back(part);
    }
  }
  if (parts.size() <= 1) return parts.empty() ? nullptr : parts[0];
  return parts == at.operands() ? nullptr : at.add(op, parts);
}

/// Neighbouring Slices of one tensor, put back together.
Value* rejoin_slices(Site& at, const ir::Concat& op) {
  for (std::size_t i = 0; i + 1 < at.operands().size(); ++i) {
    const auto* first = at.operand(i)->produced_by<ir::Slice>();
    const auto* second = at.operand(i + 1)->produced_by<ir::Slice>();
    if (first == nullptr || second == nullptr || source(at.operand(i)) != source(at.operand(i + 1))) continue;
    Shape next_starts = first->starts;
    next_starts[op.axis] += first->sizes[op.axis] * first->steps[op.axis];
    if (second->starts != next_starts || second->steps != first->steps) continue;
    ir::Slice both = *first;
    both.sizes[op.axis] += second->sizes[op.axis];
    std::vector<Value*> parts = at.operands();
    parts[i] = at.add(both, {source(at.operand(i))});
    parts.erase(parts.begin() + static_cast<std::ptrdiff_t>(i) + 1);
    return parts.size() == 1 ? parts[0] : at.add(op, parts);
  }
  return nullptr;
}

}  // namespace

Rules index_rules() {
  return {
      {"merge_reshapes", merge_reshapes},
      {"merge_transposes", merge_transposes},
      {"merge_transposes_across_reshape", merge_transposes_across_reshape},
      {"merge_slices", merge_slices},
      {"slice_one_part", slice_one_part},
      {"slice_fewer_parts", slice_fewer_parts},
      {"slice_inside_padding", slice_inside_padding},
      {"merge_pads", merge_pads},
      {"flatten_concat", flatten_concat},
      {"rejoin_slices", rejoin_slices},
  };
}

}  // namespace kiln::passes
