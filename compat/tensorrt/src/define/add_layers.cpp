#include <algorithm>
#include <cfloat>

#include "define/definition.h"
#include "plugins/adapters.h"

namespace nvinfer1 {

using namespace kiln::trt;

namespace {

using Tensors = std::vector<ITensor*>;

/// Gives whether the network took the layer.
bool try_to_adopt(Definition& network, ILayer* layer, Tensors inputs, int outputs) noexcept {
  std::unique_ptr<ILayer> owned(layer);
  return network.log.attempt("adding a layer", [&] {
    for (const ITensor* input : inputs) required(input, "an input");
    network.adopt(std::move(owned), std::move(inputs), outputs);
  });
}

/// `configure` makes the settings that the call was given.
template <class Layer, int kOutputs = 1, class Configure = void (*)(Layer&)>
Layer* add(Definition& network, Tensors inputs, Configure configure = [](Layer&) {}) noexcept {
  auto* layer = new Layer;
  configure(*layer);
  return try_to_adopt(network, layer, std::move(inputs), kOutputs) ? layer : nullptr;
}

/// A list that is missing, or empty, gives one null, which is then reported.
Tensors list_of(ITensor* const* tensors, int32_t count) {
  return tensors != nullptr && count > 0 ? Tensors(tensors, tensors + count) : Tensors(1);
}

Dims repeated(const Dims& like, int64_t value) {
  Dims dims{like.nbDims, {}};
  std::ranges::fill(dims.d, value);
  return dims;
}

void start_window(IWindowLayer& layer, const Dims& size) {
  layer.setStrideNd(repeated(size, 1));
  layer.setPaddingNd(repeated(size, 0));
}

template <class Layer>
Layer* add_filter(Definition& network, ITensor& input, int64_t maps, const Dims& size, Weights kernel,
                  Weights bias) {
  return add<Layer>(network, {&input}, [&](IFilterLayer& layer) {
    start_window(layer, size);
    layer.setNbOutputMaps(maps);
    layer.setKernelSizeNd(size);
    layer.setDilationNd(repeated(size, 1));
    layer.setKernelWeights(kernel);
    layer.setBiasWeights(bias);
  });
}

std::pair<float, float> default_alpha_and_beta(ActivationType type) {
  switch (type) {
    case ActivationType::kLEAKY_RELU: return {0.01F, 0};
    case ActivationType::kSELU: return {1.6732632F, 1.050701F};
    case ActivationType::kCLIP: return {-FLT_MAX, FLT_MAX};
    case ActivationType::kHARD_SIGMOID: return {0.2F, 0.5F};
    default: return {1, 1};
  }
}

INormalizationLayer* add_normalization(Definition& network, Tensors inputs, uint32_t axes, bool is_v2) {
  auto* layer = new INormalizationLayer(is_v2);
  layer->setAxes(axes);
  return try_to_adopt(network, layer, std::move(inputs), 1) ? layer : nullptr;
}

template <class Region, class... Arguments>
Region* add_region(Definition& network, std::string_view title, Arguments&... arguments) {
  const std::string name = text("(Unnamed {}* {})", title, network.regions.size());
  return static_cast<Region*>(
      network.regions.emplace_back(std::make_unique<Region>(network, name, arguments...)).get());
}

}  // namespace

IActivationLayer* INetworkDefinition::addActivation(ITensor& input, ActivationType type) noexcept {
  return add<IActivationLayer>(*mState, {&input}, [&](auto& layer) {
    layer.setActivationType(type);
    layer.setAlpha(default_alpha_and_beta(type).first);
    layer.setBeta(default_alpha_and_beta(type).second);
  });
}

IAssertionLayer* INetworkDefinition::addAssertion(ITensor& condition, const char* message) noexcept {
  return add<IAssertionLayer, 0>(*mState, {&condition}, [&](auto& layer) { layer.setMessage(message); });
}

IAttention* INetworkDefinition::addAttention(ITensor& query, ITensor& key, ITensor& value,
                                             AttentionNormalizationOp normOp, bool causal) noexcept {
  return log().guard("addAttention", [&] {
    for (const ITensor* input : {&query, &key, &value}) mState->own(*input);
    auto* attention = add_region<IAttention>(*mState, "Attention", query, key, value);
    attention->setNormalizationOperation(normOp);
    attention->setCausal(causal);
    return attention;
  });
}

ICastLayer* INetworkDefinition::addCast(ITensor& input, DataType toType) noexcept {
  return add<ICastLayer>(*mState, {&input}, [&](auto& layer) { layer.setToType(toType); });
}

IConcatenationLayer* INetworkDefinition::addConcatenation(ITensor* const* inputs, int32_t nbInputs) noexcept {
  return add<IConcatenationLayer>(*mState, list_of(inputs, nbInputs));
}

IConstantLayer* INetworkDefinition::addConstant(const Dims& dimensions, Weights weights) noexcept {
  return add<IConstantLayer>(*mState, {}, [&](auto& layer) {
    layer.setDimensions(dimensions);
    layer.setWeights(weights);
  });
}

IConvolutionLayer* INetworkDefinition::addConvolutionNd(ITensor& input, int64_t nbOutputMaps,
                                                        const Dims& kernelSize, Weights kernel,
                                                        Weights bias) noexcept {
  return add_filter<IConvolutionLayer>(*mState, input, nbOutputMaps, kernelSize, kernel, bias);
}

ICumulativeLayer* INetworkDefinition::addCumulative(ITensor& input, ITensor& axis,
                                                    CumulativeOperation operation, bool exclusive,
                                                    bool reverse) noexcept {
  return add<ICumulativeLayer>(*mState, {&input, &axis}, [&](auto& layer) {
    layer.setOperation(operation);
    layer.setExclusive(exclusive);
    layer.setReverse(reverse);
  });
}

IDeconvolutionLayer* INetworkDefinition::addDeconvolutionNd(ITensor& input, int64_t nbOutputMaps,
                                                            const Dims& kernelSize, Weights kernel,
                                                            Weights bias) noexcept {
  return add_filter<IDeconvolutionLayer>(*mState, input, nbOutputMaps, kernelSize, kernel, bias);
}

IDequantizeLayer* INetworkDefinition::addDequantize(ITensor& input, ITensor& scale,
                                                    DataType outputType) noexcept {
  return add<IDequantizeLayer>(*mState, {&input, &scale}, [&](auto& layer) { layer.setToType(outputType); });
}

IDistCollectiveLayer* INetworkDefinition::addDistCollective(ITensor& input, CollectiveOperation,
                                                            ReduceOperation, int64_t, int64_t*,
                                                            int64_t) noexcept {
  return add<IDistCollectiveLayer>(*mState, {&input});
}

IDynamicQuantizeLayer* INetworkDefinition::addDynamicQuantize(ITensor& input, int32_t axis, int32_t blockSize,
                                                              DataType outputType,
                                                              DataType scaleType) noexcept {
  IDynamicQuantizeLayer* layer = addDynamicQuantizeV2(input, {}, outputType, scaleType);
  if (layer == nullptr) return nullptr;
  layer->setAxis(axis);
  layer->setBlockSize(blockSize);
  return layer;
}

IDynamicQuantizeLayer* INetworkDefinition::addDynamicQuantizeV2(ITensor& input, const Dims& blockShape,
                                                                DataType outputType,
                                                                DataType scaleType) noexcept {
  return add<IDynamicQuantizeLayer, 2>(*mState, {&input}, [&](auto& layer) {
    layer.setBlockShape(blockShape);
    layer.setToType(outputType);
    layer.setScaleType(scaleType);
  });
}

IEinsumLayer* INetworkDefinition::addEinsum(ITensor* const* inputs, int32_t nbInputs,
                                            const char* equation) noexcept {
  return add<IEinsumLayer>(*mState, list_of(inputs, nbInputs),
                           [&](auto& layer) { layer.setEquation(equation); });
}

IElementWiseLayer* INetworkDefinition::addElementWise(ITensor& input1, ITensor& input2,
                                                      ElementWiseOperation op) noexcept {
  return add<IElementWiseLayer>(*mState, {&input1, &input2}, [&](auto& layer) { layer.setOperation(op); });
}

IFillLayer* INetworkDefinition::addFill(const Dims& dimensions, FillOperation op,
                                        DataType outputType) noexcept {
  return add<IFillLayer>(*mState, {}, [&](auto& layer) {
    layer.setDimensions(dimensions);
    layer.setOperation(op);
    layer.setToType(outputType);
  });
}

IFullyConnectedLayer* INetworkDefinition::addFullyConnected(ITensor& input, int32_t nbOutputs, Weights kernel,
                                                            Weights bias) noexcept {
  return add<IFullyConnectedLayer>(*mState, {&input}, [&](auto& layer) {
    layer.setNbOutputChannels(nbOutputs);
    layer.setKernelWeights(kernel);
    layer.setBiasWeights(bias);
  });
}

IGatherLayer* INetworkDefinition::addGather(ITensor& data, ITensor& indices, int32_t axis) noexcept {
  return add<IGatherLayer>(*mState, {&data, &indices}, [&](auto& layer) { layer.setGatherAxis(axis); });
}

IGatherLayer* INetworkDefinition::addGatherV2(ITensor& data, ITensor& indices, GatherMode mode) noexcept {
  return add<IGatherLayer>(*mState, {&data, &indices}, [&](auto& layer) { layer.setMode(mode); });
}

IGridSampleLayer* INetworkDefinition::addGridSample(ITensor& input, ITensor& grid) noexcept {
  return add<IGridSampleLayer>(*mState, {&input, &grid});
}

IIdentityLayer* INetworkDefinition::addIdentity(ITensor& input) noexcept {
  return add<IIdentityLayer>(*mState, {&input});
}

IIfConditional* INetworkDefinition::addIfConditional() noexcept {
  return add_region<IIfConditional>(*mState, "If");
}

IKVCacheUpdateLayer* INetworkDefinition::addKVCacheUpdate(ITensor& cache, ITensor& update,
                                                          ITensor& writeIndices,
                                                          KVCacheMode cacheMode) noexcept {
  return add<IKVCacheUpdateLayer>(*mState, {&cache, &update, &writeIndices},
                                  [&](auto& layer) { layer.setCacheMode(cacheMode); });
}

ILoop* INetworkDefinition::addLoop() noexcept { return add_region<ILoop>(*mState, "Loop"); }

ILRNLayer* INetworkDefinition::addLRN(ITensor& input, int64_t window, float alpha, float beta,
                                      float k) noexcept {
  return add<ILRNLayer>(*mState, {&input}, [&](auto& layer) {
    layer.setWindowSize(window);
    layer.setAlpha(alpha);
    layer.setBeta(beta);
    layer.setK(k);
  });
}

IMatrixMultiplyLayer* INetworkDefinition::addMatrixMultiply(ITensor& input0, MatrixOperation op0,
                                                            ITensor& input1, MatrixOperation op1) noexcept {
  return add<IMatrixMultiplyLayer>(*mState, {&input0, &input1}, [&](auto& layer) {
    layer.setOperation(0, op0);
    layer.setOperation(1, op1);
  });
}

IMoELayer* INetworkDefinition::addMoE(ITensor& hiddenStates, ITensor& selectedExperts,
                                      ITensor& scores) noexcept {
  return add<IMoELayer>(*mState, {&hiddenStates, &selectedExperts, &scores});
}

INMSLayer* INetworkDefinition::addNMS(ITensor& boxes, ITensor& scores, ITensor& maxOutputBoxesPerClass,
                                      DataType indicesType) noexcept {
  return add<INMSLayer, 2>(*mState, {&boxes, &scores, &maxOutputBoxesPerClass},
                           [&](auto& layer) { layer.setIndicesType(indicesType); });
}

INonZeroLayer* INetworkDefinition::addNonZero(ITensor& input, DataType indicesType) noexcept {
  return add<INonZeroLayer>(*mState, {&input}, [&](auto& layer) { layer.setIndicesType(indicesType); });
}

INormalizationLayer* INetworkDefinition::addNormalization(ITensor& input, ITensor& scale, ITensor& bias,
                                                          uint32_t axes) noexcept {
  return add_normalization(*mState, {&input, &scale, &bias}, axes, false);
}

INormalizationLayer* INetworkDefinition::addNormalizationV2(ITensor& input, ITensor& scale, ITensor& bias,
                                                            uint32_t axes) noexcept {
  return add_normalization(*mState, {&input, &scale, &bias}, axes, true);
}

IOneHotLayer* INetworkDefinition::addOneHot(ITensor& indices, ITensor& values, ITensor& depth,
                                            int32_t axis) noexcept {
  return add<IOneHotLayer>(*mState, {&indices, &values, &depth}, [&](auto& layer) { layer.setAxis(axis); });
}

IPaddingLayer* INetworkDefinition::addPaddingNd(ITensor& input, const Dims& prePadding,
                                                const Dims& postPadding) noexcept {
  return add<IPaddingLayer>(*mState, {&input}, [&](auto& layer) {
    layer.setPrePaddingNd(prePadding);
    layer.setPostPaddingNd(postPadding);
  });
}

IParametricReLULayer* INetworkDefinition::addParametricReLU(ITensor& input, ITensor& slope) noexcept {
  return add<IParametricReLULayer>(*mState, {&input, &slope});
}

IPluginV2Layer* INetworkDefinition::addPluginV2(ITensor* const* inputs, int32_t nbInputs,
                                                IPluginV2& plugin) noexcept {
  auto* layer = log().guard("addPluginV2", [&] { return new IPluginV2Layer(clone_of(plugin)); });
  if (layer == nullptr || !try_to_adopt(*mState, layer, list_of(inputs, nbInputs), plugin.getNbOutputs()))
    return nullptr;
  mState->has_legacy_plugin = mState->has_legacy_plugin || is_legacy(plugin);
  return layer;
}

IPluginV3Layer* INetworkDefinition::addPluginV3(ITensor* const* inputs, int32_t nbInputs,
                                                ITensor* const* shapeInputs, int32_t nbShapeInputs,
                                                IPluginV3& plugin) noexcept {
  Tensors all = nbInputs != 0 ? list_of(inputs, nbInputs) : Tensors();
  if (nbShapeInputs != 0) std::ranges::copy(list_of(shapeInputs, nbShapeInputs), std::back_inserter(all));
  int outputs = 0;
  auto* layer = log().guard("addPluginV3", [&] {
    outputs = build_part(plugin).getNbOutputs();
    return new IPluginV3Layer(clone_of(plugin), nbShapeInputs);
  });
  return layer != nullptr && try_to_adopt(*mState, layer, std::move(all), outputs) ? layer : nullptr;
}

IPoolingLayer* INetworkDefinition::addPoolingNd(ITensor& input, PoolingType type,
                                                const Dims& windowSize) noexcept {
  return add<IPoolingLayer>(*mState, {&input}, [&](auto& layer) {
    start_window(layer, windowSize);
    layer.setPoolingType(type);
    layer.setWindowSizeNd(windowSize);
  });
}

IQuantizeLayer* INetworkDefinition::addQuantize(ITensor& input, ITensor& scale,
                                                DataType outputType) noexcept {
  return add<IQuantizeLayer>(*mState, {&input, &scale}, [&](auto& layer) { layer.setToType(outputType); });
}

IRaggedSoftMaxLayer* INetworkDefinition::addRaggedSoftMax(ITensor& input, ITensor& bounds) noexcept {
  return add<IRaggedSoftMaxLayer>(*mState, {&input, &bounds});
}

IReduceLayer* INetworkDefinition::addReduce(ITensor& input, ReduceOperation operation, uint32_t reduceAxes,
                                            bool keepDimensions) noexcept {
  return add<IReduceLayer>(*mState, {&input}, [&](auto& layer) {
    layer.setOperation(operation);
    layer.setReduceAxes(reduceAxes);
    layer.setKeepDimensions(keepDimensions);
  });
}

IResizeLayer* INetworkDefinition::addResize(ITensor& input) noexcept {
  return add<IResizeLayer>(*mState, {&input});
}

IReverseSequenceLayer* INetworkDefinition::addReverseSequence(ITensor& input,
                                                              ITensor& sequenceLens) noexcept {
  return add<IReverseSequenceLayer>(*mState, {&input, &sequenceLens});
}

IRotaryEmbeddingLayer* INetworkDefinition::addRotaryEmbedding(ITensor& input, ITensor& cosCache,
                                                              ITensor& sinCache, bool interleaved,
                                                              int32_t rotaryEmbeddingDim) noexcept {
  return add<IRotaryEmbeddingLayer>(*mState, {&input, &cosCache, &sinCache}, [&](auto& layer) {
    layer.setInterleaved(interleaved);
    layer.setRotaryEmbeddingDim(rotaryEmbeddingDim);
  });
}

IScaleLayer* INetworkDefinition::addScale(ITensor& input, ScaleMode mode, Weights shift, Weights scale,
                                          Weights power) noexcept {
  return add<IScaleLayer>(*mState, {&input}, [&](auto& layer) {
    layer.setMode(mode);
    layer.setShift(shift);
    layer.setScale(scale);
    layer.setPower(power);
  });
}

IScaleLayer* INetworkDefinition::addScaleNd(ITensor& input, ScaleMode mode, Weights shift, Weights scale,
                                            Weights power, int32_t channelAxis) noexcept {
  IScaleLayer* layer = addScale(input, mode, shift, scale, power);
  if (layer != nullptr) layer->setChannelAxis(channelAxis);
  return layer;
}

IScatterLayer* INetworkDefinition::addScatter(ITensor& data, ITensor& indices, ITensor& updates,
                                              ScatterMode mode) noexcept {
  return add<IScatterLayer>(*mState, {&data, &indices, &updates}, [&](auto& layer) { layer.setMode(mode); });
}

ISelectLayer* INetworkDefinition::addSelect(ITensor& condition, ITensor& thenInput,
                                            ITensor& elseInput) noexcept {
  return add<ISelectLayer>(*mState, {&condition, &thenInput, &elseInput});
}

IShapeLayer* INetworkDefinition::addShape(ITensor& input) noexcept {
  return add<IShapeLayer>(*mState, {&input});
}

IShuffleLayer* INetworkDefinition::addShuffle(ITensor& input) noexcept {
  return add<IShuffleLayer>(*mState, {&input});
}

ISliceLayer* INetworkDefinition::addSlice(ITensor& input, const Dims& start, const Dims& size,
                                          const Dims& stride) noexcept {
  return add<ISliceLayer>(*mState, {&input}, [&](auto& layer) {
    layer.setStart(start);
    layer.setSize(size);
    layer.setStride(stride);
  });
}

ISoftMaxLayer* INetworkDefinition::addSoftMax(ITensor& input) noexcept {
  return add<ISoftMaxLayer>(*mState, {&input});
}

ISqueezeLayer* INetworkDefinition::addSqueeze(ITensor& input, ITensor& axes) noexcept {
  return add<ISqueezeLayer>(*mState, {&input, &axes});
}

ITopKLayer* INetworkDefinition::addTopK(ITensor& input, TopKOperation op, int32_t k, uint32_t reduceAxes,
                                        DataType indicesType) noexcept {
  return add<ITopKLayer, 2>(*mState, {&input}, [&](auto& layer) {
    layer.setOperation(op);
    layer.setK(k);
    layer.setReduceAxes(reduceAxes);
    layer.setIndicesType(indicesType);
  });
}

IUnaryLayer* INetworkDefinition::addUnary(ITensor& input, UnaryOperation operation) noexcept {
  return add<IUnaryLayer>(*mState, {&input}, [&](auto& layer) { layer.setOperation(operation); });
}

IUnsqueezeLayer* INetworkDefinition::addUnsqueeze(ITensor& input, ITensor& axes) noexcept {
  return add<IUnsqueezeLayer>(*mState, {&input, &axes});
}

// ---- The boundaries of regions

template <class Layer, class Region, class... Settings>
Layer* IRegion::add(Region& self, Tensors inputs, int nbOutputs, Settings... settings) noexcept {
  auto* layer = new Layer(self, settings...);
  if (!try_to_adopt(mNetwork, layer, std::move(inputs), nbOutputs)) return nullptr;
  mLayers.push_back(layer);
  return layer;
}

IRecurrenceLayer* ILoop::addRecurrence(ITensor& initialValue) noexcept {
  return add<IRecurrenceLayer>(*this, {&initialValue}, 1);
}

ITripLimitLayer* ILoop::addTripLimit(ITensor& tensor, TripLimit limit) noexcept {
  return add<ITripLimitLayer>(*this, {&tensor}, 0, limit);
}

IIteratorLayer* ILoop::addIterator(ITensor& tensor, int32_t axis, bool reverse) noexcept {
  auto* layer = add<IIteratorLayer>(*this, {&tensor}, 1);
  if (layer == nullptr) return nullptr;
  layer->setAxis(axis);
  layer->setReverse(reverse);
  return layer;
}

ILoopOutputLayer* ILoop::addLoopOutput(ITensor& tensor, LoopOutput outputKind, int32_t axis) noexcept {
  auto* layer = add<ILoopOutputLayer>(*this, {&tensor}, 1, outputKind);
  if (layer != nullptr) layer->setAxis(axis);
  return layer;
}

IConditionLayer* IIfConditional::setCondition(ITensor& condition) noexcept {
  return add<IConditionLayer>(*this, {&condition}, 0);
}

IIfConditionalInputLayer* IIfConditional::addInput(ITensor& input) noexcept {
  return add<IIfConditionalInputLayer>(*this, {&input}, 1);
}

IIfConditionalOutputLayer* IIfConditional::addOutput(ITensor& trueOutput, ITensor& falseOutput) noexcept {
  return add<IIfConditionalOutputLayer>(*this, {&trueOutput, &falseOutput}, 1);
}

IAttention::IAttention(Definition& network, std::string name, ITensor& query, ITensor& key, ITensor& value)
    : IRegion(network, std::move(name)) {
  ITensor* attended = add<IAttentionInputLayer>(*this, {&query, &key, &value}, 1)->getOutput(0);
  add<IAttentionOutputLayer>(*this, {attended}, 1);
}

}  // namespace nvinfer1
