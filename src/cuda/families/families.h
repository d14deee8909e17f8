#pragma once

// The kernel families that use no tensor cores. docs/cuda-kernels.md describes them.

#include "cuda/plan.h"

namespace kiln::cuda {

extern const Family kPointwiseFamily;
extern const Family kTransposeFamily;
extern const Family kResidentFamily;
extern const Family kFoldFamily;
extern const Family kPoolFamily;
extern const Family kDepthwiseFamily;
extern const Family kPackedRowsFamily;
extern const Family kSimtProductFamily;
extern const Family kSimtAttentionFamily;

// The plain tactic, for each kind of problem. These plans have no guards.

Plan plain_pointwise(const fuse::Problem& problem, const DeviceInfo& device);
/// Reduce, Norm and Softmax.
Plan plain_fold(const fuse::Problem& problem, const DeviceInfo& device);
Plan plain_pool(const fuse::Problem& problem, const DeviceInfo& device);
/// MatMul, PackedMatMul, Conv and ConvTranspose.
Plan plain_product(const fuse::Problem& problem, const DeviceInfo& device);
Plan plain_attention(const fuse::Problem& problem, const DeviceInfo& device);
/// Scan, Scatter, Sort, Compact and Suppress.
Plan plain_irregular(const fuse::Problem& problem, const DeviceInfo& device);

}  // namespace kiln::cuda
