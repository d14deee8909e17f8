#include "kiln/io_format.h"

#include <algorithm>
#include <charconv>
#include <numeric>

#include "kiln/type_inference.h"
#include "support/arithmetic.h"
#include "support/error.h"

namespace kiln {
namespace {

constexpr int kMostChannelMultiple = 64;

std::string_view stem_of(bool channels_last, int spatial_rank) {
  if (channels_last) return spatial_rank == 3 ? "dhwc" : "hwc";
  return spatial_rank == 3 ? "cdhw" : "chw";
}

std::string key_of(std::string_view tensor) { return kiln::format("layout of {}", tensor); }

std::int64_t padded_channels(const Layout& layout) {
  return round_up(layout.channels, layout.channel_multiple);
}

template <class Ports>
auto& find_port(Ports& ports, std::string_view name, std::string_view kind) {
  const auto found = std::ranges::find_if(ports, [&](const auto& port) { return port.name == name; });
  if (found == ports.end()) fail(ErrorKind::InvalidArgument, "the network has no {} named '{}'", kind, name);
  return *found;
}

/// Takes the number of channels from `shape`, and notes the layout.
void adopt(Layout& layout, const Extents& shape, std::string_view tensor, Metadata& metadata) {
  const int axis = layout.channel_axis(static_cast<int>(shape.size()));
  if (axis < 0 || shape[axis] < 0) {
    fail(ErrorKind::InvalidArgument,
         "the layout {} needs a fixed number of channels before {} spatial axes, but '{}' has the shape {}",
         layout.name(), layout.spatial_rank, tensor, shape);
  }
  layout.channels = shape[axis];
  if (!metadata.emplace(key_of(tensor), kiln::format("{} {}", layout.name(), layout.channels)).second)
    fail(ErrorKind::InvalidArgument, "'{}' has been given a layout already", tensor);
}

/// Writes the layers between a tensor's two forms. Both pass through [..., H, W, padded C].
class Reformat {
 public:
  Reformat(Network& network, const Layout& layout, int rank)
      : network_(network), layout_(layout), rank_(rank), axis_(layout.channel_axis(rank)) {}

  std::string to_logical(std::string x) {
    if (!layout_.channels_last) x = reshape_last(move_axis(x, rank_ + 1, axis_, rank_ - 1), {padded()});
    x = network_.add("Slice", {x, list({0}), list({layout_.channels}), list({-1})});
    return move_axis(x, rank_, rank_ - 1, axis_);
  }

  std::string to_stored(std::string x) {
    x = move_axis(x, rank_, axis_, rank_ - 1);
    x = network_.add("Pad", {x, list({0, padded() - layout_.channels}), "", list({-1})});
    if (layout_.channels_last) return x;
    x = reshape_last(x, {padded() / layout_.channel_multiple, layout_.channel_multiple});
    return move_axis(x, rank_ + 1, rank_ - 1, axis_);
  }

 private:
  std::int64_t padded() const { return padded_channels(layout_); }

  std::string list(const Extents& values) {
    return network_.add_constant(Tensor::copy_of(DataType::Int64, {std::ssize(values)}, values));
  }

  std::string move_axis(const std::string& x, int rank, int from, int to) {
    Extents order(rank);
    std::iota(order.begin(), order.end(), 0);
    order.erase(order.begin() + from);
    order.insert(order.begin() + to, from);
    return network_.add("Transpose", {x}, {{"perm", order}});
  }

  /// Replaces the axes of the channels, which are last.
  std::string reshape_last(const std::string& x, const Extents& channels) {
    Extents shape(rank_ - 1, 0);
    shape.insert(shape.end(), channels.begin(), channels.end());
    return network_.add("Reshape", {x, list(shape)});
  }

  Network& network_;
  const Layout& layout_;
  int rank_;
  int axis_;
};

template <class Sizes>
Sizes stored_form(const Layout& layout, Sizes shape, std::int64_t channels) {
  const auto axis = shape.begin() + layout.channel_axis(static_cast<int>(shape.size()));
  if (layout.channels_last) {
    shape.erase(axis);
    shape.emplace_back(round_up(channels, layout.channel_multiple));
  } else {
    *axis = round_up(channels, layout.channel_multiple) / layout.channel_multiple;
    shape.emplace_back(layout.channel_multiple);
  }
  return shape;
}

}  // namespace

std::optional<Layout> Layout::parse(std::string_view name) {
  for (const bool last : {false, true}) {
    for (const int rank : {2, 3}) {
      const std::string_view stem = stem_of(last, rank);
      if (!name.starts_with(stem)) continue;
      Layout layout{.channels_last = last, .spatial_rank = rank};
      std::from_chars(name.data() + stem.size(), name.data() + name.size(), layout.channel_multiple);
      const bool is_sensible =
          layout.channel_multiple >= 1 && layout.channel_multiple <= kMostChannelMultiple;
      if (is_sensible && layout.name() == name) return layout;
    }
  }
  return std::nullopt;
}

Layout Layout::of(const Metadata& metadata, std::string_view tensor) {
  const auto found = metadata.find(key_of(tensor));
  if (found == metadata.end()) return {};
  const std::string& text = found->second;
  const std::size_t space = text.find(' ');
  std::optional<Layout> layout = parse(text.substr(0, space));
  if (!layout || space == std::string::npos)
    fail(ErrorKind::InvalidModel, "'{}' has the unknown layout '{}'", tensor, text);
  std::from_chars(text.data() + space + 1, text.data() + text.size(), layout->channels);
  return *layout;
}

std::string Layout::name() const {
  return kiln::format("{}{}", stem_of(channels_last, spatial_rank),
                      channel_multiple > 1 ? std::to_string(channel_multiple) : "");
}

Extents Layout::stored_shape(Extents logical) const {
  if (is_row_major()) return logical;
  const int axis = channel_axis(static_cast<int>(logical.size()));
  // Padding would hide a wrong number.
  if (axis < 0 || logical[axis] < 0 || (channels > 0 && logical[axis] != channels))
    fail(ErrorKind::InvalidArgument, "the shape {} has the wrong channels for the layout {}", logical,
         name());
  const std::int64_t given = logical[axis];
  return stored_form(*this, std::move(logical), given);
}

Extents Layout::logical_shape(Extents stored) const {
  if (is_row_major()) return stored;
  const int axis = channel_axis(static_cast<int>(stored.size()) - (channels_last ? 0 : 1));
  if (axis < 0) fail(ErrorKind::InvalidArgument, "the shape {} is not of the layout {}", stored, name());
  stored.pop_back();
  if (channels_last) stored.insert(stored.begin() + axis, 0);
  stored[axis] = channels;
  return stored;
}

void set_input_format(Network& network, std::string_view name, std::optional<DataType> type, Layout layout) {
  Network::Input& input = find_port(network.inputs(), name, "input");
  const DataType declared = input.type;
  if (type.value_or(declared) == declared && layout.is_row_major()) return;
  if (network.narrow_types().contains(name))
    fail(ErrorKind::Unsupported, "the input '{}' has a narrow type, whose format cannot change", name);
  Extents shape;
  for (const Dimension& dimension : input.shape.value_or(std::vector<Dimension>()))
    shape.push_back(dimension.size);
  if (!layout.is_row_major()) adopt(layout, shape, name, network.metadata());

  const std::string converted = network.unique_name(input.name + " as declared");
  network.replace_uses(input.name, converted);
  input.type = type.value_or(declared);
  std::string x = input.name;
  if (!layout.is_row_major()) {
    input.shape = stored_form(layout, *input.shape, layout.channels);
    x = Reformat(network, layout, static_cast<int>(shape.size())).to_logical(x);
  }
  network.add_layer({"Cast", {x}, {converted}, {{"to", std::string(to_string(declared))}}});
}

void set_output_format(Network& network, std::string_view name, std::optional<DataType> type, Layout layout) {
  Network::Output& output = find_port(network.outputs(), name, "output");
  if (!layout.is_row_major()) {
    const std::optional<TensorInfo> info = TypeInference(network).describe(output.tensor);
    adopt(layout, info ? info->shape : Extents(), name, network.metadata());
    output.tensor = Reformat(network, layout, static_cast<int>(info->shape.size())).to_stored(output.tensor);
  }
  if (type) output.tensor = network.add("Cast", {output.tensor}, {{"to", std::string(to_string(*type))}});
}

}  // namespace kiln
