#pragma once

// A step of a wgmma product with 2:4 sparse weights, into the tile of transposed_epilogue.cuh.

#include "hopper.cuh"

namespace kiln {

/// A step of one slab's weights is the half of them that is kept, and then a word for each thread that says
/// where in their fours they stood.
template <class Job, class Instruction>
KILN_DEVICE void multiply_sparse(float (&sums)[Job::kSlabs][Job::kTileRows / 2], hopper::SharedAddress rows,
                                 hopper::SharedAddress weights, int warp, bool accumulate) {
  constexpr int kKeptBytes = 64 * Job::kRowBytes / 2;
  constexpr int kSlabBytes = 64 * Job::kWeightRowBytes;
  const hopper::SharedAddress first = weights + warp / 4 * Job::kSlabs * kSlabBytes;
  uint32 places[Job::kSlabs];
  KILN_UNROLL
  for (int slab = 0; slab < Job::kSlabs; ++slab) {
    places[slab] = tensor_core::shared_at<uint32>(first + slab * kSlabBytes + kKeptBytes +
                                                  threadIdx.x % hopper::kWarpgroupThreads * 4);
    asm volatile("" : "+r"(places[slab])::"memory");
  }
  const hopper::Operand<Job::kRowBytes / 2> a(first);
  const hopper::Operand<Job::kRowBytes> b(rows);
  hopper::begin_products();
  const auto multiply_half = [&](auto run, int offset, bool adds) {
    KILN_UNROLL
    for (int slab = 0; slab < Job::kSlabs; ++slab) {
      run(sums[slab], a.after(slab * kSlabBytes + offset).descriptor(), b.after(2 * offset).descriptor(),
          places[slab], adds);
    }
  };
  multiply_half([](auto... operands) { Instruction::template run<0>(operands...); }, 0, accumulate);
  multiply_half([](auto... operands) { Instruction::template run<1>(operands...); },
                hopper::kInstructionDepthBytes, true);
  hopper::commit_products();
}

}  // namespace kiln
