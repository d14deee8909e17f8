#pragma once

// MatMul, PackedMatMul and Conv on the tensor cores of sm_80 and later, for any alignment, batch and group
// count. A stage holds 128 bytes of the depth for each of a tile's rows and then its columns.

#include "packed_weights.cuh"
#include "tensor_core.cuh"
#include "tile_epilogue.cuh"
#include "window.cuh"

namespace kiln {

// A source gives the lines of one operand of one batch. `line` prepares what `locate` needs to find an
// element, which exists unless it is padding. `kWidth` elements along the depth are contiguous and aligned.

template <class Job>
struct MatrixRowSource {
  using Place = Index;
  static constexpr int kWidth = Job::kWidthA;
  static constexpr bool kLinesAreContiguous = false;

  const Params& p;
  Index batch;

  KILN_DEVICE auto data() const { return Job::a(p); }
  KILN_DEVICE Place line(Index m) const { return Job::a_batch(p, batch) + Job::a_row(p, m); }
  KILN_DEVICE bool locate(Place place, Index k, Index& offset) const {
    offset = place + k;
    return true;
  }
};

/// A batch is a group, and the depth runs over taps and then the group's channels.
template <class Job>
struct WindowSource {
  using Place = typename Window<Job::kRank>::Corner;
  static constexpr int kWidth = Job::kWidthA;
  static constexpr bool kLinesAreContiguous = false;

  const Params& p;
  Index batch;

  KILN_DEVICE auto data() const { return Job::a(p); }
  KILN_DEVICE Place line(Index m) const { return Job::window(p).corner(m); }
  KILN_DEVICE bool locate(const Place& corner, Index k, Index& offset) const {
    const Index channels = Job::group_channels(p);
    const bool inside = Job::window(p).locate(corner, k / channels, offset);
    offset += (batch * channels + k % channels) * Job::channel_step(p);
    return inside;
  }
};

template <class Job>
struct ColumnSource {
  using Place = Index;
  static constexpr int kWidth = Job::kWidthB;
  static constexpr bool kLinesAreContiguous = Job::kColumnsAreContiguous;

  const Params& p;
  Index batch;

  KILN_DEVICE auto data() const { return Job::b(p); }
  KILN_DEVICE Place line(Index n) const { return Job::b_batch(p, batch) + n * Job::b_column_step(p); }
  KILN_DEVICE bool locate(Place place, Index k, Index& offset) const {
    offset = place + k * Job::b_depth_step(p);
    return true;
  }
};

inline constexpr int kLineBytes = 128;

/// Chunk `chunk` of 16 bytes in a line. Eight neighbouring lines keep theirs in different banks.
KILN_DEVICE uint32 swizzled(uint32 line, uint32 chunk) { return line * kLineBytes + (chunk ^ line % 8) * 16; }

/// A thread's part in copying `kLines` lines of a source into a stage.
template <class Job, class Source, int kLines>
class LineCopier {
 public:
  /// `index_of(line)` numbers the tile's lines in the source.
  template <class IndexOf>
  KILN_DEVICE LineCopier(const Source& source, IndexOf index_of) : source_(source) {
    KILN_UNROLL
    for (int i = 0; i < kChunks; ++i) places_[i] = source.line(index_of(line(i)));
  }

  KILN_DEVICE void copy(tensor_core::SharedAddress stage, Index step) const {
    KILN_UNROLL
    for (int i = 0; i < kChunks; ++i) {
      const tensor_core::SharedAddress to = stage + swizzled(line(i), chunk(i));
      Vector<T, kChunkDepth> gathered = {};
      KILN_UNROLL
      for (int first = 0; first < kChunkDepth; first += Source::kWidth) {
        const Index k = (step * 8 + chunk(i)) * kChunkDepth + first;
        Index offset;
        const bool exists =
            source_.locate(places_[i], k, offset) & (!Job::kRaggedDepth || k < Job::depth(source_.p));
        if constexpr (kBytes >= 4) {
          tensor_core::copy_async<kBytes>(to + first * sizeof(T),
                                          source_.data() + SignedIndex(exists ? offset : 0), exists);
        } else if (exists) {
          static_assert(Source::kWidth == 1);
          gathered[first] = bit_cast<T>(source_.data()[SignedIndex(offset)]);
        }
      }
      if constexpr (kBytes < 4)
        tensor_core::shared_at<tensor_core::Fragment>(to) = bit_cast<tensor_core::Fragment>(gathered);
    }
  }

 private:
  using T = typename Job::Element;
  static constexpr int kChunkDepth = 16 / sizeof(T);
  static constexpr int kBytes = Source::kWidth * sizeof(T);
  static constexpr int kChunks = kLines * 8 / Job::kThreads;

  // Neighbouring threads read neighbouring memory.
  static KILN_DEVICE uint32 line(int i) {
    return Source::kLinesAreContiguous ? (threadIdx.x + i * Job::kThreads) % kLines
                                       : threadIdx.x / 8 + i * Job::kThreads / 8;
  }
  static KILN_DEVICE uint32 chunk(int i) {
    return Source::kLinesAreContiguous ? (threadIdx.x + i * Job::kThreads) / kLines : threadIdx.x % 8;
  }

  Source source_;
  typename Source::Place places_[kChunks];
};

/// The same for packed weights, which pass through registers. Each step's are fetched during the step before.
template <class Job>
class PackedCopier {
 public:
  template <class IndexOf>
  KILN_DEVICE PackedCopier(const MatrixRowSource<Job>& source, IndexOf index_of) : p_(source.p) {
    KILN_UNROLL
    for (int i = 0; i < kChunks; ++i) columns_[i] = index_of(line(i));
  }

  KILN_DEVICE void copy(tensor_core::SharedAddress stage, Index step) {
    if (step == 0) fetch(0);
    KILN_UNROLL
    for (int i = 0; i < kChunks; ++i) {
      tensor_core::shared_at<tensor_core::Fragment>(stage + swizzled(line(i), threadIdx.x % 8)) =
          bit_cast<tensor_core::Fragment>(convert<T>(runs_[i].weights()));
    }
    fetch(step + 1);
  }

 private:
  using T = typename Job::Element;
  static constexpr int kChunkDepth = 16 / sizeof(T);
  static constexpr int kChunks = Job::kTileColumns * 8 / Job::kThreads;

  static KILN_DEVICE uint32 line(int i) { return threadIdx.x / 8 + i * Job::kThreads / 8; }

  /// Past the end of the depth the rows are zero, so any weights will do.
  KILN_DEVICE void fetch(Index step) {
    const Index k = at_most(step * 8 + threadIdx.x % 8, (Job::depth(p_) - 1) / kChunkDepth) * kChunkDepth;
    KILN_UNROLL
    for (int i = 0; i < kChunks; ++i) runs_[i] = {p_, columns_[i], k};
  }

  const Params& p_;
  Index columns_[kChunks];
  PackedRun<Job, kChunkDepth> runs_[kChunks];
};

/// A warp's share of a tile: `kBlocks` blocks of 16 rows by `kPanels` panels.
template <class T, int kBlocks, int kPanels>
KILN_DEVICE void multiply_stage(SumType<T> (&sums)[kBlocks][kPanels * 16], tensor_core::SharedAddress rows,
                                tensor_core::SharedAddress columns) {
  using namespace tensor_core;
  const uint32 lane = threadIdx.x % 32;
  KILN_UNROLL
  for (int chunk = 0; chunk < 8; chunk += 2) {
    Fragment a[kBlocks];
    KILN_UNROLL
    for (int block = 0; block < kBlocks; ++block) {
      a[block] =
          rounded<T>(load_matrices(rows + block * 16 * kLineBytes + swizzled(lane % 16, chunk + lane / 16)));
    }
    KILN_UNROLL
    for (int pair = 0; pair < 2 * kPanels; ++pair) {
      const Fragment b = rounded<T>(load_matrices(columns + pair * 16 * kLineBytes +
                                                  swizzled(lane / 16 * 8 + lane % 8, chunk + lane / 8 % 2)));
      KILN_UNROLL
      for (int block = 0; block < kBlocks; ++block) {
        multiply_add<T>(sums[block] + pair * 8, a[block], b[0], b[1]);
        multiply_add<T>(sums[block] + pair * 8 + 4, a[block], b[2], b[3]);
      }
    }
  }
}

template <class Job, class Epilogue, class RowSource>
KILN_DEVICE void mma_product(const Params& p) {
  using namespace tensor_core;
  constexpr int kWarpRows = Job::kTileRows / Job::kWarpsDown;
  constexpr int kWarpColumns = Job::kTileColumns / Job::kWarpsAcross;
  constexpr int kStepDepth = kLineBytes / sizeof(typename Job::Element);
  const auto rows_in = [](uint32 stage) {
    return shared_base() + stage * (Job::kTileRows + Job::kTileColumns) * kLineBytes;
  };
  const auto columns_in = [&](uint32 stage) { return rows_in(stage) + Job::kTileRows * kLineBytes; };

  release_dependents();
  const Index rows = Job::rows(p);
  const Index columns = Job::columns(p);
  const Index steps = divide_up(Job::depth(p), kStepDepth);
  const Index column_tiles = divide_up(columns, Job::kTileColumns);
  const Index row_tiles = divide_up(rows, Job::kTileRows);
  const Index first_column = blockIdx.x % column_tiles * Job::kTileColumns;
  const Index first_row = blockIdx.x / column_tiles % row_tiles * Job::kTileRows;
  const Index batch = Job::kBatched ? blockIdx.x / column_tiles / row_tiles : 0;

  // Lines beyond the edge repeat the last one, and their sums are dropped.
  const LineCopier<Job, RowSource, Job::kTileRows> row_copier(
      {p, batch}, [&](uint32 line) { return at_most(first_row + line, rows - 1); });
  Conditional<Job::kIsPacked, PackedCopier<Job>, LineCopier<Job, ColumnSource<Job>, Job::kTileColumns>>
      column_copier({p, batch},
                    [&](uint32 line) { return at_most(first_column + dealt_column(line), columns - 1); });

  const int warp = warp_number();
  const uint32 warp_row = warp / Job::kWarpsAcross * kWarpRows;
  const uint32 warp_column = warp % Job::kWarpsAcross * kWarpColumns;
  // A convolution's groups lie side by side in the result, and a product's batches above one another.
  const Index top = Job::kBatchesAreGroups ? 0 : batch * rows;
  const Index left = Job::kBatchesAreGroups ? batch * columns : 0;
  const auto row = [edge = Edge<Job::kRaggedRows>{top + rows},
                    first = top + first_row + warp_row + threadIdx.x % 32 / 4](int r) {
    return edge.at(first + 8 * r);
  };
  auto epilogue = tile_epilogue<Epilogue, kWarpRows / 16, kWarpColumns / kPanel, Job::kSpareRegisters>(
      p, row, left + first_column + warp_column, Edge<Job::kRaggedColumns>{left + columns});
  epilogue.prefetch_constants();

  if constexpr (!Job::kConstantColumns) await_inputs();
  _Pragma("unroll 1") for (uint32 step = 0; step < at_most(steps, Job::kStages - 1); ++step) {
    column_copier.copy(columns_in(step), step);
  }
  await_inputs();
  _Pragma("unroll 1") for (uint32 step = 0; step < Job::kStages - 1; ++step) {
    if (step < steps) row_copier.copy(rows_in(step), step);
    commit_copies();
  }
  epilogue.prefetch_inputs();

  SumType<typename Job::Element> sums[kWarpRows / 16][kWarpColumns / 2] = {};
  uint32 stage = 0;
  uint32 free_stage = Job::kStages - 1;
  _Pragma("unroll 1") for (Index step = 0; step < steps; ++step) {
    await_copies<Job::kStages - 2>();
    __syncthreads();
    if (const Index ahead = step + Job::kStages - 1; ahead < steps) {
      row_copier.copy(rows_in(free_stage), ahead);
      column_copier.copy(columns_in(free_stage), ahead);
    }
    commit_copies();
    multiply_stage<typename Job::Element, kWarpRows / 16, kWarpColumns / kPanel>(
        sums, rows_in(stage) + warp_row * kLineBytes, columns_in(stage) + warp_column * kLineBytes);
    free_stage = stage;
    stage = stage + 1 == Job::kStages ? 0 : stage + 1;
  }
  finish_as_floats(epilogue, sums);
}

}  // namespace kiln
