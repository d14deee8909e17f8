#include <nlohmann/json.hpp>

#include "notes.h"
#include "run/engine_state.h"
#include "run/tensor_json.h"

namespace nvinfer1 {

using namespace kiln::trt;

namespace {

using Json = nlohmann::ordered_json;

Json describe_layer(const kiln::LayerInfo& layer, const ICudaEngine::State& engine) {
  constexpr auto kDetailed = static_cast<int>(ProfilingVerbosity::kDETAILED);
  if (engine.number(notes::kVerbosity, kDetailed) != kDetailed) return layer.name;
  std::string sources;
  for (const std::string& node : layer.source_nodes) sources += text("[ONNX Layer: {}]", node);
  return {{"Name", layer.name},
          {"LayerType", layer.kind},
          {"Inputs", describe_tensors(layer.inputs, layer.name + " input")},
          {"Outputs", describe_tensors(layer.outputs, layer.name + " output")},
          {"TacticName", layer.tactic},
          {"StreamId", 0},
          {"Metadata", sources}};
}

std::string to_text(const Json& json, LayerInformationFormat format) {
  const auto dump = [](const Json& value) {
    return value.is_string() ? value.get<std::string>()
                             : value.dump(-1, ' ', false, Json::error_handler_t::replace);
  };
  if (format == LayerInformationFormat::kJSON)
    return json.dump(1, ' ', false, Json::error_handler_t::replace) + '\n';
  if (!json.is_object()) return dump(json) + '\n';
  std::string line;
  for (const auto& entry : json.items())
    line += text("{}{}: {}", line.empty() ? "" : ", ", entry.key(), dump(entry.value()));
  return line + '\n';
}

}  // namespace

IReporting::Log& IEngineInspector::log() const noexcept { return mEngine->log; }

bool IEngineInspector::setExecutionContext(const IExecutionContext* context) noexcept {
  return log().attempt("setExecutionContext", [&] {
    if (context != nullptr && context->getEngine().state() != mEngine)
      reject("the context is of another engine");
    mContext = context;
    mProfile = context != nullptr ? context->getOptimizationProfile() : 0;
  });
}

const char* IEngineInspector::getLayerInformation(int32_t layerIndex,
                                                  LayerInformationFormat format) const noexcept {
  return log().guard("getLayerInformation", [&] {
    const std::vector<kiln::LayerInfo> layers = mEngine->native().layers(mProfile);
    mText = to_text(describe_layer(item_at(layers, layerIndex, "layer"), *mEngine), format);
    return mText.c_str();
  });
}

const char* IEngineInspector::getEngineInformation(LayerInformationFormat format) const noexcept {
  return log().guard("getEngineInformation", [&] {
    Json layers = Json::array();
    for (const kiln::LayerInfo& layer : mEngine->native().layers(mProfile))
      layers.push_back(describe_layer(layer, *mEngine));
    if (format == LayerInformationFormat::kJSON) {
      mText = to_text({{"Layers", layers}, {"Bindings", mEngine->binding_names}}, format);
      return mText.c_str();
    }
    mText = "Layers:\n";
    for (const Json& layer : layers) mText += to_text(layer, format);
    mText += "\nBindings:\n";
    for (const std::string& name : mEngine->binding_names) mText += name + '\n';
    return mText.c_str();
  });
}

}  // namespace nvinfer1
