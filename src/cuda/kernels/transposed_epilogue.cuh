#pragma once

// The end of a wgmma product whose weights are the tensor cores' left operand, as sparse and packed ones must
// be.
//
// The sums are then the transposed tile: the warpgroups of a team stand side by side, each with `kSlabs`
// slabs of 64 columns by all rows. The weights are packed so that a lane's columns are neighbours in the
// result.

#include "wgmma_rows.cuh"

namespace kiln {

/// The first of this lane's columns in a tile. It has two for each slab.
template <class Job>
KILN_DEVICE uint32 first_own_column(int warp) {
  return (warp * 8 + threadIdx.x % 32 / 4) * 2 * Job::kSlabs;
}

template <class Job, class Epilogue>
class TransposedEpilogue {
 public:
  KILN_DEVICE TransposedEpilogue(const Params& p, const TileCorner& corner, int warp)
      : p_(p), corner_(corner), column_(corner.column + first_own_column<Job>(warp)) {}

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

/// The same where a cluster splits the depth. That pays only for few rows, so the first block takes all sums,
/// and adds them in the order of ranks.
template <class Job, class Epilogue>
class GatheringEpilogue {
 public:
  static constexpr int kPartBytes = Job::kTileRows * Job::kTileColumns * sizeof(float);
  static constexpr int kInboxBytes = (Job::kSplit - 1) * kPartBytes;

  static KILN_DEVICE uint32 bytes_due(uint32 rank) { return rank == 0 ? kInboxBytes : 0; }

  KILN_DEVICE GatheringEpilogue(const Params& p, const TileCorner& corner, int warp,
                                hopper::SharedAddress inbox, hopper::Barrier received)
      : ending_(p, corner, warp), inbox_(inbox), received_(received) {}

  KILN_DEVICE void prefetch_constants() {
    if (is_first()) ending_.prefetch_constants();
  }

  KILN_DEVICE void prefetch_inputs() {
    if (is_first()) ending_.prefetch_inputs();
  }

  KILN_DEVICE void finish(float (&sums)[Job::kSlabs][Job::kTileRows / 2]) {
    if (!is_first()) {
      for_each_four(sums, hopper::cluster_rank(), [&](float* four, hopper::SharedAddress place) {
        hopper::send(0, place, four, received_);
      });
      return;
    }
    received_.wait(0);
    KILN_UNROLL
    for (int sender = 1; sender < Job::kSplit; ++sender) {
      for_each_four(sums, sender, [](float* four, hopper::SharedAddress place) {
        const auto part = tensor_core::shared_at<Vector<float, 4>>(place);
        KILN_UNROLL
        for (int i = 0; i < 4; ++i) four[i] += part[i];
      });
    }
    ending_.finish(sums);
  }

 private:
  static constexpr int kFoursPerSlab = Job::kTileRows / 8;

  static KILN_DEVICE bool is_first() { return hopper::cluster_rank() == 0; }

  template <class Visit>
  KILN_DEVICE void for_each_four(float (&sums)[Job::kSlabs][Job::kTileRows / 2], uint32 sender,
                                 Visit visit) const {
    KILN_UNROLL
    for (int i = 0; i < Job::kSlabs * kFoursPerSlab; ++i) {
      const uint32 vector = i * Job::kGroups * hopper::kWarpgroupThreads + threadIdx.x;
      visit(&sums[i / kFoursPerSlab][i % kFoursPerSlab * 4],
            inbox_ + (sender - 1) * kPartBytes + vector * 16);
    }
  }

  TransposedEpilogue<Job, Epilogue> ending_;
  hopper::SharedAddress inbox_;
  hopper::Barrier received_;
};

}  // namespace kiln
