#pragma once

#include <set>
#include <string>

#include "ir/graph.h"

namespace kiln::passes {

/// Sets the smaller two of each four constant weights to zero, in those products of `layers` whose shape
/// suits 2:4 sparsity.
void prune_weights(ir::Graph& graph, const std::set<std::string>& layers);

}  // namespace kiln::passes
