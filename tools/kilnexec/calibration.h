#pragma once

#include "options.h"

namespace kilnexec {

/// Gives a build the samples that its accuracy budget needs, and the samples or ranges that its quantisation
/// does.
void prepare_calibration(const kiln::Network& network, const Options& options, kiln::BuildOptions& settings);

}  // namespace kilnexec
