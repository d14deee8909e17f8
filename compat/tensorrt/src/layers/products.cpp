#include <cmath>

#include "layers/table.h"

namespace kiln::trt {
namespace {

Name matrix_multiply(const IMatrixMultiplyLayer& layer, Writer& w) {
  NameList operands = w.promoted(0, 2);
  Extents added_axes;
  for (const int side : {0, 1}) {
    const int rank = w.rank(side);
    const bool is_vector = layer.getOperation(side) == MatrixOperation::kVECTOR;
    if (rank - w.batch() < (is_vector ? 1 : 2)) reject("its input {} has too few axes", side);
    if (is_vector) operands[side] = w.unsqueeze(operands[side], {added_axes.emplace_back(side - 2)});
    if (layer.getOperation(side) == MatrixOperation::kTRANSPOSE)
      operands[side] = w.move_axis(operands[side], rank, -1, -2);
  }
  const Name product = w.op("MatMul", operands);
  return added_axes.empty() ? product : w.squeeze(product, added_axes);
}

Name fully_connected(const IFullyConnectedLayer& layer, Writer& w) {
  const int leading = w.rank() - 3;
  const Extents whole = w.facts(0).shape;
  if (leading < w.batch()) reject("its input needs three axes, but has the shape {}", shape_text(whole));
  const std::int64_t width = layer.getNbOutputChannels();
  const std::span<const std::int64_t> image = std::span(whole).last(3);
  const std::int64_t depth = std::ranges::count(image, -1) == 0
                                 ? element_count(image)
                                 : layer.getKernelWeights().count / std::max<std::int64_t>(width, 1);
  const Name kernel =
      w.has(1) ? w.reshape(w.in_as(1, w.type()), w.list({width, depth}))
               : w.weights_like_input(layer.getKernelWeights(), WeightsRole::kKERNEL, {width, depth});
  Name y = w.op("MatMul", {w.reshape(w.in(0), w.list({-1, depth})), w.transpose(kernel, {1, 0})});
  if (layer.getBiasWeights().count > 0)
    y = w.op("Add", {y, w.weights_like_input(layer.getBiasWeights(), WeightsRole::kBIAS, {width})});
  return w.reshape(y, w.join({w.sizes(w.in(0), 0, leading), w.list({width, 1, 1})}));
}

Name einsum(const IEinsumLayer& layer, Writer& w) {
  return w.op("Einsum", w.promoted(0, w.input_count()), {{"equation", layer.getEquation()}});
}

Name attention(const IAttentionInputLayer& layer, Writer& w) {
  const IAttention& settings = *layer.getAttention();
  if (w.has(4)) refuse("the quantization of an attention's weights is not supported");
  NameList operands = w.promoted(0, 3);
  if (w.has(3)) operands.push_back(w.type(3) == Element::Bool ? w.in(3) : w.in_as(3, w.common_type(0, 3)));
  if (settings.getNormalizationOperation() == AttentionNormalizationOp::kSOFTMAX)
    return w.op("Attention", operands, {{"scale", 1.0}, {"is_causal", settings.getCausal()}});
  if (w.has(3) || settings.getCausal()) refuse("a mask needs the normalization kSOFTMAX");
  return w.op("MatMul", {w.op("MatMul", {operands[0], w.move_axis(operands[1], 4, -1, -2)}), operands[2]});
}

Name attention_output(const IAttentionOutputLayer& /*layer*/, Writer& w) {
  return w.op("Identity", {w.in(0)});
}

Name rotary_embedding(const IRotaryEmbeddingLayer& layer, Writer& w) {
  NameList operands = w.promoted(0, 3);
  if (w.has(3)) operands.push_back(w.in_as(3, Element::Int64));
  return w.op(
      "RotaryEmbedding", operands,
      {{"interleaved", layer.getInterleaved()}, {"rotary_embedding_dim", layer.getRotaryEmbeddingDim()}});
}

// Every expert sees every token, and the chosen results are gathered.
Name mixture_of_experts(const IMoELayer& layer, Writer& w) {
  if (w.has(9)) refuse("the quantization of a mixture of experts is not supported");
  if (std::isfinite(layer.getSwigluParamLimit()) || layer.getSwigluParamAlpha() != 1 ||
      layer.getSwigluParamBeta() != 0)
    refuse("the SwiGLU parameters of a mixture of experts are not supported");
  // [batch, experts, tokens, features]
  const auto linear = [&](const Name& x, int weights) {
    const Name y = w.op("MatMul", {x, w.in_as(weights, w.type())});
    return w.has(weights + 3) ? w.op("Add", {y, w.unsqueeze(w.in_as(weights + 3, w.type()), {1})}) : y;
  };
  const Name x = w.unsqueeze(w.in(0), {1});
  Name gate = linear(x, 3);
  if (layer.getActivationType() == MoEActType::kSILU) gate = w.op("Mul", {gate, w.op("Sigmoid", {gate})});
  const Name by_token = w.move_axis(linear(w.op("Mul", {gate, linear(x, 4)}), 5), 4, 1, 2);
  const Name chosen =
      w.op("GatherND", {by_token, w.unsqueeze(w.in_as(1, Element::Int64), {3})}, {{"batch_dims", 2}});
  const Name weighted = w.op("Mul", {chosen, w.unsqueeze(w.in_as(2, w.type()), {3})});
  return w.op("ReduceSum", {weighted, w.list({2})}, {{"keepdims", false}});
}

Name collective(const IDistCollectiveLayer& /*layer*/, Writer& /*w*/) {
  refuse("collectives are not supported, as an engine runs on one device");
}

}  // namespace

std::span<const LayerKind> product_layers() {
  using enum LayerType;
  static constexpr LayerKind kKinds[] = {
      {kATTENTION_INPUT, "AttentionInput", Writes<attention>::layer, 5, Batch::OnlyExplicit},
      {kATTENTION_OUTPUT, "AttentionOutput", Writes<attention_output>::layer},
      {kDIST_COLLECTIVE, "DistCollective", Writes<collective>::layer},
      {kEINSUM, "Einsum", Writes<einsum>::layer, 1, Batch::OnlyExplicit},
      {kFULLY_CONNECTED, "FullyConnected", Writes<fully_connected>::layer, 2},
      {kMATRIX_MULTIPLY, "MatrixMultiply", Writes<matrix_multiply>::layer, 2},
      {kMOE, "MoE", Writes<mixture_of_experts>::layer, 10, Batch::OnlyExplicit},
      {kROTARY_EMBEDDING, "RotaryEmbedding", Writes<rotary_embedding>::layer, 4, Batch::OnlyExplicit},
  };
  return kKinds;
}

}  // namespace kiln::trt
