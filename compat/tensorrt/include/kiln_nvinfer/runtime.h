#pragma once

#include "kiln_nvinfer/plugin_registry.h"

namespace nvinfer1 {

KILN_ENUM(ExecutionContextAllocationStrategy, kSTATIC, kON_PROFILE_CHANGE, kUSER_MANAGED);
KILN_ENUM(SerializationFlag, kEXCLUDE_WEIGHTS, kEXCLUDE_LEAN_RUNTIME, kINCLUDE_REFIT);
KILN_ENUM(TempfileControlFlag, kALLOW_IN_MEMORY_FILES, kALLOW_TEMPORARY_FILES);
KILN_ENUM(LayerInformationFormat, kONELINE, kJSON);
KILN_ENUM(EngineStat, kTOTAL_WEIGHTS_SIZE, kSTRIPPED_WEIGHTS_SIZE);
using SerializationFlags = uint32_t;
using TempfileControlFlags = uint32_t;

class IEngineInspector;
class IExecutionContext;

class KILN_NVINFER_API ISerializationConfig final : public IDestroyable {
  KILN_FLAGS(bool, SerializationFlag, Flag, 0);
};

class KILN_NVINFER_API IRuntimeConfig final : public IDestroyable {
  KILN_SETTING(ExecutionContextAllocationStrategy, ExecutionContextAllocationStrategy,
               ExecutionContextAllocationStrategy::kSTATIC);
};

class KILN_NVINFER_API ICudaEngine final : public IReporting {
 public:
  struct State;
  explicit ICudaEngine(std::shared_ptr<State> state);
  ~ICudaEngine() override;
  const std::shared_ptr<State>& state() const noexcept { return mState; }

  IHostMemory* serialize() const noexcept;
  ISerializationConfig* createSerializationConfig() noexcept { return new ISerializationConfig; }
  IHostMemory* serializeWithConfig(ISerializationConfig& config) const noexcept;

  IExecutionContext* createExecutionContext(
      ExecutionContextAllocationStrategy strategy = ExecutionContextAllocationStrategy::kSTATIC) noexcept;
  IExecutionContext* createExecutionContext(IRuntimeConfig* runtimeConfig) noexcept;
  IExecutionContext* createExecutionContextWithoutDeviceMemory() noexcept {
    return createExecutionContext(ExecutionContextAllocationStrategy::kUSER_MANAGED);
  }
  IRuntimeConfig* createRuntimeConfig() noexcept { return new IRuntimeConfig; }
  IEngineInspector* createEngineInspector() const noexcept;

  // ---- Tensors, whose formats are the same in every profile

  int32_t getNbIOTensors() const noexcept;
  const char* getIOTensorName(int32_t index) const noexcept;
  TensorIOMode getTensorIOMode(const char* name) const noexcept;
  Dims getTensorShape(const char* name) const noexcept;
  DataType getTensorDataType(const char* name) const noexcept;
  TensorLocation getTensorLocation(const char* name) const noexcept {
    return isShapeInferenceIO(name) ? TensorLocation::kHOST : TensorLocation::kDEVICE;
  }
  bool isShapeInferenceIO(const char* name) const noexcept;
  bool isDebugTensor(const char* name) const noexcept;
  /// No output has to share an input's memory, though any may.
  const char* getAliasedInputTensor(const char* /*name*/) const noexcept { return nullptr; }
  TensorFormat getTensorFormat(const char* name, int32_t profileIndex = 0) const noexcept;
  const char* getTensorFormatDesc(const char* name, int32_t profileIndex = 0) const noexcept;
  int32_t getTensorVectorizedDim(const char* name, int32_t profileIndex = 0) const noexcept;
  int32_t getTensorComponentsPerElement(const char* name, int32_t profileIndex = 0) const noexcept;
  int32_t getTensorBytesPerComponent(const char* name, int32_t profileIndex = 0) const noexcept;

  // ---- Profiles. An engine that was built with none has one, whose kMAX is -1 where nothing limits a size.

  int32_t getNbOptimizationProfiles() const noexcept;
  Dims getProfileShape(const char* name, int32_t profileIndex, OptProfileSelector select) const noexcept;
  const int32_t* getProfileTensorValues(const char* name, int32_t profileIndex,
                                        OptProfileSelector select) const noexcept;
  const int64_t* getProfileTensorValuesV2(const char* name, int32_t profileIndex,
                                          OptProfileSelector select) const noexcept;
  /// For the kMAX shapes, and for kOPT where there is no limit.
  int64_t getDeviceMemorySizeForProfileV2(int32_t profileIndex) const noexcept;
  int64_t getDeviceMemorySizeV2() const noexcept;
  std::size_t getDeviceMemorySize() const noexcept { return getDeviceMemorySizeV2(); }
  std::size_t getDeviceMemorySizeForProfile(int32_t profileIndex) const noexcept {
    return getDeviceMemorySizeForProfileV2(profileIndex);
  }

  const char* getName() const noexcept;
  int32_t getNbLayers() const noexcept;
  bool isRefittable() const noexcept;
  int64_t getEngineStat(EngineStat stat) const noexcept;
  TacticSources getTacticSources() const noexcept;
  ProfilingVerbosity getProfilingVerbosity() const noexcept;
  HardwareCompatibilityLevel getHardwareCompatibilityLevel() const noexcept;
  EngineCapability getEngineCapability() const noexcept { return EngineCapability::kSTANDARD; }
  int32_t getNbAuxStreams() const noexcept { return 0; }

  // ---- No weights can be streamed

  int64_t getStreamableWeightsSize() const noexcept { return 0; }
  bool setWeightStreamingBudgetV2(int64_t gpuMemoryBudget) noexcept;
  bool setWeightStreamingBudget(int64_t gpuMemoryBudget) noexcept {
    return setWeightStreamingBudgetV2(gpuMemoryBudget);
  }
  int64_t getWeightStreamingBudgetV2() const noexcept { return 0; }
  int64_t getWeightStreamingBudget() const noexcept { return 0; }
  int64_t getMinimumWeightStreamingBudget() const noexcept { return 0; }
  int64_t getWeightStreamingAutomaticBudget() const noexcept { return 0; }
  int64_t getWeightStreamingScratchMemorySize() const noexcept { return 0; }

  // ---- TensorRT 8's bindings: every tensor of profile 0, then of profile 1, and so on

  int32_t getNbBindings() const noexcept { return getNbIOTensors() * getNbOptimizationProfiles(); }
  int32_t getBindingIndex(const char* name) const noexcept;
  const char* getBindingName(int32_t index) const noexcept;
  /// The name without its profile.
  const char* getBindingTensorName(int32_t index) const noexcept;
  bool bindingIsInput(int32_t index) const noexcept {
    return getTensorIOMode(getBindingTensorName(index)) == TensorIOMode::kINPUT;
  }
  Dims getBindingDimensions(int32_t index) const noexcept {
    return getTensorShape(getBindingTensorName(index));
  }
  DataType getBindingDataType(int32_t index) const noexcept {
    return getTensorDataType(getBindingTensorName(index));
  }
  TensorLocation getLocation(int32_t index) const noexcept {
    return getTensorLocation(getBindingTensorName(index));
  }
  TensorFormat getBindingFormat(int32_t index) const noexcept {
    return getTensorFormat(getBindingTensorName(index));
  }
  const char* getBindingFormatDesc(int32_t index) const noexcept {
    return getTensorFormatDesc(getBindingTensorName(index));
  }
  int32_t getBindingVectorizedDim(int32_t index) const noexcept {
    return getTensorVectorizedDim(getBindingTensorName(index));
  }
  int32_t getBindingComponentsPerElement(int32_t index) const noexcept {
    return getTensorComponentsPerElement(getBindingTensorName(index));
  }
  int32_t getBindingBytesPerComponent(int32_t index) const noexcept {
    return getTensorBytesPerComponent(getBindingTensorName(index));
  }
  Dims getProfileDimensions(int32_t index, int32_t profileIndex, OptProfileSelector select) const noexcept {
    return getProfileShape(getBindingTensorName(index), profileIndex, select);
  }
  const int32_t* getProfileShapeValues(int32_t profileIndex, int32_t index,
                                       OptProfileSelector select) const noexcept {
    return getProfileTensorValues(getBindingTensorName(index), profileIndex, select);
  }
  bool isShapeBinding(int32_t index) const noexcept {
    return isShapeInferenceIO(getBindingTensorName(index));
  }
  bool isExecutionBinding(int32_t index) const noexcept { return !isShapeBinding(index); }
  bool hasImplicitBatchDimension() const noexcept;
  int32_t getMaxBatchSize() const noexcept;

 private:
  Log& log() const noexcept override;

  std::shared_ptr<State> mState;
};

class KILN_NVINFER_API IExecutionContext final : public IReporting {
 public:
  class State;
  explicit IExecutionContext(std::unique_ptr<State> state);
  ~IExecutionContext() override;

  const ICudaEngine& getEngine() const noexcept;
  IRuntimeConfig* getRuntimeConfig() const noexcept;
  void setName(const char* name) noexcept;
  const char* getName() const noexcept;

  /// Forgets the shapes that were set.
  bool setOptimizationProfileAsync(int32_t profileIndex, cudaStream_t stream) noexcept;
  int32_t getOptimizationProfile() const noexcept;
  bool setInputShape(const char* name, const Dims& dims) noexcept;
  Dims getTensorShape(const char* name) const noexcept;
  Dims getTensorStrides(const char* name) const noexcept;
  int64_t getMaxOutputSize(const char* name) const noexcept;
  bool allInputDimensionsSpecified() const noexcept;
  bool allInputShapesSpecified() const noexcept;
  /// The number of inputs that still lack a shape or values, or -1 if those given do not fit the network.
  int32_t inferShapes(int32_t nbMaxNames, const char** names) noexcept;

  bool setTensorAddress(const char* name, void* data) noexcept;
  bool setInputTensorAddress(const char* name, const void* data) noexcept {
    return setTensorAddress(name, const_cast<void*>(data));
  }
  bool setOutputTensorAddress(const char* name, void* data) noexcept { return setTensorAddress(name, data); }
  const void* getTensorAddress(const char* name) const noexcept;
  void* getOutputTensorAddress(const char* name) const noexcept {
    return const_cast<void*>(getTensorAddress(name));
  }
  bool setOutputAllocator(const char* name, IOutputAllocator* allocator) noexcept;
  IOutputAllocator* getOutputAllocator(const char* name) const noexcept;

  /// Where this is too little, or none is given, the context uses memory of its own.
  void setDeviceMemoryV2(void* memory, int64_t size) noexcept;
  void setDeviceMemory(void* memory) noexcept;
  std::size_t updateDeviceMemorySizeForShapes() noexcept;

  bool enqueueV3(cudaStream_t stream) noexcept;
  bool executeV2(void* const* bindings) noexcept;
  KILN_BOOL_SETTING(cudaEvent_t, InputConsumedEvent, nullptr);
  KILN_SETTING(bool, DebugSync, false);

  /// With a profiler, each inference is awaited.
  KILN_SETTING(IProfiler*, Profiler, nullptr);
  KILN_SETTING(bool, EnqueueEmitsProfile, true);
  bool reportToProfiler() const noexcept;

  KILN_BOOL_SETTING(IDebugListener*, DebugListener, nullptr);
  bool setTensorDebugState(const char* name, bool flag) noexcept;
  bool getDebugState(const char* name) const noexcept;
  bool setAllTensorsDebugState(bool flag) noexcept;
  bool setUnfusedTensorsDebugState(bool flag) noexcept { return setAllTensorsDebugState(flag); }
  bool getUnfusedTensorsDebugState() const noexcept;

  // ---- These have no effect, and log why

  bool setTemporaryStorageAllocator(IGpuAllocator* allocator) noexcept;
  IGpuAllocator* getTemporaryStorageAllocator() const noexcept { return nullptr; }
  void setPersistentCacheLimit(std::size_t size) noexcept;
  std::size_t getPersistentCacheLimit() const noexcept { return 0; }
  bool setNvtxVerbosity(ProfilingVerbosity verbosity) noexcept;
  ProfilingVerbosity getNvtxVerbosity() const noexcept { return ProfilingVerbosity::kLAYER_NAMES_ONLY; }
  void setAuxStreams(cudaStream_t* auxStreams, int32_t nbStreams) noexcept;
  bool setCommunicator(void* communicator) noexcept;

  // ---- TensorRT 8

  bool enqueueV2(void* const* bindings, cudaStream_t stream, cudaEvent_t* inputConsumed) noexcept;
  bool enqueue(int32_t batchSize, void* const* bindings, cudaStream_t stream,
               cudaEvent_t* inputConsumed) noexcept;
  bool execute(int32_t batchSize, void* const* bindings) noexcept;
  bool setOptimizationProfile(int32_t profileIndex) noexcept {
    return setOptimizationProfileAsync(profileIndex, nullptr);
  }
  bool setBindingDimensions(int32_t index, Dims dims) noexcept {
    return setInputShape(getEngine().getBindingTensorName(index), dims);
  }
  Dims getBindingDimensions(int32_t index) const noexcept {
    return getTensorShape(getEngine().getBindingTensorName(index));
  }
  Dims getStrides(int32_t index) const noexcept {
    return getTensorStrides(getEngine().getBindingTensorName(index));
  }
  bool setInputShapeBinding(int32_t index, const int32_t* data) noexcept;

 private:
  Log& log() const noexcept override;
  void launch(cudaStream_t stream, cudaEvent_t inputConsumed, bool waits);

  std::unique_ptr<State> mState;
};

/// Its text is valid until the next call.
class KILN_NVINFER_API IEngineInspector final : public IReporting {
 public:
  explicit IEngineInspector(std::shared_ptr<ICudaEngine::State> engine) : mEngine(std::move(engine)) {}

  /// Selects the profile that the context is using now.
  bool setExecutionContext(const IExecutionContext* context) noexcept;
  const IExecutionContext* getExecutionContext() const noexcept { return mContext; }
  const char* getLayerInformation(int32_t layerIndex, LayerInformationFormat format) const noexcept;
  const char* getEngineInformation(LayerInformationFormat format) const noexcept;

 private:
  Log& log() const noexcept override;

  std::shared_ptr<ICudaEngine::State> mEngine;
  const IExecutionContext* mContext = nullptr;
  int32_t mProfile = 0;
  mutable std::string mText;
};

class KILN_NVINFER_API IRuntime final : public IReporting {
 public:
  explicit IRuntime(ILogger& logger);
  ~IRuntime() override;

  /// The third argument is TensorRT 7's plugin factory.
  ICudaEngine* deserializeCudaEngine(const void* blob, std::size_t size, std::nullptr_t = nullptr) noexcept;
  ICudaEngine* deserializeCudaEngine(IStreamReader& reader);
  ICudaEngine* deserializeCudaEngine(IStreamReaderV2& reader);
  IPluginRegistry& getPluginRegistry() noexcept { return *::getPluginRegistry(); }

  // ---- None of these has an effect

  void setDLACore(int32_t dlaCore) noexcept;
  int32_t getDLACore() const noexcept { return -1; }
  int32_t getNbDLACores() const noexcept { return 0; }
  void setGpuAllocator(IGpuAllocator* allocator) noexcept;
  IRuntime* loadRuntime(const char* path) noexcept;
  void setTemporaryDirectory(const char* path) noexcept { mTemporaryDirectory = path != nullptr ? path : ""; }
  const char* getTemporaryDirectory() const noexcept { return mTemporaryDirectory.c_str(); }
  KILN_SETTING(TempfileControlFlags, TempfileControlFlags, 3);
  KILN_SETTING(bool, EngineHostCodeAllowed, false);
  KILN_BOOL_SETTING(int32_t, MaxThreads, 1);

 private:
  Log& log() const noexcept override { return *mLog; }

  std::unique_ptr<Log> mLog;
  std::string mTemporaryDirectory;
};

/// Each refit reads all the weights that are set, so they must stay valid until they are unset or replaced.
/// Contexts of the engine use them from their next inference.
class KILN_NVINFER_API IRefitter final : public IReporting {
 public:
  struct State;
  IRefitter(ICudaEngine& engine, ILogger& logger);
  ~IRefitter() override;
  const std::shared_ptr<State>& state() const noexcept { return mState; }

  bool setNamedWeights(const char* name, Weights weights,
                       TensorLocation location = TensorLocation::kHOST) noexcept;
  bool setWeights(const char* layerName, WeightsRole role, Weights weights) noexcept;
  bool unsetNamedWeights(const char* name) noexcept;
  Weights getNamedWeights(const char* name) const noexcept;
  TensorLocation getWeightsLocation(const char* name) const noexcept;
  Weights getWeightsPrototype(const char* name) const noexcept;

  // Each gives the number of weights, and writes at most `size` of them. Only a stripped engine misses any.
  int32_t getAllWeights(int32_t size, const char** names) noexcept;
  int32_t getMissingWeights(int32_t size, const char** names) noexcept;
  int32_t getAll(int32_t size, const char** layerNames, WeightsRole* roles) noexcept;
  int32_t getMissing(int32_t size, const char** layerNames, WeightsRole* roles) noexcept;

  bool refitCudaEngine() noexcept { return refitCudaEngineAsync(nullptr); }
  /// It waits for the stream, and has finished when it returns.
  bool refitCudaEngineAsync(cudaStream_t stream) noexcept;

  // ---- Weights are not checked for NaN, and no tensor has a dynamic range

  KILN_SETTING(bool, WeightsValidation, false);
  KILN_BOOL_SETTING(int32_t, MaxThreads, 1);
  int32_t getTensorsWithDynamicRange(int32_t /*size*/, const char** /*names*/) const noexcept { return 0; }
  bool setDynamicRange(const char* tensorName, float min, float max) noexcept;

 private:
  Log& log() const noexcept override;

  std::shared_ptr<State> mState;
};

KILN_NVINFER_API IRuntime* createInferRuntime(ILogger& logger) noexcept;
/// Null if the engine is not refittable.
KILN_NVINFER_API IRefitter* createInferRefitter(ICudaEngine& engine, ILogger& logger) noexcept;

}  // namespace nvinfer1
