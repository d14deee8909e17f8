#pragma once

#include <cstddef>
#include <filesystem>
#include <functional>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "kiln/calibration.h"
#include "kiln/engine.h"
#include "kiln/export.h"
#include "kiln/logger.h"
#include "kiln/tensor.h"
#include "kiln/timing_cache.h"

namespace kiln {

/// The type in which float32 activations and matrix operands may be stored. Sums, norms and softmax are
/// always computed in float32, and inputs and outputs keep the types that the network declares.
enum class Precision { Float32, Float16, BFloat16 };

/// The type to which a build converts the operands of convolutions and of products with weights. A network
/// with Q/DQ nodes has said so itself, and is never quantised further.
enum class Quantization { None, Int8, Float8 };

enum class Sparsity {
  Disable,
  Enable,  ///< Weights with at most two non-zeros in each four may run on sparse tensor cores.
  Force,   ///< The same, after the smaller two of each four are set to zero, which changes the results.
};

/// The shapes that an input may take, and the one to tune for.
struct ShapeRange {
  Extents min;
  Extents opt;
  Extents max;

  static ShapeRange fixed(const Extents& shape) { return {shape, shape, shape}; }
};

/// By input name. A dynamic dimension with no range accepts any size and is tuned for a guess.
using InputShapes = std::map<std::string, ShapeRange>;

struct BuildProgress {
  std::string_view phase;
  std::size_t done = 0;
  std::size_t total = 0;
};

/// What builds keep on disk for later ones. A folder that cannot be written is no error.
struct DiskCacheOptions {
  bool timings = true;
  bool kernels = true;
  /// Empty means $KILN_CACHE_DIR, or else "tensorkiln" in $XDG_CACHE_HOME or ~/.cache.
  std::filesystem::path folder;
  /// Nothing means $KILN_CACHE_MIB, or else 1 GiB. With 0 the disk is not touched.
  std::optional<std::size_t> max_bytes;

  static DiskCacheOptions off() { return {false, false, {}, {}}; }
};

struct BuildOptions {
  /// "cpu", "cuda", or "auto" for the GPU if there is a usable one and else the CPU. "cpu:avx2" caps the
  /// instruction set, and "cuda:sm_86" compiles for a GPU that need not be there.
  std::string target = "auto";
  Precision precision = Precision::Float32;
  /// Lets tensor cores round float32 matrix operands to TF32.
  bool allow_tf32 = true;
  /// The names of layers whose operands and results stay in float32, whatever the `precision`.
  std::set<std::string> float32_layers;
  /// It needs `ranges`, or `calibration` to find them. What it leaves in floats follows `precision`.
  Quantization quantization = Quantization::None;
  /// The names of layers that `quantization` leaves alone.
  std::set<std::string> unquantized_layers;
  /// Typical inputs, in host memory, for `quantization` and `tolerance`.
  std::vector<TensorMap> calibration;
  CalibrationMethod calibration_method = CalibrationMethod::MinMax;
  /// For CalibrationMethod::Percentile, in percent.
  double calibration_percentile = 99.99;
  /// With any of these, nothing is calibrated, and a layer whose input has none stays in floats.
  TensorRanges ranges;
  /// Makes ranges up where there are neither `ranges` nor `calibration`. The engine is only good for timing.
  bool invent_ranges = false;
  Sparsity sparsity = Sparsity::Disable;
  /// The accuracy budget: the most relative error that an output may have on `calibration`, against float32.
  /// The layers that break it are found, raised and logged. A budget that cannot be met is an error.
  std::optional<double> tolerance;
  /// The one optimisation profile.
  InputShapes shapes;
  /// Several, in place of `shapes`. Each is optimised and tuned on its own, and a context uses one of them.
  std::vector<InputShapes> profiles;
  /// Threads of the CPU back end; 0 means one for each core that the process may use.
  int cpu_threads = 0;
  TacticSources tactic_sources;
  Logger logger;
  /// Called on the building thread. An exception from it ends the build and reaches the caller.
  std::function<void(const BuildProgress&)> progress;

  /// 0 times nothing, 1 and 2 time the likeliest tactics, 3 all of them, and 4 and 5 time them repeatedly.
  int optimization_level = 3;
  /// Seconds from the start of the build after which nothing more is timed.
  std::optional<double> time_budget;
  /// Read and added to, in place of the timings on disk.
  std::optional<TimingCache> timing_cache;
  /// Where `timing_cache` has no entry for this device, takes another's whose tactic is legal here.
  bool allow_device_mismatch = false;
  /// Ends the build rather than time anything, or choose without timing.
  bool error_on_timing_cache_miss = false;
  DiskCacheOptions disk_cache;
  /// Lets Engine::refitted replace the weights. The engine is larger, and may be a little slower.
  bool refit = false;
  /// The most bytes of scratch memory for a layer, where it has a kernel that needs no more.
  std::optional<std::size_t> workspace_limit;
  /// The most streams, besides the caller's, in which a GPU runs independent branches. 0 needs least memory.
  std::optional<int> max_aux_streams;
};

/// Optimises a snapshot of `network` and chooses its kernels by timing them.
KILN_API Engine build(const Network& network, const BuildOptions& options = {});
/// The same with less memory: the network's weights are freed as the engine takes them over.
KILN_API Engine build(Network&& network, const BuildOptions& options = {});

/// Gives the next sample, or nothing after the last.
using SampleSource = std::function<std::optional<TensorMap>()>;

/// Runs the network in float32, and gives the ranges that a quantised build of it needs. The samples are
/// those of `options.calibration`, and then those of `more`, of which only one is in memory at a time. A
/// network with Q/DQ nodes needs no ranges, and is not run.
KILN_API TensorRanges calibrate(const Network& network, const BuildOptions& options,
                                const SampleSource& more = {});

}  // namespace kiln
