#pragma once

// The part of flash attention that lies between and after its two products, in the accumulators of one warp.

#include "attention_bias.cuh"
#include "tensor_core.cuh"
#include "tile_epilogue.cuh"

namespace kiln {

/// The number of keys that the queries before `end` see.
template <class Job>
KILN_DEVICE Index visible_keys(const Params& p, Index end) {
  if constexpr (Job::kCausal) {
    return at_most(max(SignedIndex(end + Job::causal_offset(p)), 0), Job::keys(p));
  } else {
    return Job::keys(p);
  }
}

/// Which queries a block takes.
template <class Job>
struct QueryTile {
  Index batch;
  Index head;
  Index first;

  KILN_DEVICE QueryTile(const Params& p, Index queries_per_block) {
    const Index tiles = divide_up(Job::queries(p), queries_per_block);
    // Under a causal mask the last queries have the most work. They go first in each section of heads, whose
    // keys the L2 cache holds.
    const Index section = Job::kCausal ? Job::section_heads(p) : 1;
    const Index first_head = blockIdx.x / tiles / section * section;
    const Index heads = Job::kCausal ? at_most(section, gridDim.x / tiles - first_head) : 1;
    const Index place = blockIdx.x - first_head * tiles;
    first = (tiles - 1 - place / heads) * queries_per_block;
    head = (first_head + place % heads) % Job::heads(p);
    batch = (first_head + place % heads) / Job::heads(p);
  }
};

/// For `kBlocks` blocks of 16 queries, which meet their keys in tiles of `Job::kKeys`.
template <class Job, class Epilogue, int kBlocks, int kPanels>
class RunningSoftmax {
  static constexpr int kRows = 2 * kBlocks;

 public:
  /// In the accumulators' order: score `i` of a block is that of row `i / 2 % 2` and key `key_of_score(i)`.
  using Scores = float[kBlocks][Job::kKeys / 2];
  using Bias = AttentionBias<Job, kBlocks>;
  /// The left operands of the second product, one for each 16 keys.
  using Weights = tensor_core::Fragment[kBlocks][Job::kKeys / 16];

  /// The weighted sums of the values.
  float sums[kBlocks][kPanels * 16] = {};

  KILN_DEVICE RunningSoftmax(const Params& p, Index batch, Index head, Index first_query)
      : p_(p), batch_(batch), head_(head), first_query_(first_query) {
    KILN_UNROLL
    for (int r = 0; r < kRows; ++r) origins_[r] = minus_infinity();
  }

  KILN_DEVICE bool sees(Index key) const {
    return first_query_ < Job::queries(p_) && key < visible_keys<Job>(p_, first_query_ + 16 * kBlocks);
  }

  KILN_DEVICE Bias bias_of(Index first_key) const { return {p_, batch_, head_, query_of(0), first_key}; }

  /// Gives weights relative to each row's origin. Where that moves, it rescales the sums to match.
  KILN_DEVICE void weigh(Scores& scores, Bias& bias, Index first_key, Weights& weights) {
    const bool is_scaled = bias.add_to(scores);
    mask(scores, first_key);
    if (may_keep_origins_ && keep_origins(scores, is_scaled, weights)) return;
    if (Job::kHasBias && !is_scaled)
      for_each_score(scores, [](float& score, int, int) { score *= float(Job::scale()); });
    move_origins(scores, weights);
  }

  /// `kIsDealt` if the values' columns were.
  template <bool kIsDealt = false>
  KILN_DEVICE void store() {
    if (first_query_ >= Job::queries(p_)) return;
    KILN_UNROLL
    for (int r = 0; r < kRows; ++r) {
      float total = totals_[r] + __shfl_xor_sync(~0U, totals_[r], 1);
      total += __shfl_xor_sync(~0U, total, 2);
      scale_row(r, Job::kZeroMaskedRows && total == 0 ? 0 : hardware::reciprocal_approx(total));
      KILN_UNROLL
      for (int panel = 0; !kIsDealt && panel * kPanel < Job::kValueSize; ++panel)
        deal(sums[r / 2] + panel * 16, r % 2);
    }
    const auto row = [&](int r) {
      return Line{(batch_ * Job::queries(p_) + query_of(r)) * Job::heads(p_) + head_,
                  query_of(r) < Job::queries(p_)};
    };
    tile_epilogue<Epilogue, kBlocks, kPanels, 0>(
        p_, row, 0, Edge < Job::kValueSize != kPanels * kPanel > {Job::kValueSize})
        .finish(sums);
  }

 private:
  static constexpr double kLog2E = 1.4426950408889634;

  static KILN_DEVICE float minus_infinity() { return __uint_as_float(0xff800000U); }
  KILN_DEVICE Index query_of(int r) const { return first_query_ + 8 * r + threadIdx.x % 32 / 4; }

  /// Of an origin. Without a bias, the (positive) scale waits for the exponential.
  static KILN_DEVICE float to_exponent() { return float((Job::kHasBias ? 1 : Job::scale()) * kLog2E); }

  template <class Visit>
  static KILN_DEVICE void for_each_score(Scores& scores, Visit visit) {
    KILN_UNROLL
    for (int block = 0; block < kBlocks; ++block) {
      KILN_UNROLL
      for (int i = 0; i < Job::kKeys / 2; ++i) visit(scores[block][i], 2 * block + i / 2 % 2, i);
    }
  }

  KILN_DEVICE void mask(Scores& scores, Index first_key) const {
    if constexpr (Job::kCausal || Job::kRaggedKeys) {
      if (first_key + Job::kKeys <= visible_keys<Job>(p_, first_query_ + 1)) return;
      for_each_score(scores, [&](float& score, int r, int i) {
        if (first_key + key_of_score(i) >= visible_keys<Job>(p_, query_of(r) + 1)) score = minus_infinity();
      });
    }
  }

  /// Adds the weights to `totals`.
  static KILN_DEVICE void exponentiate(Scores& scores, float factor, const float (&origins)[kRows],
                                       float (&totals)[kRows], Weights& weights) {
    for_each_score(scores, [&](float& score, int r, int i) {
      if (i % 2 != 0) return;
      const float shift = -origins[r] * to_exponent();
      const float first = hardware::exp2_approx(fmaf(score, factor, shift));
      const float second = hardware::exp2_approx(fmaf((&score)[1], factor, shift));
      totals[r] += first + second;
      // Two neighbouring blocks of accumulators are laid out just as a left operand is.
      weights[r / 2][i / 8][i / 2 % 4] = hardware::narrow_pair<typename Job::Element>(first, second);
    });
  }

  /// Any earlier score serves as an origin while the weights fit 16 bits, and they nearly always do. That
  /// spares the search for the largest, and the rescaling. Says whether it served.
  KILN_DEVICE bool keep_origins(Scores& scores, bool is_scaled, Weights& weights) {
    constexpr float kLargestTotal = 0x1p10F;
    float totals[kRows] = {};
    exponentiate(scores, float(is_scaled ? kLog2E : Job::scale() * kLog2E), origins_, totals, weights);
    bool is_too_large = false;
    KILN_UNROLL
    for (int r = 0; r < kRows; ++r) is_too_large |= totals[r] > kLargestTotal;
    if (__any_sync(~0U, is_too_large)) return false;
    KILN_UNROLL
    for (int r = 0; r < kRows; ++r) totals_[r] += totals[r];
    return true;
  }

  /// Makes the largest score of each row its origin, unless the old one is larger.
  KILN_DEVICE void move_origins(Scores& scores, Weights& weights) {
    // Two partial results for each row keep a lone warp from waiting on one chain of dependencies.
    float partial[kRows][2];
    KILN_UNROLL
    for (int r = 0; r < kRows; ++r) partial[r][0] = partial[r][1] = origins_[r];
    for_each_score(scores,
                   [&](float score, int r, int i) { partial[r][i % 2] = fmaxf(partial[r][i % 2], score); });
    float origins[kRows];
    bool is_huge = false;
    bool is_unset = false;
    KILN_UNROLL
    for (int r = 0; r < kRows; ++r) {
      float largest = fmaxf(partial[r][0], partial[r][1]);
      largest = fmaxf(largest, __shfl_xor_sync(~0U, largest, 1));
      largest = fmaxf(largest, __shfl_xor_sync(~0U, largest, 2));
      origins[r] = largest == minus_infinity() ? 0 : largest;
      if constexpr (Job::kStages > 1)
        scale_row(r, hardware::exp2_approx((origins_[r] - origins[r]) * to_exponent()));
      origins_[r] = largest;
      is_huge |= fabsf(origins[r]) > 0x1p12F / to_exponent();
      is_unset |= largest == minus_infinity();
    }
    if constexpr (Job::kStages > 1) may_keep_origins_ = !__any_sync(~0U, is_huge || is_unset);
    // Scaling before the subtraction saves an instruction, but the origin's product must then round
    // harmlessly. That of a mask's lowest float would even overflow.
    if (is_huge) {
      for_each_score(scores, [&](float& score, int r, int) { score -= origins[r]; });
      KILN_UNROLL
      for (int r = 0; r < kRows; ++r) origins[r] = 0;
    }
    exponentiate(scores, to_exponent(), origins, totals_, weights);
  }

  KILN_DEVICE void scale_row(int r, float factor) {
    totals_[r] *= factor;
    KILN_UNROLL
    for (int i = 0; i < kPanels * kRun; ++i) sums[r / 2][i / 2 * 4 + r % 2 * 2 + i % 2] *= factor;
  }

  /// A quad transposes its four pairs of a row to give each lane a run.
  static KILN_DEVICE void deal(float* panel, int lower) {
    KILN_UNROLL
    for (int distance = 1; distance <= 2; distance *= 2) {
      const bool is_second = (threadIdx.x & distance) != 0;
      KILN_UNROLL
      for (int i = 0; i < kRun; ++i) {
        if ((i / 2 & distance) != 0) continue;
        float& first = panel[i / 2 * 4 + lower * 2 + i % 2];
        float& second = (&first)[4 * distance];
        const float received = __shfl_xor_sync(~0U, is_second ? first : second, distance);
        first = is_second ? received : first;
        second = is_second ? second : received;
      }
    }
  }

  const Params& p_;
  Index batch_;
  Index head_;
  Index first_query_;
  // For each of the lane's rows: the score whose weight is 1, and the lane's share of the weights' total.
  float origins_[kRows];
  float totals_[kRows] = {};
  bool may_keep_origins_ = false;
};

}  // namespace kiln
