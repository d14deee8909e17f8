#include "ops/sizes.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <utility>

#include "ir/evaluate.h"
#include "ir/symbolic_contents.h"
#include "support/limits.h"

namespace kiln::ops {
namespace {

constexpr int kMostTracedNodes = 256;

// Exporters compute sizes in floats too, as in int(height / 2). Such a value is followed as a fraction for as
// long as floats hold it exactly, and through one last division, whose rounding cannot cross an integer.
struct Fraction {
  Dim numerator;
  Dim denominator = 1;

  bool is_exact() const {
    return denominator.is_constant() && denominator.constant() <= kFinest &&
           std::has_single_bit(static_cast<std::uint64_t>(denominator.constant()));
  }

  static constexpr std::int64_t kFinest = 256;
};

using Traced = std::vector<std::optional<Fraction>>;

Fraction reduced(const Dim& numerator, const Dim& denominator) {
  if (denominator != 0) {
    if (const auto quotient = exact_div(numerator, denominator)) return {*quotient};
  }
  return {numerator, denominator};
}

std::optional<Fraction> fraction_of(double value) {
  if (!(std::abs(value) <= 1 << 16)) return std::nullopt;
  for (std::int64_t denominator = 1; denominator <= Fraction::kFinest; denominator *= 2, value *= 2) {
    if (value == std::floor(value)) return Fraction{static_cast<std::int64_t>(value), denominator};
  }
  return std::nullopt;
}

std::optional<Fraction> trace_unary(const ir::Map& op, const Fraction& x) {
  const auto& [top, bottom] = x;
  if (op.fn == Fn::Floor) return Fraction{floor_div(top, bottom)};
  if (op.fn == Fn::Ceil) return Fraction{ceil_div(top, bottom)};
  if (op.fn == Fn::Neg) return Fraction{-top, bottom};
  if (op.fn != Fn::Cast) return std::nullopt;
  if (op.to == DataType::Float32 || op.to == DataType::Float64) return x;
  if (op.to != DataType::Int64) return std::nullopt;
  if (bottom == 1) return x;
  return Fraction{floor_div(max(top, 0), bottom) - floor_div(max(-top, 0), bottom)};
}

std::optional<Fraction> trace_binary(Fn fn, DataType type, const Fraction& a, const Fraction& b) {
  const auto is_modest = [](const Fraction& x) {
    constexpr std::int64_t kLimit = 1 << 24;
    return !x.numerator.is_constant() ||
           (x.numerator.constant() > -kLimit && x.numerator.constant() < kLimit);
  };
  if (!a.is_exact() || !b.is_exact() || !is_modest(a) || !is_modest(b)) return std::nullopt;
  const Dim left = a.numerator * b.denominator;
  const Dim right = b.numerator * a.denominator;
  const Dim common = a.denominator * b.denominator;
  if (fn == Fn::Add) return reduced(left + right, common);
  if (fn == Fn::Sub) return reduced(left - right, common);
  if (fn == Fn::Min) return reduced(min(left, right), common);
  if (fn == Fn::Max) return reduced(max(left, right), common);
  if (fn == Fn::Mul) return reduced(a.numerator * b.numerator, common);
  if (fn == Fn::Div && is_float(type) && right != 0 && provably_less_equal(0, right))
    return reduced(left, right);
  return std::nullopt;
}

bool is_traceable(const ir::Value* value) { return ir::is_list_sized(value->shape()); }

// Fractions neither round nor wrap, as arithmetic on sizes does in a narrower type or an unsigned one.
bool holds_sizes(DataType type) {
  using enum DataType;
  return type == Float32 || type == Float64 || type == Int32 || type == Int64;
}

Traced trace(const ir::Value* value, int& budget);

void trace_map(const ir::Node& node, int& budget, Traced& result) {
  const ir::Map& op = *node.as<ir::Map>();
  if (node.operands().size() > 2 || !holds_sizes(node.result()->element())) return;
  const Traced first = trace(node.operands().front(), budget);
  const Traced second = node.operands().size() == 2 ? trace(node.operand(1), budget) : first;
  const auto fits = [&](const Traced& operand) {
    return operand.size() == 1 || operand.size() == result.size();
  };
  if (!fits(first) || !fits(second)) return;
  for (std::size_t i = 0; i < result.size(); ++i) {
    const auto& a = first[i % first.size()];
    const auto& b = second[i % second.size()];
    if (!a || !b) continue;
    result[i] = node.operands().size() == 1 ? trace_unary(op, *a)
                                            : trace_binary(op.fn, node.result()->element(), *a, *b);
  }
}

// One entry for each element of a value of fixed shape.
Traced trace(const ir::Value* value, int& budget) {
  Traced result(product(value->shape()).constant());
  const ir::Node* node = value->producer();
  if (const auto dims = ir::known_dims(value)) {
    std::ranges::transform(*dims, result.begin(), [](const Dim& dim) { return Fraction{dim}; });
  } else if (const Tensor* constant = ir::known_constant(value)) {
    const Tensor numbers = constant->converted(DataType::Float64);
    std::ranges::transform(numbers.values<double>(), result.begin(), fraction_of);
  } else if (node == nullptr || --budget < 0 || !std::ranges::all_of(node->operands(), is_traceable)) {
    return result;
  } else if (node->as<ir::Reshape>() != nullptr) {
    return trace(node->operand(0), budget);
  } else if (node->as<ir::Map>() != nullptr) {
    trace_map(*node, budget, result);
  } else if (const auto* joint = node->as<ir::Concat>(); joint != nullptr && joint->axis == 0) {
    auto next = result.begin();
    for (const ir::Value* part : node->operands()) next = std::ranges::copy(trace(part, budget), next).out;
  } else if (const auto* part = node->as<ir::Slice>();
             part != nullptr && value->rank() == 1 && is_static(part->starts)) {
    const Traced whole = trace(node->operand(0), budget);
    for (std::int64_t i = 0; i < std::ssize(result); ++i) {
      result[i] = whole.at(part->starts[0].constant() + i * part->steps[0]);
    }
  }
  return result;
}

}  // namespace

std::vector<std::optional<Dim>> known_elements(Expr x) {
  if (is_float(x.type())) invalid("sizes and indices must be integers, but these are {}", x.type());
  if (!is_static(x.shape())) {
    unsupported("a tensor that gives sizes must have a fixed length, but this has shape {}", x.shape());
  }
  limits::kListLength.check(x.count().constant());
  if (const auto dims = ir::known_dims(x.value())) return {dims->begin(), dims->end()};
  if (const auto constant = ir::evaluate_constant(x.value())) {
    const Tensor numbers = constant->converted(DataType::Int64);
    return {numbers.values<std::int64_t>().begin(), numbers.values<std::int64_t>().end()};
  }
  std::vector<std::optional<Dim>> elements;
  int budget = kMostTracedNodes;
  for (const auto& fraction : trace(x.value(), budget)) {
    elements.push_back(fraction ? std::optional(fraction->numerator) : std::nullopt);
  }
  return elements;
}

std::optional<Shape> known_sizes(Expr x) {
  if (is_float(x.type()) || !is_traceable(x.value())) return std::nullopt;
  Shape sizes;
  for (const auto& element : known_elements(x)) {
    if (!element) return std::nullopt;
    sizes.push_back(*element);
  }
  return sizes;
}

Expr folded_sizes(Expr x) {
  if (x.type() != DataType::Int64 || ir::known_dims(x.value())) return x;
  auto sizes = known_sizes(x);
  return sizes ? reshape(x.emitter().from_dims(std::move(*sizes)), x.shape()) : x;
}

std::optional<bool> known_truth(Expr x) {
  const auto sizes = known_sizes(x);
  if (!sizes || sizes->size() != 1 || !sizes->front().is_constant()) return std::nullopt;
  return sizes->front().constant() != 0;
}

Shape read_sizes(Expr x, Bounds bounds) {
  // Equal bounds would make a constant, which a ToDims cannot define.
  if (bounds.min == bounds.max) ++bounds.max;
  Emitter& emitter = x.emitter();
  const auto elements = known_elements(x);
  Shape sizes;
  Shape symbols;
  Shape positions;
  for (const auto& element : elements) {
    if (!element) {
      positions.emplace_back(std::ssize(sizes));
      limits::kRunTimeSizes.check(std::ssize(positions));
      symbols.push_back(emitter.new_symbol(bounds));
    }
    sizes.push_back(element ? *element : symbols.back());
  }
  if (symbols.empty()) return sizes;
  Expr unknown = cast(flattened(x), DataType::Int64);
  if (symbols.size() < sizes.size()) unknown = take(unknown, emitter.from_dims(std::move(positions)), 0);
  emitter.add_node(ir::ToDims{std::move(symbols)}, {unknown});
  return sizes;
}

Dim read_size(Expr x, Bounds bounds) { return read_sizes(as_scalar(x), bounds).front(); }

Expr true_positions(Expr mask) {
  const Exprs compacted = mask.emitter().add_node(ir::Compact{}, {mask});
  return slice(compacted[0], 0, 0, read_size(compacted[1], {0, mask.dim(0).bounds().max}));
}

}  // namespace kiln::ops
