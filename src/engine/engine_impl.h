#pragma once

#include <deque>
#include <functional>
#include <memory>
#include <vector>

#include "engine/blueprint.h"
#include "engine/compiled_profile.h"
#include "engine/container.h"
#include "kiln/engine.h"
#include "tune/tuner.h"

namespace kiln {

class __attribute__((visibility("hidden"))) Engine::Impl {
 public:
  /// The half of a build that depends on the device, which is also the whole of a load. Without
  /// `shares_weights`, nothing else may hold the weights of `source`.
  static Engine make(engine::Blueprint source, std::shared_ptr<tune::Backend> device,
                     const tune::TuneOptions& options, bool shares_weights = false);
  static const Impl& of(const Engine& engine) { return *engine.impl_; }

  /// Checks `index`.
  const engine::CompiledProfile& profile(int index) const;
  /// Throws if it lacks its device or its weights.
  void require_runnable() const;
  /// The blueprint's code, and that of every kernel that the engine may need on this device.
  tune::CodeCache code() const;
  /// As write_engine.
  void write(const SaveOptions& options,
             const std::function<void(std::span<const engine::Bytes>)>& sink) const;

  /// First, so that it outlives the kernels.
  std::shared_ptr<tune::Backend> backend;
  engine::Blueprint blueprint;

 private:
  Impl(engine::Blueprint source, std::shared_ptr<tune::Backend> device, tune::TuneOptions options,
       bool shares_weights);

  std::deque<engine::CompiledProfile> profiles_;
};

namespace engine {

/// A build, on an open device.
Engine build_on(Network network, const std::shared_ptr<tune::Backend>& backend, const BuildOptions& options);
/// The same from an optimised graph, with the sizes given to tune for. Others are guessed.
Engine compile(const ir::Graph& graph, Bindings sizes, const std::shared_ptr<tune::Backend>& backend,
               const BuildOptions& options);

/// A load, on an open device.
Engine restore(Blueprint blueprint, std::shared_ptr<tune::Backend> backend, const Logger& logger);

Context make_context(std::shared_ptr<const Engine::Impl> engine, int profile);

}  // namespace engine
}  // namespace kiln
