#pragma once

#include <map>
#include <string>

#include "ir/graph.h"
#include "kiln/build.h"
#include "kiln/network.h"

namespace kiln::network {

struct Lowered {
  /// Has the network's inputs and outputs, in order and by name.
  ir::Graph graph;
  /// The `opt` size of each symbol of the inputs that a range covers. The other symbols have no bounds.
  Bindings preferred_sizes;
};

/// Constants with recipes, by name.
using Weights = std::map<std::string, ir::Constant>;

/// Refuses a network with more layers or levels of subgraphs than the limits allow.
void check_size(const Network& network);

/// Lowers a network to primitives. A range's bounds become those of its symbols, so a fixed size becomes a
/// constant. A lower bound may rise past sizes that the model rejects. Unsupported operators are all named in
/// one error, and a range that does not fit its input, or names none, is an InvalidArgument error.
/// The `weights` stand in for the network's constants of those names.
Lowered lower(const Network& network, const std::map<std::string, ShapeRange>& shapes,
              const Weights& weights = {});

}  // namespace kiln::network
