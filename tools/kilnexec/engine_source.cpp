#include "engine_source.h"

#include <array>
#include <filesystem>
#include <fstream>
#include <utility>

#include "calibration.h"
#include "console.h"
#include "kiln/onnx.h"
#include "kiln/plugin.h"
#include "timing_cache_file.h"

namespace kilnexec {
namespace {

namespace fs = std::filesystem;

kiln::Logger logger_for(const Options& options) {
  return {options.verbose ? kiln::Severity::Verbose : kiln::Severity::Info, write_log};
}

kiln::LoadOptions load_options(const Options& options, kiln::Logger logger) {
  return {.target = options.build.target,
          .cpu_threads = options.build.cpu_threads,
          .tactic_sources = options.build.tactic_sources,
          .logger = std::move(logger)};
}

void prefer_plugins(kiln::Network& network) {
  for (kiln::Layer& layer : network.layers()) {
    layer.plugin = kiln::create_plugin(layer.op, layer.attributes);
    for (auto& [name, attribute] : layer.attributes) {
      const auto* subgraph = std::get_if<std::shared_ptr<const kiln::Network>>(&attribute.value);
      if (subgraph == nullptr) continue;
      kiln::Network edited = **subgraph;
      prefer_plugins(edited);
      attribute = std::move(edited);
    }
  }
}

kiln::Engine build_engine(const Options& options) {
  const Stopwatch clock;
  kiln::Network network = kiln::import_onnx(fs::path(options.onnx));
  kiln::BuildOptions settings = options.build;
  settings.logger = logger_for(options);
  settings.progress = show_progress;
  settings.profiles = options.shapes.ranges(names_of(network.inputs()));
  options.layer_types.apply(network, settings);
  if (options.plugins_override) prefer_plugins(network);
  apply_io_formats(options.input_formats, options.output_formats, network, settings.profiles);
  mark_debug_tensors(options.debug.marked, network);
  prepare_calibration(network, options, settings);

  kiln::Engine engine = options.timing_cache_file.empty() || !settings.disk_cache.timings
                            ? kiln::build(std::move(network), settings)
                            : build_with_cache_file(std::move(network), settings, options.timing_cache_file);
  info("Engine built in {:.4f} sec.", clock.seconds());
  return engine;
}

kiln::Engine load_engine(const Options& options) {
  const Stopwatch clock;
  kiln::Engine engine = kiln::Engine::load(options.load_engine, load_options(options, logger_for(options)));
  info("Loaded engine size: {:g} MiB", mebibytes(fs::file_size(options.load_engine)));
  info("Engine deserialized in {:.4f} sec.", clock.seconds());
  return engine;
}

kiln::Engine refit_engine(const kiln::Engine& engine, const Options& options) {
  const Stopwatch clock;
  kiln::Network network = kiln::import_onnx(fs::path(options.refit_from_onnx));
  // A refit compares the networks, so this one needs the edits that the build made.
  copy_io_formats(engine, network);
  const std::vector<std::string> debug_tensors = debug_tensors_of(engine);
  mark_debug_tensors({debug_tensors.begin(), debug_tensors.end()}, network);
  kiln::Engine refitted = engine.refitted_from(network, logger_for(options));
  info("Engine refitted in {:.4f} sec.", clock.seconds());
  return refitted;
}

}  // namespace

void print_plan_version(const std::string& path) {
  // docs/engine-format.md fixes these two fields for every version.
  constexpr std::string_view kMagic = "\x89KILN\r\n\x1a";
  std::array<char, kMagic.size()> magic{};
  std::uint32_t version = 0;
  std::ifstream file(path, std::ios::binary);
  if (!file) reject("--loadEngine: the file '{}' cannot be read", path);
  file.read(magic.data(), magic.size()).read(reinterpret_cast<char*>(&version), sizeof version);
  if (!file || std::string_view(magic.data(), magic.size()) != kMagic)
    reject("--loadEngine: '{}' is not a TensorKiln engine", path);
  info("Plan was created with TensorKiln engine format version {}", version);
}

kiln::Engine prepare_engine(const Options& options) {
  kiln::Engine engine = options.builds() ? build_engine(options) : load_engine(options);
  if (!options.refit_from_onnx.empty()) engine = refit_engine(engine, options);
  const bool saves = !options.save_engine.empty();
  if (saves) engine.save(options.save_engine, {.strip_weights = options.strip_weights});
  if (saves || options.builds()) {
    const std::size_t bytes = saves ? fs::file_size(options.save_engine) : engine.serialized_size();
    info("Created engine with size: {:g} MiB", mebibytes(bytes));
  }
  return engine;
}

void time_refit(const kiln::Engine& engine) {
  constexpr int kRepeats = 5;
  const kiln::TensorMap weights = engine.weights();
  double total_ms = 0;
  for (int i = 0; i < kRepeats; ++i) {
    const Stopwatch clock;
    const kiln::Engine refitted = engine.refitted(weights);
    total_ms += clock.milliseconds();
  }
  info("Engine refitted in {:g} ms.", total_ms / kRepeats);
}

void time_deserialization(const kiln::Engine& engine, const Options& options) {
  constexpr int kRepeats = 20;
  const std::vector<std::byte> bytes = engine.serialize();
  const auto time_one = [&] {
    const Stopwatch clock;
    const kiln::Engine loaded =
        kiln::Engine::deserialize(bytes, load_options(options, {kiln::Severity::Error, write_log}));
    return clock.milliseconds();
  };
  const double first_ms = time_one();
  info("First deserialization time = {:g} milliseconds", first_ms);
  double total_ms = 0;
  for (int i = 0; i < kRepeats; ++i) total_ms += time_one();
  info(
      "Total deserialization time = {:g} milliseconds in {} iterations, average time = {:g} milliseconds, "
      "first time = {:g} milliseconds.",
      total_ms, kRepeats, total_ms / kRepeats, first_ms);
  info("Deserialization Bandwidth = {:g} GB/s",
       1e-6 * static_cast<double>(bytes.size()) * kRepeats / total_ms);
}

}  // namespace kilnexec
