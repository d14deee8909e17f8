#pragma once

// What attention needs beside the matrix product: for a panel of queries, and for a single one.

#include "cpu/simd/gemm.h"
#include "cpu/simd/rows.h"

namespace kiln::cpu::simd {
namespace {

/// Scales, biases and masks the scores, and raises `largest` to them. That may miss a NaN, which then comes
/// through the exponentials.
template <int Vectors>
HWY_INLINE void finish_scores(const SoftmaxStep& step, RegisterTile<1, Vectors>& largest) {
  const Vector scale = splat(step.scale);
  const auto* bias = static_cast<const float*>(step.bias.data);
  float* scores = step.scores;
  for (Index key = 0; key < step.keys; ++key, scores += Vectors * kLanes, bias += step.bias.row_stride) {
    RegisterTile<1, Vectors> row;
    if (step.bias.column_stride == 0) {
      row.fill(splat(*bias));
    } else {
      row.load_from(bias);
    }
    row.update([&](Vector x, int, int c)
                   KILN_INLINE_LAMBDA { return hn::MulAdd(load(scores + c), scale, x); });
    if (HWY_UNLIKELY(key >= step.visible)) {
      const Vector last_blind = splat(static_cast<float>(key - step.visible));
      row.update([&](Vector x, int, int c) KILN_INLINE_LAMBDA {
        return hn::IfThenElse(hn::Gt(hn::Iota(kFloats, c), last_blind), x, splat(-kInfinity));
      });
    }
    row.store_to(scores);
    largest.update([&](Vector x, int, int c)
                       KILN_INLINE_LAMBDA { return hn::Max(row.at[0][c / kLanes], x); });
  }
}

template <int Vectors>
HWY_INLINE void softmax_step_of(const SoftmaxStep step) {
  if constexpr (Vectors > 1) {
    if (step.width < Vectors * kLanes) return softmax_step_of<Vectors - 1>(step);
  }
  RegisterTile<1, Vectors> largest;
  largest.load_from(step.largest);
  finish_scores(step, largest);

  KILN_UNROLL for (int v = 0; v < Vectors; ++v) {
    const int c = v * kLanes;
    const Vector now = largest.at[0][v];
    // A query that has seen only masked keys keeps weights of zero.
    const Vector shift = hn::IfThenZeroElse(hn::Eq(now, splat(-kInfinity)), now);
    const Vector factor = exp_of_negative(load(step.largest + c) - shift);
    store(now, step.largest + c);
    Vector total = zero();
    for (Index key = 0; key < step.keys; ++key) {
      float* const score = step.scores + key * Vectors * kLanes + c;
      const Vector weight = exp_of_negative(load(score) - shift);
      store(weight, score);
      total += weight;
    }
    store(hn::MulAdd(load(step.total + c), factor, total), step.total + c);
    for (Index row = 0; row < step.mixed_rows; ++row) {
      float* const mixed = step.mixed + row * Vectors * kLanes + c;
      store(load(mixed) * factor, mixed);
    }
  }
}

void softmax_step(const SoftmaxStep& step) {
  [[maybe_unused]] const SubnormalsAsZero mode;
  softmax_step_of<kMaxPanelVectors>(step);
}

void dot_rows(const Block& matrix, Index rows, Index columns, const float* x, float* result) {
  [[maybe_unused]] const SubnormalsAsZero mode;
  for (Index r = 0; r < rows; ++r) {
    const float* const row = static_cast<const float*>(matrix.data) + r * matrix.row_stride;
    Vector sum = zero();
    for_each_vector(columns, [&](Index c, auto lanes) KILN_INLINE_LAMBDA {
      sum = hn::MulAdd(lanes.load(row + c), lanes.load(x + c), sum);
    });
    result[r] = sum_of_lanes(sum);
  }
}

void mix_rows(const Block& matrix, Index rows, Index columns, const float* x, float* result) {
  [[maybe_unused]] const SubnormalsAsZero mode;
  const auto mix = [&](auto sums, Index column, auto lanes) KILN_INLINE_LAMBDA {
    sums.fill(zero());
    for (Index r = 0; r < rows; ++r) {
      const float* const row = static_cast<const float*>(matrix.data) + r * matrix.row_stride + column;
      const Vector weight = splat(x[r]);
      sums.update([&](Vector sum, int, int c)
                      KILN_INLINE_LAMBDA { return hn::MulAdd(lanes.load(row + c), weight, sum); });
    }
    sums.finish({result}, 0, column, lanes);
  };
  constexpr int kVectors = 4;
  Index done = 0;
  for (; done + kVectors * kLanes <= columns; done += kVectors * kLanes)
    mix(RegisterTile<1, kVectors>{}, done, Whole{});
  for_each_vector(columns - done, [&](Index c, auto lanes)
                                      KILN_INLINE_LAMBDA { mix(RegisterTile<1, 1>{}, done + c, lanes); });
}

void attention_row(const AttentionRow& row) {
  [[maybe_unused]] const SubnormalsAsZero mode;
  float* const scores = row.scores;
  const float* const bias = row.bias;
  const Vector scale = splat(row.scale);
  // This maximum may miss a NaN, which then comes through the exponentials.
  Vector largest_lanes = splat(-kInfinity);
  for_each_vector(row.visible, [&](Index c, auto lanes) KILN_INLINE_LAMBDA {
    const Vector score =
        hn::MulAdd(lanes.load(scores + c), scale, bias != nullptr ? lanes.load(bias + c) : zero());
    lanes.store(score, scores + c);
    largest_lanes = hn::Max(lanes.padded(score, largest_lanes), largest_lanes);
  });
  float largest = hn::GetLane(hn::MaxOfLanes(kFloats, largest_lanes));
  if (largest == -kInfinity) largest = extreme_of<Fold::Max>(scores, row.visible);
  Index done = 0;
  float filler = 0;
  if (largest != -kInfinity) {
    const Vector factor = splat(1 / exponentiate(scores, row.visible, largest, scores));
    for_each_vector(row.visible, [&](Index c, auto lanes) KILN_INLINE_LAMBDA {
      lanes.store(lanes.load(scores + c) * factor, scores + c);
    });
    done = row.visible;
  } else if (!row.zero_if_masked) {
    filler = __builtin_nanf("");
  }
  for_each_vector(row.count - done, [&](Index c, auto lanes) KILN_INLINE_LAMBDA {
    lanes.store(splat(filler), scores + done + c);
  });
}

}  // namespace
}  // namespace kiln::cpu::simd
