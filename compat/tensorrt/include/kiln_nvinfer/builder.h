#pragma once

#include <map>

#include "kiln_nvinfer/network.h"
#include "kiln_nvinfer/runtime.h"

namespace kiln {
class TimingCache;
}

namespace nvinfer1 {

KILN_ENUM(BuilderFlag, kFP16, kINT8, kDEBUG, kGPU_FALLBACK, kREFIT, kDISABLE_TIMING_CACHE, kTF32,
          kSPARSE_WEIGHTS, kSAFETY_SCOPE, kOBEY_PRECISION_CONSTRAINTS, kPREFER_PRECISION_CONSTRAINTS,
          kDIRECT_IO, kREJECT_EMPTY_ALGORITHMS, kVERSION_COMPATIBLE, kEXCLUDE_LEAN_RUNTIME, kFP8,
          kERROR_ON_TIMING_CACHE_MISS, kBF16, kDISABLE_COMPILATION_CACHE, kSTRIP_PLAN,
          kWEIGHTLESS = kSTRIP_PLAN, kREFIT_IDENTICAL, kWEIGHT_STREAMING, kINT4, kREFIT_INDIVIDUAL,
          kSTRICT_NANS, kMONITOR_MEMORY, kFP4, kEDITABLE_TIMING_CACHE, kDISTRIBUTIVE_INDEPENDENCE,
          kSTRICT_TYPES);
KILN_ENUM(QuantizationFlag, kCALIBRATE_BEFORE_FUSION);
KILN_ENUM(MemoryPoolType, kWORKSPACE, kDLA_MANAGED_SRAM, kDLA_LOCAL_DRAM, kDLA_GLOBAL_DRAM, kTACTIC_DRAM,
          kTACTIC_SHARED_MEMORY);
KILN_ENUM(PreviewFeature, kPROFILE_SHARING_0806, kALIASED_PLUGIN_IO_10_03, kRUNTIME_ACTIVATION_RESIZE_10_10,
          kMULTIDEVICE_RUNTIME_10_16);
KILN_ENUM(RuntimePlatform, kSAME_AS_BUILD, kWINDOWS_AMD64);
KILN_ENUM(TilingOptimizationLevel, kNONE, kFAST, kMODERATE, kFULL);
using BuilderFlags = uint32_t;
using QuantizationFlags = uint32_t;

/// It lives as long as its builder, or any network or config of that builder, or a config that it is added
/// to.
class KILN_NVINFER_API IOptimizationProfile final
    : public INoCopy,
      public std::enable_shared_from_this<IOptimizationProfile> {
 public:
  /// By input, and then by OptProfileSelector.
  using Ranges = std::map<std::string, std::map<OptProfileSelector, std::vector<int64_t>>>;

  bool setDimensions(const char* inputName, OptProfileSelector select, const Dims& dims) noexcept;
  Dims getDimensions(const char* inputName, OptProfileSelector select) const noexcept;
  /// An input that is given values is a shape tensor of the engine, and is passed in host memory.
  bool setShapeValuesV2(const char* inputName, OptProfileSelector select, const int64_t* values,
                        int32_t nbValues) noexcept;
  bool setShapeValues(const char* inputName, OptProfileSelector select, const int32_t* values,
                      int32_t nbValues) noexcept;
  int32_t getNbShapeValues(const char* inputName) const noexcept;
  const int64_t* getShapeValuesV2(const char* inputName, OptProfileSelector select) const noexcept;
  const int32_t* getShapeValues(const char* inputName, OptProfileSelector select) const noexcept;
  bool isValid() const noexcept;
  /// Profiles share their weights as it is.
  KILN_BOOL_SETTING(float, ExtraMemoryTarget, 1);

  const Ranges& shapes() const noexcept { return mShapes; }
  const Ranges& values() const noexcept { return mValues; }

 private:
  Ranges mShapes;
  Ranges mValues;
  std::map<std::string, std::map<OptProfileSelector, std::vector<int32_t>>> mNarrowValues;
};

class KILN_NVINFER_API ITimingCache final : public IDestroyable {
 public:
  explicit ITimingCache(std::shared_ptr<kiln::TimingCache> entries) : mEntries(std::move(entries)) {}
  const std::shared_ptr<kiln::TimingCache>& entries() const noexcept { return mEntries; }

  IHostMemory* serialize() const noexcept;
  /// Entries of any devices go together, so nothing can mismatch.
  bool combine(const ITimingCache& inputCache, bool ignoreMismatch) noexcept;
  bool reset() noexcept;

 private:
  std::shared_ptr<kiln::TimingCache> mEntries;
};

/// The values of an IBuilderConfig. The build says which of them have no effect, and refuses some.
class KILN_NVINFER_API BuilderSettings {
  KILN_FLAGS(void, BuilderFlag, Flag, kilnBit(BuilderFlag::kTF32));
  KILN_SETTING(int32_t, BuilderOptimizationLevel, 3);
  KILN_BOOL_SETTING(TacticSources, TacticSources, (1U << EnumMax<TacticSource>()) - 1);
  KILN_SETTING(ProfilingVerbosity, ProfilingVerbosity, ProfilingVerbosity::kLAYER_NAMES_ONLY);
  KILN_SETTING(IProgressMonitor*, ProgressMonitor, nullptr);

  KILN_SETTING(int32_t, AvgTimingIterations, 1);
  KILN_SETTING(int32_t, MinTimingIterations, 1);
  KILN_SETTING(int32_t, MaxNbTactics, -1);
  KILN_SETTING(int32_t, MaxAuxStreams, -1);
  KILN_SETTING(cudaStream_t, ProfileStream, nullptr);
  KILN_BOOL_SETTING(TilingOptimizationLevel, TilingOptimizationLevel, TilingOptimizationLevel::kNONE);
  KILN_BOOL_SETTING(int64_t, L2LimitForTiling, -1);
  KILN_SETTING(HardwareCompatibilityLevel, HardwareCompatibilityLevel, HardwareCompatibilityLevel::kNONE);
  KILN_SETTING(RuntimePlatform, RuntimePlatform, RuntimePlatform::kSAME_AS_BUILD);
  KILN_SETTING(EngineCapability, EngineCapability, EngineCapability::kSTANDARD);
  KILN_SETTING(DeviceType, DefaultDeviceType, DeviceType::kGPU);
  KILN_SETTING(int32_t, DLACore, -1);
  KILN_SETTING(IInt8Calibrator*, Int8Calibrator, nullptr);
  KILN_FLAGS(void, QuantizationFlag, QuantizationFlag, 0);

  /// What a pool reads as until it is given a limit.
  static constexpr std::size_t kNoLimit = static_cast<std::size_t>(1) << 40;
  void setMemoryPoolLimit(MemoryPoolType pool, std::size_t size) noexcept { mPools[pool] = size; }
  std::size_t getMemoryPoolLimit(MemoryPoolType pool) const noexcept {
    return mPools.count(pool) != 0 ? mPools.at(pool) : std::size_t{kNoLimit};
  }
  void setMaxWorkspaceSize(std::size_t size) noexcept {
    setMemoryPoolLimit(MemoryPoolType::kWORKSPACE, size);
  }
  std::size_t getMaxWorkspaceSize() const noexcept { return getMemoryPoolLimit(MemoryPoolType::kWORKSPACE); }

  void setPreviewFeature(PreviewFeature feature, bool enable) noexcept {
    mPreviews = enable ? mPreviews | kilnBit(feature) : mPreviews & ~kilnBit(feature);
  }
  bool getPreviewFeature(PreviewFeature feature) const noexcept {
    return (mPreviews & kilnBit(feature)) != 0;
  }

  void setDeviceType(const ILayer* layer, DeviceType type) noexcept { mDevices[layer] = type; }
  DeviceType getDeviceType(const ILayer* layer) const noexcept {
    return isDeviceTypeSet(layer) ? mDevices.at(layer) : mDefaultDeviceType;
  }
  bool isDeviceTypeSet(const ILayer* layer) const noexcept { return mDevices.count(layer) != 0; }
  void resetDeviceType(const ILayer* layer) noexcept { mDevices.erase(layer); }
  bool canRunOnDLA(const ILayer* /*layer*/) const noexcept { return false; }

  void setPluginsToSerialize(const char* const* paths, int32_t nbPaths) noexcept;
  const char* getPluginToSerialize(int32_t index) const noexcept;
  int32_t getNbPluginsToSerialize() const noexcept { return static_cast<int32_t>(mPlugins.size()); }

  /// Its position, or -1.
  int32_t addOptimizationProfile(const IOptimizationProfile* profile) noexcept;
  int32_t getNbOptimizationProfiles() const noexcept { return static_cast<int32_t>(mProfiles.size()); }
  const IOptimizationProfile& profile(int32_t index) const noexcept { return *mProfiles[index]; }
  bool setCalibrationProfile(const IOptimizationProfile* profile) noexcept;
  const IOptimizationProfile* getCalibrationProfile() const noexcept { return mCalibrationProfile.get(); }

  /// It shares the entries of the one that was set, and belongs to the config.
  const ITimingCache* getTimingCache() const noexcept { return mTimingCache.get(); }
  bool ignoresMismatch() const noexcept { return mIgnoresMismatch; }

 protected:
  std::shared_ptr<ITimingCache> mTimingCache;
  bool mIgnoresMismatch = false;

 private:
  std::map<MemoryPoolType, std::size_t> mPools;
  uint32_t mPreviews = 0;
  std::map<const ILayer*, DeviceType> mDevices;
  std::vector<std::string> mPlugins;
  std::vector<std::shared_ptr<const IOptimizationProfile>> mProfiles;
  std::shared_ptr<const IOptimizationProfile> mCalibrationProfile;
};

class IBuilderConfig;

class KILN_NVINFER_API IBuilder final : public IReporting {
 public:
  struct State;
  explicit IBuilder(ILogger& logger);
  explicit IBuilder(std::shared_ptr<State> state);
  ~IBuilder() override;

  INetworkDefinition* createNetworkV2(NetworkDefinitionCreationFlags flags) noexcept;
  IBuilderConfig* createBuilderConfig() noexcept;
  IOptimizationProfile* createOptimizationProfile() noexcept;
  IPluginRegistry& getPluginRegistry() noexcept { return *::getPluginRegistry(); }
  /// Resets the builder's own settings. What it has created stays usable.
  void reset() noexcept;

  ICudaEngine* buildEngineWithConfig(INetworkDefinition& network, IBuilderConfig& config) noexcept;
  IHostMemory* buildSerializedNetwork(INetworkDefinition& network, IBuilderConfig& config) noexcept;
  bool buildSerializedNetworkToStream(INetworkDefinition& network, IBuilderConfig& config,
                                      IStreamWriter& writer) noexcept;
  bool isNetworkSupported(const INetworkDefinition& network, const IBuilderConfig& config) const noexcept;

  /// Gives an implicit batch to the networks that were created without kEXPLICIT_BATCH, and not parsed.
  void setMaxBatchSize(int32_t batchSize) noexcept;
  int32_t getMaxBatchSize() const noexcept;

  bool platformHasFastFp16() const noexcept;
  bool platformHasTf32() const noexcept { return platformHasFastFp16(); }
  bool platformHasFastInt8() const noexcept;
  int32_t getNbDLACores() const noexcept { return 0; }
  int32_t getMaxDLABatchSize() const noexcept { return 0; }

  // ---- These have no effect, and log why

  void setGpuAllocator(IGpuAllocator* allocator) noexcept;
  bool setMaxThreads(int32_t maxThreads) noexcept;
  int32_t getMaxThreads() const noexcept;

 private:
  Log& log() const noexcept override;

  std::shared_ptr<State> mState;
};

class KILN_NVINFER_API IBuilderConfig final : public IDestroyable, public BuilderSettings {
 public:
  explicit IBuilderConfig(std::shared_ptr<IBuilder::State> builder) : mBuilder(std::move(builder)) {}

  void reset() noexcept;
  /// Bytes that are damaged, or are TensorRT's own cache, give a warning and an empty cache.
  ITimingCache* createTimingCache(const void* blob, std::size_t size) const noexcept;
  /// With `ignoreMismatch`, entries of other devices are used where their tactics are legal.
  bool setTimingCache(const ITimingCache& cache, bool ignoreMismatch) noexcept;

 private:
  std::shared_ptr<IBuilder::State> mBuilder;
  /// Every result of getTimingCache, which the caller may still hold.
  std::vector<std::shared_ptr<ITimingCache>> mEarlierCaches;
};

KILN_NVINFER_API IBuilder* createInferBuilder(ILogger& logger) noexcept;

}  // namespace nvinfer1
