#include "kiln/build.h"

#include <cmath>
#include <cstring>
#include <set>
#include <span>
#include <utility>

#include "engine/accuracy_budget.h"
#include "engine/disk_cache.h"
#include "engine/engine_impl.h"
#include "engine/layer_reasons.h"
#include "engine/quantization.h"
#include "engine/size_guess.h"
#include "engine/target.h"
#include "engine/timing_cache.h"
#include "engine/weight_store.h"
#include "network/lower.h"
#include "network/order.h"
#include "network/weights.h"
#include "passes/optimize.h"
#include "passes/prune.h"
#include "support/error.h"
#include "support/log.h"
#include "support/memory.h"

namespace kiln {
namespace {

using Clock = tune::TuneOptions::Clock;

/// Among several profiles, an error says which one it is about.
template <class Work>
void for_each_profile(std::size_t count, const Work& work) {
  for (std::size_t index = 0; index < count; ++index) {
    try {
      work(index);
    } catch (const Error& error) {
      if (count == 1) throw;
      const std::size_t node_prefix = std::strlen(Error(error.kind(), "", error.node()).what());
      throw Error(error.kind(), kiln::format("profile {}: {}", index, error.what() + node_prefix),
                  error.node());
    }
  }
}

std::span<const InputShapes> profiles_of(const BuildOptions& options) {
  if (options.profiles.empty()) return {&options.shapes, 1};
  if (!options.shapes.empty()) fail(ErrorKind::InvalidArgument, "give either shapes or profiles, not both");
  return options.profiles;
}

void check_tuning_options(const BuildOptions& options) {
  if (options.optimization_level < 0 || options.optimization_level > tune::kHighestLevel) {
    fail(ErrorKind::InvalidArgument, "the optimisation level must be 0 to {}, not {}", tune::kHighestLevel,
         options.optimization_level);
  }
  if (options.time_budget && !(*options.time_budget >= 0))
    fail(ErrorKind::InvalidArgument, "the time budget must be 0 seconds or more, not {}",
         *options.time_budget);
  if (options.max_aux_streams.value_or(0) < 0)
    fail(ErrorKind::InvalidArgument, "max_aux_streams must be 0 or more, not {}", *options.max_aux_streams);
}

void check_layer_names(const Network& network, std::set<std::string> names, std::string_view purpose) {
  if (names.empty()) return;
  network::for_each_graph(network, [&](const Network& graph) {
    for (const Layer& layer : graph.layers()) names.erase(layer.name);
  });
  if (!names.empty())
    fail(ErrorKind::InvalidArgument, "there is no layer named '{}' to {}", *names.begin(), purpose);
}

/// Other operators are lowered to products too, with constants that are not weights.
std::set<std::string> prunable_layers(const Network& network) {
  const std::set<std::string_view> ops = {"Conv", "FusedMatMul", "Gemm", "MatMul"};
  std::set<std::string> names;
  network::for_each_graph(network, [&](const Network& graph) {
    for (const Layer& layer : graph.layers()) {
      if (ops.contains(layer.op)) names.insert(layer.name);
    }
  });
  return names;
}

void collect_recipes(const ir::Graph& graph, std::set<int>& recipes) {
  for (const ir::Node* node : graph.nodes()) {
    for (const ir::Graph& region : node->regions()) collect_recipes(region, recipes);
    const auto* constant = node->as<ir::Constant>();
    if (constant != nullptr && !constant->is_fixed()) recipes.insert(constant->recipe);
  }
}

/// The half of a build that is the same for every device. It fills in the profiles and the origin.
engine::Blueprint optimise(Network network, const BuildOptions& options) {
  const std::span<const InputShapes> shapes = profiles_of(options);
  const auto report = [&](std::size_t done) {
    if (options.progress) options.progress({"Optimising the graph", done, 2 * shapes.size()});
  };
  const Network::Constants sources = options.refit ? network::weights_of(network) : Network::Constants();
  ir::Recipes recipes;
  network::Weights weights;
  for (const auto& [name, value] : sources) weights.emplace(name, recipes.add_weight(name, value));

  engine::Blueprint blueprint{.metadata = network.metadata()};
  engine::WeightStore store;
  const auto prunable =
      options.sparsity == Sparsity::Force ? prunable_layers(network) : std::set<std::string>();
  report(0);
  for_each_profile(shapes.size(), [&](std::size_t index) {
    network::Lowered lowered = network::lower(network, shapes[index], weights);
    // The graph is then the last to hold each weight, which is freed as soon as it is folded or copied.
    if (index + 1 == shapes.size() && !options.refit) network = {};
    report(2 * index + 1);
    passes::optimize(
        lowered.graph,
        {.logger = options.logger, .recipes = &recipes, .reasons = &blueprint.unquantized_reasons});
    if (!prunable.empty()) passes::prune_weights(lowered.graph, prunable);
    store.adopt(lowered.graph);
    report(2 * index + 2);
    blueprint.profiles.push_back({std::move(lowered.graph), std::move(lowered.preferred_sizes)});
  });
  if (!options.refit) return blueprint;

  std::set<int> wanted;
  for (const engine::Profile& profile : blueprint.profiles) collect_recipes(profile.graph, wanted);
  blueprint.origin = {std::move(recipes).finish(std::move(wanted)), network::outline_of(network, sources)};
  store.adopt(blueprint.origin->recipes);
  return blueprint;
}

/// Nothing for no budget, or for one that no build could reach and the clock might not hold.
std::optional<Clock::time_point> deadline_of(const BuildOptions& options, Clock::time_point start) {
  const std::chrono::duration<double> budget(options.time_budget.value_or(INFINITY));
  if (budget > std::chrono::years(1)) return std::nullopt;
  return start + std::chrono::duration_cast<Clock::duration>(budget);
}

/// The disk cache is on unasked, so an engine must not lose speed to the winner of another release's contest,
/// or of one with fewer rivals.
std::string tuning_conditions(const tune::Backend& backend, const BuildOptions& options) {
  return kiln::format("{} {} {} {}\n", version(), backend.fingerprint(), options.tactic_sources.cublas_lt,
                      options.tactic_sources.cudnn);
}

void log_tally(const Engine::Impl& engine, const BuildOptions& options) {
  tune::Tally tally;
  for (int index = 0; index < std::ssize(engine.blueprint.profiles); ++index)
    tally += engine.profile(index).tally;
  log(options.logger,
      options.timing_cache || tally.cached + tally.skipped > 0 ? Severity::Info : Severity::Verbose,
      "Timing cache: {} entries used ({} from other devices), {} skipped as unknown or illegal here; {} "
      "layers timed",
      tally.cached, tally.borrowed, tally.skipped, tally.timed);
  if (tally.late > 0) {
    log(options.logger, Severity::Warning,
        "the time budget ran out, so {} of {} kernels were chosen without timing", tally.late,
        tally.late + tally.timed + tally.cached);
  }
}

void take_options(engine::Blueprint& blueprint, const BuildOptions& options) {
  blueprint.uses_sparsity = options.sparsity != Sparsity::Disable;
  blueprint.wants_quantization = options.quantization != Quantization::None;
  blueprint.precision = options.precision;
  blueprint.allow_tf32 = options.allow_tf32;
  blueprint.float32_layers = options.float32_layers;
  blueprint.workspace_limit = options.workspace_limit;
  blueprint.max_aux_streams = options.max_aux_streams;
  for_each_profile(blueprint.profiles.size(), [&](std::size_t index) {
    auto& [graph, sizes, specialises] = blueprint.profiles[index];
    sizes = engine::guess_sizes(graph, std::move(sizes), options.logger);
    // A clone has no trace of the order of past rewrites, so it is fused just as it will be after a load.
    graph = graph.clone();
    specialises = options.optimization_level > 0;
  });
}

/// An engine that is only needed for its results. Others hold its weights too.
Engine make_draft(engine::Blueprint blueprint, const std::shared_ptr<tune::Backend>& backend) {
  for (engine::Profile& profile : blueprint.profiles) profile.specialises = false;
  const tune::TuneOptions untimed{.may_time = false, .logger = {Severity::Error}};
  return Engine::Impl::make(std::move(blueprint), backend, untimed, true);
}

/// Calibration gives much the same ranges anywhere, so the CPU stands in for a GPU that is not there.
engine::MakeEngine observer_on(const std::shared_ptr<tune::Backend>& backend) {
  return [backend](engine::Blueprint blueprint, bool /*is_final*/) {
    return make_draft(std::move(blueprint),
                      backend->is_present() ? backend : engine::open_target({.target = "cpu"}));
  };
}

std::shared_ptr<tune::Backend> backend_for(const BuildOptions& options) {
  return engine::open_target({.target = options.target,
                              .cpu_threads = options.cpu_threads,
                              .tactic_sources = options.tactic_sources,
                              .logger = options.logger});
}

/// The other half. The target, the threads and the shapes in `options` have done their work by now.
Engine specialise(engine::Blueprint blueprint, const std::shared_ptr<tune::Backend>& backend,
                  const BuildOptions& options, Clock::time_point start) {
  take_options(blueprint, options);
  tune::TuneOptions tuning{.logger = options.logger,
                           .progress = options.progress,
                           .level = options.optimization_level,
                           .deadline = deadline_of(options, start),
                           .allow_other_devices = options.allow_device_mismatch,
                           .error_on_miss = options.error_on_timing_cache_miss};
  DiskCacheOptions on_disk = options.disk_cache;
  on_disk.timings = on_disk.timings && !options.timing_cache;
  const auto disk = engine::DiskCache::open(on_disk, tuning_conditions(*backend, options));
  if (disk && on_disk.kernels) backend->use_archive(disk);
  if (disk && on_disk.timings) tuning.timings = disk.get();
  if (options.timing_cache) tuning.timings = &TimingCache::Impl::of(*options.timing_cache);

  const bool has_budget = options.tolerance.has_value();
  Clock::time_point tuning_paused = Clock::now();
  if (blueprint.wants_quantization && !engine::quantizes_itself(blueprint)) {
    blueprint.pending = {options.quantization == Quantization::Int8 ? DataType::Int8 : DataType::Float8,
                         engine::choose_ranges(blueprint, options, observer_on(backend)),
                         options.unquantized_layers};
  } else if (blueprint.wants_quantization &&
             (!options.ranges.empty() || !options.unquantized_layers.empty() ||
              (!options.calibration.empty() && !has_budget))) {
    log(options.logger, Severity::Warning,
        "the model is quantised already, so calibration data, ranges and unquantised layers have no effect");
  }
  const auto make = [&](engine::Blueprint source, bool is_final) {
    engine::apply_quantization(source);
    if (!is_final) return make_draft(std::move(source), backend);
    // Calibration and the accuracy budget's trials are not charged to the time budget.
    if (tuning.deadline) *tuning.deadline += Clock::now() - tuning_paused;
    Engine made = Engine::Impl::make(std::move(source), backend, tuning, has_budget);
    log_tally(Engine::Impl::of(made), options);
    tuning_paused = Clock::now();
    return made;
  };
  Engine engine =
      has_budget ? engine::meet_accuracy_budget(blueprint, options, make) : make(std::move(blueprint), true);
  engine::log_precision_reasons(engine, options.logger);
  if (disk) disk->end_build(options.logger);
  return engine;
}

}  // namespace

Engine engine::compile(const ir::Graph& graph, Bindings sizes, const std::shared_ptr<tune::Backend>& backend,
                       const BuildOptions& options) {
  Blueprint blueprint;
  blueprint.profiles.push_back({graph.clone(), std::move(sizes)});
  WeightStore().adopt(blueprint.profiles.back().graph);
  return specialise(std::move(blueprint), backend, options, Clock::now());
}

Engine engine::build_on(Network network, const std::shared_ptr<tune::Backend>& backend,
                        const BuildOptions& options) {
  const Clock::time_point start = Clock::now();
  check_tuning_options(options);
  check_accuracy_options(options);
  if (options.tolerance && !backend->is_present())
    fail(ErrorKind::InvalidArgument,
         "an accuracy budget runs the model, so it needs the GPU that the engine is for");
  check_layer_names(network, options.float32_layers, "keep in float32");
  check_layer_names(network, options.unquantized_layers, "leave unquantised");
  check_quantization_options(network, options);
  return specialise(optimise(std::move(network), options), backend, options, start);
}

Engine build(const Network& network, const BuildOptions& options) {
  return reporting_lack_of_memory([&] { return build(Network(network), options); });
}

Engine build(Network&& network, const BuildOptions& options) {
  return reporting_lack_of_memory(
      [&] { return engine::build_on(std::move(network), backend_for(options), options); });
}

TensorRanges calibrate(const Network& network, const BuildOptions& options, const SampleSource& more) {
  return reporting_lack_of_memory([&] {
    const std::shared_ptr<tune::Backend> backend = backend_for(options);
    engine::check_quantization_options(network, options);
    engine::Blueprint blueprint = optimise(network, options);
    if (engine::quantizes_itself(blueprint)) return TensorRanges();
    take_options(blueprint, options);
    return engine::observe_ranges(std::move(blueprint), options, more, observer_on(backend));
  });
}

}  // namespace kiln
