// Compiled once for each width of vector, with KILN_SIMD_TABLE as the name of its table.

#include "cpu/simd/integer_gemm.h"

namespace kiln::cpu::simd {
namespace {

struct FourBytes {
  static constexpr int kDepth = 4;

  // GCC copies the sums back and forth around the intrinsic.
  static HWY_INLINE void add_products(IntegerVector& sums, IntegerVector a, IntegerVector b) {
    if constexpr (kRegisters == 32) {
      asm("vpdpbusd %2, %1, %0" : "+v"(sums.raw) : "v"(a.raw), "v"(b.raw));
    } else {
      asm("%{vex%} vpdpbusd %2, %1, %0" : "+x"(sums.raw) : "x"(a.raw), "x"(b.raw));
    }
  }

  static void stage(const std::uint8_t* bytes, bool are_signed, Index count, void* to) {
    constexpr hn::Repartition<std::uint8_t, Floats> kBytes;
    constexpr Index kWidth = 4 * Index{kLanes};
    auto* const staged = static_cast<std::uint8_t*>(to);
    const std::uint8_t flip = are_signed ? 0x80 : 0;
    Index i = 0;
    for (; i + kWidth <= count; i += kWidth)
      hn::StoreU(hn::Xor(hn::LoadU(kBytes, bytes + i), hn::Set(kBytes, flip)), kBytes, staged + i);
    for (; i < count; ++i) staged[i] = bytes[i] ^ flip;
  }
};

}  // namespace

constinit const IntegerKernels KILN_SIMD_TABLE = kIntegerKernels<FourBytes>;

}  // namespace kiln::cpu::simd
