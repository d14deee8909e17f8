#pragma once

// Ways to see inside an engine. Each runs it in a context of its own, on inputs in host memory. With none,
// they are made up at the tuned shapes: floats from -1 to 1, and other elements 0 or 1.

#include <cstddef>
#include <optional>
#include <string>
#include <vector>

#include "kiln/engine.h"
#include "kiln/export.h"
#include "kiln/logger.h"

namespace kiln {

struct ReportOptions {
  TensorMap inputs;
  int profile = 0;
  /// Otherwise nothing is run, and the page describes the tuned shapes. So it does for an engine that lacks
  /// its device or its weights.
  bool timed = true;
  std::string title;
  Logger logger;
};

/// A page of HTML, in ASCII, that needs no other file: the layers, their graph, their times beside the
/// device's measured peaks, the memory plan, and the fusions that were not made.
KILN_API std::string report(const Engine& engine, const ReportOptions& options = {});

struct TraceOptions {
  TensorMap inputs;
  int profile = 0;
};

/// A Perfetto trace of the layers of a few inferences.
KILN_API std::vector<std::byte> trace(const Engine& engine, const TraceOptions& options = {});

struct VerifyOptions {
  TensorMap inputs;
  int profile = 0;
  /// The most error that an output may have. By default it follows the engine's least precise type.
  std::optional<double> tolerance;
};

/// An error is the relative L2 error of floats and 8-bit integers, and the share that differs of other
/// elements. Another size, or a NaN or an infinity that only one side has, makes it infinite.
struct Verification {
  struct Output {
    std::string name;
    double error = 0;
  };

  struct Layer {
    std::string name;
    /// Against the reference's evaluation of the whole graph. Not for a layer within an If or a Loop.
    std::optional<double> drift;
    /// Against its evaluation of this layer alone, on the inputs that the kernel had.
    std::optional<double> kernel_error;
    /// That to which the tuner holds the layer's tactics, unless the layer is ill-conditioned.
    double kernel_tolerance = 0;
    /// The kernel's error is over the tuner's tolerance, but rounding its inputs moves the reference by more
    /// than that too. `kernel_tolerance` is then how far.
    bool is_ill_conditioned = false;

    bool has_wrong_kernel() const { return kernel_error > kernel_tolerance; }
  };

  /// Whether every output, and every input of a plugin outside regions, is within the tolerance.
  bool passed = false;
  double tolerance = 0;
  std::vector<Output> outputs;
  /// As Engine::layers.
  std::vector<Layer> layers;
  /// The position of the layer at which the drift that reaches an output begins.
  std::optional<std::size_t> first_drift;
  /// Unless it passed: what is wrong, and where.
  std::string explanation;
};

/// Compares an engine with the reference evaluator, which runs the engine's optimised graph in the model's
/// own types. That is slow, and keeps every activation in host memory. Plugins are taken to be right.
KILN_API Verification verify(const Engine& engine, const VerifyOptions& options = {});

}  // namespace kiln
