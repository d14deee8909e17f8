#pragma once

// The products of window_chain.cuh on Hopper, for a stem. Its weights lie in shared memory, which leaves
// registers for more warps, and each band is loaded once for the channels of all teams.

#include "hopper.cuh"
#include "window_chain.cuh"

namespace kiln {

/// As MmaBands. `Instruction` takes its left operand from registers.
template <class Job, class Instruction>
class WgmmaBands {
 public:
  static constexpr int kSlices = Job::kThreads / hopper::kWarpgroupThreads;
  static constexpr int kWarpsInStep = 4;

  /// Each warp brings eight filters. The block must meet before the first product.
  KILN_DEVICE WgmmaBands(const Params& p, Index first_channel) {
    const uint32 warp = threadIdx.x / 32;
    const Row weights = load_filters<Job>(p, first_channel + warp / 4 * kChainSlice, warp % 4);
    const uint32 filter = 8 * warp + threadIdx.x % 8;
    const uint32 piece = (threadIdx.x % 32 / 8) ^ (filter / 2 % 4);
    KILN_UNROLL
    for (int step = 0; step < Job::kSteps; step += 2) {
      const auto& first = weights.step[step];
      const auto& second = weights.step[step + 1 < Job::kSteps ? step + 1 : step];
      hopper::store_matrices(filters() + step / 2 * kSlabBytes + filter * kRowBytes + 16 * piece,
                             {first[0], first[1], second[0], second[1]});
    }
    hopper::publish_operands();
  }

  KILN_DEVICE void multiply(float (&sums)[16 * kSlices], const Depth<Job::kSteps>& upper,
                            const Depth<Job::kSteps>& lower) const {
    const hopper::Operand<kRowBytes> first(filters());
    hopper::begin_products();
    KILN_UNROLL
    for (int step = 0; step < Job::kSteps; ++step) {
      const auto weights = first.after(step / 2 * kSlabBytes + step % 2 * hopper::kInstructionDepthBytes);
      Instruction::run(sums, left_operand(upper, lower, step), weights.descriptor(), step > 0);
    }
    hopper::commit_products();
    hopper::await_products<0>();
    hopper::pin(sums);
  }

 private:
  using Row = Depth<Job::kSteps>;

  /// A slab has two steps of each filter.
  static constexpr int kRowBytes = 64;
  static constexpr int kSlabBytes = kSlices * kChainSlice * kRowBytes;

  static KILN_DEVICE hopper::SharedAddress filters() {
    return tensor_core::shared_base() + Job::kFilterOffset;
  }
};

}  // namespace kiln
