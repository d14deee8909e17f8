#pragma once

// The bias of one warp's scores in flash attention.

#include "program.cuh"

namespace kiln {

/// The key of score `i` of a lane, within its tile.
KILN_DEVICE uint32 key_of_score(int i) { return i / 4 * 8 + threadIdx.x % 4 * 2 + i % 2; }

/// For `kBlocks` blocks of 16 queries and a tile of keys. It starts its loads when it is made. Places beyond
/// the edges repeat the last, and are masked or dropped.
///
/// A mask of padding is zero in most tiles. With `Job::kScreensBias` the warp first reads each key's bias
/// once, and does no more if all are zero.
template <class Job, int kBlocks>
class AttentionBias {
 public:
  /// `query` is the first of this lane's.
  KILN_DEVICE AttentionBias(const Params& p, Index batch, Index head, Index query, Index first_key)
      : p_(p), batch_(batch), head_(head), query_(query), first_key_(first_key) {
    if constexpr (Job::kScreensBias) {
      KILN_UNROLL
      for (int i = 0; i < kSamples; ++i)
        samples_[i] = *at(0, at_most(32 * i + threadIdx.x % 32, Job::kKeys - 1), 1);
    } else if constexpr (Job::kHasBias) {
      load();
    }
  }

  /// Scales the scores and adds the bias; or does neither, and gives false, if there is nothing to add.
  KILN_DEVICE bool add_to(float (&scores)[kBlocks][Job::kKeys / 2]) {
    if constexpr (Job::kScreensBias) {
      bool matters = false;
      KILN_UNROLL
      for (const Element sample : samples_) matters |= convert<float>(sample) != 0;
      if (!__any_sync(~0U, matters)) return false;
      load();
    }
    if constexpr (Job::kHasBias) {
      KILN_UNROLL
      for (int block = 0; block < kBlocks; ++block) {
        KILN_UNROLL
        for (int i = 0; i < Job::kKeys / 2; ++i) {
          const Element bias = pairs_[(2 * block + i / 2 % 2) % kRows][i / 4][i % 2];
          scores[block][i] = fmaf(scores[block][i], float(Job::scale()), convert<float>(bias));
        }
      }
    }
    return Job::kHasBias;
  }

 private:
  using Element = typename Job::Bias;

  static constexpr int kRows = Job::kBiasVariesByQuery ? 2 * kBlocks : 1;
  static constexpr int kSamples = (Job::kKeys + 31) / 32;

  /// With `room` elements from there on.
  KILN_DEVICE const Element* at(int r, uint32 key_in_tile, Index room) const {
    const Index query = at_most(query_ + 8 * r, Job::queries(p_) - 1);
    const Index key = first_key_ + key_in_tile;
    return Job::bias(p_) +
           SignedIndex(Job::bias_offset(p_, batch_, head_, query,
                                        Job::kRaggedKeys ? at_most(key, Job::keys(p_) - room) : key));
  }

  KILN_DEVICE void load() {
    KILN_UNROLL
    for (int r = 0; r < kRows; ++r) {
      KILN_UNROLL
      for (int i = 0; i < Job::kKeys / 8; ++i) {
        const uint32 key = key_of_score(4 * i);
        if constexpr (Job::kBiasInPairs) {
          pairs_[r][i] = load_vector<2>(at(r, key, 2));
        } else {
          pairs_[r][i] = {*at(r, key, 1), *at(r, key + 1, 1)};
        }
      }
    }
  }

  const Params& p_;
  Index batch_;
  Index head_;
  Index query_;
  Index first_key_;
  Element samples_[kSamples];
  Vector<Element, 2> pairs_[kRows][Job::kKeys / 8];
};

}  // namespace kiln
