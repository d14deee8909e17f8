// Finds softmax(q k^T) v, with whatever scales, biases and masks lie between the product and the softmax.

#include "passes/recognise_attention.h"

#include <algorithm>
#include <cmath>
#include <variant>

#include "passes/mask.h"
#include "passes/pattern.h"
#include "passes/rules.h"
#include "passes/views.h"
#include "support/element.h"

namespace kiln::passes {
namespace {

using namespace pattern;
using ir::ScalarFn;
using ir::Value;

/// Adding any score to a number this low leaves it as it is, so adding it is the same as storing it.
constexpr double kAbsorbingScore = -1e30;
constexpr std::size_t kMostSteps = 12;

/// One step from q k^T towards the softmax.
struct Step {
  enum class Kind : std::uint8_t { Scale, Add, KeepWhere, FillWhere };

  Kind kind;
  /// The shape of the scores at this step.
  Shape shape;
  /// The addend or the condition.
  Value* operand = nullptr;
  /// The factor or the fill.
  double number = 0;
};

struct Scores {
  const Value* product = nullptr;
  std::vector<Step> steps;
};

Shape leading(const Shape& shape) { return {shape.begin(), shape.end() - 2}; }
Shape matrix(const Shape& shape) { return {shape.end() - 2, shape.end()}; }

/// The operand of a Reshape of the batch axes, or of a Cast to or from the precision of a softmax.
Value* look_through(Value* value) {
  if (comes_from<ir::Reshape>(value)) {
    const Shape& from = source(value)->shape();
    return from.size() >= 2 && matrix(from) == matrix(value->shape()) ? source(value) : nullptr;
  }
  const auto is_narrow_float = [](const Value* x) { return compute_type(x->element()) == DataType::Float32; };
  const bool is_cast =
      comes_from(value, ScalarFn::Cast) && is_narrow_float(value) && is_narrow_float(source(value));
  return is_cast ? source(value) : nullptr;
}

std::optional<Scores> trace_scores(Value* value, std::size_t depth = 0) {
  if (value->use_count() != 1 || depth == kMostSteps) return std::nullopt;
  if (comes_from<ir::MatMul>(value) && !is_quantized_product(value)) return Scores{value, {}};
  if (Value* inner = look_through(value)) return trace_scores(inner, depth + 1);

  const auto after = [&](Value* inner, Step::Kind kind, Value* operand, double number = 0) {
    auto scores = inner->shape() == value->shape() ? trace_scores(inner, depth + 1) : std::nullopt;
    if (scores) scores->steps.push_back({kind, value->shape(), operand, number});
    return scores;
  };
  Any x;
  Any other;
  Scalar number;
  if (match(value, x * number)) return after(x, Step::Kind::Scale, nullptr, number.value);
  if (match(value, x / number)) return after(x, Step::Kind::Scale, nullptr, 1 / number.value);
  if (match(value, where(other, x, number))) return after(x, Step::Kind::KeepWhere, other, number.value);
  if (match(value, where(other, number, x))) return after(x, Step::Kind::FillWhere, other, number.value);
  if (!match(value, x + other)) return std::nullopt;
  auto scores = after(x, Step::Kind::Add, other);
  return scores ? scores : after(other, Step::Kind::Add, x);
}

/// Whether one scale and one added bias can say what the steps do, in rows that are wholly masked too.
bool is_additive(const std::vector<Step>& steps) {
  const auto scales = std::ranges::count(steps, Step::Kind::Scale, &Step::kind);
  const bool has_one_bias = std::ssize(steps) == scales + 1;
  double later_scale = 1;
  for (auto step = steps.rbegin(); step != steps.rend(); ++step) {
    if (step->kind == Step::Kind::Scale) {
      later_scale *= step->number;
      if (!std::isnormal(later_scale) || later_scale < 0) return false;
    } else if (step->kind != Step::Kind::Add) {
      // A milder fill can be deepened only if it competes with no other bias.
      if (!(step->number * later_scale <= (has_one_bias ? kMaskedScore : kAbsorbingScore))) return false;
    }
  }
  return true;
}

/// The bias for scores of `shape`, no larger than its terms make it; null if there is none.
Value* build_bias(Site& at, const std::vector<Step>& steps, const Shape& shape) {
  Value* bias = nullptr;
  const auto widened = [&](Value* x) { return at.cast(x, compute_type(x->element())); };
  for (const Step& step : steps) {
    if (step.kind == Step::Kind::Scale) {
      if (bias != nullptr) bias = at.map(ScalarFn::Mul, widened(bias), step.number);
      continue;
    }
    Value* operand = regrouped(at, step.operand, step.shape, shape);
    if (step.kind == Step::Kind::Add) {
      bias = bias != nullptr ? at.map(ScalarFn::Add, {widened(bias), widened(operand)}) : operand;
      continue;
    }
    Value* kept = bias != nullptr ? widened(bias) : at.scalar(DataType::Float32, 0);
    Value* filled = at.scalar(DataType::Float32, std::min(step.number, kAbsorbingScore));
    if (step.kind == Step::Kind::FillWhere) std::swap(kept, filled);
    bias = at.map(ScalarFn::Select, {operand, kept, filled});
  }
  return bias != nullptr ? at.with_rank(bias, 4) : nullptr;
}

/// How many heads were merged into the batch axis of q [batch * heads, S, D]. Any divisor would be right, but
/// the true one lets the Transposes that merged them cancel.
Dim merged_heads(const Value* q) {
  const Shape& shape = q->shape();
  const Value* x = q;
  for (; comes_from<ir::Reshape, ir::Transpose, ir::Map>(x); x = source(x)) {
    if (!comes_from<ir::Reshape>(x) || source(x)->rank() == 0) continue;
    const Shape& from = source(x)->shape();
    const bool has_head_axis = from.size() == 4 && matrix(from) == matrix(shape);
    const std::optional<Dim> heads = has_head_axis ? from[1] : exact_div(from.back(), shape[2]);
    if (heads && heads->is_constant() && heads->constant() > 1 && exact_div(shape[0], *heads)) return *heads;
  }
  return 1;
}

/// The batch axes of q k^T as [B, H].
Shape batch_and_heads(const Value* scores) {
  Shape batch = leading(scores->shape());
  if (batch.size() == 1 && source(scores)->shape()[0] == batch[0]) {
    const Dim heads = merged_heads(source(scores));
    return {exact_div(batch[0], heads).value(), heads};
  }
  if (batch.size() < 2 || !batch.back().is_constant()) return {product(batch), 1};
  return {product(std::span(batch).first(batch.size() - 1)), batch.back()};
}

/// What leads up to the second product of an attention.
struct Parts {
  ir::Attention attention;
  Scores scores;
  /// The result of the softmax.
  Value* weights = nullptr;
};

/// The parts, or else why `result`, that of a MatMul, is not an attention's.
std::variant<Parts, std::string_view> find_parts(const Value* result) {
  constexpr std::string_view kSharedWeights = "the result of its softmax has other readers";
  Value* weights = source(result, 0);
  const Value* v = source(result, 1);
  if (v->rank() != weights->rank() || leading(weights->shape()) != leading(result->shape()))
    return "its values do not have the batch axes of its scores";
  if (compute_type(v->element()) != DataType::Float32 || is_quantized_product(result))
    return "its second product is quantised or has 64 bits";

  ir::Attention attention;
  while (!comes_from<ir::Softmax>(weights)) {
    Any x;
    if (weights->use_count() != 1) return kSharedWeights;
    if (match(weights, where(once(is_nan(x)), 0, x)) && comes_from<ir::Softmax>(x)) {
      attention.zero_masked_rows = true;
      weights = x;
    } else if (weights = look_through(weights); weights == nullptr) {
      return "the result of its softmax is changed before the second product";
    }
  }
  const auto* softmax = weights->produced_by<ir::Softmax>();
  if (softmax->log || softmax->axis != weights->rank() - 1)
    return "its softmax is logarithmic or not along the last axis";
  if (weights->use_count() != (attention.zero_masked_rows ? 2 : 1)) return kSharedWeights;

  std::optional<Scores> scores = trace_scores(source(weights));
  if (!scores)
    return "its scores have other readers, or are more than a product of floats with scales, biases and "
           "masks";
  if (!is_additive(scores->steps))
    return "one positive scale and one bias cannot stand for its scales and masks";
  const Value* q = source(scores->product, 0);
  const Value* k = source(scores->product, 1);
  // Constant matrices make this two dense layers, which the tactics for MatMul do better.
  if (is_constant(k) && k->rank() == 2)
    return "its keys are a constant matrix, which a plain product does better";
  if (k->rank() != q->rank() || q->element() != v->element())
    return "its queries, keys and values differ in rank or type";
  if (!q->shape().back().is_constant() || !v->shape().back().is_constant()) return "its head size is dynamic";
  for (const Step& step : scores->steps) {
    if (step.kind == Step::Kind::Scale) attention.scale *= step.number;
  }
  return Parts{attention, *std::move(scores), weights};
}

/// The nearest result of a `T` from which `value` follows through a few Maps and views, or null.
template <class T>
const Value* nearest_behind(const Value* value) {
  constexpr std::size_t kMostVisits = 4 * kMostSteps;
  std::vector<const Value*> queue = {value};
  for (std::size_t next = 0; next < std::min(queue.size(), kMostVisits); ++next) {
    const Value* x = queue[next];
    if (comes_from<T>(x)) return x;
    if (!comes_from<ir::Map, ir::Reshape, ir::Transpose>(x)) continue;
    queue.insert(queue.end(), x->producer()->operands().begin(), x->producer()->operands().end());
  }
  return nullptr;
}

Value* recognise_attention(Site& at, const ir::MatMul&) {
  const auto found = find_parts(at.result());
  if (!std::holds_alternative<Parts>(found)) return nullptr;
  const auto& [attention, scores, weights] = std::get<Parts>(found);
  Value* q = source(scores.product, 0);
  Value* k = source(scores.product, 1);
  Value* v = at.operand(1);

  const Shape heads = batch_and_heads(scores.product);
  const auto arrange = [&](Value* x, const Value* user, const ir::Axes& permutation) {
    const Shape sizes = matrix(x->shape());
    x = expanded(at, x, joined(leading(user->shape()), sizes));
    return transposed(at, reshaped(at, x, joined(heads, sizes)), permutation);
  };
  std::vector<Value*> operands = {arrange(q, scores.product, {0, 2, 1, 3}),
                                  arrange(k, scores.product, {0, 3, 1, 2}),
                                  arrange(v, at.result(), {0, 2, 1, 3})};
  if (Value* bias = build_bias(at, scores.steps, joined(heads, matrix(weights->shape())))) {
    operands.push_back(bias);
  }
  return reshaped(at, transposed(at, at.add(attention, operands), {0, 2, 1, 3}), at.shape());
}

}  // namespace

Rules attention_rules() { return {{"recognise_attention", recognise_attention}}; }

std::map<const ir::Node*, std::string> explain_split_attention(const ir::Graph& graph) {
  std::map<const ir::Node*, std::string> reasons;
  for (const ir::Node* node = graph.first(); node != nullptr; node = node->next()) {
    for (const ir::Graph& region : node->regions()) reasons.merge(explain_split_attention(region));
    const Value* weights =
        node->as<ir::MatMul>() != nullptr ? nearest_behind<ir::Softmax>(node->operand(0)) : nullptr;
    if (weights == nullptr || nearest_behind<ir::MatMul>(source(weights)) == nullptr) continue;
    const auto found = find_parts(node->result());
    const auto* reason = std::get_if<std::string_view>(&found);
    if (reason == nullptr) continue;
    reasons.emplace(weights->producer(), "the attention runs in parts, as " + std::string(*reason));
  }
  return reasons;
}

}  // namespace kiln::passes
