#pragma once

// The matrix product. A is read where it lies, one broadcast element at a time; B comes packed.

#include "cpu/simd/vector.h"

namespace kiln::cpu::simd {
namespace {

constexpr int kMaxPanelVectors = kRegisters == 32 ? 4 : 3;

/// As many rows as leave registers for one row of B and one element of A, and for the rows' addresses.
constexpr int tile_rows(int vectors) {
  const int rows = (kRegisters - vectors - 1) / vectors;
  return rows < kMaxTileRows ? rows : kMaxTileRows;
}

/// Memory to fetch into the second-level cache, `step` bytes for each step along the depth.
struct Prefetch {
  const char* next;
  Index step;
};

template <int Rows, int Vectors>
void multiply_tile(const Gemm& gemm, Index row, Prefetch prefetch) {
  RegisterTile<Rows, Vectors> sums;
  sums.fill(zero());
  // With so few sums each would wait for itself, so the steps take turns between two sets.
  constexpr bool kIsSmall = Rows * Vectors <= 4;
  RegisterTile<Rows, Vectors> odd_sums = sums;
  const float* b = gemm.b;
  const Index begin = gemm.a_offset;
  const Index end = begin + gemm.depth;
  for (Index tap = 0; tap < gemm.taps; ++tap) {
    const float* a[Rows];
    KILN_UNROLL for (int r = 0; r < Rows; ++r) a[r] = gemm.a[tap * gemm.a_tap_stride + row + r];
    if (HWY_UNLIKELY(a[0] == gemm.padding)) {
      bool is_all_padding = true;
      KILN_UNROLL for (int r = 1; r < Rows; ++r) is_all_padding &= a[r] == a[0];
      if (is_all_padding) {
        b += gemm.depth * Vectors * kLanes;
        continue;
      }
    }
    const auto add_step = [&](RegisterTile<Rows, Vectors>& to, Index k) KILN_INLINE_LAMBDA {
      Vector weights[Vectors];
      KILN_UNROLL for (int v = 0; v < Vectors; ++v) weights[v] = load(b + v * kLanes);
      KILN_UNROLL for (int r = 0; r < Rows; ++r) {
        const Vector element = splat(a[r][k]);
        KILN_UNROLL for (int v = 0; v < Vectors; ++v) to.at[r][v] =
            hn::MulAdd(element, weights[v], to.at[r][v]);
      }
      b += Vectors * kLanes;
    };
    Index k = begin;
    if constexpr (kIsSmall) {
      for (; k + 2 <= end; k += 2) {
        add_step(sums, k);
        add_step(odd_sums, k + 1);
      }
    }
    for (; k < end; ++k, prefetch.next += prefetch.step) {
      __builtin_prefetch(prefetch.next, 0, 2);
      add_step(sums, k);
    }
  }
  if constexpr (kIsSmall)
    sums.update([&](Vector x, int r, int c) KILN_INLINE_LAMBDA { return x + odd_sums.at[r][c / kLanes]; });
  if (gemm.partial != nullptr)
    sums.add(gemm.partial + row * gemm.partial_stride, gemm.partial_stride, Whole{});
  sums.finish(gemm.to, row, 0, Whole{});
}

using TileFunction = void (*)(const Gemm&, Index, Prefetch);

template <int Vectors, int Rows = tile_rows(Vectors)>
HWY_INLINE TileFunction tile_function(Index rows) {
  if constexpr (Rows > 1) {
    if (rows < Rows) return tile_function<Vectors, Rows - 1>(rows);
  }
  return multiply_tile<Rows, Vectors>;
}

/// For a panel that ends within a vector: the tile is computed aside, and only its real columns move on.
void multiply_ragged_tile(TileFunction multiply, const Gemm& gemm, Index row, Index rows, Prefetch prefetch) {
  HWY_ALIGN float sums[kMaxTileRows * kMaxTileColumns];
  Gemm aside = gemm;
  aside.a += row;
  aside.partial = nullptr;
  aside.to = {sums, kMaxTileColumns};
  multiply(aside, 0, prefetch);
  const Destination to = gemm.to;
  for (Index r = 0; r < rows; ++r) {
    for_each_vector(gemm.columns, [&](Index c, auto lanes) KILN_INLINE_LAMBDA {
      Vector sum = load(sums + r * kMaxTileColumns + c);
      if (gemm.partial != nullptr) sum += lanes.load(gemm.partial + (row + r) * gemm.partial_stride + c);
      finish_vector(sum, to, row + r, c, lanes);
    });
  }
}

template <int Vectors>
void multiply_panel(const Gemm& gemm) {
  if constexpr (Vectors > 1) {
    if (gemm.columns <= (Vectors - 1) * kLanes) return multiply_panel<Vectors - 1>(gemm);
  }
  // Tiles of nearly equal height: a short last one could not keep the multipliers busy.
  const Index tiles = (gemm.rows + tile_rows(Vectors) - 1) / tile_rows(Vectors);
  const Index short_rows = gemm.rows / tiles;
  const Index tall_tiles = gemm.rows % tiles;

  const Index depth = gemm.taps * gemm.depth;
  Prefetch prefetch = {reinterpret_cast<const char*>(gemm.b), 0};
  if (gemm.upcoming != nullptr && depth > 0) {
    const Index steps = tiles * depth;
    const Index step = (gemm.upcoming_size * Index{sizeof(float)} + steps - 1) / steps;
    prefetch = {reinterpret_cast<const char*>(gemm.upcoming), smaller(step, kCacheLine)};
  }

  for (Index tile = 0, row = 0; tile < tiles; ++tile) {
    const Index rows = short_rows + (tile < tall_tiles ? 1 : 0);
    const TileFunction multiply = tile_function<Vectors>(rows);
    if (gemm.columns == Vectors * kLanes) {
      multiply(gemm, row, prefetch);
    } else {
      multiply_ragged_tile(multiply, gemm, row, rows, prefetch);
    }
    row += rows;
    prefetch.next += prefetch.step * depth;
  }
}

void gemm(const Gemm& gemm) {
  if (gemm.rows == 0 || gemm.columns == 0) return;
  [[maybe_unused]] const SubnormalsAsZero mode;
  multiply_panel<kMaxPanelVectors>(gemm);
}

}  // namespace
}  // namespace kiln::cpu::simd
