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

#include "kiln/engine.h"
#include "kiln/export.h"
#include "kiln/logger.h"
#include "kiln/tensor.h"
#include "kiln/timing_cache.h"

namespace kiln {

/// The type in which float32 activations and matrix operands may be stored. Sums, norms and softmax are
/// always computed in float32, and inputs and outputs keep the types that the network declares.
enum class Precision { Float32, Float16, BFloat16 };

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
  /// Typical inputs, in host memory, for `tolerance`.
  std::vector<TensorMap> calibration;
  /// The accuracy budget: the most relative error that an output may have on `calibration`, against float32.
  /// The layers that break it are found, kept in float32 and logged. A budget that cannot be met is an error.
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
};

/// Optimises a snapshot of `network` and chooses its kernels by timing them.
KILN_API Engine build(const Network& network, const BuildOptions& options = {});
/// The same with less memory: the network's weights are freed as the engine takes them over.
KILN_API Engine build(Network&& network, const BuildOptions& options = {});

}  // namespace kiln
