#include <nlohmann/json.hpp>

#include "notes.h"
#include "run/engine_state.h"

namespace nvinfer1 {

using namespace kiln::trt;

namespace {

using Json = nlohmann::ordered_json;

/// From such as "float16[batch,56,56,64]". A size with commas in it has them within brackets or quotes.
Json describe_tensor(const std::string& name, std::string_view type) {
  const std::size_t open = type.find('[');
  kiln::Extents sizes;
  std::string size;
  int depth = 0;
  bool is_quoted = false;
  for (const char letter : type.substr(open + 1)) {
    is_quoted = is_quoted != (letter == '"');
    if (!is_quoted) depth += (letter == '(') - (letter == ')');
    if (is_quoted || depth > 0 || (letter != ',' && letter != ']')) {
      size += letter;
    } else if (!size.empty()) {
      sizes.push_back(size.find_first_not_of("0123456789") == std::string::npos ? std::stoll(size) : -1);
      size.clear();
    }
  }
  const std::string_view element = type.substr(0, open);
  const std::string_view spelled = element == "float32" ? "Float" : element == "float16" ? "Half" : element;
  return {{"Name", name}, {"Dimensions", sizes}, {"Format/Datatype", spelled}};
}

Json describe_layer(const kiln::LayerInfo& layer, const ICudaEngine::State& engine) {
  constexpr auto kDetailed = static_cast<int>(ProfilingVerbosity::kDETAILED);
  if (engine.number(notes::kVerbosity, kDetailed) != kDetailed) return layer.name;
  const auto describe_all = [&](std::string_view kind, const std::vector<std::string>& types) {
    Json tensors = Json::array();
    for (const std::string& type : types)
      tensors.push_back(describe_tensor(text("{} {} {}", layer.name, kind, tensors.size()), type));
    return tensors;
  };
  std::string sources;
  for (const std::string& node : layer.source_nodes) sources += text("[ONNX Layer: {}]", node);
  return {{"Name", layer.name},
          {"LayerType", layer.kind},
          {"Inputs", describe_all("input", layer.inputs)},
          {"Outputs", describe_all("output", layer.outputs)},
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
