#pragma once

// The interpreter's instructions on indices and bools, and its casts. Highway lacks several of these for 64
// bits, so they are plain loops that the compiler vectorises.

#include "cpu/simd/bytes.h"
#include "cpu/simd/copy.h"

namespace kiln::cpu::simd {
namespace {

using Bool = std::uint8_t;

/// Calls `action` with a function from a column to the row's element there.
template <class T, class Action>
HWY_INLINE void with_row(const Block& block, Index row, Action action) {
  const T* const first = row_of<T>(block, row);
  if (block.column_stride == 0) return action([value = *first](Index) KILN_INLINE_LAMBDA { return value; });
  action([first](Index column) KILN_INLINE_LAMBDA { return first[column]; });
}

template <class T, class Element>
HWY_INLINE void fill_row(const Block& block, Index row, Index columns, Element element) {
  T* const to = row_of<T>(block, row);
#pragma omp simd
  for (Index c = 0; c < columns; ++c) to[c] = element(c);
}

template <class From, class To, To (*Function)(From)>
void unary(const Block* arguments, const Block& result, Index rows, Index columns) {
  join_rows({arguments[0], result}, rows, columns);
  for (Index r = 0; r < rows; ++r) {
    const From* const x = row_of<From>(arguments[0], r);
    fill_row<To>(result, r, columns, [x](Index c) KILN_INLINE_LAMBDA { return Function(x[c]); });
  }
}

template <ir::ScalarFn Fn, class T>
HWY_INLINE auto apply_to_integers(T a, T b) {
  using enum ir::ScalarFn;
  // Arithmetic wraps.
  using Bits = hwy::MakeUnsigned<T>;
  if constexpr (Fn == Add) return static_cast<T>(static_cast<Bits>(a) + static_cast<Bits>(b));
  if constexpr (Fn == Sub) return static_cast<T>(static_cast<Bits>(a) - static_cast<Bits>(b));
  if constexpr (Fn == Mul) return static_cast<T>(static_cast<Bits>(a) * static_cast<Bits>(b));
  if constexpr (Fn == Min) return a < b ? a : b;
  if constexpr (Fn == Max) return a > b ? a : b;
  if constexpr (Fn == And) return static_cast<T>(a & b);
  if constexpr (Fn == Or) return static_cast<T>(a | b);
  if constexpr (Fn == Equal) return static_cast<Bool>(a == b);
  if constexpr (Fn == Less) return static_cast<Bool>(a < b);
  if constexpr (Fn == LessEqual) return static_cast<Bool>(a <= b);
}

template <ir::ScalarFn Fn, class T>
void binary(const Block* arguments, const Block& result, Index rows, Index columns) {
  using Result = decltype(apply_to_integers<Fn>(T{}, T{}));
  join_rows({arguments[0], arguments[1], result}, rows, columns);
  for (Index r = 0; r < rows; ++r) {
    with_row<T>(arguments[0], r, [&](auto a) KILN_INLINE_LAMBDA {
      with_row<T>(arguments[1], r, [&](auto b) KILN_INLINE_LAMBDA {
        fill_row<Result>(result, r, columns,
                         [=](Index c) KILN_INLINE_LAMBDA { return apply_to_integers<Fn>(a(c), b(c)); });
      });
    });
  }
}

template <class T>
void select_integers(const Block* arguments, const Block& result, Index rows, Index columns) {
  join_rows({arguments[0], arguments[1], arguments[2], result}, rows, columns);
  for (Index r = 0; r < rows; ++r) {
    with_row<Bool>(arguments[0], r, [&](auto holds) KILN_INLINE_LAMBDA {
      with_row<T>(arguments[1], r, [&](auto a) KILN_INLINE_LAMBDA {
        with_row<T>(arguments[2], r, [&](auto b) KILN_INLINE_LAMBDA {
          // A mask, as a branch would be unpredictable where this is not vectorised.
          fill_row<T>(result, r, columns, [=](Index c) KILN_INLINE_LAMBDA {
            const T mask = holds(c) != 0 ? T{-1} : T{0};
            return (a(c) & mask) | (b(c) & ~mask);
          });
        });
      });
    });
  }
}

template <class T>
BlockFunction signed_function(ir::ScalarFn fn) {
  using enum ir::ScalarFn;
  switch (fn) {
    case Add: return binary<Add, T>;
    case Sub: return binary<Sub, T>;
    case Mul: return binary<Mul, T>;
    case Min: return binary<Min, T>;
    case Max: return binary<Max, T>;
    case Equal: return binary<Equal, T>;
    case Less: return binary<Less, T>;
    case LessEqual: return binary<LessEqual, T>;
    case Select: return select_integers<T>;
    default: return nullptr;
  }
}

HWY_INLINE Bool negation(Bool x) { return static_cast<Bool>(x == 0); }

BlockFunction bool_function(ir::ScalarFn fn) {
  using enum ir::ScalarFn;
  switch (fn) {
    case Not: return unary<Bool, Bool, negation>;
    case And: return binary<And, Bool>;
    case Or: return binary<Or, Bool>;
    default: return nullptr;
  }
}

template <class From, class To>
HWY_INLINE To plainly_cast(From x) {
  return static_cast<To>(x);
}

/// Saturates at 64 bits, with a NaN as 0, and then wraps.
template <class To>
HWY_INLINE To truncated(float x) {
  constexpr float kBeyond = 0x1p63F;
  const bool fits = __builtin_fabsf(x) < kBeyond;
  const auto whole = static_cast<std::int64_t>(fits ? x : 0.0F);
  return static_cast<To>(x >= kBeyond ? INT64_MAX : x <= -kBeyond ? INT64_MIN : whole);
}

/// Vectors convert to 32 bits, which mostly suffices.
template <class To>
void truncate(const Block* arguments, const Block& result, Index rows, Index columns) {
  join_rows({arguments[0], result}, rows, columns);
  for (Index r = 0; r < rows; ++r) {
    const float* const x = row_of<float>(arguments[0], r);
    int misfits = 0;
#pragma omp simd reduction(+ : misfits)
    for (Index c = 0; c < columns; ++c) misfits += __builtin_fabsf(x[c]) < 0x1p31F ? 0 : 1;
    if (misfits > 0) {
      fill_row<To>(result, r, columns, [x](Index c) KILN_INLINE_LAMBDA { return truncated<To>(x[c]); });
    } else {
      fill_row<To>(result, r, columns, [x](Index c) KILN_INLINE_LAMBDA {
        return static_cast<To>(static_cast<std::int32_t>(x[c]));
      });
    }
  }
}

#ifdef __F16C__
template <class From, class To>
void cast_halves(const Block* arguments, const Block& result, Index rows, Index columns) {
  constexpr Index kStep = 8;
  const auto cast = [](const From* from, To* to, Index count) KILN_INLINE_LAMBDA {
    __m128i halves = {};
    __m256 floats = {};
    constexpr bool kWidens = sizeof(From) < sizeof(To);
    __builtin_memcpy(kWidens ? static_cast<void*>(&halves) : &floats, from, count * sizeof(From));
    if constexpr (kWidens) floats = _mm256_cvtph_ps(halves);
    if constexpr (!kWidens) halves = _mm256_cvtps_ph(floats, _MM_FROUND_TO_NEAREST_INT);
    __builtin_memcpy(to, kWidens ? static_cast<void*>(&floats) : &halves, count * sizeof(To));
  };
  join_rows({arguments[0], result}, rows, columns);
  for (Index r = 0; r < rows; ++r) {
    const From* const from = row_of<From>(arguments[0], r);
    To* const to = row_of<To>(result, r);
    Index c = 0;
    for (; c + kStep <= columns; c += kStep) cast(from + c, to + c, kStep);
    if (c < columns) cast(from + c, to + c, columns - c);
  }
}
#endif

BlockFunction cast_to_float32(DataType from) {
  switch (from) {
#ifdef __F16C__
    case DataType::Float16: return cast_halves<std::uint16_t, float>;
#endif
    case DataType::Int8: return widen_block<std::int8_t>;
    case DataType::UInt8:
    case DataType::Bool: return widen_block<std::uint8_t>;
    case DataType::Int32: return unary<std::int32_t, float, plainly_cast>;
    case DataType::Int64: return unary<std::int64_t, float, plainly_cast>;
    case DataType::Float64: return unary<double, float, plainly_cast>;
    default: return nullptr;
  }
}

BlockFunction cast_from_float32(DataType to) {
  switch (to) {
#ifdef __F16C__
    case DataType::Float16: return cast_halves<float, std::uint16_t>;
#endif
    case DataType::UInt8: return truncate<std::uint8_t>;
    case DataType::Int32: return truncate<std::int32_t>;
    case DataType::Int64: return truncate<std::int64_t>;
    default: return nullptr;
  }
}

BlockFunction cast(DataType from, DataType to) {
  if (to == DataType::Float32) return cast_to_float32(from);
  if (from == DataType::Float32) return cast_from_float32(to);
  const bool widens_index = from == DataType::Int32 && to == DataType::Int64;
  return widens_index ? unary<std::int32_t, std::int64_t, plainly_cast> : nullptr;
}

}  // namespace
}  // namespace kiln::cpu::simd
