#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string_view>

#include "kiln/export.h"

namespace kiln {

/// The element type of a tensor. A Bool takes one byte, which holds 0 or 1.
enum class DataType : std::uint8_t {
  Float32,
  Float16,
  BFloat16,
  Float64,
  /// E4M3, which saturates at 448 and has no infinity. Only the matrices inside an engine have this type.
  Float8,
  Int8,
  Int16,
  Int32,
  Int64,
  UInt8,
  UInt16,
  UInt32,
  UInt64,
  Bool,
};

KILN_API std::size_t size_of(DataType type);

/// NumPy's spelling: "float32", "uint8", "bool".
KILN_API std::string_view to_string(DataType type);
KILN_API std::optional<DataType> parse_data_type(std::string_view name);

constexpr bool is_float(DataType type) { return type <= DataType::Float8; }
constexpr bool is_signed_integer(DataType type) { return type >= DataType::Int8 && type <= DataType::Int64; }
constexpr bool is_integer(DataType type) { return type >= DataType::Int8 && type <= DataType::UInt64; }

}  // namespace kiln
