#pragma once

// The interpreter's float32 instructions.

#include "cpu/simd/copy.h"
#include "cpu/simd/math.h"
#include "cpu/simd/other_types.h"

namespace kiln::cpu::simd {
namespace {

/// These two give the vectors of a row, for loops that should not ask each time whether it repeats.
constexpr auto kDense = [](const float* row) KILN_INLINE_LAMBDA {
  return [row](Index column, auto lanes) KILN_INLINE_LAMBDA { return lanes.load(row + column); };
};
constexpr auto kRepeated = [](const float* element) KILN_INLINE_LAMBDA {
  return [value = splat(*element)](Index, auto) KILN_INLINE_LAMBDA { return value; };
};

/// That of a zero or a NaN is itself.
HWY_INLINE Vector sign(Vector x) {
  return hn::IfThenElse(hn::Gt(hn::Abs(x), zero()), hn::CopySignToAbs(splat(1), x), x);
}

template <ir::ScalarFn Fn>
HWY_INLINE auto apply(Vector a, Vector b) {
  using enum ir::ScalarFn;
  if constexpr (Fn == Neg) return hn::Neg(a);
  if constexpr (Fn == Abs) return hn::Abs(a);
  if constexpr (Fn == Sign) return sign(a);
  if constexpr (Fn == Floor) return hn::Floor(a);
  if constexpr (Fn == Ceil) return hn::Ceil(a);
  if constexpr (Fn == Round) return hn::Round(a);
  if constexpr (Fn == Sqrt) return hn::Sqrt(a);
  if constexpr (Fn == Exp) return exp(a);
  if constexpr (Fn == Expm1) return expm1(a);
  if constexpr (Fn == Log) return log(a);
  if constexpr (Fn == Log1p) return log1p(a);
  if constexpr (Fn == Sin) return sin(a);
  if constexpr (Fn == Cos) return cos(a);
  if constexpr (Fn == Atan) return atan(a);
  if constexpr (Fn == Tanh) return tanh(a);
  if constexpr (Fn == Erf) return erf(a);
  if constexpr (Fn == Sigmoid) return sigmoid(a);
  if constexpr (Fn == Gelu) return gelu(a);
  if constexpr (Fn == GeluTanh) return gelu_tanh(a);
  if constexpr (Fn == Add) return a + b;
  if constexpr (Fn == Sub) return a - b;
  if constexpr (Fn == Mul) return a * b;
  if constexpr (Fn == Div) return a / b;
  if constexpr (Fn == Min) return minimum(a, b);
  if constexpr (Fn == Max) return maximum(a, b);
  if constexpr (Fn == Equal) return hn::Eq(a, b);
  if constexpr (Fn == Less) return hn::Lt(a, b);
  if constexpr (Fn == LessEqual) return hn::Le(a, b);
}

template <ir::ScalarFn Fn, int Arity>
void arithmetic(const Block* arguments, const Block& result, Index rows, Index columns) {
  const Block first = arguments[0];
  const Block second = arguments[Arity - 1];
  const Block to = result;
  join_rows({first, second, to}, rows, columns);
  const auto fill = [&](auto read_first, auto read_second) KILN_INLINE_LAMBDA {
    for (Index r = 0; r < rows; ++r) {
      const auto a = read_first(row_of<float>(first, r));
      const auto b = read_second(row_of<float>(second, r));
      float* const row = row_of<float>(to, r);
      for_each_vector(columns, [&](Index c, auto lanes) KILN_INLINE_LAMBDA {
        lanes.store(apply<Fn>(a(c, lanes), b(c, lanes)), row + c);
      });
    }
  };
  // A result has one column if all its arguments repeat.
  if (Arity == 1 || first.column_stride == second.column_stride) {
    fill(kDense, kDense);
  } else if (first.column_stride == 0) {
    fill(kRepeated, kDense);
  } else {
    fill(kDense, kRepeated);
  }
}

constexpr hn::Rebind<std::uint8_t, Floats> kBools;

template <ir::ScalarFn Fn>
void compare(const Block* arguments, const Block& result, Index rows, Index columns) {
  join_rows({arguments[0], arguments[1], result}, rows, columns);
  for (Index r = 0; r < rows; ++r) {
    const Row a(arguments[0], r);
    const Row b(arguments[1], r);
    auto* const to = row_of<std::uint8_t>(result, r);
    for_each_vector(columns, [&](Index c, auto lanes) KILN_INLINE_LAMBDA {
      const auto holds = hn::RebindMask(kIntegers, apply<Fn>(a.at(c, lanes), b.at(c, lanes)));
      std::uint8_t bools[kLanes];
      hn::StoreU(hn::DemoteTo(kBools, hn::IfThenElseZero(holds, hn::Set(kIntegers, 1))), kBools, bools);
      __builtin_memcpy(to + c, bools, static_cast<std::size_t>(lanes.count));
    });
  }
}

void select(const Block* arguments, const Block& result, Index rows, Index columns) {
  join_rows({arguments[0], arguments[1], arguments[2], result}, rows, columns);
  for (Index r = 0; r < rows; ++r) {
    const auto* const condition = row_of<std::uint8_t>(arguments[0], r);
    float* const to = row_of<float>(result, r);
    if (arguments[0].column_stride == 0) {
      copy_row(Row(arguments[*condition != 0 ? 1 : 2], r), to, columns);
      continue;
    }
    const Row a(arguments[1], r);
    const Row b(arguments[2], r);
    for_each_vector(columns, [&](Index c, auto lanes) KILN_INLINE_LAMBDA {
      std::uint8_t bools[kLanes] = {};
      __builtin_memcpy(bools, condition + c, static_cast<std::size_t>(lanes.count));
      const auto holds = hn::Gt(hn::PromoteTo(kIntegers, hn::LoadU(kBools, bools)), hn::Zero(kIntegers));
      lanes.store(hn::IfThenElse(hn::RebindMask(kFloats, holds), a.at(c, lanes), b.at(c, lanes)), to + c);
    });
  }
}

BlockFunction float_function(ir::ScalarFn fn) {
  using enum ir::ScalarFn;
  switch (fn) {
    case Neg: return arithmetic<Neg, 1>;
    case Abs: return arithmetic<Abs, 1>;
    case Sign: return arithmetic<Sign, 1>;
#if HWY_TARGET != HWY_SSSE3  // Its stand-ins for the rounding instructions lose the sign of zero.
    case Floor: return arithmetic<Floor, 1>;
    case Ceil: return arithmetic<Ceil, 1>;
    case Round: return arithmetic<Round, 1>;
#endif
    case Sqrt: return arithmetic<Sqrt, 1>;
    case Exp: return arithmetic<Exp, 1>;
    case Expm1: return arithmetic<Expm1, 1>;
    case Log: return arithmetic<Log, 1>;
    case Log1p: return arithmetic<Log1p, 1>;
#if HWY_NATIVE_FMA
    case Sin: return arithmetic<Sin, 1>;
    case Cos: return arithmetic<Cos, 1>;
#endif
    case Atan: return arithmetic<Atan, 1>;
    case Tanh: return arithmetic<Tanh, 1>;
    case Erf: return arithmetic<Erf, 1>;
    case Sigmoid: return arithmetic<Sigmoid, 1>;
    case Gelu: return arithmetic<Gelu, 1>;
    case GeluTanh: return arithmetic<GeluTanh, 1>;
    case Add: return arithmetic<Add, 2>;
    case Sub: return arithmetic<Sub, 2>;
    case Mul: return arithmetic<Mul, 2>;
    case Div: return arithmetic<Div, 2>;
    case Min: return arithmetic<Min, 2>;
    case Max: return arithmetic<Max, 2>;
    case Equal: return compare<Equal>;
    case Less: return compare<Less>;
    case LessEqual: return compare<LessEqual>;
    case Select: return select;
    default: return nullptr;
  }
}

BlockFunction function(ir::ScalarFn fn, DataType operands) {
  switch (operands) {
    case DataType::Float32: return float_function(fn);
    case DataType::Int32: return signed_function<std::int32_t>(fn);
    case DataType::Int64: return signed_function<std::int64_t>(fn);
    case DataType::Bool: return bool_function(fn);
    default: return nullptr;
  }
}

void finish(const float* x, Index stride, Index rows, Index columns, const Destination& destination) {
  const Destination to = destination;
  for (Index r = 0; r < rows; ++r) {
    for_each_vector(columns, [&](Index c, auto lanes) KILN_INLINE_LAMBDA {
      finish_vector(lanes.load(x + r * stride + c), to, r, c, lanes);
    });
  }
}

}  // namespace
}  // namespace kiln::cpu::simd
