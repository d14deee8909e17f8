#pragma once

// Conversions between float32 and quantised values.

#include "cpu/simd/copy.h"

namespace kiln::cpu::simd {
namespace {

template <class Byte>
using LanesOf = hn::Rebind<Byte, Floats>;

template <class Byte>
constexpr bool kIsSigned = static_cast<Byte>(-1) < 0;

template <class Byte, class Lanes>
HWY_INLINE Vector load_bytes(const Byte* from, Lanes lanes) {
  Byte bytes[kLanes] = {};
  __builtin_memcpy(bytes, from, static_cast<std::size_t>(lanes.count));
  return hn::ConvertTo(kFloats, hn::PromoteTo(kIntegers, hn::LoadU(LanesOf<Byte>(), bytes)));
}

/// The nearest integers, where those beyond a byte's range stay beyond it, and a NaN gives 0.
template <class Byte>
HWY_INLINE hn::Vec<Integers> nearest_integers(Vector x) {
  constexpr float kBeyond = 256;
#if HWY_ARCH_X86
  // The instruction gives the least integer for a NaN, which saturates to an unsigned 0.
  if constexpr (kIsSigned<Byte>) x = hn::IfThenZeroElse(hn::IsNaN(x), x);
  x = at_most(x, splat(kBeyond));
#if HWY_TARGET <= HWY_AVX3
  return {_mm512_cvtps_epi32(x.raw)};
#elif HWY_TARGET == HWY_AVX2
  return {_mm256_cvtps_epi32(x.raw)};
#else
  return {_mm_cvtps_epi32(x.raw)};
#endif
#else
  return hn::NearestInt(at_least(at_most(x, splat(kBeyond)), splat(kIsSigned<Byte> ? -kBeyond : 0)));
#endif
}

/// Stores neighbouring vectors as bytes. Four of them must be whole.
template <class Byte, int Vectors, class Lanes>
HWY_INLINE void quantize_vectors(const Vector (&values)[Vectors], Byte* to, Lanes lanes) {
#if HWY_TARGET <= HWY_AVX2
  // The packing instructions work within 16 bytes of a register, so four vectors share one shuffle.
  if constexpr (Vectors == 4) {
    constexpr hn::Repartition<Byte, Floats> kBytes;
    const auto whole = [&](int v) KILN_INLINE_LAMBDA { return nearest_integers<Byte>(values[v]).raw; };
#if HWY_TARGET == HWY_AVX2
    const __m256i low = _mm256_packs_epi32(whole(0), whole(1));
    const __m256i high = _mm256_packs_epi32(whole(2), whole(3));
    const __m256i bytes = kIsSigned<Byte> ? _mm256_packs_epi16(low, high) : _mm256_packus_epi16(low, high);
    hn::StoreU({_mm256_permutevar8x32_epi32(bytes, _mm256_setr_epi32(0, 4, 1, 5, 2, 6, 3, 7))}, kBytes, to);
#else
    const __m512i low = _mm512_packs_epi32(whole(0), whole(1));
    const __m512i high = _mm512_packs_epi32(whole(2), whole(3));
    const __m512i bytes = kIsSigned<Byte> ? _mm512_packs_epi16(low, high) : _mm512_packus_epi16(low, high);
    const __m512i order = _mm512_setr_epi32(0, 4, 8, 12, 1, 5, 9, 13, 2, 6, 10, 14, 3, 7, 11, 15);
    hn::StoreU({_mm512_permutexvar_epi32(order, bytes)}, kBytes, to);
#endif
    return;
  }
#endif
  KILN_UNROLL for (int v = 0; v < Vectors; ++v) {
    Byte bytes[kLanes];
    const auto shorts = hn::DemoteTo(LanesOf<std::int16_t>(), nearest_integers<Byte>(values[v]));
    hn::StoreU(hn::DemoteTo(LanesOf<Byte>(), shorts), LanesOf<Byte>(), bytes);
    __builtin_memcpy(to + v * kLanes, bytes, static_cast<std::size_t>(lanes.count));
  }
}

template <class Byte>
void widen_block(const Block* arguments, const Block& result, Index rows, Index columns) {
  for (Index r = 0; r < rows; ++r) {
    const Byte* const from = row_of<Byte>(arguments[0], r);
    float* const to = row_of<float>(result, r);
    for_each_vector(columns, [&](Index c, auto lanes)
                                 KILN_INLINE_LAMBDA { lanes.store(load_bytes(from + c, lanes), to + c); });
  }
}

template <class Byte>
void quantize_block(const Block* arguments, const Block& result, Index rows, Index columns) {
  for (Index r = 0; r < rows; ++r) {
    const float* const from = row_of<float>(arguments[0], r);
    Byte* const to = row_of<Byte>(result, r);
    Index first = 0;
    for (RegisterTile<1, 4> four; first + 4 * kLanes <= columns; first += 4 * kLanes) {
      four.load_from(from + first);
      quantize_vectors(four.at[0], to + first, Whole{});
    }
    for_each_vector(columns - first, [&](Index c, auto lanes) KILN_INLINE_LAMBDA {
      quantize_vectors({lanes.load(from + first + c)}, to + first + c, lanes);
    });
  }
}

BlockFunction quantize_bytes(bool are_signed) {
  return are_signed ? quantize_block<std::int8_t> : quantize_block<std::uint8_t>;
}

/// Two vectors' worth of 4-bit codes, as bytes.
HWY_INLINE void split_nibbles(const std::uint8_t* codes, std::uint8_t* to) {
  constexpr hn::Rebind<std::uint16_t, Floats> kPairs;
  const auto pairs = hn::PromoteTo(kPairs, hn::LoadU(LanesOf<std::uint8_t>(), codes));
  hn::StoreU(hn::And(hn::Or(pairs, hn::ShiftLeft<4>(pairs)), hn::Set(kPairs, 0x0f0f)), kPairs,
             reinterpret_cast<std::uint16_t*>(to));
}

void expand_column(const PackedColumn& given, float* weights) {
  const PackedColumn column = given;
  const std::uint8_t* codes = column.codes;
  for (Index block = 0; block < column.blocks;
       ++block, weights += column.block, codes += column.block * column.bits / 8) {
    const Vector scale = splat(column.scales[block]);
    const Vector zero_point =
        splat(column.zero_points != nullptr ? column.zero_points[block]
                                            : static_cast<float>(1 << (column.bits - 1)));
    const auto expand = [&](const std::uint8_t* bytes, Index count, float* to) KILN_INLINE_LAMBDA {
      for_each_vector(count, [&](Index i, auto lanes) KILN_INLINE_LAMBDA {
        lanes.store((load_bytes(bytes + i, lanes) - zero_point) * scale, to + i);
      });
    };
    if (column.bits == 8) {
      expand(codes, column.block, weights);
      continue;
    }
    HWY_ALIGN std::uint8_t bytes[2 * kLanes];
    Index k = 0;
    for (; k + 2 * kLanes <= column.block; k += 2 * kLanes) {
      split_nibbles(codes + k / 2, bytes);
      expand(bytes, 2 * kLanes, weights + k);
    }
    for (Index i = k; i < column.block; ++i) bytes[i - k] = (codes[i / 2] >> (i % 2 * 4)) & 15;
    expand(bytes, column.block - k, weights + k);
  }
}

}  // namespace
}  // namespace kiln::cpu::simd
