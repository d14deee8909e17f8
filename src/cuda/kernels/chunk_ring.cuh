#pragma once

// Brings the weights of later_products.cuh to shared memory, a chunk to a stage. They stay there if all fit.
// Otherwise the first warp refills a stage one chunk after it has left it, so that it seldom waits for the
// others.

#include "hopper.cuh"
#include "program.cuh"

namespace kiln {

template <class Job>
class ChunkRing {
 public:
  static constexpr int kChunks = Job::Body::kPackedColumns / Job::kChunk;

  /// For one thread, before the block meets. Legal before await_inputs().
  static KILN_DEVICE void set_up(const Params& p) {
    for (int stage = 0; stage < kStages; ++stage) {
      filled(stage).initialise(1);
      emptied(stage).initialise(4 * Job::kGroups);
    }
    hopper::publish_barriers();
    _Pragma("unroll 1") for (int stage = 0; stage < kStages; ++stage) copy(p, stage, stage);
    if constexpr (!kIsResident) {
      hopper::prefetch_share(Job::Body::weights(p), kChunks * kBodyBytes);
      if constexpr (Job::kTailBytes > 0)
        hopper::prefetch_share(Job::Tail::weights(p), kChunks * Job::kTailBytes);
    }
  }

  /// For the `turn`-th tile of the block.
  KILN_DEVICE ChunkRing(uint32 turn, bool is_last) : first_(turn * kChunks), is_last_(is_last) {}

  KILN_DEVICE void await(uint32 chunk) const { filled(stage_of(chunk)).wait(lap_of(chunk)); }
  KILN_DEVICE hopper::SharedAddress body_weights(uint32 chunk) const { return weights(stage_of(chunk)); }
  KILN_DEVICE hopper::SharedAddress tail_weights(uint32 chunk) const {
    return body_weights(chunk) + kBodyBytes;
  }

  KILN_DEVICE void release(const Params& p, uint32 chunk, int warp) const {
    if constexpr (!kIsResident) {
      if (threadIdx.x % 32 == 0) emptied(stage_of(chunk)).arrive();
      const uint32 next = chunk + kStages - 1;
      if (warp == 0 && first_ + chunk > 0 && (next < kChunks || !is_last_) && hopper::is_elected()) {
        emptied(stage_of(next)).wait(lap_of(next) ^ 1);
        copy(p, stage_of(next), next % kChunks);
      }
      __syncwarp();
    }
  }

 private:
  static constexpr int kStages = Job::kChunkStages;
  static constexpr bool kIsResident = kStages == kChunks;
  static constexpr int kBodyBytes = Job::Body::kDepth * sizeof(typename Job::Body::Element) * Job::kChunk;
  static constexpr int kStageBytes = kBodyBytes + Job::kTailBytes;

  static KILN_DEVICE hopper::SharedAddress weights(uint32 stage) {
    return tensor_core::shared_base() + Job::kRingOffset + stage * kStageBytes;
  }
  static KILN_DEVICE hopper::Barrier filled(uint32 stage) {
    return {tensor_core::shared_base() + Job::kRingBarrierOffset + 8 * stage};
  }
  static KILN_DEVICE hopper::Barrier emptied(uint32 stage) { return filled(kStages + stage); }

  KILN_DEVICE uint32 stage_of(uint32 chunk) const { return kIsResident ? chunk : (first_ + chunk) % kStages; }
  KILN_DEVICE uint32 lap_of(uint32 chunk) const { return kIsResident ? 0 : (first_ + chunk) / kStages % 2; }

  static KILN_DEVICE void copy(const Params& p, uint32 stage, uint32 chunk) {
    const auto copy_part = [&](hopper::SharedAddress to, const void* packed, uint32 bytes) {
      hopper::copy_bytes(to, static_cast<const uint8*>(packed) + chunk * bytes, bytes, filled(stage));
    };
    filled(stage).arrive_expecting(kStageBytes);
    copy_part(weights(stage), Job::Body::weights(p), kBodyBytes);
    if constexpr (Job::kTailBytes > 0)
      copy_part(weights(stage) + kBodyBytes, Job::Tail::weights(p), Job::kTailBytes);
  }

  uint32 first_;
  bool is_last_;
};

}  // namespace kiln
