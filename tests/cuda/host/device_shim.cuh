// CUDA's built-ins and kernels/hardware.cuh, for the host compiler. The kernels' namespace is `device` here.

#include <math.h>
#include <string.h>

#include "cuda/host/emulator_interface.h"
#include "support/element.h"

static const emulation::Machine* machine;

#define __device__
#define __forceinline__ inline
#define __global__
#define __launch_bounds__(...)
// Blocks run one after another.
#define __shared__ static
#define threadIdx (machine->thread)
#define blockIdx (machine->block)
#define blockDim (machine->block_size)
#define gridDim (machine->grid_size)
#define rsqrt reciprocal_root

template <class T>
T reciprocal_root(T x) {
  return 1 / sqrt(x);
}

inline void __syncthreads() { machine->sync_block(); }
inline void __syncwarp() { machine->exchange(0, 0); }
inline unsigned __shfl_sync(unsigned, unsigned word, int lane) { return machine->exchange(word, lane); }
inline float __uint_as_float(unsigned word) { return __builtin_bit_cast(float, word); }
inline float __shfl_xor_sync(unsigned, float value, int distance) {
  return __uint_as_float(machine->exchange(__builtin_bit_cast(unsigned, value), threadIdx.x ^ distance));
}
inline bool __any_sync(unsigned, bool holds) {
  for (int distance = 1; distance < 32; distance *= 2)
    holds |= machine->exchange(holds, threadIdx.x ^ distance) != 0;
  return holds;
}
inline int max(int a, int b) { return a > b ? a : b; }
inline unsigned __byte_perm(unsigned low, unsigned high, unsigned selectors) {
  const unsigned long long bytes = static_cast<unsigned long long>(high) << 32 | low;
  unsigned word = 0;
  for (int i = 0; i < 4; ++i) word |= (bytes >> 8 * (selectors >> 4 * i & 7) & 0xff) << 8 * i;
  return word;
}
inline int __popc(unsigned word) { return __builtin_popcount(word); }
inline int __ffs(unsigned word) { return __builtin_ffs(word); }
inline float __fmul_rn(float a, float b) { return a * b; }
inline double __dmul_rn(double a, double b) { return a * b; }

template <class T>
void atomicAdd(T* address, T value) {
  *address += value;
}

template <class T>
T atomicCAS(T* address, T expected, T value) {
  const T old = *address;
  if (old == expected) *address = value;
  return old;
}

namespace host = kiln;
#define kiln device
#include "cuda/kernels/types.cuh"

namespace device {

inline void release_dependents() {}
inline void await_inputs() { machine->await_inputs(); }

namespace hardware {

template <class T>
using HostType = Conditional<kSame<T, Half>, host::Half, host::BFloat16>;

inline uint8* dynamic_shared() { return machine->dynamic_shared; }
inline uint32 and_or(uint32 a, uint32 b, uint32 c) { return (a & b) | c; }
inline float max_or_nan(float a, float b) { return a > b || a != a ? a : b; }
inline float min_or_nan(float a, float b) { return a < b || a != a ? a : b; }
inline float exp2_approx(float x) { return exp2f(x); }
inline float reciprocal_approx(float x) { return 1 / x; }
inline float divide_approx(float a, float b) { return a / b; }
inline float sqrt_approx(float x) { return sqrtf(x); }

template <class T>
float widen(T value) {
  return static_cast<float>(bit_cast<HostType<T>>(value));
}

template <class T>
T narrow(float value) {
  return {HostType<T>(value).bits};
}

template <class T>
void widen_pair(uint32 word, float& first, float& second) {
  first = widen(T{uint16(word)});
  second = widen(T{uint16(word >> 16)});
}

template <class T, bool kRectify = false>
uint32 narrow_pair(float first, float second) {
  const auto half = [](float x) -> uint32 { return narrow<T>(kRectify ? max_or_nan(x, 0) : x).bits; };
  return half(first) | half(second) << 16;
}

template <class T>
uint32 quantize_four(const float* values) {
  constexpr float kLeast = kSame<T, int8> ? -128 : 0;
  uint32 word = 0;
  for (int i = 0; i < 4; ++i) {
    const float whole = values[i] == values[i] ? rintf(fminf(fmaxf(values[i], kLeast), kLeast + 255)) : 0;
    word |= uint32{uint8(int(whole))} << 8 * i;
  }
  return word;
}

inline uint16 narrow_to_float8s(float first, float second) {
  return host::Float8(first).bits | host::Float8(second).bits << 8;
}

template <class T, bool kMax>
uint32 extreme_pair(uint32 a, uint32 b) {
  float a0, a1, b0, b1;
  widen_pair<T>(a, a0, a1);
  widen_pair<T>(b, b0, b1);
  const auto pick = kMax ? max_or_nan : min_or_nan;
  return narrow_pair<T>(pick(a0, b0), pick(a1, b1));
}

}  // namespace hardware
}  // namespace device
