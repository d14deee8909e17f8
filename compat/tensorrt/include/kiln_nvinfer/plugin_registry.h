#pragma once

#include "kiln_nvinfer/plugins.h"

namespace nvinfer1 {

class KILN_NVINFER_API IPluginCreatorInterface : public IVersionedInterface {
 public:
  virtual const char* getPluginName() const noexcept = 0;
  virtual const char* getPluginVersion() const noexcept = 0;
  virtual const char* getPluginNamespace() const noexcept = 0;
  virtual const PluginFieldCollection* getFieldNames() noexcept = 0;
};

class KILN_NVINFER_API IPluginCreator : public IPluginCreatorInterface {
 public:
  KILN_INTERFACE("PLUGIN CREATOR_V1", 1);
  virtual IPluginV2* createPlugin(const char* name, const PluginFieldCollection* fc) noexcept = 0;
  virtual IPluginV2* deserializePlugin(const char* name, const void* serialData,
                                       std::size_t serialLength) noexcept = 0;
  virtual void setPluginNamespace(const char* pluginNamespace) noexcept = 0;
};

class KILN_NVINFER_API IPluginCreatorV3One : public IPluginCreatorInterface {
 public:
  KILN_INTERFACE("PLUGIN CREATOR_V3ONE", 1);
  virtual IPluginV3* createPlugin(const char* name, const PluginFieldCollection* fc,
                                  TensorRTPhase phase) noexcept = 0;
};

class KILN_NVINFER_API IPluginResource : public IVersionedInterface {
 public:
  KILN_INTERFACE("IPluginResource", 1);
  virtual int32_t release() noexcept = 0;
  virtual IPluginResource* clone() noexcept = 0;
};

/// There is one for the process. Its creators also serve kilnexec and TensorKiln's own API.
class KILN_NVINFER_API IPluginRegistry final : public INoCopy {
 public:
  using PluginLibraryHandle = void*;

  bool registerCreator(IPluginCreatorInterface& creator, const char* pluginNamespace) noexcept;
  bool deregisterCreator(const IPluginCreatorInterface& creator) noexcept;
  IPluginCreatorInterface* getCreator(const char* pluginName, const char* pluginVersion,
                                      const char* pluginNamespace = "") noexcept;
  IPluginCreator* getPluginCreator(const char* pluginName, const char* pluginVersion,
                                   const char* pluginNamespace = "") noexcept;
  /// These lists are valid until the thread asks for the same one again.
  IPluginCreatorInterface* const* getAllCreators(int32_t* numCreators) const noexcept;
  IPluginCreatorInterface* const* getAllCreatorsRecursive(int32_t* numCreators) noexcept {
    return getAllCreators(numCreators);
  }
  IPluginCreator* const* getPluginCreatorList(int32_t* numCreators) const noexcept;

  /// Registers what the library's `getCreators` or `getPluginCreators` gives. Its code stays loaded.
  PluginLibraryHandle loadLibrary(const char* pluginPath) noexcept;
  void deregisterLibrary(PluginLibraryHandle handle) noexcept;

  IPluginResource* acquirePluginResource(const char* key, IPluginResource* resource) noexcept;
  int32_t releasePluginResource(const char* key) noexcept;

  void setErrorRecorder(IErrorRecorder* recorder) noexcept;
  IErrorRecorder* getErrorRecorder() const noexcept;
  /// There is no other registry to search.
  void setParentSearchEnabled(bool /*enabled*/) noexcept {}
  bool isParentSearchEnabled() const noexcept { return true; }
};

}  // namespace nvinfer1

extern "C" {
KILN_NVINFER_API nvinfer1::IPluginRegistry* getPluginRegistry() noexcept;
/// That of the newest builder, runtime or refitter that is alive, or else one that writes to stderr.
KILN_NVINFER_API nvinfer1::ILogger* getLogger() noexcept;
}

namespace nvinfer1 {

inline IPluginRegistry* getBuilderPluginRegistry(EngineCapability /*capability*/) noexcept {
  return getPluginRegistry();
}

template <class Creator>
class PluginRegistrar {
 public:
  PluginRegistrar() { getPluginRegistry()->registerCreator(mCreator, ""); }
  ~PluginRegistrar() { getPluginRegistry()->deregisterCreator(mCreator); }

 private:
  Creator mCreator{};
};

}  // namespace nvinfer1

#define REGISTER_TENSORRT_PLUGIN(Creator) \
  static nvinfer1::PluginRegistrar<Creator> pluginRegistrar##Creator {}
