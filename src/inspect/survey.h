#pragma once

// The steps and tensors of an engine, regions included, as one inference finds them.

#include <cstddef>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "inspect/runner.h"
#include "inspect/workload.h"

namespace kiln::inspect {

struct Survey {
  struct Tensor {
    std::string name;
    /// At its largest, or with symbols if its size never became known.
    ir::TensorType type;
    std::size_t bytes = 0;
    /// "input", "output", "constant", "arena", "slot", or "region" for what enters or leaves one.
    std::string_view home;
  };

  struct Use {
    std::size_t tensor = 0;
    /// See access_to.
    std::string_view access = "dense";
  };

  struct Step {
    std::string tactic;
    std::string_view layout;
    std::vector<Use> reads;
    /// For an If or a Loop, also the inputs of its regions.
    std::vector<Use> writes;
    /// The If or Loop that it is in.
    std::optional<std::size_t> parent;
    std::optional<Arithmetic> arithmetic;
    std::size_t launches = 0;
    /// Of all its launches together; nothing is known of a plugin's.
    double operations = 0;
    double bytes = 0;
  };

  /// Memory that is in use from one step to another, both included.
  struct Block {
    /// Nothing for the scratch of a step.
    std::optional<std::size_t> tensor;
    /// Slots are drawn as if they followed the arena.
    std::size_t offset = 0;
    std::size_t bytes = 0;
    std::size_t first_step = 0;
    std::size_t last_step = 0;
  };

  std::vector<Tensor> tensors;
  /// As Engine::layers.
  std::vector<Step> steps;
  std::vector<Block> blocks;
};

/// Runs one inference. With no runner it takes the tuned shapes, as far as no data decides what runs.
Survey survey(const Engine& engine, int profile, Runner* runner);

}  // namespace kiln::inspect
