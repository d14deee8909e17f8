#pragma once

#include "cuda/tensor_core/wgmma_shape.h"

namespace kiln::cuda {

/// Arranges the weights as shared memory wants them, [tap][step][column][row_bytes] with the columns dealt
/// and the bytes swizzled, so that a tile's share of a step is one plain copy whatever its width. For held
/// rows the depth is dealt too, and `chunk_columns` makes it [chunk][step][column][row_bytes].
Packing wgmma_packing(const fuse::Problem& problem, const WgmmaShape& shape, int run);

}  // namespace kiln::cuda
