#pragma once

#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "ir/graph.h"
#include "kiln/build.h"
#include "passes/quantize.h"
#include "tune/backend.h"
#include "tune/decisions.h"

namespace kiln::engine {

/// A graph that is cloned when it is copied. The clones share the elements of their constants.
struct CopyableGraph : ir::Graph {
  CopyableGraph(ir::Graph graph = {}) : ir::Graph(std::move(graph)) {}
  CopyableGraph(const CopyableGraph& other) : ir::Graph(other.clone()) {}
  CopyableGraph(CopyableGraph&&) noexcept = default;
  CopyableGraph& operator=(CopyableGraph&&) noexcept = default;
};

/// The network as it was optimised for one set of input shapes.
struct Profile {
  /// The bounds of its input symbols are the accepted sizes.
  CopyableGraph graph;
  /// The size to tune for, given or guessed, of each symbol of the inputs.
  Bindings preferred_sizes;
  /// Whether a GPU also gets kernels that are compiled for just those sizes.
  bool specialises = true;
};

/// What a refit needs to know of the network.
struct Origin {
  /// See ir::Recipes::finish.
  CopyableGraph recipes;
  /// See network::outline_of.
  std::map<std::string, std::string> outline;
};

/// What an engine is made from, and what its file holds.
struct Blueprint {
  // ---- The same for every device

  /// At least one.
  std::vector<Profile> profiles;
  Precision precision = Precision::Float32;
  bool allow_tf32 = true;
  std::set<std::string> float32_layers;
  bool uses_sparsity = false;
  /// Only during a build: what is still to be done to the graphs.
  std::optional<passes::QuantizeOptions> pending;
  bool wants_quantization = false;
  passes::Reasons unquantized_reasons;
  std::optional<std::size_t> workspace_limit;
  std::optional<int> max_aux_streams;
  Metadata metadata;
  /// Only in a refittable engine.
  std::optional<Origin> origin;
  /// The weights that a refit may replace are all zeros.
  bool lacks_weights = false;

  // ---- Caches, any entry of which may be missing

  tune::Decisions decisions;
  tune::CodeCache code;
};

/// The same network with no rounding but float32's.
inline Blueprint in_float32(Blueprint blueprint) {
  blueprint.precision = Precision::Float32;
  blueprint.allow_tf32 = false;
  blueprint.pending.reset();
  return blueprint;
}

}  // namespace kiln::engine
