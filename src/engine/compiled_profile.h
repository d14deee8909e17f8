#pragma once

#include <span>
#include <vector>

#include "engine/blueprint.h"
#include "engine/program.h"
#include "engine/shed_weights.h"
#include "engine/signature.h"
#include "kiln/engine.h"
#include "tune/tuner.h"

namespace kiln::engine {

/// The kernels of one optimisation profile on one device. The profile and the back end must outlive it.
class CompiledProfile {
 public:
  /// Adds the tactics that it chooses to `decisions`.
  CompiledProfile(const Profile& profile, tune::Backend& backend, const fuse::Policy& policy,
                  tune::Decisions& decisions, const tune::TuneOptions& options, int most_lanes,
                  bool may_shed_weights);

  std::size_t weight_bytes() const;
  MemoryUse memory_use() const { return memory_use(*preferred_sizes_); }
  MemoryUse memory_use(const Bindings& sizes) const;
  /// The code of every kernel that it may need.
  tune::CodeCache code() const;
  /// Every fused layer of `program`, regions included.
  std::span<const Layer* const> layers() const { return layers_; }

  Signature signature;
  /// As Engine::layers, without the reasons that `explained_steps` adds.
  std::vector<LayerInfo> steps;
  Program program;
  tune::Tally tally;
  ShedWeights shed_weights;

 private:
  tune::Choices choose_tactics(bool specialises, tune::Decisions& decisions,
                               const tune::TuneOptions& options);
  void make_kernels(const tune::TuneOptions& options);
  void log_memory(const tune::TuneOptions& options) const;

  tune::Backend* backend_;
  const Bindings* preferred_sizes_;
  std::vector<Layer*> layers_;
};

}  // namespace kiln::engine
