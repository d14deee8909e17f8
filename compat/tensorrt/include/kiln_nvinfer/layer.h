#pragma once

#include "kiln_nvinfer/types.h"

/// A setting of a layer, on which shapes may depend.
#define KILN_LAYER_SETTING(Type, Name, ...) KILN_SETTING_WITH(void, Type, Name, changed(), __VA_ARGS__)
#define KILN_BOOL_LAYER_SETTING(Type, Name, ...) KILN_SETTING_WITH(bool, Type, Name, changed(), __VA_ARGS__)
/// One that the input `index` can give instead, whichever was set last.
#define KILN_SETTING_OR_INPUT(index, Type, Name, ...) \
  KILN_SETTING_WITH(void, Type, Name, clearInput(index), __VA_ARGS__)

namespace nvinfer1 {

KILN_ENUM(LayerType, kCONVOLUTION, kCAST, kACTIVATION, kPOOLING, kLRN, kSCALE, kSOFTMAX, kDECONVOLUTION,
          kCONCATENATION, kELEMENTWISE, kPLUGIN, kUNARY, kPADDING, kSHUFFLE, kREDUCE, kTOPK, kGATHER,
          kMATRIX_MULTIPLY, kRAGGED_SOFTMAX, kCONSTANT, kIDENTITY, kPLUGIN_V2, kSLICE, kSHAPE,
          kPARAMETRIC_RELU, kRESIZE, kTRIP_LIMIT, kRECURRENCE, kITERATOR, kLOOP_OUTPUT, kSELECT, kFILL,
          kQUANTIZE, kDEQUANTIZE, kCONDITION, kCONDITIONAL_INPUT, kCONDITIONAL_OUTPUT, kSCATTER, kEINSUM,
          kASSERTION, kONE_HOT, kNON_ZERO, kGRID_SAMPLE, kNMS, kREVERSE_SEQUENCE, kNORMALIZATION, kPLUGIN_V3,
          kSQUEEZE, kUNSQUEEZE, kCUMULATIVE, kDYNAMIC_QUANTIZE, kATTENTION_INPUT, kATTENTION_OUTPUT,
          kROTARY_EMBEDDING, kKVCACHE_UPDATE, kMOE, kDIST_COLLECTIVE, kFULLY_CONNECTED);

/// It belongs to its network.
class KILN_NVINFER_API ITensor final : public INoCopy {
 public:
  struct State;
  ITensor();
  ~ITensor() override;
  State& state() const noexcept { return *mState; }

  void setName(const char* name) noexcept;
  const char* getName() const noexcept;
  bool isNetworkInput() const noexcept;
  bool isNetworkOutput() const noexcept;

  /// Only for an input. Other shapes are worked out when they are asked for.
  void setDimensions(const Dims& dimensions) noexcept;
  Dims getDimensions() const noexcept;
  /// Dynamic dimensions of one name have one size.
  void setDimensionName(int32_t index, const char* name) noexcept;
  const char* getDimensionName(int32_t index) const noexcept;
  void setBroadcastAcrossBatch(bool broadcast) noexcept;
  bool getBroadcastAcrossBatch() const noexcept;

  /// The type in which the caller gives or gets it, as an input or output.
  void setType(DataType type) noexcept;
  DataType getType() const noexcept;
  KILN_SETTING(TensorFormats, AllowedFormats, kilnBit(TensorFormat::kLINEAR));
  KILN_SETTING(TensorLocation, Location, TensorLocation::kDEVICE);

  /// Whether its elements give the size of another tensor.
  bool isShapeTensor() const noexcept;
  bool isExecutionTensor() const noexcept { return !isShapeTensor() || isNetworkOutput(); }

  /// With the flag kINT8, it takes the place of a calibrated range. It also scales a float input or output
  /// that is given the type kINT8.
  bool setDynamicRange(float min, float max) noexcept;
  bool dynamicRangeIsSet() const noexcept { return mMax > mMin; }
  void resetDynamicRange() noexcept { mMin = mMax = 0; }
  float getDynamicRangeMin() const noexcept { return mMin; }
  float getDynamicRangeMax() const noexcept { return mMax; }

 private:
  std::unique_ptr<State> mState;
  float mMin = 0;
  float mMax = 0;
};

/// It belongs to its network. A plain ILayer, of the type kPLUGIN, is an ONNX node that no class stands for.
class KILN_NVINFER_API ILayer : public INoCopy {
 public:
  struct State;
  explicit ILayer(LayerType type);
  ~ILayer() override;
  State& state() const noexcept { return *mState; }

  LayerType getType() const noexcept;
  void setName(const char* name) noexcept;
  const char* getName() const noexcept;
  void setMetadata(const char* metadata) noexcept;
  const char* getMetadata() const noexcept;

  int32_t getNbInputs() const noexcept;
  ITensor* getInput(int32_t index) const noexcept;
  void setInput(int32_t index, ITensor& tensor) noexcept;
  int32_t getNbOutputs() const noexcept;
  ITensor* getOutput(int32_t index) const noexcept;

  /// kFLOAT keeps the layer in float32. Any other type leaves it to the builder's flags.
  void setPrecision(DataType type) noexcept;
  DataType getPrecision() const noexcept;
  bool precisionIsSet() const noexcept;
  void resetPrecision() noexcept;
  /// As the precision; an identity, fill or quantize layer converts to it.
  void setOutputType(int32_t index, DataType type) noexcept;
  DataType getOutputType(int32_t index) const noexcept;
  bool outputTypeIsSet(int32_t index) const noexcept;
  void resetOutputType(int32_t index) noexcept;

  /// Refuses more than one.
  bool setNbRanks(int32_t nbRanks) noexcept;
  int32_t getNbRanks() const noexcept { return 1; }

  /// TensorKiln's own, for bindings: the network keeps `owner`, which holds the memory of some Weights.
  void keepAlive(std::shared_ptr<const void> owner) noexcept;

 protected:
  void changed() noexcept;
  void clearInput(int32_t index) noexcept;
  /// The third from last of the first input, where images have their channels.
  int32_t defaultAxis() const noexcept;

 private:
  std::unique_ptr<State> mState;
};

template <LayerType kType, class Base = ILayer>
class KILN_NVINFER_API LayerOf : public Base {
 protected:
  LayerOf() : Base(kType) {}
};

}  // namespace nvinfer1
