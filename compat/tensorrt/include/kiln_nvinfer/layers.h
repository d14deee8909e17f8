#pragma once

#include <algorithm>

#include "kiln_nvinfer/layer.h"
#include "kiln_nvinfer/plugins.h"

namespace nvinfer1 {

// ---- Sliding windows

KILN_ENUM(PaddingMode, kEXPLICIT_ROUND_DOWN, kEXPLICIT_ROUND_UP, kSAME_UPPER, kSAME_LOWER);
KILN_ENUM(PoolingType, kMAX, kAVERAGE, kMAX_AVERAGE_BLEND);

class KILN_NVINFER_API IWindowLayer : public ILayer {
 public:
  using ILayer::ILayer;
  KILN_LAYER_SETTING(Dims, StrideNd, {});
  KILN_LAYER_SETTING(Dims, PrePadding, {});
  KILN_LAYER_SETTING(Dims, PostPadding, {});
  KILN_LAYER_SETTING(PaddingMode, PaddingMode, PaddingMode::kEXPLICIT_ROUND_DOWN);
  void setPaddingNd(const Dims& padding) noexcept {
    setPrePadding(padding);
    setPostPadding(padding);
  }
  Dims getPaddingNd() const noexcept { return getPrePadding(); }

  void setStride(DimsHW stride) noexcept { setStrideNd(stride); }
  DimsHW getStride() const noexcept { return {mStrideNd.d[0], mStrideNd.d[1]}; }
  void setPadding(DimsHW padding) noexcept { setPaddingNd(padding); }
  DimsHW getPadding() const noexcept { return {mPrePadding.d[0], mPrePadding.d[1]}; }
};

class KILN_NVINFER_API IFilterLayer : public IWindowLayer {
 public:
  using IWindowLayer::IWindowLayer;
  KILN_LAYER_SETTING(int64_t, NbOutputMaps, 0);
  KILN_LAYER_SETTING(int64_t, NbGroups, 1);
  KILN_LAYER_SETTING(Dims, KernelSizeNd, {});
  KILN_LAYER_SETTING(Dims, DilationNd, {});
  KILN_SETTING_OR_INPUT(1, Weights, KernelWeights, {});
  KILN_SETTING_OR_INPUT(2, Weights, BiasWeights, {});

  void setKernelSize(DimsHW size) noexcept { setKernelSizeNd(size); }
  DimsHW getKernelSize() const noexcept { return {mKernelSizeNd.d[0], mKernelSizeNd.d[1]}; }
  void setDilation(DimsHW dilation) noexcept { setDilationNd(dilation); }
  DimsHW getDilation() const noexcept { return {mDilationNd.d[0], mDilationNd.d[1]}; }
};

class KILN_NVINFER_API IConvolutionLayer final : public LayerOf<LayerType::kCONVOLUTION, IFilterLayer> {};
class KILN_NVINFER_API IDeconvolutionLayer final : public LayerOf<LayerType::kDECONVOLUTION, IFilterLayer> {};

class KILN_NVINFER_API IPoolingLayer final : public LayerOf<LayerType::kPOOLING, IWindowLayer> {
  KILN_LAYER_SETTING(PoolingType, PoolingType, PoolingType::kMAX);
  KILN_LAYER_SETTING(Dims, WindowSizeNd, {});
  KILN_LAYER_SETTING(float, BlendFactor, 0);
  KILN_LAYER_SETTING(bool, AverageCountExcludesPadding, true);

  void setWindowSize(DimsHW size) noexcept { setWindowSizeNd(size); }
  DimsHW getWindowSize() const noexcept { return {mWindowSizeNd.d[0], mWindowSizeNd.d[1]}; }
};

class KILN_NVINFER_API ILRNLayer final : public LayerOf<LayerType::kLRN> {
  KILN_LAYER_SETTING(int64_t, WindowSize, 1);
  KILN_LAYER_SETTING(float, Alpha, 0);
  KILN_LAYER_SETTING(float, Beta, 0);
  KILN_LAYER_SETTING(float, K, 1);
};

// ---- Element-wise

KILN_ENUM(ActivationType, kRELU, kSIGMOID, kTANH, kLEAKY_RELU, kELU, kSELU, kSOFTSIGN, kSOFTPLUS, kCLIP,
          kHARD_SIGMOID, kSCALED_TANH, kTHRESHOLDED_RELU, kGELU_ERF, kGELU_TANH);
KILN_ENUM(ElementWiseOperation, kSUM, kPROD, kMAX, kMIN, kSUB, kDIV, kPOW, kFLOOR_DIV, kAND, kOR, kXOR,
          kEQUAL, kGREATER, kLESS);
KILN_ENUM(UnaryOperation, kEXP, kLOG, kSQRT, kRECIP, kABS, kNEG, kSIN, kCOS, kTAN, kSINH, kCOSH, kASIN, kACOS,
          kATAN, kASINH, kACOSH, kATANH, kCEIL, kFLOOR, kERF, kNOT, kSIGN, kROUND, kISINF, kISNAN);
KILN_ENUM(ScaleMode, kUNIFORM, kCHANNEL, kELEMENTWISE);

/// Alpha and beta start as ONNX's defaults for the type that the layer is added with.
class KILN_NVINFER_API IActivationLayer final : public LayerOf<LayerType::kACTIVATION> {
  KILN_LAYER_SETTING(ActivationType, ActivationType, ActivationType::kRELU);
  KILN_LAYER_SETTING(float, Alpha, 1);
  KILN_LAYER_SETTING(float, Beta, 1);
};

class KILN_NVINFER_API IElementWiseLayer final : public LayerOf<LayerType::kELEMENTWISE> {
  KILN_LAYER_SETTING(ElementWiseOperation, Operation, ElementWiseOperation::kSUM);
};

class KILN_NVINFER_API IUnaryLayer final : public LayerOf<LayerType::kUNARY> {
  KILN_LAYER_SETTING(UnaryOperation, Operation, UnaryOperation::kEXP);
};

/// An axis that follows the input's rank until it is set.
#define KILN_AXIS_SETTING(Name)                                                       \
 private:                                                                             \
  int32_t m##Name = 0;                                                                \
  bool mHas##Name = false;                                                            \
                                                                                      \
 public:                                                                              \
  void set##Name(int32_t axis) noexcept {                                             \
    m##Name = axis;                                                                   \
    mHas##Name = true;                                                                \
    changed();                                                                        \
  }                                                                                   \
  int32_t get##Name() const noexcept { return mHas##Name ? m##Name : defaultAxis(); } \
  static_assert(true, "")

class KILN_NVINFER_API IScaleLayer final : public LayerOf<LayerType::kSCALE> {
  KILN_LAYER_SETTING(ScaleMode, Mode, ScaleMode::kUNIFORM);
  KILN_LAYER_SETTING(Weights, Shift, {});
  KILN_LAYER_SETTING(Weights, Scale, {});
  KILN_LAYER_SETTING(Weights, Power, {});
  KILN_AXIS_SETTING(ChannelAxis);
};

class KILN_NVINFER_API ICastLayer final : public LayerOf<LayerType::kCAST> {
  KILN_LAYER_SETTING(DataType, ToType, DataType::kFLOAT);
};

class KILN_NVINFER_API IIdentityLayer final : public LayerOf<LayerType::kIDENTITY> {};
class KILN_NVINFER_API IParametricReLULayer final : public LayerOf<LayerType::kPARAMETRIC_RELU> {};
class KILN_NVINFER_API ISelectLayer final : public LayerOf<LayerType::kSELECT> {};

// ---- Quantization

class KILN_NVINFER_API IQuantizationLayer : public ILayer {
 public:
  using ILayer::ILayer;
  KILN_LAYER_SETTING(int32_t, Axis, -1);
  KILN_LAYER_SETTING(DataType, ToType, DataType::kFLOAT);
  KILN_BOOL_LAYER_SETTING(Dims, BlockShape, {});
};

class KILN_NVINFER_API IQuantizeLayer final : public LayerOf<LayerType::kQUANTIZE, IQuantizationLayer> {};
class KILN_NVINFER_API IDequantizeLayer final : public LayerOf<LayerType::kDEQUANTIZE, IQuantizationLayer> {};

class KILN_NVINFER_API IDynamicQuantizeLayer final
    : public LayerOf<LayerType::kDYNAMIC_QUANTIZE, IQuantizationLayer> {
  KILN_LAYER_SETTING(DataType, ScaleType, DataType::kFP8);
  KILN_LAYER_SETTING(int32_t, BlockSize, 0);
};

// ---- Reductions and products. A set of axes has bit n for axis n.

KILN_ENUM(ReduceOperation, kSUM, kPROD, kMAX, kMIN, kAVG, kNONE);
KILN_ENUM(TopKOperation, kMAX, kMIN);
KILN_ENUM(CumulativeOperation, kSUM);
KILN_ENUM(MatrixOperation, kNONE, kTRANSPOSE, kVECTOR);
KILN_ENUM(MoEActType, kNONE, kSILU);
KILN_ENUM(CollectiveOperation, kALL_REDUCE, kALL_GATHER, kBROADCAST, kREDUCE, kREDUCE_SCATTER);

class KILN_NVINFER_API IReduceLayer final : public LayerOf<LayerType::kREDUCE> {
  KILN_LAYER_SETTING(ReduceOperation, Operation, ReduceOperation::kSUM);
  KILN_LAYER_SETTING(uint32_t, ReduceAxes, 0);
  KILN_LAYER_SETTING(bool, KeepDimensions, false);
};

class KILN_NVINFER_API ISoftMaxLayer final : public LayerOf<LayerType::kSOFTMAX> {
 public:
  void setAxes(uint32_t axes) noexcept {
    mAxes = axes;
    changed();
  }
  uint32_t getAxes() const noexcept { return mAxes != 0 ? mAxes : kilnBit(defaultAxis()); }

 private:
  uint32_t mAxes = 0;
};

class KILN_NVINFER_API IRaggedSoftMaxLayer final : public LayerOf<LayerType::kRAGGED_SOFTMAX> {};

class KILN_NVINFER_API INormalizationLayer final : public LayerOf<LayerType::kNORMALIZATION> {
 public:
  explicit INormalizationLayer(bool isV2) : mIsV2(isV2) {}
  /// Whether a group norm's scale and bias are for each channel, and not for each group.
  bool isV2() const noexcept { return mIsV2; }
  KILN_LAYER_SETTING(float, Epsilon, 1e-5F);
  KILN_LAYER_SETTING(uint32_t, Axes, 0);
  KILN_LAYER_SETTING(int64_t, NbGroups, 1);
  /// It is always float32.
  KILN_LAYER_SETTING(DataType, ComputePrecision, DataType::kFLOAT);

 private:
  bool mIsV2;
};

class KILN_NVINFER_API ITopKLayer final : public LayerOf<LayerType::kTOPK> {
  KILN_LAYER_SETTING(TopKOperation, Operation, TopKOperation::kMAX);
  KILN_SETTING_OR_INPUT(1, int32_t, K, 1);
  KILN_LAYER_SETTING(uint32_t, ReduceAxes, 0);
  KILN_BOOL_LAYER_SETTING(DataType, IndicesType, DataType::kINT32);
};

class KILN_NVINFER_API ICumulativeLayer final : public LayerOf<LayerType::kCUMULATIVE> {
  KILN_BOOL_LAYER_SETTING(CumulativeOperation, Operation, CumulativeOperation::kSUM);
  KILN_LAYER_SETTING(bool, Exclusive, false);
  KILN_LAYER_SETTING(bool, Reverse, false);
};

class KILN_NVINFER_API IMatrixMultiplyLayer final : public LayerOf<LayerType::kMATRIX_MULTIPLY> {
 public:
  void setOperation(int32_t index, MatrixOperation op) noexcept {
    (index == 0 ? mFirst : mSecond) = op;
    changed();
  }
  MatrixOperation getOperation(int32_t index) const noexcept { return index == 0 ? mFirst : mSecond; }

 private:
  MatrixOperation mFirst = MatrixOperation::kNONE;
  MatrixOperation mSecond = MatrixOperation::kNONE;
};

/// TensorRT 8's: [..., C, H, W] -> [..., K, 1, 1].
class KILN_NVINFER_API IFullyConnectedLayer final : public LayerOf<LayerType::kFULLY_CONNECTED> {
  KILN_LAYER_SETTING(int32_t, NbOutputChannels, 0);
  KILN_SETTING_OR_INPUT(1, Weights, KernelWeights, {});
  KILN_LAYER_SETTING(Weights, BiasWeights, {});
};

class KILN_NVINFER_API IEinsumLayer final : public LayerOf<LayerType::kEINSUM> {
 public:
  bool setEquation(const char* equation) noexcept {
    mEquation = equation != nullptr ? equation : "";
    changed();
    return equation != nullptr;
  }
  const char* getEquation() const noexcept { return mEquation.c_str(); }

 private:
  std::string mEquation;
};

class KILN_NVINFER_API IRotaryEmbeddingLayer final : public LayerOf<LayerType::kROTARY_EMBEDDING> {
  KILN_LAYER_SETTING(bool, Interleaved, false);
  KILN_BOOL_LAYER_SETTING(int32_t, RotaryEmbeddingDim, 0);
};

/// Quantization and the SwiGLU parameters are refused by the build.
class KILN_NVINFER_API IMoELayer final : public LayerOf<LayerType::kMOE> {
  KILN_LAYER_SETTING(MoEActType, ActivationType, MoEActType::kNONE);
  void setGatedWeights(ITensor& gate, ITensor& up, ITensor& down, MoEActType activation) noexcept {
    setInput(3, gate);
    setInput(4, up);
    setInput(5, down);
    setActivationType(activation);
  }
  void setGatedBiases(ITensor& gate, ITensor& up, ITensor& down) noexcept {
    setInput(6, gate);
    setInput(7, up);
    setInput(8, down);
  }

  KILN_LAYER_SETTING(DataType, QuantizationToType, DataType::kFLOAT);
  KILN_LAYER_SETTING(Dims, QuantizationBlockShape, {});
  KILN_LAYER_SETTING(DataType, DynQOutputScaleType, DataType::kFLOAT);
  void setQuantizationStatic(ITensor& scale, DataType type) noexcept {
    setInput(9, scale);
    setQuantizationToType(type);
  }
  void setQuantizationDynamicDblQ(ITensor& scale, DataType type, const Dims& blockShape,
                                  DataType scaleType) noexcept {
    setQuantizationStatic(scale, type);
    setQuantizationBlockShape(blockShape);
    setDynQOutputScaleType(scaleType);
  }

  KILN_LAYER_SETTING(float, SwigluParamLimit, __builtin_inff());
  KILN_LAYER_SETTING(float, SwigluParamAlpha, 1);
  KILN_LAYER_SETTING(float, SwigluParamBeta, 0);
  void setSwigluParams(float limit, float alpha, float beta) noexcept {
    setSwigluParamLimit(limit);
    setSwigluParamAlpha(alpha);
    setSwigluParamBeta(beta);
  }
};

/// Refused by the build, as an engine runs on one device.
class KILN_NVINFER_API IDistCollectiveLayer final : public LayerOf<LayerType::kDIST_COLLECTIVE> {};

// ---- Shapes

KILN_ENUM(SampleMode, kSTRICT_BOUNDS, kDEFAULT = kSTRICT_BOUNDS, kWRAP, kCLAMP, kFILL, kREFLECT);
KILN_ENUM(FillOperation, kLINSPACE, kRANDOM_UNIFORM, kRANDOM_NORMAL);
using SliceMode = SampleMode;

struct Permutation {
  int32_t order[Dims::MAX_DIMS];
};

class KILN_NVINFER_API IShuffleLayer final : public LayerOf<LayerType::kSHUFFLE> {
  KILN_LAYER_SETTING(Permutation, FirstTranspose, {{0, 1, 2, 3, 4, 5, 6, 7}});
  KILN_SETTING_OR_INPUT(1, Dims, ReshapeDimensions, {-1, {}});
  KILN_LAYER_SETTING(bool, ZeroIsPlaceholder, true);
  KILN_LAYER_SETTING(Permutation, SecondTranspose, {{0, 1, 2, 3, 4, 5, 6, 7}});
};

class KILN_NVINFER_API ISliceLayer final : public LayerOf<LayerType::kSLICE> {
  KILN_SETTING_OR_INPUT(1, Dims, Start, {});
  KILN_SETTING_OR_INPUT(2, Dims, Size, {});
  KILN_SETTING_OR_INPUT(3, Dims, Stride, {});
  KILN_SETTING_OR_INPUT(5, Dims, Axes, {});
  KILN_LAYER_SETTING(SampleMode, Mode, SampleMode::kSTRICT_BOUNDS);
};

class KILN_NVINFER_API IConcatenationLayer final : public LayerOf<LayerType::kCONCATENATION> {
  KILN_AXIS_SETTING(Axis);
};

class KILN_NVINFER_API IPaddingLayer final : public LayerOf<LayerType::kPADDING> {
  KILN_LAYER_SETTING(Dims, PrePaddingNd, {});
  KILN_LAYER_SETTING(Dims, PostPaddingNd, {});
  void setPrePadding(DimsHW padding) noexcept { setPrePaddingNd(padding); }
  void setPostPadding(DimsHW padding) noexcept { setPostPaddingNd(padding); }
};

class KILN_NVINFER_API IConstantLayer final : public LayerOf<LayerType::kCONSTANT> {
  KILN_LAYER_SETTING(Weights, Weights, {});
  KILN_LAYER_SETTING(Dims, Dimensions, {});
};

class KILN_NVINFER_API IFillLayer final : public LayerOf<LayerType::kFILL> {
  KILN_SETTING_OR_INPUT(0, Dims, Dimensions, {});
  KILN_LAYER_SETTING(FillOperation, Operation, FillOperation::kLINSPACE);
  KILN_LAYER_SETTING(DataType, ToType, DataType::kFLOAT);
  KILN_SETTING_WITH(void, double, Alpha, use(1, mIsAlphaInt64, false), 0);
  KILN_SETTING_WITH(void, double, Beta, use(2, mIsBetaInt64, false), 1);
  KILN_SETTING_WITH(void, int64_t, AlphaInt64, use(1, mIsAlphaInt64, true), 0);
  KILN_SETTING_WITH(void, int64_t, BetaInt64, use(2, mIsBetaInt64, true), 1);
  bool isAlphaBetaInt64() const noexcept { return mIsAlphaInt64 || mIsBetaInt64; }
  /// TensorKiln's own: which of its two setters each parameter was last given by.
  bool isAlphaInt64() const noexcept { return mIsAlphaInt64; }
  bool isBetaInt64() const noexcept { return mIsBetaInt64; }

 private:
  void use(int32_t insteadOfInput, bool& isInt64, bool value) noexcept {
    isInt64 = value;
    clearInput(insteadOfInput);
  }

  bool mIsAlphaInt64 = false;
  bool mIsBetaInt64 = false;
};

class KILN_NVINFER_API IAssertionLayer final : public LayerOf<LayerType::kASSERTION> {
 public:
  void setMessage(const char* message) noexcept { mMessage = message != nullptr ? message : ""; }
  const char* getMessage() const noexcept { return mMessage.c_str(); }

 private:
  std::string mMessage;
};

class KILN_NVINFER_API IShapeLayer final : public LayerOf<LayerType::kSHAPE> {};
class KILN_NVINFER_API ISqueezeLayer final : public LayerOf<LayerType::kSQUEEZE> {};
class KILN_NVINFER_API IUnsqueezeLayer final : public LayerOf<LayerType::kUNSQUEEZE> {};

// ---- Indexing and sampling

KILN_ENUM(GatherMode, kDEFAULT, kELEMENT, kND);
KILN_ENUM(ScatterMode, kELEMENT, kND);
KILN_ENUM(KVCacheMode, kLINEAR);
KILN_ENUM(BoundingBoxFormat, kCORNER_PAIRS, kCENTER_SIZES);
KILN_ENUM(InterpolationMode, kNEAREST, kLINEAR, kCUBIC);
KILN_ENUM(ResizeCoordinateTransformation, kALIGN_CORNERS, kASYMMETRIC, kHALF_PIXEL);
KILN_ENUM(ResizeSelector, kFORMULA, kUPPER);
KILN_ENUM(ResizeRoundMode, kHALF_UP, kHALF_DOWN, kFLOOR, kCEIL);
using ResizeMode = InterpolationMode;

class KILN_NVINFER_API IGatherLayer final : public LayerOf<LayerType::kGATHER> {
  KILN_LAYER_SETTING(GatherMode, Mode, GatherMode::kDEFAULT);
  KILN_LAYER_SETTING(int32_t, GatherAxis, 0);
  KILN_LAYER_SETTING(int32_t, NbElementWiseDims, 0);
};

class KILN_NVINFER_API IScatterLayer final : public LayerOf<LayerType::kSCATTER> {
  KILN_LAYER_SETTING(ScatterMode, Mode, ScatterMode::kELEMENT);
  KILN_LAYER_SETTING(int32_t, Axis, 0);
};

class KILN_NVINFER_API IKVCacheUpdateLayer final : public LayerOf<LayerType::kKVCACHE_UPDATE> {
  KILN_BOOL_LAYER_SETTING(KVCacheMode, CacheMode, KVCacheMode::kLINEAR);
};

class KILN_NVINFER_API IOneHotLayer final : public LayerOf<LayerType::kONE_HOT> {
  KILN_LAYER_SETTING(int32_t, Axis, -1);
};

class KILN_NVINFER_API IReverseSequenceLayer final : public LayerOf<LayerType::kREVERSE_SEQUENCE> {
  KILN_LAYER_SETTING(int32_t, BatchAxis, 1);
  KILN_LAYER_SETTING(int32_t, SequenceAxis, 0);
};

class KILN_NVINFER_API INonZeroLayer final : public LayerOf<LayerType::kNON_ZERO> {
  KILN_BOOL_LAYER_SETTING(DataType, IndicesType, DataType::kINT32);
};

class KILN_NVINFER_API INMSLayer final : public LayerOf<LayerType::kNMS> {
  KILN_LAYER_SETTING(BoundingBoxFormat, BoundingBoxFormat, BoundingBoxFormat::kCORNER_PAIRS);
  KILN_LAYER_SETTING(int32_t, TopKBoxLimit, 5000);
  KILN_BOOL_LAYER_SETTING(DataType, IndicesType, DataType::kINT32);
};

class KILN_NVINFER_API IGridSampleLayer final : public LayerOf<LayerType::kGRID_SAMPLE> {
  KILN_LAYER_SETTING(InterpolationMode, InterpolationMode, InterpolationMode::kLINEAR);
  KILN_LAYER_SETTING(bool, AlignCorners, false);
  KILN_BOOL_LAYER_SETTING(SampleMode, SampleMode, SampleMode::kFILL);
};

class KILN_NVINFER_API IResizeLayer final : public LayerOf<LayerType::kRESIZE> {
  KILN_SETTING_WITH(void, Dims, OutputDimensions, setScales(nullptr, 0), {-1, {}});
  void setScales(const float* scales, int32_t nbScales) noexcept {
    mScales.assign(scales, scales + (scales != nullptr && nbScales > 0 ? nbScales : 0));
    clearInput(1);
  }
  int32_t getScales(int32_t size, float* scales) const noexcept {
    const auto count = static_cast<int32_t>(mScales.size());
    if (scales != nullptr && size >= count) std::copy(mScales.begin(), mScales.end(), scales);
    return count > 0 ? count : -1;
  }

  KILN_LAYER_SETTING(InterpolationMode, ResizeMode, InterpolationMode::kNEAREST);
  KILN_LAYER_SETTING(ResizeCoordinateTransformation, CoordinateTransformation,
                     ResizeCoordinateTransformation::kASYMMETRIC);
  KILN_LAYER_SETTING(ResizeSelector, SelectorForSinglePixel, ResizeSelector::kFORMULA);
  KILN_LAYER_SETTING(ResizeRoundMode, NearestRounding, ResizeRoundMode::kFLOOR);
  KILN_LAYER_SETTING(float, CubicCoeff, -0.75F);
  KILN_LAYER_SETTING(bool, ExcludeOutside, false);

  void setAlignCorners(bool aligns) noexcept {
    setCoordinateTransformation(aligns ? ResizeCoordinateTransformation::kALIGN_CORNERS
                                       : ResizeCoordinateTransformation::kASYMMETRIC);
  }
  bool getAlignCorners() const noexcept {
    return mCoordinateTransformation == ResizeCoordinateTransformation::kALIGN_CORNERS;
  }

 private:
  std::vector<float> mScales;
};

// ---- Plugins. The layer has a clone of the one that it was added with.

class KILN_NVINFER_API IPluginV2Layer final : public LayerOf<LayerType::kPLUGIN_V2> {
 public:
  explicit IPluginV2Layer(std::shared_ptr<IPluginV2> plugin) : mPlugin(std::move(plugin)) {}
  IPluginV2& getPlugin() const noexcept { return *mPlugin; }

 private:
  std::shared_ptr<IPluginV2> mPlugin;
};

class KILN_NVINFER_API IPluginV3Layer final : public LayerOf<LayerType::kPLUGIN_V3> {
 public:
  IPluginV3Layer(std::shared_ptr<IPluginV3> plugin, int32_t nbShapeInputs)
      : mPlugin(std::move(plugin)), mNbShapeInputs(nbShapeInputs) {}
  IPluginV3& getPlugin() const noexcept { return *mPlugin; }
  /// They are the last of its inputs.
  int32_t getNbShapeInputs() const noexcept { return mNbShapeInputs; }

 private:
  std::shared_ptr<IPluginV3> mPlugin;
  int32_t mNbShapeInputs;
};

}  // namespace nvinfer1
