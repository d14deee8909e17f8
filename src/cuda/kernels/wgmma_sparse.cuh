#pragma once

// The tiles of a wgmma product with 2:4 sparse weights.
//
// Only the tensor cores' left operand can be sparse, so they compute the transposed tile: the warpgroups of a
// team stand side by side, each with `kSlabs` slabs of 64 columns by all rows. The weights are packed so that
// a lane's two columns of each slab are neighbours in the result.

#include "wgmma_rows.cuh"

namespace kiln {

template <class Job, class Epilogue>
class SparseEpilogue {
 public:
  KILN_DEVICE SparseEpilogue(const Params& p, const TileCorner& corner, int warp)
      : p_(p), corner_(corner), column_(corner.column + (warp * 8 + threadIdx.x % 32 / 4) * kLength) {}

  KILN_DEVICE void prefetch_constants() {
    for_each_piece([&](int piece, Index column) { columns_[piece] = Epilogue::load_columns(p_, column); });
  }

  KILN_DEVICE void prefetch_inputs() { load(0); }

  /// Each batch of rows is loaded while the one before is finished.
  KILN_DEVICE void finish(const float (&sums)[Job::kSlabs][Job::kTileRows / 2]) {
    KILN_UNROLL
    for (int batch = 0; batch < kBatches; ++batch) {
      if (batch + 1 < kBatches) load(batch + 1);
      for_each_row(batch, [&](int r, int piece, Index row, Index column) {
        Vector<float, kWidth> anchor;
        KILN_UNROLL
        for (int lane = 0; lane < kWidth; ++lane) {
          const int i = piece * kWidth + lane;
          anchor[lane] = sums[i / 2][r / 2 * 4 + i % 2 * 2 + r % 2];
        }
        Epilogue::finish(p_, row, column, columns_[piece], loads_[r % (2 * kBatch)][piece], anchor);
      });
    }
  }

 private:
  static constexpr int kLength = 2 * Job::kSlabs;
  static constexpr int kWidth = Epilogue::kWidth;
  static constexpr int kPieces = kLength / kWidth;
  /// A lane has two neighbouring rows in each eight.
  static constexpr int kBatch = 4;
  static constexpr int kBatches = Job::kTileRows / 4 / kBatch;

  template <class Visit>
  KILN_DEVICE void for_each_piece(Visit visit) const {
    KILN_UNROLL
    for (int piece = 0; piece < kPieces; ++piece) {
      const Line column = Edge<Job::kRaggedColumns>{Job::kColumns}.at(column_ + piece * kWidth);
      if (column.exists) visit(piece, column.index);
    }
  }

  template <class Visit>
  KILN_DEVICE void for_each_row(int batch, Visit visit) const {
    KILN_UNROLL
    for (int r = batch * kBatch; r < (batch + 1) * kBatch; ++r) {
      const Line row =
          result_row<Job>(p_, corner_.row + threadIdx.x % 4 * 2 + r / 2 * 8 + r % 2, corner_.phase);
      if (row.exists) for_each_piece([&](int piece, Index column) { visit(r, piece, row.index, column); });
    }
  }

  KILN_DEVICE void load(int batch) {
    for_each_row(batch, [&](int r, int piece, Index row, Index column) {
      loads_[r % (2 * kBatch)][piece] = Epilogue::load(p_, row, column);
    });
  }

  const Params& p_;
  TileCorner corner_;
  Index column_;
  typename Epilogue::Columns columns_[kPieces];
  typename Epilogue::Loads loads_[2 * kBatch][kPieces];
};

/// A step of one slab's weights is the half of them that is kept, and then a word for each thread that says
/// where in their fours they stood.
template <class Job, class Instruction>
KILN_DEVICE void multiply_sparse(float (&sums)[Job::kSlabs][Job::kTileRows / 2], hopper::SharedAddress rows,
                                 hopper::SharedAddress weights, int warp, bool accumulate) {
  constexpr int kKeptBytes = 64 * Job::kRowBytes / 2;
  constexpr int kSlabBytes = 64 * Job::kWeightRowBytes;
  const hopper::SharedAddress first = weights + warp / 4 * Job::kSlabs * kSlabBytes;
  uint32 places[Job::kSlabs];
  KILN_UNROLL
  for (int slab = 0; slab < Job::kSlabs; ++slab) {
    places[slab] = tensor_core::shared_at<uint32>(first + slab * kSlabBytes + kKeptBytes +
                                                  threadIdx.x % hopper::kWarpgroupThreads * 4);
    asm volatile("" : "+r"(places[slab])::"memory");
  }
  const hopper::Operand<Job::kRowBytes / 2> a(first);
  const hopper::Operand<Job::kRowBytes> b(rows);
  hopper::begin_products();
  const auto multiply_half = [&](auto run, int offset, bool adds) {
    KILN_UNROLL
    for (int slab = 0; slab < Job::kSlabs; ++slab) {
      run(sums[slab], a.after(slab * kSlabBytes + offset).descriptor(), b.after(2 * offset).descriptor(),
          places[slab], adds);
    }
  };
  multiply_half([](auto... operands) { Instruction::template run<0>(operands...); }, 0, accumulate);
  multiply_half([](auto... operands) { Instruction::template run<1>(operands...); },
                hopper::kInstructionDepthBytes, true);
  hopper::commit_products();
}

}  // namespace kiln
