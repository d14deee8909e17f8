#pragma once

// A PackedMatMul of a few dozen 16-bit rows, whose weights go from memory straight into the tensor cores'
// left operand. A block takes `kSlabs` slabs of 16 columns by `kBands` bands of 8 rows, and its warps take
// turns along the depth. The order of a sum is free, so each lane reads one run of `kRun` from both operands.

#include "collective.cuh"
#include "packed_weights.cuh"
#include "tensor_core.cuh"

namespace kiln {

template <class Job, class Epilogue>
class PackedFragments {
 public:
  KILN_DEVICE explicit PackedFragments(const Params& p) : p_(p) {
    const Index row_tiles = divide_up(Job::rows(p), kRows);
    first_row_ = blockIdx.x % row_tiles * kRows;
    first_column_ = blockIdx.x / row_tiles * kColumns;
  }

  KILN_DEVICE void run() const {
    release_dependents();
    if constexpr (!Job::kConstantWeights) await_inputs();
    const Index first = tensor_core::warp_number() * kStep;
    const Index own = threadIdx.x % 4 * Job::kRun;
    Batch batch = fetch(first + own);
    await_inputs();
    Sums sums = {};
    _Pragma("unroll 2") for (Index k = first; k < Job::kDepth; k += kWarps * kStep) {
      const Batch next = fetch(k + kWarps * kStep + own);
      multiply(batch, k + own, sums);
      batch = next;
    }
    finish(sums);
  }

 private:
  using Element = typename Job::Element;
  static constexpr int kWarps = Job::kThreads / kWarpThreads;
  static constexpr int kRows = 8 * Job::kBands;
  static constexpr int kColumns = 16 * Job::kSlabs;
  static constexpr int kStep = 4 * Job::kRun;
  /// The part of a run that one load of a row brings.
  static constexpr int kPiece = Job::kRun < 8 ? Job::kRun : 8;

  using Sums = float[Job::kSlabs][Job::kBands][4];
  using Pairs = Vector<uint32, kPiece / 2>;
  using Run = PackedRun<Job, Job::kRun>;
  struct Batch {
    Run columns[2 * Job::kSlabs];
  };

  /// This lane's place among eight rows, or eight columns.
  static KILN_DEVICE uint32 line() { return threadIdx.x % kWarpThreads / 4; }

  /// Columns and rows past the end repeat the last, and the depth ends in zeros.
  KILN_DEVICE Batch fetch(Index k) const {
    Batch batch;
    KILN_UNROLL
    for (int c = 0; c < 2 * Job::kSlabs; ++c) {
      const Index column = at_most(first_column_ + 8 * c + line(), Job::columns(p_) - 1);
      if (k < Job::kDepth) batch.columns[c] = {p_, column, k};
    }
    return batch;
  }

  KILN_DEVICE Pairs load_piece(int band, Index k) const {
    if (k >= Job::kDepth) return {};
    const Index row = Job::a_row(p_, at_most(first_row_ + 8 * band + line(), Job::rows(p_) - 1));
    return bit_cast<Pairs>(load_vector<kPiece, Job::kWidthA>(Job::a(p_) + (row + k)));
  }

  static KILN_DEVICE uint32 pair(const Run& run, int i) {
    return bit_cast<uint32>(convert<Element>(Vector<float, 2>{run.weight(i), run.weight(i + 1)}));
  }

  KILN_DEVICE void multiply(const Batch& batch, Index k, Sums& sums) const {
    KILN_UNROLL
    for (int first = 0; first < Job::kRun; first += kPiece) {
      Pairs x[Job::kBands];
      KILN_UNROLL
      for (int band = 0; band < Job::kBands; ++band) x[band] = load_piece(band, k + first);
      KILN_UNROLL
      for (int n = 0; n < Job::kSlabs * kPiece / 4; ++n) {
        const int slab = n % Job::kSlabs;
        const int four = n / Job::kSlabs;
        const int i = first + 4 * four;
        const Run& upper = batch.columns[2 * slab];
        const Run& lower = batch.columns[2 * slab + 1];
        const tensor_core::Fragment a = {pair(upper, i), pair(lower, i), pair(upper, i + 2),
                                         pair(lower, i + 2)};
        KILN_UNROLL
        for (int band = 0; band < Job::kBands; ++band)
          tensor_core::multiply_add<Element>(sums[slab][band], a, x[band][2 * four], x[band][2 * four + 1]);
      }
    }
  }

  KILN_DEVICE void finish(const Sums& sums) const {
    // The padding spreads a warp's stores over all banks.
    __shared__ float parts[kWarps][kRows][kColumns + 4];
    KILN_UNROLL
    for (int i = 0; i < 4 * Job::kSlabs * Job::kBands; ++i) {
      const int band = i / 4 % Job::kBands;
      const int slab = i / 4 / Job::kBands;
      parts[threadIdx.x / kWarpThreads][8 * band + threadIdx.x % 4 * 2 + i % 2]
           [16 * slab + i / 2 % 2 * 8 + line()] = sums[slab][band][i % 4];
    }
    __syncthreads();
    for (uint32 i = threadIdx.x; i < kRows * kColumns; i += Job::kThreads) {
      Vector<float, 1> total = {};
      KILN_UNROLL
      for (int warp = 0; warp < kWarps; ++warp) total[0] += parts[warp][i / kColumns][i % kColumns];
      const Index row = first_row_ + i / kColumns;
      const Index column = first_column_ + i % kColumns;
      if (row < Job::rows(p_) && column < Job::columns(p_)) run_program<Epilogue>(p_, row, column, total);
    }
  }

  const Params& p_;
  Index first_row_;
  Index first_column_;
};

}  // namespace kiln
