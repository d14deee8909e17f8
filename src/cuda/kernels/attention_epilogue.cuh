#pragma once

// The end of a product whose results are the queries, keys and values of short sequences.
//
// A tile holds whole sequences, each padded to `kSpan` rows, by the keys, values and queries of one head. The
// first two go to shared memory, and the queries stay in registers. All keep their columns dealt, which makes
// no difference to the scores and deals the results as their epilogue wants them.

#include "later_products.cuh"
#include "running_softmax.cuh"
#include "wgmma_rows.cuh"

namespace kiln {

/// `Tile` gives kRows, kWarps, kSlabs, kPanels and row_in_tile.
template <class Job, class Epilogue, class Tile>
class AttentionEpilogue {
 public:
  /// `warp` counts within the team.
  KILN_DEVICE AttentionEpilogue(const Params& p, const TileCorner& corner, int team, int warp)
      : p_(p),
        first_sequence_(corner.row / kSpan),
        head_(corner.column / Job::kTileColumns),
        team_(team),
        warp_(warp),
        handover_(p, {p, first_sequence_, warp}, 0, {p, head_}) {}

  KILN_DEVICE void prefetch_constants() { handover_.prefetch_constants(); }
  KILN_DEVICE void prefetch_inputs() { handover_.prefetch_inputs(); }

  KILN_DEVICE void finish(const float (&sums)[Tile::kSlabs][Tile::kPanels * 16]) {
    Queries queries[Tile::kSlabs];
    meet();
    constexpr int kFreedRegisters = Tile::kSlabs * kRun;
    handover_.template evaluate<kFreedRegisters>(sums, [&](int panel, int r, Index, Index, const auto& run) {
      const auto part = Part(panel / kHeadPanels);
      if (part == kQueries) {
        queries[r / 2].put(panel % kHeadPanels, r % 2, run);
      } else {
        share(part, panel % kHeadPanels, r, bit_cast<tensor_core::Fragment>(run));
      }
    });
    KILN_UNROLL
    for (Queries& slab : queries) slab.seal();
    hopper::publish_operands();
    meet();
    KILN_UNROLL
    for (int slab = 0; slab < Tile::kSlabs; ++slab) attend(slab, queries[slab]);
  }

 private:
  using Attention = typename Job::Attention;
  enum Part { kKeys, kValues, kQueries };

  static constexpr int kSpan = Job::kSpan;
  static constexpr int kHeadSize = Attention::kHeadSize;
  static constexpr int kHeadPanels = kHeadSize / kPanel;
  static constexpr int kRowBytes = 2 * kHeadSize;
  static constexpr int kPartBytes = Attention::kKeys * kRowBytes;
  /// Teams take turns through the barriers before it.
  static constexpr int kFirstBarrier = 3;

  using Queries = HeldRows<typename Attention::Element, kHeadSize>;
  using Operand = hopper::Operand<kRowBytes>;
  using Softmax = RunningSoftmax<Attention, Epilogue, 1, kHeadPanels>;

  /// Padding repeats the last row, because the whole warp takes part in storing each run.
  struct ProductRows {
    const Params& p;
    Index first_sequence;
    int warp;

    KILN_DEVICE Line operator()(int r) const {
      const uint32 row = Tile::row_in_tile(warp, r);
      return {Job::product_row(p, at_most(first_sequence + row / kSpan, Job::sequences(p) - 1),
                               at_most(row % kSpan, Attention::keys(p) - 1)),
              true};
    }
  };

  struct ProductColumns {
    const Params& p;
    Index head;

    KILN_DEVICE Line at(Index column) const {
      const int part = column / kHeadSize;
      return {Job::first_column(p, part) + head * Job::head_step(p, part) + column % kHeadSize, true};
    }
  };

  KILN_DEVICE void meet() const { hopper::wait_at(kFirstBarrier + team_, 32 * Tile::kWarps); }

  /// The first of the warp's 16 rows of a slab, within the tile.
  KILN_DEVICE uint32 first_row(int slab) const {
    return (warp_ / 4 * Tile::kSlabs + slab) * 64 + warp_ % 4 * 16;
  }

  /// Of the sequence that a slab lies in.
  KILN_DEVICE hopper::SharedAddress matrix(Part part, int slab) const {
    const uint32 sequence = team_ * (Tile::kRows / kSpan) + first_row(slab) / kSpan;
    return tensor_core::shared_base() + Job::kKeysOffset + (2 * sequence + part) * kPartBytes;
  }

  KILN_DEVICE void share(Part part, int panel, int r, tensor_core::Fragment run) const {
    const uint32 lane = threadIdx.x % 32;
    const uint32 first = first_row(r / 2) % kSpan + r % 2 * 8;
    if (Attention::kKeys < kSpan && first >= Attention::kKeys) return;
    // Padding gets no weight, but even so it must be finite.
    if (Attention::kRaggedKeys && part == kValues && first + lane / 4 >= Attention::keys(p_)) run = {};
    const uint32 offset = (first + lane % 8) * kRowBytes + (4 * panel + lane / 8) * 16;
    hopper::store_matrices(matrix(part, r / 2) + (offset ^ (offset >> 3 & (kRowBytes - 16))), run);
  }

  KILN_DEVICE void attend(int slab, const Queries& queries) const {
    const Index sequence = first_sequence_ + first_row(slab) / kSpan;
    if (Job::kRaggedRows && sequence >= Job::sequences(p_)) return;
    Softmax softmax(p_, sequence, head_, first_row(slab) % kSpan);
    typename Softmax::Bias bias = softmax.bias_of(0);
    typename Softmax::Scores scores = {};
    typename Softmax::Weights weights;

    const Operand keys(matrix(kKeys, slab));
    hopper::multiply_now(scores[0], [&] {
      KILN_UNROLL
      for (int step = 0; step < Queries::kSteps; ++step) {
        Attention::ByKeys::run(scores[0], queries[step],
                               keys.after(step * hopper::kInstructionDepthBytes).descriptor(), step > 0);
      }
    });
    softmax.weigh(scores, bias, 0, weights);

    const Operand values(matrix(kValues, slab));
    hopper::multiply_now(softmax.sums[0], [&] {
      KILN_UNROLL
      for (int step = 0; step < Attention::kKeys / 16; ++step) {
        Attention::ByValues::run(softmax.sums[0], weights[0][step],
                                 values.after(step * 16 * kRowBytes).descriptor(), step > 0);
      }
    });
    softmax.template store</*kIsDealt=*/true>();
  }

  const Params& p_;
  Index first_sequence_;
  Index head_;
  int team_;
  int warp_;
  TileEpilogue<typename Job::Projection, Tile::kSlabs, Tile::kPanels, Job::kSpareRegisters, ProductRows,
               ProductColumns>
      handover_;
};

}  // namespace kiln
