#pragma once

// The sample inputs of calibration and of the accuracy budget.

#include <utility>
#include <vector>

#include "kiln/engine.h"

namespace kiln::engine {

bool has_nan(const Tensor& value);

/// Throws for a NaN.
void check_sample(const TensorMap& sample, std::size_t number);

/// The outputs on each profile that takes the sample. If none does, the error says why.
std::vector<std::pair<int, TensorMap>> run_sample(const Engine& engine, const TensorMap& sample,
                                                  std::size_t number);

}  // namespace kiln::engine
