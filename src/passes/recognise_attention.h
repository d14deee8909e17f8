#pragma once

#include "passes/optimize.h"

namespace kiln::passes {

/// For an optimised graph, by the layer of each softmax between two products: why they are no Attention.
Reasons explain_split_attention(const ir::Graph& graph);

}  // namespace kiln::passes
