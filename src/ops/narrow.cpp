#include "ops/narrow.h"

#include <algorithm>
#include <cmath>
#include <numbers>

#include "support/element.h"

namespace kiln::ops {
namespace {

using NarrowKind = NarrowType::Kind;

constexpr double kNan = std::numeric_limits<double>::quiet_NaN();

bool is_float8(const NarrowType& type) { return type.name == "float8e4m3fn"; }

int sign_bit(const NarrowType& type) { return type.code_count() / 2; }

int highest_code(const NarrowType& type) {
  switch (type.kind) {
    case NarrowKind::Unsigned: return type.code_count() - 1;
    case NarrowKind::PowerOfTwo: return type.code_count() - 2;
    case NarrowKind::WithNan: return sign_bit(type) - 2;
    case NarrowKind::WithInfinities: return sign_bit(type) - 1 - (1 << type.mantissa_bits);
    default: return sign_bit(type) - 1;
  }
}

// `entry(index)` for int32 indices below `count`.
template <class Entry>
Expr looked_up(Expr indices, int count, DataType type, const Entry& entry) {
  std::vector<double> entries(count);
  for (int index = 0; index < count; ++index) entries[index] = entry(index);
  const Tensor table = Tensor::copy_of(DataType::Float64, {count}, entries).converted(type);
  return take(indices.emitter().constant(table), indices, 0);
}

Expr binary_logarithm(Expr x) { return map(Fn::Log, x) * std::numbers::log2e; }

// Integers wrap. ONNX leaves a float beyond the range undefined, and its reference gives 0.
Expr integer_codes(Expr x, const NarrowType& type) {
  if (is_float(x.type())) x = select(less(type.lowest() - 1, x) & less(x, type.highest() + 1), x, 0);
  return map(Fn::And, cast(x, DataType::Int32), type.code_count() - 1);
}

Expr power_of_two_codes(Expr x, const NarrowType& type, const Narrowing& narrowing) {
  using enum Narrowing::Rounding;
  // The least value is subnormal in float32.
  const Expr magnitude = map(Fn::Abs, cast(x, DataType::Float64));
  const Expr bounded = clamp(magnitude, type.lowest(), type.highest());
  const Expr near = cast(map(Fn::Round, binary_logarithm(bounded)), DataType::Int32) + type.exponent_bias;
  const Expr power =
      looked_up(near, type.code_count(), DataType::Float64, [&](int code) { return type.value_of(code); });
  const Expr is_off = narrowing.rounding == Up
                          ? less(power, bounded)
                          : less(bounded, scaled(power, narrowing.rounding == Down ? 1 : 0.75));
  const Expr code = select(is_off, near + (narrowing.rounding == Up ? 1 : -1), near);
  const Expr is_nan = narrowing.saturates ? map(Fn::IsNan, magnitude) : ~equal(bounded, magnitude);
  return select(is_nan, type.code_count() - 1, code);
}

// The code of the nearest magnitude, which is above the highest code if that is out of range.
Expr magnitude_codes(Expr magnitude, const NarrowType& type) {
  const int least_exponent = 1 - type.exponent_bias;
  const Expr bounded = minimum(magnitude, 2 * type.highest());
  // Next to a power of two the logarithm may pick either binade, and both give that power's code.
  const Expr exponent = maximum(map(Fn::Floor, binary_logarithm(bounded)), least_exponent);
  const Expr binade = cast(exponent, DataType::Int32) - least_exponent;
  const Expr steps_in_one =
      looked_up(binade, (sign_bit(type) >> type.mantissa_bits) + 1, bounded.type(),
                [&](int index) { return std::ldexp(1.0, type.mantissa_bits - least_exponent - index); });
  return binade * (1 << type.mantissa_bits) + cast(map(Fn::Round, bounded * steps_in_one), DataType::Int32);
}

Expr float_codes(Expr x, const NarrowType& type, const Narrowing& narrowing) {
  if (x.type() != DataType::Float64) x = cast(x, DataType::Float32);
  const Expr magnitude = map(Fn::Abs, x);
  // The code after the highest is an infinity or NaN, where the type has either.
  const bool saturates = narrowing.saturates || type.kind == NarrowKind::Finite;
  const Expr code = minimum(magnitude_codes(magnitude, type), highest_code(type) + (saturates ? 0 : 1));
  const Expr negated = map(Fn::Or, code, sign_bit(type));
  Expr is_nan = map(Fn::IsNan, x);
  if (type.kind == NarrowKind::WithoutSignedZero) {
    if (!narrowing.saturates_infinity) is_nan = is_nan | equal(magnitude, kInfinity);
    return select(is_nan, sign_bit(type), select(less(x, 0) & less(0, code), negated, code));
  }
  const Expr is_negative = less(x, 0) | less(1 / x, 0);
  return select(is_nan, type.kind == NarrowKind::Finite ? sign_bit(type) : sign_bit(type) - 1,
                select(is_negative, negated, code));
}

}  // namespace

double NarrowType::highest() const { return value_of(highest_code(*this)); }

double NarrowType::lowest() const {
  if (kind == Kind::Signed) return -sign_bit(*this);
  return kind == Kind::Unsigned || kind == Kind::PowerOfTwo ? value_of(0) : -highest();
}

double NarrowType::value_of(int code) const {
  if (kind == Kind::Unsigned) return code;
  if (kind == Kind::PowerOfTwo)
    return code > highest_code(*this) ? kNan : std::ldexp(1.0, code - exponent_bias);
  const int sign = sign_bit(*this);
  if (kind == Kind::Signed) return code < sign ? code : code - code_count();
  if (kind == Kind::WithoutSignedZero && code == sign) return kNan;
  if (code >= sign) return -value_of(code - sign);
  if (code > highest_code(*this))
    return kind == Kind::WithInfinities && code == highest_code(*this) + 1 ? kInfinity : kNan;
  const int exponent = std::max(code >> mantissa_bits, 1);
  return std::ldexp(code - ((exponent - 1) << mantissa_bits), exponent - exponent_bias - mantissa_bits);
}

const NarrowType* find_narrow_type(std::string_view name) {
  using enum NarrowKind;
  static constexpr NarrowType kTypes[] = {
      {"float8e4m3fn", 8, WithNan, 3, 7},
      {"float8e4m3fnuz", 8, WithoutSignedZero, 3, 8},
      {"float8e5m2", 8, WithInfinities, 2, 15},
      {"float8e5m2fnuz", 8, WithoutSignedZero, 2, 16},
      {"float8e8m0", 8, PowerOfTwo, 0, 127},
      {"float4e2m1", 4, Finite, 1, 1},
      {"uint4", 4, Unsigned},
      {"int4", 4, Signed},
      {"uint2", 2, Unsigned},
      {"int2", 2, Signed},
  };
  const auto* found = std::ranges::find(kTypes, name, &NarrowType::name);
  return found != std::end(kTypes) ? found : nullptr;
}

Expr encoded(Expr x, const NarrowType& type, const Narrowing& narrowing) {
  if (is_float8(type) && narrowing.saturates && compute_type(x.type()) == DataType::Float32)
    return x.emitter().add(ir::Map{Fn::EncodeFloat8, DataType::UInt8}, {x});
  const Expr codes = type.is_integer()                     ? integer_codes(x, type)
                     : type.kind == NarrowKind::PowerOfTwo ? power_of_two_codes(x, type, narrowing)
                                                           : float_codes(x, type, narrowing);
  return cast(codes, DataType::UInt8);
}

Expr decoded(Expr codes, const NarrowType& type) {
  if (is_float8(type)) return map(Fn::DecodeFloat8, codes);
  if (type.bits < 8) codes = map(Fn::And, codes, type.code_count() - 1);
  if (type.kind == NarrowKind::Unsigned) return cast(codes, DataType::Int8);
  if (type.kind == NarrowKind::Signed)
    return map(Fn::Xor, cast(codes, DataType::Int8), sign_bit(type)) - sign_bit(type);
  return looked_up(cast(codes, DataType::Int32), type.code_count(), DataType::Float32,
                   [&](int code) { return type.value_of(code); });
}

}  // namespace kiln::ops
