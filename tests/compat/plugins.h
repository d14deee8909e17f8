#pragma once

// Plugins of each of TensorRT's kinds. They compute on the host, so that they run beside any device.

#include <cstring>

#include "compat/helpers.h"

namespace trt_test {

/// Plugins that exist, and those that are initialised.
inline int live_plugins = 0;
inline int initialised_plugins = 0;
inline std::int64_t last_configured_size = 0;

struct Counted {
  Counted() { ++live_plugins; }
  Counted(const Counted&) { ++live_plugins; }
  ~Counted() { --live_plugins; }
};

/// Multiplies by a factor, through its workspace.
template <class Self, class Interface>
struct ScalingV2 : Interface {
  const char* getPluginType() const noexcept override { return Self::kName; }
  const char* getPluginVersion() const noexcept override { return "1"; }
  void setPluginNamespace(const char*) noexcept override {}
  const char* getPluginNamespace() const noexcept override { return ""; }
  int32_t getNbOutputs() const noexcept override { return 1; }
  DataType getOutputDataType(int32_t, const DataType* inputs, int32_t) const noexcept override {
    return inputs[0];
  }
  int32_t initialize() noexcept override { return ++initialised_plugins, 0; }
  void terminate() noexcept override { --initialised_plugins; }
  std::size_t getSerializationSize() const noexcept override { return sizeof factor; }
  void serialize(void* buffer) const noexcept override { std::memcpy(buffer, &factor, sizeof factor); }
  Interface* clone() const noexcept override { return new Self(static_cast<const Self&>(*this)); }
  void destroy() noexcept override { delete this; }

  int32_t scale(const void* x, void* y, void* workspace, int64_t count, cudaStream_t stream) const {
    Floats values = download<float>(x, count, stream);
    for (float& value : values) value *= factor;
    upload(workspace, values, stream);
    device().copy(y, workspace, count * sizeof(float), {stream});
    return factor == 0 ? 7 : 0;
  }

  float factor = 1;
  Counted counted;
};

/// Sees no batch.
struct LegacyScaling final : ScalingV2<LegacyScaling, IPluginV2IOExt> {
  static constexpr const char* kName = "LegacyScaling";

  Dims getOutputDimensions(int32_t, const Dims* inputs, int32_t) noexcept override {
    return {1, {kiln::element_count(sizes(inputs[0]))}};
  }
  bool supportsFormatCombination(int32_t at, const PluginTensorDesc* all, int32_t,
                                 int32_t) const noexcept override {
    return all[at].type == DataType::kFLOAT;
  }
  void configurePlugin(const PluginTensorDesc*, int32_t, const PluginTensorDesc* out,
                       int32_t) noexcept override {
    width = out[0].dims.d[0];
  }
  std::size_t getWorkspaceSize(int32_t batch) const noexcept override {
    return batch * width * sizeof(float);
  }
  int32_t enqueue(int32_t batch, const void* const* x, void* const* y, void* workspace,
                  cudaStream_t stream) noexcept override {
    return scale(x[0], y[0], workspace, batch * width, stream);
  }

  int64_t width = 0;
};

/// Keeps the first half of the rows.
struct DynamicScaling final : ScalingV2<DynamicScaling, IPluginV2DynamicExt> {
  static constexpr const char* kName = "DynamicScaling";

  DimsExprs getOutputDimensions(int32_t, const DimsExprs* inputs, int32_t,
                                IExprBuilder& builder) noexcept override {
    DimsExprs shape = inputs[0];
    shape.d[0] = builder.operation(DimensionOperation::kCEIL_DIV, *shape.d[0], *builder.constant(2));
    return shape;
  }
  bool supportsFormatCombination(int32_t at, const PluginTensorDesc* all, int32_t,
                                 int32_t) noexcept override {
    return all[at].type == DataType::kFLOAT;
  }
  void configurePlugin(const DynamicPluginTensorDesc* in, int32_t, const DynamicPluginTensorDesc*,
                       int32_t) noexcept override {
    last_configured_size = in[0].max.d[0];
  }
  std::size_t getWorkspaceSize(const PluginTensorDesc*, int32_t, const PluginTensorDesc* out,
                               int32_t) const noexcept override {
    return kiln::element_count(sizes(out[0].dims)) * sizeof(float);
  }
  int32_t enqueue(const PluginTensorDesc*, const PluginTensorDesc* out, const void* const* x, void* const* y,
                  void* workspace, cudaStream_t stream) noexcept override {
    return scale(x[0], y[0], workspace, kiln::element_count(sizes(out[0].dims)), stream);
  }
};

template <class Interface>
struct CreatorOfOneFloat : Interface {
  const char* getPluginVersion() const noexcept override { return "1"; }
  const char* getPluginNamespace() const noexcept override { return ""; }
  const PluginFieldCollection* getFieldNames() noexcept override { return &listed; }

  PluginField field{"value", nullptr, PluginFieldType::kFLOAT32, 1};
  PluginFieldCollection listed{1, &field};
};

template <class Plugin>
struct CreatorV2 final : CreatorOfOneFloat<IPluginCreator> {
  const char* getPluginName() const noexcept override { return Plugin::kName; }
  void setPluginNamespace(const char*) noexcept override {}
  IPluginV2* createPlugin(const char* name, const PluginFieldCollection* given) noexcept override {
    return deserializePlugin(name, given->fields[0].data, sizeof(float));
  }
  IPluginV2* deserializePlugin(const char*, const void* data, std::size_t size) noexcept override {
    auto* plugin = new Plugin;
    std::memcpy(&plugin->factor, data, size);
    return plugin;
  }
};

/// Gives the elements of a vector that exceed a threshold, and their number.
struct Filter final : IPluginV3, IPluginV3OneCore, IPluginV3OneBuild, IPluginV3OneRuntime {
  static constexpr int64_t kRefusedLength = 1;

  explicit Filter(float value) : threshold(value) {}

  IPluginCapability* getCapabilityInterface(PluginCapabilityType type) noexcept override {
    if (type == PluginCapabilityType::kBUILD) return static_cast<IPluginV3OneBuild*>(this);
    if (type == PluginCapabilityType::kRUNTIME) return static_cast<IPluginV3OneRuntime*>(this);
    return static_cast<IPluginV3OneCore*>(this);
  }
  IPluginV3* clone() noexcept override { return new Filter(threshold); }
  IPluginV3* attachToContext(IPluginResourceContext*) noexcept override { return clone(); }
  const char* getPluginName() const noexcept override { return "Filter"; }
  const char* getPluginVersion() const noexcept override { return "1"; }
  const char* getPluginNamespace() const noexcept override { return ""; }
  const PluginFieldCollection* getFieldsToSerialize() noexcept override { return &stored; }

  int32_t getNbOutputs() const noexcept override { return 2; }
  int32_t getOutputDataTypes(DataType* outputs, int32_t, const DataType*, int32_t) const noexcept override {
    outputs[0] = DataType::kFLOAT;
    outputs[1] = DataType::kINT32;
    return 0;
  }
  int32_t getOutputShapes(const DimsExprs* inputs, int32_t, const DimsExprs*, int32_t, DimsExprs* outputs,
                          int32_t, IExprBuilder& builder) noexcept override {
    outputs[0] = {1, {builder.declareSizeTensor(1, *builder.constant(1), *inputs[0].d[0])}};
    outputs[1].nbDims = 0;
    return 0;
  }
  bool supportsFormatCombination(int32_t at, const DynamicPluginTensorDesc* all, int32_t,
                                 int32_t) noexcept override {
    return at > 0 || all[0].desc.type == DataType::kFLOAT;
  }
  int32_t configurePlugin(const DynamicPluginTensorDesc*, int32_t, const DynamicPluginTensorDesc*,
                          int32_t) noexcept override {
    return 0;
  }
  int32_t onShapeChange(const PluginTensorDesc* in, int32_t, const PluginTensorDesc*,
                        int32_t) noexcept override {
    if (in[0].dims.d[0] == kRefusedLength) return 1;
    count = in[0].dims.d[0];
    return 0;
  }
  int32_t enqueue(const PluginTensorDesc*, const PluginTensorDesc*, const void* const* x, void* const* y,
                  void*, cudaStream_t stream) noexcept override {
    Floats values = download<float>(x[0], count, stream);
    std::erase_if(values, [&](float value) { return value <= threshold; });
    upload(y[0], values, stream);
    upload(y[1], std::vector{static_cast<int32_t>(values.size())}, stream);
    return 0;
  }

  float threshold;
  int64_t count = 0;
  PluginField field{"value", &threshold, PluginFieldType::kFLOAT32, 1};
  PluginFieldCollection stored{1, &field};
  Counted counted;
};

struct FilterCreator final : CreatorOfOneFloat<IPluginCreatorV3One> {
  const char* getPluginName() const noexcept override { return "Filter"; }
  IPluginV3* createPlugin(const char*, const PluginFieldCollection* given, TensorRTPhase) noexcept override {
    return new Filter(*static_cast<const float*>(given->fields[0].data));
  }
};

}  // namespace trt_test
