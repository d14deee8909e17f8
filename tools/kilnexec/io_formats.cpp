#include "io_formats.h"

#include <algorithm>
#include <cstring>
#include <span>

#include "console.h"
#include "kiln/type_inference.h"
#include "shapes.h"

namespace kilnexec {
namespace {

using kiln::DataType;
using kiln::Layout;

constexpr std::string_view kTypeNames = "fp32|fp16|bf16|int32|int64|int8|uint8|bool";
constexpr DataType kTypes[] = {DataType::Float32, DataType::Float16, DataType::BFloat16, DataType::Int32,
                               DataType::Int64,   DataType::Int8,    DataType::UInt8,    DataType::Bool};

/// In the metadata, it marks an output whose type is not the model's.
std::string converted_key(std::string_view output) { return text("converted output {}", output); }

/// Row-major if that is among the alternatives, as it costs nothing, and else the first.
Layout choose_layout(const Argument& alternatives) {
  std::optional<Layout> chosen;
  for (const Argument& name : alternatives.items('+')) {
    if (name.is_one_of("dla_linear|dla_hwc4")) continue;
    const std::optional<Layout> layout = Layout::parse(name.value);
    if (!layout) reject("{}: '{}' is not a layout such as chw, chw4, hwc or hwc8", name.flag, name.value);
    if (!chosen || layout->is_row_major()) chosen = layout;
  }
  if (!chosen) {
    reject("{}: {} is not supported: TensorKiln does not use the DLA", alternatives.flag, alternatives.value);
  }
  return *chosen;
}

void check_count(const IoFormats& formats, std::size_t count, std::string_view kind) {
  if (formats.entries.size() <= 1 || formats.entries.size() == count) return;
  reject("{} has {} formats, but needs one for all the {}, or one each: {}", formats.flag,
         formats.entries.size(), kind, count);
}

/// Its type is nothing if the tensor keeps the one that is `declared`.
IoFormat format_for(const IoFormats& formats, std::size_t position, const std::string& name,
                    DataType declared) {
  const bool is_for_all = formats.entries.size() == 1;
  IoFormat format = formats.entries[is_for_all ? 0 : position];
  if (format.type == declared) format.type.reset();
  if (format.type == DataType::Int8 && is_float(declared))
    reject("{}: int8 is not supported for '{}': a float tensor would need a calibrated scale", formats.flag,
           name);
  // Token numbers and indices do not survive a 16-bit float.
  if (format.type && is_float(*format.type) && !is_float(declared) && is_for_all) {
    warn("{}: '{}' stays {}, as it is not a float", formats.flag, name, to_string(declared));
    format.type.reset();
  }
  return format;
}

std::vector<IoFormat> formats_of_outputs(const IoFormats& formats, const kiln::Network& network,
                                         const kiln::InputShapes& shapes) {
  std::vector<IoFormat> resolved;
  if (formats.entries.empty()) return resolved;
  const kiln::TypeInference types(network, shapes);
  for (const auto& [name, tensor] : network.outputs()) {
    const std::optional<kiln::TensorInfo> info = types.describe(tensor);
    if (!info) reject("{}: the output '{}' is not a tensor", formats.flag, name);
    resolved.push_back(format_for(formats, resolved.size(), name, info->type));
  }
  return resolved;
}

}  // namespace

IoFormats parse_io_formats(const Argument& argument) {
  IoFormats formats{argument.flag, {}};
  for (const Argument& item : argument.items()) {
    const std::vector<Argument> parts = item.items(':');
    if (parts.size() > 2) reject("{}: '{}' is not a format such as fp16:chw", item.flag, item.value);
    IoFormat& format = formats.entries.emplace_back();
    if (parts.size() == 2) format.type = kTypes[parts.front().choice(kTypeNames)];
    format.layout = choose_layout(parts.back());
  }
  return formats;
}

std::string_view short_name_of(DataType type) {
  const auto found = std::ranges::find(kTypes, type);
  if (found == std::end(kTypes)) return to_string(type);
  return split(kTypeNames, '|')[static_cast<std::size_t>(found - kTypes)];
}

void apply_io_formats(const IoFormats& inputs, const IoFormats& outputs, kiln::Network& network,
                      std::vector<kiln::InputShapes>& profiles) {
  check_count(inputs, network.inputs().size(), "inputs");
  check_count(outputs, network.outputs().size(), "outputs");
  const std::vector<IoFormat> output_formats = formats_of_outputs(outputs, network, profiles.front());
  for (std::size_t i = 0; i < network.inputs().size() && !inputs.entries.empty(); ++i) {
    const kiln::Network::Input input = network.inputs()[i];
    const IoFormat format = format_for(inputs, i, input.name, input.type);
    set_input_format(network, input.name, format.type, format.layout);
  }
  for (std::size_t i = 0; i < output_formats.size(); ++i) {
    const std::string name = network.outputs()[i].name;
    set_output_format(network, name, output_formats[i].type, output_formats[i].layout);
    if (output_formats[i].type) network.metadata()[converted_key(name)] = "";
  }
  for (kiln::InputShapes& profile : profiles) {
    for (auto& [name, range] : profile) {
      const Layout layout = Layout::of(network.metadata(), name);
      range = {layout.stored_shape(range.min), layout.stored_shape(range.opt),
               layout.stored_shape(range.max)};
    }
  }
}

void copy_io_formats(const kiln::Engine& engine, kiln::Network& network) {
  const kiln::Metadata& metadata = engine.metadata();
  for (const kiln::TensorInfo& input : engine.inputs()) {
    // The refit itself has more to say of a model with other inputs.
    if (std::ranges::count(network.inputs(), input.name, &kiln::Network::Input::name) == 0) return;
    set_input_format(network, input.name, input.type, Layout::of(metadata, input.name));
  }
  for (const kiln::TensorInfo& output : engine.outputs()) {
    const Layout layout = Layout::of(metadata, output.name);
    const auto type =
        metadata.contains(converted_key(output.name)) ? std::optional(output.type) : std::nullopt;
    if (type || !layout.is_row_major()) set_output_format(network, output.name, type, layout);
  }
}

std::vector<kiln::TensorInfo> logical_inputs(const kiln::Engine& engine, int profile) {
  std::vector<kiln::TensorInfo> inputs = engine.inputs(profile);
  for (kiln::TensorInfo& input : inputs) {
    const Layout layout = Layout::of(engine.metadata(), input.name);
    for (kiln::Extents* shape : {&input.shape, &input.min, &input.opt, &input.max})
      *shape = layout.logical_shape(*shape);
  }
  return inputs;
}

std::string describe_tensor(DataType type, const kiln::Extents& stored_shape, const Layout& layout) {
  return text("{} {}{}", to_string(type), shape_text(layout.logical_shape(stored_shape)),
              layout.is_row_major() ? "" : " as " + layout.name());
}

kiln::Tensor NamedTensor::logical() const {
  if (layout.is_row_major()) return stored;
  kiln::Tensor result(stored.type(), layout.logical_shape(stored.shape()));
  if (layout.stored_shape(result.shape()) != stored.shape())
    reject("'{}' does not have the layout {} that the engine gives it", name, layout.name());
  const std::span<const std::int64_t> shape = result.shape();
  const auto axis = static_cast<std::size_t>(layout.channel_axis(result.rank()));
  const std::int64_t images = kiln::element_count(shape.first(axis));
  const std::int64_t pixels = kiln::element_count(shape.subspan(axis + 1));
  // Both kinds of layout are [image, group, pixel, lane], and channels-last has one group.
  const std::int64_t lanes = stored.shape().back();
  const std::int64_t groups = layout.channels_last ? 1 : stored.shape()[axis];

  const std::size_t width = size_of(stored.type());
  auto* to = static_cast<std::byte*>(result.mutable_data());
  for (std::int64_t image = 0; image < images; ++image) {
    for (std::int64_t channel = 0; channel < layout.channels; ++channel) {
      for (std::int64_t pixel = 0; pixel < pixels; ++pixel, to += width) {
        const std::int64_t from =
            ((image * groups + channel / lanes) * pixels + pixel) * lanes + channel % lanes;
        std::memcpy(to, stored.bytes().data() + static_cast<std::size_t>(from) * width, width);
      }
    }
  }
  return result;
}

}  // namespace kilnexec
