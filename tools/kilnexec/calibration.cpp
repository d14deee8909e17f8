#include "calibration.h"

#include <filesystem>
#include <fstream>
#include <sstream>

#include "console.h"
#include "inputs.h"
#include "option_checks.h"
#include "tensor_files.h"

namespace kilnexec {
namespace {

/// The inputs that the engine will be run on. Only an engine knows their shapes, so a quick one is built.
std::vector<kiln::TensorMap> samples_for(const kiln::Network& network, kiln::BuildOptions settings,
                                         const Options& options) {
  settings.tolerance.reset();
  settings.quantization = kiln::Quantization::None;
  settings.optimization_level = 0;
  settings.error_on_timing_cache_miss = false;
  settings.logger = {kiln::Severity::Error, write_log};
  settings.progress = {};
  const kiln::Engine draft = kiln::build(network, settings);
  std::vector<kiln::TensorMap> samples;
  const auto add = [&](const PerTensor<std::string>& files) {
    kiln::TensorMap& sample = samples.emplace_back();
    for (const NamedTensor& input : make_inputs(draft, options.shapes, files))
      sample[input.name] = input.stored;
  };
  for (const auto& [pair, files] : options.data) add(files.inputs);
  if (samples.empty()) add({});
  return samples;
}

kiln::TensorRanges read_ranges(const std::string& path) {
  std::ostringstream contents;
  if (!(contents << std::ifstream(path, std::ios::binary).rdbuf()))
    reject("--calib: the file '{}' is empty or cannot be read", path);
  const kiln::TensorRanges ranges = kiln::parse_calibration_cache(contents.str());
  info("Loaded {} ranges from the calibration cache {}", ranges.size(), path);
  return ranges;
}

}  // namespace

void prepare_calibration(const kiln::Network& network, const Options& options, kiln::BuildOptions& settings) {
  const bool has_inputs = !options.data.empty() && !options.data.begin()->second.inputs.entries.empty();
  const bool quantizes = settings.quantization != kiln::Quantization::None;
  const std::string& cache = options.calibration_cache_file;
  std::error_code ignored;
  const bool reads_cache = quantizes && !cache.empty() && std::filesystem::exists(cache, ignored);
  const bool writes_cache = quantizes && !cache.empty() && !reads_cache;
  if (writes_cache && !has_inputs)
    reject("--calib: there is no file '{}', and no --loadInputs to make it from", cache);
  if (writes_cache) check_destination("--calib", cache, options);
  if (settings.tolerance && !has_inputs)
    warn(
        "--tolerance is held on random inputs, which may be far from typical; give real ones with "
        "--loadInputs");

  if (settings.tolerance || (quantizes && has_inputs && !reads_cache))
    settings.calibration = samples_for(network, settings, options);
  settings.invent_ranges = !reads_cache;
  if (reads_cache) settings.ranges = read_ranges(cache);
  if (!writes_cache) return;
  settings.ranges = kiln::calibrate(network, settings);
  write_file(cache, {kiln::format_calibration_cache(settings.ranges, settings.calibration_method)});
}

}  // namespace kilnexec
