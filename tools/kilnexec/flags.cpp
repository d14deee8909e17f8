#include "flags.h"

#include <algorithm>

#include "console.h"
#include "options.h"

namespace kilnexec {
namespace {

using enum Stage;

template <bool Options::* kMember>
void switch_on(Options& options, const Argument&) {
  options.*kMember = true;
}

template <std::string Options::* kMember>
void set_path(Options& options, const Argument& argument) {
  options.*kMember = argument.value;
}

template <PerTensor<kiln::Extents> ProfileFlags::* kMember>
void set_range(Options& options, const Argument& argument) {
  options.shapes.profiles[options.shapes.current_profile].*kMember = parse_shapes(argument);
}

template <double TimingOptions::* kMember>
void set_time(Options& options, const Argument& argument) {
  options.timing.*kMember = argument.amount();
}

void start_profile(Options& options, const Argument& argument) {
  options.shapes.current_profile = argument.count();
  options.shapes.profiles.try_emplace(options.shapes.current_profile);
}

void start_pair(Options& options, const Argument& argument) {
  options.current_pair = argument.count();
  options.data.try_emplace(options.current_pair);
}

void use_float16(Options& options, const Argument&) { options.build.precision = kiln::Precision::Float16; }

void use_bfloat16(Options& options, const Argument&) {
  if (options.build.precision != kiln::Precision::Float16)
    options.build.precision = kiln::Precision::BFloat16;
}

template <kiln::Quantization kType>
void use_quantization(Options& options, const Argument&) {
  if (options.build.quantization != kiln::Quantization::Int8) options.build.quantization = kType;
}

void set_tactic_sources(Options& options, const Argument& argument) {
  std::map<std::string, bool> wanted;
  for (const Argument& item : argument.items()) {
    const bool is_on = item.value.starts_with('+');
    if (!is_on && !item.value.starts_with('-'))
      reject("{}: '{}' must start with + or -", item.flag, item.value);
    const Argument source{item.flag, item.value.substr(1)};
    if (source.is_one_of("CUBLAS|EDGE_MASK_CONVOLUTIONS|JIT_CONVOLUTIONS")) {
      options.foreign.push_back(source);
    } else if (source.is_one_of("CUBLAS_LT|CUBLASLT|CUDNN")) {
      const std::string name = source.is_one_of("CUDNN") ? "CUDNN" : "CUBLAS_LT";
      if (wanted.emplace(name, is_on).first->second != is_on)
        reject("{}: {} is switched both on and off", item.flag, name);
    } else {
      reject("{}: unknown source '{}'; the sources are CUBLAS_LT and CUDNN", item.flag, source.value);
    }
  }
  const auto is_used = [&](const char* name) { return !wanted.contains(name) || wanted.at(name); };
  options.build.tactic_sources = {.cublas_lt = is_used("CUBLAS_LT"), .cudnn = is_used("CUDNN")};
}

void set_pool_sizes(Options& options, const Argument& argument) {
  for (const Argument& item : argument.items()) {
    const auto [name, size] = item.named();
    const Argument pool{item.flag, name};
    const std::size_t bytes = size.bytes();
    if (pool.choice("workspace|tacticSharedMem|dlaSRAM|dlaLocalDRAM|dlaGlobalDRAM") == 0) {
      options.build.workspace_limit = bytes;
    } else {
      options.foreign.push_back(pool);
    }
  }
}

void strip_weights(Options& options, const Argument&) { options.strip_weights = options.build.refit = true; }

void add_plugin_library(Options& options, const Argument& argument) {
  options.plugin_libraries.push_back(argument);
}

void set_duration(Options& options, const Argument& argument) {
  options.timing.is_endless = argument.number() == -1;
  if (!options.timing.is_endless) options.timing.duration_s = argument.amount();
}

void set_percentiles(Options& options, const Argument& argument) {
  options.percentiles.clear();
  for (const Argument& item : argument.items()) {
    const double percent = item.number();
    if (!(percent >= 0 && percent <= 100)) reject("{} must be 0 to 100, not {}", item.flag, item.value);
    options.percentiles.push_back(percent);
  }
}

void mark_debug(Options& options, const Argument& argument) {
  for (const Argument& item : argument.items()) {
    const std::string& name = item.value;
    const bool quoted = name.size() > 1 && name.starts_with('\'') && name.ends_with('\'');
    options.debug.marked.insert(quoted ? name.substr(1, name.size() - 2) : name);
  }
}

void set_debug_formats(Options& options, const Argument& argument) {
  for (const Argument& item : argument.items())
    options.debug.formats.insert(static_cast<DebugFormat>(item.choice(kDebugFormats)));
}

constexpr std::string_view kShapes = "NAME:1x3x224x224,...";
constexpr std::string_view kFiles = "NAME:FILE,...";
constexpr std::string_view kCalibrationMethods = "minmax|entropy|percentile";
constexpr std::string_view kSparsities = "disable|enable|force";
constexpr int kMostStreams = 1024;

constexpr Flag kModel[] = {
    {"--onnx", "FILE", Build, "Build an engine from this ONNX model", set_path<&Options::onnx>},
    {"--loadEngine", "FILE", Any, "Load this engine instead", set_path<&Options::load_engine>},
    {"--saveEngine", "FILE", Any, "Save the engine", set_path<&Options::save_engine>},
    {"--skipInference --buildOnly", "", Any, "Stop once the engine is ready",
     switch_on<&Options::skip_inference>},
    {"--getPlanVersionOnly", "", Any, "Print the format version of the engine's file, and stop",
     switch_on<&Options::version_only>},
    {"--target", "auto|cpu|cpu:avx2|cuda|cuda:sm_86", Any, "Back end; auto is the GPU if there is one",
     [](Options& o, const Argument& a) { o.build.target = a.value; }},
    {"--device", "N", Any, "The GPU to use (0)", [](Options& o, const Argument& a) { o.device = a.count(); }},
    {"--cpuThreads", "N", Any, "Threads of the CPU back end (one for each core)",
     [](Options& o, const Argument& a) { o.build.cpu_threads = a.count(); }},
};

constexpr Flag kShapeFlags[] = {
    {"--shapes", kShapes, Any, "Input shapes to run; alone, also the shapes to build for",
     [](Options& o, const Argument& a) { o.shapes.run = parse_shapes(a); }},
    {"--minShapes", kShapes, Build, "Smallest input shapes to accept", set_range<&ProfileFlags::min>},
    {"--optShapes", kShapes, Build, "Input shapes to tune for", set_range<&ProfileFlags::opt>},
    {"--maxShapes", kShapes, Build, "Largest input shapes to accept", set_range<&ProfileFlags::max>},
    {"--profile", "N", Build, "The ranges that follow are those of this profile (0)", start_profile},
    {"--useProfile", "N", Any, "The optimisation profile to run and report (0)",
     [](Options& o, const Argument& a) { o.shapes.used_profile = a.count(); }},
};

constexpr Flag kPrecision[] = {
    {"--fp16", "", Build, "Store activations and weights as float16", use_float16},
    {"--best", "", Build, "The fastest precision: float16, and with --calib also INT8", use_float16},
    {"--bf16", "", Build, "Store activations and weights as bfloat16", use_bfloat16},
    {"--int8", "", Build, "Quantise products to INT8", use_quantization<kiln::Quantization::Int8>},
    {"--fp8", "", Build, "Quantise products to FP8", use_quantization<kiln::Quantization::Float8>},
    {"--calib", "FILE", Build, "Read this calibration cache, or else make it from --loadInputs",
     set_path<&Options::calibration_cache_file>},
    {"--calibMethod", kCalibrationMethods, Build, "How --loadInputs gives the ranges (minmax)",
     [](Options& o, const Argument& a) {
       o.build.calibration_method = static_cast<kiln::CalibrationMethod>(a.choice(kCalibrationMethods));
     }},
    {"--calibPercentile", "PERCENT", Build, "The share of values that percentile keeps in range (99.99)",
     [](Options& o, const Argument& a) { o.build.calibration_percentile = a.amount(); }},
    {"--sparsity", kSparsities, Build, "Use 2:4 sparse kernels; force prunes the weights first (disable)",
     [](Options& o, const Argument& a) {
       o.build.sparsity = static_cast<kiln::Sparsity>(a.choice(kSparsities));
     }},
    {"--noTF32", "", Build, "Keep float32 matrix operands at full precision",
     [](Options& o, const Argument&) { o.build.allow_tf32 = false; }},
    {"--stronglyTyped", "", Build, "Keep the model's types, and refuse flags that change them",
     [](Options&, const Argument&) { /* A build does so unless it is told otherwise. */ }},
    {"--precisionConstraints", kConstraints, Build, "How strictly to take the next two (none)",
     [](Options& o, const Argument& a) {
       o.layer_types.constraints = static_cast<Constraints>(a.choice(kConstraints));
     }},
    {"--tolerance", "ERROR", Build, "Raise the layers that put an output further from fp32's",
     [](Options& o, const Argument& a) { o.build.tolerance = a.amount(); }},
    {"--layerPrecisions", "LAYER:fp32,...", Build, "Keep layers in float32, or out of INT8",
     [](Options& o, const Argument& a) { o.layer_types.precisions = parse_layer_types(a); }},
    {"--layerOutputTypes", "LAYER:fp32,...", Build, "Keep the results of layers in float32",
     [](Options& o, const Argument& a) { o.layer_types.output_types = parse_layer_types(a); }},
};

constexpr Flag kFormats[] = {
    {"--inputIOFormats", "fp16:chw,...", Build, "The type and layout of each input, or of all",
     [](Options& o, const Argument& a) { o.input_formats = parse_io_formats(a); }},
    {"--outputIOFormats", "fp16:chw,...", Build, "The type and layout of each output, or of all",
     [](Options& o, const Argument& a) { o.output_formats = parse_io_formats(a); }},
};

constexpr Flag kMemory[] = {
    {"--memPoolSize", "workspace:SIZE", Build, "The most scratch memory for a layer, in MiB or with a unit",
     set_pool_sizes},
    {"--workspace", "SIZE", Build, "The same",
     [](Options& o, const Argument& a) { o.build.workspace_limit = a.bytes(); }},
    {"--maxAuxStreams", "N", Build, "The most extra streams for independent branches; 0 needs least memory",
     [](Options& o, const Argument& a) {
       const int most = a.count(-1);
       o.build.max_aux_streams = most >= 0 ? std::optional(most) : std::nullopt;
     }},
    {"--allocationStrategy", kAllocationStrategies, Run,
     "Give each context memory for all profiles, for its own, or for the shapes that run",
     [](Options& o, const Argument& a) {
       o.allocation = static_cast<AllocationStrategy>(a.choice(kAllocationStrategies));
     }},
    {"--monitorMemory", "", Any, "Print the device memory that the engine uses",
     switch_on<&Options::dump_memory>},
};

constexpr Flag kTuning[] = {
    {"--builderOptimizationLevel", "N", Build, "0 times nothing, and 5 times the most (3)",
     [](Options& o, const Argument& a) { o.build.optimization_level = a.count(0, 5); }},
    {"--buildBudget", "SECONDS", Build, "Time no more tactics after this long",
     [](Options& o, const Argument& a) { o.build.time_budget = a.amount(); }},
    {"--tacticSources", "+CUBLAS_LT,-CUDNN", Any, "Switch NVIDIA's libraries on or off (both on)",
     set_tactic_sources},
    {"--timingCacheFile", "FILE", Build, "Use this timing cache instead of the user's, and add to it",
     set_path<&Options::timing_cache_file>},
    {"--allowTimingCacheMismatch", "", Build, "Use its entries from other devices too",
     [](Options& o, const Argument&) { o.build.allow_device_mismatch = true; }},
    {"--errorOnTimingCacheMiss", "", Build, "Fail where the timing cache lacks an entry",
     [](Options& o, const Argument&) { o.build.error_on_timing_cache_miss = true; }},
    {"--noBuilderCache", "", Build, "Neither use nor keep timings",
     [](Options& o, const Argument&) { o.build.disk_cache.timings = false; }},
    {"--noCompilationCache", "", Build, "Neither use nor keep compiled kernels",
     [](Options& o, const Argument&) { o.build.disk_cache.kernels = false; }},
};

constexpr Flag kRefit[] = {
    {"--refit", "", Build, "Build an engine whose weights can be replaced",
     [](Options& o, const Argument&) { o.build.refit = true; }},
    {"--stripWeights --stripAllWeights --weightless", "", Any, "The same, and save it without them",
     strip_weights},
    {"--refitFromOnnx", "FILE", Any, "Give the engine the weights of this model",
     set_path<&Options::refit_from_onnx>},
    {"--dumpRefit", "", Any, "Print the weights that can be replaced", switch_on<&Options::dump_refit>},
    {"--timeRefit", "", Any, "Time a refit of all the weights", switch_on<&Options::time_refit>},
};

constexpr Flag kPlugins[] = {
    {"--staticPlugins --dynamicPlugins --plugins", "FILE", Any, "Load a plugin library; may be repeated",
     add_plugin_library},
    {"--setPluginsToSerialize", "FILE", Any, "The same, with a warning that engines hold no library",
     add_plugin_library},
    {"--enablePluginOverride", "", Build, "Prefer a plugin to the built-in operator of its name",
     switch_on<&Options::plugins_override>},
};

constexpr Flag kTiming[] = {
    {"--loadInputs", kFiles, Run, "Read inputs from files of raw elements (random values)",
     [](Options& o, const Argument& a) { o.data[o.current_pair].inputs = parse_per_tensor(a); }},
    {"--warmUp", "MS", Run, "Run this long before timing (200)", set_time<&TimingOptions::warm_up_ms>},
    {"--duration", "SECONDS", Run, "Least time to run for, or -1 for until Ctrl-C (3)", set_duration},
    {"--iterations", "N", Run, "Least number of timed runs in each stream (10)",
     [](Options& o, const Argument& a) { o.timing.iterations = a.count(); }},
    {"--infStreams --streams", "N", Run, "Contexts to run at once, each in a stream (1)",
     [](Options& o, const Argument& a) { o.streams = a.count(1, kMostStreams); }},
    {"--threads", "", Run, "Drive each from a thread of its own",
     [](Options& o, const Argument&) { o.timing.uses_threads = true; }},
    {"--sleepTime", "MS", Run, "Wait this long before the first run (0)", set_time<&TimingOptions::sleep_ms>},
    {"--idleTime", "MS", Run, "Wait this long between timed runs (0)", set_time<&TimingOptions::idle_ms>},
    {"--noDataTransfers", "", Run, "Leave inputs and outputs on the GPU",
     [](Options& o, const Argument&) { o.timing.includes_transfers = false; }},
    {"--includeDataTransfers", "", Run, "Copy them in every run (the default)",
     [](Options& o, const Argument&) { o.timing.includes_transfers = true; }},
    {"--exposeDMA", "", Run, "Keep those copies from overlapping another run",
     [](Options& o, const Argument&) { o.timing.overlaps_runs = false; }},
    {"--noCudaGraph", "", Run, "Launch each kernel",
     [](Options& o, const Argument&) { o.replay_graphs = false; }},
    {"--useCudaGraph", "", Run, "Replay a CUDA graph (the default)", switch_on<&Options::replay_graphs>},
    {"--timeDeserialize", "", Any, "Time the loading of the engine in place of inference",
     switch_on<&Options::time_deserialize>},
};

constexpr Flag kAccuracy[] = {
    {"--verify", "", Run, "Compare with the reference evaluator, and name the first layer that drifts",
     switch_on<&Options::verifies>},
    {"--verifyTolerance", "ERROR", Run, "The most error of an output (by the engine's precision)",
     [](Options& o, const Argument& a) { o.verify_tolerance = a.amount(); }},
    {"--loadRefOutputs", kFiles, Run, "Compare outputs with files of raw elements",
     [](Options& o, const Argument& a) { o.data[o.current_pair].references = parse_per_tensor(a); }},
    {"--refPair", "N", Run, "The inputs and references that follow are a pair (0)", start_pair},
    {"--accuracyAlgorithm", kLossNames, Run, "How the loss is measured (l0)",
     [](Options& o, const Argument& a) { o.accuracy.loss = static_cast<Loss>(a.choice(kLossNames)); }},
    {"--accuracyThreshold", "X", Run, "Fail if an output's loss is larger",
     [](Options& o, const Argument& a) { o.accuracy.threshold = a.amount(); }},
    {"--atol", "X", Run, "The absolute tolerance of l0 (1e-5)",
     [](Options& o, const Argument& a) { o.accuracy.absolute_tolerance = a.amount(); }},
    {"--rtol", "X", Run, "Its relative tolerance (1e-5)",
     [](Options& o, const Argument& a) { o.accuracy.relative_tolerance = a.amount(); }},
};

constexpr Flag kReports[] = {
    {"--verbose", "", Any, "Log passes, tactics and memory", switch_on<&Options::verbose>},
    {"--avgRuns", "N", Run, "Runs in each average of the trace (10)",
     [](Options& o, const Argument& a) { o.runs_per_average = a.count(1); }},
    {"--percentile", "P,...", Run, "Percentiles in the summary (90,95,99)", set_percentiles},
    {"--dumpOutput", "", Run, "Print the outputs", switch_on<&Options::dump_output>},
    {"--dumpRawBindingsToFile", "", Run, "Write each input and output to a file of raw elements",
     switch_on<&Options::dump_raw_bindings>},
    {"--dumpProfile", "", Run, "Print the time of each layer", switch_on<&Options::dump_profile>},
    {"--dumpLayerInfo", "", Any, "Print each layer and its tactic", switch_on<&Options::dump_layer_info>},
    {"--dumpOptimizationProfile", "", Any, "Print the shapes of each profile",
     switch_on<&Options::dump_shape_ranges>},
    {"--exportOutput", "FILE", Run, "Write the outputs as JSON", set_path<&Options::export_output>},
    {"--exportProfile", "FILE", Run, "Write the time of each layer as JSON",
     set_path<&Options::export_profile>},
    {"--exportLayerInfo", "FILE", Any, "Write the layers as JSON", set_path<&Options::export_layer_info>},
    {"--exportTimes", "FILE", Run, "Write the times of each run as JSON", set_path<&Options::export_times>},
    {"--exportTrace", "FILE", Run, "Write a Perfetto trace of the layers", set_path<&Options::export_trace>},
    {"--report", "FILE", Any, "Write a page of HTML with the graph, times and memory plan",
     set_path<&Options::report>},
    {"--markDebug", "TENSOR,...", Build, "Keep these tensors, so that they can be saved", mark_debug},
    {"--saveDebugTensors", kFiles, Run, "Write some of them to files of raw elements",
     [](Options& o, const Argument& a) { o.debug.files = parse_per_tensor(a); }},
    {"--saveAllDebugTensors", "summary,numpy,string,raw", Run, "Write all of them in these formats",
     set_debug_formats},
};

constexpr FlagGroup kGroups[] = {
    {"Model", kModel},   {"Shapes", kShapeFlags}, {"Precision", kPrecision}, {"I/O formats", kFormats},
    {"Memory", kMemory}, {"Tuning", kTuning},     {"Refit", kRefit},         {"Plugins", kPlugins},
    {"Timing", kTiming}, {"Accuracy", kAccuracy}, {"Reports", kReports},
};

}  // namespace

std::span<const FlagGroup> flag_groups() { return kGroups; }

const Flag* find_flag(std::string_view name) {
  for (const FlagGroup& group : kGroups) {
    for (const Flag& flag : group.flags) {
      if (is_among(flag.names, name)) return &flag;
    }
  }
  return nullptr;
}

bool is_among(std::string_view names, std::string_view name) {
  return std::ranges::count(split(names, ' '), name) > 0;
}

}  // namespace kilnexec
