#pragma once

// Matrix products without tensor cores, for every type. simt_operands.cuh supplies the matrices.

#include "simt_operands.cuh"

namespace kiln {

/// One result in a thread, for products with too few columns to fill a tile. Neighbouring threads take
/// neighbouring batches, which for a convolution are neighbouring channels.
template <class Job, class Operands, class Epilogue>
KILN_DEVICE void direct_product(const Params& p) {
  using T = SumType<typename Job::B>;
  release_dependents();
  await_inputs();
  const Index columns = Job::columns(p);
  const Index batches = Job::batches(p);
  for_each_in_grid(Job::rows(p) * batches * columns, [&](Index i) {
    const Operands operands(p, i / columns % batches);
    const Index m = i / columns / batches;
    const Index n = i % columns;
    const auto row = operands.row(m);
    Vector<T, 1> sum = {};
    _Pragma("unroll 1") for (Index k = 0; k < Job::depth(p); ++k) {
      sum[0] = scalar::add(sum[0],
                           scalar::mul(convert<T>(operands.a(row, k)[0]), convert<T>(operands.b(k, n)[0])));
    }
    Index result_row;
    if (operands.result_row(m, result_row))
      run_program<Epilogue>(p, result_row, operands.first_column() + n,
                            convert<typename Epilogue::Value>(sum));
  });
}

/// Carries a `kLines` x `kTileK` tile of one operand through registers into shared memory, where the depth is
/// the outer axis. Vectors lie along the depth if `kDepthMajor`.
template <class Job, class Stored, int kLines, int kWidth, bool kDepthMajor>
class TileCopy {
 public:
  static constexpr int kPerRun = (kDepthMajor ? Job::kTileK : kLines) / kWidth;
  static constexpr int kVectors = kLines * Job::kTileK / kWidth;
  static constexpr int kSteps = (kVectors + Job::kThreads - 1) / Job::kThreads;

  static KILN_DEVICE Index line(int step) { return kDepthMajor ? run(step) : along(step); }

  /// `read` takes a step and a depth. Depths from `end` on are zero.
  template <class Read>
  KILN_DEVICE void fetch(Index first, Index end, Read read) {
    KILN_UNROLL
    for (int step = 0; step < kSteps; ++step) {
      values_[step] = {};
      if (takes_part(step) && first + depth(step) < end) values_[step] = read(step, first + depth(step));
    }
  }

  template <class T, int kPitch>
  KILN_DEVICE void deposit(T (&tile)[Job::kTileK][kPitch]) const {
    KILN_UNROLL
    for (int step = 0; step < kSteps; ++step) {
      if (!takes_part(step)) continue;
      const Vector<T, kWidth> values = convert<T>(values_[step]);
      if constexpr (kDepthMajor) {
        KILN_UNROLL
        for (int i = 0; i < kWidth; ++i) tile[depth(step) + i][line(step)] = values[i];
      } else {
        store_vector(&tile[depth(step)][line(step)], values);
      }
    }
  }

 private:
  static KILN_DEVICE uint32 vector(int step) { return step * Job::kThreads + threadIdx.x; }
  static KILN_DEVICE bool takes_part(int step) {
    return kVectors % Job::kThreads == 0 || vector(step) < kVectors;
  }
  static KILN_DEVICE uint32 run(int step) { return vector(step) / kPerRun; }
  static KILN_DEVICE uint32 along(int step) { return vector(step) % kPerRun * kWidth; }
  static KILN_DEVICE uint32 depth(int step) { return kDepthMajor ? along(step) : run(step); }

  Vector<Stored, kWidth> values_[kSteps];
};

/// A block computes `kTileM` x `kTileN` results and a thread `kThreadM` x `kThreadN` of them, in runs of up
/// to four that are spread over the tile so that reads of shared memory do not conflict. With `kSplits`,
/// blocks share the depth and leave their sums in scratch for `sum_splits`.
template <class Job, class Operands, class Epilogue>
class TiledProduct {
 public:
  static KILN_DEVICE void run(const Params& p) {
    release_dependents();
    await_inputs();
    const Index across = divide_up(Job::columns(p), Job::kTileN);
    const Index down = divide_up(Job::rows(p), Job::kTileM);
    for (Index tile = blockIdx.x; tile < across * down * Job::batches(p); tile += gridDim.x) {
      const Operands operands(p, tile / across / down);
      const Index top = tile / across % down * Job::kTileM;
      const Index left = tile % across * Job::kTileN;
      T sums[Job::kThreadM][Job::kThreadN] = {};
      multiply(p, operands, top, left, sums);
      finish(p, operands, top, left, sums);
    }
  }

  static KILN_DEVICE void sum_splits(const Params& p) {
    release_dependents();
    await_inputs();
    for_each_in_grid(Job::vectors(p), [&](Index i) {
      Vector<T, kWidth> sum = {};
      _Pragma("unroll 8") for (int split = 0; split < Job::kSplits; ++split) {
        const auto part = load_vector<kWidth>(partial_sums(p, split) + i * kWidth);
        KILN_UNROLL
        for (int lane = 0; lane < kWidth; ++lane) sum[lane] = scalar::add(sum[lane], part[lane]);
      }
      run_program<Epilogue>(p, Job::row(p, i), Job::column(p, i), convert<typename Epilogue::Value>(sum));
    });
  }

 private:
  using T = SumType<typename Job::B>;
  using Sums = T[Job::kThreadM][Job::kThreadN];
  static constexpr int kWidth = Epilogue::kWidth;
  static constexpr int kRunM = Job::kThreadM < 4 ? Job::kThreadM : 4;
  static constexpr int kRunN = Job::kThreadN < 4 ? Job::kThreadN : 4;
  static constexpr int kThreadsN = Job::kTileN / Job::kThreadN;
  static constexpr int kThreadsM = Job::kTileM / Job::kThreadM;

  struct alignas(16) Tiles {
    T a[Job::kTileK][Job::kTileM + 4];
    T b[Job::kTileK][Job::kTileN + 4];
  };

  /// Where in the tile this thread's i-th row and j-th column lie.
  static KILN_DEVICE uint32 own_row(int i) {
    return (i / kRunM * kThreadsM + threadIdx.x / kThreadsN) * kRunM + i % kRunM;
  }
  static KILN_DEVICE uint32 own_column(int j) {
    return (j / kRunN * kThreadsN + threadIdx.x % kThreadsN) * kRunN + j % kRunN;
  }

  static KILN_DEVICE T* partial_sums(const Params& p, Index split) {
    return static_cast<T*>(p.scratch) + split * Job::vectors(p) * kWidth;
  }

  // Rows and columns past the end repeat the last ones.
  static KILN_DEVICE void multiply(const Params& p, const Operands& operands, Index top, Index left,
                                   Sums& sums) {
    using CopyA = TileCopy<Job, typename Job::A, Job::kTileM, Job::kWidthA, true>;
    using CopyB = TileCopy<Job, typename Job::B, Job::kTileN, Job::kWidthB, Job::kDepthMajorB>;
    __shared__ Tiles tiles[2];

    typename Operands::Row rows[CopyA::kSteps];
    KILN_UNROLL
    for (int step = 0; step < CopyA::kSteps; ++step)
      rows[step] = operands.row(at_most(top + CopyA::line(step), Job::rows(p) - 1));
    const Index last_column = Job::columns(p) - (Job::kDepthMajorB ? 1 : Job::kWidthB);
    const Index slice = divide_up(Job::depth(p), Job::kSplits * Job::kTileK) * Job::kTileK;
    const Index begin = Job::kSplits > 1 ? blockIdx.y * slice : 0;
    const Index end = at_most(begin + slice, Job::depth(p));

    // Each round fetches one tile while it multiplies the one before.
    CopyA a;
    CopyB b;
    int buffer = 0;
    _Pragma("unroll 1") for (Index first = begin; first < end + Job::kTileK;
                             first += Job::kTileK, buffer ^= 1) {
      a.fetch(first, end, [&](int step, Index k) { return operands.a(rows[step], k); });
      b.fetch(first, end, [&](int step, Index k) {
        return operands.b(k, at_most(left + CopyB::line(step), last_column));
      });
      if (first != begin) multiply_tiles(tiles[buffer ^ 1], sums);
      a.deposit(tiles[buffer].a);
      b.deposit(tiles[buffer].b);
      __syncthreads();
    }
  }

  static KILN_DEVICE void multiply_tiles(const Tiles& tiles, Sums& sums) {
    KILN_UNROLL
    for (int k = 0; k < Job::kTileK; ++k) {
      Vector<T, kRunM> a[Job::kThreadM / kRunM];
      Vector<T, kRunN> b[Job::kThreadN / kRunN];
      KILN_UNROLL
      for (int i = 0; i < Job::kThreadM; i += kRunM)
        a[i / kRunM] = load_vector<kRunM>(&tiles.a[k][own_row(i)]);
      KILN_UNROLL
      for (int j = 0; j < Job::kThreadN; j += kRunN)
        b[j / kRunN] = load_vector<kRunN>(&tiles.b[k][own_column(j)]);
      KILN_UNROLL
      for (int i = 0; i < Job::kThreadM; ++i) {
        KILN_UNROLL
        for (int j = 0; j < Job::kThreadN; ++j) {
          sums[i][j] = scalar::add(sums[i][j], scalar::mul(a[i / kRunM][i % kRunM], b[j / kRunN][j % kRunN]));
        }
      }
    }
  }

  static KILN_DEVICE void finish(const Params& p, const Operands& operands, Index top, Index left,
                                 const Sums& sums) {
    KILN_UNROLL
    for (int i = 0; i < Job::kThreadM; ++i) {
      Index row;
      if (top + own_row(i) >= Job::rows(p) || !operands.result_row(top + own_row(i), row)) continue;
      KILN_UNROLL
      for (int j = 0; j < Job::kThreadN; j += kWidth) {
        if (left + own_column(j) >= Job::columns(p)) continue;
        const Index column = operands.first_column() + left + own_column(j);
        Vector<T, kWidth> results;
        KILN_UNROLL
        for (int lane = 0; lane < kWidth; ++lane) results[lane] = sums[i][j + lane];
        if constexpr (Job::kSplits > 1) {
          store_vector(partial_sums(p, blockIdx.y) + (row * Job::row_length(p) + column), results);
        } else {
          run_program<Epilogue>(p, row, column, convert<typename Epilogue::Value>(results));
        }
      }
    }
  }
};

}  // namespace kiln
