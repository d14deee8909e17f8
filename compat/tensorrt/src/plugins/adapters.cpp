#include "plugins/adapters.h"

namespace kiln::trt {

void check_status(std::int32_t status, std::string_view call) {
  if (status != 0) throw std::runtime_error(text("{} gave {}", call, status));
}

std::string or_empty(const char* name) { return name != nullptr ? name : ""; }

Ports to_ports(std::span<const PluginTensor> tensors) {
  Ports ports;
  for (const PluginTensor& x : tensors) ports.push_back({"", x.type, x.shape, x.shape, x.shape, x.shape});
  return ports;
}

Ports to_ports(std::span<const PluginType> types) {
  Ports ports;
  for (const PluginType& type : types) {
    Extents shape;
    for (const Size& size : type.shape) shape.push_back(size.constant().value_or(-1));
    ports.push_back({"", type.type, shape, shape, shape, shape});
  }
  return ports;
}

std::vector<PluginTensorDesc> to_descs(const Ports& ports, int skipped) {
  std::vector<PluginTensorDesc> descs;
  for (const TensorInfo& port : ports) {
    if (std::ssize(port.shape) < skipped) reject("this kind of plugin needs tensors with a batch");
    descs.push_back({to_dims(std::span(port.shape).subspan(skipped)), from_native({port.type}),
                     TensorFormat::kLINEAR, 1});
  }
  return descs;
}

std::vector<DynamicPluginTensorDesc> to_dynamic_descs(const Ports& ports) {
  std::vector<DynamicPluginTensorDesc> descs;
  for (const PluginTensorDesc& desc : to_descs(ports)) {
    const TensorInfo& port = ports[descs.size()];
    DynamicPluginTensorDesc ranged{desc, to_dims(port.min), to_dims(port.max), to_dims(port.opt)};
    // Plugins allocate by these, so none may be -1.
    for (int axis = 0; axis < desc.dims.nbDims; ++axis) {
      ranged.min.d[axis] = std::max<std::int64_t>(ranged.min.d[axis], 0);
      if (ranged.opt.d[axis] < 0)
        ranged.opt.d[axis] = std::max<std::int64_t>({ranged.min.d[axis], ranged.max.d[axis], 1});
      if (ranged.max.d[axis] < 0) ranged.max.d[axis] = ranged.opt.d[axis];
    }
    descs.push_back(ranged);
  }
  return descs;
}

std::vector<TrtType> types_of(const Ports& ports) {
  std::vector<TrtType> types;
  for (const TensorInfo& port : ports) types.push_back(from_native({port.type}));
  return types;
}

std::vector<void*> addresses_of(std::span<const PluginTensor> tensors) {
  std::vector<void*> addresses;
  for (const PluginTensor& tensor : tensors) addresses.push_back(tensor.data);
  return addresses;
}

void negotiate_types(Ports& inputs, const std::function<bool()>& accepts) {
  const std::vector<TrtType> given = types_of(inputs);
  for (const std::optional<Element> floats :
       {std::optional<Element>(), {Element::Float32}, {Element::Float16}}) {
    for (const bool narrows_integers : {false, true}) {
      for (std::size_t i = 0; i < inputs.size(); ++i) {
        Element& type = inputs[i].type = to_native(given[i]).element;
        if (is_float(type)) type = floats.value_or(type);
        if (narrows_integers && type == Element::Int64) type = Element::Int32;
      }
      if (accepts()) return;
    }
  }
  refuse("the plugin accepts no types for these inputs in the format kLINEAR");
}

}  // namespace kiln::trt
