#pragma once

#include "ir/graph.h"

namespace kiln::passes {

/// Sets the smaller two of each four constant weights to zero, in every product whose shape suits 2:4
/// sparsity.
void prune_weights(ir::Graph& graph);

}  // namespace kiln::passes
