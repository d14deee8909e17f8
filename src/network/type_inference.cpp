#include "kiln/type_inference.h"

#include <unordered_set>

#include "ir/symbolic_contents.h"
#include "network/inputs.h"
#include "network/order.h"
#include "network/scope.h"
#include "ops/sizes.h"
#include "ops/table.h"
#include "plugin/registry.h"

namespace kiln {

struct TypeInference::State {
  ops::Expr find(std::string_view name) {
    const ops::Item* item = scope.try_to_find(name);
    return item != nullptr ? item->tensor : ops::Expr();
  }

  void define(const std::string& name, ops::Expr value, std::string_view narrow_type) {
    network.narrow_types().erase(name);
    if (!narrow_type.empty()) network.narrow_types().emplace(name, narrow_type);
    scope.define(name, value);
    network.narrow_types().erase(name);
  }

  void add_inputs(const Network& owner, const InputShapes& shapes) {
    network::InputTypes inputs = network::resolve_inputs(owner, shapes);
    symbols.insert(symbols.end(), inputs.symbols.begin(), inputs.symbols.end());
    for (const auto& [symbol, size] : inputs.preferred_sizes) preferred_sizes[symbol] = size;
    for (std::size_t i = 0; i < inputs.types.size(); ++i) {
      const std::string& name = owner.inputs()[i].name;
      const auto narrow = owner.narrow_types().find(name);
      define(name, {emitter, graph.add_input(name, inputs.types[i])},
             narrow != owner.narrow_types().end() ? narrow->second : "");
    }
  }

  /// Only its constants and narrow types are used.
  Network network;
  ir::Graph graph;
  std::vector<std::string> symbols;
  Bindings preferred_sizes;
  ops::Emitter emitter{graph, symbols};
  const ops::NamedItems no_captures;
  const network::Weights no_weights;
  std::int64_t layer_count = 0;
  network::Scope scope{network, emitter, no_captures, no_weights, layer_count};
};

bool supports_operator(std::string_view op, std::string_view domain) {
  return ops::find_operator(domain, op) != nullptr || plugin::is_registered(op);
}

std::vector<const Layer*> needed_layers(const Network& network) {
  network::check_size(network);
  return network::execution_order(network);
}

TypeInference::TypeInference() : state_(std::make_unique<State>()) {}

TypeInference::TypeInference(const Network& network, const InputShapes& shapes) : TypeInference() {
  const std::vector<const Layer*> layers = needed_layers(network);
  network::check_operators(layers);
  state_->add_inputs(network, shapes);
  state_->network.constants() = network.constants();
  state_->network.narrow_types() = network.narrow_types();
  for (const Layer* layer : layers) state_->scope.lower_layer(*layer);
}

TypeInference::TypeInference(TypeInference&&) noexcept = default;
TypeInference& TypeInference::operator=(TypeInference&&) noexcept = default;
TypeInference::~TypeInference() = default;

void TypeInference::add_input(const Network::Input& input, const std::optional<ShapeRange>& range,
                              std::string_view narrow_type) {
  Network owner;
  owner.inputs().push_back(input);
  if (!narrow_type.empty()) owner.narrow_types().emplace(input.name, narrow_type);
  state_->add_inputs(owner, range ? InputShapes{{input.name, *range}} : InputShapes());
}

void TypeInference::add_constant(const std::string& name, const Tensor& value, std::string_view narrow_type) {
  state_->define(name, state_->emitter.constant(value), narrow_type);
}

void TypeInference::add_layer(const Layer& layer) {
  for (const Network* subgraph : network::subgraphs_of(layer)) network::check_size(*subgraph);
  network::check_operators(std::array{&layer});
  state_->layer_count = 0;
  state_->scope.lower_layer(layer);
}

std::optional<TensorInfo> TypeInference::describe(std::string_view name) const {
  const ops::Expr tensor = state_->find(name);
  if (!tensor) return std::nullopt;
  TensorInfo info{.name = std::string(name), .type = tensor.type()};
  for (const Dim& dim : tensor.shape()) {
    const Bounds bounds = dim.bounds();
    info.shape.push_back(dim.is_constant() ? dim.constant() : -1);
    info.min.push_back(std::max<std::int64_t>(bounds.min, 0));
    info.opt.push_back(dim.try_evaluate(state_->preferred_sizes).value_or(-1));
    info.max.push_back(bounds.max == Bounds::kHighest ? -1 : bounds.max);
  }
  return info;
}

std::string TypeInference::narrow_type(std::string_view name) const {
  const ops::Item* item = state_->scope.try_to_find(name);
  return item != nullptr && item->narrow != nullptr ? std::string(item->narrow->name) : "";
}

std::optional<Extents> TypeInference::integers(std::string_view name) const {
  const ops::Expr tensor = state_->find(name);
  const std::optional<Shape> values = tensor ? ops::known_sizes(tensor) : std::nullopt;
  return values && is_static(*values) ? std::optional(evaluate(*values, {})) : std::nullopt;
}

bool TypeInference::decides_sizes(std::string_view name) const {
  const ops::Expr tensor = state_->find(name);
  if (!tensor || !is_integer(tensor.type()) || !ir::is_list_sized(tensor.shape())) return false;
  std::vector<const ir::Value*> pending = {tensor.value()};
  std::unordered_set<const ir::Node*> seen;
  while (!pending.empty()) {
    const ir::Value* value = pending.back();
    pending.pop_back();
    for (const ir::Node* user : value->users()) {
      if (user->as<ir::ToDims>() != nullptr) return true;
      // What has several results, such as a count of true elements, takes its sizes from data.
      if (user->result_count() == 1 && ir::is_list_sized(user->result()->shape()) && seen.insert(user).second)
        pending.push_back(user->result());
    }
  }
  return false;
}

}  // namespace kiln
