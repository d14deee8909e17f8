#include "debug_tensors.h"

#include <algorithm>

#include "console.h"
#include "shapes.h"

namespace kilnexec {
namespace {

std::string extra_output_key(std::string_view name) { return text("debug tensor {}", name); }

/// For an input or output that is there anyway.
std::string binding_key(std::string_view name) { return text("debug binding {}", name); }

bool is_binding(const kiln::Network& network, const std::string& name) {
  return std::ranges::count(names_of(network.inputs()), name) > 0 ||
         std::ranges::count(names_of(network.outputs()), name) > 0;
}

bool is_defined(const kiln::Network& network, const std::string& name) {
  const auto makes_it = [&](const kiln::Layer& layer) { return std::ranges::count(layer.outputs, name) > 0; };
  return !name.empty() &&
         (network.constants().contains(name) || std::ranges::any_of(network.layers(), makes_it));
}

}  // namespace

void mark_debug_tensors(const std::set<std::string>& names, kiln::Network& network) {
  for (const std::string& name : names) {
    if (is_binding(network, name)) {
      network.metadata()[binding_key(name)] = "";
      continue;
    }
    if (!is_defined(network, name)) reject("--markDebug: the model's main graph has no tensor '{}'", name);
    network.mark_output(name);
    network.metadata()[extra_output_key(name)] = "";
  }
}

std::vector<std::string> debug_tensors_of(const kiln::Engine& engine) {
  std::vector<std::string> names;
  for (const auto* tensors : {&engine.inputs(), &engine.outputs()}) {
    for (const kiln::TensorInfo& tensor : *tensors) {
      if (is_only_for_debugging(engine.metadata(), tensor.name) ||
          engine.metadata().contains(binding_key(tensor.name))) {
        names.push_back(tensor.name);
      }
    }
  }
  return names;
}

bool is_only_for_debugging(const kiln::Metadata& metadata, std::string_view output) {
  return metadata.contains(extra_output_key(output));
}

}  // namespace kilnexec
