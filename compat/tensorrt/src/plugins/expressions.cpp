#include "plugins/expressions.h"

namespace kiln::trt {
namespace {

Size combine(DimensionOperation op, const Size& a, const Size& b) {
  switch (op) {
    case DimensionOperation::kSUM: return a + b;
    case DimensionOperation::kPROD: return a * b;
    case DimensionOperation::kMAX: return max(a, b);
    case DimensionOperation::kMIN: return min(a, b);
    case DimensionOperation::kSUB: return a - b;
    case DimensionOperation::kEQUAL: return 1 - min(max(a - b, b - a), 1);
    case DimensionOperation::kLESS: return min(max(b - a, 0), 1);
    case DimensionOperation::kFLOOR_DIV: return floor_div(a, b);
    case DimensionOperation::kCEIL_DIV: return ceil_div(a, b);
  }
  reject("there is no DimensionOperation {}", static_cast<int>(op));
}

}  // namespace

DimsExprs Expressions::wrap(const Sizes& sizes) {
  if (sizes.size() > Dims::MAX_DIMS) refuse("a plugin cannot take {} axes", sizes.size());
  DimsExprs shape{};
  for (const Size& size : sizes) shape.d[shape.nbDims++] = &expressions_.emplace_back(size, false);
  return shape;
}

Sizes Expressions::unwrap(const DimsExprs& shape) const {
  if (failure_) std::rethrow_exception(failure_);
  if (shape.nbDims < 0 || shape.nbDims > Dims::MAX_DIMS)
    reject("the plugin gives a shape of rank {}", shape.nbDims);
  Sizes sizes;
  for (int axis = 0; axis < shape.nbDims; ++axis)
    sizes.push_back(size_in(*required(shape.d[axis], "a size of the plugin's output")));
  return sizes;
}

const IDimensionExpr* Expressions::keep(const std::function<Size()>& compute, bool is_size_tensor) noexcept {
  try {
    return &expressions_.emplace_back(compute(), is_size_tensor);
  } catch (const Error&) {
    failure_ = std::current_exception();
    return constant(1);
  }
}

const IDimensionExpr* Expressions::constant(std::int64_t value) noexcept {
  return &expressions_.emplace_back(value, false);
}

const IDimensionExpr* Expressions::operation(DimensionOperation op, const IDimensionExpr& first,
                                             const IDimensionExpr& second) noexcept {
  return keep([&] { return combine(op, size_in(first), size_in(second)); });
}

const IDimensionExpr* Expressions::declareSizeTensor(std::int32_t outputIndex, const IDimensionExpr& /*opt*/,
                                                     const IDimensionExpr& upper) noexcept {
  has_size_tensors_ = true;
  return keep([&] { return read_ ? min(read_(outputIndex), size_in(upper)) : size_in(upper); }, true);
}

}  // namespace kiln::trt
