#include "network/order.h"

#include <algorithm>
#include <unordered_map>

#include "support/error.h"

namespace kiln {
namespace network {
namespace {

// The layer that writes each tensor; null for an input or a constant.
using Definitions = std::unordered_map<std::string_view, const Layer*>;

Definitions definitions_of(const Network& network) {
  Definitions definitions;
  const auto define = [&](const std::string& name, const Layer* layer) {
    if (name.empty() || definitions.emplace(name, layer).second) return;
    throw Error(ErrorKind::InvalidModel, kiln::format("the tensor '{}' is defined twice", name),
                layer != nullptr ? layer->name : "");
  };
  for (const Network::Input& input : network.inputs()) define(input.name, nullptr);
  for (const auto& [name, value] : network.constants()) define(name, nullptr);
  for (const Layer& layer : network.layers()) {
    for (const std::string& name : layer.outputs) define(name, &layer);
  }
  return definitions;
}

std::set<std::string_view> names_read_by(const Layer& layer) {
  std::set<std::string_view> names = layer.captured_names();
  names.insert(layer.inputs.begin(), layer.inputs.end());
  names.erase("");
  return names;
}

// A depth-first walk from layers to their producers. It has its own stack, since models can be very deep.
class Walk {
 public:
  explicit Walk(const Definitions& definitions) : definitions_(definitions) {}

  void visit(const Layer* root) {
    enter(root);
    while (!stack_.empty()) {
      Frame& frame = stack_.back();
      if (frame.unread.empty()) {
        finished_[frame.layer] = true;
        order_.push_back(frame.layer);
        stack_.pop_back();
      } else {
        enter(producer_of(frame.unread.extract(frame.unread.begin()).value()));
      }
    }
  }

  const Layer* producer_of(std::string_view name) const {
    const auto found = definitions_.find(name);
    return found != definitions_.end() ? found->second : nullptr;
  }

  bool has_seen(const Layer* layer) const { return finished_.contains(layer); }
  const std::vector<const Layer*>& order() const { return order_; }

 private:
  struct Frame {
    const Layer* layer;
    std::set<std::string_view> unread;
  };

  void enter(const Layer* layer) {
    if (layer == nullptr) return;
    const auto [entry, is_new] = finished_.emplace(layer, false);
    if (is_new) {
      stack_.push_back({layer, names_read_by(*layer)});
    } else if (!entry->second) {
      throw Error(ErrorKind::InvalidModel, "it depends on its own output", layer->name);
    }
  }

  const Definitions& definitions_;
  std::unordered_map<const Layer*, bool> finished_;
  std::vector<Frame> stack_;
  std::vector<const Layer*> order_;
};

}  // namespace

void for_each_graph(const Network& network, const std::function<void(const Network&)>& visit) {
  visit(network);
  for (const Layer& layer : network.layers()) {
    for (const Network* subgraph : subgraphs_of(layer)) for_each_graph(*subgraph, visit);
  }
}

std::vector<const Layer*> execution_order(const Network& network) {
  const Definitions definitions = definitions_of(network);
  Walk needed(definitions);
  for (const Network::Output& output : network.outputs()) needed.visit(needed.producer_of(output.tensor));
  Walk listed(definitions);
  for (const Layer& layer : network.layers()) {
    if (needed.has_seen(&layer)) listed.visit(&layer);
  }
  return listed.order();
}

std::vector<const Network*> subgraphs_of(const Layer& layer) {
  std::vector<const Network*> subgraphs;
  for (const auto& [name, attribute] : layer.attributes) {
    const auto* subgraph = std::get_if<std::shared_ptr<const Network>>(&attribute.value);
    if (subgraph != nullptr && *subgraph != nullptr) subgraphs.push_back(subgraph->get());
  }
  return subgraphs;
}

}  // namespace network

std::set<std::string_view> Layer::captured_names() const {
  std::set<std::string_view> captured;
  for (const Network* subgraph : network::subgraphs_of(*this)) {
    std::set<std::string_view> read;
    for (const Layer& inner : subgraph->layers()) read.merge(network::names_read_by(inner));
    for (const Network::Output& output : subgraph->outputs()) read.insert(output.tensor);
    for (const auto& [defined, producer] : network::definitions_of(*subgraph)) read.erase(defined);
    captured.merge(read);
  }
  return captured;
}

void Layer::replace_uses(const std::string& from, const std::string& to) {
  std::ranges::replace(inputs, from, to);
  for (auto& [key, attribute] : attributes) {
    const auto* subgraph = std::get_if<std::shared_ptr<const Network>>(&attribute.value);
    if (subgraph == nullptr || !*subgraph || network::definitions_of(**subgraph).contains(from)) continue;
    Network edited = **subgraph;
    edited.replace_uses(from, to);
    attribute = std::move(edited);
  }
}

}  // namespace kiln
