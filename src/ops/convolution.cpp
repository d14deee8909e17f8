#include "ops/activation.h"
#include "ops/sizes.h"
#include "ops/table.h"
#include "ops/window.h"
#include "support/element.h"

namespace kiln::ops {
namespace {

Extents kernel_size(const Call& call, Expr weights) {
  const Extents declared = call.integers("kernel_shape");
  if (!declared.empty()) {
    require_shape(weights, joined({weights.dims(0, 2), to_shape(declared)}),
                  "the weights must match kernel_shape");
    return declared;
  }
  Extents size;
  for (int axis = 2; axis < weights.rank(); ++axis) size.push_back(weights.static_dim(axis));
  return size;
}

std::int64_t group_count(const Call& call) {
  const std::int64_t groups = call.integer("group", 1);
  if (groups < 1) invalid("the number of groups is {}, but must be positive", groups);
  return groups;
}

Expr with_channels(Expr x, const Dim& channels) {
  return require_shape(x, joined({{x.dim(0), channels}, x.dims(2)}),
                       "the input's channels must match the weights");
}

Expr plus_channel_bias(Expr y, Expr bias) {
  if (!bias) return y;
  return y + along(require_shape(bias, {y.dim(1)}, "the bias must have one value a channel"), 1, y.rank());
}

Items conv(const Call& call) {
  return {plus_channel_bias(convolve(call, call.input(0), call.input(1)), call.optional_input(2))};
}

ir::Window transposed_window(const Call& call, const Extents& size, const Shape& input) {
  auto [window, pad_after] = read_window(call, size, input.size());
  const Extents extra = call.integers("output_padding", input.size(), 0);
  const std::string_view auto_pad = call.choice("auto_pad", {"NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"});
  Extents wanted = call.integers("output_shape");
  if (wanted.size() == input.size() + 2) wanted.erase(wanted.begin(), wanted.begin() + 2);
  if (!wanted.empty() && wanted.size() != input.size())
    invalid("the output_shape {} has the wrong rank", wanted);

  for (int axis = 0; axis < window.rank(); ++axis) {
    const Dim full = (input[axis] - 1) * window.stride[axis] + window_span(window, axis) + extra[axis];
    Dim& before = window.pad_before[axis];
    if (!wanted.empty() || auto_pad.starts_with("SAME")) {
      window.output.push_back(wanted.empty() ? input[axis] * window.stride[axis] : wanted[axis]);
      const Dim total = max(full - window.output.back(), 0);
      before = auto_pad == "SAME_UPPER" ? floor_div(total, 2) : ceil_div(total, 2);
    } else {
      if (auto_pad == "VALID") before = pad_after[axis] = 0;
      window.output.push_back(full - before - pad_after[axis]);
    }
    call.emitter().require_less_equal(0, window.output.back(), "the pads must not exceed the output");
  }
  return window;
}

Items conv_transpose(const Call& call) {
  const Shape input = spatial_dims(call.input(0));
  const Expr given = require_rank(call.input(1), call.input(0).rank(), "the weight tensor");
  const Expr x = with_channels(call.input(0), given.dim(0));
  const std::int64_t groups = group_count(call);
  const Extents size = kernel_size(call, given);
  // [C, O / groups, window...] -> [O, window..., C / groups]
  const Dim depth = floor_div(given.dim(0), groups);
  const Expr grouped = reshape(given, joined({{groups, depth, given.dim(1)}, to_shape(size)}));
  const Expr weights = reshape(move_axis(grouped, 1, grouped.rank() - 1),
                               joined({{given.dim(1) * groups}, to_shape(size), {depth}}));
  const Expr y = call.emitter().add(ir::ConvTranspose{transposed_window(call, size, input), groups},
                                    {channels_last(x), weights});
  return {plus_channel_bias(channels_first(y), call.optional_input(2))};
}

Items causal_conv_with_state(const Call& call) {
  const Expr x = require_rank(call.input(0), 3, "the input");
  const std::int64_t size = call.input(1).static_dim(2);
  const std::int64_t dilation = call.integer("dilation", 1);
  const Expr weights =
      require_shape(call.input(1), {x.dim(1), 1, size}, "there must be one filter a channel");
  const Dim history = Dim(size - 1) * dilation;
  const Expr past = call.optional_input(3);
  const Expr padded =
      past
          ? concat({require_shape(past, {x.dim(0), x.dim(1), history}, "the state must match the filter"), x},
                   2)
          : pad_axis(x, 2, history, 0, 0);
  const ir::Conv op{{{size}, {1}, {dilation}, {0}, {x.dim(2)}}, weights.static_dim(0)};
  const Expr sums = call.emitter().add(op, {channels_last(padded), channels_last(weights)});
  const Expr y = plus_channel_bias(channels_first(sums), call.optional_input(2));
  const bool activates = call.choice("activation", {"none", "silu", "swish"}) != "none";
  return {activates ? swish(y, 1) : y, slice(padded, 2, x.dim(2), history)};
}

Items col2im(const Call& call) {
  const Expr columns = require_rank(call.input(0), 3, "the input");
  const Shape image = read_sizes(call.input(1));
  const auto block = call.constant_integers(2, "block_shape");
  if (!block) invalid("Col2Im needs a block shape");
  const Taps taps = window_taps(call.emitter(), slide_window(call, *block, image).window, image);
  const Shape planes = {columns.dim(0), floor_div(columns.dim(1), taps.position.dim(1))};
  const Expr blocks = reshape(columns, joined({planes, {taps.position.dim(1), taps.position.dim(0)}}));
  const Expr updates = select(taps.inside, transpose(blocks, {0, 1, 3, 2}), 0);
  const Expr blank = call.emitter().filled(columns.type(), joined({planes, {product(image)}}), 0);
  return {reshape(scatter(blank, {0, 1, ir::kIndexed}, {taps.position}, updates, ir::Combine::Add),
                  joined({planes, image}))};
}

}  // namespace

Expr convolve(const Call& call, Expr x, Expr weights) {
  if (is_byte_integer(x.type()))
    return cast(convolve(call, cast(x, DataType::Int32), cast(weights, DataType::Int32)), x.type());
  const Shape input = spatial_dims(x);
  require_rank(weights, x.rank(), "the weight tensor");
  const std::int64_t groups = group_count(call);
  const Extents size = kernel_size(call, weights);
  weights = reshape(weights, joined({weights.dims(0, 2), to_shape(size)}));
  x = with_channels(x, weights.dim(1) * groups);
  return channels_first(call.emitter().add(ir::Conv{slide_window(call, size, input).window, groups},
                                           {channels_last(x), channels_last(weights)}));
}

Operators convolution_operators() {
  static constexpr Operator kOperators[] = {
      {"CausalConvWithState", causal_conv_with_state, 4, "activation dilation"},
      {"Col2Im", col2im, 3, "dilations pads strides"},
      {"Conv", conv, 3, "auto_pad dilations group kernel_shape pads strides"},
      {"ConvTranspose", conv_transpose, 3,
       "auto_pad dilations group kernel_shape output_padding output_shape pads strides"},
  };
  return kOperators;
}

}  // namespace kiln::ops
