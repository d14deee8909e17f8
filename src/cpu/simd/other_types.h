#pragma once

// The interpreter's instructions on indices and bools. Highway lacks several of these for 64 bits, so
// they are plain loops that the compiler vectorises.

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

}  // namespace
}  // namespace kiln::cpu::simd
