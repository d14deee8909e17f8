#pragma once

// Folds along rows and columns, and what is built on them: norm and softmax.

#include "cpu/simd/math.h"

namespace kiln::cpu::simd {
namespace {

/// The sum of `term(first, lanes)` over the vectors of `count` elements. Rounding errors do not grow with the
/// count, as sums of moderate length are carried on in double.
template <class Term>
HWY_INLINE double sum_terms(Index count, Term term) {
  constexpr Index kStretch = 128 * kLanes;
  double total = 0;
  for (Index first = 0; first < count;) {
    const Index end = smaller(first + kStretch, count);
    Vector even = zero();
    Vector odd = zero();
    for (; first + 2 * kLanes <= end; first += 2 * kLanes) {
      even += term(first, Whole{});
      odd += term(first + kLanes, Whole{});
    }
    for_each_vector(end - first, [&](Index c, auto lanes) KILN_INLINE_LAMBDA {
      even += lanes.padded(term(first + c, lanes), zero());
    });
    total += sum_of_lanes(even + odd);
    first = end;
  }
  return total;
}

double sum_of(const float* x, Index count) {
  return sum_terms(count, [&](Index c, auto lanes) KILN_INLINE_LAMBDA { return lanes.load(x + c); });
}

template <Fold Kind>
HWY_INLINE Vector identity() {
  return splat(Kind == Fold::Sum ? 0 : Kind == Fold::Max ? -kInfinity : kInfinity);
}

template <Fold Kind>
HWY_INLINE Vector combine(Vector so_far, Vector x) {
  return Kind == Fold::Sum ? so_far + x : Kind == Fold::Max ? maximum(x, so_far) : minimum(x, so_far);
}

template <Fold Kind>
float extreme_of(const float* x, Index count) {
  Vector best = identity<Kind>();
  for_each_vector(count, [&](Index c, auto lanes) KILN_INLINE_LAMBDA {
    best = combine<Kind>(best, lanes.padded(lanes.load(x + c), identity<Kind>()));
  });
  if (!hn::AllFalse(kFloats, hn::IsNaN(best))) return __builtin_nanf("");
  return hn::GetLane(Kind == Fold::Max ? hn::MaxOfLanes(kFloats, best) : hn::MinOfLanes(kFloats, best));
}

double fold_row(Fold fold, const float* x, Index count) {
  if (fold == Fold::Sum) return sum_of(x, count);
  return fold == Fold::Max ? extreme_of<Fold::Max>(x, count) : extreme_of<Fold::Min>(x, count);
}

template <Fold Kind>
void fold_columns_by(const float* x, Index stride, Index rows, Index columns, float* result) {
  for_each_vector(columns, [&](Index c, auto lanes) KILN_INLINE_LAMBDA {
    Vector so_far = identity<Kind>();
    for (Index r = 0; r < rows; ++r) so_far = combine<Kind>(so_far, lanes.load(x + r * stride + c));
    lanes.store(so_far, result + c);
  });
}

void fold_columns(Fold fold, const float* x, Index stride, Index rows, Index columns, float* result) {
  switch (fold) {
    case Fold::Sum: return fold_columns_by<Fold::Sum>(x, stride, rows, columns, result);
    case Fold::Max: return fold_columns_by<Fold::Max>(x, stride, rows, columns, result);
    case Fold::Min: return fold_columns_by<Fold::Min>(x, stride, rows, columns, result);
  }
}

void find_in_columns(Fold fold, const float* x, Index stride, Index rows, Index columns, float* found) {
  const Vector flip = splat(fold == Fold::Max ? 0.0F : -0.0F);
  for_each_vector(columns, [&](Index c, auto lanes) KILN_INLINE_LAMBDA {
    Vector best = identity<Fold::Max>();
    Vector best_row = zero();
    for (Index r = 0; r < rows; ++r) {
      const Vector value = hn::Xor(lanes.load(x + r * stride + c), flip);
      const auto stays = hn::Or(hn::Le(value, best), hn::IsNaN(best));
      best = hn::IfThenElse(stays, best, value);
      best_row = hn::IfThenElse(stays, best_row, splat(static_cast<float>(r)));
    }
    lanes.store(best_row, found + c);
  });
}

/// Sends `(x - shift) * factor + offset` to one row of a destination.
void finish_rescaled(const float* x, Index count, float shift, float factor, float offset,
                     const Destination& destination, Index row) {
  const Destination to = destination;
  for_each_vector(count, [&](Index c, auto lanes) KILN_INLINE_LAMBDA {
    finish_vector(hn::MulAdd(lanes.load(x + c) - splat(shift), splat(factor), splat(offset)), to, row, c,
                  lanes);
  });
}

void norm(const float* x, Index rows, Index columns, float epsilon, bool centred, const Destination& to) {
  const auto count = static_cast<double>(columns);
  for (Index r = 0; r < rows; ++r, x += columns) {
    const float mean = centred ? static_cast<float>(sum_of(x, columns) / count) : 0;
    const double squares = sum_terms(columns, [&](Index c, auto lanes) KILN_INLINE_LAMBDA {
      const Vector deviation = lanes.load(x + c) - splat(mean);
      return deviation * deviation;
    });
    finish_rescaled(x, columns, mean, static_cast<float>(1 / __builtin_sqrt(squares / count + epsilon)), 0,
                    to, r);
  }
}

/// Writes e^(x - largest) and gives its sum.
float exponentiate(const float* x, Index count, float largest, float* to) {
  return static_cast<float>(sum_terms(count, [&](Index c, auto lanes) KILN_INLINE_LAMBDA {
    const Vector e = exp_of_negative(lanes.load(x + c) - splat(largest));
    lanes.store(e, to + c);
    return e;
  }));
}

void softmax(const float* x, Index rows, Index columns, bool log, float* work, const Destination& to) {
  for (Index r = 0; r < rows; ++r, x += columns) {
    const float largest = extreme_of<Fold::Max>(x, columns);
    const float sum = exponentiate(x, columns, largest, work);
    if (log) {
      finish_rescaled(x, columns, largest, 1, -__builtin_logf(sum), to, r);
    } else {
      finish_rescaled(work, columns, 0, 1 / sum, 0, to, r);
    }
  }
}

}  // namespace
}  // namespace kiln::cpu::simd
