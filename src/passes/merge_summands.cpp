// Turns the sum of two widening products, such as a bottleneck's last layer and its projection shortcut, into
// one product of their joined inputs. The wide partial sum then never goes to memory.

#include <optional>

#include "passes/pattern.h"
#include "passes/rules.h"

namespace kiln::passes {
namespace {

using namespace pattern;
using ir::ScalarFn;
using ir::Value;

/// The second input must start on a 16-byte boundary in any float type.
constexpr std::int64_t kAlignment = 8;

struct Summand {
  Value* product = nullptr;
  /// Null if there is none.
  Value* bias = nullptr;

  Value* input() const { return source(product, 0); }
  Value* weights() const { return source(product, 1); }
  const Dim& depth() const { return input()->shape().back(); }
};

bool is_product_of_rows(const Value* value) {
  if (const auto* conv = value->produced_by<ir::Conv>())
    return conv->groups == 1 && conv->window.is_pointwise(source(value)->shape());
  return comes_from<ir::MatMul>(value) && source(value, 1)->rank() == 2;
}

/// Whether the layer that computes `value` is likely to write it into a Concat's buffer at no cost.
bool is_from_an_epilogue(const Site& at, const Value* value) {
  return comes_from<ir::Map, ir::MatMul, ir::Conv, ir::Pool>(value) && at.depth(value) > 0;
}

std::optional<Summand> as_summand(const Site& at, Value* value) {
  Any product;
  Any bias;
  const bool has_bias = match(value, once(product + constant(bias)));
  if (has_bias && !is_per_channel(bias)) return std::nullopt;
  const Summand summand = {has_bias ? product : value, bias};
  if (summand.product->use_count() != 1 || summand.product->shape() != at.shape() ||
      !is_product_of_rows(summand.product) || is_quantized_product(summand.product))
    return std::nullopt;
  const bool suits = is_constant(summand.weights()) && summand.weights()->use_count() == 1 &&
                     summand.depth().is_multiple_of(kAlignment) && is_from_an_epilogue(at, summand.input());
  return suits ? std::optional(summand) : std::nullopt;
}

Value* merge_summands(Site& at, const ir::Map& map) {
  if (map.fn != ScalarFn::Add || !is_float(at.result()->element())) return nullptr;
  const std::optional<Summand> a = as_summand(at, at.operand(0));
  const std::optional<Summand> b = as_summand(at, at.operand(1));
  if (!a || !b || !ir::same_op(a->product->producer()->op(), b->product->producer()->op())) return nullptr;
  // An input that others read too is stored twice, which must cost less than what is saved.
  if (!provably_less_equal(a->depth() + b->depth(), at.shape().back())) return nullptr;

  const int last_axis = at.result()->rank() - 1;
  Value* weights =
      at.concat({a->weights(), b->weights()}, comes_from<ir::MatMul>(a->product) ? 0 : last_axis);
  Value* merged =
      at.add(a->product->producer()->op(), {at.concat({a->input(), b->input()}, last_axis), weights});
  for (Value* bias : {a->bias, b->bias}) {
    if (bias != nullptr) merged = at.map(ScalarFn::Add, {merged, bias});
  }
  return merged;
}

}  // namespace

Rules summand_rules() { return {{"merge_summands", merge_summands}}; }

}  // namespace kiln::passes
