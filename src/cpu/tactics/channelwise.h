#pragma once

// What a depthwise convolution needs, by itself or in a chain.

#include "cpu/sliding_window.h"

namespace kiln::cpu {

/// Weights as the depthwise family packs them.
class PackedChannels {
 public:
  PackedChannels(const Plan& plan, int operand)
      : operand_(operand),
        stride_(round_up(plan.problem().inputs[1].shape.front().constant(), plan.simd().lanes)),
        group_size_(plan.problem().inputs[1].shape.back().constant()) {}

  simd::ChannelWeights from(const Frame& frame, Index channel) const {
    return {frame.operand<float>(operand_) + channel, stride_, group_size_};
  }

 private:
  int operand_;
  Index stride_;
  Index group_size_;
};

/// The kernel that takes a float32 problem line by line, or null if it has none.
simd::DepthwiseLineFunction line_kernel_of(const fuse::Problem& problem, const simd::Kernels& simd);

}  // namespace kiln::cpu
