#pragma once

// A PackedMatMul of so few rows that reading the weights is all that counts. A warp takes `kColumns` columns
// of `kRows` rows, and its lanes take turns at runs of `kRun` along the depth.

#include "collective.cuh"
#include "packed_weights.cuh"

namespace kiln {

template <class Job, class Epilogue>
class PackedRows {
 public:
  KILN_DEVICE explicit PackedRows(const Params& p) : p_(p) {
    const Index tile = blockIdx.x * (Job::kThreads / kWarpThreads) + threadIdx.x / kWarpThreads;
    const Index row_tiles = divide_up(Job::rows(p), Job::kRows);
    first_row_ = tile % row_tiles * Job::kRows;
    first_column_ = tile / row_tiles * Job::kColumns;
  }

  KILN_DEVICE void run() const {
    release_dependents();
    if constexpr (!Job::kConstantWeights) await_inputs();
    Batch batch = fetch(lane() * Job::kRun);
    await_inputs();
    Sums sums = {};
    _Pragma("unroll 2") for (Index k = lane() * Job::kRun; k < Job::kDepth; k += kStride) {
      const Batch next = fetch(k + kStride);
      multiply(batch, k, sums);
      batch = next;
    }
    finish(sums);
  }

 private:
  static constexpr int kStride = kWarpThreads * Job::kRun;

  using Sums = float[Job::kRows][Job::kColumns];
  struct Batch {
    PackedRun<Job, Job::kRun> columns[Job::kColumns];
  };

  static KILN_DEVICE uint32 lane() { return threadIdx.x % kWarpThreads; }

  /// Columns and rows past the end repeat the last.
  KILN_DEVICE Batch fetch(Index k) const {
    Batch batch;
    KILN_UNROLL
    for (int c = 0; c < Job::kColumns; ++c) {
      if (k < Job::kDepth) batch.columns[c] = {p_, at_most(first_column_ + c, Job::columns(p_) - 1), k};
    }
    return batch;
  }

  KILN_DEVICE void multiply(const Batch& batch, Index k, Sums& sums) const {
    Vector<float, Job::kRun> x[Job::kRows];
    KILN_UNROLL
    for (int r = 0; r < Job::kRows; ++r) {
      const Index row = Job::a_row(p_, at_most(first_row_ + r, Job::rows(p_) - 1));
      x[r] = convert<float>(load_vector<Job::kRun, Job::kWidthA>(Job::a(p_) + (row + k)));
    }
    KILN_UNROLL
    for (int c = 0; c < Job::kColumns; ++c) {
      const auto& run = batch.columns[c];
      float parts[Job::kRows] = {};
      KILN_UNROLL
      for (int i = 0; i < Job::kRun; ++i) {
        const float steps = run.steps(i);
        KILN_UNROLL
        for (int r = 0; r < Job::kRows; ++r) parts[r] += steps * x[r][i];
      }
      KILN_UNROLL
      for (int r = 0; r < Job::kRows; ++r) sums[r][c] += parts[r] * run.scale;
    }
  }

  KILN_DEVICE void finish(const Sums& sums) const {
    Vector<float, 1> own = {};
    KILN_UNROLL
    for (int i = 0; i < Job::kRows * Job::kColumns; ++i) {
      const float total = merge_team<Job::kThreads, kWarpThreads>(sums[i / Job::kColumns][i % Job::kColumns],
                                                                  [](float a, float b) { return a + b; });
      if (lane() == i) own[0] = total;
    }
    const Index row = first_row_ + lane() / Job::kColumns;
    const Index column = first_column_ + lane() % Job::kColumns;
    if (lane() < Job::kRows * Job::kColumns && row < Job::rows(p_) && column < Job::columns(p_))
      run_program<Epilogue>(p_, row, column, own);
  }

  const Params& p_;
  Index first_row_;
  Index first_column_;
};

}  // namespace kiln
