#include "passes/prune.h"

#include <algorithm>

#include "ir/builder.h"
#include "ir/sparsity.h"

namespace kiln::passes {

void prune_weights(ir::Graph& graph, const std::set<std::string>& layers) {
  // No sparse kernel takes fewer channels.
  constexpr std::int64_t kFewestChannels = 16;
  for (ir::Node* node : graph.nodes()) {
    for (ir::Graph& region : node->regions()) prune_weights(region, layers);
    if (std::ranges::none_of(node->sources, [&](const std::string& name) { return layers.contains(name); }))
      continue;
    const std::optional<std::int64_t> stride = ir::depth_stride(*node);
    const Tensor* weights = stride ? ir::known_constant(node->operand(1)) : nullptr;
    if (weights == nullptr || provably_less(node->operand(0)->shape().back(), kFewestChannels)) continue;
    graph.set_operand(node, 1,
                      ir::Builder(graph, node).constant(ir::pruned_to_two_of_four(*weights, *stride)));
  }
  graph.erase_dead_nodes();
}

}  // namespace kiln::passes
