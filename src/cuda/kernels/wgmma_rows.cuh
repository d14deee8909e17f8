#pragma once

// How the copy engine brings a tile's rows to a wgmma product. Each class stands for one tile, and gives:
// - `copy`, which starts the copy of a step;
// - `shift(p, tap)`, the row of that copy at which one of the step's taps starts.

#include "hopper.cuh"
#include "tile_epilogue.cuh"
#include "window.cuh"

namespace kiln {

struct TileCorner {
  Index row;
  Index column;
  Index phase;
};

/// The row of the result for a row of the product. Where the two differ, the product's rows are the points of
/// a grid, and each is `spread` outputs from the next along an axis. A transposed convolution fills the
/// outputs in between with its phases: convolutions of their own, whose columns lie side by side.
template <class Job>
KILN_DEVICE Line result_row(const Params& p, Index row, Index phase) {
  if constexpr (Job::kGridRank == 0) {
    return Edge<Job::kRaggedRows>{Job::rows(p)}.at(row);
  } else {
    Line line = {0, row < Job::rows(p)};
    Index pitch = 1;
    KILN_UNROLL
    for (int a = Job::kGridRank - 1; a >= 0; --a) {
      const Index position =
          row % Job::grid(p, a) * Job::spread(p, a) + phase % Job::spread(p, a) - Job::lead(p, a);
      line = {line.index + position * pitch, line.exists && within(position, Job::outputs(p, a))};
      row /= Job::grid(p, a);
      phase /= Job::spread(p, a);
      pitch *= Job::outputs(p, a);
    }
    return {line.index + row * pitch, line.exists};
  }
}

template <class Job>
class MatrixRows {
 public:
  KILN_DEVICE MatrixRows(const Params& p, Index first_row) : p_(p), first_row_(first_row) {}

  static KILN_DEVICE Index shift(const Params&, Index) { return 0; }

  KILN_DEVICE void copy(hopper::SharedAddress to, uint32 step, hopper::Barrier done) const {
    if constexpr (Job::kDrainsRows) {
      hopper::drain_box(to, p_.map[0], step * Job::kStepDepth, first_row_, done);
    } else {
      hopper::copy_box(to, p_.map[0], step * Job::kStepDepth, first_row_, done);
    }
  }

 private:
  const Params& p_;
  Index first_row_;
};

/// Whole sequences, each padded with zeros to `Job::kSpan` rows.
template <class Job>
class SequenceRows {
 public:
  KILN_DEVICE SequenceRows(const Params& p, Index first_row)
      : p_(p), first_sequence_(first_row / Job::kSpan) {}

  static KILN_DEVICE Index shift(const Params&, Index) { return 0; }

  KILN_DEVICE void copy(hopper::SharedAddress to, uint32 step, hopper::Barrier done) const {
    hopper::copy_box(to, p_.map[0], step * Job::kStepDepth, 0, first_sequence_, done);
  }

 private:
  const Params& p_;
  Index first_sequence_;
};

/// The windows of output pixels. Steps run over the taps, and within a tap over the channels.
template <class Job>
class WindowRows {
 public:
  KILN_DEVICE WindowRows(const Params& p, Index first_row) : p_(p), image_(first_row) {
    const auto window = Job::window(p);
    KILN_UNROLL
    for (int a = Job::kRank - 1; a >= 0; --a) {
      corner_[a] = image_ % window.axis[a].output * window.axis[a].stride - window.axis[a].pad;
      image_ /= window.axis[a].output;
    }
  }

  static KILN_DEVICE Index shift(const Params&, Index) { return 0; }

  KILN_DEVICE void copy(hopper::SharedAddress to, uint32 step, hopper::Barrier done) const {
    const auto window = Job::window(p_);
    uint32 tap = step / Job::kStepsPerTap;
    uint16 distance[Job::kRank];
    KILN_UNROLL
    for (int a = Job::kRank - 1; a >= 0; --a) {
      distance[a] = tap % window.axis[a].size * window.axis[a].dilation;
      tap /= window.axis[a].size;
    }
    hopper::copy_taps(to, p_.map[0], image_, corner_, distance, step % Job::kStepsPerTap * Job::kStepDepth,
                      done);
  }

 private:
  const Params& p_;
  Index image_;
  int corner_[Job::kRank];
};

/// For a stride of 1. The rows are the pixels of the padded images, laid end to end; `Job::window` has their
/// sizes as its outputs. Each tap then reads the same run of pixels, shifted, so a step copies the run once,
/// with a halo, for all taps. The copy engine is slow enough at windows that this outweighs the rows wasted
/// on padding.
template <class Job>
struct HaloRows : WindowRows<Job> {
  KILN_DEVICE HaloRows(const Params& p, Index first_row) : WindowRows<Job>(p, first_row) {}

  static KILN_DEVICE Index shift(const Params& p, Index tap) {
    const auto window = Job::window(p);
    Index rows = 0;
    Index pitch = 1;
    KILN_UNROLL
    for (int a = Job::kRank - 1; a >= 0; --a) {
      rows += tap % window.axis[a].size * window.axis[a].dilation * pitch;
      tap /= window.axis[a].size;
      pitch *= window.axis[a].output;
    }
    return rows;
  }
};

}  // namespace kiln
