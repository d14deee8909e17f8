#pragma once

// A convolution and the depthwise convolution or max pool that it feeds, without the large tensor between
// them.
//
// A team of four warps takes 32 channels of one tile. It computes the patch under the tile on the tensor
// cores, into shared memory, and then slides the window over it. Filters are dealt to the tensor cores so
// that lane 4g + q ends with channels 8q to 8q + 7 of two pixels.

#include "chain_filters.cuh"
#include "chain_sources.cuh"
#include "tensor_core.cuh"
#include "tile_epilogue.cuh"

namespace kiln {

/// The channels of a team.
inline constexpr int kChainSlice = 32;

/// The right operands for the `block`-th eight of the slice's filters, as they are dealt.
template <class Job>
KILN_DEVICE auto load_filters(const Params& p, Index first_channel, uint32 block) {
  const uint32 lane_row = threadIdx.x % 32 / 4;
  const Index filter = first_channel + lane_row / 2 * 8 + 2 * block + lane_row % 2;
  return Depth<Job::kSteps>::template load<Job::kDepth>(Job::weights(p) +
                                                        at_most(filter, Job::kChannels - 1) * Job::kDepth);
}

template <class Row>
KILN_DEVICE tensor_core::Fragment left_operand(const Row& upper, const Row& lower, int step) {
  return {upper.step[step][0], lower.step[step][0], upper.step[step][1], lower.step[step][1]};
}

/// Multiplies a warp's bands of 16 pixels by the filters of its own team, which stay in registers.
template <class Job>
class MmaBands {
 public:
  /// The teams for which a band is multiplied at once, and the neighbouring warps that must do so together.
  static constexpr int kSlices = 1;
  static constexpr int kWarpsInStep = 1;

  KILN_DEVICE MmaBands(const Params& p, Index first_channel) {
    KILN_UNROLL
    for (int block = 0; block < 4; ++block) weights_[block] = load_filters<Job>(p, first_channel, block);
  }

  KILN_DEVICE void multiply(float (&sums)[16], const Depth<Job::kSteps>& upper,
                            const Depth<Job::kSteps>& lower) const {
    KILN_UNROLL
    for (int step = 0; step < Job::kSteps; ++step) {
      const tensor_core::Fragment a = left_operand(upper, lower, step);
      KILN_UNROLL
      for (int block = 0; block < 4; ++block) {
        const auto& b = weights_[block].step[step];
        tensor_core::multiply_add<typename Job::Element>(sums + 4 * block, a, b[0], b[1]);
      }
    }
  }

 private:
  Depth<Job::kSteps> weights_[4];
};

/// `Handover` is the first link's epilogue, which returns its result.
template <class Job, class Source, class Bands, class Handover, class Filter, class Epilogue>
class WindowChain {
 public:
  KILN_DEVICE explicit WindowChain(const Params& p) : p_(p), window_(Job::window(p)) {
    constexpr Index kGroups = (Job::kChannels + kSlice * kTeams - 1) / (kSlice * kTeams);
    const Index across = divide_up(window_.axis[1].output, kTileColumns);
    const Index down = divide_up(window_.axis[0].output, kTileRows);
    const Index tile = blockIdx.x / kGroups;
    first_channel_ = (blockIdx.x % kGroups * kTeams + team()) * kSlice;
    left_ = tile % across * kTileColumns;
    top_ = tile / across % down * kTileRows;
    corner_ = {tile / across / down, top_ * Job::kRowStride - window_.axis[0].pad,
               left_ * Job::kColumnStride - window_.axis[1].pad};
  }

  KILN_DEVICE void run() const {
    release_dependents();
    const Index channel = first_channel_ + member() % kLanesPerPixel * kWidth;
    const Index legal_channel = at_most(channel, Job::kChannels - kWidth);
    const auto columns = Epilogue::load_columns(p_, legal_channel);
    const Filter filter(p_, legal_channel);
    compute_patch();
    __syncthreads();
    if (member() < Job::kDown * Job::kAcross * kLanesPerPixel && channel < Job::kChannels)
      slide(channel, filter, columns);
  }

 private:
  using T = typename Job::Element;
  using Row = Depth<Job::kSteps>;

  static constexpr int kSlice = kChainSlice;
  static constexpr int kTeamWarps = 4;
  static constexpr int kTeams = Job::kThreads / (32 * kTeamWarps);

  /// A thread slides over a strip of `Job::kRows` x `kColumns` outputs, for this many channels.
  static constexpr int kWidth = Epilogue::kWidth;
  static constexpr int kLanesPerPixel = kSlice / kWidth;
  static constexpr int kColumns = 2 / Job::kColumnStride;
  static constexpr int kTileRows = Job::kDown * Job::kRows;
  static constexpr int kTileColumns = Job::kAcross * kColumns;

  /// A row of the patch holds its even pixels and then its odd ones, so that neighbouring strips, which start
  /// two pixels apart, read different banks.
  static constexpr int kHalfPitch = Job::kPatchColumns / 2;
  /// A band is the 16 pixels of one product.
  static constexpr int kBands = (Job::kPatchRows * Job::kPatchColumns + 15) / 16;
  static constexpr int kBandWarps = kTeamWarps * Bands::kSlices;
  static constexpr int kBandsPerWarp = (kBands + kBandWarps - 1) / kBandWarps;
  static constexpr int kPatchElements = kBands * 16 * kSlice;

  struct Pixel {
    Index number;
    bool exists;
    Row row;
  };

  static KILN_DEVICE uint32 team() { return kTeams == 1 ? 0 : threadIdx.x / (32 * kTeamWarps); }
  static KILN_DEVICE uint32 member() { return threadIdx.x % (32 * kTeamWarps); }
  static KILN_DEVICE uint32 lane_row() { return threadIdx.x % 32 / 4; }
  static KILN_DEVICE T* patch(uint32 team) {
    return reinterpret_cast<T*>(hardware::dynamic_shared()) + team * kPatchElements;
  }
  static KILN_DEVICE uint8* source_memory() {
    return hardware::dynamic_shared() + kTeams * kPatchElements * sizeof(T);
  }

  /// One in the padding stands in as pixel 0, which spares its loads a predicate.
  KILN_DEVICE Pixel load_pixel(uint32 slot) const {
    const auto& [vertical, horizontal] = window_.axis;
    const uint32 in_row = slot % Job::kPatchColumns;
    const uint32 patch_y = at_most(slot / Job::kPatchColumns, Job::kPatchRows - 1);
    const uint32 patch_x = 2 * in_row - (in_row < kHalfPitch ? 0 : Job::kPatchColumns - 1);
    const Index y = corner_.y + patch_y;
    const Index x = corner_.x + patch_x;
    const bool exists = within(y, vertical.input) & within(x, horizontal.input);
    const Index number = exists ? (corner_.image * vertical.input + y) * horizontal.input + x : 0;
    return {number, exists, Source::row(p_, source_memory(), patch_y, patch_x, number)};
  }

  KILN_DEVICE void compute_patch() const {
    const uint32 first_team = team() / Bands::kSlices * Bands::kSlices;
    const Index first_channel = first_channel_ - (team() - first_team) * kSlice;
    const Bands bands(p_, first_channel);
    const auto channel_of = [&](int slice) {
      return at_most(first_channel + slice * kSlice + threadIdx.x % 4 * 8, Job::kChannels - 8);
    };
    typename Handover::Columns columns[Bands::kSlices];
    KILN_UNROLL
    for (int slice = 0; slice < Bands::kSlices; ++slice)
      columns[slice] = Handover::load_columns(p_, channel_of(slice));
    await_inputs();
    Source::fetch(p_, corner_, source_memory());

    const uint32 warp = Bands::kWarpsInStep > 1 ? tensor_core::warp_number() : threadIdx.x / 32;
    const auto band_of = [&](int turn) { return warp % kBandWarps + turn * kBandWarps; };
    const auto has_bands = [&](int turn, uint32 warps) {
      return turn < kBands / kBandWarps || band_of(turn) / warps * warps < kBands;
    };
    KILN_UNROLL
    for (int first = 0; first < kBandsPerWarp; first += Job::kBandsInFlight) {
      Pixel pixels[Job::kBandsInFlight][2];
      KILN_UNROLL
      for (int i = 0; i < 2 * Job::kBandsInFlight; ++i) {
        if (first + i / 2 < kBandsPerWarp)
          pixels[i / 2][i % 2] = load_pixel(16 * band_of(first + i / 2) + i % 2 * 8 + lane_row());
      }
      KILN_UNROLL
      for (int i = 0; i < Job::kBandsInFlight; ++i) {
        if (first + i >= kBandsPerWarp || !has_bands(first + i, Bands::kWarpsInStep)) continue;
        float sums[16 * Bands::kSlices] = {};
        bands.multiply(sums, pixels[i][0].row, pixels[i][1].row);
        if (!has_bands(first + i, 1)) continue;
        KILN_UNROLL
        for (int slice = 0; slice < Bands::kSlices; ++slice) {
          store_band(patch(first_team + slice) + 16 * band_of(first + i) * kSlice, pixels[i],
                     sums + 16 * slice, channel_of(slice), columns[slice]);
        }
      }
    }
  }

  KILN_DEVICE void store_band(T* band, const Pixel (&pixels)[2], const float* sums, Index channel,
                              const typename Handover::Columns& columns) const {
    KILN_UNROLL
    for (int half = 0; half < 2; ++half) {
      const Pixel& pixel = pixels[half];
      auto words = bit_cast<Vector<uint32, 4>>(Handover::finish(
          p_, pixel.number, channel, columns, Handover::load(p_, pixel.number, channel), run_of(sums, half)));
      KILN_UNROLL
      for (int i = 0; i < 4; ++i) words[i] = pixel.exists ? words[i] : Filter::kPadding;
      store_vector(band + 8 * half * kSlice + threadIdx.x % 32 * 8, bit_cast<Vector<T, 8>>(words));
    }
  }

  /// Reads each pixel under the strip once, and finishes a row of outputs as soon as it is complete.
  KILN_DEVICE void slide(Index channel, const Filter& filter,
                         const typename Epilogue::Columns& columns) const {
    constexpr int kInputRows = (Job::kRows - 1) * Job::kRowStride + Job::kWindowRows;
    constexpr int kInputColumns = (kColumns - 1) * Job::kColumnStride + Job::kWindowColumns;
    const uint32 across = member() / kLanesPerPixel % Job::kAcross;
    const uint32 first_row = member() / kLanesPerPixel / Job::kAcross * Job::kRows;
    const T* first = patch(team()) + (first_row * Job::kRowStride * Job::kPatchColumns + across) * kSlice +
                     member() % kLanesPerPixel * kWidth;

    typename Filter::Values totals[Job::kRows][kColumns] = {};
    KILN_UNROLL
    for (int y = 0; y < kInputRows; ++y) {
      typename Filter::Values inputs[kInputColumns];
      KILN_UNROLL
      for (int x = 0; x < kInputColumns; ++x)
        inputs[x] = Filter::read(first + (y * Job::kPatchColumns + x % 2 * kHalfPitch + x / 2) * kSlice);
      KILN_UNROLL
      for (int row = 0; row < Job::kRows; ++row) {
        const int tap_row = y - row * Job::kRowStride;
        if (tap_row < 0 || tap_row >= Job::kWindowRows) continue;
        KILN_UNROLL
        for (int i = 0; i < Job::kWindowColumns * kColumns; ++i) {
          const int column = i % kColumns;
          filter.add(totals[row][column], inputs[column * Job::kColumnStride + i / kColumns],
                     tap_row * Job::kWindowColumns + i / kColumns);
        }
        if (tap_row == Job::kWindowRows - 1)
          finish(top_ + first_row + row, left_ + across * kColumns, channel, columns, totals[row]);
      }
    }
  }

  KILN_DEVICE void finish(Index y, Index x, Index channel, const typename Epilogue::Columns& columns,
                          const typename Filter::Values (&totals)[kColumns]) const {
    const Index height = window_.axis[0].output;
    const Index width = window_.axis[1].output;
    KILN_UNROLL
    for (int i = 0; i < kColumns; ++i) {
      if ((height % kTileRows != 0 && y >= height) || (width % kTileColumns != 0 && x + i >= width)) continue;
      const Index pixel = (corner_.image * height + y) * width + x + i;
      Epilogue::finish(p_, pixel, channel, columns, Epilogue::load(p_, pixel, channel),
                       convert<float>(totals[i]));
    }
  }

  const Params& p_;
  Window<2> window_;
  PatchCorner corner_;
  Index top_;
  Index left_;
  Index first_channel_;
};

}  // namespace kiln
