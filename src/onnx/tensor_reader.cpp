#include "onnx/tensor_reader.h"

#include <algorithm>
#include <bit>
#include <charconv>
#include <cstring>
#include <optional>
#include <utility>

#include "onnx/fields.h"
#include "onnx/wire.h"
#include "ops/call.h"
#include "shape/model_fault.h"
#include "support/file_kind.h"
#include "support/limits.h"

namespace kiln::onnx {

using ops::invalid;

static_assert(std::endian::native == std::endian::little, "ONNX stores elements in little-endian order");

struct TensorReader::Fields {
  std::string_view name;
  std::int64_t type = 0;
  Extents shape;
  std::optional<std::string_view> raw;
  std::vector<float> floats;
  std::vector<double> doubles;
  // Every other type, 16-bit floats as their bits.
  std::vector<std::int64_t> integers;
  bool is_external = false;
  std::map<std::string_view, std::string_view> external;
};

namespace {

std::pair<std::string_view, std::string_view> read_entry(std::string_view bytes) {
  std::pair<std::string_view, std::string_view> entry;
  for (Message<EntryField> message(bytes); message.next();) {
    if (message.field() == EntryField::Key)
      entry.first = message.bytes();
    else if (message.field() == EntryField::Value)
      entry.second = message.bytes();
  }
  return entry;
}

std::size_t parse_size(std::string_view text) {
  std::size_t value = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
  if (error != std::errc() || end != text.data() + text.size())
    invalid("'{}' is not an offset or a length", text);
  return value;
}

Tensor share_or_copy(DataType type, const Extents& shape, const SharedBytes& data) {
  const auto* start = data.bytes.data();
  if (type == DataType::Bool) return Tensor(DataType::UInt8, shape, start, nullptr).converted(type);
  const bool is_aligned = reinterpret_cast<std::uintptr_t>(start) % size_of(type) == 0;
  if (data.owner != nullptr && is_aligned && !data.bytes.empty()) return {type, shape, start, data.owner};
  return Tensor::copy_of(type, shape, data.bytes);
}

Tensor from_integers(DataType type, const Extents& shape, const std::vector<std::int64_t>& integers) {
  const Tensor wide = Tensor::copy_of(DataType::Int64, shape, integers);
  if (!is_float(type)) return wide.converted(type);
  return Tensor::copy_of(type, shape, wide.converted(DataType::UInt16).bytes());
}

bool is_within(const std::filesystem::path& path, const std::filesystem::path& folder) {
  return !folder.empty() &&
         std::mismatch(folder.begin(), folder.end(), path.begin(), path.end()).first == folder.end();
}

}  // namespace

TensorReader::TensorReader(std::shared_ptr<const void> model_owner, DataFolders folders)
    : model_owner_(std::move(model_owner)), folders_(std::move(folders)) {}

NamedTensor TensorReader::read(std::string_view bytes) {
  Fields fields;
  for (Message<TensorField> message(bytes); message.next();) {
    switch (message.field()) {
      case TensorField::Dims: message.append_to(fields.shape); break;
      case TensorField::Type: fields.type = message.integer(); break;
      case TensorField::Name: fields.name = message.bytes(); break;
      case TensorField::Raw: fields.raw = message.bytes(); break;
      case TensorField::Floats: message.append_to(fields.floats); break;
      case TensorField::Doubles: message.append_to(fields.doubles); break;
      case TensorField::Int32s:
      case TensorField::Int64s:
      case TensorField::UInt64s: message.append_to(fields.integers); break;
      case TensorField::External: fields.external.insert(read_entry(message.bytes())); break;
      case TensorField::Location: fields.is_external = message.integer() == 1; break;
    }
  }
  try {
    limits::kRank.check(std::ssize(fields.shape));
    if (const ops::NarrowType* type = ops::find_narrow_type(ops::onnx_type_name(fields.type)))
      return {std::string(fields.name), codes_of(fields, type->bits), type->name};
    return {std::string(fields.name), elements_of(fields)};
  } catch (const Error& error) {
    // Whatever is wrong with a shape or a path here, it was the model that gave it.
    const ErrorKind kind =
        error.kind() == ErrorKind::InvalidArgument ? ErrorKind::InvalidModel : error.kind();
    fail(kind, "the tensor '{}': {}", fields.name, error.what());
  }
}

Tensor TensorReader::elements_of(const Fields& fields) {
  const DataType type = ops::data_type_from_onnx(fields.type);
  const Extents& shape = fields.shape;
  const auto count = static_cast<std::size_t>(element_count(shape));
  if (fields.is_external || fields.raw) {
    const std::size_t size = count * size_of(type);
    const SharedBytes data = fields.is_external
                                 ? external_bytes(fields, size)
                                 : part_of(model_owner_, std::as_bytes(std::span(*fields.raw)));
    if (data.bytes.size() != size) {
      invalid("a {}{} tensor takes {} bytes, but it has {}", type, shape, size, data.bytes.size());
    }
    return share_or_copy(type, shape, data);
  }
  if (type == DataType::Float32) return Tensor::copy_of(type, shape, fields.floats);
  if (type == DataType::Float64) return Tensor::copy_of(type, shape, fields.doubles);
  if (fields.integers.size() != count)
    invalid("it has shape {}, but {} elements", shape, fields.integers.size());
  return from_integers(type, shape, fields.integers);
}

// In every encoding, codes are packed into bytes from the low bits up.
Tensor TensorReader::codes_of(Fields fields, int bits) {
  constexpr std::int64_t kOnnxUInt8 = 2;
  fields.type = kOnnxUInt8;
  if (bits == 8) return elements_of(fields);
  const int in_byte = 8 / bits;
  const std::int64_t count = element_count(fields.shape);
  const Extents shape = std::exchange(fields.shape, {count / in_byte + (count % in_byte != 0 ? 1 : 0)});
  const Tensor packed = elements_of(fields);
  const auto bytes = packed.values<std::uint8_t>();
  Tensor codes(DataType::UInt8, shape);
  std::size_t index = 0;
  for (std::uint8_t& code : codes.mutable_values<std::uint8_t>()) {
    code = bytes[index / in_byte] >> (index % in_byte * bits) & ((1 << bits) - 1);
    ++index;
  }
  return codes;
}

SharedBytes TensorReader::external_bytes(const Fields& fields, std::size_t size) {
  const auto entry = [&](std::string_view key) {
    const auto found = fields.external.find(key);
    return found != fields.external.end() ? found->second : "";
  };
  const std::size_t offset = entry("offset").empty() ? 0 : parse_size(entry("offset"));
  const std::size_t length = entry("length").empty() ? size : parse_size(entry("length"));
  const SharedBytes& file = external_file(entry("location"));
  if (offset > file.bytes.size() || length > file.bytes.size() - offset) {
    invalid("its data is {} bytes at offset {} of '{}', but that file has only {} bytes", length, offset,
            entry("location"), file.bytes.size());
  }
  return part_of(file.owner, file.bytes.subspan(offset, length));
}

const SharedBytes& TensorReader::external_file(std::string_view location) {
  if (const auto known = files_.find(location); known != files_.end()) return known->second;
  if (folders_.given.empty())
    invalid("its data is in the file '{}', so import the model by its path", location);
  std::error_code error;
  const std::filesystem::path folder = std::filesystem::canonical(folders_.given, error);
  if (error) invalid("cannot open the folder '{}': {}", folders_.given, error.message());
  const auto refuse_unless = [&](bool stays_inside) {
    if (stays_inside) return;
    invalid("its data is in '{}', which is outside the model's folder or a link that leads out of it",
            location);
  };
  const std::filesystem::path relative(location);
  // The system would read a path only up to a zero byte.
  refuse_unless(!relative.empty() && relative.is_relative() && location.find('\0') == location.npos &&
                is_within((folder / relative).lexically_normal(), folder));
  const std::filesystem::path path = std::filesystem::canonical(folder / relative, error);
  if (error) invalid("cannot open '{}': {}", folder / relative, error.message());
  refuse_unless(is_within(path, folder) || is_within(path, folders_.linked));
  const SharedBytes file = map_file(path);
  if (is_lfs_pointer({reinterpret_cast<const char*>(file.bytes.data()), file.bytes.size()}))
    invalid("its data is in '{}', which is a Git LFS pointer; run 'git lfs pull' to get the weights",
            location);
  return files_.emplace(location, file).first->second;
}

NamedTensor TensorReader::read_sparse(std::string_view bytes) {
  NamedTensor values;
  Tensor indices;
  Extents shape;
  for (Message<SparseTensorField> message(bytes); message.next();) {
    switch (message.field()) {
      case SparseTensorField::Values: values = read(message.bytes()); break;
      case SparseTensorField::Indices: indices = read(message.bytes()).value; break;
      case SparseTensorField::Dims: message.append_to(shape); break;
    }
  }
  limits::kRank.check(std::ssize(shape));
  const std::int64_t count = as_model_fault([&] { return element_count(shape); });
  limits::kDensifiedBytes.check(densified_bytes_ +=
                                count * static_cast<std::int64_t>(size_of(values.value.type())));
  // An index is either a row-major position or one coordinate for each axis.
  const Extents ends = indices.rank() == 2 ? shape : Extents{count};
  if (indices.size() != values.value.size() * std::ssize(ends)) {
    invalid("the indices of the sparse tensor '{}' do not match its values", values.name);
  }
  indices = indices.converted(DataType::Int64);
  Tensor dense = Tensor::zeros(values.value.type(), shape);
  const std::size_t width = size_of(dense.type());
  auto coordinate = indices.values<std::int64_t>().begin();
  for (std::size_t offset = 0; offset < values.value.byte_size(); offset += width) {
    std::size_t position = 0;
    for (const std::int64_t end : ends) {
      if (*coordinate < 0 || *coordinate >= end)
        invalid("the sparse tensor '{}' has an index out of range", values.name);
      position = position * end + *coordinate++;
    }
    std::memcpy(static_cast<std::byte*>(dense.mutable_data()) + position * width,
                &values.value.bytes()[offset], width);
  }
  return {values.name, dense, values.narrow_type};
}

}  // namespace kiln::onnx
