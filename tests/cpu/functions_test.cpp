// The vector forms of scalar functions, against the same functions in double.

#include <gtest/gtest.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>
#include <numbers>

#include "cpu/machine.h"
#include "ir/scalar_eval.h"
#include "kiln/tensor.h"

namespace kiln::cpu::test {
namespace {

using ir::ScalarFn;
using Limits = std::numeric_limits<float>;

const std::vector<float> kSpecial = {0.0F,
                                     -0.0F,
                                     Limits::denorm_min(),
                                     -Limits::min(),
                                     0.5F,
                                     -1.5F,
                                     2.5F,
                                     Limits::max(),
                                     -Limits::max(),
                                     Limits::infinity(),
                                     -Limits::infinity(),
                                     Limits::quiet_NaN()};

std::vector<float> sweep() {
  std::vector<float> values = kSpecial;
  for (int step = -20000; step <= 20000; ++step) values.push_back(static_cast<float>(step) * 0.000523F);
  for (int step = -1200; step <= 1200; ++step) values.push_back(static_cast<float>(step) * 0.0937F);
  for (int power = -126; power <= 127; ++power) {
    values.insert(values.end(), {std::ldexp(1.3F, power), std::ldexp(-1.7F, power)});
  }
  return values;
}

template <class Result>
std::vector<Result> vector_results(simd::BlockFunction function, std::vector<float> a, std::vector<float> b) {
  std::vector<Result> results(a.size());
  const std::array<Block, 2> arguments = {{{a.data(), 0, 1}, {b.data(), 0, 1}}};
  function(arguments.data(), {results.data(), 0, 1}, 1, std::ssize(a));
  return results;
}

template <class Result>
std::vector<Result> exact_results(ScalarFn fn, const std::vector<float>& a, const std::vector<float>& b) {
  const std::vector<double> wide_a(a.begin(), a.end());
  const std::vector<double> wide_b(b.begin(), b.end());
  const std::array<const void*, 2> arguments = {wide_a.data(), wide_b.data()};
  std::vector<Result> results(a.size());
  ir::scalar_loop(fn, DataType::Float64)(results.data(), arguments.data(), std::ssize(a));
  return results;
}

void expect_close(ScalarFn fn, const std::vector<float>& a, const std::vector<float>& b, double relative,
                  double absolute) {
  const std::vector<double> exact = exact_results<double>(fn, a, b);
  for (const InstructionSet& set : usable_instruction_sets()) {
    const simd::BlockFunction function = set.kernels->function(fn, DataType::Float32);
    if (function == nullptr) continue;
    const std::vector<float> actual = vector_results<float>(function, a, b);
    for (std::size_t i = 0; i < a.size(); ++i) {
      const auto expected = static_cast<float>(exact[i]);
      const bool is_close = std::isfinite(expected)
                                ? std::abs(actual[i] - expected) <= absolute + relative * std::abs(expected)
                                : actual[i] == expected || (std::isnan(actual[i]) && std::isnan(expected));
      ASSERT_TRUE(is_close) << to_string(fn) << " of " << a[i] << " and " << b[i] << " in " << set.name
                            << " is " << actual[i] << ", which is off by " << actual[i] - expected;
    }
  }
}

TEST(Functions, ExactOnesAreExact) {
  using enum ScalarFn;
  for (const ScalarFn fn : {Neg, Abs, Sign, Floor, Ceil, Round, Sqrt})
    expect_close(fn, sweep(), sweep(), 0, 0);
}

TEST(Functions, TranscendentalOnesAreWithinAMillionth) {
  using enum ScalarFn;
  expect_close(Exp, sweep(), sweep(), 1e-6, Limits::denorm_min());
  for (const ScalarFn fn : {Expm1, Log, Log1p, Sin, Cos, Atan, Tanh, Erf, Sigmoid})
    expect_close(fn, sweep(), sweep(), 1e-6, 2 * Limits::min());
  for (const ScalarFn fn : {Gelu, GeluTanh}) expect_close(fn, sweep(), sweep(), 1e-6, 1e-7);
}

TEST(Functions, SinusoidsKeepTheirPrecisionNearEveryZero) {
  std::vector<float> x;
  for (int turn = 1; turn < 50000; ++turn) x.push_back(static_cast<float>(turn * std::numbers::pi / 2));
  for (const ScalarFn fn : {ScalarFn::Sin, ScalarFn::Cos}) expect_close(fn, x, x, 1e-6, 0);
}

/// The values at which conversions and integers go wrong, and enough others to fill many vectors.
Tensor edge_values(DataType type, int rotation) {
  std::vector<double> values = {0,      1,      2,        0.5,     1.5,         255,    256,
                                65504,  65520,  0x1p-24,  0x1p-25, 1 + 0x1p-11, 0x1p31, 0x1p32 + 512,
                                0x1p62, 0x1p63, INFINITY, NAN};
  for (int i = 0; i < 60; ++i) values.push_back(i % 3 == 0 ? 0 : 1.7 * i * i);
  for (const double value : std::vector(values)) values.push_back(-value);
  std::ranges::rotate(values, values.begin() + rotation);
  return Tensor::copy_of(DataType::Float64, {std::ssize(values)}, values).converted(type);
}

Tensor ordinary_values(DataType type) {
  std::vector<double> values;
  for (int i = -50; i <= 50; ++i) values.push_back(0.37 * i * i * i);
  return Tensor::copy_of(DataType::Float64, {std::ssize(values)}, values).converted(type);
}

void expect_same(simd::BlockFunction function, ir::ScalarLoop loop, std::vector<Tensor> operands,
                 DataType to) {
  if (function == nullptr) return;
  std::vector<Block> blocks;
  std::vector<const void*> arrays;
  for (Tensor& operand : operands) {
    blocks.push_back({operand.mutable_data(), 0, 1});
    arrays.push_back(operand.data());
  }
  Tensor actual(to, operands.front().shape());
  Tensor expected(to, actual.shape());
  function(blocks.data(), {actual.mutable_data(), 0, 1}, 1, actual.size());
  loop(expected.mutable_data(), arrays.data(), expected.size());
  EXPECT_TRUE(std::ranges::equal(actual.bytes(), expected.bytes()));
}

TEST(Functions, CastsAndIntegersGiveTheBitsOfTheReference) {
  using enum DataType;
  using enum ScalarFn;
  const std::array types = {Float32, Float16, Float64, Int8, UInt8, Int32, Int64, Bool};
  for (const InstructionSet& set : usable_instruction_sets()) {
    for (const DataType type : types) {
      SCOPED_TRACE(testing::Message() << set.name << ", from " << to_string(type));
      for (const DataType to : types) {
        SCOPED_TRACE(to_string(to));
        expect_same(set.kernels->cast(type, to), ir::scalar_loop(Cast, type, to), {edge_values(type, 0)}, to);
        expect_same(set.kernels->cast(type, to), ir::scalar_loop(Cast, type, to), {ordinary_values(type)},
                    to);
      }
      for (const ScalarFn fn : {Not, Add, Sub, Mul, Min, Max, And, Or, Equal, Less, LessEqual, Select}) {
        if (is_float(type) || !ir::accepts(fn, type)) continue;
        SCOPED_TRACE(to_string(fn));
        std::vector operands = {edge_values(fn == Select ? Bool : type, 0), edge_values(type, 3),
                                edge_values(type, 7)};
        expect_same(set.kernels->function(fn, type), ir::scalar_loop(fn, type), operands,
                    is_predicate(fn) ? Bool : type);
      }
    }
  }
}

TEST(Functions, PairsOfSpecialValues) {
  using enum ScalarFn;
  std::vector<float> a;
  std::vector<float> b;
  for (const float first : kSpecial) {
    a.insert(a.end(), kSpecial.size(), first);
    b.insert(b.end(), kSpecial.begin(), kSpecial.end());
  }
  for (const ScalarFn fn : {Add, Sub, Mul, Div, Min, Max}) expect_close(fn, a, b, 0, 0);
  for (const InstructionSet& set : usable_instruction_sets()) {
    for (const ScalarFn fn : {Equal, Less, LessEqual}) {
      EXPECT_EQ(vector_results<std::uint8_t>(set.kernels->function(fn, DataType::Float32), a, b),
                exact_results<std::uint8_t>(fn, a, b))
          << to_string(fn) << " in " << set.name;
    }
  }
}

}  // namespace
}  // namespace kiln::cpu::test
