#pragma once

#include "define/definition.h"
#include "kiln/build.h"

namespace kiln::trt {

/// For kINT8: adds to the dynamic ranges in `options` those of the calibrator, from its cache or its batches.
/// With no ranges at all, only the network's Quantize layers have anything quantised.
void add_calibrated_ranges(const Definition& definition, const BuilderSettings& settings,
                           const Network& network, const Log& log, BuildOptions& options);

}  // namespace kiln::trt
