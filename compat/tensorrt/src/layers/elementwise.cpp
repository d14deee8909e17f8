#include <algorithm>

#include "layers/table.h"

namespace kiln::trt {
namespace {

Name activation(const IActivationLayer& layer, Writer& w) {
  using enum ActivationType;
  const Name x = w.in(0);
  const double alpha = layer.getAlpha();
  const double beta = layer.getBeta();
  const auto times = [&](const Name& value, double factor) {
    return factor == 1 ? value : w.op("Mul", {value, w.scalar(w.type(), factor)});
  };
  const std::string op = pick(layer.getActivationType(),
                              {"Relu", "Sigmoid", "Tanh", "LeakyRelu", "Elu", "Selu", "Softsign", "Softplus",
                               "Clip", "HardSigmoid", "Tanh", "ThresholdedRelu", "Gelu", "Gelu"});
  switch (layer.getActivationType()) {
    case kLEAKY_RELU:
    case kELU:
    case kTHRESHOLDED_RELU: return w.op(op, {x}, {{"alpha", alpha}});
    case kSELU: return w.op(op, {x}, {{"alpha", alpha}, {"gamma", beta}});
    case kHARD_SIGMOID: return w.op(op, {x}, {{"alpha", alpha}, {"beta", beta}});
    case kSOFTPLUS:
    case kSCALED_TANH: return times(w.op(op, {times(x, beta)}), alpha);
    case kCLIP: return w.op(op, {x, w.scalar(w.type(), alpha), w.scalar(w.type(), beta)});
    case kGELU_TANH: return w.op(op, {x}, {{"approximate", "tanh"}});
    default: return w.op(op, {x});
  }
}

Name element_wise(const IElementWiseLayer& layer, Writer& w) {
  const NameList operands = w.promoted(0, 2);
  if (layer.getOperation() == ElementWiseOperation::kFLOOR_DIV) {
    if (is_float(w.type())) return w.op("Floor", {w.op("Div", operands)});
    return w.op("Div", {w.op("Sub", {operands[0], w.op("Mod", operands)}), operands[1]});
  }
  return w.op(pick(layer.getOperation(), {"Add", "Mul", "Max", "Min", "Sub", "Div", "Pow", "", "And", "Or",
                                          "Xor", "Equal", "Greater", "Less"}),
              operands);
}

Name unary(const IUnaryLayer& layer, Writer& w) {
  return w.op(pick(layer.getOperation(),
                   {"Exp",   "Log",  "Sqrt", "Reciprocal", "Abs",   "Neg",   "Sin",   "Cos",   "Tan",
                    "Sinh",  "Cosh", "Asin", "Acos",       "Atan",  "Asinh", "Acosh", "Atanh", "Ceil",
                    "Floor", "Erf",  "Not",  "Sign",       "Round", "IsInf", "IsNaN"}),
              {w.in(0)});
}

bool is_all_ones(const Weights& weights) {
  const Tensor values = to_tensor(weights, {weights.count}).converted(Element::Float32);
  return std::ranges::all_of(values.values<float>(), [](float value) { return value == 1; });
}

Name scale(const IScaleLayer& layer, Writer& w) {
  const auto apply = [&](const char* op, const Name& x, const Weights& weights, WeightsRole role) {
    if (weights.count == 0) return x;
    Extents shape(std::min(w.rank(), 1), 1);
    if (layer.getMode() != ScaleMode::kUNIFORM) {
      const Extents whole = w.facts(0).shape;
      shape.assign(whole.begin() + w.axis(layer.getChannelAxis(), w.rank()), whole.end());
      if (layer.getMode() == ScaleMode::kCHANNEL) std::fill(shape.begin() + 1, shape.end(), 1);
      if (layer.getMode() == ScaleMode::kCHANNEL && shape.front() < 0) shape.front() = weights.count;
      if (std::ranges::count(shape, -1) > 0)
        reject("weights cannot cover the dynamic shape {}", shape_text(whole));
    }
    return w.op(op, {x, w.weights_like_input(weights, role, shape)});
  };
  const Name y = apply("Add", apply("Mul", w.in(0), layer.getScale(), WeightsRole::kSCALE), layer.getShift(),
                       WeightsRole::kSHIFT);
  return is_all_ones(layer.getPower()) ? y : apply("Pow", y, layer.getPower(), WeightsRole::kANY);
}

Name cast(const ICastLayer& layer, Writer& w) { return w.cast(w.in(0), to_native(layer.getToType())); }

Name identity(const IIdentityLayer& layer, Writer& w) {
  if (layer.outputTypeIsSet(0)) return w.cast(w.in(0), to_native(layer.getOutputType(0)));
  return w.op("Identity", {w.in(0)});
}

Name parametric_relu(const IParametricReLULayer& /*layer*/, Writer& w) {
  return w.op("PRelu", w.promoted(0, 2));
}

Name selection(const ISelectLayer& /*layer*/, Writer& w) {
  const NameList choices = w.promoted(1, 3);
  return w.op("Where", {w.in(0), choices[0], choices[1]});
}

}  // namespace

std::span<const LayerKind> elementwise_layers() {
  using enum LayerType;
  static constexpr LayerKind kKinds[] = {
      {kACTIVATION, "Activation", Writes<activation>::layer},
      {kCAST, "Cast", Writes<cast>::layer},
      {kELEMENTWISE, "ElementWise", Writes<element_wise>::layer, 2},
      {kIDENTITY, "Identity", Writes<identity>::layer},
      {kPARAMETRIC_RELU, "ParametricReLU", Writes<parametric_relu>::layer, 2},
      {kSCALE, "Scale", Writes<scale>::layer},
      {kSELECT, "Select", Writes<selection>::layer, 3},
      {kUNARY, "Unary", Writes<unary>::layer},
  };
  return kKinds;
}

}  // namespace kiln::trt
