#pragma once

#include <vector>

#include "cuda/tensor_core/wgmma_shape.h"

namespace kiln::cuda {

/// The constants of a PackedMatMul as kernels/wgmma_packed.cuh reads them, in any tiling.
///
/// The codes are [step][band][vector][lane][16 bytes]. A band is a warp's 16 columns, and a lane's vectors
/// hold its codes in the order of its operands. Scales and zero points are [group][column][block], where a
/// group is the blocks that one step needs.
std::vector<Packing> code_packings(const fuse::Problem& problem, const WgmmaShape& shape);

}  // namespace kiln::cuda
