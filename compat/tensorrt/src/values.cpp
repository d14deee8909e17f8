#include "values.h"

#include <algorithm>
#include <array>

namespace kiln::trt {
namespace {

/// In the order of TrtType.
constexpr std::array<std::string_view, EnumMax<TrtType>()> kTypeNames = {
    "float32",      "float16",  "int8",  "int32", "bool",       "uint8",
    "float8e4m3fn", "bfloat16", "int64", "int4",  "float4e2m1", "float8e8m0"};

/// In the order of TensorFormat.
constexpr std::array<std::string_view, EnumMax<TensorFormat>()> kLayoutNames = {
    "chw", "chw2", "hwc8", "chw4", "chw16", "chw32", "dhwc8", "cdhw32", "hwc", "", "", "hwc16", "dhwc"};

}  // namespace

Extents to_extents(const Dims& dims) {
  if (dims.nbDims < 0 || dims.nbDims > Dims::MAX_DIMS) reject("Dims cannot have the rank {}", dims.nbDims);
  return {dims.d, dims.d + dims.nbDims};
}

Dims to_dims(std::span<const std::int64_t> extents) {
  if (extents.size() > Dims::MAX_DIMS)
    refuse("the shape {} has more axes than Dims holds", shape_text(extents));
  Dims dims{static_cast<std::int32_t>(extents.size()), {}};
  std::ranges::copy(extents, dims.d);
  return dims;
}

std::string shape_text(std::span<const std::int64_t> extents) {
  std::string sizes;
  for (const std::int64_t size : extents) sizes += text("{}{}", sizes.empty() ? "" : ",", size);
  return "[" + sizes + "]";
}

NativeType to_native(TrtType type) {
  const std::string_view name = item_at(kTypeNames, static_cast<int>(type), "data type");
  const std::optional<Element> element = parse_data_type(name);
  return element ? NativeType{*element} : NativeType{Element::UInt8, std::string(name)};
}

TrtType from_native(const NativeType& type) {
  if (const auto* found = std::ranges::find(kTypeNames, type.name()); found != kTypeNames.end())
    return static_cast<TrtType>(found - kTypeNames.begin());
  if (is_float(type.element) || type.narrow.starts_with("float")) return TrtType::kFLOAT;
  return size_of(type.element) < 4 ? TrtType::kINT32 : TrtType::kINT64;
}

bool is_packed(TrtType type) { return type == TrtType::kINT4 || type == TrtType::kFP4; }

Tensor to_tensor(const Weights& weights, const Extents& shape) {
  if (weights.count != element_count(shape))
    reject("{} weights do not fill the shape {}", weights.count, shape_text(shape));
  const Element element = to_native(weights.type).element;
  if (weights.count == 0) return {element, shape};
  required(weights.values, "the address of the weights");
  if (!is_packed(weights.type)) return {element, shape, weights.values, nullptr};
  Tensor codes(element, shape);
  const auto* pairs = static_cast<const std::uint8_t*>(weights.values);
  for (std::int64_t i = 0; i < weights.count; ++i)
    codes.mutable_values<std::uint8_t>()[i] = (pairs[i / 2] >> (i % 2 * 4)) & 0xf;
  return codes;
}

std::optional<Layout> to_layout(TensorFormat format) {
  return Layout::parse(item_at(kLayoutNames, static_cast<int>(format), "format"));
}

TensorFormat to_format(const Layout& layout) {
  if (layout.is_row_major()) return TensorFormat::kLINEAR;
  const auto* found = std::ranges::find(kLayoutNames, layout.name());
  if (found == kLayoutNames.end()) refuse("TensorFormat has no name for the layout {}", layout.name());
  return static_cast<TensorFormat>(found - kLayoutNames.begin());
}

IHostMemory* to_host_memory(std::vector<std::byte> bytes) {
  const auto owner = std::make_shared<std::vector<std::byte>>(std::move(bytes));
  return new IHostMemory({owner, owner->data()}, owner->size());
}

std::span<const std::byte> to_bytes(const void* data, std::size_t size) {
  if (size > 0) required(data, "the address of the bytes");
  return {static_cast<const std::byte*>(data), size};
}

}  // namespace kiln::trt
