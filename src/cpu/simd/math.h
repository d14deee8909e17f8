#pragma once

// Transcendental functions. The polynomials are mostly minimax fits, with the highest power first. Each
// function keeps a NaN, and has a relative error under 1e-6; the GELUs may be off by another 1e-7.

#include <cmath>

#include "cpu/simd/vector.h"

namespace kiln::cpu::simd {
namespace {

template <class... Rest>
HWY_INLINE Vector polynomial(Vector x, float highest, Rest... rest) {
  Vector sum = splat(highest);
  ((sum = hn::MulAdd(sum, x, splat(rest))), ...);
  return sum;
}

constexpr int kFractionBits = 23;

/// e^x as `fraction * 2^exponent`, for an x of moderate size.
struct SplitExponential {
  Vector fraction;
  hn::Vec<Integers> exponent;
};

HWY_INLINE SplitExponential split_exponential(Vector x) {
  // Adding this rounds to an integer, and leaves it in the low bits.
  const Vector shifter = splat(0x1.8p23F);
  const Vector shifted = hn::MulAdd(x, splat(1.44269504F), shifter);
  const Vector n = shifted - shifter;
  // ln 2 in two parts, the first so short that its product with n is exact.
  const Vector r = hn::NegMulAdd(n, splat(1.42860682e-6F), hn::NegMulAdd(n, splat(0.693145751953125F), x));
  return {polynomial(r, 0.00829031265F, 0.0418979303F, 0.166676362F, 0.499991495F, 0.999999707F, 1.0F),
          hn::BitCast(kIntegers, shifted) - hn::BitCast(kIntegers, shifter)};
}

HWY_INLINE Vector power_of_two(hn::Vec<Integers> exponent) {
  return hn::BitCast(kFloats, hn::ShiftLeft<kFractionBits>(exponent + hn::Set(kIntegers, 127)));
}

HWY_INLINE Vector exp(Vector x) {
  const auto [fraction, exponent] = split_exponential(at_most(at_least(x, splat(-105)), splat(89)));
  // Two factors reach both infinity and the subnormal numbers.
  const auto half = hn::ShiftRight<1>(exponent);
  return fraction * power_of_two(half) * power_of_two(exponent - half);
}

/// For x <= 0. Gives zero where the result would be subnormal.
HWY_INLINE Vector exp_of_negative(Vector x) {
  const Vector lowest = splat(-87);
  const auto [fraction, exponent] = split_exponential(at_least(x, lowest));
  return hn::IfThenZeroElse(hn::Lt(x, lowest), fraction * power_of_two(exponent));
}

HWY_INLINE Vector expm1(Vector x) {
  const Vector near =
      x * polynomial(x, 0.00138436524F, 0.0083741556F, 0.0416680021F, 0.166664313F, 0.499999942F, 1.0F);
  return hn::IfThenElse(hn::Lt(hn::Abs(x), splat(0.346F)), near, exp(x) - splat(1));
}

HWY_INLINE Vector log(Vector x) {
  const auto is_subnormal = hn::Lt(x, splat(0x1p-126F));
  const auto bits = hn::BitCast(kIntegers, hn::IfThenElse(is_subnormal, x * splat(0x1p24F), x));
  // x = m * 2^exponent, with m between sqrt(1/2) and sqrt(2); and ln m = 2 atanh((m - 1) / (m + 1)).
  const auto exponent = hn::ShiftRight<kFractionBits>(bits - hn::BitCast(kIntegers, splat(0.707106781F)));
  const Vector m = hn::BitCast(kFloats, bits - hn::ShiftLeft<kFractionBits>(exponent));
  const Vector s = (m - splat(1)) / (m + splat(1));
  const Vector twos = hn::ConvertTo(kFloats, exponent) - hn::IfThenElseZero(is_subnormal, splat(24));
  const Vector finite = hn::MulAdd(twos, splat(0.693147181F),
                                   s * polynomial(s * s, 0.299295056F, 0.399746465F, 0.666668173F, 2.0F));
  const Vector of_others = hn::IfThenElse(hn::Eq(x, zero()), splat(-kInfinity), splat(__builtin_nanf("")));
  return hn::IfThenElse(hn::Gt(x, zero()), hn::IfThenElse(hn::Lt(x, splat(kInfinity)), finite, x), of_others);
}

HWY_INLINE Vector log1p(Vector x) {
  // The quotient makes up for the bits of x that the sum has lost.
  const Vector sum = splat(1) + x;
  const Vector kept = sum - splat(1);
  const Vector correction = hn::IfThenElse(hn::Eq(kept, x), splat(1), x / kept);
  return hn::IfThenElse(hn::Eq(kept, zero()), x, log(sum) * correction);
}

HWY_NOINLINE Vector lane_by_lane(float (*function)(float), Vector x) {
  float lanes[kLanes];
  store(x, lanes);
  for (float& lane : lanes) lane = function(lane);
  return load(lanes);
}

/// Needs a fused multiply-add, without which taking away the whole quarter turns would round.
template <bool IsCosine>
HWY_INLINE Vector sinusoid(Vector x) {
  const auto is_large = hn::Gt(hn::Abs(x), splat(0x1p16F));
  const Vector shifter = splat(0x1.8p23F);
  const Vector shifted = hn::MulAdd(x, splat(0.636619772F), shifter);
  const Vector turns = shifted - shifter;
  Vector r = x;
  constexpr float kPartsOfHalfPi[] = {0x1.921fb6p0F, -0x1.777a5cp-25F, -0x1.ee59dap-50F};
  KILN_UNROLL for (const float part : kPartsOfHalfPi) r = hn::NegMulAdd(turns, splat(part), r);
  // Taylor's series suffice up to an eighth of a turn.
  const Vector sine = r * polynomial(r * r, 1.0F / 362880, -1.0F / 5040, 1.0F / 120, -1.0F / 6, 1.0F);
  const Vector cosine = polynomial(r * r, 1.0F / 40320, -1.0F / 720, 1.0F / 24, -0.5F, 1.0F);
  const auto quadrant = hn::BitCast(kIntegers, shifted) + hn::Set(kIntegers, IsCosine ? 1 : 0);
  const auto is_odd = hn::RebindMask(kFloats, hn::TestBit(quadrant, hn::Set(kIntegers, 1)));
  const Vector flip = hn::And(hn::BitCast(kFloats, hn::ShiftLeft<30>(quadrant)), splat(-0.0F));
  Vector result = hn::Xor(hn::IfThenElse(is_odd, cosine, sine), flip);
  if constexpr (!IsCosine) result = hn::IfThenElse(hn::Eq(x, zero()), x, result);
  if (hn::AllFalse(kFloats, is_large)) return result;
  return hn::IfThenElse(is_large, lane_by_lane(IsCosine ? ::cosf : ::sinf, x), result);
}

HWY_INLINE Vector sin(Vector x) { return sinusoid<false>(x); }
HWY_INLINE Vector cos(Vector x) { return sinusoid<true>(x); }

HWY_INLINE Vector atan(Vector x) {
  const Vector size = hn::Abs(x);
  const auto is_steep = hn::Gt(size, splat(1));
  const Vector t = hn::IfThenElse(is_steep, splat(1) / size, size);
  const Vector angle = t * polynomial(t * t, -0.00482252772F, 0.0247340423F, -0.0602031038F, 0.0996847148F,
                                      -0.140413273F, 0.19974214F, -0.333323916F, 1.0F);
  return hn::CopySignToAbs(hn::IfThenElse(is_steep, splat(1.57079633F) - angle, angle), x);
}

HWY_INLINE Vector sigmoid(Vector x) {
  const Vector e = exp_of_negative(hn::Neg(hn::Abs(x)));
  return hn::IfThenElse(hn::Lt(x, zero()), e, splat(1)) / (splat(1) + e);
}

HWY_INLINE Vector tanh(Vector x) {
  const Vector magnitude = hn::Abs(x);
  const Vector e = exp_of_negative(splat(-2) * magnitude);
  const Vector far = hn::CopySignToAbs((splat(1) - e) / (splat(1) + e), x);
  const Vector near = x * polynomial(x * x, -0.00586321597F, 0.0207635848F, -0.0537718462F, 0.133317294F,
                                     -0.333332851F, 1.0F);
  return hn::IfThenElse(hn::Lt(magnitude, splat(0.6F)), near, far);
}

/// The probability that a standard normal variable exceeds x >= 0. Its logarithm is fitted up to 6, and the
/// polynomial keeps falling from there.
HWY_INLINE Vector normal_tail(Vector x) {
  return exp_of_negative(polynomial(x, -4.04192851e-07F, 7.0358506e-06F, -2.50518957e-05F, -0.000364648942F,
                                    0.0052712811F, -0.0366620181F, -0.318203332F, -0.797897683F,
                                    -0.693146917F));
}

HWY_INLINE Vector erf(Vector x) {
  const Vector magnitude = hn::Abs(x);
  const Vector tail = normal_tail(magnitude * splat(1.41421356F));
  const Vector far = hn::CopySign(hn::NegMulAdd(splat(2), tail, splat(1)), x);
  const Vector near = x * polynomial(x * x, 7.88911955e-05F, -0.000802084129F, 0.00518953534F, -0.0268544446F,
                                     0.112836002F, -0.376126271F, 1.12837917F);
  return hn::IfThenElse(hn::Lt(magnitude, splat(1)), near, far);
}

HWY_INLINE Vector gelu(Vector x) {
  const Vector tail = normal_tail(hn::Abs(x));
  return x * hn::IfThenElse(hn::Lt(x, zero()), tail, splat(1) - tail);
}

HWY_INLINE Vector gelu_tanh(Vector x) {
  constexpr float kTwiceSqrtTwoOverPi = 1.59576912F;
  return x * sigmoid(x * polynomial(x * x, kTwiceSqrtTwoOverPi * 0.044715F, kTwiceSqrtTwoOverPi));
}

}  // namespace
}  // namespace kiln::cpu::simd
