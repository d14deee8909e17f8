#pragma once

// The vector type of the instruction set being compiled, and what all vector kernels share. This and the
// other headers that kernels.cpp includes give everything internal linkage and call no inline function of the
// standard library, so no code for a wide instruction set can be reached from outside its table.

#include <hwy/highway.h>

#include "cpu/simd/kernels.h"

// Register tiles are arrays, which stay in registers only if every loop over them is unrolled.
#define KILN_UNROLL _Pragma("GCC unroll 32")

namespace kiln::cpu::simd {
namespace {

namespace hn = hwy::HWY_NAMESPACE;

using Floats = hn::ScalableTag<float>;
using Integers = hn::RebindToSigned<Floats>;
using Vector = hn::Vec<Floats>;

constexpr Floats kFloats;
constexpr Integers kIntegers;
constexpr int kLanes = static_cast<int>(hn::MaxLanes(kFloats));
constexpr int kRegisters = HWY_ARCH_X86 && kLanes < 16 ? 16 : 32;
constexpr Index kCacheLine = 64;
constexpr float kInfinity = __builtin_huge_valf();

HWY_INLINE Index smaller(Index a, Index b) { return a < b ? a : b; }

HWY_INLINE Vector zero() { return hn::Zero(kFloats); }
HWY_INLINE Vector splat(float value) { return hn::Set(kFloats, value); }
HWY_INLINE Vector load(const float* from) { return hn::LoadU(kFloats, from); }
HWY_INLINE void store(Vector value, float* to) { hn::StoreU(value, kFloats, to); }

/// Moves whole vectors.
struct Whole {
  static constexpr Index count = kLanes;

  HWY_INLINE Vector load(const float* from) const { return simd::load(from); }
  HWY_INLINE void store(Vector value, float* to) const { simd::store(value, to); }
  HWY_INLINE Vector padded(Vector value, Vector /*filler*/) const { return value; }
};

/// These two go by halves, in registers. Reading a vector back from lanes just written to memory would stall.
template <class Tag>
HWY_INLINE hn::Vec<Tag> load_first(Tag tag, const float* from, Index count) {
  constexpr Index kHalf = hn::MaxLanes(Tag{}) / 2;
  if constexpr (kHalf == 0) {
    return count > 0 ? hn::LoadU(tag, from) : hn::Zero(tag);
  } else {
    constexpr hn::Half<Tag> kHalfTag;
    if (count <= kHalf) return hn::ZeroExtendVector(tag, load_first(kHalfTag, from, count));
    return hn::Combine(tag, load_first(kHalfTag, from + kHalf, count - kHalf), hn::LoadU(kHalfTag, from));
  }
}

template <class Tag>
HWY_INLINE void store_first(Tag tag, hn::Vec<Tag> value, float* to, Index count) {
  constexpr Index kHalf = hn::MaxLanes(Tag{}) / 2;
  if constexpr (kHalf == 0) {
    if (count > 0) hn::StoreU(value, tag, to);
  } else {
    constexpr hn::Half<Tag> kHalfTag;
    if (count < kHalf) return store_first(kHalfTag, hn::LowerHalf(kHalfTag, value), to, count);
    hn::StoreU(hn::LowerHalf(kHalfTag, value), kHalfTag, to);
    store_first(kHalfTag, hn::UpperHalf(kHalfTag, value), to + kHalf, count - kHalf);
  }
}

/// Moves the first `count` lanes, and touches no memory beyond them. The other lanes load as zero.
struct Part {
  Index count;

  HWY_INLINE auto mask() const { return hn::FirstN(kFloats, static_cast<std::size_t>(count)); }
  HWY_INLINE Vector padded(Vector value, Vector filler) const {
    return hn::IfThenElse(mask(), value, filler);
  }

#if HWY_MEM_OPS_MIGHT_FAULT
  HWY_NOINLINE Vector load(const float* from) const { return load_first(kFloats, from, count); }
  HWY_NOINLINE void store(Vector value, float* to) const { store_first(kFloats, value, to, count); }
#else
  HWY_INLINE Vector load(const float* from) const { return hn::MaskedLoad(mask(), kFloats, from); }
  HWY_INLINE void store(Vector value, float* to) const { hn::BlendedStore(value, mask(), kFloats, to); }
#endif
};

#define KILN_INLINE_LAMBDA __attribute__((always_inline))

/// Calls `visit(first, lanes)` for each vector of `count` elements, where `lanes` is a Whole or a Part.
template <class Visit>
HWY_INLINE void for_each_vector(Index count, Visit visit) {
  Index first = 0;
  for (; first + kLanes <= count; first += kLanes) visit(first, Whole{});
  if (first < count) visit(first, Part{count - first});
}

// These keep a NaN in `x`. The x86 instructions give their second operand when either is one.
#if HWY_ARCH_X86
HWY_INLINE Vector at_least(Vector x, Vector low) { return hn::Max(low, x); }
HWY_INLINE Vector at_most(Vector x, Vector high) { return hn::Min(high, x); }
#else
HWY_INLINE Vector at_least(Vector x, Vector low) { return hn::IfThenElse(hn::Lt(x, low), low, x); }
HWY_INLINE Vector at_most(Vector x, Vector high) { return hn::IfThenElse(hn::Gt(x, high), high, x); }
#endif

/// These keep a NaN in either operand.
HWY_INLINE Vector maximum(Vector a, Vector b) { return hn::IfThenElse(hn::IsNaN(a), a, at_least(b, a)); }
HWY_INLINE Vector minimum(Vector a, Vector b) { return hn::IfThenElse(hn::IsNaN(a), a, at_most(b, a)); }

HWY_INLINE float sum_of_lanes(Vector x) { return hn::GetLane(hn::SumOfLanes(kFloats, x)); }

/// Rows x Vectors vectors that stay in registers.
template <int Rows, int Vectors>
struct RegisterTile {
  Vector at[Rows][Vectors];

  /// Replaces each vector by `change(vector, row, first column)`.
  template <class Change>
  HWY_INLINE void update(Change change) {
    KILN_UNROLL for (int r = 0; r < Rows; ++r) {
      KILN_UNROLL for (int v = 0; v < Vectors; ++v) at[r][v] = change(at[r][v], r, v * kLanes);
    }
  }

  HWY_INLINE void fill(Vector value) {
    KILN_UNROLL for (int r = 0; r < Rows; ++r) {
      KILN_UNROLL for (int v = 0; v < Vectors; ++v) at[r][v] = value;
    }
  }

  /// These two are for dense rows.
  HWY_INLINE void load_from(const float* from) {
    KILN_UNROLL for (int i = 0; i < Rows * Vectors; ++i) at[i / Vectors][i % Vectors] =
        load(from + i * kLanes);
  }
  HWY_INLINE void store_to(float* to) const {
    KILN_UNROLL for (int i = 0; i < Rows * Vectors; ++i) store(at[i / Vectors][i % Vectors], to + i * kLanes);
  }

  template <class Lanes>
  HWY_INLINE void add(const float* from, Index stride, Lanes lanes) {
    update([&](Vector x, int r, int c) KILN_INLINE_LAMBDA { return x + lanes.load(from + r * stride + c); });
  }

  /// Applies the destination's operations and stores the tile with its corner at (row, column).
  template <class Lanes>
  HWY_INLINE void finish(const Destination& to, Index row, Index column, Lanes lanes) {
    if (to.scale != nullptr) {
      update([&](Vector x, int, int c) KILN_INLINE_LAMBDA { return x * lanes.load(to.scale + column + c); });
    }
    if (to.bias != nullptr) add(to.bias + column, 0, lanes);
    if (to.residual != nullptr)
      add(to.residual + row * to.residual_stride + column, to.residual_stride, lanes);
    if (to.clamps) {
      const Vector low = splat(to.low);
      const Vector high = splat(to.high);
      update([&](Vector x, int, int) KILN_INLINE_LAMBDA { return at_most(at_least(x, low), high); });
    }
    const Index stride = to.stride;
    float* const corner = to.data + row * stride + column;
    KILN_UNROLL for (int r = 0; r < Rows; ++r) {
      KILN_UNROLL for (int v = 0; v < Vectors; ++v) lanes.store(at[r][v], corner + r * stride + v * kLanes);
    }
  }
};

template <class Lanes>
HWY_INLINE void finish_vector(Vector value, const Destination& to, Index row, Index column, Lanes lanes) {
  RegisterTile<1, 1>{{{value}}}.finish(to, row, column, lanes);
}

/// While it lives, this thread reads and writes subnormal numbers as zero. Arm cores handle them at full
/// speed.
class SubnormalsAsZero {
#if HWY_ARCH_X86
 public:
  SubnormalsAsZero() { _mm_setcsr(saved_ | kFlushToZero | kDenormalsAreZero); }
  SubnormalsAsZero(const SubnormalsAsZero&) = delete;
  ~SubnormalsAsZero() { _mm_setcsr(saved_); }

 private:
  static constexpr unsigned kFlushToZero = 0x8000;
  static constexpr unsigned kDenormalsAreZero = 0x40;

  unsigned saved_ = _mm_getcsr();
#endif
};

}  // namespace
}  // namespace kiln::cpu::simd
