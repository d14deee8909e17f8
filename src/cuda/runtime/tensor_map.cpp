#include "cuda/runtime/tensor_map.h"

#include <algorithm>

#include "support/error.h"

namespace kiln::cuda {
namespace {

CUtensorMapDataType element_type(const TensorMap& map) {
  switch (map.type) {
    case DataType::Float16: return CU_TENSOR_MAP_DATA_TYPE_FLOAT16;
    case DataType::BFloat16: return CU_TENSOR_MAP_DATA_TYPE_BFLOAT16;
    case DataType::Float32:
      return map.rounds_to_tf32 ? CU_TENSOR_MAP_DATA_TYPE_TFLOAT32 : CU_TENSOR_MAP_DATA_TYPE_FLOAT32;
    default:
      ensure(size_of(map.type) == 1, "a tensor map's elements are floats or bytes");
      return CU_TENSOR_MAP_DATA_TYPE_UINT8;
  }
}

CUtensorMapSwizzle swizzle_mode(int bytes) {
  switch (bytes) {
    case 32: return CU_TENSOR_MAP_SWIZZLE_32B;
    case 64: return CU_TENSOR_MAP_SWIZZLE_64B;
    case 128: return CU_TENSOR_MAP_SWIZZLE_128B;
    default: return CU_TENSOR_MAP_SWIZZLE_NONE;
  }
}

}  // namespace

BoundTensorMap::BoundTensorMap(const TensorMap& map, const Bindings& sizes)
    : operand_(map.operand),
      is_im2col_(map.im2col.has_value()),
      rank_(static_cast<cuuint32_t>(map.extents.size())),
      type_(element_type(map)),
      swizzle_(swizzle_mode(map.swizzle)),
      offset_bytes_((map.offset * static_cast<std::int64_t>(size_of(map.type))).evaluate(sizes)) {
  ensure(rank_ <= kMaxRank && map.strides.size() + 1 == rank_, "a tensor map has too many axes");
  std::ranges::copy(evaluate(map.extents, sizes), extents_.begin());
  std::ranges::transform(evaluate(map.strides, sizes), stride_bytes_.begin(),
                         [&](std::int64_t stride) { return stride * size_of(map.type); });
  std::ranges::copy(map.box, box_.begin());
  if (map.im2col) {
    std::ranges::copy(evaluate(map.im2col->lower_corner, sizes), lower_corner_.begin());
    std::ranges::copy(evaluate(map.im2col->upper_corner, sizes), upper_corner_.begin());
    std::ranges::copy(map.im2col->steps, steps_.begin() + 1);
  }
}

CUtensorMap BoundTensorMap::encode(const Driver& driver, void* operand) const {
  constexpr auto kInterleave = CU_TENSOR_MAP_INTERLEAVE_NONE;
  constexpr auto kPromotion = CU_TENSOR_MAP_L2_PROMOTION_L2_128B;
  constexpr auto kFillWithZeros = CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE;
  void* first = static_cast<std::byte*>(operand) + offset_bytes_;
  CUtensorMap encoded = {};
  driver.check(is_im2col_ ? driver.cuTensorMapEncodeIm2col(
                                &encoded, type_, rank_, first, extents_.data(), stride_bytes_.data(),
                                lower_corner_.data(), upper_corner_.data(), box_[0], box_[1], steps_.data(),
                                kInterleave, swizzle_, kPromotion, kFillWithZeros)
                          : driver.cuTensorMapEncodeTiled(&encoded, type_, rank_, first, extents_.data(),
                                                          stride_bytes_.data(), box_.data(), steps_.data(),
                                                          kInterleave, swizzle_, kPromotion, kFillWithZeros),
               "describe a tensor to the GPU's copy engine");
  return encoded;
}

}  // namespace kiln::cuda
