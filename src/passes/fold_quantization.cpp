// Shortens the way from one quantised product to the next, ideally to a multiply-add and a conversion.

#include <algorithm>
#include <cmath>

#include "passes/pattern.h"
#include "passes/rules.h"
#include "support/element.h"

namespace kiln::passes {
namespace {

using namespace pattern;
using ir::ScalarFn;
using ir::Value;

bool quantizes(const ir::Node& node) {
  const auto* map = node.as<ir::Map>();
  return map != nullptr &&
         (map->fn == ScalarFn::Quantize || (map->fn == ScalarFn::Cast && map->to == DataType::Float8));
}

/// Whether the node's result follows a product, so that its last bits vary anyway, and is used only to be
/// quantised.
bool is_requantized(const Site& at) {
  if (at.result()->element() != DataType::Float32 || at.depth(at.operand(0)) == 0) return false;
  const ir::Node* user = sole_user(at.result());
  for (const ScalarFn fn : {ScalarFn::Round, ScalarFn::Add}) {
    if (user != nullptr && is_any<ir::Map>(*user) && user->as<ir::Map>()->fn == fn)
      user = sole_user(user->result());
  }
  return user != nullptr && quantizes(*user);
}

Value* quantize_by_multiplying(Site& at, const ir::Map&) {
  Any x;
  Scalar scale;
  if (!match(at.result(), x / scale) || !is_requantized(at) ||
      !std::isnormal(static_cast<float>(1 / scale.value)))
    return nullptr;
  return at.map(ScalarFn::Mul, x, 1 / scale.value);
}

/// Whether a positive factor can go into the constants that `x` is made with.
bool absorbs_factor(const Value* x, int depth = 0) {
  constexpr int kDeepest = 5;
  if (is_constant(x)) return true;
  if (!comes_from<ir::Map>(x) || depth == kDeepest) return false;
  const ScalarFn fn = x->produced_by<ir::Map>()->fn;
  if (fn == ScalarFn::Mul)
    return is_constant(source(x, 1)) && (x->use_count() == 1 || comes_from(source(x), ScalarFn::Cast));
  return (fn == ScalarFn::Add || fn == ScalarFn::Max || fn == ScalarFn::Min) && x->use_count() == 1 &&
         absorbs_factor(source(x, 0), depth + 1) && absorbs_factor(source(x, 1), depth + 1);
}

Value* with_factor(Site& at, Value* x, double factor) {
  if (is_constant(x)) return at.map(ScalarFn::Mul, x, factor);
  const ScalarFn fn = x->produced_by<ir::Map>()->fn;
  Value* first = fn == ScalarFn::Mul ? source(x, 0) : with_factor(at, source(x, 0), factor);
  return at.map(fn, {first, with_factor(at, source(x, 1), factor)});
}

Value* absorb_output_scale(Site& at, const ir::Map&) {
  constexpr double kLargestFactor = 0x1p30;
  Any x;
  Scalar factor;
  if (!match(at.result(), x * factor) || !is_requantized(at) || !absorbs_factor(x)) return nullptr;
  return factor.value >= 1 / kLargestFactor && factor.value <= kLargestFactor
             ? with_factor(at, x, factor.value)
             : nullptr;
}

Value* rectify_by_saturating(Site& at, const ir::Map& op) {
  Any x;
  return op.to == DataType::UInt8 && match(at.result(), call(ScalarFn::Quantize, maximum(x, 0)))
             ? at.add(op, {x})
             : nullptr;
}

/// The parts' producers can then write bytes.
Value* quantize_parts(Site& at, const ir::Map&) {
  if (!quantizes(at.node())) return nullptr;
  std::vector<const ir::Node*> steps = {&at.node()};
  Value* whole = at.operand();
  for (; comes_from<ir::Map>(whole) && whole->use_count() == 1; whole = source(whole)) {
    const std::vector<Value*>& operands = whole->producer()->operands();
    if (!std::all_of(operands.begin() + 1, operands.end(), scalar_value)) return nullptr;
    steps.push_back(whole->producer());
  }
  if (!comes_from<ir::Concat>(whole) || whole->use_count() != 1) return nullptr;
  std::vector<Value*> parts = whole->producer()->operands();
  for (Value*& part : parts) {
    for (auto step = steps.rbegin(); step != steps.rend(); ++step) {
      std::vector<Value*> operands = (*step)->operands();
      operands.front() = part;
      part = at.add((*step)->op(), operands);
    }
  }
  return at.add(whole->producer()->op(), parts);
}

/// Scales and biases after a quantised product become one of each.
Value* merge_into_dequantization(Site& at, const ir::Map& op) {
  Any sum;
  Any scale;
  Any bias;
  if ((op.fn != ScalarFn::Add && op.fn != ScalarFn::Mul) || !is_constant(at.operand(1)) ||
      !is_per_channel(at.operand(1)))
    return nullptr;
  const auto scaled = once(sum * constant(scale));
  const bool has_bias = match(at.operand(0), once(scaled + constant(bias)));
  if (!has_bias && (op.fn == ScalarFn::Add || !match(at.operand(0), scaled))) return nullptr;
  if (!is_quantized_product(sum) || !is_per_channel(scale) || (has_bias && !is_per_channel(bias)))
    return nullptr;
  const auto merged = [&](Value* given) { return at.map(op.fn, {given, at.operand(1)}); };
  Value* y = at.map(ScalarFn::Mul, {sum, op.fn == ScalarFn::Mul ? merged(scale) : scale});
  return has_bias ? at.map(ScalarFn::Add, {y, merged(bias)}) : y;
}

}  // namespace

Rules requantization_rules() {
  return {{"merge_into_dequantization", merge_into_dequantization},
          {"quantize_by_multiplying", quantize_by_multiplying},
          {"absorb_output_scale", absorb_output_scale},
          {"rectify_by_saturating", rectify_by_saturating},
          {"quantize_parts", quantize_parts}};
}

}  // namespace kiln::passes
