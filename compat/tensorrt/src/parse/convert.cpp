// ONNX nodes as TensorRT's layers. Each function gives null for a form that its layer cannot express.

#include <algorithm>
#include <cfloat>
#include <cmath>

#include "parse/importer.h"

namespace kiln::trt {
namespace {

class Node {
 public:
  Node(const Layer& node, Importer& importer) : node_(node), importer_(importer) {}

  INetworkDefinition& network() const { return importer_.network(); }
  int opset() const { return node_.opset; }
  int input_count() const { return static_cast<int>(node_.inputs.size()); }
  bool has_input(int index) const { return index < input_count() && !node_.inputs[index].empty(); }
  ITensor& in(int index) const { return importer_.tensor(node_.inputs[index]); }
  Facts facts(int index) const { return importer_.facts(node_.inputs[index]); }
  int rank(int index = 0) const { return facts(index).rank(); }
  const Tensor* constant(int index) const {
    return has_input(index) ? importer_.constant(node_.inputs[index]) : nullptr;
  }
  Weights weights(int index) const {
    return has_input(index) ? importer_.weights(node_.inputs[index]) : Weights{};
  }

  bool has(std::string_view name) const { return node_.attributes.contains(name); }
  /// The node has been checked, so a wrong type is one that its operator also takes.
  template <class T>
  T get(std::string_view name, T fallback) const {
    const auto found = node_.attributes.find(name);
    if (found == node_.attributes.end()) return fallback;
    const auto* whole = std::get_if<std::int64_t>(&found->second.value);
    if constexpr (std::is_same_v<T, double>) {
      if (whole != nullptr) return static_cast<double>(*whole);
    }
    const T* value = std::get_if<T>(&found->second.value);
    return value != nullptr ? *value : fallback;
  }
  std::int64_t integer(std::string_view name, std::int64_t fallback) const { return get(name, fallback); }
  Extents integers(std::string_view name, std::size_t count, std::int64_t fallback) const {
    const auto values = get<Extents>(name, {});
    return values.empty() ? Extents(count, fallback) : values;
  }
  int axis(std::int64_t given) const { return static_cast<int>(given < 0 ? given + rank() : given); }

 private:
  const Layer& node_;
  Importer& importer_;
};

bool have_one_type(const Node& node, int first) {
  for (int input = first + 1; input < node.input_count(); ++input) {
    if (node.facts(input).native() != node.facts(first).native()) return false;
  }
  return true;
}

void set_window(const Node& node, IWindowLayer& layer, std::size_t rank) {
  const std::string mode = node.get<std::string>("auto_pad", "");
  const Extents pads = mode == "VALID" ? Extents(2 * rank) : node.integers("pads", 2 * rank, 0);
  layer.setStrideNd(to_dims(node.integers("strides", rank, 1)));
  layer.setPrePadding(to_dims(std::span(pads).first(rank)));
  layer.setPostPadding(to_dims(std::span(pads).last(rank)));
  if (node.integer("ceil_mode", 0) != 0 && mode != "VALID")
    layer.setPaddingMode(PaddingMode::kEXPLICIT_ROUND_UP);
  if (mode == "SAME_UPPER") layer.setPaddingMode(PaddingMode::kSAME_UPPER);
  if (mode == "SAME_LOWER") layer.setPaddingMode(PaddingMode::kSAME_LOWER);
}

template <bool kIsTransposed>
ILayer* to_filter(const Node& node) {
  const Tensor* kernel = node.constant(1);
  if (kernel == nullptr || kernel->size() == 0 || (node.has_input(2) && node.constant(2) == nullptr))
    return nullptr;
  const std::size_t rank = kernel->shape().size() - 2;
  const bool has_plain_size = !node.has("output_shape") &&
                              node.integers("output_padding", rank, 0) == Extents(rank) &&
                              !node.get<std::string>("auto_pad", "").starts_with("SAME");
  if (kIsTransposed && !has_plain_size) return nullptr;
  const std::int64_t groups = node.integer("group", 1);
  const Dims size = to_dims(std::span(kernel->shape()).last(rank));
  IFilterLayer* layer = nullptr;
  if constexpr (kIsTransposed) {
    layer = node.network().addDeconvolutionNd(node.in(0), kernel->shape()[1] * groups, size, node.weights(1),
                                              node.weights(2));
  } else {
    layer = node.network().addConvolutionNd(node.in(0), kernel->shape()[0], size, node.weights(1),
                                            node.weights(2));
  }
  set_window(node, *layer, rank);
  layer->setNbGroups(groups);
  layer->setDilationNd(to_dims(node.integers("dilations", rank, 1)));
  return layer;
}

template <PoolingType kType>
ILayer* to_pooling(const Node& node) {
  const auto window = node.get<Extents>("kernel_shape", {});
  if (node.integers("dilations", window.size(), 1) != Extents(window.size(), 1)) return nullptr;
  IPoolingLayer* layer = node.network().addPoolingNd(node.in(0), kType, to_dims(window));
  set_window(node, *layer, window.size());
  layer->setAverageCountExcludesPadding(node.integer("count_include_pad", 0) == 0);
  return layer;
}

template <ActivationType kType>
ILayer* to_activation(const Node& node) {
  if (node.facts(0).type == Element::Float64) return nullptr;
  const bool is_tanh_gelu = node.get<std::string>("approximate", "") == "tanh";
  IActivationLayer* layer =
      node.network().addActivation(node.in(0), is_tanh_gelu ? ActivationType::kGELU_TANH : kType);
  layer->setAlpha(static_cast<float>(node.get<double>("alpha", layer->getAlpha())));
  layer->setBeta(static_cast<float>(node.get<double>("gamma", node.get<double>("beta", layer->getBeta()))));
  return layer;
}

ILayer* to_clip(const Node& node) {
  const Element type = node.facts(0).type;
  if (!is_float(type) || type == Element::Float64 || node.constant(1) == nullptr ||
      node.constant(2) == nullptr)
    return nullptr;
  const auto limit = [&](int input) {
    return node.constant(input)->converted(Element::Float32).values<float>().front();
  };
  if (node.constant(1)->rank() != 0 || node.constant(2)->rank() != 0) return nullptr;
  IActivationLayer* layer = node.network().addActivation(node.in(0), ActivationType::kCLIP);
  layer->setAlpha(limit(1));
  layer->setBeta(limit(2));
  return layer;
}

template <ElementWiseOperation kOperation>
ILayer* to_element_wise(const Node& node) {
  if (node.input_count() != 2 || !have_one_type(node, 0)) return nullptr;
  return node.network().addElementWise(node.in(0), node.in(1), kOperation);
}

template <UnaryOperation kOperation>
ILayer* to_unary(const Node& node) {
  return node.network().addUnary(node.in(0), kOperation);
}

template <ReduceOperation kOperation>
ILayer* to_reduce(const Node& node) {
  auto axes = node.get<Extents>("axes", {});
  if (const Tensor* given = node.constant(1); given != nullptr && given->type() == Element::Int64)
    axes.assign(given->values<std::int64_t>().begin(), given->values<std::int64_t>().end());
  if (axes.empty()) return nullptr;
  std::uint32_t mask = 0;
  for (const std::int64_t axis : axes) mask |= kilnBit(node.axis(axis));
  return node.network().addReduce(node.in(0), kOperation, mask, node.integer("keepdims", 1) != 0);
}

ILayer* to_global_average(const Node& node) {
  if (node.rank() < 3) return nullptr;
  return node.network().addReduce(node.in(0), ReduceOperation::kAVG, (1U << node.rank()) - 4, true);
}

ILayer* to_softmax(const Node& node) {
  const int axis = node.axis(node.integer("axis", node.opset() >= 13 ? -1 : 1));
  if (node.opset() < 13 && axis != node.rank() - 1) return nullptr;
  ISoftMaxLayer* layer = node.network().addSoftMax(node.in(0));
  layer->setAxes(kilnBit(axis));
  return layer;
}

ILayer* to_matrix_multiply(const Node& node) {
  if (node.rank(0) < 2 || node.rank(1) < 2 || !have_one_type(node, 0)) return nullptr;
  return node.network().addMatrixMultiply(node.in(0), MatrixOperation::kNONE, node.in(1),
                                          MatrixOperation::kNONE);
}

ILayer* to_concatenation(const Node& node) {
  if (!have_one_type(node, 0)) return nullptr;
  std::vector<ITensor*> parts;
  for (int input = 0; input < node.input_count(); ++input) parts.push_back(&node.in(input));
  IConcatenationLayer* layer = node.network().addConcatenation(parts.data(), node.input_count());
  layer->setAxis(node.axis(node.integer("axis", 1)));
  return layer;
}

ILayer* to_transposing_shuffle(const Node& node) {
  const auto order = node.get<Extents>("perm", {});
  if (order.empty()) return nullptr;
  IShuffleLayer* layer = node.network().addShuffle(node.in(0));
  Permutation permutation = layer->getFirstTranspose();
  std::ranges::transform(order, permutation.order, [&](std::int64_t axis) { return node.axis(axis); });
  layer->setFirstTranspose(permutation);
  return layer;
}

ILayer* to_reshaping_shuffle(const Node& node) {
  const Tensor* shape = node.constant(1);
  const bool is_listed =
      shape != nullptr && shape->type() == Element::Int64 && shape->size() <= Dims::MAX_DIMS;
  if (!node.has_input(1) || (!is_listed && node.rank(1) != 1)) return nullptr;
  IShuffleLayer* layer = node.network().addShuffle(node.in(0));
  if (is_listed) {
    layer->setReshapeDimensions(to_dims(shape->values<std::int64_t>()));
  } else {
    layer->setInput(1, node.in(1));
  }
  layer->setZeroIsPlaceholder(node.integer("allowzero", 0) == 0);
  return layer;
}

ILayer* to_cast(const Node& node) {
  // By their codes in ONNX.
  static const std::map<std::int64_t, TrtType> kTypes = {
      {1, TrtType::kFLOAT}, {2, TrtType::kUINT8}, {3, TrtType::kINT8},  {6, TrtType::kINT32},
      {7, TrtType::kINT64}, {9, TrtType::kBOOL},  {10, TrtType::kHALF}, {16, TrtType::kBF16}};
  const auto found = kTypes.find(node.integer("to", 0));
  return found != kTypes.end() ? node.network().addCast(node.in(0), found->second) : nullptr;
}

template <bool kIsInverse>
ILayer* to_quantization(const Node& node) {
  if (!node.has_input(2) || node.has("block_size") || node.has("output_dtype") || node.has("precision"))
    return nullptr;
  const Facts scale = node.facts(1);
  const NativeType steps = node.facts(2).native();
  const bool is_plain = steps == NativeType{Element::Int8} || steps == NativeType{Element::UInt8};
  if (!is_plain || !is_float(scale.type) || scale.rank() > 1 || node.rank() < 2) return nullptr;
  // The layer divides in float32, and from that opset on the node does so in its scale's type.
  if (!kIsInverse && node.opset() >= 23 && scale.type != Element::Float32) return nullptr;
  IQuantizationLayer* layer = nullptr;
  if constexpr (kIsInverse) {
    layer = node.network().addDequantize(node.in(0), node.in(1), from_native(scale.native()));
  } else {
    layer = node.network().addQuantize(node.in(0), node.in(1), from_native(steps));
  }
  layer->setInput(2, node.in(2));
  layer->setAxis(node.axis(node.integer("axis", 1)));
  return layer;
}

ILayer* to_gather(const Node& node) {
  return node.network().addGather(node.in(0), node.in(1), node.axis(node.integer("axis", 0)));
}
ILayer* to_identity(const Node& node) { return node.network().addIdentity(node.in(0)); }
ILayer* to_non_zero(const Node& node) { return node.network().addNonZero(node.in(0), TrtType::kINT64); }
ILayer* to_shape(const Node& node) {
  return node.has("start") || node.has("end") ? nullptr : node.network().addShape(node.in(0));
}

ILayer* to_select(const Node& node) {
  return have_one_type(node, 1) ? node.network().addSelect(node.in(0), node.in(1), node.in(2)) : nullptr;
}

using Activation = ActivationType;
using Binary = ElementWiseOperation;
using Unary = UnaryOperation;

constexpr std::pair<std::string_view, ILayer* (*)(const Node&)> kConversions[] = {
    {"Abs", to_unary<Unary::kABS>},
    {"Add", to_element_wise<Binary::kSUM>},
    {"And", to_element_wise<Binary::kAND>},
    {"AveragePool", to_pooling<PoolingType::kAVERAGE>},
    {"Cast", to_cast},
    {"Ceil", to_unary<Unary::kCEIL>},
    {"Clip", to_clip},
    {"Concat", to_concatenation},
    {"Conv", to_filter<false>},
    {"ConvTranspose", to_filter<true>},
    {"Cos", to_unary<Unary::kCOS>},
    {"DequantizeLinear", to_quantization<true>},
    {"Div", to_element_wise<Binary::kDIV>},
    {"Elu", to_activation<Activation::kELU>},
    {"Equal", to_element_wise<Binary::kEQUAL>},
    {"Erf", to_unary<Unary::kERF>},
    {"Exp", to_unary<Unary::kEXP>},
    {"Floor", to_unary<Unary::kFLOOR>},
    {"Gather", to_gather},
    {"Gelu", to_activation<Activation::kGELU_ERF>},
    {"GlobalAveragePool", to_global_average},
    {"Greater", to_element_wise<Binary::kGREATER>},
    {"HardSigmoid", to_activation<Activation::kHARD_SIGMOID>},
    {"Identity", to_identity},
    {"LeakyRelu", to_activation<Activation::kLEAKY_RELU>},
    {"Less", to_element_wise<Binary::kLESS>},
    {"Log", to_unary<Unary::kLOG>},
    {"MatMul", to_matrix_multiply},
    {"Max", to_element_wise<Binary::kMAX>},
    {"MaxPool", to_pooling<PoolingType::kMAX>},
    {"Min", to_element_wise<Binary::kMIN>},
    {"Mul", to_element_wise<Binary::kPROD>},
    {"Neg", to_unary<Unary::kNEG>},
    {"NonZero", to_non_zero},
    {"Not", to_unary<Unary::kNOT>},
    {"Or", to_element_wise<Binary::kOR>},
    {"Pow", to_element_wise<Binary::kPOW>},
    {"QuantizeLinear", to_quantization<false>},
    {"Reciprocal", to_unary<Unary::kRECIP>},
    {"ReduceMax", to_reduce<ReduceOperation::kMAX>},
    {"ReduceMean", to_reduce<ReduceOperation::kAVG>},
    {"ReduceMin", to_reduce<ReduceOperation::kMIN>},
    {"ReduceProd", to_reduce<ReduceOperation::kPROD>},
    {"ReduceSum", to_reduce<ReduceOperation::kSUM>},
    {"Relu", to_activation<Activation::kRELU>},
    {"Reshape", to_reshaping_shuffle},
    {"Round", to_unary<Unary::kROUND>},
    {"Selu", to_activation<Activation::kSELU>},
    {"Shape", to_shape},
    {"Sigmoid", to_activation<Activation::kSIGMOID>},
    {"Sign", to_unary<Unary::kSIGN>},
    {"Sin", to_unary<Unary::kSIN>},
    {"Softmax", to_softmax},
    {"Softplus", to_activation<Activation::kSOFTPLUS>},
    {"Softsign", to_activation<Activation::kSOFTSIGN>},
    {"Sqrt", to_unary<Unary::kSQRT>},
    {"Sub", to_element_wise<Binary::kSUB>},
    {"Tanh", to_activation<Activation::kTANH>},
    {"ThresholdedRelu", to_activation<Activation::kTHRESHOLDED_RELU>},
    {"Transpose", to_transposing_shuffle},
    {"Where", to_select},
    {"Xor", to_element_wise<Binary::kXOR>},
};

}  // namespace

ILayer* convert(const Layer& node, Importer& importer) {
  const auto* found =
      std::ranges::find_if(kConversions, [&](const auto& row) { return row.first == node.op; });
  if (found == std::end(kConversions) || node.outputs.size() != 1) return nullptr;
  const Node reader(node, importer);
  if (!reader.has_input(0) || reader.in(0).state().is_hidden || reader.rank() > Dims::MAX_DIMS)
    return nullptr;
  return found->second(reader);
}

}  // namespace kiln::trt
