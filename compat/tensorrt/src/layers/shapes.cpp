#include <algorithm>

#include "layers/table.h"

namespace kiln::trt {
namespace {

Name permuted(Writer& w, const Name& x, int rank, const Permutation& permutation) {
  Extents order = Writer::counting(0, rank);
  for (int axis = 0; axis < std::min(rank - w.batch(), Dims::MAX_DIMS); ++axis)
    order[w.batch() + axis] = w.axis(permutation.order[axis], rank);
  return w.transpose(x, order);
}

Name shuffle(const IShuffleLayer& layer, Writer& w) {
  int rank = w.rank();
  Name x = permuted(w, w.in(0), rank, layer.getFirstTranspose());
  Name shape;
  if (w.has(1)) {
    const Extents length = w.facts(1).shape;
    if (std::ssize(length) != w.batch() + 1 || length.back() < 0)
      reject("its input 1 must be a list of a fixed length, but has the shape {}", shape_text(length));
    shape = w.as_list(w.in_as(1, Element::Int64));
    rank = w.batch() + static_cast<int>(length.back());
  } else if (const Dims dimensions = layer.getReshapeDimensions(); dimensions.nbDims >= 0) {
    shape = w.list(to_extents(dimensions));
    rank = w.batch() + dimensions.nbDims;
  }
  if (!shape.empty()) {
    if (w.batch() > 0) shape = w.join({w.sizes(x, 0, 1), shape});
    x = w.op("Reshape", {x, shape}, {{"allowzero", !layer.getZeroIsPlaceholder()}});
  }
  return permuted(w, x, rank, layer.getSecondTranspose());
}

Name concatenation(const IConcatenationLayer& layer, Writer& w) {
  NameList parts = w.promoted(0, w.input_count());
  for (int input = 0; input < w.input_count(); ++input) parts[input] = w.batched(input, parts[input]);
  return w.op("Concat", parts, {{"axis", w.axis(layer.getAxis(), w.rank())}});
}

Name constant(const IConstantLayer& layer, Writer& w) {
  const Weights weights = layer.getWeights();
  if (const auto& foreign = layer.state().foreign_constant; foreign && weights.values == nullptr)
    return w.weights(foreign->first, foreign->second, foreign->first.data(), WeightsRole::kCONSTANT);
  Extents shape = to_extents(layer.getDimensions());
  shape.insert(shape.begin(), w.batch(), 1);
  return w.weights(weights, WeightsRole::kCONSTANT, shape);
}

Name fill(const IFillLayer& layer, Writer& w) {
  if (layer.getOperation() != FillOperation::kLINSPACE) refuse("random numbers are not supported");
  const NativeType to = to_native(layer.outputTypeIsSet(0) ? layer.getOutputType(0) : layer.getToType());
  const Name shape = w.has(0) ? w.in_as(0, Element::Int64) : w.list(to_extents(layer.getDimensions()));
  const auto rank =
      static_cast<int>(w.has(0) ? element_count(w.facts(0).shape) : layer.getDimensions().nbDims);
  const bool is_whole = w.has(1) ? is_integer(w.type(1))
                                 : is_integer(to.element) || (layer.isAlphaInt64() && layer.isBetaInt64());
  const Element element = is_whole ? Element::Int64 : Element::Float32;
  const auto parameter = [&](int input, bool is_int64, double real, std::int64_t whole) {
    if (w.has(input)) return w.in_as(input, element);
    return is_int64 ? w.cast(w.integer(whole), {element}) : w.scalar(element, real);
  };
  Name sum = w.as_scalar(parameter(1, layer.isAlphaInt64(), layer.getAlpha(), layer.getAlphaInt64()));
  const Name step = parameter(2, layer.isBetaInt64(), layer.getBeta(), layer.getBetaInt64());
  const Name steps = w.op("Expand", {step, w.list({rank})});
  for (int axis = 0; axis < rank; ++axis) {
    const Name positions = w.along(w.cast(w.range(w.entry(shape, axis)), {element}), axis, rank);
    sum = w.op("Add", {sum, w.op("Mul", {positions, w.entry(steps, axis)})});
  }
  return w.cast(sum, to);
}

Name shape_of(const IShapeLayer& /*layer*/, Writer& w) {
  return w.unsqueeze(w.sizes(w.in(0), w.batch(), w.rank()), Extents(w.batch(), 0));
}

Name squeeze(const ISqueezeLayer& /*layer*/, Writer& w) {
  return w.op("Squeeze", {w.in(0), w.as_list(w.in(1))});
}

Name unsqueeze(const IUnsqueezeLayer& /*layer*/, Writer& w) {
  return w.op("Unsqueeze", {w.in(0), w.as_list(w.in(1))});
}

}  // namespace

std::span<const LayerKind> shape_layers() {
  using enum LayerType;
  static constexpr LayerKind kKinds[] = {
      {kCONCATENATION, "Concatenation", Writes<concatenation>::layer},
      {kCONSTANT, "Constant", Writes<constant>::layer, 0},
      {kFILL, "Fill", Writes<fill>::layer, 3, Batch::OnlyExplicit},
      {kSHAPE, "Shape", Writes<shape_of>::layer},
      {kSHUFFLE, "Shuffle", Writes<shuffle>::layer, 2},
      {kSLICE, "Slice", Writes<write_slice>::layer, 6},
      {kSQUEEZE, "Squeeze", Writes<squeeze>::layer, 2, Batch::OnlyExplicit},
      {kUNSQUEEZE, "Unsqueeze", Writes<unsqueeze>::layer, 2, Batch::OnlyExplicit},
  };
  return kKinds;
}

}  // namespace kiln::trt
