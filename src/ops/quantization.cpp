#include <algorithm>

#include "ir/evaluate.h"
#include "ops/conversion.h"
#include "ops/interpolation.h"
#include "ops/table.h"
#include "ops/window.h"

namespace kiln::ops {
namespace {

// A scale or zero point for the whole tensor, or one for each index on `axis` of a tensor of `rank`.
Expr per_axis(Expr parameter, int axis, int rank) {
  if (!parameter || parameter.rank() > 1) return parameter;
  return parameter.count() == 1 ? as_scalar(parameter) : along(parameter, axis, rank);
}

bool is_known_zero(Expr x) {
  if (!x) return false;
  const std::optional<Tensor> elements = ir::evaluate_constant(x.value());
  if (!elements) return false;
  const Tensor wide = elements->converted(DataType::Float32);
  return std::ranges::all_of(wide.values<float>(), [](float element) { return element == 0; });
}

// The scale and the zero point of QuantizeLinear or DequantizeLinear, and the data in a shape that they
// broadcast with. Whole blocks get an axis of their own, which leaves them for the passes to see.
struct Linear {
  explicit Linear(const Call& call, Expr data) : x(data), scale(call.decoded_input(1)) {
    if (!call.item(2).is_empty()) zero_point = call.decoded_input(2);
    scale = spread(call, data, scale);
    if (zero_point) zero_point = spread(call, data, zero_point);
    if (is_known_zero(zero_point)) zero_point = {};
  }

  Expr x;
  Expr scale;
  Expr zero_point;

 private:
  Expr spread(const Call& call, Expr data, Expr parameter) {
    if (parameter.count() == 1 || (data.rank() < 2 && !call.has("axis"))) return as_scalar(parameter);
    const int axis = data.axis(call.integer("axis", 1));
    const std::int64_t block = call.integer("block_size", 0);
    if (block <= 0) return broadcastable_to(along(parameter, axis, data.rank()), data.shape());
    const Dim blocks = ceil_div(data.dim(axis), block);
    call.emitter().require_equal(parameter.dim(axis), blocks, "there must be one scale a block");
    if (!data.dim(axis).is_multiple_of(block) || parameter.rank() != data.rank())
      return broadcastable_to(take(parameter, call.emitter().iota(data.dim(axis)) / block, axis),
                              data.shape());
    x = reshape(data, joined({data.dims(0, axis), {blocks, block}, data.dims(axis + 1)}));
    return broadcastable_to(unsqueeze(parameter, axis + 1), x.shape());
  }
};

// `steps` is in units of the scale.
Expr quantized(Expr steps, Expr zero_point, DataType type) {
  if (is_float(type)) invalid("cannot quantize to {}", type);
  if (!zero_point) return saturating_cast(widened(steps), type);
  const Expr whole = map(Fn::Round, widened(steps));
  return saturating_cast(whole + cast(zero_point, whole.type()), type);
}

Expr without_zero_point(Expr x, Expr zero_point, DataType type) {
  const Expr wide = cast(x, type);
  return zero_point ? wide - cast(zero_point, type) : wide;
}

Item quantized_narrow(const Call& call, Expr steps, Expr zero_point, const NarrowType& type) {
  steps = type.is_integer() ? map(Fn::Round, widened(steps)) : widened(steps);
  if (zero_point) steps = steps + cast(zero_point, steps.type());
  return narrowed(call, type.is_integer() ? clamp(steps, type.lowest(), type.highest()) : steps, type);
}

// ONNX states it from opset 23 on. Before that, float32 is the more exact choice, and ONNX Runtime's.
DataType division_type(const Call& call, Expr scale) {
  const bool follows_scale = call.opset() >= 23 && is_float(scale.type());
  return call.data_type("precision", follows_scale ? scale.type() : DataType::Float32);
}

// A target may leave out the rounding of a 16-bit division, but not that of a Cast.
Expr quotient_in(DataType type, Expr x, Expr scale) {
  const Expr dividend = widened(cast(x, type));
  return cast(dividend / widened(cast(scale, type)), type);
}

Items quantize_linear(const Call& call) {
  const auto [x, scale, zero_point] = Linear(call, call.input(0));
  const Expr steps = quotient_in(division_type(call, scale), x, scale);
  const Item& given = call.item(2);
  Item codes;
  if (const NarrowType* type = given.tensor ? given.narrow : call.narrow_type("output_dtype")) {
    codes = quantized_narrow(call, steps, zero_point, *type);
  } else {
    codes = quantized(steps, zero_point,
                      given.tensor ? given.tensor.type() : call.data_type("output_dtype", DataType::UInt8));
  }
  return {Item(reshape(codes.tensor, call.input(0).shape()), codes.narrow)};
}

Items dequantize_linear(const Call& call) {
  const Expr codes = call.decoded_input(0);
  const auto [x, scale, zero_point] = Linear(call, codes);
  const Expr values = without_zero_point(x, zero_point, DataType::Float32) * cast(scale, DataType::Float32);
  return {reshape(cast(values, call.data_type("output_dtype", scale.type())), codes.shape())};
}

Items dynamic_quantize_linear(const Call& call) {
  const Expr x = call.input(0);
  const Axes all = axis_range(0, x.rank());
  const Expr low = minimum(as_scalar(reduce(Reduction::Min, x, all)), 0);
  const Expr range = maximum(as_scalar(reduce(Reduction::Max, x, all)), 0) - low;
  const Expr scale = select(equal(range, 0), 255, range) / 255;
  const Expr zero_point = saturating_cast(-low / scale, DataType::UInt8);
  return {quantized(x / scale, zero_point, DataType::UInt8), scale, zero_point};
}

Expr per_row(Expr parameter) { return per_axis(parameter, 0, 2); }

Expr integer_matmul(Expr a, Expr a_zero, Expr b, Expr b_zero) {
  const Expr left = without_zero_point(a, per_row(a_zero), DataType::Int32);
  return matmul(left, without_zero_point(b, per_axis(b_zero, 0, 1), DataType::Int32));
}

Expr integer_conv(const Call& call, Expr x, Expr x_zero, Expr weights, Expr weights_zero) {
  const Expr centred = without_zero_point(x, x_zero ? as_scalar(x_zero) : x_zero, DataType::Int32);
  return convolve(call, centred,
                  without_zero_point(weights, per_axis(weights_zero, 0, x.rank()), DataType::Int32));
}

// Rescales sums to the output scale and zero point, which are inputs 6 and 7.
Expr requantized(const Call& call, Expr sums, Expr first_scale, Expr second_scale) {
  const Expr first = widened(first_scale);
  const Expr both = first * widened(second_scale);
  const Expr factor = both / widened(per_row(call.input(6)));
  const Expr zero_point = is_known_zero(call.input(7)) ? Expr() : per_row(call.input(7));
  return quantized(cast(sums, factor.type()) * factor, zero_point, call.input(7).type());
}

Items matmul_integer(const Call& call) {
  return {integer_matmul(call.input(0), call.optional_input(2), call.input(1), call.optional_input(3))};
}

Items conv_integer(const Call& call) {
  return {integer_conv(call, call.input(0), call.optional_input(2), call.input(1), call.optional_input(3))};
}

Items qlinear_matmul(const Call& call) {
  const Expr sums = integer_matmul(call.input(0), call.input(2), call.input(3), call.input(5));
  const Expr row_scale = per_row(call.input(1));
  return {requantized(call, sums, row_scale, per_axis(call.input(4), 0, 1))};
}

Items qlinear_conv(const Call& call) {
  Expr sums = integer_conv(call, call.input(0), call.input(2), call.input(3), call.input(5));
  sums = cast(sums, DataType::Float32);
  if (const Expr bias = call.optional_input(8))
    sums = sums + cast(per_axis(bias, 1, sums.rank()), sums.type());
  const Expr input_scale = as_scalar(call.input(1));
  return {requantized(call, sums, input_scale, per_axis(call.input(4), 1, sums.rank()))};
}

}  // namespace

Operators quantization_operators() {
  constexpr std::string_view kConv = "auto_pad dilations group kernel_shape pads strides";
  static constexpr Operator kOperators[] = {
      {"ConvInteger", conv_integer, 4, kConv},
      {"DequantizeLinear", dequantize_linear, 3, "axis block_size output_dtype"},
      {"DynamicQuantizeLinear", dynamic_quantize_linear},
      {"MatMulInteger", matmul_integer, 4},
      {"QLinearConv", qlinear_conv, 9, kConv},
      {"QLinearMatMul", qlinear_matmul, 8},
      {"QuantizeLinear", quantize_linear, 3, "axis block_size output_dtype precision saturate"},
  };
  return kOperators;
}

}  // namespace kiln::ops
