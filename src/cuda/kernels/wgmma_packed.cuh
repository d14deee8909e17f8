#pragma once

// A step of a wgmma product with packed weights, into the tile of transposed_epilogue.cuh. The weights stay
// codes as far as the registers. tensor_core/code_packing.h has their layout.

#include "packed_weights.cuh"
#include "transposed_epilogue.cuh"

namespace kiln {

/// A stage's weights: a tile's codes, then its scales, then any zero points.
template <class Job>
struct CodeStage {
  static constexpr int kCodeBytes = Job::kTileColumns * Job::kWeightRowBytes;
  static constexpr int kScaleBytes = Job::kTileColumns * Job::kBlocksPerStep * sizeof(float);

  static KILN_DEVICE void copy_scales(const Params& p, hopper::SharedAddress stage, uint32 step, Index column,
                                      hopper::Barrier done) {
    const uint32 first = (step / Job::kStepsPerBlock * Job::kPackedColumns + column) * Job::kBlocksPerStep;
    hopper::copy_bytes(stage + kCodeBytes, Job::scales(p) + first, kScaleBytes, done);
    if constexpr (Job::kHasZeroPoints)
      hopper::copy_bytes(stage + kCodeBytes + kScaleBytes, Job::zero_points(p) + first, kScaleBytes, done);
  }
};

/// A lane's share of a step's weights, as the left operands of its products.
template <class Job>
class ExpandedWeights {
 public:
  KILN_DEVICE ExpandedWeights(hopper::SharedAddress stage, int warp) {
    const Codes codes = load_codes(stage, warp);
    const hopper::SharedAddress first_scale =
        stage + Stage::kCodeBytes + first_own_column<Job>(warp) * Job::kBlocksPerStep * sizeof(float);
    const auto scales = tensor_core::shared_at<PerBlock>(first_scale);
    PerBlock zero_points = {};
    if constexpr (Job::kHasZeroPoints)
      zero_points = tensor_core::shared_at<PerBlock>(first_scale + Stage::kScaleBytes);
    KILN_UNROLL
    for (int pair = 0; pair < 4 * kSlices; ++pair) {
      const int slice = pair / 4;
      const int block = pair % 2 * Job::kBlocksPerStep + slice * Job::kBlocksPerStep / kSlices;
      const auto weight = [&](int i) {
        return code_steps<Job>(codes.element, 2 * pair + i, zero_points[block]) * scales[block];
      };
      uint32& word = slices_[slice][pair % 4];
      word = hardware::narrow_pair<typename Job::Element>(weight(0), weight(1));
      // A product may read only registers that were written before begin_products().
      asm volatile("" : "+r"(word)::"memory");
    }
  }

  template <class Instruction>
  KILN_DEVICE void multiply(float* sums, hopper::SharedAddress rows, bool accumulate) const {
    const hopper::Operand<Job::kRowBytes> b(rows);
    hopper::begin_products();
    KILN_UNROLL
    for (int slice = 0; slice < kSlices; ++slice) {
      Instruction::run(sums, slices_[slice], b.after(slice * hopper::kInstructionDepthBytes).descriptor(),
                       accumulate || slice > 0);
    }
    hopper::commit_products();
  }

 private:
  static_assert(Job::kSlabs == 1);
  using Stage = CodeStage<Job>;
  /// A slice is the depth of one instruction.
  static constexpr int kSlices = Job::kRowBytes / hopper::kInstructionDepthBytes;
  static constexpr int kVectors = Job::kBits / 4;
  /// For each of the lane's two columns.
  using PerBlock = Vector<float, 2 * Job::kBlocksPerStep>;
  using Codes = Vector<uint32, 4 * kVectors>;

  static KILN_DEVICE Codes load_codes(hopper::SharedAddress stage, int warp) {
    Vector<uint32, 4> vectors[kVectors];
    KILN_UNROLL
    for (int i = 0; i < kVectors; ++i)
      vectors[i] = tensor_core::shared_at<Vector<uint32, 4>>(
          stage + ((warp * kVectors + i) * 32 + threadIdx.x % 32) * 16);
    return bit_cast<Codes>(vectors);
  }

  tensor_core::Fragment slices_[kSlices];
};

}  // namespace kiln
