#pragma once

#include <map>
#include <string>

#include "ir/graph.h"

namespace kiln::passes {

/// For an optimised graph, by each softmax between two products: why they are no Attention.
std::map<const ir::Node*, std::string> explain_split_attention(const ir::Graph& graph);

}  // namespace kiln::passes
