#include "engine/compiled_profile.h"

#include <algorithm>
#include <unordered_set>
#include <utility>

#include "engine/bound_segment.h"
#include "engine/chain_choice.h"
#include "support/error.h"
#include "support/log.h"
#include "support/parallel.h"
#include "tune/size_limit.h"
#include "tune/weight_budget.h"

namespace kiln::engine {
namespace {

bool are_bound(const Shape& symbols, const Bindings& sizes) {
  return std::ranges::all_of(symbols,
                             [&](const Dim& symbol) { return sizes.contains(*symbol.symbol_name()); });
}

/// Visits the segments of `program` and of its regions, and says of each whether it can be reached at
/// `sizes`, as far as the guards on them tell.
void for_each_segment(const Program& program, const Bindings& sizes, bool is_reached,
                      const std::function<void(const Program&, const Segment&, bool)>& visit) {
  for (const Segment& segment : program.segments) {
    is_reached = is_reached && may_hold(segment.guards, sizes);
    visit(program, segment, is_reached);
    if (!segment.host_step) continue;
    for (const Program& region : segment.host_step->regions)
      for_each_segment(region, sizes, is_reached, visit);
  }
}

/// Without repeats, which spares the back end from writing each one's source.
std::vector<tune::Candidate> candidates_of(std::span<Layer* const> layers, const tune::Backend& backend) {
  std::vector<tune::Candidate> candidates;
  std::unordered_set<std::string> seen;
  for (const Layer* layer : layers) {
    for (tune::Candidate& candidate : layer->candidates(backend)) {
      if (!seen.insert(to_string(candidate.tactic) + fuse::to_string(*candidate.problem)).second) continue;
      candidates.push_back(std::move(candidate));
    }
  }
  return candidates;
}

/// `layers` recalls what was chosen for `chains`.
void log_choices(const tune::Choices& chains, const tune::Choices& layers, const tune::Backend& backend,
                 const tune::TuneOptions& options) {
  log(options.logger, Severity::Verbose, "Tactics: {} distinct problems, {} timed", layers.distinct,
      chains.tally.timed + layers.tally.timed);
  if (layers.without_vendor > 0) {
    log(options.logger, Severity::Info,
        "{} of {} kernels are TensorKiln's own instead of a faster library's, as cuBLASLt or cuDNN is "
        "switched off, missing or of another version",
        layers.without_vendor, layers.distinct);
  }
  const std::size_t anew = chains.distinct - chains.recalled + layers.distinct - layers.recalled;
  if (!options.may_time && anew > 0) {
    log(options.logger, Severity::Warning,
        "the engine was built for another device or release, so {} kernels were chosen anew for {} without "
        "timing; build it here for full speed",
        anew, backend.description());
  }
}

void log_sparsity(std::span<Layer* const> layers, const Logger& logger) {
  const auto count = std::ranges::count_if(layers, [](const Layer* layer) {
    return std::ranges::any_of(layer->preferred_problem().operands, &fuse::Operand::is_sparse);
  });
  if (count > 0) return log(logger, Severity::Info, "{} layers have 2:4 sparse weights", count);
  log(logger, Severity::Warning,
      "no layer can use a sparse kernel, which needs a GPU and 16-bit weights with at least two zeros in "
      "every four along the sum");
}

}  // namespace

CompiledProfile::CompiledProfile(const Profile& profile, tune::Backend& backend, const fuse::Policy& policy,
                                 tune::Decisions& decisions, const tune::TuneOptions& options, int most_lanes,
                                 bool may_shed_weights)
    : signature(profile.graph, profile.preferred_sizes),
      backend_(&backend),
      preferred_sizes_(&profile.preferred_sizes) {
  // Constant sizes pay only in generated code; the CPU's kernels are compiled already.
  const bool specialises = profile.specialises && backend.is_gpu();
  fuse::Schedule schedule = fuse::schedule(profile.graph, policy);
  const tune::Choices chains = choose_chains(schedule, policy.most_links, profile.preferred_sizes,
                                             specialises, backend, decisions, options);
  program = make_program(std::move(schedule), backend, most_lanes, steps);
  log(options.logger, Severity::Verbose, "Fusion: {} layers", steps.size());

  const tune::Choices layers = choose_tactics(specialises, decisions, options);
  log_choices(chains, layers, backend, options);
  if (policy.uses_sparsity && options.may_time) log_sparsity(layers_, options.logger);
  tally = chains.tally;
  tally += layers.tally;
  if (may_shed_weights) shed_weights.allow(program);
  make_kernels(options);
  log_memory(options);
}

void CompiledProfile::log_memory(const tune::TuneOptions& options) const {
  const bool checks_scratch = options.may_time && options.scratch_limit;
  if (!checks_scratch && !options.logger.accepts(Severity::Verbose)) return;
  // No memory can be planned for those sizes, yet the engine serves smaller ones.
  if (std::ranges::any_of(layers_, [&](const Layer* layer) {
        return tune::is_beyond_memory(layer->problem(), *preferred_sizes_);
      }))
    return;
  const MemoryUse use = memory_use();
  if (checks_scratch && use.scratch > *options.scratch_limit) {
    log(options.logger, Severity::Warning,
        "the engine needs {} of scratch memory, as some layers have no kernel within the workspace "
        "limit of {}",
        format_bytes(use.scratch), format_bytes(*options.scratch_limit));
  }
  log(options.logger, Severity::Verbose, "Memory: {} of weights, {} of activations, {} of scratch",
      format_bytes(use.weights), format_bytes(use.activations), format_bytes(use.scratch));
}

tune::Choices CompiledProfile::choose_tactics(bool specialises, tune::Decisions& decisions,
                                              const tune::TuneOptions& options) {
  // No size that depends on data is known to be legal, so this one only ranks shortlists.
  constexpr std::int64_t kNominalSize = 64;
  const Bindings& preferred = *preferred_sizes_;
  Bindings sizes = preferred;
  std::vector<tune::Task> tasks;
  for_each_segment(program, preferred, true, [&](auto&, const Segment& segment, bool is_reached) {
    for (const auto& each : segment.layers) {
      auto* layer = dynamic_cast<Layer*>(each.get());
      if (layer == nullptr) continue;
      const bool can_run = is_reached && are_bound(layer->symbols(), preferred) && layer->has_work(preferred);
      if (can_run && specialises) layer->specialise(preferred);
      for (const Dim& symbol : layer->symbols()) {
        sizes.emplace(*symbol.symbol_name(),
                      std::clamp(kNominalSize, symbol.bounds().min, symbol.bounds().max));
      }
      tasks.push_back({layer->name(), &layer->preferred_problem(), layer->constants(), can_run});
      layer->limit_scratch(options.scratch_limit);
      layers_.push_back(layer);
    }
  });

  tune::Choices choices = tune::choose_tactics(*backend_, tasks, sizes, decisions, options);
  const std::size_t replaced = tune::bound_weight_growth(*backend_, tasks, sizes, choices.decisions,
                                                         tune::weight_growth_budget(tasks));
  if (replaced > 0) {
    log(options.logger, Severity::Verbose,
        "{} layers go without their fastest tactic, which enlarges the weights", replaced);
  }
  for (std::size_t i = 0; i < layers_.size(); ++i)
    layers_[i]->set_tactics(*backend_, choices.decisions[i], sizes);
  return choices;
}

void CompiledProfile::make_kernels(const tune::TuneOptions& options) {
  const auto report = [&](std::string_view phase, std::size_t done, std::size_t total) {
    if (options.progress) options.progress({phase, done, total});
  };
  backend_->precompile(candidates_of(layers_, *backend_), [&](std::size_t done, std::size_t total) {
    report("Compiling kernels", done, total);
  });

  std::vector<std::vector<std::string>> warnings(layers_.size());
  parallel_for(
      layers_.size(),
      [&](std::size_t i) {
        warnings[i] = layers_[i]->instantiate(*backend_);
        shed_weights.shed(*layers_[i]);
      },
      [&](std::size_t done) { report("Packing weights", done, layers_.size()); });
  for (std::size_t i = 0; i < layers_.size(); ++i) {
    for (const std::string& warning : warnings[i]) log(options.logger, Severity::Warning, "{}", warning);
    steps[layers_[i]->number()].tactic = to_string(layers_[i]->tactic());
  }
}

std::size_t CompiledProfile::weight_bytes() const {
  std::size_t bytes = 0;
  for (const Layer* layer : layers_) bytes += layer->weight_bytes();
  return bytes;
}

MemoryUse CompiledProfile::memory_use(const Bindings& sizes) const {
  MemoryUse use{.weights = weight_bytes()};
  std::map<std::pair<const Program*, std::size_t>, std::size_t> slots;
  for_each_segment(program, sizes, true, [&](const Program& owner, const Segment& segment, bool is_reached) {
    if (!is_reached || !are_bound(segment.symbols, sizes)) return;
    PluginKernels plugins;
    const BoundSegment bound(owner, segment, *backend_, sizes, plugins);
    use.activations = std::max(use.activations, bound.temporary_bytes());
    use.scratch = std::max(use.scratch, bound.scratch_bytes());
    for (const auto& creation : bound.creations()) {
      const Buffer& buffer = owner.buffers[creation.buffer];
      if (buffer.home != Buffer::Home::Slot) continue;
      std::size_t& bytes = slots[{&owner, buffer.index}];
      bytes = std::max(bytes, creation.bytes);
    }
  });
  for (const auto& [slot, bytes] : slots) use.activations += bytes;
  return use;
}

tune::CodeCache CompiledProfile::code() const {
  return backend_->export_code(candidates_of(layers_, *backend_));
}

}  // namespace kiln::engine
