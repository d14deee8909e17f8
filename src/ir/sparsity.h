#pragma once

// 2:4 sparsity: along the depth of a product, each aligned four weights have at most two that are not zero.

#include <cstdint>
#include <optional>

#include "ir/graph.h"

namespace kiln::ir {

/// The distance between weights that are neighbours along the depth, for an ungrouped Conv or a MatMul with
/// one matrix whose float weights have a static shape and channels in whole fours.
std::optional<std::int64_t> depth_stride(const Node& product);

bool is_two_of_four(const Tensor& weights, std::int64_t depth_stride);

/// With the two of least magnitude in each four set to zero.
Tensor pruned_to_two_of_four(const Tensor& weights, std::int64_t depth_stride);

}  // namespace kiln::ir
