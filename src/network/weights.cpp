#include "network/weights.h"

#include <algorithm>
#include <ranges>
#include <set>

#include "network/order.h"
#include "support/format.h"
#include "support/hash.h"

namespace kiln::network {
namespace {

using Names = std::set<std::string_view>;

Names tensors_in_use(const Network& network, const std::vector<const Layer*>& layers) {
  Names names;
  for (const Network::Output& output : network.outputs()) names.insert(output.tensor);
  for (const Layer* layer : layers) {
    names.insert(layer->inputs.begin(), layer->inputs.end());
    names.merge(layer->captured_names());
  }
  return names;
}

/// The tensors whose elements decide the size of a Resize, the one setting that exporters write as floats.
Names resize_settings(const std::vector<const Layer*>& layers) {
  Names names;
  for (const Layer* layer : std::views::reverse(layers)) {
    if (layer->inputs.empty() || layer->op == "Shape" || layer->op == "Size") continue;
    if (layer->op == "Resize" || layer->op == "Upsample")
      names.insert(layer->inputs.begin() + 1, layer->inputs.end());
    if (std::ranges::any_of(layer->outputs, [&](const std::string& name) { return names.contains(name); }))
      names.insert(layer->inputs.begin(), layer->inputs.end());
    names.erase("");
  }
  return names;
}

template <class T>
std::string spell(const T& value) {
  return kiln::format("{}", value);
}

/// With its length, so that no name can pass for several.
std::string spell(const std::string& text) { return kiln::format("{}:{}", text.size(), text); }

std::string spell(const std::vector<std::string>& texts) {
  std::string text;
  for (const std::string& each : texts) text += spell(each);
  return "[" + text + "]";
}

std::string spell(const Tensor& tensor) {
  return kiln::format("{}{} {}", tensor.type(), tensor.shape(),
                      digest({static_cast<const char*>(tensor.data()), tensor.byte_size()}));
}

std::string spell(const std::shared_ptr<const Network>& subgraph) {
  std::string text;
  for (const Network::Input& input : subgraph->inputs()) text += "input " + spell(input.name);
  for (const Network::Output& output : subgraph->outputs()) text += "output " + spell(output.tensor);
  for (const auto& [part, hash] : outline_of(*subgraph, {})) text += spell(part) + hash;
  return digest(text);
}

std::string spell(const Layer& layer) {
  std::string text = kiln::format("{} {} {} {}{}", spell(layer.domain), spell(layer.op), layer.opset,
                                  spell(layer.inputs), spell(layer.outputs));
  for (const auto& [name, attribute] : layer.attributes)
    text +=
        " " + spell(name) + "=" + std::visit([](const auto& value) { return spell(value); }, attribute.value);
  return text;
}

}  // namespace

Network::Constants weights_of(const Network& network) {
  const std::vector<const Layer*> layers = execution_order(network);
  const Names used = tensors_in_use(network, layers);
  const Names settings = resize_settings(layers);
  Network::Constants weights;
  for (const auto& [name, value] : network.constants()) {
    const DataType type = value.type();
    if (!is_float(type) && type != DataType::Int8 && type != DataType::UInt8) continue;
    if (value.rank() > 0 && !name.empty() && used.contains(name) && !settings.contains(name))
      weights.emplace(name, value);
  }
  return weights;
}

Outline outline_of(const Network& network, const Network::Constants& weights) {
  const std::vector<const Layer*> layers = execution_order(network);
  const Names used = tensors_in_use(network, layers);
  Outline outline;
  for (const Network::Output& output : network.outputs())
    outline[kiln::format("the output '{}'", output.name)] = digest(output.tensor);
  for (const Layer* layer : layers)
    outline[kiln::format("the node that makes '{}'", join(layer->outputs, "', '"))] = digest(spell(*layer));
  for (const auto& [name, value] : network.constants()) {
    if (used.contains(name) && !weights.contains(name))
      outline[kiln::format("the constant '{}'", name)] = digest(spell(value));
  }
  for (const auto& [name, type] : network.narrow_types())
    outline[kiln::format("the type of '{}'", name)] = digest(type);
  return outline;
}

}  // namespace kiln::network
