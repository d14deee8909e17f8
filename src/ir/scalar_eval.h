#pragma once

// The exact meaning of each ScalarFn. `T` is a compute type, so never a 16-bit float. A Cast is
// kiln::convert, and a Select is `?:`.

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <limits>
#include <numbers>
#include <type_traits>

#include "ir/scalar_fn.h"
#include "kiln/data_type.h"

namespace kiln::ir {

/// Whether `fn` takes operands of `type`; for a Select, that is the type of its values.
constexpr bool accepts(ScalarFn fn, DataType type) {
  using enum ScalarFn;
  if (type == DataType::Float8) return fn == Cast;
  if (fn == Quantize || fn == EncodeFloat8) return is_float(type);
  if (fn == DecodeFloat8) return type == DataType::UInt8;
  if (fn == Cast || fn == Min || fn == Max || fn >= Equal) return true;
  if (fn >= Floor && fn <= IsNan) return is_float(type);
  if (fn == Not || fn == And || fn == Or || fn == Xor) return !is_float(type);
  if (fn == ShiftLeft || fn == ShiftRight) return is_integer(type);
  return type != DataType::Bool;
}

/// Whether a conversion can have the result `to`.
constexpr bool converts_to(ScalarFn fn, DataType to) {
  if (fn == ScalarFn::Quantize) return to == DataType::Int8 || to == DataType::UInt8;
  return fn == ScalarFn::Cast || to == (fn == ScalarFn::EncodeFloat8 ? DataType::UInt8 : DataType::Float32);
}

/// Applies a function to `count` elements of dense arrays, one for each operand. `result` may be an operand
/// with elements of the same size.
using ScalarLoop = void (*)(void* result, const void* const* operands, std::int64_t count);

/// The loop for operands of `type`, which `fn` accepts and which is a 16-bit float only for a Cast or a
/// Select. `to` is the target of a conversion.
ScalarLoop scalar_loop(ScalarFn fn, DataType type, DataType to = DataType::Float32);

namespace scalar {

/// Sums and products of these wrap, and their low bits are those of any narrower integer type.
template <class T>
constexpr std::uint64_t wide(T value) {
  return static_cast<std::uint64_t>(value);
}

template <class T>
constexpr bool is_negative(T value) {
  if constexpr (std::is_signed_v<T>) return value < 0;
  return false;
}

template <class T>
constexpr bool is_minus_one(T value) {
  return is_negative(value) && value == static_cast<T>(-1);
}

template <class T>
constexpr T negated(T value) {
  if constexpr (std::is_floating_point_v<T>) {
    return -value;
  } else {
    return static_cast<T>(0 - wide(value));
  }
}

template <class T>
constexpr T integer_power(T base, T exponent) {
  if (is_negative(exponent)) {
    if (is_minus_one(base)) return (exponent & 1) != 0 ? base : T{1};
    return base == 1 ? T{1} : T{0};
  }
  std::uint64_t result = 1;
  for (std::uint64_t square = wide(base), rest = wide(exponent); rest != 0; rest >>= 1, square *= square) {
    if ((rest & 1) != 0) result *= square;
  }
  return static_cast<T>(result);
}

template <ScalarFn Fn, class T>
T of_float(T x) {
  using enum ScalarFn;
  constexpr T kSqrtHalf = std::numbers::sqrt2_v<T> / 2;
  constexpr T kSqrtTwoOverPi = std::numbers::sqrt2_v<T> * std::numbers::inv_sqrtpi_v<T>;
  if constexpr (Fn == Floor) return std::floor(x);
  if constexpr (Fn == Ceil) return std::ceil(x);
  if constexpr (Fn == Round) return std::nearbyint(x);
  if constexpr (Fn == Sqrt) return std::sqrt(x);
  if constexpr (Fn == Exp) return std::exp(x);
  if constexpr (Fn == Expm1) return std::expm1(x);
  if constexpr (Fn == Log) return std::log(x);
  if constexpr (Fn == Log1p) return std::log1p(x);
  if constexpr (Fn == Sin) return std::sin(x);
  if constexpr (Fn == Cos) return std::cos(x);
  if constexpr (Fn == Tan) return std::tan(x);
  if constexpr (Fn == Asin) return std::asin(x);
  if constexpr (Fn == Acos) return std::acos(x);
  if constexpr (Fn == Atan) return std::atan(x);
  if constexpr (Fn == Sinh) return std::sinh(x);
  if constexpr (Fn == Cosh) return std::cosh(x);
  if constexpr (Fn == Tanh) return std::tanh(x);
  if constexpr (Fn == Asinh) return std::asinh(x);
  if constexpr (Fn == Acosh) return std::acosh(x);
  if constexpr (Fn == Atanh) return std::atanh(x);
  if constexpr (Fn == Erf) return std::erf(x);
  if constexpr (Fn == Sigmoid) return 1 / (1 + std::exp(-x));
  // These forms of 1 + erf and 1 + tanh do not cancel for a negative x.
  if constexpr (Fn == Gelu) return x / 2 * std::erfc(-x * kSqrtHalf);
  if constexpr (Fn == GeluTanh)
    return x * of_float<Sigmoid>(2 * kSqrtTwoOverPi * (x + T(0.044715) * x * x * x));
}

template <ScalarFn Fn, class T>
T of_floats(T a, T b) {
  using enum ScalarFn;
  if constexpr (Fn == Add) return a + b;
  if constexpr (Fn == Sub) return a - b;
  if constexpr (Fn == Mul) return a * b;
  if constexpr (Fn == Div) return a / b;
  if constexpr (Fn == Rem) return std::fmod(a, b);
  if constexpr (Fn == Pow) return std::pow(a, b);
  if constexpr (Fn == Min) return a < b || std::isnan(a) ? a : b;
  if constexpr (Fn == Max) return a > b || std::isnan(a) ? a : b;
}

template <ScalarFn Fn, class T>
constexpr T of_integers(T a, T b) {
  using enum ScalarFn;
  if constexpr (Fn == Add) return static_cast<T>(wide(a) + wide(b));
  if constexpr (Fn == Sub) return static_cast<T>(wide(a) - wide(b));
  if constexpr (Fn == Mul) return static_cast<T>(wide(a) * wide(b));
  if constexpr (Fn == Div) return b == 0 ? T{0} : is_minus_one(b) ? negated(a) : static_cast<T>(a / b);
  if constexpr (Fn == Rem) return b == 0 || is_minus_one(b) ? T{0} : static_cast<T>(a % b);
  if constexpr (Fn == Pow) return integer_power(a, b);
  if constexpr (Fn == Min) return a < b ? a : b;
  if constexpr (Fn == Max) return a > b ? a : b;
  if constexpr (Fn == And) return static_cast<T>(a & b);
  if constexpr (Fn == Or) return static_cast<T>(a | b);
  if constexpr (Fn == Xor) return static_cast<T>(a ^ b);
  if constexpr (Fn == ShiftLeft) return static_cast<T>(wide(b) < 8 * sizeof(T) ? wide(a) << b : 0);
  if constexpr (Fn == ShiftRight) {
    if (wide(b) < 8 * sizeof(T)) return static_cast<T>(a >> b);
    return static_cast<T>(is_negative(a) ? -1 : 0);
  }
}

}  // namespace scalar

template <class To, class T>
To quantize(T x) {
  using Limits = std::numeric_limits<To>;
  // Adding this leaves no bits for a fraction.
  constexpr T kShift = T{1.5} / std::numeric_limits<T>::epsilon();
  const T bounded = std::isnan(x) ? T{0} : std::clamp<T>(x, Limits::lowest(), Limits::max());
  return static_cast<To>((bounded + kShift) - kShift);
}

/// A function of one operand, other than a conversion. The Sign of a zero or a NaN is itself.
template <ScalarFn Fn, class T>
auto apply(T x) {
  using enum ScalarFn;
  if constexpr (Fn == Neg) {
    return scalar::negated(x);
  } else if constexpr (Fn == Abs && std::is_floating_point_v<T>) {
    return std::fabs(x);
  } else if constexpr (Fn == Abs) {
    return scalar::is_negative(x) ? scalar::negated(x) : x;
  } else if constexpr (Fn == Sign) {
    return x > 0 ? T{1} : scalar::is_negative(x) ? static_cast<T>(-1) : x;
  } else if constexpr (Fn == IsNan) {
    return std::isnan(x);
  } else if constexpr (Fn == Not && std::is_same_v<T, bool>) {
    return !x;
  } else if constexpr (Fn == Not) {
    return static_cast<T>(~x);
  } else {
    return scalar::of_float<Fn>(x);
  }
}

/// A function of two operands. A right shift of a signed integer keeps its sign.
template <ScalarFn Fn, class T>
auto apply(T a, T b) {
  using enum ScalarFn;
  if constexpr (Fn == Equal) {
    return a == b;
  } else if constexpr (Fn == Less) {
    return a < b;
  } else if constexpr (Fn == LessEqual) {
    return a <= b;
  } else if constexpr (std::is_floating_point_v<T>) {
    return scalar::of_floats<Fn>(a, b);
  } else {
    return scalar::of_integers<Fn>(a, b);
  }
}

}  // namespace kiln::ir
