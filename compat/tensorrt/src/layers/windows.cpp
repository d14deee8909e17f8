// Layers over images, which are the last axes of their input: channels, and then the spatial ones.

#include <algorithm>
#include <cmath>

#include "layers/table.h"

namespace kiln::trt {
namespace {

/// Applies an ONNX operator, which wants exactly one axis in front of the channels.
template <class Apply>
Name over_images(Writer& w, int spatial_rank, const Apply& apply) {
  const int rank = w.rank();
  const int leading = rank - spatial_rank - 1;
  if (spatial_rank < 1 || leading < 0)
    reject("the shape {} has no channels before {} spatial axes", shape_text(w.facts(0).shape), spatial_rank);
  if (leading == 1) return apply(w.in(0));
  const Name y = apply(w.reshape(w.in(0), w.join({w.list({-1}), w.sizes(w.in(0), leading, rank)})));
  return w.reshape(y, w.join({w.sizes(w.in(0), 0, leading), w.sizes(y, 1, spatial_rank + 2)}));
}

Extents joined(Extents first, const Extents& second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

Extents per_axis(const Dims& setting, const Extents& window, std::string_view what) {
  const Extents values = to_extents(setting);
  if (values.size() != window.size())
    reject("the {} {} does not fit the window {}", what, shape_text(values), shape_text(window));
  return values;
}

bool pads_to_same(const IWindowLayer& layer) {
  return layer.getPaddingMode() == PaddingMode::kSAME_UPPER ||
         layer.getPaddingMode() == PaddingMode::kSAME_LOWER;
}

Extents explicit_pads(const IWindowLayer& layer, const Extents& window) {
  return joined(per_axis(layer.getPrePadding(), window, "padding"),
                per_axis(layer.getPostPadding(), window, "padding"));
}

Attributes window_attributes(const IWindowLayer& layer, const Extents& window) {
  Attributes attributes = {{"kernel_shape", window},
                           {"strides", per_axis(layer.getStrideNd(), window, "stride")}};
  attributes["auto_pad"] = pick(layer.getPaddingMode(), {"NOTSET", "NOTSET", "SAME_UPPER", "SAME_LOWER"});
  if (!pads_to_same(layer)) attributes["pads"] = explicit_pads(layer, window);
  return attributes;
}

Name filter(const IFilterLayer& layer, Writer& w, bool is_transposed, Attributes attributes) {
  const Extents window = to_extents(layer.getKernelSizeNd());
  const std::int64_t maps = layer.getNbOutputMaps();
  const std::int64_t groups = layer.getNbGroups();
  if (maps < 1 || groups < 1 || maps % groups != 0)
    reject("{} output maps do not make {} groups", maps, groups);
  attributes["dilations"] = per_axis(layer.getDilationNd(), window, "dilation");
  attributes["group"] = groups;
  return over_images(w, static_cast<int>(window.size()), [&](const Name& x) {
    std::int64_t channels = w.facts(0).shape[w.rank() - window.size() - 1];
    const Weights given = layer.getKernelWeights();
    if (channels < 0)
      channels = given.count / std::max<std::int64_t>(element_count(joined({maps / groups}, window)), 1);
    const Extents shape =
        joined(is_transposed ? Extents{channels, maps / groups} : Extents{maps, channels / groups}, window);
    const Name kernel =
        w.has(1) ? w.in_as(1, w.type()) : w.weights_like_input(given, WeightsRole::kKERNEL, shape);
    Name bias;
    if (w.has(2)) {
      bias = w.as_list(w.in_as(2, w.type()));
    } else if (layer.getBiasWeights().count > 0) {
      bias = w.weights_like_input(layer.getBiasWeights(), WeightsRole::kBIAS, {maps});
    }
    return w.op(is_transposed ? "ConvTranspose" : "Conv", {x, kernel, bias}, attributes);
  });
}

/// Pads so that rounding the number of windows down rounds it up.
Extents pads_to_round_up(const IWindowLayer& layer, const Extents& window) {
  Extents pads = explicit_pads(layer, window);
  for (std::size_t axis = 0; axis < window.size(); ++axis)
    pads[window.size() + axis] += layer.getStrideNd().d[axis] - 1;
  return pads;
}

Name convolution(const IConvolutionLayer& layer, Writer& w) {
  const Extents window = to_extents(layer.getKernelSizeNd());
  Attributes attributes = window_attributes(layer, window);
  if (layer.getPaddingMode() == PaddingMode::kEXPLICIT_ROUND_UP)
    attributes["pads"] = pads_to_round_up(layer, window);
  return filter(layer, w, false, std::move(attributes));
}

Name deconvolution(const IDeconvolutionLayer& layer, Writer& w) {
  const Extents window = to_extents(layer.getKernelSizeNd());
  Attributes attributes = window_attributes(layer, window);
  // Where the stride exceeds the window, ONNX's own rule would give a larger output.
  if (pads_to_same(layer)) {
    const Extents dilation = per_axis(layer.getDilationNd(), window, "dilation");
    Extents pads(2 * window.size());
    for (std::size_t axis = 0; axis < window.size(); ++axis) {
      const std::int64_t span = (window[axis] - 1) * dilation[axis] + 1;
      const std::int64_t total = std::max<std::int64_t>(span - layer.getStrideNd().d[axis], 0);
      pads[axis] = layer.getPaddingMode() == PaddingMode::kSAME_UPPER ? total / 2 : total - total / 2;
      pads[window.size() + axis] = total - pads[axis];
    }
    attributes["auto_pad"] = "NOTSET";
    attributes["pads"] = pads;
  }
  return filter(layer, w, true, std::move(attributes));
}

Name pooling(const IPoolingLayer& layer, Writer& w) {
  const Extents window = to_extents(layer.getWindowSizeNd());
  Attributes for_max = window_attributes(layer, window);
  if (layer.getPaddingMode() == PaddingMode::kEXPLICIT_ROUND_UP) {
    // ONNX drops a last window that starts in the padding, and TensorRT's own layer does not.
    const Extents pads = pads_to_round_up(layer, window);
    const bool has_no_such_window =
        std::ranges::equal(std::span(pads).last(window.size()), window, std::less());
    if (has_no_such_window || w.around().network.is_parsed) {
      for_max["ceil_mode"] = true;
    } else {
      for_max["pads"] = pads;
    }
  }
  Attributes for_average = for_max;
  for_average["count_include_pad"] = !layer.getAverageCountExcludesPadding();
  return over_images(w, static_cast<int>(window.size()), [&](const Name& x) {
    if (layer.getPoolingType() == PoolingType::kMAX) return w.op("MaxPool", {x}, for_max);
    const Name average = w.op("AveragePool", {x}, for_average);
    if (layer.getPoolingType() == PoolingType::kAVERAGE) return average;
    const double blend = layer.getBlendFactor();
    return w.op("Add", {w.op("Mul", {w.op("MaxPool", {x}, for_max), w.scalar(w.type(), 1 - blend)}),
                        w.op("Mul", {average, w.scalar(w.type(), blend)})});
  });
}

Name local_response(const ILRNLayer& layer, Writer& w) {
  const Attributes attributes = {{"size", layer.getWindowSize()},
                                 {"alpha", double{layer.getAlpha()}},
                                 {"beta", double{layer.getBeta()}},
                                 {"bias", double{layer.getK()}}};
  return over_images(w, 2, [&](const Name& x) { return w.op("LRN", {x}, attributes); });
}

Name padding(const IPaddingLayer& layer, Writer& w) {
  const Extents before = to_extents(layer.getPrePaddingNd());
  const Extents after = per_axis(layer.getPostPaddingNd(), before, "padding");
  const Extents axes = Writer::counting(-static_cast<int>(before.size()), 0);
  return w.op("Pad", {w.in(0), w.list(joined(before, after)), "", w.list(axes)});
}

Name resize(const IResizeLayer& layer, Writer& w) {
  const int rank = w.rank();
  std::string coordinates =
      pick(layer.getCoordinateTransformation(), {"align_corners", "asymmetric", "half_pixel"});
  if (coordinates == "half_pixel" && layer.getSelectorForSinglePixel() == ResizeSelector::kUPPER)
    coordinates = "pytorch_half_pixel";
  const Attributes attributes = {
      {"axes", Writer::counting(w.batch(), rank)},
      {"mode", pick(layer.getResizeMode(), {"nearest", "linear", "cubic"})},
      {"coordinate_transformation_mode", coordinates},
      {"nearest_mode",
       pick(layer.getNearestRounding(), {"round_prefer_ceil", "round_prefer_floor", "floor", "ceil"})},
      {"cubic_coeff_a", double{layer.getCubicCoeff()}},
      {"exclude_outside", layer.getExcludeOutside()}};
  if (w.has(1)) return w.op("Resize", {w.in(0), "", "", w.as_list(w.in_as(1, Element::Int64))}, attributes);
  if (const int count = layer.getScales(0, nullptr); count > 0) {
    Tensor scales(Element::Float32, {count});
    layer.getScales(count, scales.mutable_values<float>().data());
    if (std::ranges::all_of(scales.values<float>(), [](float scale) { return scale == std::floor(scale); }))
      return w.op("Resize", {w.in(0), "", w.constant(scales)}, attributes);
    // Coordinates follow from the ratio of the sizes, which differs from the scale where it was rounded.
    const Name exact =
        w.op("Mul", {w.cast(w.sizes(w.in(0), w.batch(), rank), {Element::Float32}), w.constant(scales)});
    return w.op("Resize", {w.in(0), "", "", w.cast(w.op("Floor", {exact}), {Element::Int64})}, attributes);
  }
  if (layer.getOutputDimensions().nbDims < 0) reject("it has neither output dimensions nor scales");
  return w.op("Resize", {w.in(0), "", "", w.list(to_extents(layer.getOutputDimensions()))}, attributes);
}

Name grid_sample(const IGridSampleLayer& layer, Writer& w) {
  const std::string outside = pick(layer.getSampleMode(), {"", "", "border", "zeros", "reflection"});
  if (outside.empty()) reject("its sample mode must be kCLAMP, kFILL or kREFLECT");
  return w.op("GridSample", w.promoted(0, 2),
              {{"mode", pick(layer.getInterpolationMode(), {"nearest", "linear", "cubic"})},
               {"padding_mode", outside},
               {"align_corners", layer.getAlignCorners()}});
}

}  // namespace

std::span<const LayerKind> window_layers() {
  using enum LayerType;
  static constexpr LayerKind kKinds[] = {
      {kCONVOLUTION, "Convolution", Writes<convolution>::layer, 3},
      {kDECONVOLUTION, "Deconvolution", Writes<deconvolution>::layer, 3},
      {kGRID_SAMPLE, "GridSample", Writes<grid_sample>::layer, 2, Batch::OnlyExplicit},
      {kLRN, "LRN", Writes<local_response>::layer},
      {kPADDING, "Padding", Writes<padding>::layer},
      {kPOOLING, "Pooling", Writes<pooling>::layer},
      {kRESIZE, "Resize", Writes<resize>::layer, 2},
  };
  return kKinds;
}

}  // namespace kiln::trt
