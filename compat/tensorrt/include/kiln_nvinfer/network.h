#pragma once

#include "kiln_nvinfer/layers.h"
#include "kiln_nvinfer/regions.h"

namespace nvinfer1 {

KILN_ENUM(NetworkDefinitionCreationFlag, kEXPLICIT_BATCH, kSTRONGLY_TYPED, kPREFER_JIT_PYTHON_PLUGINS,
          kPREFER_AOT_PYTHON_PLUGINS);
using NetworkDefinitionCreationFlags = uint32_t;

class IBuilder;

/// A layer's settings are checked when its shape is asked for, and by the build.
class KILN_NVINFER_API INetworkDefinition final : public IReporting {
 public:
  explicit INetworkDefinition(std::shared_ptr<kiln::trt::Definition> state) : mState(std::move(state)) {}
  const std::shared_ptr<kiln::trt::Definition>& state() const noexcept { return mState; }

  IBuilder& getBuilder() const noexcept;
  void setName(const char* name) noexcept;
  const char* getName() const noexcept;
  NetworkDefinitionCreationFlags getFlags() const noexcept;
  bool getFlag(NetworkDefinitionCreationFlag flag) const noexcept {
    return (getFlags() & kilnBit(flag)) != 0;
  }
  bool hasImplicitBatchDimension() const noexcept;

  int32_t getNbLayers() const noexcept;
  ILayer* getLayer(int32_t index) const noexcept;
  int32_t getNbInputs() const noexcept;
  ITensor* getInput(int32_t index) const noexcept;
  int32_t getNbOutputs() const noexcept;
  ITensor* getOutput(int32_t index) const noexcept;

  ITensor* addInput(const char* name, DataType type, const Dims& dimensions) noexcept;
  /// Only for an input that nothing reads.
  void removeTensor(ITensor& tensor) noexcept;
  void markOutput(ITensor& tensor) noexcept;
  void unmarkOutput(ITensor& tensor) noexcept;
  /// Refused, as no output can be in host memory.
  bool markOutputForShapes(ITensor& tensor) noexcept;
  bool unmarkOutputForShapes(ITensor& tensor) noexcept;

  bool markDebug(ITensor& tensor) noexcept;
  bool unmarkDebug(ITensor& tensor) noexcept;
  bool isDebugTensor(const ITensor& tensor) const noexcept;
  /// Marks the output of every layer outside loops and conditionals, so none is fused away.
  bool markUnfusedTensorsAsDebugTensors() noexcept;
  bool unmarkUnfusedTensorsAsDebugTensors() noexcept;

  /// Without a name, weights are called "<layer> <ROLE>", such as "conv1 KERNEL".
  bool setWeightsName(Weights weights, const char* name) noexcept;
  /// Any refit flag makes all weights refittable.
  bool markWeightsRefittable(const char* name) noexcept;
  bool unmarkWeightsRefittable(const char* name) noexcept;
  bool areWeightsMarkedRefittable(const char* name) const noexcept;

  // ---- Layers

  IActivationLayer* addActivation(ITensor& input, ActivationType type) noexcept;
  IAssertionLayer* addAssertion(ITensor& condition, const char* message) noexcept;
  IAttention* addAttention(ITensor& query, ITensor& key, ITensor& value, AttentionNormalizationOp normOp,
                           bool causal) noexcept;
  ICastLayer* addCast(ITensor& input, DataType toType) noexcept;
  IConcatenationLayer* addConcatenation(ITensor* const* inputs, int32_t nbInputs) noexcept;
  IConstantLayer* addConstant(const Dims& dimensions, Weights weights) noexcept;
  IConvolutionLayer* addConvolutionNd(ITensor& input, int64_t nbOutputMaps, const Dims& kernelSize,
                                      Weights kernel, Weights bias) noexcept;
  ICumulativeLayer* addCumulative(ITensor& input, ITensor& axis, CumulativeOperation operation,
                                  bool exclusive, bool reverse) noexcept;
  IDeconvolutionLayer* addDeconvolutionNd(ITensor& input, int64_t nbOutputMaps, const Dims& kernelSize,
                                          Weights kernel, Weights bias) noexcept;
  IDequantizeLayer* addDequantize(ITensor& input, ITensor& scale,
                                  DataType outputType = DataType::kFLOAT) noexcept;
  IDistCollectiveLayer* addDistCollective(ITensor& input, CollectiveOperation collective,
                                          ReduceOperation reduceOp, int64_t root, int64_t* groups,
                                          int64_t groupSize) noexcept;
  IDynamicQuantizeLayer* addDynamicQuantize(ITensor& input, int32_t axis, int32_t blockSize,
                                            DataType outputType, DataType scaleType) noexcept;
  IDynamicQuantizeLayer* addDynamicQuantizeV2(ITensor& input, const Dims& blockShape, DataType outputType,
                                              DataType scaleType) noexcept;
  IEinsumLayer* addEinsum(ITensor* const* inputs, int32_t nbInputs, const char* equation) noexcept;
  IElementWiseLayer* addElementWise(ITensor& input1, ITensor& input2, ElementWiseOperation op) noexcept;
  IFillLayer* addFill(const Dims& dimensions, FillOperation op,
                      DataType outputType = DataType::kFLOAT) noexcept;
  IGatherLayer* addGather(ITensor& data, ITensor& indices, int32_t axis) noexcept;
  IGatherLayer* addGatherV2(ITensor& data, ITensor& indices, GatherMode mode) noexcept;
  IGridSampleLayer* addGridSample(ITensor& input, ITensor& grid) noexcept;
  IIdentityLayer* addIdentity(ITensor& input) noexcept;
  IIfConditional* addIfConditional() noexcept;
  IKVCacheUpdateLayer* addKVCacheUpdate(ITensor& cache, ITensor& update, ITensor& writeIndices,
                                        KVCacheMode cacheMode) noexcept;
  ILoop* addLoop() noexcept;
  ILRNLayer* addLRN(ITensor& input, int64_t window, float alpha, float beta, float k) noexcept;
  IMatrixMultiplyLayer* addMatrixMultiply(ITensor& input0, MatrixOperation op0, ITensor& input1,
                                          MatrixOperation op1) noexcept;
  IMoELayer* addMoE(ITensor& hiddenStates, ITensor& selectedExperts, ITensor& scores) noexcept;
  INMSLayer* addNMS(ITensor& boxes, ITensor& scores, ITensor& maxOutputBoxesPerClass,
                    DataType indicesType = DataType::kINT32) noexcept;
  INonZeroLayer* addNonZero(ITensor& input, DataType indicesType = DataType::kINT32) noexcept;
  INormalizationLayer* addNormalization(ITensor& input, ITensor& scale, ITensor& bias,
                                        uint32_t axes) noexcept;
  INormalizationLayer* addNormalizationV2(ITensor& input, ITensor& scale, ITensor& bias,
                                          uint32_t axes) noexcept;
  IOneHotLayer* addOneHot(ITensor& indices, ITensor& values, ITensor& depth, int32_t axis) noexcept;
  IPaddingLayer* addPaddingNd(ITensor& input, const Dims& prePadding, const Dims& postPadding) noexcept;
  IParametricReLULayer* addParametricReLU(ITensor& input, ITensor& slope) noexcept;
  IPluginV2Layer* addPluginV2(ITensor* const* inputs, int32_t nbInputs, IPluginV2& plugin) noexcept;
  IPluginV3Layer* addPluginV3(ITensor* const* inputs, int32_t nbInputs, ITensor* const* shapeInputs,
                              int32_t nbShapeInputs, IPluginV3& plugin) noexcept;
  IPoolingLayer* addPoolingNd(ITensor& input, PoolingType type, const Dims& windowSize) noexcept;
  IQuantizeLayer* addQuantize(ITensor& input, ITensor& scale, DataType outputType = DataType::kINT8) noexcept;
  IRaggedSoftMaxLayer* addRaggedSoftMax(ITensor& input, ITensor& bounds) noexcept;
  IReduceLayer* addReduce(ITensor& input, ReduceOperation operation, uint32_t reduceAxes,
                          bool keepDimensions) noexcept;
  IResizeLayer* addResize(ITensor& input) noexcept;
  IReverseSequenceLayer* addReverseSequence(ITensor& input, ITensor& sequenceLens) noexcept;
  IRotaryEmbeddingLayer* addRotaryEmbedding(ITensor& input, ITensor& cosCache, ITensor& sinCache,
                                            bool interleaved, int32_t rotaryEmbeddingDim) noexcept;
  IScaleLayer* addScale(ITensor& input, ScaleMode mode, Weights shift, Weights scale, Weights power) noexcept;
  IScaleLayer* addScaleNd(ITensor& input, ScaleMode mode, Weights shift, Weights scale, Weights power,
                          int32_t channelAxis) noexcept;
  IScatterLayer* addScatter(ITensor& data, ITensor& indices, ITensor& updates, ScatterMode mode) noexcept;
  ISelectLayer* addSelect(ITensor& condition, ITensor& thenInput, ITensor& elseInput) noexcept;
  IShapeLayer* addShape(ITensor& input) noexcept;
  IShuffleLayer* addShuffle(ITensor& input) noexcept;
  ISliceLayer* addSlice(ITensor& input, const Dims& start, const Dims& size, const Dims& stride) noexcept;
  ISoftMaxLayer* addSoftMax(ITensor& input) noexcept;
  ISqueezeLayer* addSqueeze(ITensor& input, ITensor& axes) noexcept;
  ITopKLayer* addTopK(ITensor& input, TopKOperation op, int32_t k, uint32_t reduceAxes,
                      DataType indicesType = DataType::kINT32) noexcept;
  IUnaryLayer* addUnary(ITensor& input, UnaryOperation operation) noexcept;
  IUnsqueezeLayer* addUnsqueeze(ITensor& input, ITensor& axes) noexcept;

  // ---- TensorRT 8's

  IFullyConnectedLayer* addFullyConnected(ITensor& input, int32_t nbOutputs, Weights kernel,
                                          Weights bias) noexcept;
  IConvolutionLayer* addConvolution(ITensor& input, int32_t nbOutputMaps, DimsHW kernelSize, Weights kernel,
                                    Weights bias) noexcept {
    return addConvolutionNd(input, nbOutputMaps, kernelSize, kernel, bias);
  }
  IDeconvolutionLayer* addDeconvolution(ITensor& input, int32_t nbOutputMaps, DimsHW kernelSize,
                                        Weights kernel, Weights bias) noexcept {
    return addDeconvolutionNd(input, nbOutputMaps, kernelSize, kernel, bias);
  }
  IPoolingLayer* addPooling(ITensor& input, PoolingType type, DimsHW windowSize) noexcept {
    return addPoolingNd(input, type, windowSize);
  }
  IPaddingLayer* addPadding(ITensor& input, DimsHW prePadding, DimsHW postPadding) noexcept {
    return addPaddingNd(input, prePadding, postPadding);
  }

 private:
  Log& log() const noexcept override;

  std::shared_ptr<kiln::trt::Definition> mState;
};

}  // namespace nvinfer1
