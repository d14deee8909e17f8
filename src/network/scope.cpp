#include "network/scope.h"

#include <algorithm>

#include "ir/evaluate.h"
#include "ir/symbolic_contents.h"
#include "network/order.h"
#include "ops/table.h"
#include "plugin/lower.h"
#include "plugin/registry.h"
#include "support/limits.h"

namespace kiln::network {
namespace {

using ops::Emitter;
using ops::Expr;
using ops::Item;
using ops::Items;
using ops::NamedItems;

// Null for a layer that needs a plugin.
const ops::Operator* operator_of(const Layer& layer) {
  return layer.plugin ? nullptr : ops::find_operator(layer.domain, layer.op);
}

// The names of the layers that use each operator, or attribute of one, that the table lacks.
using Missing = std::map<std::string, std::vector<std::string>>;

void find_missing(std::span<const Layer* const> layers, Missing& missing) {
  for (const Layer* layer : layers) {
    const std::string op =
        layer->domain.empty() ? layer->op : kiln::format("{}.{}", layer->domain, layer->op);
    if (const ops::Operator* row = operator_of(*layer)) {
      for (const auto& [name, attribute] : layer->attributes) {
        if (!row->accepts(name))
          missing[kiln::format("{} with the attribute '{}'", op, name)].push_back(layer->name);
      }
    } else if (!layer->plugin && !plugin::is_registered(layer->op)) {
      missing[op].push_back(layer->name);
    }
    for (const Network* subgraph : subgraphs_of(*layer)) find_missing(execution_order(*subgraph), missing);
  }
}

// Later layers may need the elements of what was computed from a few constants, as a size or a setting.
void fold_small_constants(Emitter& emitter, const Items& inputs, Items& outputs) {
  const auto is_small = [](Expr x) { return ir::is_list_sized(x.shape()); };
  const auto is_constant = [](Expr x) { return ir::known_constant(x.value()) != nullptr; };
  const auto is_foldable = [&](const Item& input) {
    return input.is_empty() || (input.tensor && is_constant(input.tensor) && is_small(input.tensor));
  };
  if (!std::ranges::all_of(inputs, is_foldable)) return;
  for (Item& output : outputs) {
    if (!output.tensor || !is_small(output.tensor) || is_constant(output.tensor)) continue;
    if (auto value = ir::evaluate_constant(output.tensor.value()))
      output.tensor = emitter.constant(*std::move(value));
  }
}

}  // namespace

void check_operators(std::span<const Layer* const> layers) {
  constexpr std::size_t kMostNamedLayers = 5;
  Missing missing;
  find_missing(layers, missing);
  if (missing.empty()) return;
  std::vector<std::string> entries;
  for (const auto& [op, users] : missing) {
    const auto named = std::span(users).first(std::min(users.size(), kMostNamedLayers));
    const std::size_t others = users.size() - named.size();
    entries.push_back(kiln::format("{} (node{} '{}'{})", op, users.size() > 1 ? "s" : "", join(named, "', '"),
                                   others > 0 ? kiln::format(" and {} more", others) : ""));
  }
  fail(ErrorKind::Unsupported, "the model uses unsupported operators: {}", join(entries, "; "));
}

Scope::Scope(const Network& network, Emitter& emitter, const NamedItems& captures, const Weights& weights,
             std::int64_t& layer_count)
    : network_(network),
      emitter_(emitter),
      captures_(captures),
      weights_(weights),
      layer_count_(layer_count) {}

Items Scope::lower_all(const Items& inputs) {
  limits::kNodes.check(layer_count_ += std::max<std::int64_t>(std::ssize(network_.layers()), 1));
  for (std::size_t i = 0; i < inputs.size(); ++i) define(network_.inputs()[i].name, inputs[i]);
  const std::vector<std::string> outer_sources = emitter_.builder().sources();
  for (const Layer* layer : execution_order(network_)) lower_layer(*layer);
  emitter_.builder().set_sources(outer_sources);
  Items outputs;
  for (const Network::Output& output : network_.outputs()) outputs.push_back(find(output.tensor));
  return outputs;
}

void Scope::lower_layer(const Layer& layer) {
  emitter_.builder().set_sources({layer.name});
  blaming(layer.name, [&] { lower_operator(layer); });
}

const Item* Scope::try_to_find(std::string_view name) {
  if (const auto own = items_.find(name); own != items_.end()) return &own->second;
  if (const auto constant = network_.constants().find(name); constant != network_.constants().end()) {
    if (const auto weight = weights_.find(constant->first); weight != weights_.end())
      return &define(constant->first, emitter_.add(weight->second, {}));
    return &define(constant->first, emitter_.constant(constant->second));
  }
  const auto outer = captures_.find(name);
  return outer != captures_.end() ? &outer->second : nullptr;
}

const Item& Scope::find(std::string_view name) {
  const Item* item = try_to_find(name);
  if (item == nullptr) ops::invalid("the tensor '{}' is not defined", name);
  return *item;
}

const Item& Scope::define(const std::string& name, Item item) {
  if (item.tensor && item.tensor.value()->name.empty()) item.tensor.value()->name = name;
  if (const auto given = network_.narrow_types().find(name); given != network_.narrow_types().end()) {
    item.narrow = ops::find_narrow_type(given->second);
    if (item.narrow == nullptr || !item.tensor || item.tensor.type() != DataType::UInt8)
      ops::invalid("the tensor '{}' cannot hold codes of the type '{}'", name, given->second);
  }
  return items_[name] = std::move(item);
}

void Scope::lower_operator(const Layer& layer) {
  const ops::Operator* row = operator_of(layer);
  Items inputs;
  for (const std::string& name : layer.inputs) {
    if (row != nullptr && !name.empty() && std::ssize(inputs) >= row->most_inputs) {
      ops::unsupported("{} takes at most {} inputs, but has {}", layer.op, row->most_inputs,
                       layer.inputs.size());
    }
    inputs.push_back(name.empty() ? Item() : find(name));
  }
  NamedItems captures;
  for (const std::string_view name : layer.captured_names()) captures.emplace(name, find(name));

  const auto lower_subgraph = [this](const Network& body, Emitter& emitter, const Items& arguments,
                                     const NamedItems& around) {
    return Scope(body, emitter, around, {}, layer_count_).lower_all(arguments);
  };
  const ops::Call call(layer, emitter_, inputs, std::move(captures), lower_subgraph);
  Items outputs = row != nullptr ? row->lower(call) : plugin::lower(layer, call);
  limits::kPrimitives.check(static_cast<std::int64_t>(emitter_.builder().graph().node_count()));
  fold_small_constants(emitter_, inputs, outputs);
  for (std::size_t i = 0; i < layer.outputs.size(); ++i) {
    if (layer.outputs[i].empty()) continue;
    if (i >= outputs.size())
      ops::unsupported("{} cannot give output {}, '{}'", layer.op, i, layer.outputs[i]);
    define(layer.outputs[i], std::move(outputs[i]));
  }
}

}  // namespace kiln::network
