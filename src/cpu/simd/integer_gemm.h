#pragma once

// The matrix product of integers. `Words` gives kDepth, `add_products(sums, a, b)` and `stage`.

#include "cpu/simd/vector.h"

namespace kiln::cpu::simd {
namespace {

using IntegerVector = hn::Vec<Integers>;

constexpr int kIntegerPanelVectors = kRegisters == 32 ? 4 : 2;
constexpr int kIntegerTileRows = 6;

HWY_INLINE IntegerVector load_words(const std::uint32_t* from) {
  return hn::LoadU(kIntegers, reinterpret_cast<const std::int32_t*>(from));
}

/// As a float, because some processors spend an arithmetic slot on broadcasting an integer.
HWY_INLINE IntegerVector repeated_word(const std::uint8_t* from) {
  float bits = 0;
  __builtin_memcpy(&bits, from, sizeof bits);
  return hn::BitCast(kIntegers, splat(bits));
}

/// Meanwhile it fetches memory from `upcoming` on, `step` bytes for each word.
template <class Words, int Rows, int Vectors>
void multiply_integer_tile(const IntegerGemm& gemm, Index row, const char* upcoming, Index step) {
  IntegerVector sums[Rows][Vectors];
  KILN_UNROLL for (int r = 0; r < Rows; ++r) {
    KILN_UNROLL for (int v = 0; v < Vectors; ++v) sums[r][v] =
        gemm.initial != nullptr ? load_words(gemm.initial + v * kLanes) : hn::Zero(kIntegers);
  }
  const std::uint32_t* b = gemm.b;
  const Index words = gemm.words;
  for (Index tap = 0; tap < gemm.taps; ++tap) {
    const std::uint8_t* a[Rows];
    KILN_UNROLL for (int r = 0; r < Rows; ++r) a[r] = gemm.a[tap * gemm.rows + row + r] + gemm.a_offset;
    for (Index k = 0; k < words; ++k, b += Vectors * kLanes, upcoming += step) {
      __builtin_prefetch(upcoming, 0, 2);
      IntegerVector weights[Vectors];
      KILN_UNROLL for (int v = 0; v < Vectors; ++v) weights[v] = load_words(b + v * kLanes);
      KILN_UNROLL for (int r = 0; r < Rows; ++r) {
        const IntegerVector word = repeated_word(a[r] + 4 * k);
        KILN_UNROLL for (int v = 0; v < Vectors; ++v) Words::add_products(sums[r][v], word, weights[v]);
      }
    }
  }
  std::int32_t* const corner = gemm.sums + row * gemm.sums_stride;
  const Index stride = gemm.sums_stride;
  KILN_UNROLL for (int r = 0; r < Rows; ++r) {
    KILN_UNROLL for (int v = 0; v < Vectors; ++v)
        hn::StoreU(sums[r][v], kIntegers, corner + r * stride + v * kLanes);
  }
}

template <class Words, int Vectors, int Rows = kIntegerTileRows>
HWY_INLINE auto integer_tile_function(Index rows) {
  if constexpr (Rows > 1) {
    if (rows < Rows) return integer_tile_function<Words, Vectors, Rows - 1>(rows);
  }
  return &multiply_integer_tile<Words, Rows, Vectors>;
}

template <class Words, int Vectors = kIntegerPanelVectors>
void integer_gemm(const IntegerGemm& gemm) {
  if constexpr (Vectors > 1) {
    if (gemm.columns < Vectors * kLanes) return integer_gemm<Words, Vectors - 1>(gemm);
  }
  const Index tiles = (gemm.rows + kIntegerTileRows - 1) / kIntegerTileRows;
  const auto* upcoming = reinterpret_cast<const char*>(gemm.upcoming != nullptr ? gemm.upcoming : gemm.b);
  const Index step = gemm.upcoming != nullptr ? (Vectors * kLanes * 4 + tiles - 1) / tiles : 0;
  for (Index row = 0; row < gemm.rows; row += kIntegerTileRows, upcoming += step * gemm.taps * gemm.words)
    integer_tile_function<Words, Vectors>(gemm.rows - row)(gemm, row, upcoming, step);
}

template <class Words>
constexpr IntegerKernels kIntegerKernels = {Words::kDepth, kIntegerPanelVectors, kIntegerTileRows,
                                            integer_gemm<Words>, Words::stage};

}  // namespace
}  // namespace kiln::cpu::simd
