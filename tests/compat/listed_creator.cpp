// A plugin library that lists its creator rather than registering it.

#include <NvInfer.h>

namespace {

using namespace nvinfer1;

struct Creator final : IPluginCreatorV3One {
  const char* getPluginName() const noexcept override { return "Listed"; }
  const char* getPluginVersion() const noexcept override { return "1"; }
  const char* getPluginNamespace() const noexcept override { return ""; }
  const PluginFieldCollection* getFieldNames() noexcept override { return nullptr; }
  IPluginV3* createPlugin(const char* /*name*/, const PluginFieldCollection* /*fields*/,
                          TensorRTPhase /*phase*/) noexcept override {
    return nullptr;
  }
};

}  // namespace

extern "C" __attribute__((visibility("default"))) IPluginCreatorInterface* const* getCreators(
    int32_t& count) {
  static Creator creator;
  static IPluginCreatorInterface* const kList[] = {&creator};
  count = 1;
  return kList;
}
