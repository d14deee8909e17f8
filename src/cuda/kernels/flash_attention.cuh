#pragma once

// Attention over 16-bit floats on the tensor cores of sm_80 and later, with a running softmax over tiles of
// keys. A block takes a tile of one head's queries, and each of its warps `kBlocks` blocks of 16 of them.

#include "running_softmax.cuh"

namespace kiln {

template <class Job, class Epilogue>
class FlashAttention {
 public:
  KILN_DEVICE explicit FlashAttention(const Params& p)
      : p_(p),
        tile_(p, kTileQueries),
        warp_query_(tensor_core::warp_number() * 16 * kBlocks),
        softmax_(p, tile_.batch, tile_.head, tile_.first + warp_query_) {}

  KILN_DEVICE void run() {
    using namespace tensor_core;
    release_dependents();
    const Index keys = visible_keys<Job>(p_, tile_.first + kTileQueries);
    await_inputs();

    copy_lines<kTileQueries, Job::kHeadSize, kKeyPitch>(
        shared_base(), tile_.first, Job::queries(p_),
        [&](Index i) { return Job::q(p_) + Job::q_offset(p_, tile_.batch, i, tile_.head); });
    copy_keys(0, 0);
    uint32 stage = 0;
    _Pragma("unroll 1") for (Index first_key = 0; first_key < keys; first_key += Job::kKeys, stage ^= 1) {
      typename Softmax::Bias bias = softmax_.bias_of(first_key);
      await_copies<0>();
      __syncthreads();
      if (Job::kStages > 1 && first_key + Job::kKeys < keys) copy_keys(stage ^ 1, first_key + Job::kKeys);
      if (softmax_.sees(first_key)) {
        typename Softmax::Scores scores = {};
        typename Softmax::Weights weights;
        multiply_keys(scores, stage);
        softmax_.weigh(scores, bias, first_key, weights);
        multiply_values(weights, stage);
      }
      if constexpr (Job::kStages == 1) break;
    }
    await_copies<0>();
    softmax_.store();
  }

 private:
  static constexpr int kBlocks = Job::kBlocks;
  static constexpr int kTileQueries = Job::kThreads / 32 * 16 * kBlocks;
  static constexpr int kHeadSteps = (Job::kHeadSize + 15) / 16;
  static constexpr int kValuePanels = (Job::kValueSize + kPanel - 1) / kPanel;
  // An odd number of 16-byte chunks in a line spreads eight neighbouring lines over all banks.
  static constexpr int kKeyPitch = kHeadSteps * 32 + 16;
  static constexpr int kValuePitch = kValuePanels * 64 + 16;
  static constexpr int kStageBytes = Job::kKeys * (kKeyPitch + kValuePitch);
  static_assert(kTileQueries * kKeyPitch + Job::kStages * kStageBytes <= Job::kSharedBytes);

  using T = typename Job::Element;
  using SharedAddress = tensor_core::SharedAddress;
  using Fragment = tensor_core::Fragment;
  using Softmax = RunningSoftmax<Job, Epilogue, kBlocks, kValuePanels>;

  static KILN_DEVICE uint32 lane() { return threadIdx.x % 32; }
  static KILN_DEVICE SharedAddress keys_in(uint32 stage) {
    return tensor_core::shared_base() + kTileQueries * kKeyPitch + stage * kStageBytes;
  }
  static KILN_DEVICE SharedAddress values_in(uint32 stage) { return keys_in(stage) + Job::kKeys * kKeyPitch; }

  /// Lines from `end` on, and the padding of each line, become zeros.
  template <int kLines, int kLength, int kPitch, class LineAt>
  static KILN_DEVICE void copy_lines(SharedAddress to, Index first, Index end, LineAt line_at) {
    constexpr int kChunks = kPitch / 16 - 1;
    KILN_UNROLL
    for (int done = 0; done < kLines * kChunks; done += Job::kThreads) {
      const bool even = Job::kThreads % kChunks == 0;
      const uint32 line = even ? done / kChunks + threadIdx.x / kChunks : (done + threadIdx.x) / kChunks;
      const uint32 chunk = (even ? threadIdx.x : done + threadIdx.x) % kChunks;
      if (done + Job::kThreads > kLines * kChunks && line >= kLines) break;
      const bool exists = first + line < end && chunk * 8 < kLength;
      tensor_core::copy_async<16>(to + line * kPitch + chunk * 16,
                                  line_at(exists ? first + line : 0) + (chunk * 8 < kLength ? chunk * 8 : 0),
                                  exists);
    }
  }

  KILN_DEVICE void copy_keys(uint32 stage, Index first_key) const {
    const Index group = tile_.head / Job::heads_per_key(p_);
    copy_lines<Job::kKeys, Job::kHeadSize, kKeyPitch>(keys_in(stage), first_key, Job::keys(p_), [&](Index i) {
      return Job::k(p_) + Job::k_offset(p_, tile_.batch, i, group);
    });
    copy_lines<Job::kKeys, Job::kValueSize, kValuePitch>(
        values_in(stage), first_key, Job::keys(p_),
        [&](Index i) { return Job::v(p_) + Job::v_offset(p_, tile_.batch, i, group); });
    tensor_core::commit_copies();
  }

  KILN_DEVICE void multiply_keys(typename Softmax::Scores& scores, uint32 stage) const {
    using namespace tensor_core;
    const SharedAddress queries = shared_base() + (warp_query_ + lane() % 16) * kKeyPitch + lane() / 16 * 16;
    const SharedAddress keys =
        keys_in(stage) + (lane() / 16 * 8 + lane() % 8) * kKeyPitch + lane() / 8 % 2 * 16;
    KILN_UNROLL
    for (int step = 0; step < kHeadSteps; ++step) {
      Fragment q[kBlocks];
      KILN_UNROLL
      for (int block = 0; block < kBlocks; ++block)
        q[block] = load_matrices(queries + block * 16 * kKeyPitch + step * 32);
      KILN_UNROLL
      for (int pair = 0; pair < Job::kKeys / 16; ++pair) {
        const Fragment k = load_matrices(keys + pair * 16 * kKeyPitch + step * 32);
        KILN_UNROLL
        for (int block = 0; block < kBlocks; ++block) {
          multiply_add<T>(scores[block] + pair * 8, q[block], k[0], k[1]);
          multiply_add<T>(scores[block] + pair * 8 + 4, q[block], k[2], k[3]);
        }
      }
    }
  }

  KILN_DEVICE void multiply_values(const typename Softmax::Weights& weights, uint32 stage) {
    using namespace tensor_core;
    const SharedAddress values = values_in(stage) + lane() % 16 * kValuePitch + lane() / 16 * 16;
    KILN_UNROLL
    for (int step = 0; step < Job::kKeys / 16; ++step) {
      KILN_UNROLL
      for (int pair = 0; pair < (Job::kValueSize + 15) / 16; ++pair) {
        const Fragment v = load_matrices<true>(values + step * 16 * kValuePitch + pair * 32);
        KILN_UNROLL
        for (int block = 0; block < kBlocks; ++block) {
          multiply_add<T>(softmax_.sums[block] + pair * 8, weights[block][step], v[0], v[1]);
          multiply_add<T>(softmax_.sums[block] + pair * 8 + 4, weights[block][step], v[2], v[3]);
        }
      }
    }
  }

  const Params& p_;
  QueryTile<Job> tile_;
  uint32 warp_query_;
  Softmax softmax_;
};

}  // namespace kiln
