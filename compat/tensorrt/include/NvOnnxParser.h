#pragma once

#include <utility>

#include "NvInfer.h"

#define NV_ONNX_PARSER_MAJOR 0
#define NV_ONNX_PARSER_MINOR 1
#define NV_ONNX_PARSER_PATCH 0
static constexpr int32_t NV_ONNX_PARSER_VERSION = 100;

/// The numbers of some nodes, and whether they are supported.
using SubGraph_t = std::pair<std::vector<std::size_t>, bool>;
using SubGraphCollection_t = std::vector<SubGraph_t>;

namespace nvonnxparser {

using nvinfer1::EnumMax;

KILN_ENUM(ErrorCode, kSUCCESS, kINTERNAL_ERROR, kMEM_ALLOC_FAILED, kMODEL_DESERIALIZE_FAILED, kINVALID_VALUE,
          kINVALID_GRAPH, kINVALID_NODE, kUNSUPPORTED_GRAPH, kUNSUPPORTED_NODE, kUNSUPPORTED_NODE_ATTR,
          kUNSUPPORTED_NODE_INPUT, kUNSUPPORTED_NODE_DATATYPE, kUNSUPPORTED_NODE_DYNAMIC,
          kUNSUPPORTED_NODE_SHAPE, kREFIT_FAILED);
KILN_ENUM(OnnxParserFlag, kNATIVE_INSTANCENORM, kENABLE_UINT8_AND_ASYMMETRIC_QUANTIZATION_DLA,
          kREPORT_CAPABILITY_DLA, kENABLE_PLUGIN_OVERRIDE, kADJUST_FOR_DLA);
using OnnxParserFlags = uint32_t;

class KILN_NVINFER_API IParserError final {
 public:
  IParserError(ErrorCode code, std::string description, int node, std::string nodeName, std::string op)
      : mCode(code),
        mDescription(std::move(description)),
        mNode(node),
        mNodeName(std::move(nodeName)),
        mOperator(std::move(op)) {}

  ErrorCode code() const { return mCode; }
  const char* desc() const { return mDescription.c_str(); }
  /// Its position once functions are inlined and constants left out, or -1.
  int node() const { return mNode; }
  const char* nodeName() const { return mNodeName.c_str(); }
  const char* nodeOperator() const { return mOperator.c_str(); }

  // An error is about the model, and names no place in our source.
  const char* file() const { return ""; }
  int line() const { return 0; }
  const char* func() const { return ""; }
  const char* const* localFunctionStack() const { return nullptr; }
  int32_t localFunctionStackSize() const { return 0; }

 private:
  ErrorCode mCode;
  std::string mDescription;
  int mNode;
  std::string mNodeName;
  std::string mOperator;
};

/// What the parser and the refitter share. `modelPath` locates external data.
class KILN_NVINFER_API IModelReader : public nvinfer1::IDestroyable {
 public:
  struct State;
  explicit IModelReader(nvinfer1::ILogger& logger);
  ~IModelReader() override;

  bool loadModelProto(const void* model, std::size_t size, const char* modelPath = nullptr) noexcept;
  /// Replaces an initializer of the loaded model with a copy of these bytes.
  bool loadInitializer(const char* name, const void* data, std::size_t size) noexcept;

  int32_t getNbErrors() const noexcept;
  const IParserError* getError(int32_t index) const noexcept;
  void clearErrors() noexcept;

 protected:
  bool loadFile(const char* path) noexcept;

  std::unique_ptr<State> mState;
};

/// The network keeps the weights, so the parser may be deleted first. A model with a faulty or unsupported
/// node leaves the network unchanged.
class KILN_NVINFER_API IParser final : public IModelReader {
 public:
  IParser(nvinfer1::INetworkDefinition& network, nvinfer1::ILogger& logger)
      : IModelReader(logger), mNetwork(network.state()) {}

  bool parseModelProto() noexcept;
  bool parse(const void* model, std::size_t size, const char* modelPath = nullptr) noexcept {
    return loadModelProto(model, size, modelPath) && parseModelProto();
  }
  bool parseWithWeightDescriptors(const void* model, std::size_t size) noexcept { return parse(model, size); }
  /// The file is mapped, so it must not be changed in place while the network is in use.
  bool parseFromFile(const char* path, int /*verbosity*/) noexcept {
    return loadFile(path) && parseModelProto();
  }
  const nvinfer1::ITensor* getLayerOutputTensor(const char* name, int64_t index) noexcept;

  bool supportsOperator(const char* name) const noexcept;
  /// Parses it. The subgraphs are the runs of nodes between those with errors.
  bool supportsModelV2(const void* model, std::size_t size, const char* modelPath = nullptr) noexcept {
    mSubgraphs.clear();
    return parse(model, size, modelPath);
  }
  bool supportsModel(const void* model, std::size_t size, SubGraphCollection_t& subgraphs,
                     const char* modelPath = nullptr) noexcept;
  int64_t getNbSubgraphs() noexcept { return static_cast<int64_t>(mSubgraphs.size()); }
  bool isSubgraphSupported(int64_t index) noexcept { return index >= 0 && index < getNbSubgraphs(); }
  int64_t* getSubgraphNodes(int64_t index, int64_t& length) noexcept;

  /// Only kENABLE_PLUGIN_OVERRIDE has an effect.
  KILN_FLAGS(void, OnnxParserFlag, Flag, nvinfer1::kilnBit(OnnxParserFlag::kNATIVE_INSTANCENORM));
  bool setBuilderConfig(const nvinfer1::IBuilderConfig* config) noexcept { return config != nullptr; }
  const char* const* getUsedVCPluginLibraries(int64_t& count) const noexcept {
    count = 0;
    return nullptr;
  }

 private:
  std::shared_ptr<kiln::trt::Definition> mNetwork;
  std::vector<std::vector<int64_t>> mSubgraphs;
};

/// Sets the model's weights in the refitter, whose refitCudaEngine then applies them.
class KILN_NVINFER_API IParserRefitter final : public IModelReader {
 public:
  IParserRefitter(nvinfer1::IRefitter& refitter, nvinfer1::ILogger& logger)
      : IModelReader(logger), mRefitter(refitter.state()) {}

  bool refitModelProto() noexcept;
  bool refitFromBytes(const void* model, std::size_t size, const char* modelPath = nullptr) noexcept {
    return loadModelProto(model, size, modelPath) && refitModelProto();
  }
  bool refitFromFile(const char* path) noexcept { return loadFile(path) && refitModelProto(); }

 private:
  std::shared_ptr<nvinfer1::IRefitter::State> mRefitter;
};

inline IParser* createParser(nvinfer1::INetworkDefinition& network, nvinfer1::ILogger& logger) noexcept {
  return new IParser(network, logger);
}

inline IParserRefitter* createParserRefitter(nvinfer1::IRefitter& refitter,
                                             nvinfer1::ILogger& logger) noexcept {
  return new IParserRefitter(refitter, logger);
}

}  // namespace nvonnxparser

inline int getNvOnnxParserVersion() noexcept { return NV_ONNX_PARSER_VERSION; }
