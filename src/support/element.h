#pragma once

// The C++ types of tensor elements, and the conversions between them.

#include <algorithm>
#include <bit>
#include <cstdint>
#include <limits>
#include <type_traits>

#include "kiln/data_type.h"

namespace kiln {

/// IEEE binary16. Rounds to nearest, ties to even.
struct Half {
  std::uint16_t bits;

  Half() = default;
  explicit Half(float value) {
    const auto word = std::bit_cast<std::uint32_t>(value);
    const std::uint32_t magnitude = word & 0x7fffffff;
    std::uint32_t result = 0;
    if (magnitude >= 0x47800000) {
      result = magnitude > 0x7f800000 ? 0x7e00 : 0x7c00;
    } else if (magnitude < 0x38800000) {
      // Adding 0.5 leaves the subnormal's rounded fraction in the low bits.
      result = std::bit_cast<std::uint32_t>(std::bit_cast<float>(magnitude) + 0.5F) - 0x3f000000;
    } else {
      result = (magnitude - 0x38000000 + 0xfff + ((magnitude >> 13) & 1)) >> 13;
    }
    bits = static_cast<std::uint16_t>(result | ((word >> 16) & 0x8000));
  }

  explicit operator float() const {
    const std::uint32_t shifted = (bits & 0x7fffU) << 13;
    const std::uint32_t magnitude =
        shifted >= 0x0f800000 ? shifted | 0x7f800000
                              : std::bit_cast<std::uint32_t>(std::bit_cast<float>(shifted) * 0x1p112F);
    return std::bit_cast<float>(magnitude | ((bits & 0x8000U) << 16));
  }
};

/// The upper half of a float32. Rounds to nearest, ties to even.
struct BFloat16 {
  std::uint16_t bits;

  BFloat16() = default;
  explicit BFloat16(float value) {
    const auto word = std::bit_cast<std::uint32_t>(value);
    const bool is_nan = (word & 0x7fffffff) > 0x7f800000;
    bits = static_cast<std::uint16_t>((is_nan ? word | 0x400000 : word + 0x7fff + ((word >> 16) & 1)) >> 16);
  }

  explicit operator float() const { return std::bit_cast<float>(static_cast<std::uint32_t>(bits) << 16); }
};

/// E4M3. Rounds to nearest, ties to even, and saturates.
struct Float8 {
  static constexpr float kLargest = 448;

  std::uint8_t bits;

  Float8() = default;
  explicit Float8(float value) {
    const auto word = std::bit_cast<std::uint32_t>(value);
    const std::uint32_t magnitude = std::min(word & 0x7fffffff, std::bit_cast<std::uint32_t>(kLargest));
    std::uint32_t result = (magnitude - 0x3c000000 + 0x7ffff + ((magnitude >> 20) & 1)) >> 20;
    if (magnitude < 0x3c800000)
      result = std::bit_cast<std::uint32_t>(std::bit_cast<float>(magnitude) + 0x1p14F) - 0x46800000;
    if ((word & 0x7fffffff) > 0x7f800000) result = 0x7f;
    bits = static_cast<std::uint8_t>(result | ((word >> 24) & 0x80));
  }

  explicit operator float() const {
    const std::uint32_t code = bits & 0x7fU;
    const std::uint32_t magnitude = code == 0x7f ? 0x7fc00000
                                    : code >= 8
                                        ? (code << 20) + 0x3c000000
                                        : std::bit_cast<std::uint32_t>(static_cast<float>(code) * 0x1p-9F);
    return std::bit_cast<float>(magnitude | ((bits & 0x80U) << 24));
  }
};

/// Whether it is a float that converts through float32.
template <class T>
constexpr bool kIsShortFloat =
    std::is_same_v<T, Half> || std::is_same_v<T, BFloat16> || std::is_same_v<T, Float8>;

/// Whether it is a 16-bit float.
constexpr bool is_short_float(DataType type) {
  return type == DataType::Float16 || type == DataType::BFloat16;
}

constexpr bool is_byte_integer(DataType type) { return type == DataType::Int8 || type == DataType::UInt8; }

/// Whether matrices of the type are quantised ones, whose products are float32.
constexpr bool is_quantized(DataType type) { return is_byte_integer(type) || type == DataType::Float8; }

/// The type in which arithmetic on `type` is done: float32 for the narrower floats.
constexpr DataType compute_type(DataType type) {
  return is_short_float(type) || type == DataType::Float8 ? DataType::Float32 : type;
}

/// The type of a MatMul or Conv of `type`.
constexpr DataType product_type(DataType type) { return is_quantized(type) ? DataType::Float32 : type; }

/// The meaning of a cast. Anything non-zero is true and integers wrap. A float is truncated to int64 (uint64
/// for that target), saturating and with NaN as 0, and then wraps like an integer.
template <class To, class From>
To convert(From value) {
  if constexpr (std::is_same_v<To, From>) {
    return value;
  } else if constexpr (kIsShortFloat<From>) {
    return convert<To>(static_cast<float>(value));
  } else if constexpr (kIsShortFloat<To>) {
    return To(static_cast<float>(value));
  } else if constexpr (std::is_floating_point_v<From> && std::is_integral_v<To> &&
                       !std::is_same_v<To, bool>) {
    using Wide = std::conditional_t<std::is_same_v<To, std::uint64_t>, std::uint64_t, std::int64_t>;
    using Limits = std::numeric_limits<Wide>;
    if (value >= static_cast<From>(Limits::max())) return static_cast<To>(Limits::max());
    if (value <= static_cast<From>(Limits::min())) return static_cast<To>(Limits::min());
    const bool is_number = value == value;  // NOLINT(misc-redundant-expression)
    return is_number ? static_cast<To>(static_cast<Wide>(value)) : To{0};
  } else {
    return static_cast<To>(value);
  }
}

/// Calls `action.operator()<T>()` with the element type of `type`: `dispatch(type, [&]<class T>() {...})`.
template <class Action>
decltype(auto) dispatch(DataType type, Action&& action) {
  switch (type) {
    case DataType::Float32: return action.template operator()<float>();
    case DataType::Float16: return action.template operator()<Half>();
    case DataType::BFloat16: return action.template operator()<BFloat16>();
    case DataType::Float64: return action.template operator()<double>();
    case DataType::Float8: return action.template operator()<Float8>();
    case DataType::Int8: return action.template operator()<std::int8_t>();
    case DataType::Int16: return action.template operator()<std::int16_t>();
    case DataType::Int32: return action.template operator()<std::int32_t>();
    case DataType::Int64: return action.template operator()<std::int64_t>();
    case DataType::UInt8: return action.template operator()<std::uint8_t>();
    case DataType::UInt16: return action.template operator()<std::uint16_t>();
    case DataType::UInt32: return action.template operator()<std::uint32_t>();
    case DataType::UInt64: return action.template operator()<std::uint64_t>();
    case DataType::Bool: break;
  }
  return action.template operator()<bool>();
}

}  // namespace kiln
