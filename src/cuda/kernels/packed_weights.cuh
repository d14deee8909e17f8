#pragma once

// The weights of a PackedMatMul. `Job` gives kBits, kBlock, kBlocks, kHasZeroPoints, and the pointers.

#include "program.cuh"

namespace kiln {

/// The i-th code of `words`, less its zero point. The code stays where it is in its half of a word, under the
/// exponent that makes its lowest bit a 1.
template <class Job>
KILN_DEVICE float code_steps(const uint32* words, int i, float zero_point) {
  const int place = i * Job::kBits % 16;
  const uint32 half = words[i * Job::kBits / 32] >> i * Job::kBits / 16 % 2 * 16;
  const uint32 exponent = (150 - place) << 23;
  const float raised = bit_cast<float>(hardware::and_or(half, ((1 << Job::kBits) - 1) << place, exponent));
  if constexpr (Job::kHasZeroPoints) return raised - bit_cast<float>(exponent) - zero_point;
  return raised - (bit_cast<float>(exponent) + (1 << (Job::kBits - 1)));
}

/// `kCount` neighbouring weights of one block, as they were in memory.
template <class Job, int kCount>
class PackedRun {
 public:
  PackedRun() = default;

  /// `k` is a multiple of `kCount`.
  KILN_DEVICE PackedRun(const Params& p, Index column, Index k) {
    constexpr Index kColumnBytes = int64{Job::kBlocks} * Job::kBlock * Job::kBits / 8;
    const auto bytes = load_vector<kBytes>(Job::codes(p) + (column * kColumnBytes + k / (8 / Job::kBits)));
    memcpy(words_, &bytes, kBytes);
    if constexpr (kCount * Job::kBits < 8) words_[0] >>= k % 2 * Job::kBits;
    const Index block = column * Job::kBlocks + k / Job::kBlock;
    scale = Job::scales(p)[block];
    if constexpr (Job::kHasZeroPoints) zero_point_ = Job::zero_points(p)[block];
  }

  KILN_DEVICE float steps(int i) const { return code_steps<Job>(words_, i, zero_point_); }
  KILN_DEVICE float weight(int i) const { return steps(i) * scale; }

  KILN_DEVICE Vector<float, kCount> weights() const {
    Vector<float, kCount> result;
    KILN_UNROLL
    for (int i = 0; i < kCount; ++i) result[i] = weight(i);
    return result;
  }

  float scale = 0;

 private:
  static constexpr int kBytes = (kCount * Job::kBits + 7) / 8;

  uint32 words_[(kBytes + 3) / 4] = {};
  float zero_point_ = 0;
};

}  // namespace kiln
