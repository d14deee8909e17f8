#include "ir/sparsity.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "support/element.h"

namespace kiln::ir {
namespace {

/// Whether `visit(first)` holds for the first element of every four.
template <class Visit>
bool all_fours(std::int64_t size, std::int64_t stride, const Visit& visit) {
  for (std::int64_t band = 0; band < size; band += 4 * stride) {
    for (std::int64_t first = band; first < band + stride; ++first) {
      if (!visit(first)) return false;
    }
  }
  return true;
}

}  // namespace

std::optional<std::int64_t> depth_stride(const Node& product) {
  const auto* conv = product.as<Conv>();
  if (conv != nullptr ? conv->groups != 1 : product.as<MatMul>() == nullptr) return std::nullopt;
  const auto& [type, shape] = product.operand(1)->type();
  if (compute_type(type) != DataType::Float32 || is_quantized(type) || !is_static(shape)) return std::nullopt;
  if ((conv == nullptr && shape.size() != 2) || !product.operand(0)->shape().back().is_multiple_of(4))
    return std::nullopt;
  return conv != nullptr ? 1 : shape.back().constant();
}

bool is_two_of_four(const Tensor& weights, std::int64_t depth_stride) {
  const Tensor wide = weights.converted(DataType::Float32);
  const std::span<const float> values = wide.values<float>();
  return all_fours(wide.size(), depth_stride, [&](std::int64_t first) {
    int zeros = 0;
    for (int i = 0; i < 4; ++i) zeros += values[first + i * depth_stride] == 0 ? 1 : 0;
    return zeros >= 2;
  });
}

Tensor pruned_to_two_of_four(const Tensor& weights, std::int64_t depth_stride) {
  const Tensor wide = weights.converted(DataType::Float32);
  Tensor pruned = Tensor::copy_of(DataType::Float32, wide.shape(), wide.bytes());
  const std::span<float> values = pruned.mutable_values<float>();
  all_fours(wide.size(), depth_stride, [&](std::int64_t first) {
    std::array<float, 4> magnitudes = {};
    for (int i = 0; i < 4; ++i) magnitudes[i] = std::abs(values[first + i * depth_stride]);
    for (int dropped = 0; dropped < 2; ++dropped) {
      float* const least = std::ranges::min_element(magnitudes);
      values[first + (least - magnitudes.data()) * depth_stride] = 0;
      *least = INFINITY;
    }
    return true;
  });
  return pruned.converted(weights.type());
}

}  // namespace kiln::ir
