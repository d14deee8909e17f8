#include "parse/constants.h"

#define XXH_INLINE_ALL
#include <xxhash.h>

#include "kiln/type_inference.h"

namespace kiln::trt {
namespace {

/// Small arrays of floats can be settings, as the scales of a Resize are.
bool is_surely_weights(const Tensor& value) {
  constexpr std::int64_t kLargestSetting = 64;
  const bool has_type_of_weights =
      is_float(value.type()) || (is_integer(value.type()) && size_of(value.type()) == 1);
  return has_type_of_weights && value.size() > kLargestSetting;
}

void add_constants_of_subgraphs(const Layer& node, std::multimap<std::string, Tensor>& constants) {
  for (const auto& [name, attribute] : node.attributes) {
    const auto* subgraph = std::get_if<std::shared_ptr<const Network>>(&attribute.value);
    if (subgraph == nullptr) continue;
    for (const auto& constant : constants_of(**subgraph)) constants.insert(constant);
    for (const Layer& inner : (*subgraph)->layers()) add_constants_of_subgraphs(inner, constants);
  }
}

}  // namespace

const Tensor* value_of_constant(const Layer& node) {
  const auto value = node.attributes.find("value");
  if (node.op != "Constant" || !node.domain.empty() || node.outputs.size() != 1 ||
      value == node.attributes.end())
    return nullptr;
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
    add_constants_of_subgraphs(*node, fixed);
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
