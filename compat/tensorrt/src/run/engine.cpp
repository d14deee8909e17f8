#include <algorithm>

#include "notes.h"
#include "run/context_state.h"

namespace nvinfer1 {

using namespace kiln::trt;

namespace {

/// What `read` makes of the tensor `name`.
template <class Read, class Result = std::invoke_result_t<Read, const Binding&>>
Result about(const ICudaEngine::State& engine, std::string_view call, const char* name, const Read& read,
             Result on_failure = {}) {
  return engine.log.guard(call, [&] { return read(engine.binding(name)); }, on_failure);
}

const auto& values_of(const ICudaEngine::State& engine, const Binding& tensor, int profile,
                      OptProfileSelector select) {
  const auto found = engine.shape_values.find({tensor.name, profile, select});
  if (found == engine.shape_values.end())
    reject("'{}' is not a shape tensor of profile {}", tensor.name, profile);
  return found->second;
}

}  // namespace

ICudaEngine::ICudaEngine(std::shared_ptr<State> state) : mState(std::move(state)) {
  // Later handles are the contexts' own.
  if (mState.use_count() == 1) mState->handle = this;
}

ICudaEngine::~ICudaEngine() {
  const ICudaEngine* self = this;
  mState->handle.compare_exchange_strong(self, nullptr);
}

IReporting::Log& ICudaEngine::log() const noexcept { return mState->log; }

IHostMemory* ICudaEngine::serialize() const noexcept {
  return log().guard("serialize",
                     [&] { return to_host_memory(mState->native().serialize({mState->strips_weights})); });
}

IHostMemory* ICudaEngine::serializeWithConfig(ISerializationConfig& config) const noexcept {
  return log().guard("serializeWithConfig", [&] {
    return to_host_memory(mState->native().serialize({config.getFlag(SerializationFlag::kEXCLUDE_WEIGHTS)}));
  });
}

IExecutionContext* ICudaEngine::createExecutionContext(ExecutionContextAllocationStrategy strategy) noexcept {
  return log().guard("createExecutionContext", [&] {
    return new IExecutionContext(std::make_unique<IExecutionContext::State>(mState, strategy));
  });
}

IExecutionContext* ICudaEngine::createExecutionContext(IRuntimeConfig* runtimeConfig) noexcept {
  return runtimeConfig != nullptr
             ? createExecutionContext(runtimeConfig->getExecutionContextAllocationStrategy())
             : createExecutionContext();
}

IEngineInspector* ICudaEngine::createEngineInspector() const noexcept { return new IEngineInspector(mState); }

int32_t ICudaEngine::getNbIOTensors() const noexcept { return mState->io_count; }

const char* ICudaEngine::getIOTensorName(int32_t index) const noexcept {
  return log().guard("getIOTensorName", [&] {
    const auto tensors = std::span(mState->bindings).first(mState->io_count);
    return item_at(tensors, index, "input or output").name.c_str();
  });
}

TensorIOMode ICudaEngine::getTensorIOMode(const char* name) const noexcept {
  // Callers use this one to ask whether there is such a tensor.
  const auto found =
      std::ranges::find(mState->bindings, std::string_view(name != nullptr ? name : ""), &Binding::name);
  return found != mState->bindings.end() ? found->mode : TensorIOMode::kNONE;
}

Dims ICudaEngine::getTensorShape(const char* name) const noexcept {
  return about(
      *mState, "getTensorShape", name, [&](const Binding& x) { return mState->to_caller(x.shape); }, kNoDims);
}

DataType ICudaEngine::getTensorDataType(const char* name) const noexcept {
  return about(*mState, "getTensorDataType", name, [](const Binding& x) { return x.type; });
}

bool ICudaEngine::isShapeInferenceIO(const char* name) const noexcept {
  return about(*mState, "isShapeInferenceIO", name, [](const Binding& x) { return x.is_shape_input(); });
}

bool ICudaEngine::isDebugTensor(const char* name) const noexcept {
  return name != nullptr && std::ranges::any_of(mState->bindings, [&](const Binding& x) {
           return x.is_debug && x.name == name;
         });
}

TensorFormat ICudaEngine::getTensorFormat(const char* name, int32_t /*profileIndex*/) const noexcept {
  return about(*mState, "getTensorFormat", name, [](const Binding& x) { return to_format(x.layout); });
}

const char* ICudaEngine::getTensorFormatDesc(const char* name, int32_t /*profileIndex*/) const noexcept {
  return about(*mState, "getTensorFormatDesc", name,
               [](const Binding& x) { return x.format_description.c_str(); });
}

int32_t ICudaEngine::getTensorVectorizedDim(const char* name, int32_t /*profileIndex*/) const noexcept {
  const auto find = [&](const Binding& x) {
    return x.layout.channel_multiple > 1 ? x.layout.channel_axis(mState->to_caller(x.shape).nbDims) : -1;
  };
  return about(*mState, "getTensorVectorizedDim", name, find, -1);
}

int32_t ICudaEngine::getTensorComponentsPerElement(const char* name,
                                                   int32_t /*profileIndex*/) const noexcept {
  return about(
      *mState, "getTensorComponentsPerElement", name,
      [](const Binding& x) { return x.layout.channel_multiple; }, -1);
}

int32_t ICudaEngine::getTensorBytesPerComponent(const char* name, int32_t /*profileIndex*/) const noexcept {
  return about(
      *mState, "getTensorBytesPerComponent", name,
      [](const Binding& x) { return static_cast<int32_t>(size_of(x.element)); }, -1);
}

int32_t ICudaEngine::getNbOptimizationProfiles() const noexcept {
  return static_cast<int32_t>(mState->native_inputs.size());
}

Dims ICudaEngine::getProfileShape(const char* name, int32_t profileIndex,
                                  OptProfileSelector select) const noexcept {
  const auto find = [&](const Binding& x) {
    const auto& inputs = item_at(mState->native_inputs, profileIndex, "profile");
    if (x.mode != TensorIOMode::kINPUT) reject("'{}' is not an input", x.name);
    if (x.is_shape_input()) return to_dims(x.shape);
    const std::array shapes = {&inputs[x.position].min, &inputs[x.position].opt, &inputs[x.position].max};
    return mState->to_caller(x.layout.logical_shape(*item_at(shapes, static_cast<int>(select), "selector")));
  };
  return about(*mState, "getProfileShape", name, find, kNoDims);
}

const int32_t* ICudaEngine::getProfileTensorValues(const char* name, int32_t profileIndex,
                                                   OptProfileSelector select) const noexcept {
  return about(*mState, "getProfileTensorValues", name,
               [&](const Binding& x) { return values_of(*mState, x, profileIndex, select).second.data(); });
}

const int64_t* ICudaEngine::getProfileTensorValuesV2(const char* name, int32_t profileIndex,
                                                     OptProfileSelector select) const noexcept {
  return about(*mState, "getProfileTensorValuesV2", name,
               [&](const Binding& x) { return values_of(*mState, x, profileIndex, select).first.data(); });
}

int64_t ICudaEngine::getDeviceMemorySizeForProfileV2(int32_t profileIndex) const noexcept {
  return log().guard("getDeviceMemorySize",
                     [&] { return static_cast<int64_t>(mState->memory_needed(profileIndex)); });
}

int64_t ICudaEngine::getDeviceMemorySizeV2() const noexcept {
  int64_t most = 0;
  for (int32_t profile = 0; profile < getNbOptimizationProfiles(); ++profile)
    most = std::max(most, getDeviceMemorySizeForProfileV2(profile));
  return most;
}

const char* ICudaEngine::getName() const noexcept {
  const auto found = mState->metadata.find(notes::kName);
  return found != mState->metadata.end() ? found->second.c_str() : "Unnamed Network 0";
}

int32_t ICudaEngine::getNbLayers() const noexcept {
  return static_cast<int32_t>(mState->native().layers().size());
}
bool ICudaEngine::isRefittable() const noexcept { return mState->native().is_refittable(); }

int64_t ICudaEngine::getEngineStat(EngineStat stat) const noexcept {
  const auto find = [&] {
    const kiln::Engine engine = mState->native();
    if (stat == EngineStat::kTOTAL_WEIGHTS_SIZE) return static_cast<int64_t>(engine.memory_use().weights);
    int64_t stripped = 0;
    for (const auto& [name, value] : engine.lacks_weights() ? engine.weights() : kiln::TensorMap())
      stripped += static_cast<int64_t>(value.byte_size());
    return stripped;
  };
  return log().guard("getEngineStat", find, -1);
}

TacticSources ICudaEngine::getTacticSources() const noexcept {
  return static_cast<TacticSources>(
      mState->number(notes::kTacticSources, BuilderSettings().getTacticSources()));
}

ProfilingVerbosity ICudaEngine::getProfilingVerbosity() const noexcept {
  return static_cast<ProfilingVerbosity>(
      mState->number(notes::kVerbosity, static_cast<int>(ProfilingVerbosity::kDETAILED)));
}

HardwareCompatibilityLevel ICudaEngine::getHardwareCompatibilityLevel() const noexcept {
  return static_cast<HardwareCompatibilityLevel>(mState->number(notes::kCompatibility, 0));
}

bool ICudaEngine::setWeightStreamingBudgetV2(int64_t /*gpuMemoryBudget*/) noexcept {
  log().warn("Weight streaming is not supported: all weights stay on the device");
  return true;
}

int32_t ICudaEngine::getBindingIndex(const char* name) const noexcept {
  const auto found = std::ranges::find(mState->binding_names, name != nullptr ? name : "");
  return found != mState->binding_names.end() ? static_cast<int32_t>(found - mState->binding_names.begin())
                                              : -1;
}

const char* ICudaEngine::getBindingName(int32_t index) const noexcept {
  return log().guard("getBindingName",
                     [&] { return item_at(mState->binding_names, index, "binding").c_str(); });
}

const char* ICudaEngine::getBindingTensorName(int32_t index) const noexcept {
  return getBindingName(index) != nullptr ? getIOTensorName(index % getNbIOTensors()) : nullptr;
}

bool ICudaEngine::hasImplicitBatchDimension() const noexcept { return mState->max_batch > 0; }
int32_t ICudaEngine::getMaxBatchSize() const noexcept { return std::max(mState->max_batch, 1); }

}  // namespace nvinfer1
