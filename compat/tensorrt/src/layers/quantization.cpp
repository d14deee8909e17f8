#include <algorithm>

#include "layers/table.h"

namespace kiln::trt {
namespace {

/// The axis, and the size of a block if the scale has the input's rank.
Attributes granularity(const IQuantizationLayer& layer, Writer& w) {
  const Extents whole = w.facts(0).shape;
  const Extents scales = w.facts(1).shape;
  if (std::ranges::count(scales, 1) == std::ssize(scales)) return {};
  if (scales.size() == 1 && (whole.size() != 1 || scales == whole)) return {{"axis", layer.getAxis()}};
  if (scales.size() != whole.size())
    reject("scales of the shape {} do not fit the shape {}", shape_text(scales), shape_text(whole));
  const Extents block = to_extents(layer.getBlockShape());
  Attributes attributes = {{"axis", 0}, {"block_size", 1}};
  int blocked_axes = 0;
  for (std::size_t axis = 0; axis < whole.size(); ++axis) {
    std::int64_t size = axis < block.size() ? block[axis] : 0;
    if (size <= 0 && whole[axis] > 0 && scales[axis] > 0)
      size = (whole[axis] + scales[axis] - 1) / scales[axis];
    if (size <= 1) continue;
    attributes = {{"axis", axis}, {"block_size", size}};
    if (++blocked_axes > 1) refuse("blocks along several axes are not supported");
  }
  return attributes;
}

Name scale_of(Writer& w) {
  return w.facts(1).narrow_type.empty() ? w.in(1) : w.cast(w.in(1), {Element::Float32});
}

Name zero_point(Writer& w, const NativeType& type) {
  if (!w.has(2)) return "";
  return w.facts(2).native() == type ? w.in(2) : w.cast(w.in(2), type);
}

Name quantize(const IQuantizeLayer& layer, Writer& w) {
  const NativeType to = to_native(layer.outputTypeIsSet(0) ? layer.getOutputType(0) : layer.getToType());
  Attributes attributes = granularity(layer, w);
  attributes["output_dtype"] = to.name();
  attributes["precision"] = "float32";
  return w.op("QuantizeLinear", {w.in(0), scale_of(w), zero_point(w, to)}, attributes);
}

Name dequantize(const IDequantizeLayer& layer, Writer& w) {
  Attributes attributes = granularity(layer, w);
  attributes["output_dtype"] = to_native(layer.getToType()).name();
  return w.op("DequantizeLinear", {w.in(0), scale_of(w), zero_point(w, w.facts(0).native())}, attributes);
}

std::pair<int, std::int64_t> blocked_axis(const IDynamicQuantizeLayer& layer, int rank) {
  const Extents block = to_extents(layer.getBlockShape());
  if (block.empty()) return {checked_axis(layer.getAxis(), rank), layer.getBlockSize()};
  if (std::ssize(block) != rank || std::ranges::count(block, 1) != rank - 1)
    refuse("the blocks {} must lie along one of {} axes", shape_text(block), rank);
  const auto found = std::ranges::find_if(block, [](std::int64_t size) { return size != 1; });
  return {static_cast<int>(found - block.begin()), *found};
}

NameList dynamic_quantize(const IDynamicQuantizeLayer& layer, Writer& w) {
  if (layer.getToType() != TrtType::kFP4 && layer.getToType() != TrtType::kFP8)
    reject("it gives kFP4 or kFP8");
  const double highest = layer.getToType() == TrtType::kFP4 ? 6 : 448;
  const int rank = w.rank();
  auto [axis, block] = blocked_axis(layer, rank);
  if (block == -1) block = w.facts(0).shape[axis];
  if (block < 1) reject("its blocks cannot have the size {}", block);
  const Name x = w.in_as(0, Element::Float32);
  const Name blocks =
      w.reshape(x, w.join({w.sizes(x, 0, axis), w.list({-1, block}), w.sizes(x, axis + 1, rank)}));
  const Name largest = w.op("ReduceMax", {w.op("Abs", {blocks}), w.list({axis + 1})}, {{"keepdims", false}});

  // The data is divided by the scales as they will be read back.
  const Name outer_scale = w.has(1) ? w.in_as(1, Element::Float32) : w.scalar(Element::Float32, 1);
  const Name exact = w.op("Div", {w.op("Div", {largest, w.scalar(Element::Float32, highest)}), outer_scale});
  const Name stored = w.cast(exact, to_native(layer.getScaleType()));
  const Name scales = w.op("Mul", {w.cast(stored, {Element::Float32}), outer_scale});
  const Name is_zero = w.op("Equal", {scales, w.scalar(Element::Float32, 0)});
  const Name divisors = w.op("Where", {is_zero, w.scalar(Element::Float32, 1), scales});
  const Attributes attributes = {
      {"axis", axis}, {"block_size", block}, {"output_dtype", to_native(layer.getToType()).name()}};
  return {w.op("QuantizeLinear", {x, divisors}, attributes), stored};
}

}  // namespace

std::span<const LayerKind> quantization_layers() {
  using enum LayerType;
  static constexpr LayerKind kKinds[] = {
      {kDEQUANTIZE, "Dequantize", Writes<dequantize>::layer, 3, Batch::OnlyExplicit},
      {kDYNAMIC_QUANTIZE, "DynamicQuantize", Writes<dynamic_quantize>::layer, 2, Batch::OnlyExplicit},
      {kQUANTIZE, "Quantize", Writes<quantize>::layer, 3, Batch::OnlyExplicit},
  };
  return kKinds;
}

}  // namespace kiln::trt
