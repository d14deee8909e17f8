#include "option_checks.h"

#include <unistd.h>

#include <filesystem>

#include "console.h"
#include "flags.h"

namespace kilnexec {
namespace {

namespace fs = std::filesystem;

/// Each is a flag and a path.
using Files = std::vector<Argument>;

void add_files(const PerTensor<std::string>& files, Files& list) {
  for (const auto& [name, path] : files.entries) list.push_back({files.flag, path});
}

Files data_files(const Options& options) {
  Files files;
  for (const auto& [pair, data] : options.data) {
    add_files(data.inputs, files);
    add_files(data.references, files);
  }
  return files;
}

Files written_files(const Options& options) {
  Files files = {{"--saveEngine", options.save_engine},
                 {"--exportOutput", options.export_output},
                 {"--exportProfile", options.export_profile},
                 {"--exportLayerInfo", options.export_layer_info},
                 {"--exportTimes", options.export_times},
                 {"--exportTrace", options.export_trace},
                 {"--report", options.report}};
  add_files(options.debug.files, files);
  std::erase_if(files, [](const Argument& file) { return file.value.empty(); });
  return files;
}

bool is_same_file(const fs::path& a, const fs::path& b) {
  std::error_code ignored;
  if (a.empty() || b.empty()) return false;
  return fs::equivalent(a, b, ignored) ||
         fs::weakly_canonical(fs::absolute(a), ignored) == fs::weakly_canonical(fs::absolute(b), ignored);
}

void check_model(const Options& options) {
  if (options.onnx.empty() && options.load_engine.empty()) {
    reject("there is no model: pass --onnx=FILE or --loadEngine=FILE (--help lists every flag)");
  }
  if (!options.builds()) return;
  if (options.version_only) reject("--getPlanVersionOnly needs --loadEngine");
  for (const char* flag : {"--dumpRefit", "--refitFromOnnx", "--timeRefit"}) {
    if (options.has(flag) && !options.build.refit)
      reject("{} needs an engine that is built with --refit", flag);
  }
}

void check_precision(const Options& options) {
  if (!options.has("--stronglyTyped")) return;
  const auto refuse = [](std::string_view flag) {
    reject("--stronglyTyped excludes {}: the model's own types decide the precision", flag);
  };
  for (const char* flag : {"--fp16", "--bf16", "--best", "--int8", "--fp8", "--int4", "--calib",
                           "--layerPrecisions", "--layerOutputTypes"}) {
    if (options.has(flag)) refuse(flag);
  }
}

void check_profiles(const Options& options) {
  const ShapeFlags& shapes = options.shapes;
  int expected = 0;
  for (const auto& [number, profile] : shapes.profiles) {
    if (number != expected++)
      reject("--profile={}: profiles must be numbered 0, 1, 2 and so on, with no gap", number);
  }
  if (options.builds() && !shapes.profiles.contains(shapes.used_profile))
    reject("--useProfile: there is no --profile={}", shapes.used_profile);
}

void check_accuracy(const Options& options) {
  if (options.has("--loadRefOutputs") != options.has("--accuracyThreshold"))
    reject("--loadRefOutputs and --accuracyThreshold need each other");
  if (!options.has("--refPair")) return;
  for (const auto& [pair, data] : options.data) {
    if (data.references.entries.empty()) reject("--refPair={} has no --loadRefOutputs after it", pair);
  }
}

void check_files(const Options& options) {
  for (const auto& [flag, path] : data_files(options)) {
    if (access(path.c_str(), R_OK) != 0) reject("{}: the file '{}' cannot be read", flag, path);
  }
  for (const auto& [flag, path] : written_files(options)) check_destination(flag, path, options);
}

/// The flag that ends the command before inference, if any.
std::string_view early_stop(const Options& options) {
  if (options.version_only) return "--getPlanVersionOnly";
  if (options.time_deserialize) return "--timeDeserialize";
  return options.skip_inference ? "--skipInference" : "";
}

bool quantizes(const Options& options) { return options.build.quantization != kiln::Quantization::None; }

bool gives_calibration_data(std::string_view name, const Options& options) {
  return is_among("--loadInputs --refPair", name) && options.builds() &&
         (options.build.tolerance || quantizes(options));
}

/// Why a flag that works has nothing to do, if that is so: what follows "has no effect".
std::string cause_of_idleness(std::string_view name, Stage stage, const Options& options) {
  const auto is = [name](std::string_view names) { return is_among(names, name); };
  const std::string_view stop = early_stop(options);
  if (options.version_only && !is("--getPlanVersionOnly --loadEngine")) return "with --getPlanVersionOnly";
  if (stage == Stage::Build && !options.builds()) return "with --loadEngine";
  if (gives_calibration_data(name, options)) return {};
  if (!stop.empty() && (stage == Stage::Run || (is("--shapes") && !options.builds())))
    return text("with {}", stop);

  if (is("--timingCacheFile --allowTimingCacheMismatch") && options.has("--noBuilderCache"))
    return "with --noBuilderCache";
  if (is("--allowTimingCacheMismatch") && options.timing_cache_file.empty())
    return "without --timingCacheFile";
  if (is("--bf16") && options.build.precision == kiln::Precision::Float16)
    return "with --fp16 or --best, as an engine has one 16-bit type";
  if (is("--fp8") && options.has("--int8")) return "with --int8, as an engine is quantised to one type";
  if (is("--calib --calibMethod --calibPercentile") && !quantizes(options)) return "without --int8 or --fp8";
  if (is("--calibPercentile") && options.build.calibration_method != kiln::CalibrationMethod::Percentile)
    return "unless --calibMethod is percentile";
  const bool constrains = options.layer_types.constraints != Constraints::None;
  if (is("--layerPrecisions --layerOutputTypes") && !constrains)
    return "without --precisionConstraints=obey or prefer";
  if (is("--precisionConstraints") && constrains && !options.has("--layerPrecisions") &&
      !options.has("--layerOutputTypes")) {
    return "without --layerPrecisions or --layerOutputTypes";
  }
  if (is("--stripWeights") && options.save_engine.empty()) return "on the weights without --saveEngine";
  if (is("--device") && !options.may_open_gpu()) return "with --target=" + options.build.target;
  if (is("--accuracyAlgorithm --atol --rtol") && !options.has("--loadRefOutputs"))
    return "without --loadRefOutputs";
  if (is("--verifyTolerance") && !options.verifies) return "without --verify";
  if (is("--atol --rtol") && options.accuracy.loss != Loss::Mismatches)
    return "unless --accuracyAlgorithm is l0";
  return {};
}

}  // namespace

void check_options(const Options& options) {
  if (const std::string_view stop = early_stop(options); !stop.empty())
    refuse_checks(options, text("{} leaves out", stop));
  check_model(options);
  check_precision(options);
  check_profiles(options);
  check_accuracy(options);
  check_files(options);
}

void refuse_checks(const Options& options, std::string_view obstacle) {
  for (const char* flag : {"--verify", "--loadRefOutputs"}) {
    if (options.has(flag)) reject("{} needs an inference, which {}", flag, obstacle);
  }
}

void check_destination(std::string_view flag, const std::string& path, const Options& options) {
  std::error_code ignored;
  const fs::path folder = fs::path(path).has_parent_path() ? fs::path(path).parent_path() : ".";
  if (!fs::is_directory(folder, ignored)) reject("{}: there is no folder '{}'", flag, folder.string());
  if (fs::is_directory(path, ignored)) reject("{}: '{}' is a folder", flag, path);
  if (access(fs::exists(path, ignored) ? path.c_str() : folder.c_str(), W_OK) != 0) {
    reject("{}: '{}' cannot be written", flag, path);
  }

  Files others = {{"--onnx", options.onnx},
                  {"--refitFromOnnx", options.refit_from_onnx},
                  {"--timingCacheFile", options.timing_cache_file}};
  if (flag != "--calib") others.push_back({"--calib", options.calibration_cache_file});
  if (flag != "--saveEngine") others.push_back({"--loadEngine", options.load_engine});
  for (const Files& files : {data_files(options), written_files(options), options.plugin_libraries}) {
    for (const Argument& file : files) {
      if (file.flag != flag) others.push_back(file);
    }
  }
  for (const Argument& other : others) {
    if (is_same_file(path, other.value))
      reject("{} would overwrite '{}', the file of {}", flag, path, other.flag);
  }
}

void warn_of_idle_flags(const Options& options) {
  for (const std::string& name : options.given) {
    const Flag* flag = find_flag(name);
    if (flag == nullptr) continue;
    const std::string cause = cause_of_idleness(name, flag->stage, options);
    if (!cause.empty()) warn("{} has no effect {}", name, cause);
  }
}

void warn_of_run_flags(const Options& options) {
  for (const std::string& name : options.given) {
    const Flag* flag = find_flag(name);
    if (flag != nullptr && flag->stage == Stage::Run && !gives_calibration_data(name, options))
      warn("{} has no effect, as the engine cannot run here", name);
  }
}

}  // namespace kilnexec
