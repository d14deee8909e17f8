#pragma once

// Depthwise convolution for the common windows. Each input is loaded once for all the outputs of a tile that
// use it, where simd/window.h loads it for each.

#include "cpu/simd/vector.h"

namespace kiln::cpu::simd {
namespace {

/// Where a step of `size` from `first` begins if it must end by `count`. A last step thus repeats some of the
/// one before, which costs less than code for every remainder.
HWY_INLINE Index pulled_back(Index first, Index size, Index count) { return smaller(first, count - size); }

/// Adds one line of the window. `at` is where the first pixel's taps begin in `input`, and the columns from
/// there between `first_inside` and `end_inside` lie in the line.
template <int Size, int Stride, int Pixels>
HWY_INLINE void add_line(RegisterTile<Pixels, 1>& sums, const float* input, Index at, Index pixel_stride,
                         Index first_inside, Index end_inside, const Vector (&weights)[Size]) {
  constexpr int kSpan = (Pixels - 1) * Stride + Size;
  // Columns that are a window apart add to different sums, so in this order no addition waits for another.
  KILN_UNROLL for (int phase = 0; phase < Size; ++phase) {
    KILN_UNROLL for (int column = phase; column < kSpan; column += Size) {
      if (column < Size / 2 && column < first_inside) continue;
      if (column >= kSpan - Size / 2 && column >= end_inside) continue;
      const Vector x = load(input + (at + column * pixel_stride));
      KILN_UNROLL for (int p = 0; p < Pixels; ++p) {
        const int t = column - p * Stride;
        if (t >= 0 && t < Size) sums.at[p][0] = hn::MulAdd(x, weights[t], sums.at[p][0]);
      }
    }
  }
}

template <int Size, int Stride, int Pixels>
HWY_NOINLINE void depthwise_tiles(const DepthwiseLine& given) {
  // A copy, which no store can change.
  const DepthwiseLine line = given;
  const Index line_stride = line.input_width * line.pixel_stride;
  for (Index next_pixel = 0; next_pixel < line.pixels; next_pixel += Pixels) {
    const Index pixel = pulled_back(next_pixel, Pixels, line.pixels);
    const Index start = line.start + pixel * Stride;
    for (Index next_channel = 0; next_channel < line.channels; next_channel += kLanes) {
      const Index channel = pulled_back(next_channel, kLanes, line.channels);
      RegisterTile<Pixels, 1> sums;
      sums.fill(zero());
      for (const Tap* tap = line.lines; tap != line.lines + line.line_count; ++tap) {
        const float* const first_weight =
            line.weights.data + tap->index * Size * line.weights.stride + channel;
        Vector weights[Size];
        KILN_UNROLL for (int t = 0; t < Size; ++t) weights[t] = load(first_weight + t * line.weights.stride);
        add_line<Size, Stride>(sums, line.input,
                               tap->pixel * line_stride + start * line.pixel_stride + channel,
                               line.pixel_stride, -start, line.input_width - start, weights);
      }
      sums.finish(line.to, pixel, channel, Whole{});
    }
  }
}

template <int Size, int Stride>
void depthwise(const DepthwiseLine& line) {
  [[maybe_unused]] const SubnormalsAsZero mode;
  constexpr int kNarrow = DepthwiseLine::kMinPixels;
  constexpr int kWide = kNarrow + 1;
  if ((line.pixels + kWide - 1) / kWide < (line.pixels + kNarrow - 1) / kNarrow) {
    depthwise_tiles<Size, Stride, kWide>(line);
  } else {
    depthwise_tiles<Size, Stride, kNarrow>(line);
  }
}

DepthwiseLineFunction depthwise_line(Index size, Index stride) {
  if (stride > 2) return nullptr;
  switch (size) {
    case 3: return stride == 1 ? depthwise<3, 1> : depthwise<3, 2>;
    case 5: return stride == 1 ? depthwise<5, 1> : depthwise<5, 2>;
    case 7: return stride == 1 ? depthwise<7, 1> : nullptr;
    default: return nullptr;
  }
}

}  // namespace
}  // namespace kiln::cpu::simd
