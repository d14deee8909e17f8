#include "parse/constants.h"

#include <optional>

#define XXH_INLINE_ALL
#include <xxhash.h>

#include "kiln/type_inference.h"

namespace kiln::trt {
namespace {

bool is_constant(const Layer& node) {
  return node.op == "Constant" && node.domain.empty() && node.outputs.size() == 1;
}

/// Small arrays of floats can be settings, as the scales of a Resize are.
bool is_surely_weights(const Tensor& value) {
  constexpr std::int64_t kLargestSetting = 64;
  const bool has_type_of_weights =
      is_float(value.type()) || (is_integer(value.type()) && size_of(value.type()) == 1);
  return has_type_of_weights && value.size() > kLargestSetting;
}

/// The value of a Constant that has plain numbers in place of a tensor.
std::optional<Tensor> numbers_of(const Attribute& attribute) {
  const auto list = [](DataType type, const auto& numbers) {
    return Tensor::copy_of(type, {std::ssize(numbers)}, numbers);
  };
  const Attribute::Value* value = &attribute.value;
  if (const auto* number = std::get_if<double>(value)) return list(DataType::Float64, std::vector{*number});
  if (const auto* number = std::get_if<std::int64_t>(value)) return list(DataType::Int64, Extents{*number});
  if (const auto* numbers = std::get_if<std::vector<double>>(value)) return list(DataType::Float64, *numbers);
  if (const auto* numbers = std::get_if<Extents>(value)) return list(DataType::Int64, *numbers);
  return std::nullopt;
}

void add_constants_in_attributes(const Layer& node, std::multimap<std::string, Tensor>& constants) {
  for (const auto& [name, attribute] : node.attributes) {
    if (const auto numbers = is_constant(node) ? numbers_of(attribute) : std::nullopt)
      constants.emplace(node.outputs.front(), *numbers);
    const auto* subgraph = std::get_if<std::shared_ptr<const Network>>(&attribute.value);
    if (subgraph == nullptr) continue;
    for (const auto& constant : constants_of(**subgraph)) constants.insert(constant);
    for (const Layer& inner : (*subgraph)->layers()) add_constants_in_attributes(inner, constants);
  }
}

}  // namespace

const Tensor* value_of_constant(const Layer& node) {
  const auto value = node.attributes.find("value");
  if (!is_constant(node) || value == node.attributes.end()) return nullptr;
  return std::get_if<Tensor>(&value->second.value);
}

Network::Constants constants_of(const Network& model) {
  Network::Constants constants = model.constants();
  for (const Layer& node : model.layers()) {
    if (const Tensor* value = value_of_constant(node)) constants.emplace(node.outputs.front(), *value);
  }
  return constants;
}

std::multimap<std::string, Tensor> possibly_fixed_constants(const Network& model) {
  std::multimap<std::string, Tensor> fixed;
  std::set<std::string_view> used;
  for (const Network::Output& output : model.outputs()) used.insert(output.tensor);
  for (const Layer* node : needed_layers(model)) {
    used.insert(node->inputs.begin(), node->inputs.end());
    used.merge(node->captured_names());
    add_constants_in_attributes(*node, fixed);
  }
  for (const auto& [name, value] : constants_of(model)) {
    if (used.contains(name) && !is_surely_weights(value)) fixed.emplace(name, value);
  }
  return fixed;
}

Metadata digests_of(const std::multimap<std::string, Tensor>& constants) {
  Metadata digests;
  for (const auto& [name, value] : constants) {
    std::string& digest = digests[name];
    digest = std::to_string(XXH64(value.data(), value.byte_size(), XXH64(digest.data(), digest.size(), 0)));
  }
  return digests;
}

}  // namespace kiln::trt
