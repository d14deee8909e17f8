#pragma once

#include "run/engine_state.h"

struct nvinfer1::IRefitter::State {
  struct Replacement {
    /// In the shape and the type of the engine's.
    kiln::Tensor value;
    TensorLocation location = TensorLocation::kHOST;
  };

  struct Role {
    std::string layer;
    WeightsRole role{};
    std::string weights;
  };

  State(std::shared_ptr<ICudaEngine::State> owner, ILogger& logger);

  const kiln::Tensor& prototype(const char* name) const;
  bool is_missing(const std::string& name) const {
    return engine->native().lacks_weights() && !given.contains(name);
  }

  const std::shared_ptr<ICudaEngine::State> engine;
  Log log;
  /// Only their names, types and shapes are of use.
  kiln::TensorMap prototypes;
  std::vector<Role> roles;
  std::map<std::string, Replacement> given;
};
