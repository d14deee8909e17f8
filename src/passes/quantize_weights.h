#pragma once

#include <span>
#include <vector>

#include "ir/graph.h"

namespace kiln::passes {

struct QuantizedWeights {
  Tensor codes;
  /// What each output's sum is to be multiplied by. Empty if a weight is not finite.
  std::vector<float> scales;
};

/// The constant weights of a MatMul or Conv as int8 or Float8, for an input whose channels are in units of
/// `input_scales`.
QuantizedWeights quantize_weights(const ir::Node& product, std::span<const float> input_scales,
                                  DataType type);

/// The code that stands for the end of a range.
float largest_code(DataType type);

}  // namespace kiln::passes
