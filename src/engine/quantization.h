#pragma once

// The part of a build that finds the ranges of activations, and turns a blueprint into a quantised one.

#include "engine/accuracy_budget.h"

namespace kiln::engine {

/// A calibration cache holds each range divided by this.
inline constexpr double kCacheSteps = 127;

/// Throws for options that cannot be used with this network.
void check_quantization_options(const Network& network, const BuildOptions& options);

/// Whether the network has Q/DQ nodes for its products, which leaves nothing to calibrate.
bool quantizes_itself(const Blueprint& blueprint);

/// Runs the samples of `options`, and then those of `more`.
TensorRanges observe_ranges(Blueprint blueprint, const BuildOptions& options, const SampleSource& more,
                            const MakeEngine& make);

/// The ranges that `options` gives, or has observed or invented.
TensorRanges choose_ranges(const Blueprint& blueprint, const BuildOptions& options, const MakeEngine& make);

/// Carries out `blueprint.pending`, and explains each product of a quantised engine that has float operands.
void apply_quantization(Blueprint& blueprint);

}  // namespace kiln::engine
