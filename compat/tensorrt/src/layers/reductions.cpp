#include <algorithm>
#include <cmath>

#include "layers/table.h"

namespace kiln::trt {
namespace {

Name reduce(const IReduceLayer& layer, Writer& w) {
  return w.op(pick(layer.getOperation(), {"ReduceSum", "ReduceProd", "ReduceMax", "ReduceMin", "ReduceMean"}),
              {w.in(0), w.list(w.axes(layer.getReduceAxes(), w.rank()))},
              {{"keepdims", layer.getKeepDimensions()}, {"noop_with_empty_axes", true}});
}

Name softmax(const ISoftMaxLayer& layer, Writer& w) {
  return w.op("Softmax", {w.in(0)}, {{"axis", w.only_axis(layer.getAxes(), w.rank())}});
}

Name ragged_softmax(const IRaggedSoftMaxLayer& /*layer*/, Writer& w) {
  const Name is_inside = w.op("Less", {w.range(w.size(w.in(0), -1)), w.in_as(1, Element::Int64)});
  const Name masked = w.op("Where", {is_inside, w.in(0), w.scalar(w.type(), -HUGE_VAL)});
  return w.op("Where", {is_inside, w.op("Softmax", {masked}), w.scalar(w.type(), 0)});
}

NameList top_k(const ITopKLayer& layer, Writer& w) {
  const Name count = w.has(1) ? w.as_list(w.in_as(1, Element::Int64)) : w.list({layer.getK()});
  const Attributes attributes = {{"axis", w.only_axis(layer.getReduceAxes(), w.rank())},
                                 {"largest", layer.getOperation() == TopKOperation::kMAX}};
  const NameList best = w.add({"TopK", {w.in(0), count}, {}, attributes}, 2);
  return {best[0], w.cast(best[1], to_native(layer.getIndicesType()))};
}

Name cumulative(const ICumulativeLayer& layer, Writer& w) {
  return w.op(pick(layer.getOperation(), {"CumSum"}), {w.in(0), w.in(1)},
              {{"exclusive", layer.getExclusive()}, {"reverse", layer.getReverse()}});
}

Name normalization(const INormalizationLayer& layer, Writer& w) {
  const int rank = w.rank();
  const auto standardised = [&](const Name& x, std::int64_t first_axis) {
    return w.op("LayerNormalization", {x, w.scalar(w.type(), 1)},
                {{"axis", first_axis}, {"epsilon", double{layer.getEpsilon()}}});
  };
  const auto affine = [&](const Name& x, const Name& gain, const Name& bias) {
    return w.op("Add", {w.op("Mul", {x, gain}), bias});
  };
  const Name gain = w.in_as(1, w.type());
  const Name bias = w.in_as(2, w.type());
  if (const std::int64_t groups = layer.getNbGroups(); groups != 1) {
    const Name y = standardised(w.op("Reshape", {w.in(0), w.list({0, groups, -1})}), 2);
    const Name shape = w.op("Shape", {w.in(0)});
    if (layer.isV2()) return affine(w.reshape(y, shape), gain, bias);
    const Name by_group = w.list({groups, 1});
    return w.reshape(affine(y, w.reshape(gain, by_group), w.reshape(bias, by_group)), shape);
  }

  const Extents axes = w.axes(layer.getAxes(), rank);
  if (axes.empty()) reject("it has no axes to normalise");
  Extents order = Writer::counting(0, rank);
  std::ranges::stable_partition(order,
                                [&](std::int64_t axis) { return std::ranges::count(axes, axis) == 0; });
  Extents back(rank);
  for (int axis = 0; axis < rank; ++axis) back[order[axis]] = axis;
  return affine(w.transpose(standardised(w.transpose(w.in(0), order), rank - std::ssize(axes)), back), gain,
                bias);
}

}  // namespace

std::span<const LayerKind> reduction_layers() {
  using enum LayerType;
  static constexpr LayerKind kKinds[] = {
      {kCUMULATIVE, "Cumulative", Writes<cumulative>::layer, 2, Batch::OnlyExplicit},
      {kNORMALIZATION, "Normalization", Writes<normalization>::layer, 3, Batch::OnlyExplicit},
      {kRAGGED_SOFTMAX, "RaggedSoftMax", Writes<ragged_softmax>::layer, 2},
      {kREDUCE, "Reduce", Writes<reduce>::layer},
      {kSOFTMAX, "Softmax", Writes<softmax>::layer},
      {kTOPK, "TopK", Writes<top_k>::layer, 2},
  };
  return kKinds;
}

}  // namespace kiln::trt
