#include "network/lower.h"

#include <algorithm>
#include <set>

#include "network/inputs.h"
#include "network/order.h"
#include "network/scope.h"
#include "support/limits.h"

namespace kiln::network {
namespace {

using ops::Emitter;
using ops::Expr;
using ops::Items;

// Layers may share a subgraph, so the count may be far more than the network holds.
void count_layers(const Network& network, int depth, std::int64_t& layer_count) {
  limits::kNesting.check(depth);
  limits::kNodes.check(layer_count += std::ssize(network.layers()));
  for (const Layer& layer : network.layers()) {
    for (const Network* subgraph : subgraphs_of(layer)) count_layers(*subgraph, depth + 1, layer_count);
  }
}

void check_exchanged_type(std::string_view name, DataType type) {
  if (type == DataType::Float8)
    ops::unsupported("'{}' cannot be {}: an input or output holds 8-bit floats as uint8 codes", name, type);
}

Lowered lower_for(const Network& network, InputTypes resolved, const Weights& weights) {
  Lowered lowered{{}, std::move(resolved.preferred_sizes)};
  Emitter emitter(lowered.graph, resolved.symbols);
  Items inputs;
  for (const Network::Input& input : network.inputs()) {
    ir::Value* value = lowered.graph.add_input(input.name, resolved.types[inputs.size()]);
    check_exchanged_type(input.name, value->element());
    inputs.emplace_back(Expr(emitter, value));
  }

  std::int64_t layer_count = 0;
  const Items outputs = Scope(network, emitter, {}, weights, layer_count).lower_all(inputs);
  std::set<std::string_view> names;
  for (std::size_t i = 0; i < outputs.size(); ++i) {
    const std::string& name = network.outputs()[i].name;
    if (!outputs[i].tensor)
      ops::unsupported("the output '{}' is a sequence or an optional, not a tensor", name);
    check_exchanged_type(name, outputs[i].tensor.type());
    if (!names.insert(name).second) ops::invalid("two outputs are named '{}'", name);
    lowered.graph.add_output(name, outputs[i].tensor.value());
  }
  lowered.graph.erase_dead_nodes();
  return lowered;
}

std::int64_t unproven_equalities(const ir::Graph& graph) {
  return std::ranges::count(graph.guards(), ir::Guard::Relation::Zero, &ir::Guard::relation);
}

}  // namespace

void check_size(const Network& network) {
  std::int64_t layer_count = 0;
  count_layers(network, 0, layer_count);
}

Lowered lower(const Network& network, const std::map<std::string, ShapeRange>& shapes,
              const Weights& weights) {
  if (network.outputs().empty()) fail(ErrorKind::InvalidModel, "the network has no outputs");
  check_size(network);
  check_operators(execution_order(network));
  InputTypes inputs = resolve_inputs(network, shapes);
  Lowered lowered = lower_for(network, inputs, weights);
  // An exporter's formula for a size may differ from ours only at sizes that the model rejects anyway, as
  // when it divides `height - 1`. Sizes that are not provably equal cost copies.
  if (unproven_equalities(lowered.graph) == 0 || !exclude_rejected_sizes(inputs, lowered.graph))
    return lowered;
  Lowered narrowed = lower_for(network, std::move(inputs), weights);
  const bool proves_more = unproven_equalities(narrowed.graph) < unproven_equalities(lowered.graph);
  return std::move(proves_more ? narrowed : lowered);
}

}  // namespace kiln::network
