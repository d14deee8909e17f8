#include "layers/writer.h"

#include <algorithm>
#include <numeric>

#include "layers/table.h"

namespace kiln::trt {

int checked_axis(std::int64_t axis, int rank) {
  if (axis < -rank || axis >= rank) reject("a tensor of rank {} has no axis {}", rank, axis);
  return static_cast<int>(axis < 0 ? axis + rank : axis);
}

Fragment Writer::write() {
  const LayerKind& kind = kind_of(layer_.getType());
  if (batch() > 0 && kind.batch == Batch::OnlyExplicit) refuse("{} needs an explicit batch", kind.title);
  fragment_.outputs = kind.write(layer_, *this);
  if (fragment_.outputs.size() != layer_.state().outputs.size())
    reject("it has {} outputs, but computes {}", layer_.state().outputs.size(), fragment_.outputs.size());
  name_outputs();
  return finish();
}

void Writer::name_outputs() {
  for (std::size_t i = 0; i < fragment_.outputs.size(); ++i) {
    const Name made_up = fragment_.outputs[i];
    const ITensor* output = layer_.state().outputs[i];
    const auto makes_it = [&](const Layer& part) { return std::ranges::count(part.outputs, made_up) > 0; };
    if (made_up.empty() || std::ranges::none_of(fragment_.layers, makes_it)) continue;
    const Name name = around_.names.unique(output->getName());
    for (Layer& part : fragment_.layers) {
      std::ranges::replace(part.inputs, made_up, name);
      std::ranges::replace(part.outputs, made_up, name);
    }
    std::ranges::replace(fragment_.outputs, made_up, name);
  }
}

const ITensor& Writer::tensor(int input) const {
  if (!has(input)) reject("its input {} is not set", input);
  return *layer_.state().inputs[input];
}

// A parsed network's nodes need the types that the model gave them, and a plugin chooses its own.
bool Writer::widens(const Facts& input) const {
  using enum LayerType;
  constexpr std::array kPlugins = {kPLUGIN, kPLUGIN_V2, kPLUGIN_V3};
  return (input.type == Element::Float16 || input.type == Element::BFloat16) &&
         layer_.state().asks_for_float32() && !around_.network.is_parsed &&
         std::ranges::count(kPlugins, layer_.getType()) == 0;
}

Name Writer::in(int input) {
  const Name name = around_.walk.name_of(tensor(input));
  const bool is_widened = layer_.state().asks_for_float32() && around_.probe.is_tensor(tensor(input)) &&
                          widens(around_.probe.facts(tensor(input)));
  return is_widened ? cast(name, {Element::Float32}) : name;
}

Facts Writer::facts(int input) const {
  Facts found = around_.probe.facts(tensor(input));
  if (widens(found)) found.type = Element::Float32;
  return found;
}

Element Writer::common_type(int first, int end) const {
  Element common = type(first);
  for (int input = first + 1; input < end; ++input) {
    const Element next = type(input);
    if (next == common) continue;
    if (is_float(next) != is_float(common) || next == Element::Bool || common == Element::Bool)
      reject("its inputs have the types {} and {}", to_string(common), to_string(next));
    common = is_float(next) ? Element::Float32 : Element::Int64;
  }
  return common;
}

NameList Writer::promoted(int first, int end) {
  const Element common = common_type(first, end);
  NameList names;
  for (int input = first; input < end; ++input) names.push_back(in_as(input, common));
  return names;
}

Name Writer::batched(int input, const Name& x) {
  return batch() > 0 && facts(input).shape.front() == 1 ? repeated_for_batch(x, rank(input)) : x;
}

Name Writer::repeated_for_batch(const Name& x, int rank) {
  if (around_.batch_source.empty()) return x;
  return op("Expand", {x, join({sizes(around_.batch_source, 0, 1), list(Extents(rank - 1, 1))})});
}

Extents Writer::axes(std::uint32_t mask, int rank) const {
  Extents found;
  for (int bit = 0; bit < 32; ++bit) {
    if ((mask >> bit & 1) != 0) found.push_back(axis(bit, rank));
  }
  return found;
}

int Writer::only_axis(std::uint32_t mask, int rank) const {
  const Extents found = axes(mask, rank);
  if (found.size() != 1) reject("it takes one axis, but its mask has {}", found.size());
  return static_cast<int>(found.front());
}

Name Writer::new_name() { return around_.names.unique(layer_.state().name + "/part"); }

NameList Writer::add(Layer layer, int output_count) {
  layer.outputs.assign(output_count, "output");
  return add_as_given(std::move(layer));
}

NameList Writer::add_as_given(Layer layer) {
  layer.name = layer_.getName();
  for (Name& output : layer.outputs) output = output.empty() ? "" : new_name();
  return fragment_.layers.emplace_back(std::move(layer)).outputs;
}

Name Writer::constant(Tensor value) {
  return fragment_.constants.emplace_back(Fragment::Constant{new_name(), std::move(value)}).name;
}

Name Writer::scalar(Element element, double value) {
  return constant(Tensor::copy_of(Element::Float64, {}, std::vector{value}).converted(element));
}

Name Writer::weights(const Weights& given, WeightsRole role, const Extents& shape) {
  return weights(to_tensor(given, shape), to_native(given.type), given.values, role);
}

Name Writer::weights(const Tensor& value, const NativeType& native, const void* address, WeightsRole role) {
  const auto& chosen = around_.network.weights_names;
  const auto found = chosen.find(address);
  const Name wanted =
      found != chosen.end() ? found->second : text("{} {}", layer_.getName(), role_name(role));
  // A probe sees weights change, and shares none.
  const bool is_probing = &around_.walk == &around_.probe;
  const Names::NamedWeights named = is_probing ? Names::NamedWeights{new_name(), value.shape(), true}
                                               : around_.names.weights(wanted, address, value.shape());
  if (named.is_new) fragment_.constants.push_back({named.name, value, native.narrow});
  fragment_.weights[role] = named.name;
  return named.shape == value.shape() ? named.name : reshape(named.name, list(value.shape()));
}

Name Writer::weights_like_input(const Weights& given, WeightsRole role, const Extents& shape) {
  // Until the build, the input may still get a dynamic range.
  if (&around_.walk != &around_.probe && is_float(to_native(given.type).element) && !is_float(type()))
    reject("its weights are floats, but its input is {}", to_string(type()));
  const Name stored = weights(given, role, shape);
  return to_native(given.type) == NativeType{type()} ? stored : cast(stored, {type()});
}

Name Writer::transpose(const Name& x, const Extents& order) {
  return order == counting(0, static_cast<int>(order.size())) ? x : op("Transpose", {x}, {{"perm", order}});
}

Name Writer::move_axis(const Name& x, int rank, int from, int to) {
  Extents order = counting(0, rank);
  order.erase(order.begin() + checked_axis(from, rank));
  order.insert(order.begin() + checked_axis(to, rank), checked_axis(from, rank));
  return transpose(x, order);
}

Extents Writer::counting(int begin, int end) {
  Extents numbers(std::max(end - begin, 0));
  std::iota(numbers.begin(), numbers.end(), begin);
  return numbers;
}

}  // namespace kiln::trt
