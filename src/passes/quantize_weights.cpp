#include "passes/quantize_weights.h"

#include <algorithm>
#include <cmath>

#include "ir/builder.h"
#include "ir/scalar_eval.h"
#include "support/element.h"

namespace kiln::passes {
namespace {

/// Calls `visit(index, output, input channel)` for each weight, in order.
template <class Visit>
void for_each_weight(const ir::Node& product, const Extents& shape, const Visit& visit) {
  const auto* conv = product.as<ir::Conv>();
  const std::int64_t width = shape.back();
  const std::int64_t lines = element_count(shape) / width;
  for (std::int64_t line = 0; line < lines; ++line) {
    if (conv == nullptr) {
      for (std::int64_t i = 0; i < width; ++i) visit(line * width + i, i, line);
      continue;
    }
    const std::int64_t output = line / (lines / shape.front());
    const std::int64_t first_channel = output / (shape.front() / conv->groups) * width;
    for (std::int64_t i = 0; i < width; ++i) visit(line * width + i, output, first_channel + i);
  }
}

}  // namespace

float largest_code(DataType type) {
  return type == DataType::Float8 ? Float8::kLargest : type == DataType::Int8 ? 127 : 255;
}

QuantizedWeights quantize_weights(const ir::Node& product, std::span<const float> input_scales,
                                  DataType type) {
  const Tensor given = ir::known_constant(product.operand(1))->converted(DataType::Float32);
  const std::span<const float> weights = given.values<float>();
  std::vector<float> scales(product.result()->shape().back().constant());
  bool is_finite = true;
  for_each_weight(product, given.shape(), [&](std::int64_t index, std::int64_t output, std::int64_t channel) {
    const float magnitude = std::abs(weights[index] * input_scales[channel]);
    is_finite &= magnitude < INFINITY;
    scales[output] = std::max(scales[output], magnitude);
  });
  if (!is_finite) return {};
  for (float& scale : scales) scale = std::max(scale / largest_code(type), std::numeric_limits<float>::min());

  Tensor codes(type, given.shape());
  const auto fill = [&]<class Code>(std::span<Code> to, Code (*nearest)(float)) {
    for_each_weight(product, given.shape(),
                    [&](std::int64_t index, std::int64_t output, std::int64_t channel) {
                      to[index] = nearest(weights[index] * input_scales[channel] / scales[output]);
                    });
  };
  if (type == DataType::Float8) {
    fill(codes.mutable_values<Float8>(), convert<Float8, float>);
  } else {
    fill(codes.mutable_values<std::int8_t>(), ir::quantize<std::int8_t, float>);
  }
  return {std::move(codes), std::move(scales)};
}

}  // namespace kiln::passes
