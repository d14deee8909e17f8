#pragma once

// TensorRT's plugins as TensorKiln's.

#include <functional>

#include "kiln/engine.h"
#include "kiln/plugin.h"
#include "values.h"

namespace kiln::trt {

using Ports = std::vector<TensorInfo>;

// The attributes by which an engine finds a plugin's creator. ONNX nodes use them too.
inline constexpr const char* kPluginVersion = "plugin_version";
inline constexpr const char* kPluginNamespace = "plugin_namespace";

class Adapter : public Plugin {
 public:
  virtual std::string name() const = 0;
  /// A copy that has been told the ranges of its tensors. `attributes` gets what `restore` needs.
  virtual std::shared_ptr<const Adapter> configured(Ports inputs, Ports outputs,
                                                    Attributes& attributes) const = 0;
  /// Such a plugin takes device pointers wherever there is a GPU.
  bool runs_on(const Device& device) const override { return device.is_gpu() || !has_gpu(); }
};

std::shared_ptr<const Adapter> adapt(std::shared_ptr<IPluginV2> plugin);
std::shared_ptr<const Adapter> adapt(std::shared_ptr<IPluginV3> plugin, int shape_inputs);
// From what `configured` stored, or else from the attributes of an ONNX node.
std::shared_ptr<const Adapter> restore(IPluginCreator& creator, const Attributes& attributes);
std::shared_ptr<const Adapter> restore(IPluginCreatorV3One& creator, const Attributes& attributes);

std::shared_ptr<IPluginV2> clone_of(const IPluginV2& plugin);
std::shared_ptr<IPluginV3> clone_of(IPluginV3& plugin);
/// Whether it sees shapes without a batch.
bool is_legacy(const IPluginV2& plugin);
IPluginV3OneBuild& build_part(IPluginV3& plugin);

/// Stands for one of TensorKiln's operators, which the builder puts in its place.
class BuiltInPlugin : public IPluginV2 {
 public:
  virtual const Attributes& attributes() const = 0;
};

// ---- What the adapters share

/// Fails unless a plugin's call gave 0.
void check_status(std::int32_t status, std::string_view call);
std::string or_empty(const char* name);

template <class T>
T attribute_or(const Attributes& attributes, std::string_view name, T fallback) {
  const auto found = attributes.find(name);
  if (found == attributes.end()) return fallback;
  const T* value = std::get_if<T>(&found->second.value);
  if (value == nullptr) reject("the attribute '{}' has the wrong type", name);
  return *value;
}

Ports to_ports(std::span<const PluginTensor> tensors);
Ports to_ports(std::span<const PluginType> types);
/// Leaves out the first `skipped` axes.
std::vector<PluginTensorDesc> to_descs(const Ports& ports, int skipped = 0);
std::vector<DynamicPluginTensorDesc> to_dynamic_descs(const Ports& ports);
std::vector<TrtType> types_of(const Ports& ports);
std::vector<void*> addresses_of(std::span<const PluginTensor> tensors);

/// Changes the types of `inputs` until `accepts` is true: first as they are, then with narrower integers,
/// then with all floats of one type.
void negotiate_types(Ports& inputs, const std::function<bool()>& accepts);

}  // namespace kiln::trt
