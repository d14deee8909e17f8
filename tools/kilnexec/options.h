#pragma once

#include <map>
#include <optional>
#include <set>
#include <span>
#include <string>
#include <vector>

#include "accuracy.h"
#include "argument.h"
#include "debug_tensors.h"
#include "inference.h"
#include "io_formats.h"
#include "kiln/build.h"
#include "layer_types.h"
#include "shapes.h"
#include "timing.h"

namespace kilnexec {

/// Files of inputs, and of the outputs that they should give.
struct DataFiles {
  PerTensor<std::string> inputs;
  PerTensor<std::string> references;
};

/// The command line. An empty path means that its flag was not given.
struct Options {
  bool builds() const { return load_engine.empty(); }
  bool may_open_gpu() const { return build.target == "auto" || build.target == "cuda"; }
  bool has(std::string_view flag) const { return given.contains(flag); }

  /// Every flag of the command, by the first of its names.
  std::set<std::string, std::less<>> given;
  /// The flags, and members of lists, that ask for something of TensorRT's alone.
  std::vector<Argument> foreign;

  std::string onnx;
  std::string load_engine;
  std::string save_engine;
  bool version_only = false;
  int device = 0;
  /// The settings that need no model. Its target, threads and tactic sources also serve a load.
  kiln::BuildOptions build;
  std::string timing_cache_file;
  std::string calibration_cache_file;
  ShapeFlags shapes;
  IoFormats input_formats;
  IoFormats output_formats;
  LayerTypes layer_types;

  bool strip_weights = false;
  std::string refit_from_onnx;
  bool time_refit = false;
  bool time_deserialize = false;

  std::vector<Argument> plugin_libraries;
  bool plugins_override = false;

  bool skip_inference = false;
  /// By the number of the last --refPair before them. The first are those that are timed.
  std::map<int, DataFiles> data;
  int current_pair = 0;
  int streams = 1;
  bool replay_graphs = true;
  std::optional<AllocationStrategy> allocation;
  TimingOptions timing;
  AccuracyOptions accuracy;
  bool verifies = false;
  std::optional<double> verify_tolerance;
  DebugOptions debug;

  bool verbose = false;
  int runs_per_average = 10;
  std::vector<double> percentiles = {90, 95, 99};
  bool dump_output = false;
  bool dump_raw_bindings = false;
  bool dump_profile = false;
  bool dump_layer_info = false;
  bool dump_shape_ranges = false;
  bool dump_memory = false;
  bool dump_refit = false;
  std::string export_output;
  std::string export_profile;
  std::string export_layer_info;
  std::string export_times;
  std::string export_trace;
  std::string report;
};

/// Whatever can be found wrong without a model is reported here, before a long build.
Options parse_options(std::span<const std::string> words);

}  // namespace kilnexec
