#include "ir/builder.h"

#include <algorithm>
#include <cstring>
#include <limits>
#include <utility>

#include "ir/symbolic_contents.h"
#include "ir/type_rules.h"
#include "support/element.h"
#include "support/error.h"

namespace kiln::ir {
namespace {

bool is_identity(const Op& op, const std::vector<Value*>& operands, const TensorType& result) {
  if (operands.empty() || operands[0]->type() != result) return false;
  const auto all_are = [](const auto& values, std::int64_t expected) {
    return std::ranges::all_of(values, [&](const auto& value) { return value == expected; });
  };
  if (const auto* map = std::get_if<Map>(&op)) return map->fn == ScalarFn::Cast;
  if (const auto* transpose = std::get_if<Transpose>(&op))
    return std::ranges::is_sorted(transpose->permutation);
  if (const auto* slice = std::get_if<Slice>(&op))
    return all_are(slice->starts, 0) && all_are(slice->steps, 1);
  if (const auto* pad = std::get_if<Pad>(&op)) return all_are(pad->before, 0) && all_are(pad->after, 0);
  return std::holds_alternative<Reshape>(op) || std::holds_alternative<Broadcast>(op) ||
         std::holds_alternative<Concat>(op);
}

Bounds range_of(DataType type) {
  if (type == DataType::UInt64) return {0, Bounds::kHighest};
  return dispatch(type, []<class T>() {
    return Bounds{convert<std::int64_t>(std::numeric_limits<T>::lowest()),
                  convert<std::int64_t>(std::numeric_limits<T>::max())};
  });
}

Shape with_leading_ones(Shape shape, std::size_t rank) {
  shape.insert(shape.begin(), rank - shape.size(), 1);
  return shape;
}

// `full` wherever `own` is not the constant 1: the shape that a Map wants of an operand.
Shape where_not_one(const Shape& own, Shape full) {
  for (std::size_t axis = 0; axis < own.size(); ++axis) {
    if (own[axis] == 1) full[axis] = 1;
  }
  return full;
}

void check_axis(const Value* x, int axis) {
  if (axis < 0 || axis >= x->rank()) fail(ErrorKind::InvalidModel, "{} has no axis {}", x->type(), axis);
}

}  // namespace

Value* Builder::add(Op op, std::vector<Value*> operands) {
  std::vector<TensorType> operand_types;
  for (const Value* operand : operands) {
    ensure(operand != nullptr, "an operand is missing");
    operand_types.push_back(operand->type());
  }
  const std::vector<TensorType> types = result_types(op, operand_types);
  ensure(types.size() == 1, "Builder::add is for primitives with one result");
  if (is_identity(op, operands, types[0])) return operands[0];
  if (Value* folded = fold(op, operands, types[0])) return folded;
  for (const Dim& dim : types[0].shape) require_less_equal(0, dim, "a size would be negative");
  return add_node(std::move(op), std::move(operands))->result();
}

Node* Builder::add_node(Op op, std::vector<Value*> operands, std::vector<Graph> regions) {
  Node* node = graph_->add(std::move(op), std::move(operands), before_, std::move(regions));
  node->sources = sources_;
  return node;
}

Value* Builder::fold(const Op& op, const std::vector<Value*>& operands, const TensorType& type) {
  std::optional<Shape> values = symbolic_contents(op, operands, type);
  if (!values) return nullptr;
  // A Dim does not wrap, so it must fit the type. Some exporters keep every shape in int32, so there a size
  // with no bound is guarded to fit.
  const Bounds range = range_of(type.element);
  const bool is_guarded = type.element == DataType::Int32;
  for (const Dim& value : *values) {
    const Bounds bounds = value.bounds();
    if (bounds.min < range.min && !(is_guarded && bounds.min == Bounds::kLowest)) return nullptr;
    if (bounds.max > range.max && !(is_guarded && bounds.max == Bounds::kHighest)) return nullptr;
  }
  for (const Dim& value : *values) {
    require_less_equal(range.min, value, "a size does not fit in int32");
    require_less_equal(value, range.max, "a size does not fit in int32");
  }
  return listed(type.element, kiln::evaluate(type.shape, {}), std::move(*values));
}

Value* Builder::listed(DataType type, Extents shape, Shape values) {
  if (is_static(values)) {
    return constant(
        Tensor::copy_of(DataType::Int64, std::move(shape), kiln::evaluate(values, {})).converted(type));
  }
  if (is_float(type)) return cast(listed(DataType::Int64, std::move(shape), std::move(values)), type);
  return add_node(FromDims{type, std::move(shape), std::move(values)}, {})->result();
}

Value* Builder::constant(Tensor value) { return add_node(Constant{std::move(value)}, {})->result(); }

Value* Builder::scalar(DataType type, double value) {
  return constant(Tensor::copy_of(DataType::Float64, {}, std::vector{value}).converted(type));
}

Value* Builder::integer(DataType type, std::int64_t value) { return from_dim(value, type); }

Value* Builder::from_dim(const Dim& value, DataType type) { return listed(type, {}, {value}); }

Value* Builder::from_dims(Shape values) {
  const Extents shape = {std::ssize(values)};
  return listed(DataType::Int64, shape, std::move(values));
}

Value* Builder::iota(const Dim& size, int axis, int rank) {
  Shape shape(static_cast<std::size_t>(rank), 1);
  shape.at(static_cast<std::size_t>(axis)) = size;
  return reshape(add(Iota{size}, {}), std::move(shape));
}

Value* Builder::map(ScalarFn fn, std::vector<Value*> operands) {
  Shape shape;
  for (const Value* operand : operands) shape = broadcast_shapes(shape, operand->shape());
  for (Value*& operand : operands) {
    if (operand->rank() == 0) continue;
    operand = with_rank(operand, static_cast<int>(shape.size()));
    operand = spread(operand, where_not_one(operand->shape(), shape));
  }
  return add(Map{fn}, std::move(operands));
}

Value* Builder::map(ScalarFn fn, Value* x, double scalar) {
  return map(fn, {x, this->scalar(x->element(), scalar)});
}

Value* Builder::cast(Value* x, DataType to) { return add(Map{ScalarFn::Cast, to}, {x}); }

Value* Builder::quantize(Value* x, DataType to) {
  return add(Map{to == DataType::Float8 ? ScalarFn::Cast : ScalarFn::Quantize, to}, {x});
}

Value* Builder::reshape(Value* x, Shape shape) {
  if (const Dim surplus = product(x->shape()) - product(shape); surplus != 0) {
    guard(surplus, Guard::Relation::Zero, kiln::format("cannot reshape {} to {}", x->shape(), shape));
  }
  return add(Reshape{std::move(shape)}, {x});
}

Value* Builder::with_rank(Value* x, int rank) {
  if (rank < x->rank())
    fail(ErrorKind::InvalidModel, "expected rank {} or less, but got {}", rank, x->type());
  if (rank == x->rank()) return x;
  return add(Reshape{with_leading_ones(x->shape(), static_cast<std::size_t>(rank))}, {x});
}

Value* Builder::transpose(Value* x, Axes permutation) { return add(Transpose{std::move(permutation)}, {x}); }

Value* Builder::broadcast_to(Value* x, const Shape& shape) {
  x = with_rank(x, static_cast<int>(shape.size()));
  require_broadcasts(x->shape(), shape, shape);
  return spread(x, shape);
}

Value* Builder::spread(Value* x, const Shape& shape) {
  if (x->shape() == shape) return x;
  const bool only_renames = std::ranges::equal(x->shape(), shape, [](const Dim& own, const Dim& full) {
    return full == 1 || provably_equal(own, full) || provably_different(own, 1);
  });
  return only_renames ? renamed(x, shape) : add(Broadcast{shape}, {x});
}

// Of several sizes, a Reshape would say only that their products are equal, and nothing could move past it.
Value* Builder::renamed(Value* x, const Shape& shape) {
  int changed = 0;
  for (std::size_t axis = 0; axis < shape.size(); ++axis) changed += x->shape()[axis] != shape[axis] ? 1 : 0;
  if (changed < 2) return add(Reshape{shape}, {x});
  return add(Slice{Shape(shape.size(), 0), shape, Extents(shape.size(), 1)}, {x});
}

Value* Builder::slice(Value* x, int axis, const Dim& start, const Dim& size, std::int64_t step) {
  check_axis(x, axis);
  Slice op{Shape(x->shape().size(), 0), x->shape(), Extents(x->shape().size(), 1)};
  op.starts[axis] = size == 0 ? 0 : start;
  op.sizes[axis] = size;
  op.steps[axis] = size.bounds().max <= 1 ? 1 : step;
  return add(std::move(op), {x});
}

Value* Builder::concat(std::vector<Value*> parts, int axis) {
  if (parts.empty()) fail(ErrorKind::InvalidModel, "there is nothing to concatenate");
  check_axis(parts[0], axis);
  const TensorType first = parts[0]->type();
  Shape shape = first.shape;
  for (const Value* part : parts) {
    if (part->rank() != first.rank() || part->element() != first.element) {
      fail(ErrorKind::InvalidModel, "cannot concatenate {} and {}", first, part->type());
    }
    for (int other = 0; other < first.rank(); ++other) {
      if (other == axis) continue;
      shape[other] =
          require_equal(shape[other], part->shape()[other], "concatenated tensors differ on another axis");
    }
  }
  std::vector<Value*> filled;
  for (Value* part : parts) {
    shape[axis] = part->shape()[axis];
    if (shape[axis] != 0) filled.push_back(renamed(part, shape));
  }
  return filled.empty() ? add(Reshape{shape}, {parts[0]}) : add(Concat{axis}, std::move(filled));
}

Value* Builder::take(Value* x, Value* indices, int axis) {
  check_axis(x, axis);
  Gather op{.shape = x->shape()};
  op.shape.insert(op.shape.erase(op.shape.begin() + axis), indices->shape().begin(), indices->shape().end());
  for (int own = 0; own < x->rank(); ++own) {
    op.axis_of.push_back(own < axis ? own : own == axis ? kIndexed : own + indices->rank() - 1);
  }
  if (is_integer(indices->element()) && indices->element() != DataType::Int32) {
    indices = cast(indices, DataType::Int64);
  }
  if (indices->rank() > 0) {
    Shape placed(op.shape.size(), 1);
    std::ranges::copy(indices->shape(), placed.begin() + axis);
    indices = add(Reshape{std::move(placed)}, {indices});
  }
  return add(std::move(op), {x, indices});
}

Value* Builder::reduce(Reduction kind, Value* x, Axes axes) {
  if (axes.empty()) return x;
  std::ranges::sort(axes);
  return add(Reduce{kind, std::move(axes)}, {x});
}

Value* Builder::matmul(Value* a, Value* b) {
  if (a->rank() == 0 || b->rank() == 0) {
    fail(ErrorKind::InvalidModel, "cannot multiply {} by {} as matrices", a->type(), b->type());
  }
  if (is_byte_integer(a->element()) && a->element() == b->element())
    return cast(matmul(cast(a, DataType::Int32), cast(b, DataType::Int32)), a->element());
  if (a->rank() == 1 || b->rank() == 1) {
    const bool a_is_vector = a->rank() == 1;
    Value* result = a_is_vector ? matmul(with_rank(a, 2), b) : matmul(a, reshape(b, {b->shape()[0], 1}));
    Shape shape = result->shape();
    shape.erase(shape.end() - (a_is_vector && b->rank() > 1 ? 2 : 1));
    return reshape(result, std::move(shape));
  }

  Shape left = a->shape();
  Shape right = b->shape();
  left.back() = right[right.size() - 2] =
      require_equal(left.back(), right[right.size() - 2], "the inner sizes of a matrix product differ");
  a = add(Reshape{left}, {a});
  b = add(Reshape{right}, {b});
  if (b->rank() == 2) return add(MatMul{}, {a, b});

  const Shape batch = broadcast_shapes({left.begin(), left.end() - 2}, {right.begin(), right.end() - 2});
  const auto with_batch = [&](Value* x) {
    x = with_rank(x, static_cast<int>(batch.size()) + 2);
    Shape shape = batch;
    shape.insert(shape.end(), x->shape().end() - 2, x->shape().end());
    return spread(x, where_not_one(x->shape(), std::move(shape)));
  };
  return add(MatMul{}, {with_batch(a), with_batch(b)});
}

Shape Builder::broadcast_shapes(const Shape& a, const Shape& b) {
  const std::size_t rank = std::max(a.size(), b.size());
  const Shape left = with_leading_ones(a, rank);
  const Shape right = with_leading_ones(b, rank);
  Shape shape;
  for (std::size_t axis = 0; axis < rank; ++axis) shape.push_back(broadcast(left[axis], right[axis]));
  require_broadcasts(left, shape, right);
  require_broadcasts(right, shape, left);
  return shape;
}

void Builder::require_broadcasts(const Shape& own, const Shape& full, const Shape& other) {
  for (std::size_t axis = 0; axis < own.size(); ++axis) {
    const Dim& size = own[axis];
    if (size == 1 || size == full[axis]) continue;
    // Zero exactly where the size is 1 or the full one.
    Dim misfit = provably_different(size, full[axis]) ? 1 : size - full[axis];
    if (!provably_different(size, 1) && full[axis] != 1) misfit *= size - 1;
    guard(misfit, Guard::Relation::Zero, kiln::format("cannot broadcast {} with {}", own, other));
  }
}

Dim Builder::require_equal(const Dim& a, const Dim& b, std::string_view what) {
  if (a != b) {
    guard(provably_different(a, b) ? 1 : a - b, Guard::Relation::Zero,
          kiln::format("{} ({} must be {})", what, a, b));
  }
  return simpler(a, b);
}

void Builder::require_less_equal(const Dim& a, const Dim& b, std::string_view what) {
  if (provably_less_equal(a, b)) return;
  guard(provably_less(b, a) ? -1 : b - a, Guard::Relation::NonNegative,
        kiln::format("{} ({} must be at most {})", what, a, b));
}

Value* Builder::require_shape(Value* x, const Shape& shape, std::string_view what) {
  if (x->shape().size() != shape.size()) {
    fail(ErrorKind::InvalidModel, "{} ({} must be {})", what, x->shape(), shape);
  }
  for (std::size_t axis = 0; axis < shape.size(); ++axis) require_equal(x->shape()[axis], shape[axis], what);
  return add(Reshape{shape}, {x});
}

void Builder::guard(const Dim& expression, Guard::Relation relation, std::string message) {
  graph_->add_guard({expression, relation, std::move(message), sources_.empty() ? "" : sources_.front()});
}

const Tensor* known_constant(const Value* value) {
  const auto* constant = value->produced_by<Constant>();
  return constant != nullptr && constant->is_fixed() ? &constant->value : nullptr;
}

std::optional<double> known_splat(const Value* value) {
  const Tensor* tensor = known_constant(value);
  if (tensor == nullptr || !is_splat(*tensor)) return std::nullopt;
  return dispatch(tensor->type(), [&]<class T>() { return convert<double>(tensor->values<T>()[0]); });
}

bool is_splat(const Tensor& tensor) {
  if (tensor.size() == 0) return false;
  const std::span<const std::byte> rest = tensor.bytes().subspan(size_of(tensor.type()));
  return std::memcmp(tensor.data(), rest.data(), rest.size()) == 0;
}

Axes inverse(const Axes& permutation) {
  Axes result(permutation.size());
  for (std::size_t axis = 0; axis < permutation.size(); ++axis)
    result.at(permutation[axis]) = static_cast<int>(axis);
  return result;
}

}  // namespace kiln::ir
