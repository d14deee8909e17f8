// Resize is separable: each axis in turn is gathered at the neighbours of the source coordinates.

#include <cmath>

#include "ir/evaluate.h"
#include "ops/interpolation.h"
#include "ops/sizes.h"
#include "ops/table.h"

namespace kiln::ops {
namespace {

constexpr DataType kCoordinate = DataType::Float32;
constexpr float kLargestWholeScale = 1024;

struct ResizedAxis {
  int axis = 0;
  Dim input;
  Dim output;
  // The scale is their quotient. Dividing last keeps whole coordinates whole.
  Expr numerator;
  Expr denominator;
  // The scale if it is known to be a whole number, else 0.
  std::int64_t whole_scale = 0;
};

std::int64_t whole_quotient(const Dim& output, const Dim& input) {
  if (output == input) return 1;
  const std::optional<Dim> quotient = input != 0 ? exact_div(output, input) : std::nullopt;
  return quotient && quotient->is_constant() ? quotient->constant() : 0;
}

std::vector<ResizedAxis> axes_by_scales(Expr x, const Axes& axes, Expr scales) {
  Emitter& emitter = x.emitter();
  scales = require_shape(cast(scales, kCoordinate), {std::ssize(axes)}, "there must be one scale an axis");
  const auto constant = ir::evaluate_constant(scales.value());
  std::vector<ResizedAxis> result;
  for (const int axis : axes) {
    const auto index = std::ssize(result);
    const float known = constant ? constant->values<float>()[index] : 0;
    if (constant && !(known > 0)) invalid("the scale {} is not positive", known);
    const Expr scale = constant ? emitter.scalar(kCoordinate, known) : pick(scales, 0, index);
    const Dim output = known == 1 ? x.dim(axis) : read_size(cast(scale * x.dim(axis), DataType::Int64));
    const bool is_whole = known == std::floor(known) && known <= kLargestWholeScale;
    result.push_back({axis, x.dim(axis), output, scale, emitter.scalar(kCoordinate, 1),
                      is_whole ? static_cast<std::int64_t>(known) : 0});
  }
  return result;
}

std::vector<ResizedAxis> axes_by_sizes(const Call& call, Expr x, const Axes& axes, const Shape& sizes) {
  Emitter& emitter = call.emitter();
  if (sizes.size() != axes.size()) invalid("the sizes {} are not for {} axes", sizes, axes.size());
  std::vector<ResizedAxis> result;
  for (const int axis : axes) {
    const Dim& size = sizes[result.size()];
    emitter.require_less_equal(0, size, "a size must not be negative");
    result.push_back({axis, x.dim(axis), size, emitter.from_dim(size, kCoordinate),
                      emitter.from_dim(x.dim(axis), kCoordinate), whole_quotient(size, x.dim(axis))});
  }
  const std::string_view policy =
      call.choice("keep_aspect_ratio_policy", {"stretch", "not_larger", "not_smaller"});
  if (policy == "stretch") return result;

  Expr scale;
  for (const ResizedAxis& entry : result) {
    const Expr own = entry.numerator / entry.denominator;
    scale = scale ? map(policy == "not_larger" ? Fn::Min : Fn::Max, scale, own) : own;
  }
  for (ResizedAxis& entry : result) {
    const Dim output = read_size(cast(scale * entry.input + 0.5, DataType::Int64));
    entry = {entry.axis, entry.input, output, scale, emitter.scalar(kCoordinate, 1)};
  }
  return result;
}

std::string_view coordinate_mode(const Call& call) {
  if (call.opset() < 11) return "asymmetric";
  return call.choice("coordinate_transformation_mode",
                     {"half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners",
                      "asymmetric", "tf_half_pixel_for_nn", "tf_crop_and_resize"});
}

// The coordinate in the input of each element of the output.
Expr source_coordinates(std::string_view mode, const ResizedAxis& entry) {
  const Expr position = cast(entry.numerator.emitter().iota(entry.output), kCoordinate);
  const auto unscaled = [&](Expr x) { return x * entry.denominator / entry.numerator; };
  if (mode == "asymmetric") return unscaled(position);
  if (mode == "align_corners") return position * (entry.input - 1) / max(entry.output - 1, 1);
  if (mode == "tf_half_pixel_for_nn") return unscaled(position + 0.5);
  const Expr centred = unscaled(position + 0.5) - 0.5;
  if (mode == "pytorch_half_pixel") return centred * min(entry.output - 1, 1);
  if (mode == "half_pixel") return centred;
  return centred + (entry.input - unscaled(position.emitter().from_dim(entry.output, kCoordinate))) * 0.5;
}

Expr cropped_coordinates(const ResizedAxis& entry, Expr start, Expr end) {
  // A single sample is in the middle.
  const Expr is_single = start.emitter().from_dim(1 - min(entry.output - 1, 1), kCoordinate);
  const Expr position = cast(start.emitter().iota(entry.output), kCoordinate) + is_single * 0.5;
  const Expr extent = (end - start) * (entry.input - 1);
  const Expr offset = start * (entry.input - 1);
  return position * extent / max(entry.output - 1, 1) + offset;
}

Expr clamped_index(Expr neighbour, const ResizedAxis& entry) {
  return cast(clamp(neighbour, 0, entry.input - 1), DataType::Int32);
}

Expr rounded(std::string_view mode, Expr source) {
  if (mode == "floor") return map(Fn::Floor, source);
  if (mode == "ceil") return map(Fn::Ceil, source);
  return mode == "round_prefer_ceil" ? map(Fn::Floor, source + 0.5) : map(Fn::Ceil, source - 0.5);
}

Expr sample_nearest(const Call& call, Expr x, const ResizedAxis& entry, Expr source) {
  const std::string_view mode =
      call.opset() < 11
          ? "floor"
          : call.choice("nearest_mode", {"round_prefer_floor", "round_prefer_ceil", "floor", "ceil"});
  const std::string_view coordinates = coordinate_mode(call);
  const bool only_repeats =
      mode == "floor" ? coordinates == "asymmetric" : mode != "ceil" && coordinates == "half_pixel";
  if (only_repeats && entry.whole_scale > 0 && entry.output == entry.input * entry.whole_scale) {
    const Expr positions =
        broadcast_to(call.emitter().iota(entry.input, 0, 2), {entry.input, entry.whole_scale});
    return take(x, flattened(positions), entry.axis);
  }
  Expr neighbour = rounded(mode, source);
  if (call.opset() < 11) {
    // By ONNX's test cases for that opset, an axis that shrinks rounds up.
    const Expr shrinks = less(entry.numerator, entry.denominator);
    neighbour = select(shrinks, rounded("ceil", source), neighbour);
  }
  return take(x, clamped_index(neighbour, entry), entry.axis);
}

Expr tap_weight(const Call& call, const ResizedAxis& entry, Expr neighbour, Expr distance, bool cubic) {
  const Expr weight =
      cubic ? cubic_weight(distance, call.number("cubic_coeff_a", -0.75)) : linear_weight(distance);
  return call.flag("exclude_outside") ? select(within(neighbour, entry.input), weight, 0) : weight;
}

// Each tap has vectors of its own, which one layer computes together if the sizes are dynamic.
Expr sample_weighted(const Call& call, Expr x, const ResizedAxis& entry, Expr source, bool cubic) {
  const int radius = cubic ? 2 : 1;
  const Expr base = map(Fn::Floor, source);
  Exprs neighbours;
  Exprs weights;
  Expr total;
  for (int offset = 1 - radius; offset <= radius; ++offset) {
    const Expr neighbour = neighbours.emplace_back(base + offset);
    total = plus_optional(weights.emplace_back(tap_weight(call, entry, neighbour, neighbour - source, cubic)),
                          total);
  }
  Expr sum;
  for (std::size_t tap = 0; tap < weights.size(); ++tap) {
    const Expr weight = cast(call.flag("exclude_outside") ? weights[tap] / total : weights[tap], x.type());
    const Expr samples = take(x, clamped_index(neighbours[tap], entry), entry.axis);
    sum = plus_optional(samples * along(weight, entry.axis, x.rank()), sum);
  }
  return sum;
}

// The filter is stretched by the factor by which the axis shrinks.
Expr sample_antialiased(const Call& call, Expr x, const ResizedAxis& entry, Expr source, bool cubic) {
  const Expr squeeze_by = minimum(entry.numerator / entry.denominator, 1);
  const Dim reach = read_size(cast(map(Fn::Ceil, (cubic ? 2 : 1) / squeeze_by), DataType::Int64));

  // These are [taps, output].
  const Expr offsets = cast(call.emitter().iota(2 * reach, 0, 2), kCoordinate) - (reach - 1);
  const Expr neighbours = map(Fn::Floor, source) + offsets;
  Expr weights = tap_weight(call, entry, neighbours, (neighbours - source) * squeeze_by, cubic);
  weights = cast(weights / reduce(Reduction::Sum, weights, {0}), x.type());

  const int axis = entry.axis;
  const Expr spread = reshape(weights, joined({weights.shape(), Shape(x.rank() - axis - 1, 1)}));
  return squeeze(reduce(Reduction::Sum, take(x, clamped_index(neighbours, entry), axis) * spread, {axis}),
                 axis);
}

Expr sample(const Call& call, Expr x, const ResizedAxis& entry, Expr source, std::string_view mode) {
  if (entry.input == 1) {
    Shape shape = x.shape();
    shape[entry.axis] = entry.output;
    return broadcast_to(x, shape);
  }
  if (mode == "nearest") return sample_nearest(call, x, entry, source);
  return (call.flag("antialias") ? sample_antialiased : sample_weighted)(call, x, entry, source,
                                                                         mode == "cubic");
}

Items resize(const Call& call) {
  const Expr input = call.input(0);
  const auto given = [&](int index) {
    const Expr tensor = call.optional_input(index);
    return tensor && tensor.count() != 0 ? tensor : Expr();
  };
  const Axes axes =
      call.has("axes") ? checked_axes(call.integers("axes"), input.rank()) : axis_range(0, input.rank());
  Expr scales = given(call.opset() < 11 ? 1 : 2);
  if (const auto listed = call.numbers("scales"); !listed.empty()) {
    scales = call.emitter().constant(Tensor::copy_of(DataType::Float64, {std::ssize(listed)}, listed));
  }
  if (static_cast<bool>(scales) == static_cast<bool>(given(3))) invalid("give either scales or sizes");
  const auto entries =
      scales ? axes_by_scales(input, axes, scales) : axes_by_sizes(call, input, axes, read_sizes(given(3)));

  const std::string_view mode = call.choice("mode", {"nearest", "linear", "bilinear", "cubic"});
  const std::string_view coordinates = coordinate_mode(call);
  const bool crops = coordinates == "tf_crop_and_resize";
  const Expr region = crops ? reshape(cast(call.input(1), kCoordinate), {2, std::ssize(axes)}) : Expr();
  Expr x = mode == "nearest" || is_float(input.type()) ? input : cast(input, DataType::Float32);
  Expr inside;
  for (int i = 0; i < std::ssize(entries); ++i) {
    const ResizedAxis& entry = entries[i];
    Expr source;
    if (crops) {
      const Expr ends = pick(region, 1, i);
      const Expr start = pick(ends, 0, 0);
      source = cropped_coordinates(entry, start, pick(ends, 0, 1));
      const Expr here = along(equal(source, clamp(source, 0, entry.input - 1)), entry.axis, x.rank());
      inside = inside ? inside & here : here;
    } else if (entry.whole_scale == 1) {
      continue;
    } else {
      source = source_coordinates(coordinates, entry);
    }
    x = sample(call, x, entry, source, mode);
  }
  if (inside) x = select(inside, x, call.number("extrapolation_value", 0));
  return {x.type() == input.type() ? x : saturating_cast(x, input.type())};
}

}  // namespace

Operators resize_operators() {
  static constexpr Operator kOperators[] = {
      {"Resize", resize, 4,
       "antialias axes coordinate_transformation_mode cubic_coeff_a exclude_outside extrapolation_value "
       "keep_aspect_ratio_policy mode nearest_mode"},
      {"Upsample", resize, 2, "mode scales"},
  };
  return kOperators;
}

}  // namespace kiln::ops
