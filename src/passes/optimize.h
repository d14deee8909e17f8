#pragma once

#include <cstddef>
#include <functional>
#include <limits>
#include <map>
#include <string>

#include "ir/graph.h"
#include "ir/recipes.h"
#include "kiln/logger.h"

namespace kiln::passes {

/// By the name of a layer: why it is not quantised, or not fused.
using Reasons = std::map<std::string, std::string, std::less<>>;

struct OptimizeOptions {
  /// Stops after this many rewrites, for bisecting a wrong one.
  std::size_t rewrite_limit = std::numeric_limits<std::size_t>::max();
  /// Gets the layer count after each pass, as verbose messages.
  Logger logger;
  /// Needed if constants have recipes, and gets those of the constants that are folded from them.
  ir::Recipes* recipes = nullptr;
  /// Gets an entry for each product that cannot use the codes which the model dequantises for it.
  Reasons* reasons = nullptr;
};

/// Every rewrite that holds for any target. The result is what an engine file stores.
void optimize(ir::Graph& graph, const OptimizeOptions& options = {});

}  // namespace kiln::passes
