// Identities of scalar functions. They keep NaNs and infinities, though not always the sign of a zero.

#include <algorithm>
#include <cmath>
#include <limits>

#include "passes/affine.h"
#include "passes/pattern.h"
#include "passes/rules.h"
#include "passes/views.h"

namespace kiln::passes {
namespace {

using namespace pattern;
using ir::ScalarFn;
using ir::Value;

constexpr double kInfinity = std::numeric_limits<double>::infinity();

Value* put_constant_last(Site& at, const ir::Map& op) {
  if (!is_commutative(op.fn) || !is_constant(at.operand(0)) || is_constant(at.operand(1))) return nullptr;
  return at.add(op, {at.operand(1), at.operand(0)});
}

Value* drop_identity(Site& at, const ir::Map& op) {
  Value* y = at.result();
  if (op.fn == ScalarFn::Cast) return at.operand()->element() == op.to ? at.operand() : nullptr;
  Any x;
  const bool is_identity = match(y, x + 0) || match(y, x - 0) || match(y, x * 1) || match(y, x / 1) ||
                           match(y, pow(x, 1)) || match(y, -(-x)) || match(y, ~~x) || match(y, x | 0) ||
                           match(y, x & x) || match(y, x | x) || match(y, maximum(x, -kInfinity)) ||
                           match(y, minimum(x, kInfinity)) ||
                           (y->element() == DataType::Bool && match(y, x & 1));
  return is_identity ? x.value : nullptr;
}

Value* decide_logic(Site& at, const ir::Map&) {
  Any x;
  if (at.result()->element() != DataType::Bool) return nullptr;
  if (match(at.result(), x & 0)) return expanded(at, at.integer(DataType::Bool, 0), at.shape());
  if (match(at.result(), x | 1)) return expanded(at, at.integer(DataType::Bool, 1), at.shape());
  return nullptr;
}

Value* simplify_select(Site& at, const ir::Map& op) {
  Value* y = at.result();
  Any condition;
  Any x;
  Any other;
  if (match(y, where(1, x, other)) || match(y, where(0, other, x)) || match(y, where(condition, x, x))) {
    return expanded(at, x, at.shape());
  }
  return match(y, where(~condition, x, other)) ? at.add(op, {condition, other, x}) : nullptr;
}

/// Masks compare positions with bounds that they always, or never, meet.
Value* decide_comparison(Site& at, const ir::Map& op) {
  if (op.fn != ScalarFn::Less && op.fn != ScalarFn::LessEqual) return nullptr;
  const auto margin = affine_difference(at.operand(1), at.operand(0), at.result()->rank());
  const auto range = margin ? range_of(*margin, at.shape()) : std::nullopt;
  if (!range) return nullptr;
  const Dim needed = op.fn == ScalarFn::Less ? 1 : 0;
  const bool always = provably_less_equal(needed, range->least);
  if (!always && !provably_less(range->greatest, needed)) return nullptr;
  return expanded(at, at.integer(DataType::Bool, always ? 1 : 0), at.shape());
}

/// Whether every value of `from` survives a Cast to `to`.
bool is_lossless(DataType from, DataType to) {
  if (from == DataType::Bool) return true;
  if (size_of(to) <= size_of(from) || is_float(from) != is_float(to)) return false;
  return !is_signed_integer(from) || is_signed_integer(to);
}

Value* merge_casts(Site& at, const ir::Map& op) {
  Any x;
  if (!match(at.result(), cast(cast(x))) || !is_lossless(x->element(), at.operand()->element()))
    return nullptr;
  return at.cast(x, op.to);
}

Value* expand_power(Site& at, const ir::Map&) {
  Any x;
  Scalar exponent;
  if (!match(at.result(), pow(x, exponent)) || !is_float(x->element())) return nullptr;
  const auto reciprocal = [&](Value* of) { return at.map(ScalarFn::Div, {at.scalar(x->element(), 1), of}); };
  if (exponent.value == 2) return at.map(ScalarFn::Mul, {x, x});
  if (exponent.value == 3) return at.map(ScalarFn::Mul, {at.map(ScalarFn::Mul, {x, x}), x});
  if (exponent.value == -1) return reciprocal(x);
  // These two differ at minus infinity alone, in the way that PyTorch's do.
  if (exponent.value == 0.5) return at.map(ScalarFn::Sqrt, {x});
  if (exponent.value == -0.5) return reciprocal(at.map(ScalarFn::Sqrt, {x}));
  return nullptr;
}

Value* subtract_by_adding(Site& at, const ir::Map&) {
  Any x;
  Any c;
  if (!match(at.result(), x - constant(c)) || !is_float(x->element())) return nullptr;
  return at.map(ScalarFn::Add, {x, at.map(ScalarFn::Neg, {c})});
}

/// Whether elements of the node's operands may reach its first result as they are.
bool passes_elements_on(const ir::Node& node) {
  if (const auto* reduce = node.as<ir::Reduce>())
    return reduce->kind == ir::Reduction::Max || reduce->kind == ir::Reduction::Min;
  if (const auto* pool = node.as<ir::Pool>()) return pool->kind == ir::Pooling::Max;
  return is_any<ir::Reshape, ir::Transpose, ir::Broadcast, ir::Slice, ir::Pad, ir::Concat, ir::Gather,
                ir::Scatter, ir::Sort>(node);
}

/// Whether a change in the last bit of a value could become a whole step, as in floor(i / 3) or a
/// quantisation. The search ends at sums, whose last bits vary anyway, and assumes the worst when it runs out
/// of `visits` or would have to enter or leave a region.
bool is_exactness_needed(const Site& at, const Value* value, int& visits) {
  if (value->is_output() && at.is_in_region()) return true;
  return std::ranges::any_of(value->users(), [&](const ir::Node* user) {
    if (--visits < 0 || is_any<ir::If, ir::Loop, ir::Custom>(*user)) return true;
    if (const auto* map = user->as<ir::Map>()) {
      using enum ScalarFn;
      if (!is_float(user->result()->element())) return map->fn != IsNan;
      if (map->fn == Floor || map->fn == Ceil || map->fn == Round || map->fn == Sign || map->fn == Rem)
        return true;
      if (map->fn == Erf || map->fn == Tanh || map->fn == Exp || map->fn == Sigmoid) return false;
    } else if (!passes_elements_on(*user)) {
      return false;
    }
    return is_exactness_needed(at, user->result(), visits);
  });
}

bool is_power_of_two(double number) {
  int exponent = 0;
  return std::abs(std::frexp(number, &exponent)) == 0.5;
}

/// Whether `factor`, rounded to the type of the site's result, may stand for the exact number in it.
bool is_safe_factor(const Site& at, double factor, bool is_exact) {
  const DataType type = at.result()->element();
  const double limit = type == DataType::Float16 ? 0x1p14 : 0x1p126;
  if (!is_float(type) || !(std::abs(factor) <= limit && std::abs(factor) >= 1 / limit)) return false;
  int visits = 64;
  return is_exact || (type == DataType::Float32 && !is_exactness_needed(at, at.result(), visits));
}

Value* divide_by_multiplying(Site& at, const ir::Map&) {
  Any x;
  Any c;
  if (!match(at.result(), x / constant(c)) || !is_float(x->element()) || ir::known_constant(c) == nullptr)
    return nullptr;
  const std::vector<double> divisors = to_doubles(*ir::known_constant(c));
  if (divisors.empty() || !std::ranges::all_of(divisors, [](double d) { return std::isfinite(d); }))
    return nullptr;
  const bool is_exact = std::ranges::all_of(divisors, is_power_of_two);
  const auto [least, greatest] = std::ranges::minmax(divisors, {}, [](double d) { return std::abs(d); });
  if (!is_safe_factor(at, 1 / least, is_exact) || !is_safe_factor(at, 1 / greatest, is_exact)) return nullptr;
  return at.map(ScalarFn::Mul, {x, at.map(ScalarFn::Div, {at.scalar(x->element(), 1), c})});
}

Value* merge_factors(Site& at, const ir::Map&) {
  Any x;
  Scalar a;
  Scalar b;
  if (!match(at.result(), once(x * a) * b)) return nullptr;
  const bool is_exact = is_power_of_two(a.value) || is_power_of_two(b.value);
  const double factor = a.value * b.value;
  return is_safe_factor(at, factor, is_exact) ? at.map(ScalarFn::Mul, x, factor) : nullptr;
}

Value* drop_unit_reduction(Site& at, const ir::Reduce& op) {
  if (op.kind == ir::Reduction::ArgMax || op.kind == ir::Reduction::ArgMin) return nullptr;
  return at.operand()->type() == at.result()->type() ? at.operand() : nullptr;
}

/// mean(mean(x, 2), 3) is one pass over x.
Value* merge_reductions(Site& at, const ir::Reduce& op) {
  if (op.kind == ir::Reduction::ArgMax || op.kind == ir::Reduction::ArgMin) return nullptr;
  if (op.kind == ir::Reduction::Mean && !is_float(at.result()->element())) return nullptr;
  Any x;
  ir::Axes axes;
  if (!match(at.operand(), once(reduce(op.kind, x, axes)))) return nullptr;
  for (const int axis : op.axes) {
    if (std::ranges::find(axes, axis) == axes.end()) axes.push_back(axis);
  }
  return at.reduce(op.kind, x, axes);
}

}  // namespace

Rules algebra_rules() {
  return {
      {"drop_identity", drop_identity},
      {"put_constant_last", put_constant_last},
      {"decide_logic", decide_logic},
      {"simplify_select", simplify_select},
      {"decide_comparison", decide_comparison},
      {"merge_casts", merge_casts},
      {"expand_power", expand_power},
      {"subtract_by_adding", subtract_by_adding},
      {"divide_by_multiplying", divide_by_multiplying},
      {"merge_factors", merge_factors},
      {"drop_unit_reduction", drop_unit_reduction},
      {"merge_reductions", merge_reductions},
  };
}

}  // namespace kiln::passes
