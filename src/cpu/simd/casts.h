#pragma once

// The interpreter's casts.

#include "cpu/simd/bytes.h"
#include "cpu/simd/other_types.h"

namespace kiln::cpu::simd {
namespace {

template <class From, class To>
HWY_INLINE To plainly_cast(From x) {
  return static_cast<To>(x);
}

/// Saturates at 64 bits, with a NaN as 0, and then wraps.
template <class To>
HWY_INLINE To truncated(float x) {
  constexpr float kBeyond = 0x1p63F;
  const bool fits = __builtin_fabsf(x) < kBeyond;
  const auto whole = static_cast<std::int64_t>(fits ? x : 0.0F);
  return static_cast<To>(x >= kBeyond ? INT64_MAX : x <= -kBeyond ? INT64_MIN : whole);
}

/// Vectors convert to 32 bits, which mostly suffices.
template <class To>
void truncate(const Block* arguments, const Block& result, Index rows, Index columns) {
  join_rows({arguments[0], result}, rows, columns);
  for (Index r = 0; r < rows; ++r) {
    const float* const x = row_of<float>(arguments[0], r);
    int misfits = 0;
#pragma omp simd reduction(+ : misfits)
    for (Index c = 0; c < columns; ++c) misfits += __builtin_fabsf(x[c]) < 0x1p31F ? 0 : 1;
    if (misfits > 0) {
      fill_row<To>(result, r, columns, [x](Index c) KILN_INLINE_LAMBDA { return truncated<To>(x[c]); });
    } else {
      fill_row<To>(result, r, columns, [x](Index c) KILN_INLINE_LAMBDA {
        return static_cast<To>(static_cast<std::int32_t>(x[c]));
      });
    }
  }
}

#ifdef __F16C__
template <class From, class To>
void cast_halves(const Block* arguments, const Block& result, Index rows, Index columns) {
  constexpr Index kStep = 8;
  const auto cast = [](const From* from, To* to, Index count) KILN_INLINE_LAMBDA {
    __m128i halves = {};
    __m256 floats = {};
    constexpr bool kWidens = sizeof(From) < sizeof(To);
    __builtin_memcpy(kWidens ? static_cast<void*>(&halves) : &floats, from, count * sizeof(From));
    if constexpr (kWidens) floats = _mm256_cvtph_ps(halves);
    if constexpr (!kWidens) halves = _mm256_cvtps_ph(floats, _MM_FROUND_TO_NEAREST_INT);
    __builtin_memcpy(to, kWidens ? static_cast<void*>(&floats) : &halves, count * sizeof(To));
  };
  join_rows({arguments[0], result}, rows, columns);
  for (Index r = 0; r < rows; ++r) {
    const From* const from = row_of<From>(arguments[0], r);
    To* const to = row_of<To>(result, r);
    Index c = 0;
    for (; c + kStep <= columns; c += kStep) cast(from + c, to + c, kStep);
    if (c < columns) cast(from + c, to + c, columns - c);
  }
}
#endif

BlockFunction cast_to_float32(DataType from) {
  switch (from) {
#ifdef __F16C__
    case DataType::Float16: return cast_halves<std::uint16_t, float>;
#endif
    case DataType::Int8: return widen_block<std::int8_t>;
    case DataType::UInt8:
    case DataType::Bool: return widen_block<std::uint8_t>;
    case DataType::Int32: return unary<std::int32_t, float, plainly_cast>;
    case DataType::Int64: return unary<std::int64_t, float, plainly_cast>;
    case DataType::Float64: return unary<double, float, plainly_cast>;
    default: return nullptr;
  }
}

BlockFunction cast_from_float32(DataType to) {
  switch (to) {
#ifdef __F16C__
    case DataType::Float16: return cast_halves<float, std::uint16_t>;
#endif
    case DataType::UInt8: return truncate<std::uint8_t>;
    case DataType::Int32: return truncate<std::int32_t>;
    case DataType::Int64: return truncate<std::int64_t>;
    default: return nullptr;
  }
}

BlockFunction cast(DataType from, DataType to) {
  if (to == DataType::Float32) return cast_to_float32(from);
  if (from == DataType::Float32) return cast_from_float32(to);
  const bool widens_index = from == DataType::Int32 && to == DataType::Int64;
  return widens_index ? unary<std::int32_t, std::int64_t, plainly_cast> : nullptr;
}

}  // namespace
}  // namespace kiln::cpu::simd
