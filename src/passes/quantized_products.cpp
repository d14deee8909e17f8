// Makes products work on the codes that a model dequantises for them.

#include <algorithm>
#include <cmath>

#include "ir/evaluate.h"
#include "passes/coded_weights.h"
#include "passes/pattern.h"
#include "passes/quantize.h"
#include "passes/rules.h"
#include "passes/views.h"
#include "support/element.h"

namespace kiln::passes {
namespace {

using namespace pattern;
using ir::ScalarFn;
using ir::Value;

bool is_view_of_operand(const Value* x) {
  return comes_from<ir::Transpose, ir::Reshape, ir::Slice>(x) ||
         (comes_from<ir::Pad>(x) && scalar_value(source(x, 1)) == 0);
}

const Value* behind_views(const Value* x) {
  while (is_view_of_operand(x)) x = source(x);
  return x;
}

/// Whether the zero point is one of the codes, and so can pad them.
bool has_code_for_zero(const Dequantization& x) {
  if (x.zero == nullptr) return true;
  if (x.is_float8 || x.zero->rank() > 0) return false;
  if (comes_from(x.zero, ScalarFn::Cast) && source(x.zero)->element() == x.codes->element()) return true;
  const double zero = scalar_value(x.zero).value_or(NAN);
  const double lowest = x.codes->element() == DataType::Int8 ? -128 : 0;
  return zero == std::floor(zero) && zero >= lowest && zero <= lowest + 255;
}

Value* code_for_zero(Site& at, const Dequantization& x, DataType type) {
  return x.zero != nullptr ? at.cast(x.zero, type) : at.constant(Tensor::zeros(type, {}));
}

/// The codes that `value`, a view of `x`, stands for.
Value* codes_of(Site& at, const Value* value, const Dequantization& x) {
  std::vector<const ir::Node*> views;
  for (; is_view_of_operand(value); value = source(value)) views.push_back(value->producer());
  Value* codes = x.codes;
  if (x.is_float8) {
    const bool is_fresh = comes_from(codes, ScalarFn::EncodeFloat8);
    codes = at.cast(is_fresh ? source(codes) : at.map(ScalarFn::DecodeFloat8, {codes}), DataType::Float8);
  }
  for (; !views.empty(); views.pop_back()) {
    std::vector<Value*> operands = {codes};
    if (is_any<ir::Pad>(*views.back())) operands.push_back(code_for_zero(at, x, codes->element()));
    codes = at.add(views.back()->op(), operands);
  }
  return codes;
}

/// A convolution pads with the code 0, so any other zero point has to be written out.
Value* padded_for(Site& at, ir::Window& window, Value* codes, Value* fill) {
  ir::Pad pad = {Shape(codes->rank(), 0), Shape(codes->rank(), 0)};
  for (int axis = 0; axis < window.rank(); ++axis) {
    const Dim end =
        (window.output[axis] - 1) * window.stride[axis] + (window.size[axis] - 1) * window.dilation[axis] + 1;
    pad.before[axis + 1] = std::exchange(window.pad_before[axis], 0);
    pad.after[axis + 1] = max(end - pad.before[axis + 1] - codes->shape()[axis + 1], 0);
  }
  return at.add(pad, {codes, fill});
}

/// Weights whose codes are int8 or Float8, with each parameter as a vector over the outputs.
struct SignedWeights {
  SignedWeights(const CodedWeights& given, int output_axis) : codes(given.codes) {
    const std::int64_t outputs = codes.shape()[output_axis];
    for (std::int64_t output = 0; output < outputs; ++output) {
      scales.push_back(given.scales.values<float>()[output % given.scales.size()]);
      zeros.push_back(given.zeros.values<float>()[output % given.zeros.size()]);
    }
    totals.resize(outputs);
    if (codes.type() == DataType::Float8) return;
    const std::uint8_t flip = codes.type() == DataType::UInt8 ? 0x80 : 0;
    codes = Tensor::copy_of(DataType::Int8, codes.shape(), codes.bytes());
    const std::int64_t depth = codes.size() / outputs;
    std::vector<std::int64_t> sums(outputs);
    for (std::int64_t index = 0; std::int8_t& code : codes.mutable_values<std::int8_t>()) {
      code = static_cast<std::int8_t>(code ^ flip);
      sums[output_axis == 0 ? index / depth : index % outputs] += code;
      ++index;
    }
    for (std::int64_t output = 0; output < outputs; ++output) {
      zeros[output] -= flip;
      totals[output] =
          static_cast<float>(static_cast<double>(sums[output]) - static_cast<double>(depth) * zeros[output]);
    }
  }

  bool has_zero_points() const { return std::ranges::count(zeros, 0) != std::ssize(zeros); }

  Tensor codes;
  std::vector<float> scales;
  std::vector<float> zeros;
  /// The sum of each output's codes, less their zero point.
  std::vector<float> totals;
};

/// sum((x - a) * (w - b)) is sum(x * w) - b * sum(x) - a * sum(w - b).
Value* quantized_product(Site& at, const ir::Node& product, const Dequantization& x,
                         const SignedWeights& weights) {
  ir::Op op = product.op();
  Value* codes = codes_of(at, product.operand(0), x);
  auto* conv = std::get_if<ir::Conv>(&op);
  if (conv != nullptr && x.zero != nullptr)
    codes = padded_for(at, conv->window, codes, code_for_zero(at, x, codes->element()));

  const auto vector = [&](const std::vector<float>& values) {
    return at.constant(Tensor::copy_of(DataType::Float32, {std::ssize(values)}, values));
  };
  const auto times = [&](Value* a, Value* b) { return at.map(ScalarFn::Mul, {a, b}); };
  Value* scales = x.scale != nullptr ? times(vector(weights.scales), x.scale) : vector(weights.scales);
  // This comes first, so that the main product's epilogue can subtract it.
  Value* excess = nullptr;
  if (weights.has_zero_points()) {
    Shape shape = product.operand(1)->shape();
    (conv != nullptr ? shape.front() : shape.back()) = 1;
    const Tensor ones = Tensor::copy_of(DataType::Int8, evaluate(shape, {}),
                                        std::vector<std::int8_t>(kiln::product(shape).constant(), 1));
    excess = times(at.add(op, {codes, at.constant(ones)}), vector(weights.zeros));
  }
  Value* sums = at.add(op, {codes, at.constant(weights.codes)});
  Value* y = times(excess != nullptr ? at.map(ScalarFn::Sub, {sums, excess}) : sums, scales);
  if (x.zero == nullptr) return y;
  return at.map(ScalarFn::Sub,
                {y, times(times(vector(weights.totals), scales), at.cast(x.zero, DataType::Float32))});
}

/// The float32 product of the node's codes, or else why there is none.
Value* try_on_codes(Site& at, const ir::Node& product, const std::optional<CodedWeights>& weights,
                    std::string_view& reason) {
  const std::optional<Dequantization> x = as_dequantization(behind_views(product.operand(0)));
  const auto* conv = product.as<ir::Conv>();
  const int output_axis = conv != nullptr ? 0 : 1;
  const auto refuse = [&](std::string_view why) {
    reason = why;
    return nullptr;
  };
  if (const std::string_view why = reason_against_bytes(product); !why.empty()) return refuse(why);
  if (!weights) return refuse("its weights are not quantised constants, or can be refitted");
  if (!x) return refuse("its input is not quantised to 8 bits");
  if (x->is_float8 != (weights->codes.type() == DataType::Float8))
    return refuse("it mixes FP8 with integers");
  if ((x->scale != nullptr && x->scale->rank() > 0) || !has_code_for_zero(*x))
    return refuse("its input has more than one scale, or a zero point that is no code");
  if (!weights->is_per_index_of(output_axis)) return refuse("the scales of its weights vary within a sum");
  const SignedWeights centred(*weights, output_axis);
  if (centred.has_zero_points() && (x->is_float8 || (conv != nullptr && conv->groups > 1)))
    return refuse("its weights have zero points, and are FP8 or in groups");
  return quantized_product(at, product, *x, centred);
}

/// [K, N] integer weights with float activations.
Value* packed_product(Site& at, const CodedWeights& given) {
  const auto by_column = [](const Tensor& x) {
    return ir::evaluate(ir::Transpose{{1, 0}}, std::span(&x, 1)).front();
  };
  const std::int64_t depth = given.codes.shape().front();
  const std::int64_t columns = given.codes.shape().back();
  const std::int64_t blocks = given.scales.shape().front();
  // The parameters of smaller blocks would outweigh what their codes save.
  constexpr std::int64_t kSmallestBlock = 8;
  if (given.scales.shape().back() != 1 && given.scales.shape().back() != columns) return nullptr;
  if (blocks > 1 && depth / blocks < kSmallestBlock) return nullptr;

  const Tensor codes = by_column(given.codes).converted(DataType::Int16);
  const auto [least, greatest] = std::ranges::minmax(codes.values<std::int16_t>());
  const bool fits_nibbles =
      depth / blocks % 2 == 0 && (least < 0 ? least >= -8 && greatest < 8 : greatest < 16);
  const ir::PackedMatMul op = {fits_nibbles ? 4 : 8, depth / blocks};
  const int offset = least < 0 ? op.default_zero_point() : 0;
  Tensor packed = Tensor::zeros(DataType::UInt8, {columns, depth * op.bits / 8});
  const std::span<std::uint8_t> bytes = packed.mutable_values<std::uint8_t>();
  for (std::int64_t bit = 0; const int code : codes.values<std::int16_t>()) {
    bytes[bit / 8] |= static_cast<std::uint8_t>((code + offset) << (bit % 8));
    bit += op.bits;
  }

  const auto per_block = [&](const Tensor& x) {
    const Tensor transposed = by_column(x);
    return ir::evaluate(ir::Broadcast{{columns, blocks}}, std::span(&transposed, 1)).front();
  };
  std::vector<Value*> operands = {at.operand(0), at.constant(packed), at.constant(per_block(given.scales))};
  if (std::ranges::count(given.zeros.values<float>(), static_cast<float>(op.default_zero_point() - offset)) !=
      given.zeros.size())
    operands.push_back(at.map(ScalarFn::Add, at.constant(per_block(given.zeros)), offset));
  return at.add(op, operands);
}

Value* multiply_codes(Site& at, Reasons* reasons) {
  const ir::Node& node = at.node();
  if (!is_any<ir::MatMul, ir::Conv, ir::ConvTranspose>(node) || is_quantized(at.operand(0)->element()) ||
      compute_type(at.result()->element()) != DataType::Float32)
    return nullptr;
  const std::optional<CodedWeights> weights = as_coded_weights(at.operand(1));
  // A mere Cast of bytes does not make a model a quantised one.
  if (!weights && as_dequantization(behind_views(at.operand(1))).value_or(Dequantization()).scale == nullptr)
    return nullptr;
  std::string_view reason;
  if (Value* y = try_on_codes(at, node, weights, reason)) return at.cast(y, at.result()->element());
  const bool may_pack = weights && is_any<ir::MatMul>(node) && weights->codes.rank() == 2 &&
                        is_byte_integer(weights->codes.type()) && at.operand(0)->shape().back().is_constant();
  if (Value* y = may_pack ? packed_product(at, *weights) : nullptr) return y;
  if (reasons != nullptr && !node.sources.empty()) reasons->emplace(node.sources.front(), reason);
  return nullptr;
}

/// The sums of ONNX's integer products need be no finer than the float32 that they are cast to.
Value* multiply_integers_as_floats(Site& at, const ir::Map& op) {
  if (op.fn != ScalarFn::Cast || op.to != DataType::Float32 || at.operand()->element() != DataType::Int32)
    return nullptr;
  const Value* sums = at.operand();
  std::vector<const ir::Node*> views;
  for (; comes_from<ir::Transpose, ir::Reshape>(sums); sums = source(sums)) views.push_back(sums->producer());
  if (!comes_from<ir::MatMul, ir::Conv>(sums) || !as_dequantization(behind_views(source(sums, 0))))
    return nullptr;
  const ir::Node& product = *sums->producer();
  const std::optional<CodedWeights> weights = as_coded_weights(product.operand(1));
  std::string_view reason;
  Value* y = try_on_codes(at, product, weights, reason);
  // A sum of this many products of bytes is exact in float32.
  constexpr std::int64_t kMostExactTerms = 256;
  if (y == nullptr && weights && provably_less_equal(depth_of(product), kMostExactTerms))
    y = at.add(product.op(), {at.cast(product.operand(0), op.to), at.cast(product.operand(1), op.to)});
  for (; y != nullptr && !views.empty(); views.pop_back()) y = at.add(views.back()->op(), {y});
  return y;
}

/// int8 around -128 is uint8 around 0, and uint8 around 128 is int8 around 0.
Value* drop_zero_point(Site& at, const ir::Map&) {
  Any steps;
  Scalar added;
  Scalar subtracted;
  if (!match(at.result(), cast(call(ScalarFn::Quantize, call(ScalarFn::Round, steps) + added)) - subtracted))
    return nullptr;
  const bool is_signed = source(at.operand(0))->element() == DataType::Int8;
  if (added.value != subtracted.value || added.value != (is_signed ? -128 : 128) ||
      !is_float(at.result()->element()))
    return nullptr;
  return at.cast(at.quantize(steps, is_signed ? DataType::UInt8 : DataType::Int8), at.result()->element());
}

}  // namespace

Rules quantized_product_rules(Reasons* reasons) {
  return {{"drop_zero_point", drop_zero_point},
          {"multiply_codes", [reasons](Site& at) { return multiply_codes(at, reasons); }},
          {"multiply_integers_as_floats", multiply_integers_as_floats}};
}

}  // namespace kiln::passes
