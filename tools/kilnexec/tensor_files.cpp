#include "tensor_files.h"

#include <algorithm>
#include <cctype>
#include <cerrno>
#include <cmath>
#include <cstring>
#include <filesystem>
#include <fstream>

#include "console.h"
#include "shapes.h"

namespace kilnexec {
namespace {

using kiln::DataType;

template <class T>
std::string elements_text(const kiln::Tensor& tensor, std::string_view separator) {
  std::string list;
  for (const T value : tensor.values<T>()) {
    if (!list.empty()) list += separator;
    if constexpr (std::is_floating_point_v<T>) {
      // JSON has no such numbers. These are the spellings that Python's json module reads.
      if (!std::isfinite(value)) {
        list += std::isnan(value) ? "NaN" : value > 0 ? "Infinity" : "-Infinity";
        continue;
      }
    }
    list += text("{}", value);
  }
  return list;
}

std::string_view as_text(const kiln::Tensor& tensor) {
  return {static_cast<const char*>(tensor.data()), tensor.byte_size()};
}

char numpy_kind(DataType type) {
  if (type == DataType::Bool) return 'b';
  if (is_float(type)) return 'f';
  return is_signed_integer(type) ? 'i' : 'u';
}

}  // namespace

kiln::Tensor read_raw(std::string_view flag, const std::string& path, std::string_view what, DataType type,
                      const kiln::Extents& shape) {
  kiln::Tensor tensor(type, shape);
  std::error_code error;
  const std::uintmax_t size = std::filesystem::file_size(path, error);
  if (error) reject("{}: the file '{}' cannot be read: {}", flag, path, error.message());
  if (size != tensor.byte_size()) {
    reject("{}: '{}' has {} bytes, but {} ({}, {}) needs {}", flag, path, size, what, to_string(type),
           shape_text(shape), tensor.byte_size());
  }
  std::ifstream file(path, std::ios::binary);
  if (!file.read(static_cast<char*>(tensor.mutable_data()), static_cast<std::streamsize>(size))) {
    reject("{}: the file '{}' cannot be read", flag, path);
  }
  if (type == DataType::Bool) {
    for (std::uint8_t& value : tensor.mutable_values<std::uint8_t>()) value = value != 0;
  }
  return tensor;
}

void write_file(const std::string& path, std::initializer_list<std::string_view> pieces) {
  std::ofstream file(path, std::ios::binary);
  for (const std::string_view piece : pieces) file << piece;
  file.close();
  if (!file) reject("'{}' cannot be written: {}", path, std::strerror(errno));
}

void write_raw(const std::string& path, const kiln::Tensor& tensor) { write_file(path, {as_text(tensor)}); }

void write_numpy(const std::string& path, const kiln::Tensor& tensor) {
  const kiln::Tensor values =
      tensor.type() == DataType::BFloat16 ? tensor.converted(DataType::Float32) : tensor;
  std::string header =
      text("{{'descr': '<{}{}', 'fortran_order': False, 'shape': ({}{})}}", numpy_kind(values.type()),
           size_of(values.type()), joined_sizes(values.shape(), ", "), values.rank() == 1 ? "," : "");
  // Version 1.0: a magic string, the header's 16-bit length, and the header, padded to align the elements.
  constexpr std::string_view kMagic("\x93NUMPY\x01\x00", 8);
  constexpr std::size_t kAlignment = 64;
  header.append(kAlignment - 1 - (kMagic.size() + 2 + header.size()) % kAlignment, ' ').push_back('\n');
  const std::string length = {static_cast<char>(header.size() % 256), static_cast<char>(header.size() / 256)};
  write_file(path, {kMagic, length, header, as_text(values)});
}

void write_text(const std::string& path, const kiln::Tensor& tensor) {
  write_file(path, {shape_text(tensor.shape()), "\n", values_text(tensor, " "), "\n"});
}

std::string values_text(const kiln::Tensor& tensor, std::string_view separator) {
  if (tensor.type() == DataType::Float64) return elements_text<double>(tensor, separator);
  if (tensor.type() == DataType::UInt64) return elements_text<std::uint64_t>(tensor, separator);
  if (is_float(tensor.type())) return elements_text<float>(tensor.converted(DataType::Float32), separator);
  return elements_text<std::int64_t>(tensor.converted(DataType::Int64), separator);
}

std::string as_file_name(std::string_view tensor_name) {
  constexpr std::size_t kLongest = 150;
  std::string name(tensor_name.substr(tensor_name.size() - std::min(tensor_name.size(), kLongest)));
  const auto is_unsafe = [](unsigned char letter) {
    return !std::isalnum(letter) &&
           std::string_view("._-,").find(static_cast<char>(letter)) == std::string::npos;
  };
  std::ranges::replace_if(name, is_unsafe, '_');
  return name;
}

}  // namespace kilnexec
