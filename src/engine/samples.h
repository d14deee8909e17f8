#pragma once

// The sample inputs of calibration and of the accuracy budget, and the errors on them.

#include <utility>
#include <vector>

#include "kiln/engine.h"

namespace kiln::engine {

/// The relative L2 error of floats, and the share of other elements that differ. Both have one type.
double error_of(const Tensor& actual, const Tensor& expected);

bool has_nan(const Tensor& value);

/// Throws for a NaN.
void check_sample(const TensorMap& sample, std::size_t number);

/// The outputs on each profile that takes the sample. If none does, the error says why.
std::vector<std::pair<int, TensorMap>> run_sample(const Engine& engine, const TensorMap& sample,
                                                  std::size_t number);

}  // namespace kiln::engine
