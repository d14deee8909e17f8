#include "layer_types.h"

#include <algorithm>
#include <functional>

#include "console.h"

namespace kilnexec {
namespace {

void collect_layer_names(const kiln::Network& network, std::vector<std::string>& names) {
  for (const kiln::Layer& layer : network.layers()) {
    names.push_back(layer.name);
    for (const auto& [name, attribute] : layer.attributes) {
      const auto* subgraph = std::get_if<std::shared_ptr<const kiln::Network>>(&attribute.value);
      if (subgraph != nullptr) collect_layer_names(**subgraph, names);
    }
  }
}

/// An exact name beats a pattern, and otherwise a later entry beats an earlier. Null if none applies.
const std::vector<std::string>* types_of(const std::string& layer, const TypesByLayer& wanted) {
  const std::vector<std::string>* exact = nullptr;
  const std::vector<std::string>* matched = nullptr;
  for (const auto& [pattern, types] : wanted.entries) {
    if (matches(pattern, layer)) (pattern == layer ? exact : matched) = &types;
  }
  return exact != nullptr ? exact : matched;
}

bool is_within_reach(std::string_view type, const kiln::BuildOptions& settings) {
  return type == "fp32" || (type == "fp16" && settings.precision == kiln::Precision::Float16) ||
         (type == "bf16" && settings.precision == kiln::Precision::BFloat16) ||
         (type == "int8" && settings.quantization == kiln::Quantization::Int8) ||
         (type == "fp8" && settings.quantization == kiln::Quantization::Float8);
}

void check_entries(const TypesByLayer& wanted, const std::vector<std::string>& layers,
                   const kiln::BuildOptions& settings, Constraints constraints) {
  for (const auto& [pattern, types] : wanted.entries) {
    if (std::ranges::none_of(layers, std::bind_front(matches, pattern)))
      warn("{}: there is no layer '{}'", wanted.flag, pattern);
    for (const std::string& type : types) {
      if (is_within_reach(type, settings)) continue;
      const std::string fault = text(
          "{}: '{}' cannot be {}, since a layer is in fp32 or in the type of --fp16, --bf16, --int8 or --fp8",
          wanted.flag, pattern, type);
      if (constraints == Constraints::Obey) reject("{}; --precisionConstraints=prefer goes on", fault);
      warn("{}", fault);
    }
  }
}

}  // namespace

TypesByLayer parse_layer_types(const Argument& argument) {
  TypesByLayer parsed{argument.flag, {}};
  for (const Argument& item : argument.items()) {
    const auto [pattern, list] = item.named();
    std::vector<std::string> types;
    for (const Argument& type : list.items('+')) {
      type.choice("fp32|fp16|bf16|fp8|int4|int8|uint8|int32|int64|bool");
      types.push_back(lower_case(type.value));
    }
    parsed.entries.emplace_back(pattern, std::move(types));
  }
  return parsed;
}

void LayerTypes::apply(const kiln::Network& network, kiln::BuildOptions& settings) const {
  if (constraints == Constraints::None) return;
  std::vector<std::string> layers;
  collect_layer_names(network, layers);
  for (const TypesByLayer* wanted : {&precisions, &output_types}) {
    check_entries(*wanted, layers, settings, constraints);
    for (const std::string& layer : layers) {
      const std::vector<std::string>* types = types_of(layer, *wanted);
      if (types == nullptr) continue;
      if (std::ranges::count(*types, "fp32") > 0) settings.float32_layers.insert(layer);
      if (std::ranges::count(*types, "fp16") + std::ranges::count(*types, "bf16") > 0)
        settings.unquantized_layers.insert(layer);
    }
  }
}

}  // namespace kilnexec
