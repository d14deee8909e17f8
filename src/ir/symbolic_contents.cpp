#include "ir/symbolic_contents.h"

#include <algorithm>
#include <numeric>

#include "ir/builder.h"
#include "ir/evaluate.h"
#include "ir/reference/strided.h"
#include "support/error.h"

namespace kiln::ir {
namespace {

// Longer than what is followed, since lists such as the sizes of a split are worth reading whole.
constexpr std::int64_t kMostReadElements = 1024;

// The 0 changes no value, but gives the result its lower bound.
Dim absolute(const Dim& x) { return max(max(x, -x), 0); }
Dim is_positive(const Dim& x) { return min(max(x, 0), 1); }
Dim is_nonzero(const Dim& x) { return provably_different(x, 0) ? Dim(1) : min(absolute(x), 1); }

Dim is_less(const Dim& a, const Dim& b) {
  return provably_less(a, b) ? Dim(1) : provably_less_equal(b, a) ? Dim(0) : is_positive(b - a);
}

std::optional<Dim> truncating_div(const Dim& a, const Dim& b) {
  if (b.bounds().min >= 0) return floor_div(max(a, 0), b) - floor_div(max(-a, 0), b);
  if (b.bounds().max <= 0) return truncating_div(-a, -b);
  return std::nullopt;
}

std::optional<Dim> truncating_rem(const Dim& a, const Dim& b) {
  if (b == 0) return 0;
  const std::optional<Dim> quotient = truncating_div(a, b);
  return quotient ? std::optional(a - *quotient * b) : std::nullopt;
}

std::optional<Dim> power(const Dim& base, const Dim& exponent) {
  constexpr std::int64_t kHighestPower = 8;
  if (!exponent.is_constant() || exponent.constant() < 0 || exponent.constant() > kHighestPower)
    return std::nullopt;
  return product(Shape(static_cast<std::size_t>(exponent.constant()), base));
}

std::optional<Dim> apply_to_dims(ScalarFn fn, DataType result, const Shape& x) {
  using enum ScalarFn;
  const bool is_bool = result == DataType::Bool;
  const auto if_bool = [&](const Dim& value) { return is_bool ? std::optional(value) : std::nullopt; };
  switch (fn) {
    case Cast: return is_bool ? is_nonzero(x[0]) : x[0];
    case Neg: return -x[0];
    case Abs: return absolute(x[0]);
    case Sign: return max(min(x[0], 1), -1);
    case Not: return if_bool(1 - x[0]);
    case Add: return x[0] + x[1];
    case Sub: return x[0] - x[1];
    case Mul: return x[0] * x[1];
    case Div: return truncating_div(x[0], x[1]);
    case Rem: return truncating_rem(x[0], x[1]);
    case Pow: return power(x[0], x[1]);
    case Min: return min(x[0], x[1]);
    case Max: return max(x[0], x[1]);
    case And: return if_bool(min(x[0], x[1]));
    case Or: return if_bool(max(x[0], x[1]));
    case Xor: return if_bool(absolute(x[0] - x[1]));
    case Equal: return provably_different(x[0], x[1]) ? Dim(0) : 1 - is_nonzero(x[0] - x[1]);
    case Less: return is_less(x[0], x[1]);
    case LessEqual: return 1 - is_less(x[1], x[0]);
    case Select: return x[0] == 1 ? x[1] : x[0] == 0 ? x[2] : x[2] + x[0] * (x[1] - x[2]);
    default: return std::nullopt;
  }
}

std::optional<ScalarFn> function_of(Reduction kind) {
  switch (kind) {
    case Reduction::Sum: return ScalarFn::Add;
    case Reduction::Product: return ScalarFn::Mul;
    case Reduction::Max: return ScalarFn::Max;
    case Reduction::Min: return ScalarFn::Min;
    default: return std::nullopt;
  }
}

Tensor counting_from(std::int64_t first, const Extents& shape) {
  Extents numbers(static_cast<std::size_t>(element_count(shape)));
  std::iota(numbers.begin(), numbers.end(), first);
  return Tensor::copy_of(DataType::Int64, shape, numbers);
}

std::optional<Shape> dims_of(const Tensor& tensor) {
  if (is_float(tensor.type()) || tensor.size() > kMostReadElements) return std::nullopt;
  const Tensor wide = tensor.converted(DataType::Int64);
  const std::span<const std::int64_t> values = wide.values<std::int64_t>();
  const auto wrapped = [&](std::int64_t value) { return value < 0 && tensor.type() == DataType::UInt64; };
  return std::ranges::any_of(values, wrapped) ? std::nullopt : std::optional(to_shape(values));
}

// Each Dim gets a ticket number, so the reference evaluator can move tickets around in its place.
class Folder {
 public:
  explicit Folder(const TensorType& type) : element_(type.element), shape_(kiln::evaluate(type.shape, {})) {}

  std::optional<Shape> fold(const Op& op, std::span<Value* const> operands) {
    const auto* scatter = std::get_if<Scatter>(&op);
    const std::size_t first_index = std::holds_alternative<Gather>(op) ? 1
                                    : scatter != nullptr               ? 2
                                                                       : operands.size();
    for (const Value* operand : operands) {
      if (operands_.size() >= first_index) {
        if (known_constant(operand) == nullptr) return std::nullopt;
        operands_.push_back(*known_constant(operand));
        continue;
      }
      const std::optional<Shape> dims = known_dims(operand);
      if (!dims) return std::nullopt;
      operands_.push_back(counting_from(std::ssize(dims_), kiln::evaluate(operand->shape(), {})));
      dims_.insert(dims_.end(), dims->begin(), dims->end());
    }

    if (const auto* map = std::get_if<Map>(&op)) return fold_map(map->fn);
    if (const auto* reduce = std::get_if<Reduce>(&op)) return fold_reduce(reduce->kind);
    if (const auto* scan = std::get_if<Scan>(&op)) return fold_scan(*scan);
    const bool only_moves = is_any<Reshape, Transpose, Broadcast, Slice, Pad, Concat, Gather>(op) ||
                            (scatter != nullptr && scatter->combine == Combine::Replace);
    return only_moves ? std::optional(redeemed(evaluate(op, operands_)[0])) : std::nullopt;
  }

 private:
  template <class... Primitives>
  static bool is_any(const Op& op) {
    return (std::holds_alternative<Primitives>(op) || ...);
  }

  Shape redeemed(const Tensor& tickets) const {
    Shape dims;
    for (const std::int64_t ticket : tickets.values<std::int64_t>()) dims.push_back(dims_[ticket]);
    return dims;
  }

  std::optional<Shape> fold_map(ScalarFn fn) const {
    std::vector<Shape> arguments(static_cast<std::size_t>(element_count(shape_)));
    for (const Tensor& operand : operands_) {
      const Shape dims = redeemed(reference::repeated(operand, shape_));
      for (std::size_t index = 0; index < dims.size(); ++index) arguments[index].push_back(dims[index]);
    }
    Shape results;
    for (const Shape& scalars : arguments) {
      const std::optional<Dim> result = apply_to_dims(fn, element_, scalars);
      if (!result) return std::nullopt;
      results.push_back(*result);
    }
    return results;
  }

  std::optional<Shape> fold_reduce(Reduction kind) const {
    const std::optional<ScalarFn> fn = function_of(kind);
    if (!fn || operands_[0].size() == 0) return std::nullopt;
    const Shape values = redeemed(operands_[0]);
    const Tensor targets = reference::repeated(counting_from(0, shape_), operands_[0].shape());
    Shape results;
    for (std::size_t index = 0; index < values.size(); ++index) {
      // Row-major order meets each result for the first time in order.
      const std::int64_t target = targets.values<std::int64_t>()[index];
      if (target == std::ssize(results)) {
        results.push_back(values[index]);
      } else {
        results[target] = *apply_to_dims(*fn, element_, {results[target], values[index]});
      }
    }
    return results;
  }

  std::optional<Shape> fold_scan(const Scan& op) const {
    if (shape_.size() != 1) return std::nullopt;
    const bool sums = op.kind == Reduction::Sum;
    Shape values = redeemed(operands_[0]);
    Dim total = sums ? 0 : 1;
    for (std::size_t step = 0; step < values.size(); ++step) {
      Dim& value = values[op.reverse ? values.size() - 1 - step : step];
      const Dim next = sums ? total + value : total * value;
      value = op.exclusive ? total : next;
      total = next;
    }
    return values;
  }

  DataType element_;
  Extents shape_;
  // Ticket 0 is what a Gather reads from empty data.
  Shape dims_ = {0};
  std::vector<Tensor> operands_;
};

}  // namespace

bool is_list_sized(const Shape& shape) {
  constexpr std::int64_t kMostFollowedElements = 64;
  return is_static(shape) && product(shape).constant() <= kMostFollowedElements;
}

std::optional<Shape> symbolic_contents(const Op& op, std::span<Value* const> operands,
                                       const TensorType& type) {
  if (is_float(type.element) || !is_list_sized(type.shape)) return std::nullopt;
  if (const auto* own = std::get_if<Constant>(&op); own != nullptr && !own->is_fixed()) return std::nullopt;
  bool has_symbols = false;
  for_each_dim(op, [&](const Dim& dim) { has_symbols |= !dim.is_constant(); });
  if (has_symbols) return std::nullopt;

  std::vector<Tensor> constants;
  for (const Value* operand : operands) {
    const Tensor* constant = known_constant(operand);
    if (constant != nullptr && constant->size() <= kMostReadElements) constants.push_back(*constant);
  }
  if (constants.size() == operands.size()) return dims_of(evaluate(op, constants)[0]);
  try {
    return Folder(type).fold(op, operands);
  } catch (const Error& error) {
    // What overflows as a Dim, or grows too complicated, is left to run as a tensor.
    if (error.kind() != ErrorKind::InvalidArgument && error.kind() != ErrorKind::Unsupported) throw;
    return std::nullopt;
  }
}

std::optional<Shape> known_dims(const Value* value) {
  if (const Tensor* constant = known_constant(value)) return dims_of(*constant);
  const auto* listed = value->produced_by<FromDims>();
  if (listed == nullptr) return std::nullopt;
  Shape dims = listed->values;
  if (listed->element == DataType::Bool) std::ranges::transform(dims, dims.begin(), is_nonzero);
  return dims;
}

}  // namespace kiln::ir
