#include "plugin/attributes.h"

#include <protozero/exception.hpp>
#include <protozero/pbf_reader.hpp>
#include <protozero/pbf_writer.hpp>

#include "support/error.h"

namespace kiln::plugin {
namespace {

// Protocol Buffers fields. Each name is followed by one value.
enum Field : protozero::pbf_tag_type { Name = 1, Integer, Real, Text, Integers, Reals, Texts, Array };

using Writer = protozero::pbf_writer;
using Reader = protozero::pbf_reader;

template <class T>
void write_raw(Writer& writer, Field field, std::span<const T> items) {
  writer.add_bytes(field, std::string(reinterpret_cast<const char*>(items.data()), items.size_bytes()));
}

void write(Writer& writer, std::int64_t value) { write_raw<std::int64_t>(writer, Integer, {&value, 1}); }
void write(Writer& writer, double value) { write_raw<double>(writer, Real, {&value, 1}); }
void write(Writer& writer, const std::string& value) { writer.add_bytes(Text, value); }
void write(Writer& writer, const Extents& values) { write_raw<std::int64_t>(writer, Integers, values); }
void write(Writer& writer, const std::vector<double>& values) { write_raw<double>(writer, Reals, values); }

void write(Writer& writer, const std::vector<std::string>& values) {
  std::string message;
  Writer inner(message);
  for (const std::string& value : values) write(inner, value);
  writer.add_bytes(Texts, message);
}

void write(Writer& writer, const Tensor& value) {
  std::string message;
  Writer inner(message);
  write(inner, std::string(to_string(value.type())));
  write(inner, value.shape());
  write_raw(inner, Text, value.bytes());
  writer.add_bytes(Array, message);
}

void write(Writer& /*writer*/, const std::shared_ptr<const Network>& /*value*/) {
  fail(ErrorKind::Unsupported, "an attribute of a plugin cannot be a subgraph");
}

[[noreturn]] void fail_damaged() { fail(ErrorKind::InvalidModel, "the attributes of a plugin are damaged"); }

/// Of the next field, which must exist.
std::string next_bytes(Reader& reader) {
  if (!reader.next() || reader.wire_type() != protozero::pbf_wire_type::length_delimited) fail_damaged();
  return reader.get_bytes();
}

template <class T>
std::vector<T> read_raw(const std::string& bytes) {
  if (bytes.size() % sizeof(T) != 0) fail_damaged();
  std::vector<T> items(bytes.size() / sizeof(T));
  std::ranges::copy(bytes, reinterpret_cast<char*>(items.data()));
  return items;
}

template <class T>
T read_one(const std::string& bytes) {
  if (bytes.size() != sizeof(T)) fail_damaged();
  return read_raw<T>(bytes).front();
}

std::vector<std::string> read_texts(const std::string& message) {
  std::vector<std::string> texts;
  for (Reader reader(message); reader;) texts.push_back(next_bytes(reader));
  return texts;
}

Tensor read_tensor(const std::string& message) {
  const std::vector<std::string> parts = read_texts(message);
  const std::optional<DataType> type = parts.size() == 3 ? parse_data_type(parts[0]) : std::nullopt;
  if (!type) fail_damaged();
  return Tensor::copy_of(*type, read_raw<std::int64_t>(parts[1]), std::as_bytes(std::span(parts[2])));
}

Attribute read_value(Reader& reader) {
  Reader ahead = reader;
  const protozero::pbf_tag_type field = ahead.next() ? ahead.tag() : 0;
  const std::string bytes = next_bytes(reader);
  switch (field) {
    case Integer: return read_one<std::int64_t>(bytes);
    case Real: return read_one<double>(bytes);
    case Text: return bytes;
    case Integers: return read_raw<std::int64_t>(bytes);
    case Reals: return read_raw<double>(bytes);
    case Texts: return read_texts(bytes);
    case Array: return read_tensor(bytes);
    default: fail_damaged();
  }
}

}  // namespace

Tensor encode_attributes(const Attributes& attributes) {
  std::string message;
  Writer writer(message);
  for (const auto& [name, attribute] : attributes) {
    writer.add_bytes(Name, name);
    std::visit([&](const auto& value) { write(writer, value); }, attribute.value);
  }
  if (!std::in_range<std::int32_t>(message.size()))
    fail(ErrorKind::Unsupported, "the attributes of a plugin must be under 2 GiB; make the weights inputs");
  return Tensor::copy_of(DataType::UInt8, {std::ssize(message)}, std::as_bytes(std::span(message)));
}

Attributes decode_attributes(const Tensor& bytes) {
  Attributes attributes;
  try {
    for (Reader reader(static_cast<const char*>(bytes.data()), bytes.byte_size()); reader;) {
      const std::string name = next_bytes(reader);
      attributes[name] = read_value(reader);
    }
  } catch (const protozero::exception&) {
    fail_damaged();
  }
  return attributes;
}

}  // namespace kiln::plugin
