#pragma once

// The end of a product that a norm of its rows follows.
//
// `kAbreast` neighbouring blocks hold whole rows between them. Each finishes the product's own epilogue in
// its accumulators, posts the moments of its part of each row to all, merges those that it gets, and runs the
// norm's epilogue. The post goes through global memory, because clusters of more than two large blocks leave
// SMs unused. Blocks start in order, so the earliest group that is unfinished always comes to run whole.

#include "wgmma_rows.cuh"

namespace kiln {

/// A norm's epilogue, with that of the product before it, which returns its result.
template <class ProductEpilogue, class Epilogue>
struct Normalised : Epilogue {
  using Handover = ProductEpilogue;
};

/// `Tile` gives kRows, kWarps, kSlabs and kPanels, and `Row` is as for TileEpilogue.
template <class Job, class Epilogue, class Tile, class Row>
class NormEpilogue {
 public:
  using Sums = float[Tile::kSlabs][Tile::kPanels * 16];

  KILN_DEVICE NormEpilogue(const Params& p, Row row, const TileCorner& corner, int warp)
      : p_(p),
        row_(row),
        corner_(corner),
        quad_(warp * 8 + threadIdx.x % 32 / 4),
        handover_(p, row, corner.column, {}) {}

  KILN_DEVICE void prefetch_constants() { handover_.prefetch_constants(); }
  KILN_DEVICE void prefetch_inputs() { handover_.prefetch_inputs(); }

  KILN_DEVICE void finish(Sums& sums) {
    handover_.transform(sums, [&](Index row, Index column, const auto& values) {
      if constexpr (Job::kKeepsHandover)
        store_vector(Job::handover(p_) + row * Job::kColumns + column, values);
    });
    Pair moments[Tile::kSlabs];
    KILN_UNROLL
    for (int slab = 0; slab < Tile::kSlabs; ++slab) {
      moments[slab] = moments_of(sums[slab]);
      if constexpr (Job::kAbreast > 1) post(slab, moments[slab]);
    }
    // Its loads travel while the moments do.
    Runner<Epilogue> epilogue(p_, row_, corner_.column, {});
    epilogue.prefetch_constants();
    epilogue.prefetch_inputs();
    KILN_UNROLL
    for (int slab = 0; slab < Tile::kSlabs; ++slab)
      normalise(sums[slab], Job::kAbreast > 1 ? merged(slab) : moments[slab]);
    epilogue.finish(sums);
  }

 private:
  template <class Program>
  using Runner = TileEpilogue<Program, Tile::kSlabs, Tile::kPanels, Job::kSpareRegisters, Row, Edge<false>>;

  struct Moments {
    float mean;
    float variance;
  };
  /// Of the upper and the lower row of a quad of lanes.
  struct Pair {
    Moments rows[2];
  };
  using Slab = float[Tile::kPanels * 16];

  static KILN_DEVICE constexpr int half_of(int index) { return index / 2 % 2; }

  static KILN_DEVICE float sum_of_quad(float x) {
    x += __shfl_xor_sync(~0U, x, 1);
    return x + __shfl_xor_sync(~0U, x, 2);
  }

  /// The mean of `term` over the tile's part of the upper (0) or lower (1) row.
  template <class Term>
  static KILN_DEVICE float mean_of(const Slab& slab, int half, Term term) {
    float even = 0;
    float odd = 0;
    KILN_UNROLL
    for (int i = 2 * half; i < Tile::kPanels * 16; i += 4) {
      even += term(slab[i]);
      odd += term(slab[i + 1]);
    }
    return sum_of_quad(even + odd) * (1.0F / Job::kTileColumns);
  }

  static KILN_DEVICE Pair moments_of(const Slab& slab) {
    Pair pair;
    KILN_UNROLL
    for (int half = 0; half < 2; ++half) {
      const float mean = Job::kCentred ? mean_of(slab, half, [](float x) { return x; }) : 0;
      pair.rows[half] = {mean, mean_of(slab, half, [&](float x) { return (x - mean) * (x - mean); })};
    }
    return pair;
  }

  // ---- The post. Moments travel as one word, so they need no fence: a blank word has its top bit set, which
  // a variance has not. The lanes of a quad take the other blocks in turns.

  static constexpr int kTurns = (Job::kAbreast + 3) / 4;
  static constexpr uint64 kBlank = ~0ULL;

  static KILN_DEVICE uint32 partner(int turn) { return turn * 4 + threadIdx.x % 4; }
  KILN_DEVICE uint32 rank() const { return corner_.column / Job::kTileColumns; }

  KILN_DEVICE uint64* mailbox(uint32 receiver, uint32 sender, int slab) const {
    const Index route = (corner_.row / Tile::kRows * Job::kAbreast + receiver) * Job::kAbreast + sender;
    return static_cast<uint64*>(p_.scratch) + route * Tile::kRows + (slab * Tile::kWarps * 8 + quad_) * 2;
  }

  KILN_DEVICE void post(int slab, const Pair& pair) const {
    const auto word = [&](int half) { return bit_cast<uint64>(pair.rows[half]) & (kBlank >> 1); };
    KILN_UNROLL
    for (int turn = 0; turn < kTurns; ++turn) {
      if (partner(turn) < Job::kAbreast)
        hopper::store_words(mailbox(partner(turn), rank(), slab), word(0), word(1));
    }
  }

  /// Waits for this lane's share of the post, and leaves its mailboxes blank.
  KILN_DEVICE void collect(int slab, Pair (&parts)[kTurns]) const {
    uint64 words[kTurns][2] = {};
    uint64 any;
    do {
      any = 0;
      KILN_UNROLL
      for (int turn = 0; turn < kTurns; ++turn) {
        if (partner(turn) < Job::kAbreast)
          hopper::load_words(mailbox(rank(), partner(turn), slab), words[turn]);
      }
      KILN_UNROLL
      for (const auto& pair : words) any |= pair[0] | pair[1];
    } while (__any_sync(~0U, any >> 63));
    KILN_UNROLL
    for (int turn = 0; turn < kTurns; ++turn) {
      if (partner(turn) < Job::kAbreast)
        hopper::store_words(mailbox(rank(), partner(turn), slab), kBlank, kBlank);
      parts[turn] = {bit_cast<Moments>(words[turn][0]), bit_cast<Moments>(words[turn][1])};
    }
  }

  /// Every block adds in the same order, so they agree to the bit.
  KILN_DEVICE Pair merged(int slab) const {
    Pair parts[kTurns];
    collect(slab, parts);
    Pair whole;
    KILN_UNROLL
    for (int half = 0; half < 2; ++half) {
      const auto mean_of_parts = [&](auto term) {
        float sum = 0;
        KILN_UNROLL
        for (int turn = 0; turn < kTurns; ++turn)
          sum += partner(turn) < Job::kAbreast ? term(parts[turn].rows[half]) : 0;
        return sum_of_quad(sum) * (1.0F / Job::kAbreast);
      };
      const float mean = mean_of_parts([](Moments part) { return part.mean; });
      whole.rows[half] = {mean, mean_of_parts([&](Moments part) {
                            return part.variance + (part.mean - mean) * (part.mean - mean);
                          })};
    }
    return whole;
  }

  static KILN_DEVICE void normalise(Slab& slab, const Pair& pair) {
    const auto scale_of = [](Moments row) { return ::rsqrt(row.variance + float(Job::epsilon())); };
    const float scales[] = {scale_of(pair.rows[0]), scale_of(pair.rows[1])};
    KILN_UNROLL
    for (int i = 0; i < Tile::kPanels * 16; ++i)
      slab[i] = (slab[i] - pair.rows[half_of(i)].mean) * scales[half_of(i)];
  }

  const Params& p_;
  Row row_;
  TileCorner corner_;
  uint32 quad_;
  Runner<typename Epilogue::Handover> handover_;
};

}  // namespace kiln
