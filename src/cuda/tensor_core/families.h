#pragma once

#include <span>

#include "cuda/plan.h"

namespace kiln::cuda {

/// The tensor-core kernels need cp.async and the 16x8x16 product.
inline constexpr int kFirstTensorCoreCapability = 80;
inline constexpr int kFirstFloat8Capability = 89;

/// A convolution with at most this many input channels reads its image in place.
inline constexpr int kMostStemChannels = 4;

extern const Family kWgmmaFamily;
extern const Family kWgmmaSparseFamily;
extern const Family kWgmmaPackedFamily;
extern const Family kMmaFamily;
extern const Family kPackedFragmentsFamily;
extern const Family kStemFamily;
extern const Family kWgmmaAttentionFamily;
extern const Family kFlashAttentionFamily;
extern const Family kWindowChainFamily;
extern const Family kWgmmaWindowChainFamily;
extern const Family kWgmmaNormFamily;
extern const Family kWgmmaHeadsFamily;
extern const Family kWgmmaChainFamily;
extern const Family kWgmmaPairFamily;

std::span<const Family> tensor_core_families();

}  // namespace kiln::cuda
