#include "plugins/fields.h"

#include <algorithm>

#include "plugins/adapters.h"

namespace kiln::trt {
namespace {

using enum PluginFieldType;

constexpr std::pair<PluginFieldType, Element> kNumberTypes[] = {
    {kFLOAT16, Element::Float16}, {kFLOAT32, Element::Float32}, {kFLOAT64, Element::Float64},
    {kINT8, Element::Int8},       {kINT16, Element::Int16},     {kINT32, Element::Int32},
    {kBF16, Element::BFloat16},   {kINT64, Element::Int64}};

constexpr const char* kNames = "serialized field names";
constexpr const char* kTypes = "serialized field types";
constexpr const char* kLengths = "serialized field lengths";
constexpr const char* kContents = "serialized field contents";

std::optional<Element> element_of(PluginFieldType type) {
  const auto* found = std::ranges::find(kNumberTypes, type, &std::pair<PluginFieldType, Element>::first);
  return found != std::end(kNumberTypes) ? std::optional(found->second) : std::nullopt;
}

std::span<const PluginField> each_of(const PluginFieldCollection* fields) {
  if (fields == nullptr || fields->nbFields <= 0) return {};
  return {required(fields->fields, "the list of fields"), static_cast<std::size_t>(fields->nbFields)};
}

std::size_t byte_count(PluginFieldType type, std::int64_t length) {
  if (length < 0) reject("a plugin field has the length {}", length);
  const auto count = static_cast<std::size_t>(length);
  if (type == kINT4 || type == kFP4) return (count + 1) / 2;
  return count * (type == kDIMS ? sizeof(Dims) : size_of(element_of(type).value_or(Element::UInt8)));
}

/// As TensorRT gives them unless the creator lists another type.
std::optional<Tensor> default_numbers(const Attribute::Value& value) {
  const auto list_of = [](Element given, const auto& numbers) {
    return Tensor::copy_of(given, {std::ssize(numbers)}, numbers);
  };
  if (const auto* whole = std::get_if<std::int64_t>(&value)) return list_of(Element::Int64, Extents{*whole});
  if (const auto* real = std::get_if<double>(&value)) return list_of(Element::Float64, std::vector{*real});
  if (const auto* wholes = std::get_if<Extents>(&value)) return list_of(Element::Int64, *wholes);
  if (const auto* reals = std::get_if<std::vector<double>>(&value)) return list_of(Element::Float64, *reals);
  const auto* tensor = std::get_if<Tensor>(&value);
  return tensor != nullptr ? std::optional(*tensor) : std::nullopt;
}

}  // namespace

std::optional<Tensor> numbers_in(const PluginField& field) {
  const std::optional<Element> element = element_of(field.type);
  if (!element) return std::nullopt;
  return Tensor::copy_of(*element, {field.length},
                         to_bytes(field.data, byte_count(field.type, field.length)));
}

void Fields::add(std::string name, PluginFieldType type, std::int64_t length,
                 std::span<const std::byte> bytes) {
  if (!std::in_range<std::int32_t>(length) || bytes.size() != byte_count(type, length))
    reject("the plugin field '{}' has the wrong length", name);
  Tensor copy = Tensor::zeros(Element::UInt8, {std::ssize(bytes) + 1});
  std::ranges::copy(bytes, static_cast<std::byte*>(copy.mutable_data()));
  fields_.push_back({std::move(name), type, static_cast<std::int32_t>(length), std::move(copy)});
}

Fields Fields::of_node(const Attributes& attributes, const PluginFieldCollection* listed) {
  Fields fields;
  for (const PluginField& wanted : each_of(listed)) {
    const auto found = attributes.find(or_empty(wanted.name));
    if (found == attributes.end()) continue;
    const auto& [name, attribute] = *found;
    if (const auto* letters = std::get_if<std::string>(&attribute.value)) {
      fields.add(name, kCHAR, std::ssize(*letters), std::as_bytes(std::span(*letters)));
    } else if (const std::optional<Tensor> numbers = default_numbers(attribute.value)) {
      const PluginFieldType type = element_of(wanted.type)     ? wanted.type
                                   : is_float(numbers->type()) ? kFLOAT32
                                                               : kINT32;
      fields.add(name, type, numbers->size(), numbers->converted(*element_of(type)).bytes());
    } else {
      refuse("a plugin field cannot hold the attribute '{}'", name);
    }
  }
  return fields;
}

void Fields::store(const PluginFieldCollection* fields, Attributes& attributes) {
  std::vector<std::string> names;
  std::vector<std::string> contents;
  Extents types;
  Extents lengths;
  for (const PluginField& field : each_of(fields)) {
    names.push_back(or_empty(field.name));
    types.push_back(static_cast<int>(field.type));
    lengths.push_back(field.length);
    const auto bytes = to_bytes(field.data, byte_count(field.type, field.length));
    contents.emplace_back(reinterpret_cast<const char*>(bytes.data()), bytes.size());
  }
  attributes.insert({{kNames, names}, {kTypes, types}, {kLengths, lengths}, {kContents, contents}});
}

bool Fields::are_stored(const Attributes& attributes) { return attributes.contains(kNames); }

Fields Fields::restore(const Attributes& attributes) {
  const auto names = attribute_or<std::vector<std::string>>(attributes, kNames, {});
  const auto contents = attribute_or<std::vector<std::string>>(attributes, kContents, {});
  const auto types = attribute_or<Extents>(attributes, kTypes, {});
  const auto lengths = attribute_or<Extents>(attributes, kLengths, {});
  Fields fields;
  for (std::size_t i = 0; i < names.size(); ++i)
    fields.add(names[i], static_cast<PluginFieldType>(types.at(i)), lengths.at(i),
               std::as_bytes(std::span(contents.at(i))));
  return fields;
}

const PluginFieldCollection* Fields::collection() {
  views_.clear();
  for (const Field& field : fields_)
    views_.emplace_back(field.name.c_str(), field.bytes.data(), field.type, field.length);
  collection_ = {static_cast<std::int32_t>(views_.size()), views_.data()};
  return &collection_;
}

}  // namespace kiln::trt
