// Reduces any chain of constant scales and shifts behind a convolution or matrix product, such as a batch
// norm, to new weights and one bias.

#include <algorithm>
#include <cmath>

#include "passes/pattern.h"
#include "passes/rules.h"
#include "passes/views.h"

namespace kiln::passes {
namespace {

using namespace pattern;
using ir::ScalarFn;
using ir::Value;

/// Weights may be stored in 16 bits later, so they must stay in the range that they were trained in.
constexpr double kLargestScale = 0x1p10;

/// Whether `x` is a float product with constant weights that one node uses.
bool is_weighted_sum(const Value* x) {
  return comes_from<ir::Conv, ir::ConvTranspose, ir::MatMul>(x) && x->use_count() == 1 &&
         is_float(x->element()) && !is_quantized_product(x) && is_constant(source(x, 1));
}

bool can_absorb(const Value* sum, const Value* scale) {
  // Scaling shared weights would store them twice, to save a multiplication in an epilogue.
  if (!is_weighted_sum(sum) || source(sum, 1)->use_count() != 1 || !is_per_channel(scale)) return false;
  if (scale->rank() > 0 && scale->shape().back() != 1 && scale->shape().back() != sum->shape().back())
    return false;
  const Tensor* factors = ir::known_constant(scale);
  if (factors == nullptr) return false;
  double largest_scale = 0;
  for (const double factor : to_doubles(*factors)) {
    if (!std::isfinite(factor)) return false;
    largest_scale = std::max(largest_scale, std::abs(factor));
  }
  return 1 / kLargestScale <= largest_scale && largest_scale <= kLargestScale;
}

Value* absorb(Site& at, const Value* sum, Value* scale) {
  Value* weights = source(sum, 1);
  Shape shape(weights->shape().size(), 1);
  (comes_from<ir::MatMul>(sum) ? shape.back() : shape.front()) = product(scale->shape());
  weights = at.map(ScalarFn::Mul, {weights, reshaped(at, scale, shape)});
  return at.add(sum->producer()->op(), {source(sum, 0), weights});
}

Value* fold_scale_into_weights(Site& at, const ir::Map&) {
  Any sum;
  Any bias;
  Any scale;
  const bool has_bias = match(at.result(), once(sum + constant(bias)) * constant(scale));
  if (!has_bias && !match(at.result(), sum * constant(scale))) return nullptr;
  if (!can_absorb(sum, scale) || (has_bias && !is_per_channel(bias))) return nullptr;
  Value* scaled = absorb(at, sum, scale);
  return has_bias ? at.map(ScalarFn::Add, {scaled, at.map(ScalarFn::Mul, {bias, scale})}) : scaled;
}

Value* merge_biases(Site& at, const ir::Map&) {
  Any sum;
  Any first;
  Any second;
  if (!match(at.result(), once(sum + constant(first)) + constant(second)) || !is_weighted_sum(sum))
    return nullptr;
  if (!is_per_channel(first) || !is_per_channel(second)) return nullptr;
  return at.map(ScalarFn::Add, {sum, at.map(ScalarFn::Add, {first, second})});
}

}  // namespace

Rules scale_rules() {
  return {{"fold_scale_into_weights", fold_scale_into_weights}, {"merge_biases", merge_biases}};
}

}  // namespace kiln::passes
