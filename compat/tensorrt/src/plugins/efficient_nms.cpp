// The creator of EfficientNMS_TRT. TensorKiln has that as an operator, so its plugin only carries the
// settings.

#include <algorithm>

#include "NvInferPlugin.h"
#include "plugins/adapters.h"
#include "plugins/fields.h"

namespace kiln::trt {
namespace {

constexpr const char* kNmsName = "EfficientNMS_TRT";

class NmsSettings final : public BuiltInPlugin {
 public:
  NmsSettings(Attributes attributes, std::string space)
      : attributes_(std::move(attributes)), space_(std::move(space)) {}

  const Attributes& attributes() const override { return attributes_; }
  const char* getPluginType() const noexcept override { return kNmsName; }
  const char* getPluginVersion() const noexcept override { return "1"; }
  void setPluginNamespace(const char* space) noexcept override { space_ = or_empty(space); }
  const char* getPluginNamespace() const noexcept override { return space_.c_str(); }
  std::int32_t getNbOutputs() const noexcept override { return 4; }
  IPluginV2* clone() const noexcept override { return new NmsSettings(*this); }
  void destroy() noexcept override { delete this; }

  // The builder asks for none of the rest, and a direct call fails.
  Dims getOutputDimensions(std::int32_t, const Dims*, std::int32_t) noexcept override { return kNoDims; }
  bool supportsFormat(TrtType, PluginFormat) const noexcept override { return false; }
  void configureWithFormat(const Dims*, std::int32_t, const Dims*, std::int32_t, TrtType, PluginFormat,
                           std::int32_t) noexcept override {}
  std::int32_t initialize() noexcept override { return -1; }
  void terminate() noexcept override {}
  std::size_t getWorkspaceSize(std::int32_t) const noexcept override { return 0; }
  std::int32_t enqueue(std::int32_t, const void* const*, void* const*, void*,
                       cudaStream_t) noexcept override {
    return -1;
  }
  std::size_t getSerializationSize() const noexcept override { return 0; }
  void serialize(void*) const noexcept override {}

 private:
  Attributes attributes_;
  std::string space_;
};

class NmsCreator final : public IPluginCreator {
 public:
  const char* getPluginName() const noexcept override { return kNmsName; }
  const char* getPluginVersion() const noexcept override { return "1"; }
  void setPluginNamespace(const char* space) noexcept override { space_ = or_empty(space); }
  const char* getPluginNamespace() const noexcept override { return space_.c_str(); }
  const PluginFieldCollection* getFieldNames() noexcept override { return &listed_; }
  IPluginV2* deserializePlugin(const char*, const void*, std::size_t) noexcept override { return nullptr; }

  IPluginV2* createPlugin(const char* /*name*/, const PluginFieldCollection* given) noexcept override {
    return Log(*::getLogger()).guard(kNmsName, [&]() -> IPluginV2* {
      Attributes attributes;
      for (int i = 0; i < required(given, "the collection")->nbFields; ++i) {
        const std::string name = or_empty(given->fields[i].name);
        const auto known =
            std::ranges::find_if(fields_, [&](const PluginField& field) { return field.name == name; });
        const std::optional<Tensor> numbers = numbers_in(given->fields[i]);
        if (known == fields_.end()) continue;
        if (!numbers || numbers->size() != 1) reject("the field '{}' must be one number", name);
        const double value = numbers->converted(Element::Float64).values<double>().front();
        attributes[name] =
            known->type == PluginFieldType::kFLOAT32 ? Attribute(value) : static_cast<std::int64_t>(value);
      }
      return new NmsSettings(std::move(attributes), space_);
    });
  }

 private:
  static PluginField real(const char* name) { return {name, nullptr, PluginFieldType::kFLOAT32, 1}; }
  static PluginField whole(const char* name) { return {name, nullptr, PluginFieldType::kINT32, 1}; }

  const std::vector<PluginField> fields_ = {real("score_threshold"),   real("iou_threshold"),
                                            whole("max_output_boxes"), whole("background_class"),
                                            whole("score_activation"), whole("class_agnostic"),
                                            whole("box_coding")};
  const PluginFieldCollection listed_ = {static_cast<std::int32_t>(fields_.size()), fields_.data()};
  std::string space_;
};

}  // namespace
}  // namespace kiln::trt

bool initLibNvInferPlugins(void* /*logger*/, const char* libNamespace) {
  auto creator = std::make_unique<kiln::trt::NmsCreator>();
  // The registry has it for the rest of the process.
  if (getPluginRegistry()->registerCreator(*creator, libNamespace)) std::ignore = creator.release();
  return true;
}
