#include <algorithm>
#include <mutex>

#include "plugins/adapters.h"
#include "plugins/expressions.h"
#include "plugins/fields.h"

namespace kiln::trt {
namespace {

constexpr const char* kShapeInputs = "shape inputs";
constexpr const char* kTactic = "tactic";
constexpr const char* kWorkspace = "workspace bytes";

template <class Capability>
Capability& capability(IPluginV3& plugin, PluginCapabilityType type) {
  return *required(dynamic_cast<Capability*>(plugin.getCapabilityInterface(type)),
                   "a capability of the plugin");
}

IPluginV3OneRuntime& runtime_part(IPluginV3& plugin) {
  return capability<IPluginV3OneRuntime>(plugin, PluginCapabilityType::kRUNTIME);
}

class NoResources final : public IPluginResourceContext {
  IGpuAllocator* getGpuAllocator() const noexcept override { return nullptr; }
  IErrorRecorder* getErrorRecorder() const noexcept override { return nullptr; }
};

/// What a build found out.
struct Findings {
  int shape_inputs = 0;
  std::optional<std::int32_t> tactic;
  /// For the largest shapes, if there are such.
  std::optional<std::size_t> workspace;
};

bool is_bounded(const TensorInfo& port) { return std::ranges::count(port.max, -1) == 0; }

bool accepts_types(IPluginV3OneBuild& build, const Ports& inputs, Ports& outputs) {
  const auto ins = static_cast<std::int32_t>(inputs.size());
  const auto outs = static_cast<std::int32_t>(outputs.size());
  std::vector<TrtType> types(outs);
  if (build.getOutputDataTypes(types.data(), outs, types_of(inputs).data(), ins) != 0) return false;
  Ports all = inputs;
  for (int i = 0; i < outs; ++i) {
    outputs[i].type = to_native(types[i]).element;
    all.push_back(outputs[i]);
  }
  const std::vector<DynamicPluginTensorDesc> descs = to_dynamic_descs(all);
  for (int position = 0; position < ins + outs; ++position) {
    if (!build.supportsFormatCombination(position, descs.data(), ins, outs)) return false;
  }
  return true;
}

/// Gives the size of the workspace.
std::size_t configure(IPluginV3OneBuild& build, const Ports& inputs, const Ports& outputs) {
  const auto in = to_dynamic_descs(inputs);
  const auto out = to_dynamic_descs(outputs);
  const auto ins = static_cast<std::int32_t>(in.size());
  const auto outs = static_cast<std::int32_t>(out.size());
  check_status(build.configurePlugin(in.data(), ins, out.data(), outs), "configurePlugin");
  return build.getWorkspaceSize(in.data(), ins, out.data(), outs);
}

std::int32_t first_tactic(IPluginV3OneBuild& build) {
  std::vector<std::int32_t> tactics(std::max(build.getNbTactics(), 0));
  if (tactics.empty()) return 0;
  check_status(build.getValidTactics(tactics.data(), static_cast<std::int32_t>(tactics.size())),
               "getValidTactics");
  return tactics.front();
}

class AdapterV3 final : public Adapter {
 public:
  AdapterV3(std::shared_ptr<IPluginV3> plugin, const Findings& findings)
      : plugin_(std::move(plugin)), findings_(findings) {}

  std::string name() const override { return or_empty(core().getPluginName()); }

  std::vector<PluginType> output_types(std::span<PluginType> inputs) const override {
    const std::scoped_lock lock(mutex_);
    Expressions expressions;
    std::vector<PluginType> outputs;
    for (Sizes& shape : output_shapes(inputs, expressions)) outputs.push_back({.shape = std::move(shape)});
    Ports in = to_ports(data_of<PluginType>(inputs));
    Ports out = to_ports(outputs);
    negotiate_types(in, [&] { return accepts_types(build_part(*plugin_), in, out); });
    for (std::size_t i = 0; i < in.size(); ++i) inputs[i].type = in[i].type;
    for (std::size_t i = 0; i < outputs.size(); ++i) outputs[i].type = out[i].type;
    auto* aliasing = dynamic_cast<IPluginV3OneBuildV2*>(&build_part(*plugin_));
    for (int i = 0; aliasing != nullptr && i < std::ssize(outputs); ++i) {
      if (aliasing->getAliasedInput(i) >= 0) refuse("a plugin's output cannot alias its input");
    }
    return outputs;
  }

  std::vector<Sizes> exact_shapes(std::span<const PluginType> inputs,
                                  const std::function<Size(int)>& read) const override {
    const std::scoped_lock lock(mutex_);
    Expressions expressions(read);
    std::vector<Sizes> shapes = output_shapes(inputs, expressions);
    return expressions.has_size_tensors() ? shapes : std::vector<Sizes>();
  }

  std::shared_ptr<const Adapter> configured(Ports inputs, Ports outputs,
                                            Attributes& attributes) const override {
    const std::shared_ptr<IPluginV3> plugin = clone();
    IPluginV3OneBuild& build = build_part(*plugin);
    inputs.resize(data_of<TensorInfo>(inputs).size());
    negotiate_types(inputs, [&] { return accepts_types(build, inputs, outputs); });
    const std::size_t workspace = configure(build, inputs, outputs);
    Findings findings{findings_.shape_inputs, first_tactic(build)};
    attributes = {{kPluginVersion, or_empty(core().getPluginVersion())},
                  {kPluginNamespace, or_empty(core().getPluginNamespace())},
                  {kShapeInputs, findings.shape_inputs},
                  {kTactic, *findings.tactic}};
    if (std::ranges::all_of(inputs, is_bounded) && std::ranges::all_of(outputs, is_bounded))
      attributes[kWorkspace] = findings.workspace.emplace(workspace);
    Fields::store(runtime_part(*plugin).getFieldsToSerialize(), attributes);
    return std::make_shared<AdapterV3>(plugin, findings);
  }

  std::size_t scratch_bytes(std::span<const PluginTensor> inputs,
                            std::span<const PluginTensor> outputs) const override {
    if (findings_.workspace) return *findings_.workspace;
    return configure(build_part(*clone()), to_ports(data_of(inputs)), to_ports(outputs));
  }

  PluginKernel create_kernel(const Device& device) const override {
    return [this, device, running = std::shared_ptr<IPluginV3>(), in = Ports(),
            out = Ports()](const PluginCall& call) mutable {
      const std::span<const PluginTensor> inputs = data_of(call.inputs);
      const auto is_same = [](auto tensors, const Ports& ports) {
        return std::ranges::equal(tensors, ports, {}, &PluginTensor::shape, &TensorInfo::shape);
      };
      if (!running || !is_same(inputs, in) || !is_same(call.outputs, out)) {
        in = to_ports(inputs);
        // If the plugin refuses these shapes, the next call must ask again.
        out.clear();
        Ports wanted = to_ports(call.outputs);
        if (running && !findings_.workspace) {
          // Queued work may still use what the clone owns.
          device.synchronize(call.stream);
          running.reset();
        }
        if (!running) running = attach(in, wanted);
        check_status(runtime_part(*running).onShapeChange(
                         to_descs(in).data(), static_cast<std::int32_t>(in.size()), to_descs(wanted).data(),
                         static_cast<std::int32_t>(wanted.size())),
                     "onShapeChange");
        out = std::move(wanted);
      }
      check_status(
          runtime_part(*running).enqueue(to_descs(in).data(), to_descs(out).data(),
                                         addresses_of(inputs).data(), addresses_of(call.outputs).data(),
                                         call.scratch, static_cast<cudaStream_t>(call.stream.handle)),
          "enqueue");
    };
  }

 private:
  IPluginV3OneCore& core() const {
    return capability<IPluginV3OneCore>(*plugin_, PluginCapabilityType::kCORE);
  }

  std::shared_ptr<IPluginV3> clone() const {
    const std::scoped_lock lock(mutex_);
    return clone_of(*plugin_);
  }

  /// Without the shape inputs.
  template <class T>
  std::span<const T> data_of(std::span<const T> inputs) const {
    if (findings_.shape_inputs < 0 || findings_.shape_inputs > std::ssize(inputs))
      reject("the plugin lacks its shape inputs");
    return inputs.first(inputs.size() - findings_.shape_inputs);
  }

  std::vector<Sizes> output_shapes(std::span<const PluginType> inputs, Expressions& expressions) const {
    const auto data_count = static_cast<std::int32_t>(data_of(inputs).size());
    std::vector<DimsExprs> given;
    for (const PluginType& input : inputs) {
      const bool is_data = std::ssize(given) < data_count;
      if (!is_data && !input.values)
        refuse("a plugin's shape input must follow from constants, shapes and shape tensors");
      given.push_back(expressions.wrap(is_data ? input.shape : *input.values));
    }
    IPluginV3OneBuild& build = build_part(*plugin_);
    std::vector<DimsExprs> results(std::max(build.getNbOutputs(), 0));
    check_status(
        build.getOutputShapes(given.data(), data_count, given.data() + data_count, findings_.shape_inputs,
                              results.data(), build.getNbOutputs(), expressions),
        "getOutputShapes");
    std::vector<Sizes> shapes;
    for (const DimsExprs& result : results) shapes.push_back(expressions.unwrap(result));
    return shapes;
  }

  /// A plugin that was not configured for its largest shapes is configured for these.
  std::shared_ptr<IPluginV3> attach(const Ports& inputs, const Ports& outputs) const {
    static NoResources resources;
    const std::shared_ptr<IPluginV3> plugin = clone();
    if (!findings_.workspace) configure(build_part(*plugin), inputs, outputs);
    const std::int32_t tactic = findings_.tactic ? *findings_.tactic : first_tactic(build_part(*plugin));
    std::shared_ptr<IPluginV3> attached(
        required(runtime_part(*plugin).attachToContext(&resources), "the result of attachToContext"));
    check_status(runtime_part(*attached).setTactic(tactic), "setTactic");
    return attached;
  }

  std::shared_ptr<IPluginV3> plugin_;
  Findings findings_;
  mutable std::mutex mutex_;
};

}  // namespace

IPluginV3OneBuild& build_part(IPluginV3& plugin) {
  return capability<IPluginV3OneBuild>(plugin, PluginCapabilityType::kBUILD);
}

std::shared_ptr<IPluginV3> clone_of(IPluginV3& plugin) {
  return std::shared_ptr<IPluginV3>(required(plugin.clone(), "the plugin's clone"));
}

std::shared_ptr<const Adapter> adapt(std::shared_ptr<IPluginV3> plugin, int shape_inputs) {
  return std::make_shared<AdapterV3>(std::move(plugin), Findings{shape_inputs});
}

std::shared_ptr<const Adapter> restore(IPluginCreatorV3One& creator, const Attributes& attributes) {
  Findings findings;
  const bool is_stored = Fields::are_stored(attributes);
  Fields fields =
      is_stored ? Fields::restore(attributes) : Fields::of_node(attributes, creator.getFieldNames());
  if (is_stored) {
    findings.shape_inputs = static_cast<int>(attribute_or<std::int64_t>(attributes, kShapeInputs, 0));
    findings.tactic = attribute_or<std::int64_t>(attributes, kTactic, 0);
    if (attributes.contains(kWorkspace))
      findings.workspace = attribute_or<std::int64_t>(attributes, kWorkspace, 0);
  } else if (attributes.contains("tensorrt_plugin_shape_input_indices")) {
    refuse("an ONNX node's plugin cannot have shape inputs");
  }
  const TensorRTPhase phase = findings.workspace ? TensorRTPhase::kRUNTIME : TensorRTPhase::kBUILD;
  IPluginV3* plugin = creator.createPlugin(creator.getPluginName(), fields.collection(), phase);
  return std::make_shared<AdapterV3>(
      std::shared_ptr<IPluginV3>(required(plugin, "the result of createPlugin")), findings);
}

}  // namespace kiln::trt
