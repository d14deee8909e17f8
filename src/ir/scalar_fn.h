#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string_view>

namespace kiln::ir {

/// A function of scalars. Operands share one type, which is the result's too, except where noted. Integer
/// arithmetic wraps, and no function traps. ir/scalar_eval.h gives each one's exact meaning.
enum class ScalarFn : std::uint8_t {
  // One operand of any type. The result has the target type; see kiln::convert.
  Cast,
  // One float, to int8 or uint8: the nearest value of that type, ties to even. NaN gives 0.
  Quantize,
  // One float to the uint8 that holds its bits as a Float8, and such a uint8 to float32.
  EncodeFloat8,
  DecodeFloat8,
  // One number.
  Neg,
  Abs,
  Sign,
  // One float.
  Floor,
  Ceil,
  Round,  // Ties to even.
  Sqrt,
  Exp,
  Expm1,
  Log,
  Log1p,
  Sin,
  Cos,
  Tan,
  Asin,
  Acos,
  Atan,
  Sinh,
  Cosh,
  Tanh,
  Asinh,
  Acosh,
  Atanh,
  Erf,
  Sigmoid,
  Gelu,      // x/2 * (1 + erf(x / sqrt(2)))
  GeluTanh,  // x/2 * (1 + tanh(sqrt(2/pi) * (x + 0.044715 x^3)))
  // One float; the result is bool.
  IsNan,
  // One integer (bitwise) or bool (logical).
  Not,
  // Two numbers.
  Add,
  Sub,
  Mul,
  Div,  // Integers truncate, and give 0 for a zero divisor.
  Rem,  // Has the sign of the dividend, like fmod; 0 for a zero integer divisor.
  Pow,  // For integers, a negative exponent gives the truncated result.
  // Two numbers or bools. A NaN operand gives NaN.
  Min,
  Max,
  // Two integers (bitwise) or bools (logical).
  And,
  Or,
  Xor,
  // Two integers. A negative count, or one of the type's width or more, shifts every bit out.
  ShiftLeft,
  ShiftRight,
  // Two of any type; the result is bool.
  Equal,
  Less,
  LessEqual,
  // A bool, then the values for true and for false.
  Select,
};

inline constexpr std::size_t kScalarFnCount = static_cast<std::size_t>(ScalarFn::Select) + 1;

/// Whether the result has a type of its own, which is given with the function.
constexpr bool is_conversion(ScalarFn fn) { return fn < ScalarFn::Neg; }

/// Whether the result is bool, whatever the operands are.
constexpr bool is_predicate(ScalarFn fn) {
  return fn == ScalarFn::IsNan || fn == ScalarFn::Equal || fn == ScalarFn::Less || fn == ScalarFn::LessEqual;
}

constexpr int arity(ScalarFn fn) { return fn < ScalarFn::Add ? 1 : fn < ScalarFn::Select ? 2 : 3; }

/// Lower case with underscores: "less_equal".
std::string_view to_string(ScalarFn fn);
std::optional<ScalarFn> parse_scalar_fn(std::string_view name);

}  // namespace kiln::ir
