#include "kiln/network.h"

#include <algorithm>
#include <charconv>
#include <iterator>

#include "support/error.h"

namespace kiln {
namespace {

// At least `least`, and above the number that ends any name of these layers, unless counting never gets
// there.
std::size_t free_number(std::list<Layer>::const_iterator layer, std::list<Layer>::const_iterator end,
                        std::size_t least) {
  const auto avoid = [&](const std::string& name) {
    std::int64_t number = -1;
    std::from_chars(name.data() + (name.rfind('_') + 1), name.data() + name.size(), number);
    if (number >= 0 && number < std::int64_t{1} << 60) least = std::max<std::size_t>(least, number + 1);
  };
  for (; layer != end; ++layer) {
    avoid(layer->name);
    std::ranges::for_each(layer->outputs, avoid);
  }
  return least;
}

}  // namespace

Attribute::Attribute(Network subgraph) : value(std::make_shared<const Network>(std::move(subgraph))) {}

std::string Network::add_input(std::string name, DataType type, std::vector<Dimension> shape) {
  return inputs_.emplace_back(Input{std::move(name), type, std::move(shape)}).name;
}

std::string Network::add_input(std::string name) { return inputs_.emplace_back(Input{std::move(name)}).name; }

std::string Network::add_constant(Tensor value, std::string name) {
  if (name.empty()) name = next_name("constant");
  if (!constants_.emplace(name, std::move(value)).second) {
    fail(ErrorKind::InvalidArgument, "the network already has a constant named '{}'", name);
  }
  return name;
}

std::string Network::add(std::string op, std::vector<std::string> inputs, Attributes attributes) {
  std::string name = next_name(op);
  add_layer({std::move(op), std::move(inputs), {name}, std::move(attributes), name});
  return name;
}

Layer& Network::add_layer(Layer layer) {
  if (layer.name.empty()) layer.name = next_name(layer.op);
  return layers_.emplace_back(std::move(layer));
}

void Network::mark_output(std::string tensor, std::string name) {
  outputs_.push_back({name.empty() ? tensor : std::move(name), std::move(tensor)});
}

void Network::replace_uses(const std::string& from, const std::string& to) {
  for (Layer& layer : layers_) layer.replace_uses(from, to);
  for (Output& output : outputs_) {
    if (output.tensor == from) output.tensor = to;
  }
}

std::string Network::unique_name(std::string_view stem) const {
  return name_from(stem, free_number(layers_.begin(), layers_.end(), 0));
}

// Reads only the layers that are new, so that making a network takes linear time.
std::string Network::next_name(std::string_view stem) {
  const auto unnoted = static_cast<std::ptrdiff_t>(layers_.size() - std::min(noted_layers_, layers_.size()));
  free_number_ = free_number(std::prev(layers_.end(), unnoted), layers_.end(), free_number_);
  noted_layers_ = layers_.size();
  return name_from(stem, free_number_);
}

std::string Network::name_from(std::string_view stem, std::size_t number) const {
  for (number = std::max(number, layers_.size() + constants_.size());; ++number) {
    std::string name = kiln::format("{}{}_{}", prefix_, stem, number);
    if (!constants_.contains(name) && std::ranges::find(inputs_, name, &Input::name) == inputs_.end())
      return name;
  }
}

Network Network::new_subgraph(std::string_view name) const {
  Network subgraph;
  subgraph.prefix_ = kiln::format("{}{}/", prefix_, name);
  return subgraph;
}

}  // namespace kiln
