#pragma once

// The machine instructions that C++ cannot spell. The host emulator in tests/cuda/host replaces this file, so
// kernels that take their PTX from here alone can be tested without a GPU.

#include "types.cuh"

namespace kiln {

/// Lets the next kernel start, so that its launch and its weight fetches overlap this one.
KILN_DEVICE void release_dependents() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.launch_dependents;");
#endif
}

/// Waits until the kernels before this one have finished and their writes are visible.
KILN_DEVICE void await_inputs() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
}

namespace hardware {

/// The block's dynamic shared memory.
KILN_DEVICE uint8* dynamic_shared() {
  extern __shared__ __align__(16) uint8 kiln_dynamic_shared[];
  return kiln_dynamic_shared;
}

KILN_DEVICE float widen(Half value) {
  float result;
  asm("cvt.f32.f16 %0, %1;" : "=f"(result) : "h"(value.bits));
  return result;
}

KILN_DEVICE float widen(BFloat16 value) { return __uint_as_float(uint32{value.bits} << 16); }

/// Two neighbouring 16-bit floats, the first in the low half of `word`.
template <class T>
KILN_DEVICE void widen_pair(uint32 word, float& first, float& second) {
  if constexpr (kSame<T, Half>) {
    asm("{.reg .b16 a, b; mov.b32 {a, b}, %2; cvt.f32.f16 %0, a; cvt.f32.f16 %1, b;}"
        : "=f"(first), "=f"(second)
        : "r"(word));
  } else {
    first = __uint_as_float(word << 16);
    second = __uint_as_float(word & 0xffff0000U);
  }
}

/// Rounds to nearest, ties to even.
template <class T>
KILN_DEVICE T narrow(float value) {
  T result;
  if constexpr (kSame<T, Half>) {
    asm("cvt.rn.f16.f32 %0, %1;" : "=h"(result.bits) : "f"(value));
  } else {
#if __CUDA_ARCH__ >= 800
    asm("cvt.rn.bf16.f32 %0, %1;" : "=h"(result.bits) : "f"(value));
#else
    const uint32 word = __float_as_uint(value);
    result.bits = (value != value ? word | 0x400000 : word + 0x7fff + ((word >> 16) & 1)) >> 16;
#endif
  }
  return result;
}

/// With `kRectify`, negative values become zero at no extra cost.
template <class T, bool kRectify = false>
KILN_DEVICE uint32 narrow_pair(float first, float second) {
#if __CUDA_ARCH__ >= 800
  uint32 word;
  if constexpr (kSame<T, Half> && kRectify) {
    asm("cvt.rn.relu.f16x2.f32 %0, %2, %1;" : "=r"(word) : "f"(first), "f"(second));
  } else if constexpr (kSame<T, Half>) {
    asm("cvt.rn.f16x2.f32 %0, %2, %1;" : "=r"(word) : "f"(first), "f"(second));
  } else if constexpr (kRectify) {
    asm("cvt.rn.relu.bf16x2.f32 %0, %2, %1;" : "=r"(word) : "f"(first), "f"(second));
  } else {
    asm("cvt.rn.bf16x2.f32 %0, %2, %1;" : "=r"(word) : "f"(first), "f"(second));
  }
  return word;
#else
  if (kRectify && first < 0) first = 0;
  if (kRectify && second < 0) second = 0;
  return narrow<T>(first).bits | uint32{narrow<T>(second).bits} << 16;
#endif
}

/// The nearest int8 or uint8 to each, the first in the low byte. NaN gives 0.
template <class T>
KILN_DEVICE uint32 quantize_four(const float* values) {
  int32 whole[4];
  KILN_UNROLL
  for (int i = 0; i < 4; ++i) whole[i] = __float2int_rn(values[i]);
  uint32 word = 0;
  KILN_UNROLL
  for (int i = 2; i >= 0; i -= 2) {
#if __CUDA_ARCH__ >= 750
    if constexpr (kSame<T, int8>) {
      asm("cvt.pack.sat.s8.s32.b32 %0, %2, %1, %0;" : "+r"(word) : "r"(whole[i]), "r"(whole[i + 1]));
    } else {
      asm("cvt.pack.sat.u8.s32.b32 %0, %2, %1, %0;" : "+r"(word) : "r"(whole[i]), "r"(whole[i + 1]));
    }
#else
    constexpr int32 kLeast = kSame<T, int8> ? -128 : 0;
    const auto byte = [](int32 value) -> uint32 { return uint8(min(max(value, kLeast), kLeast + 255)); };
    word = word << 16 | byte(whole[i + 1]) << 8 | byte(whole[i]);
#endif
  }
  return word;
}

/// Two Float8s, the first in the low byte. They saturate, and ties go to even.
KILN_DEVICE uint16 narrow_to_float8s(float first, float second) {
#if __CUDA_ARCH__ >= 890
  uint16 pair;
  asm("cvt.rn.satfinite.e4m3x2.f32 %0, %2, %1;" : "=h"(pair) : "f"(first), "f"(second));
  return pair;
#else
  const auto byte = [](float value) -> uint32 {
    const float bounded = fminf(fabsf(value), 448);
    const uint32 word = __float_as_uint(bounded);
    // Adding 2^14 leaves a subnormal's rounded fraction in the low bits.
    const uint32 code = bounded < 0x1p-6F ? __float_as_uint(bounded + 0x1p14F) - 0x46800000
                                          : (word - 0x3c000000 + 0x7ffff + (word >> 20 & 1)) >> 20;
    return (value != value ? 0x7f : code) | (__float_as_uint(value) >> 24 & 0x80);
  };
  return byte(first) | byte(second) << 8;
#endif
}

/// `a & b | c` in one instruction. The compiler takes two if `b` and `c` are constants.
KILN_DEVICE uint32 and_or(uint32 a, uint32 b, uint32 c) {
  uint32 result;
  asm("lop3.b32 %0, %1, %2, %3, 0xea;" : "=r"(result) : "r"(a), "r"(b), "r"(c));
  return result;
}

/// NaN if either is.
KILN_DEVICE float max_or_nan(float a, float b) {
#if __CUDA_ARCH__ >= 800
  asm("max.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
  return a;
#else
  return a > b || a != a ? a : b;
#endif
}

KILN_DEVICE float min_or_nan(float a, float b) {
#if __CUDA_ARCH__ >= 800
  asm("min.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
  return a;
#else
  return a < b || a != a ? a : b;
#endif
}

/// Either of those, on two pairs of 16-bit floats.
template <class T, bool kMax>
KILN_DEVICE uint32 extreme_pair(uint32 a, uint32 b) {
#if __CUDA_ARCH__ >= 800
  if constexpr (kSame<T, Half> && kMax) {
    asm("max.NaN.f16x2 %0, %0, %1;" : "+r"(a) : "r"(b));
  } else if constexpr (kSame<T, Half>) {
    asm("min.NaN.f16x2 %0, %0, %1;" : "+r"(a) : "r"(b));
  } else if constexpr (kMax) {
    asm("max.NaN.bf16x2 %0, %0, %1;" : "+r"(a) : "r"(b));
  } else {
    asm("min.NaN.bf16x2 %0, %0, %1;" : "+r"(a) : "r"(b));
  }
  return a;
#else
  float a0, a1, b0, b1;
  widen_pair<T>(a, a0, a1);
  widen_pair<T>(b, b0, b1);
  return kMax ? narrow_pair<T>(max_or_nan(a0, b0), max_or_nan(a1, b1))
              : narrow_pair<T>(min_or_nan(a0, b0), min_or_nan(a1, b1));
#endif
}

// One special-function instruction each, good to about 2^-22. Subnormals count as zero.

KILN_DEVICE float exp2_approx(float x) {
  asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}

KILN_DEVICE float reciprocal_approx(float x) {
  asm("rcp.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}

// Good to two units in the last place over the whole range, and free of branches.

KILN_DEVICE float divide_approx(float a, float b) {
  asm("div.full.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
  return a;
}

KILN_DEVICE float sqrt_approx(float x) {
  asm("sqrt.approx.f32 %0, %0;" : "+f"(x));
  return x;
}

}  // namespace hardware
}  // namespace kiln
