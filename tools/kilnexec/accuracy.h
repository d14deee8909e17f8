#pragma once

#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "io_formats.h"

namespace kilnexec {

enum class Loss { Mismatches, MeanAbsoluteError, MeanSquaredError, LargestError, CosineDistance };
constexpr std::string_view kLossNames = "l0|l1|l2|lInf|cos";

struct AccuracyOptions {
  Loss loss = Loss::Mismatches;
  double threshold = 0;
  double absolute_tolerance = 1e-5;
  double relative_tolerance = 1e-5;
};

/// Logs the loss of each output that has a file in `references`, and names those over the threshold.
std::vector<std::string> inaccurate_outputs(const std::vector<NamedTensor>& outputs,
                                            const std::map<std::string, std::string>& references, int pair,
                                            const AccuracyOptions& options);

}  // namespace kilnexec
