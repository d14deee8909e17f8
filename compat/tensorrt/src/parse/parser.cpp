#include <algorithm>
#include <deque>

#include "kiln/onnx.h"
#include "kiln/plugin.h"
#include "notes.h"
#include "parse/constants.h"
#include "parse/importer.h"
#include "run/refitter_state.h"

namespace nvonnxparser {

using kiln::ErrorKind;
using kiln::trt::reject;
using kiln::trt::required;
using kiln::trt::text;

namespace {

/// Otherwise the engine would mix the model's weights with constants of the one that it was built from.
void check_fixed_constants(const kiln::Network& model, const nvinfer1::IRefitter::State& refitter) {
  const kiln::Metadata& metadata = refitter.engine->metadata;
  for (const auto& [name, digest] : kiln::trt::digests_of(kiln::trt::possibly_fixed_constants(model))) {
    const auto built = metadata.find(kiln::trt::notes::kConstant + name);
    if (built != metadata.end() && built->second != digest && !refitter.prototypes.contains(name))
      reject("the model's '{}' differs from the engine's, and a refit cannot replace it; build again", name);
  }
}

}  // namespace

struct IModelReader::State {
  explicit State(nvinfer1::ILogger& logger) : log(logger) {}

  kiln::Network& loaded() {
    if (!model) reject("no model has been loaded");
    return *model;
  }

  void add_error(ErrorCode code, const std::string& description, std::string_view node_name) {
    log.write(nvinfer1::ILogger::Severity::kERROR, description);
    if (model) {
      int index = 0;
      for (const kiln::Layer& node : model->layers()) {
        if (node.name == node_name)
          return void(errors.emplace_back(code, description, index, node.name, node.op));
        ++index;
      }
    }
    errors.emplace_back(code, description, -1, std::string(node_name), "");
  }

  /// Runs `action`, and lists what it throws under `code`, unless a node is at fault.
  template <class Action>
  bool attempt(ErrorCode code, const Action& action) noexcept {
    const std::size_t earlier = errors.size();
    try {
      action();
    } catch (const kiln::Error& error) {
      const bool is_unsupported = error.kind() == ErrorKind::Unsupported;
      if (is_unsupported && code == ErrorCode::kINVALID_GRAPH) code = ErrorCode::kUNSUPPORTED_GRAPH;
      if (!error.node().empty())
        code = is_unsupported ? ErrorCode::kUNSUPPORTED_NODE : ErrorCode::kINVALID_NODE;
      add_error(code, error.what(), error.node());
    } catch (const std::exception& error) {
      add_error(ErrorCode::kINTERNAL_ERROR, error.what(), "");
    }
    return errors.size() == earlier;
  }

  kiln::trt::Log log;
  std::optional<kiln::Network> model;
  std::deque<IParserError> errors;
};

IModelReader::IModelReader(nvinfer1::ILogger& logger) : mState(std::make_unique<State>(logger)) {}
IModelReader::~IModelReader() = default;

bool IModelReader::loadModelProto(const void* model, std::size_t size, const char* modelPath) noexcept {
  mState->model.reset();
  return mState->attempt(ErrorCode::kMODEL_DESERIALIZE_FAILED, [&] {
    const std::filesystem::path folder =
        std::filesystem::path(modelPath != nullptr ? modelPath : "").parent_path();
    mState->model = kiln::import_onnx(kiln::trt::to_bytes(model, size), folder.empty() ? "." : folder);
  });
}

bool IModelReader::loadFile(const char* path) noexcept {
  mState->model.reset();
  return mState->attempt(ErrorCode::kMODEL_DESERIALIZE_FAILED, [&] {
    mState->model = kiln::import_onnx(std::filesystem::path(required(path, "the path")));
  });
}

bool IModelReader::loadInitializer(const char* name, const void* data, std::size_t size) noexcept {
  return mState->attempt(ErrorCode::kINVALID_VALUE, [&] {
    const auto found = mState->loaded().constants().find(required(name, "the name"));
    if (found == mState->loaded().constants().end()) reject("the model has no initializer named '{}'", name);
    found->second =
        kiln::Tensor::copy_of(found->second.type(), found->second.shape(), kiln::trt::to_bytes(data, size));
  });
}

int32_t IModelReader::getNbErrors() const noexcept { return static_cast<int32_t>(mState->errors.size()); }

const IParserError* IModelReader::getError(int32_t index) const noexcept {
  return index >= 0 && index < getNbErrors() ? &mState->errors[index] : nullptr;
}

void IModelReader::clearErrors() noexcept { mState->errors.clear(); }

bool IParser::parseModelProto() noexcept {
  const int32_t earlier = getNbErrors();
  const bool is_parsed = mState->attempt(ErrorCode::kINVALID_GRAPH, [&] {
    kiln::Network& model = mState->loaded();
    for (kiln::Layer& node : model.layers()) {
      if (getFlag(OnnxParserFlag::kENABLE_PLUGIN_OVERRIDE) && node.op != "EfficientNMS_TRT")
        node.plugin = kiln::create_plugin(node.op, node.attributes);
    }
    for (const kiln::Layer* node : kiln::needed_layers(model)) {
      if (kiln::supports_operator(node->op, node->domain)) continue;
      const std::string cause =
          text("node '{}': there is no operator or plugin named {}", node->name, node->op);
      mState->add_error(ErrorCode::kUNSUPPORTED_NODE, cause, node->name);
    }
    if (getNbErrors() > earlier) return;
    // With the whole model checked first, a fault cannot leave the network half filled.
    const kiln::TypeInference checked(model);
    kiln::trt::Importer(model, mNetwork).run();
  });

  mSubgraphs.assign(1, {});
  for (int64_t index = 0; mState->model && index < std::ssize(mState->model->layers()); ++index) {
    const auto is_about_it = [&](const IParserError& error) {
      return error.node() == index || error.node() < 0;
    };
    if (std::none_of(mState->errors.begin() + earlier, mState->errors.end(), is_about_it)) {
      mSubgraphs.back().push_back(index);
    } else {
      mSubgraphs.emplace_back();
    }
  }
  std::erase(mSubgraphs, std::vector<int64_t>());
  return is_parsed;
}

const nvinfer1::ITensor* IParser::getLayerOutputTensor(const char* name, int64_t index) noexcept {
  for (const auto& layer : mNetwork->layers) {
    if (name != nullptr && layer->state().name == name) return layer->getOutput(static_cast<int32_t>(index));
  }
  return nullptr;
}

bool IParser::supportsOperator(const char* name) const noexcept {
  return name != nullptr && kiln::supports_operator(name);
}

bool IParser::supportsModel(const void* model, std::size_t size, SubGraphCollection_t& subgraphs,
                            const char* modelPath) noexcept {
  const bool is_supported = supportsModelV2(model, size, modelPath);
  subgraphs.clear();
  for (const std::vector<int64_t>& nodes : mSubgraphs)
    subgraphs.push_back({{nodes.begin(), nodes.end()}, true});
  return is_supported;
}

int64_t* IParser::getSubgraphNodes(int64_t index, int64_t& length) noexcept {
  length = isSubgraphSupported(index) ? std::ssize(mSubgraphs[index]) : 0;
  return length > 0 ? mSubgraphs[index].data() : nullptr;
}

bool IParserRefitter::refitModelProto() noexcept {
  return mState->attempt(ErrorCode::kREFIT_FAILED, [&] {
    const kiln::Network::Constants constants = kiln::trt::constants_of(mState->loaded());
    check_fixed_constants(mState->loaded(), *mRefitter);
    auto given = mRefitter->given;
    for (const auto& [name, prototype] : mRefitter->prototypes) {
      const auto found = constants.find(name);
      if (found == constants.end()) continue;
      if (found->second.type() != prototype.type() || found->second.size() != prototype.size())
        reject("the model's '{}' differs from the engine's in its type or size", name);
      given[name] = {found->second.reshaped(prototype.shape())};
    }
    if (given.empty() && !mRefitter->prototypes.empty()) reject("the model has none of the engine's weights");
    mRefitter->given = std::move(given);
  });
}

}  // namespace nvonnxparser
