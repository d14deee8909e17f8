#include "bind.h"

namespace kiln::python {
namespace {

/// Binds member functions of layers, whose Python objects are LayerRefs.
template <class Layer>
class LayerClass {
  using Type = std::conditional_t<std::is_same_v<Layer, ILayer>, nb::class_<LayerRef<>>,
                                  nb::class_<LayerRef<Layer>, LayerRef<>>>;

 public:
  LayerClass(nb::module_& module, const char* name) : type(module, name) {}

  template <class Owner, class Result, class... Arguments, class... Extra>
  LayerClass& method(const char* name, Result (Owner::*call)(Arguments...), const Extra&... extra) {
    type.def(
        name, [call](Owner& self, Arguments... arguments) { return (self.*call)(arguments...); }, extra...);
    return *this;
  }

  template <class Owner, class Result, class... Arguments, class... Extra>
  LayerClass& method(const char* name, Result (Owner::*call)(Arguments...) const, const Extra&... extra) {
    type.def(
        name, [call](Owner& self, Arguments... arguments) { return (self.*call)(arguments...); }, extra...);
    return *this;
  }

  template <class Owner, class Value>
  LayerClass& fact(const char* name, Value (Owner::*get)() const) {
    type.def_prop_ro(name, [get](Owner& self) { return (self.*get)(); });
    return *this;
  }

  template <class Owner, class Value, class Result, class Given>
  LayerClass& setting(const char* name, Value (Owner::*get)() const, Result (Owner::*set)(Given)) {
    if constexpr (std::is_same_v<Value, Weights>) {
      const auto replace = [set](Owner& self, const HeldWeights& held) {
        self.keepAlive(held.owner);
        (self.*set)(held.weights);
      };
      type.def_prop_rw(name, [get](Owner& self) { return to_python((self.*get)()); }, replace);
    } else {
      type.def_prop_rw(
          name, [get](Owner& self) { return (self.*get)(); },
          [set](Owner& self, Given value) { (self.*set)(value); });
    }
    return *this;
  }

  Type type;
};

/// The property `name` over the functions `get<Name>` and `set<Name>` of the class `L`.
#define KILN_PROPERTY(name, Name) setting(name, &L::get##Name, &L::set##Name)

void bind_tensor(nb::module_& module) {
  using T = ITensor;
  const auto range = [](const T& self) {
    return self.dynamicRangeIsSet()
               ? std::optional(std::pair(self.getDynamicRangeMin(), self.getDynamicRangeMax()))
               : std::nullopt;
  };
  nb::class_<T>(module, "ITensor", nb::dynamic_attr())
      .def_prop_rw("name", &T::getName, &T::setName)
      .def_prop_rw("shape", &T::getDimensions, &T::setDimensions)
      .def_prop_rw("dtype", &T::getType, &T::setType)
      .def_prop_rw("broadcast_across_batch", &T::getBroadcastAcrossBatch, &T::setBroadcastAcrossBatch)
      .def_prop_rw("location", &T::getLocation, &T::setLocation)
      .def_prop_rw("allowed_formats", &T::getAllowedFormats, &T::setAllowedFormats)
      .def_prop_rw(
          "dynamic_range", range,
          [](T& self, std::pair<float, float> ends) { self.setDynamicRange(ends.first, ends.second); })
      .def_prop_ro("is_network_input", &T::isNetworkInput)
      .def_prop_ro("is_network_output", &T::isNetworkOutput)
      .def_prop_ro("is_shape_tensor", &T::isShapeTensor)
      .def_prop_ro("is_execution_tensor", &T::isExecutionTensor)
      .def("set_dynamic_range", &T::setDynamicRange, "min"_a, "max"_a)
      .def("reset_dynamic_range", &T::resetDynamicRange)
      .def("set_dimension_name", &T::setDimensionName, "index"_a, "name"_a)
      .def("get_dimension_name", &T::getDimensionName, "index"_a);
}

void bind_base_layer(nb::module_& module) {
  using L = ILayer;
  LayerClass<L>(module, "ILayer")
      .KILN_PROPERTY("name", Name)
      .KILN_PROPERTY("metadata", Metadata)
      .KILN_PROPERTY("precision", Precision)
      .KILN_PROPERTY("num_ranks", NbRanks)
      .fact("type", &L::getType)
      .fact("num_inputs", &L::getNbInputs)
      .fact("num_outputs", &L::getNbOutputs)
      .fact("precision_is_set", &L::precisionIsSet)
      .method("get_input", &L::getInput, "index"_a, kPart)
      .method("get_output", &L::getOutput, "index"_a, kPart)
      .method("set_input", &L::setInput, "index"_a, "tensor"_a)
      .method("reset_precision", &L::resetPrecision)
      .method("set_output_type", &L::setOutputType, "index"_a, "dtype"_a)
      .method("get_output_type", &L::getOutputType, "index"_a)
      .method("output_type_is_set", &L::outputTypeIsSet, "index"_a)
      .method("reset_output_type", &L::resetOutputType, "index"_a)
      .type
      .def(
          "__eq__", [](L& self, L& other) { return &self == &other; }, nb::is_operator(),
          nb::sig("def __eq__(self, other: object, /) -> bool"))
      .def("__hash__", [](L& self) { return to_address(&self); });
}

template <class L>
LayerClass<L> window_class(nb::module_& module, const char* name) {
  LayerClass<L> type(module, name);
  // The names without "_nd" are TensorRT 8's.
  return type.KILN_PROPERTY("stride_nd", StrideNd)
      .KILN_PROPERTY("stride", StrideNd)
      .KILN_PROPERTY("padding_nd", PaddingNd)
      .KILN_PROPERTY("padding", PaddingNd)
      .KILN_PROPERTY("pre_padding", PrePadding)
      .KILN_PROPERTY("post_padding", PostPadding)
      .KILN_PROPERTY("padding_mode", PaddingMode);
}

template <class L>
void bind_filter(nb::module_& module, const char* name) {
  window_class<L>(module, name)
      .KILN_PROPERTY("num_output_maps", NbOutputMaps)
      .KILN_PROPERTY("num_groups", NbGroups)
      .KILN_PROPERTY("kernel_size_nd", KernelSizeNd)
      .KILN_PROPERTY("dilation_nd", DilationNd)
      .KILN_PROPERTY("dilation", DilationNd)
      .KILN_PROPERTY("kernel", KernelWeights)
      .KILN_PROPERTY("bias", BiasWeights);
}

template <class L>
LayerClass<L> quantization_class(nb::module_& module, const char* name) {
  LayerClass<L> type(module, name);
  return type.KILN_PROPERTY("axis", Axis)
      .KILN_PROPERTY("to_type", ToType)
      .KILN_PROPERTY("block_shape", BlockShape);
}

/// Binds the class `Class`, and applies to it the calls that follow, in which it is `L`.
#define KILN_LAYER(Class, ...)          \
  {                                     \
    using L = Class;                    \
    LayerClass<L> type(module, #Class); \
    __VA_OPT__(type.__VA_ARGS__;)       \
  }                                     \
  static_assert(true)

void bind_window_layers(nb::module_& module) {
  bind_filter<IConvolutionLayer>(module, "IConvolutionLayer");
  bind_filter<IDeconvolutionLayer>(module, "IDeconvolutionLayer");
  {
    using L = IPoolingLayer;
    window_class<L>(module, "IPoolingLayer")
        .KILN_PROPERTY("type", PoolingType)
        .KILN_PROPERTY("window_size_nd", WindowSizeNd)
        .KILN_PROPERTY("blend_factor", BlendFactor)
        .KILN_PROPERTY("average_count_excludes_padding", AverageCountExcludesPadding);
  }
  KILN_LAYER(ILRNLayer, KILN_PROPERTY("window_size", WindowSize)
                            .KILN_PROPERTY("alpha", Alpha)
                            .KILN_PROPERTY("beta", Beta)
                            .KILN_PROPERTY("k", K));
  KILN_LAYER(IPaddingLayer,
             KILN_PROPERTY("pre_padding_nd", PrePaddingNd).KILN_PROPERTY("post_padding_nd", PostPaddingNd));
  KILN_LAYER(IGridSampleLayer, KILN_PROPERTY("interpolation_mode", InterpolationMode)
                                   .KILN_PROPERTY("align_corners", AlignCorners)
                                   .KILN_PROPERTY("sample_mode", SampleMode));
  const auto scales = [](IResizeLayer& self) {
    std::vector<float> values(std::max(self.getScales(0, nullptr), 0));
    self.getScales(static_cast<int32_t>(values.size()), values.data());
    return values;
  };
  const auto set_scales = [](IResizeLayer& self, const std::vector<float>& values) {
    self.setScales(values.data(), static_cast<int32_t>(values.size()));
  };
  KILN_LAYER(IResizeLayer, KILN_PROPERTY("shape", OutputDimensions)
                               .KILN_PROPERTY("resize_mode", ResizeMode)
                               .KILN_PROPERTY("coordinate_transformation", CoordinateTransformation)
                               .KILN_PROPERTY("selector_for_single_pixel", SelectorForSinglePixel)
                               .KILN_PROPERTY("nearest_rounding", NearestRounding)
                               .KILN_PROPERTY("exclude_outside", ExcludeOutside)
                               .KILN_PROPERTY("cubic_coeff", CubicCoeff)
                               .type.def_prop_rw("scales", scales, set_scales));
}

void bind_elementwise_layers(nb::module_& module) {
  KILN_LAYER(IActivationLayer,
             KILN_PROPERTY("type", ActivationType).KILN_PROPERTY("alpha", Alpha).KILN_PROPERTY("beta", Beta));
  KILN_LAYER(IElementWiseLayer, KILN_PROPERTY("op", Operation));
  KILN_LAYER(IUnaryLayer, KILN_PROPERTY("op", Operation));
  KILN_LAYER(IScaleLayer, KILN_PROPERTY("mode", Mode)
                              .KILN_PROPERTY("shift", Shift)
                              .KILN_PROPERTY("scale", Scale)
                              .KILN_PROPERTY("power", Power)
                              .KILN_PROPERTY("channel_axis", ChannelAxis));
  KILN_LAYER(ICastLayer, KILN_PROPERTY("to_type", ToType));
  KILN_LAYER(IIdentityLayer);
  KILN_LAYER(IParametricReLULayer);
  KILN_LAYER(ISelectLayer);
  quantization_class<IQuantizeLayer>(module, "IQuantizeLayer");
  quantization_class<IDequantizeLayer>(module, "IDequantizeLayer");
  using L = IDynamicQuantizeLayer;
  quantization_class<L>(module, "IDynamicQuantizeLayer")
      .KILN_PROPERTY("block_size", BlockSize)
      .KILN_PROPERTY("scale_type", ScaleType);
}

void bind_reducing_layers(nb::module_& module) {
  KILN_LAYER(IReduceLayer, KILN_PROPERTY("op", Operation)
                               .KILN_PROPERTY("axes", ReduceAxes)
                               .KILN_PROPERTY("keep_dims", KeepDimensions));
  KILN_LAYER(ISoftMaxLayer, KILN_PROPERTY("axes", Axes));
  KILN_LAYER(IRaggedSoftMaxLayer);
  KILN_LAYER(INormalizationLayer, KILN_PROPERTY("epsilon", Epsilon)
                                      .KILN_PROPERTY("axes", Axes)
                                      .KILN_PROPERTY("num_groups", NbGroups)
                                      .KILN_PROPERTY("compute_precision", ComputePrecision)
                                      .fact("is_v2", &L::isV2));
  KILN_LAYER(ITopKLayer, KILN_PROPERTY("op", Operation)
                             .KILN_PROPERTY("k", K)
                             .KILN_PROPERTY("axes", ReduceAxes)
                             .KILN_PROPERTY("indices_type", IndicesType));
  KILN_LAYER(
      ICumulativeLayer,
      KILN_PROPERTY("op", Operation).KILN_PROPERTY("exclusive", Exclusive).KILN_PROPERTY("reverse", Reverse));
  KILN_LAYER(IFullyConnectedLayer, KILN_PROPERTY("num_output_channels", NbOutputChannels)
                                       .KILN_PROPERTY("kernel", KernelWeights)
                                       .KILN_PROPERTY("bias", BiasWeights));
  KILN_LAYER(IEinsumLayer, KILN_PROPERTY("equation", Equation));
  KILN_LAYER(
      IRotaryEmbeddingLayer,
      KILN_PROPERTY("interleaved", Interleaved).KILN_PROPERTY("rotary_embedding_dim", RotaryEmbeddingDim));
  KILN_LAYER(IDistCollectiveLayer);
  KILN_LAYER(IMoELayer, KILN_PROPERTY("activation_type", ActivationType)
                            .method("set_gated_weights", &L::setGatedWeights, "fc_gate_weights"_a,
                                    "fc_up_weights"_a, "fc_down_weights"_a, "activation_type"_a)
                            .method("set_gated_biases", &L::setGatedBiases, "fc_gate_biases"_a,
                                    "fc_up_biases"_a, "fc_down_biases"_a));
  LayerClass<IMatrixMultiplyLayer> product(module, "IMatrixMultiplyLayer");
  for (const int side : {0, 1}) {
    product.type.def_prop_rw(
        side == 0 ? "op0" : "op1", [side](IMatrixMultiplyLayer& self) { return self.getOperation(side); },
        [side](IMatrixMultiplyLayer& self, MatrixOperation op) { self.setOperation(side, op); });
  }
}

/// Alpha or beta, as an integer or a float.
void def_fill_parameter(LayerClass<IFillLayer>& fill, const char* name, bool is_alpha) {
  const auto get = [is_alpha](IFillLayer& self) {
    if (is_alpha ? self.isAlphaInt64() : self.isBetaInt64())
      return nb::cast(is_alpha ? self.getAlphaInt64() : self.getBetaInt64());
    return nb::cast(is_alpha ? self.getAlpha() : self.getBeta());
  };
  const auto set = [is_alpha](IFillLayer& self, nb::handle value) {
    const bool is_whole = self.getToType() == DataType::kINT64;
    if (is_whole)
      return (self.*(is_alpha ? &IFillLayer::setAlphaInt64 : &IFillLayer::setBetaInt64))(
          nb::cast<int64_t>(nb::int_(value)));
    (self.*(is_alpha ? &IFillLayer::setAlpha : &IFillLayer::setBeta))(nb::cast<double>(value));
  };
  fill.type.def_prop_rw(name, get, set);
}

void bind_shape_layers(nb::module_& module) {
  KILN_LAYER(IShuffleLayer, KILN_PROPERTY("first_transpose", FirstTranspose)
                                .KILN_PROPERTY("reshape_dims", ReshapeDimensions)
                                .KILN_PROPERTY("second_transpose", SecondTranspose)
                                .KILN_PROPERTY("zero_is_placeholder", ZeroIsPlaceholder));
  KILN_LAYER(ISliceLayer, KILN_PROPERTY("start", Start)
                              .KILN_PROPERTY("shape", Size)
                              .KILN_PROPERTY("stride", Stride)
                              .KILN_PROPERTY("mode", Mode)
                              .KILN_PROPERTY("axes", Axes));
  KILN_LAYER(IConcatenationLayer, KILN_PROPERTY("axis", Axis));
  KILN_LAYER(IConstantLayer, KILN_PROPERTY("weights", Weights).KILN_PROPERTY("shape", Dimensions));
  KILN_LAYER(IAssertionLayer, KILN_PROPERTY("message", Message));
  KILN_LAYER(IShapeLayer);
  KILN_LAYER(ISqueezeLayer);
  KILN_LAYER(IUnsqueezeLayer);
  KILN_LAYER(IGatherLayer, KILN_PROPERTY("axis", GatherAxis)
                               .KILN_PROPERTY("num_elementwise_dims", NbElementWiseDims)
                               .KILN_PROPERTY("mode", Mode));
  KILN_LAYER(IScatterLayer, KILN_PROPERTY("axis", Axis).KILN_PROPERTY("mode", Mode));
  KILN_LAYER(IKVCacheUpdateLayer, KILN_PROPERTY("cache_mode", CacheMode));
  KILN_LAYER(IOneHotLayer, KILN_PROPERTY("axis", Axis));
  KILN_LAYER(IReverseSequenceLayer,
             KILN_PROPERTY("batch_axis", BatchAxis).KILN_PROPERTY("sequence_axis", SequenceAxis));
  KILN_LAYER(INonZeroLayer, KILN_PROPERTY("indices_type", IndicesType));
  KILN_LAYER(INMSLayer, KILN_PROPERTY("bounding_box_format", BoundingBoxFormat)
                            .KILN_PROPERTY("topk_box_limit", TopKBoxLimit)
                            .KILN_PROPERTY("indices_type", IndicesType));
  KILN_LAYER(IPluginV2Layer);
  KILN_LAYER(IPluginV3Layer);
  using L = IFillLayer;
  LayerClass<L> fill(module, "IFillLayer");
  fill.KILN_PROPERTY("shape", Dimensions)
      .KILN_PROPERTY("operation", Operation)
      .KILN_PROPERTY("to_type", ToType)
      .method("is_alpha_beta_int64", &L::isAlphaBetaInt64);
  def_fill_parameter(fill, "alpha", true);
  def_fill_parameter(fill, "beta", false);
}

void bind_regions(nb::module_& module) {
  nb::class_<ILoop> loop(module, "ILoop");
  nb::class_<IIfConditional> conditional(module, "IIfConditional");
  nb::class_<IAttention> attention(module, "IAttention");
  KILN_LAYER(IRecurrenceLayer, fact("loop", &L::getLoop));
  KILN_LAYER(ITripLimitLayer, fact("loop", &L::getLoop).fact("kind", &L::getTripLimit));
  KILN_LAYER(IIteratorLayer,
             fact("loop", &L::getLoop).KILN_PROPERTY("axis", Axis).KILN_PROPERTY("reverse", Reverse));
  KILN_LAYER(ILoopOutputLayer,
             fact("loop", &L::getLoop).fact("kind", &L::getLoopOutput).KILN_PROPERTY("axis", Axis));
  KILN_LAYER(IConditionLayer, fact("conditional", &L::getConditional));
  KILN_LAYER(IIfConditionalInputLayer, fact("conditional", &L::getConditional));
  KILN_LAYER(IIfConditionalOutputLayer, fact("conditional", &L::getConditional));
  KILN_LAYER(IAttentionInputLayer, fact("attention", &L::getAttention));
  KILN_LAYER(IAttentionOutputLayer, fact("attention", &L::getAttention));

  loop.def_prop_rw("name", &ILoop::getName, &ILoop::setName)
      .def("add_recurrence", &ILoop::addRecurrence, "initial_value"_a)
      .def("add_trip_limit", &ILoop::addTripLimit, "tensor"_a, "kind"_a)
      .def("add_iterator", &ILoop::addIterator, "tensor"_a, "axis"_a = 0, "reverse"_a = false)
      .def("add_loop_output", &ILoop::addLoopOutput, "tensor"_a, "kind"_a, "axis"_a = 0);
  conditional.def_prop_rw("name", &IIfConditional::getName, &IIfConditional::setName)
      .def("set_condition", &IIfConditional::setCondition, "condition"_a)
      .def("add_input", &IIfConditional::addInput, "input"_a)
      .def("add_output", &IIfConditional::addOutput, "true_subgraph_output"_a, "false_subgraph_output"_a);
  using A = IAttention;
  attention.def_prop_rw("name", &A::getName, &A::setName)
      .def_prop_rw("metadata", &A::getMetadata, &A::setMetadata)
      .def_prop_rw("mask", &A::getMask, &A::setMask)
      .def_prop_rw("norm_op", &A::getNormalizationOperation, &A::setNormalizationOperation)
      .def_prop_rw("decomposable", &A::getDecomposable, &A::setDecomposable)
      .def_prop_rw("causal", &A::getCausal, &A::setCausal)
      .def_prop_ro("num_inputs", &A::getNbInputs)
      .def_prop_ro("num_outputs", &A::getNbOutputs)
      .def("set_input", &A::setInput, "index"_a, "tensor"_a)
      .def("get_input", &A::getInput, "index"_a, kPart)
      .def("get_output", &A::getOutput, "index"_a, kPart);
}

}  // namespace

nb::object to_python(const Weights& weights) {
  const nb::object described = value_type("Weights")(weights.type, to_address(weights.values), weights.count);
  return weights.values != nullptr ? described.attr("numpy")().attr("copy")() : described;
}

void bind_layers(nb::module_& module) {
  for (const auto bind : {bind_tensor, bind_base_layer, bind_window_layers, bind_elementwise_layers,
                          bind_reducing_layers, bind_shape_layers, bind_regions}) {
    bind(module);
  }
}

}  // namespace kiln::python
