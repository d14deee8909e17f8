#include <algorithm>
#include <mutex>

#include "plugins/adapters.h"
#include "plugins/expressions.h"
#include "plugins/fields.h"

namespace kiln::trt {
namespace {

constexpr const char* kSerialized = "serialized plugin";
constexpr const char* kLargest = "largest sizes";

std::shared_ptr<IPluginV2> owned(IPluginV2* plugin, std::string_view origin) {
  return {required(plugin, origin), [](IPluginV2* finished) { finished->destroy(); }};
}

std::int32_t count_of(const Ports& ports) { return static_cast<std::int32_t>(ports.size()); }

std::int32_t largest_batch(const Ports& outputs) {
  return static_cast<std::int32_t>(to_dynamic_descs(outputs).front().max.d[0]);
}

std::vector<Dims> without_batch(const Ports& ports) {
  std::vector<Dims> shapes;
  for (const PluginTensorDesc& desc : to_descs(ports, 1)) shapes.push_back(desc.dims);
  return shapes;
}

void configure(IPluginV2& plugin, const Ports& inputs, const Ports& outputs) {
  const std::int32_t ins = count_of(inputs);
  const std::int32_t outs = count_of(outputs);
  if (auto* dynamic = dynamic_cast<IPluginV2DynamicExt*>(&plugin))
    return dynamic->configurePlugin(to_dynamic_descs(inputs).data(), ins, to_dynamic_descs(outputs).data(),
                                    outs);
  if (auto* typed = dynamic_cast<IPluginV2IOExt*>(&plugin))
    return typed->configurePlugin(to_descs(inputs, 1).data(), ins, to_descs(outputs, 1).data(), outs);
  if (auto* extended = dynamic_cast<IPluginV2Ext*>(&plugin)) {
    const auto not_broadcast = std::make_unique<bool[]>(std::max(ins, outs));
    return extended->configurePlugin(without_batch(inputs).data(), ins, without_batch(outputs).data(), outs,
                                     types_of(inputs).data(), types_of(outputs).data(), not_broadcast.get(),
                                     not_broadcast.get(), TensorFormat::kLINEAR, largest_batch(outputs));
  }
  plugin.configureWithFormat(without_batch(inputs).data(), ins, without_batch(outputs).data(), outs,
                             types_of(inputs).front(), TensorFormat::kLINEAR, largest_batch(outputs));
}

/// Gives the outputs their types, and says whether the plugin takes them all.
bool accepts_types(IPluginV2& plugin, const Ports& inputs, Ports& outputs) {
  const std::vector<TrtType> types = types_of(inputs);
  const auto* extended = dynamic_cast<const IPluginV2Ext*>(&plugin);
  for (int i = 0; i < count_of(outputs); ++i)
    outputs[i].type =
        to_native(extended != nullptr ? extended->getOutputDataType(i, types.data(), count_of(inputs))
                                      : types.front())
            .element;
  auto* dynamic = dynamic_cast<IPluginV2DynamicExt*>(&plugin);
  const auto* typed = dynamic_cast<const IPluginV2IOExt*>(&plugin);
  if (dynamic == nullptr && typed == nullptr)
    return plugin.supportsFormat(types.front(), TensorFormat::kLINEAR);
  Ports all = inputs;
  all.insert(all.end(), outputs.begin(), outputs.end());
  const std::vector<PluginTensorDesc> descs = to_descs(all, dynamic != nullptr ? 0 : 1);
  for (int position = 0; position < count_of(all); ++position) {
    if (dynamic != nullptr
            ? !dynamic->supportsFormatCombination(position, descs.data(), count_of(inputs), count_of(outputs))
            : !typed->supportsFormatCombination(position, descs.data(), count_of(inputs), count_of(outputs)))
      return false;
  }
  return true;
}

Sizes output_shape(IPluginV2& plugin, int output, std::span<const PluginType> inputs) {
  const Ports ports = to_ports(inputs);
  if (auto* dynamic = dynamic_cast<IPluginV2DynamicExt*>(&plugin)) {
    Expressions expressions;
    std::vector<DimsExprs> shapes;
    for (const PluginType& input : inputs) shapes.push_back(expressions.wrap(input.shape));
    return expressions.unwrap(
        dynamic->getOutputDimensions(output, shapes.data(), count_of(ports), expressions));
  }
  const std::vector<Dims> shapes = without_batch(ports);
  for (const Dims& shape : shapes) {
    if (std::ranges::count(to_extents(shape), -1) > 0)
      reject("only the batch of this kind of plugin may be dynamic");
  }
  Sizes sizes = {inputs.front().shape.front()};
  for (const std::int64_t size :
       to_extents(plugin.getOutputDimensions(output, shapes.data(), count_of(ports))))
    sizes.emplace_back(size);
  return sizes;
}

/// The upper bounds of all axes of the inputs and then the outputs; none if one has no bound.
Extents largest_sizes(const Ports& inputs, const Ports& outputs) {
  Extents sizes;
  for (const Ports* ports : {&inputs, &outputs}) {
    for (const TensorInfo& port : *ports) sizes.insert(sizes.end(), port.max.begin(), port.max.end());
  }
  return std::ranges::count(sizes, -1) == 0 ? sizes : Extents();
}

/// One context's clone, initialised for the `largest` sizes, or else for those of its first call.
class RunningV2 {
 public:
  RunningV2(std::shared_ptr<IPluginV2> plugin, const PluginCall& call, Extents largest)
      : plugin_(std::move(plugin)), largest_(std::move(largest)) {
    if (!can_serve(call)) largest_ = largest_sizes(to_ports(call.inputs), to_ports(call.outputs));
    reshape(call);
    check_status(plugin_->initialize(), "initialize");
    if (auto* extended = dynamic_cast<IPluginV2Ext*>(plugin_.get()))
      extended->attachToContext(nullptr, nullptr, nullptr);
  }
  RunningV2(const RunningV2&) = delete;
  RunningV2& operator=(const RunningV2&) = delete;
  ~RunningV2() {
    if (auto* extended = dynamic_cast<IPluginV2Ext*>(plugin_.get())) extended->detachFromContext();
    plugin_->terminate();
  }

  bool can_serve(const PluginCall& call) const {
    auto most = largest_.begin();
    for (const std::span<const PluginTensor> tensors : {call.inputs, call.outputs}) {
      for (const PluginTensor& tensor : tensors) {
        for (const std::int64_t size : tensor.shape) {
          if (most == largest_.end() || size > *most++) return false;
        }
      }
    }
    return true;
  }

  void run(const PluginCall& call) {
    const auto stream = static_cast<cudaStream_t>(call.stream.handle);
    const std::vector<void*> inputs = addresses_of(call.inputs);
    const std::vector<void*> outputs = addresses_of(call.outputs);
    auto* dynamic = dynamic_cast<IPluginV2DynamicExt*>(plugin_.get());
    if (dynamic == nullptr) {
      const auto batch = static_cast<std::int32_t>(call.outputs.front().shape.front());
      return check_status(plugin_->enqueue(batch, inputs.data(), outputs.data(), call.scratch, stream),
                          "enqueue");
    }
    if (!std::ranges::equal(call.inputs, inputs_, {}, &PluginTensor::shape, &TensorInfo::shape))
      reshape(call);
    check_status(dynamic->enqueue(to_descs(inputs_).data(), to_descs(outputs_).data(), inputs.data(),
                                  outputs.data(), call.scratch, stream),
                 "enqueue");
  }

 private:
  void reshape(const PluginCall& call) {
    inputs_ = to_ports(call.inputs);
    outputs_ = to_ports(call.outputs);
    auto most = largest_.begin();
    for (Ports* ports : {&inputs_, &outputs_}) {
      for (TensorInfo& port : *ports) std::ranges::generate(port.max, [&] { return *most++; });
    }
    configure(*plugin_, inputs_, outputs_);
  }

  std::shared_ptr<IPluginV2> plugin_;
  Extents largest_;
  Ports inputs_;
  Ports outputs_;
};

class AdapterV2 final : public Adapter {
 public:
  explicit AdapterV2(std::shared_ptr<IPluginV2> plugin, Extents largest = {})
      : plugin_(std::move(plugin)), largest_(std::move(largest)) {}

  std::string name() const override { return or_empty(plugin_->getPluginType()); }

  std::vector<PluginType> output_types(std::span<PluginType> inputs) const override {
    const std::scoped_lock lock(mutex_);
    if (inputs.empty() || plugin_->getNbOutputs() < 1) reject("a plugin needs an input and an output");
    std::vector<PluginType> outputs(plugin_->getNbOutputs());
    for (int i = 0; i < std::ssize(outputs); ++i) outputs[i].shape = output_shape(*plugin_, i, inputs);
    Ports in = to_ports(inputs);
    Ports out = to_ports(outputs);
    negotiate_types(in, [&] { return accepts_types(*plugin_, in, out); });
    for (std::size_t i = 0; i < inputs.size(); ++i) inputs[i].type = in[i].type;
    for (std::size_t i = 0; i < outputs.size(); ++i) outputs[i].type = out[i].type;
    return outputs;
  }

  std::shared_ptr<const Adapter> configured(Ports inputs, Ports outputs,
                                            Attributes& attributes) const override {
    const std::shared_ptr<IPluginV2> plugin = clone();
    negotiate_types(inputs, [&] { return accepts_types(*plugin, inputs, outputs); });
    configure(*plugin, inputs, outputs);
    const Extents largest = largest_sizes(inputs, outputs);
    attributes = {{kSerialized, serialized(inputs, outputs)},
                  {kLargest, largest},
                  {kPluginVersion, or_empty(plugin->getPluginVersion())},
                  {kPluginNamespace, or_empty(plugin->getPluginNamespace())}};
    return std::make_shared<AdapterV2>(plugin, largest);
  }

  std::size_t scratch_bytes(std::span<const PluginTensor> inputs,
                            std::span<const PluginTensor> outputs) const override {
    const std::shared_ptr<IPluginV2> plugin = clone();
    const Ports in = to_ports(inputs);
    const Ports out = to_ports(outputs);
    configure(*plugin, in, out);
    const auto* dynamic = dynamic_cast<const IPluginV2DynamicExt*>(plugin.get());
    if (dynamic == nullptr) return plugin->getWorkspaceSize(largest_batch(out));
    return dynamic->getWorkspaceSize(to_descs(in).data(), count_of(in), to_descs(out).data(), count_of(out));
  }

  PluginKernel create_kernel(const Device& device) const override {
    return [this, device, running = std::shared_ptr<RunningV2>()](const PluginCall& call) mutable {
      if (running && !running->can_serve(call)) {
        device.synchronize(call.stream);
        running.reset();
      }
      if (!running) running = std::make_shared<RunningV2>(clone(), call, largest_);
      running->run(call);
    };
  }

 private:
  std::shared_ptr<IPluginV2> clone() const {
    const std::scoped_lock lock(mutex_);
    return clone_of(*plugin_);
  }

  /// A plugin may count on having been initialised by then.
  Tensor serialized(const Ports& inputs, const Ports& outputs) const {
    const std::shared_ptr<IPluginV2> plugin = clone();
    configure(*plugin, inputs, outputs);
    check_status(plugin->initialize(), "initialize");
    Tensor bytes = Tensor::zeros(Element::UInt8, {static_cast<std::int64_t>(plugin->getSerializationSize())});
    plugin->serialize(bytes.mutable_data());
    plugin->terminate();
    return bytes;
  }

  std::shared_ptr<IPluginV2> plugin_;
  Extents largest_;
  mutable std::mutex mutex_;
};

}  // namespace

std::shared_ptr<IPluginV2> clone_of(const IPluginV2& plugin) {
  return owned(plugin.clone(), "the plugin's clone");
}

bool is_legacy(const IPluginV2& plugin) {
  return dynamic_cast<const IPluginV2DynamicExt*>(&plugin) == nullptr &&
         dynamic_cast<const BuiltInPlugin*>(&plugin) == nullptr;
}

std::shared_ptr<const Adapter> adapt(std::shared_ptr<IPluginV2> plugin) {
  return std::make_shared<AdapterV2>(std::move(plugin));
}

std::shared_ptr<const Adapter> restore(IPluginCreator& creator, const Attributes& attributes) {
  const char* name = creator.getPluginName();
  if (!attributes.contains(kSerialized)) {
    Fields fields = Fields::of_node(attributes, creator.getFieldNames());
    return adapt(owned(creator.createPlugin(name, fields.collection()), "the result of createPlugin"));
  }
  const auto bytes = attribute_or<Tensor>(attributes, kSerialized, {});
  return std::make_shared<AdapterV2>(owned(creator.deserializePlugin(name, bytes.data(), bytes.byte_size()),
                                           "the result of deserializePlugin"),
                                     attribute_or<Extents>(attributes, kLargest, {}));
}

}  // namespace kiln::trt
