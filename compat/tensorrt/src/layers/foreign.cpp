// Layers whose meaning lies elsewhere: in an ONNX node, or in a plugin.

#include "layers/table.h"
#include "plugins/adapters.h"

namespace kiln::trt {
namespace {

NameList onnx_node(const ILayer& layer, Writer& w) {
  Layer node = layer.state().onnx;
  const std::set<std::string_view> captures = layer.state().onnx.captured_names();
  // The detour keeps one new name from being taken for another old one.
  std::vector<std::pair<Name, Name>> renames;
  auto input = static_cast<int>(node.inputs.size());
  for (const std::string_view old_name : captures) {
    const Name name = w.in(input++);
    if (name == old_name) continue;
    node.replace_uses(Name(old_name), renames.emplace_back(w.around().names.unique("capture"), name).first);
  }
  for (const auto& [detour, name] : renames) node.replace_uses(detour, name);
  for (int i = 0; i < std::ssize(node.inputs); ++i) node.inputs[i] = w.has(i) ? w.in(i) : "";
  return w.add_as_given(std::move(node));
}

NameList plugin_node(const ILayer& layer, Writer& w, const std::shared_ptr<const Adapter>& adapter) {
  Layer node{.op = adapter->name(), .plugin = adapter};
  for (int input = 0; input < w.input_count(); ++input) node.inputs.push_back(w.batched(input, w.in(input)));
  if (const auto& bounded_probe = w.around().bounded_probe) {
    const auto facts_of = [&](const std::vector<ITensor*>& tensors) {
      std::vector<TensorInfo> all;
      for (const ITensor* tensor : tensors) all.push_back(bounded_probe().facts(*tensor));
      return all;
    };
    node.plugin =
        adapter->configured(facts_of(layer.state().inputs), facts_of(layer.state().outputs), node.attributes);
  }
  return w.add(std::move(node), layer.getNbOutputs());
}

NameList plugin_v2(const IPluginV2Layer& layer, Writer& w) {
  const auto* built_in = dynamic_cast<const BuiltInPlugin*>(&layer.getPlugin());
  if (built_in == nullptr) return plugin_node(layer, w, adapt(clone_of(layer.getPlugin())));
  Layer node{.op = built_in->getPluginType(), .attributes = built_in->attributes()};
  for (int input = 0; input < w.input_count(); ++input) node.inputs.push_back(w.batched(input, w.in(input)));
  return w.add(std::move(node), layer.getNbOutputs());
}

NameList plugin_v3(const IPluginV3Layer& layer, Writer& w) {
  return plugin_node(layer, w, adapt(clone_of(layer.getPlugin()), layer.getNbShapeInputs()));
}

}  // namespace

std::span<const LayerKind> foreign_layers() {
  using enum LayerType;
  static constexpr LayerKind kKinds[] = {
      {kPLUGIN, "ONNX", onnx_node, 0},
      {kPLUGIN_V2, "PluginV2", Writes<plugin_v2>::layer},
      {kPLUGIN_V3, "PluginV3", Writes<plugin_v3>::layer, 0, Batch::OnlyExplicit},
  };
  return kKinds;
}

}  // namespace kiln::trt
