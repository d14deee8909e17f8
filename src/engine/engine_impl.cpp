#include "engine/engine_impl.h"

#include <algorithm>
#include <utility>

#include "engine/engine_file.h"
#include "engine/lanes.h"
#include "support/error.h"
#include "support/log.h"

namespace kiln {

Engine Engine::Impl::make(engine::Blueprint source, std::shared_ptr<tune::Backend> device,
                          const tune::TuneOptions& options, bool shares_weights) {
  return Engine(
      std::shared_ptr<const Impl>(new Impl(std::move(source), std::move(device), options, shares_weights)));
}

Engine::Impl::Impl(engine::Blueprint source, std::shared_ptr<tune::Backend> device, tune::TuneOptions options,
                   bool shares_weights)
    : backend(std::move(device)), blueprint(std::move(source)) {
  options.scratch_limit = blueprint.workspace_limit;
  backend->import_code(blueprint.code);
  // The user of a quantised engine has not asked for the 16-bit floats that go with it.
  fuse::Policy policy =
      backend->policy(blueprint.precision, blueprint.allow_tf32,
                      blueprint.wants_quantization ? Logger{Severity::Error} : options.logger);
  policy.uses_sparsity = blueprint.uses_sparsity;
  policy.float32_layers = blueprint.float32_layers;
  const bool may_shed_weights = !shares_weights && blueprint.profiles.size() == 1 && !blueprint.origin;
  const int most_side_lanes = backend->overlaps_streams() ? engine::kMostLanes - 1 : 0;
  const int most_lanes =
      1 + std::clamp(blueprint.max_aux_streams.value_or(most_side_lanes), 0, most_side_lanes);
  for (const engine::Profile& each : blueprint.profiles) {
    if (blueprint.profiles.size() > 1) log(options.logger, Severity::Verbose, "Profile {}", profiles_.size());
    profiles_.emplace_back(each, *backend, policy, blueprint.decisions, options, most_lanes,
                           may_shed_weights);
  }
}

const engine::CompiledProfile& Engine::Impl::profile(int index) const {
  if (index < 0 || index >= std::ssize(profiles_)) {
    fail(ErrorKind::InvalidArgument, "the engine has no profile {}; it has {}, counted from 0", index,
         profiles_.size());
  }
  return profiles_[index];
}

void Engine::Impl::require_runnable() const {
  if (!backend->is_present()) {
    fail(ErrorKind::Device,
         "the engine cannot run, as it was only compiled for {}; save it, and load it with the target cuda "
         "or cpu",
         backend->description());
  }
  if (blueprint.lacks_weights)
    fail(ErrorKind::InvalidArgument,
         "the engine was saved without its weights, so it must be refitted first");
}

tune::CodeCache Engine::Impl::code() const {
  tune::CodeCache code;
  for (const engine::CompiledProfile& each : profiles_) code.merge(each.code());
  code.insert(blueprint.code.begin(), blueprint.code.end());
  return code;
}

void Engine::Impl::write(const SaveOptions& options,
                         const std::function<void(std::span<const engine::Bytes>)>& sink) const {
  engine::write_engine(blueprint, code(), options, sink,
                       [&](engine::Bytes bytes) { return profiles_.front().shed_weights.restored(bytes); });
}

}  // namespace kiln
