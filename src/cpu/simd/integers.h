#pragma once

// Products of bytes without dot-product instructions. They go through int16s, because x86's own product of
// bytes saturates.

#include "cpu/simd/integer_gemm.h"

namespace kiln::cpu::simd {
namespace {

constexpr hn::Repartition<std::int16_t, Floats> kShorts;
constexpr Index kShortLanes = 2 * Index{kLanes};

using ShortVector = hn::Vec<decltype(kShorts)>;

template <class Byte>
HWY_INLINE ShortVector load_as_shorts(const std::uint8_t* bytes) {
  return hn::PromoteTo(
      kShorts, hn::LoadU(hn::Rebind<Byte, decltype(kShorts)>(), reinterpret_cast<const Byte*>(bytes)));
}

struct TwoShorts {
  static constexpr int kDepth = 2;

  static HWY_INLINE void add_products(IntegerVector& sums, IntegerVector a, IntegerVector b) {
#if HWY_ARCH_X86
    IntegerVector unused = hn::Zero(kIntegers);
    const IntegerVector products = hn::ReorderWidenMulAccumulate(kIntegers, hn::BitCast(kShorts, a),
                                                                 hn::BitCast(kShorts, b), unused, unused);
    // Left to itself, GCC starts all products first, and copies the sums from register to register.
    if constexpr (kLanes > 4) {
      asm volatile("vpaddd %1, %0, %0" : "+v"(sums.raw) : "v"(products.raw));
    } else {
      asm volatile("paddd %1, %0" : "+x"(sums.raw) : "x"(products.raw));
    }
#else
    const int16x8_t x = hn::BitCast(kShorts, a).raw;
    const int16x8_t y = hn::BitCast(kShorts, b).raw;
    sums += IntegerVector(vpaddq_s32(vmull_s16(vget_low_s16(x), vget_low_s16(y)), vmull_high_s16(x, y)));
#endif
  }

  template <class Byte>
  static HWY_INLINE void widen(const std::uint8_t* bytes, Index count, std::int16_t* to) {
    Index i = 0;
    for (; i + kShortLanes <= count; i += kShortLanes)
      hn::StoreU(load_as_shorts<Byte>(bytes + i), kShorts, to + i);
    for (; i < count; ++i) to[i] = static_cast<std::int16_t>(int{static_cast<Byte>(bytes[i])});
  }

  static void stage(const std::uint8_t* bytes, bool are_signed, Index count, void* to) {
    auto* const shorts = static_cast<std::int16_t*>(to);
    are_signed ? widen<std::int8_t>(bytes, count, shorts) : widen<std::uint8_t>(bytes, count, shorts);
  }
};

template <class Byte>
HWY_INLINE void transform_bytes(const std::uint8_t* const* pixels, Index channels, std::int16_t* points,
                                Index point_stride) {
  for (Index c = 0; c < channels; c += kShortLanes) {
    ShortVector lines[4][4];
    KILN_UNROLL for (int y = 0; y < 4; ++y) {
      ShortVector d[4];
      KILN_UNROLL for (int x = 0; x < 4; ++x) d[x] = load_as_shorts<Byte>(pixels[4 * y + x] + c);
      lines[y][0] = d[0] - d[2];
      lines[y][1] = d[1] + d[2];
      lines[y][2] = d[2] - d[1];
      lines[y][3] = d[1] - d[3];
    }
    KILN_UNROLL for (int x = 0; x < 4; ++x) {
      const ShortVector down[] = {lines[0][x] - lines[2][x], lines[1][x] + lines[2][x],
                                  lines[2][x] - lines[1][x], lines[1][x] - lines[3][x]};
      KILN_UNROLL for (int y = 0; y < 4; ++y)
          hn::StoreU(down[y], kShorts, points + (4 * y + x) * point_stride + c);
    }
  }
}

void integer_winograd_input(const std::uint8_t* const* pixels, bool are_signed, Index channels,
                            std::int16_t* points, Index point_stride) {
  are_signed ? transform_bytes<std::int8_t>(pixels, channels, points, point_stride)
             : transform_bytes<std::uint8_t>(pixels, channels, points, point_stride);
}

void integer_winograd_output(const std::int32_t* points, Index point_stride, Index channels,
                             std::int32_t* const* pixels) {
  for (Index c = 0; c < channels; c += kLanes) {
    IntegerVector lines[4][2];
    KILN_UNROLL for (int y = 0; y < 4; ++y) {
      IntegerVector m[4];
      KILN_UNROLL for (int x = 0; x < 4; ++x) m[x] =
          hn::LoadU(kIntegers, points + (4 * y + x) * point_stride + c);
      lines[y][0] = m[0] + m[1] + m[2];
      lines[y][1] = m[1] - m[2] - m[3];
    }
    KILN_UNROLL for (int x = 0; x < 2; ++x) {
      hn::StoreU(hn::ShiftRight<2>(lines[0][x] + lines[1][x] + lines[2][x]), kIntegers, pixels[x] + c);
      hn::StoreU(hn::ShiftRight<2>(lines[1][x] - lines[2][x] - lines[3][x]), kIntegers, pixels[2 + x] + c);
    }
  }
}

}  // namespace
}  // namespace kiln::cpu::simd
