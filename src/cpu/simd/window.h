#pragma once

// Pooling, and convolution within small groups of channels, over any window: one loop nest, and rules for how
// to fold a tap into the result.

#include "cpu/simd/vector.h"

namespace kiln::cpu::simd {
namespace {

struct Sum {
  HWY_INLINE Vector start() const { return zero(); }
  HWY_INLINE Vector end(Vector sum) const { return sum; }
};

struct DividedSum : Sum {
  float divisor;

  HWY_INLINE auto fold(Index /*tap*/, Index /*channel*/) const {
    return [](Vector sum, Vector x) KILN_INLINE_LAMBDA { return sum + x; };
  }
  HWY_INLINE Vector end(Vector sum) const { return sum / splat(divisor); }
};

struct WeightedSum : Sum {
  ChannelWeights weights;

  HWY_INLINE auto fold(Index tap, Index channel) const {
    const Vector weight = load(weights.data + tap * weights.stride + channel);
    return [=](Vector sum, Vector x) KILN_INLINE_LAMBDA { return hn::MulAdd(x, weight, sum); };
  }
};

struct Largest {
  HWY_INLINE Vector start() const { return splat(-kInfinity); }
  HWY_INLINE auto fold(Index /*tap*/, Index /*channel*/) const {
    return [](Vector largest, Vector x) KILN_INLINE_LAMBDA { return maximum(x, largest); };
  }
  HWY_INLINE Vector end(Vector largest) const { return largest; }
};

template <int Pixels, int Vectors, class Rule, class Lanes>
HWY_INLINE void fold_window_tile(const WindowRun& run, const Rule& rule, Index pixel, Index channel,
                                 Lanes lanes) {
  RegisterTile<Pixels, Vectors> tile;
  tile.fill(rule.start());
  const Index step = run.step * run.pixel_stride;
  const float* const input = run.input + pixel * step + channel;
  for (const Tap* tap = run.taps; tap != run.taps + run.tap_count; ++tap) {
    const float* const x = input + tap->pixel * run.pixel_stride;
    KILN_UNROLL for (int v = 0; v < Vectors; ++v) {
      const auto fold = rule.fold(tap->index, channel + v * kLanes);
      KILN_UNROLL for (int p = 0; p < Pixels; ++p) {
        tile.at[p][v] = fold(tile.at[p][v], lanes.load(x + p * step + v * kLanes));
      }
    }
  }
  tile.update([&](Vector x, int, int) KILN_INLINE_LAMBDA { return rule.end(x); });
  tile.finish(run.to, pixel, channel, lanes);
}

template <int Pixels, int Vectors, class Rule>
HWY_INLINE void fold_window_pixels(const WindowRun& run, const Rule& rule, Index pixel) {
  Index c = 0;
  for (; c + Vectors * kLanes <= run.channels; c += Vectors * kLanes) {
    fold_window_tile<Pixels, Vectors>(run, rule, pixel, c, Whole{});
  }
  for_each_vector(run.channels - c, [&](Index rest, auto lanes) KILN_INLINE_LAMBDA {
    fold_window_tile<Pixels, 1>(run, rule, pixel, c + rest, lanes);
  });
}

template <class Rule>
HWY_NOINLINE void fold_window(const WindowRun& run, const Rule rule) {
  Index pixel = 0;
  for (; pixel + 4 <= run.pixels; pixel += 4) fold_window_pixels<4, 2>(run, rule, pixel);
  for (; pixel < run.pixels; ++pixel) fold_window_pixels<1, 4>(run, rule, pixel);
}

/// Convolution within groups. What an input adds to each output of its group is summed in the input's own
/// lane, `Shifts` outputs at a time, and moves to the output's lane only once all taps are in.
template <int Pixels, int Shifts, class Lanes>
HWY_INLINE void grouped_tile(const WindowRun& run, const ChannelWeights& weights, Index pixel, Index channel,
                             Lanes lanes) {
  RegisterTile<Pixels, 1> outputs;
  outputs.fill(zero());
  const Index step = run.step * run.pixel_stride;
  for (Index shift = 0; shift < weights.group_size; shift += Shifts) {
    RegisterTile<Pixels, Shifts> sums;
    sums.fill(zero());
    for (const Tap* tap = run.taps; tap != run.taps + run.tap_count; ++tap) {
      const float* const x = run.input + pixel * step + tap->pixel * run.pixel_stride + channel;
      const float* const first =
          weights.data + (tap->index * weights.group_size + shift) * weights.stride + channel;
      Vector inputs[Pixels];
      KILN_UNROLL for (int p = 0; p < Pixels; ++p) inputs[p] = lanes.load(x + p * step);
      KILN_UNROLL for (int s = 0; s < Shifts; ++s) {
        const Vector weight = load(first + s * weights.stride);
        KILN_UNROLL for (int p = 0; p < Pixels; ++p) sums.at[p][s] =
            hn::MulAdd(inputs[p], weight, sums.at[p][s]);
      }
    }
    KILN_UNROLL for (int s = 0; s < Shifts; ++s) {
      const auto sources = hn::IndicesFromVec(
          kFloats, hn::Iota(kIntegers, 0) ^ hn::Set(kIntegers, static_cast<int>(shift + s)));
      KILN_UNROLL for (int p = 0; p < Pixels; ++p) outputs.at[p][0] +=
          hn::TableLookupLanes(sums.at[p][s], sources);
    }
  }
  outputs.finish(run.to, pixel, channel, lanes);
}

template <int Shifts>
HWY_NOINLINE void grouped_conv(const WindowRun run, const ChannelWeights weights) {
  constexpr int kPixels = kRegisters == 32 ? 4 : 3;
  for_each_vector(run.channels, [&](Index channel, auto lanes) KILN_INLINE_LAMBDA {
    Index pixel = 0;
    for (; pixel + kPixels <= run.pixels; pixel += kPixels)
      grouped_tile<kPixels, Shifts>(run, weights, pixel, channel, lanes);
    for (; pixel < run.pixels; ++pixel) grouped_tile<1, Shifts>(run, weights, pixel, channel, lanes);
  });
}

void channel_conv(const WindowRun& run, const ChannelWeights& weights) {
  [[maybe_unused]] const SubnormalsAsZero mode;
  switch (weights.group_size) {
    case 1: return fold_window(run, WeightedSum{{}, weights});
    case 2: return grouped_conv<2>(run, weights);
    default: return grouped_conv<4>(run, weights);
  }
}

void max_pool(const WindowRun& run) { fold_window(run, Largest{}); }
void sum_pool(const WindowRun& run, float divisor) { fold_window(run, DividedSum{{}, divisor}); }

}  // namespace
}  // namespace kiln::cpu::simd
