#include "ir/type_rules.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "ir/op_fields.h"
#include "ir/scalar_eval.h"
#include "shape/model_fault.h"
#include "support/element.h"
#include "support/limits.h"

namespace kiln::ir {
namespace {

using Types = std::vector<TensorType>;

template <class... Args>
void require(bool holds, FormatString<Args...> pattern, const Args&... arguments) {
  if (!holds) fail<Args...>(ErrorKind::InvalidModel, pattern, arguments...);
}

template <class Enum>
void check_enum(Enum value, Enum last, std::string_view what) {
  require(value <= last, "there is no {} number {}", what, static_cast<int>(value));
}

void check_count(std::size_t count, std::size_t expected, std::string_view what) {
  require(count == expected, "expected {} {}, but there are {}", expected, what, count);
}

void check_rank(const TensorType& type, int rank) {
  require(type.rank() == rank, "expected rank {}, but got {}", rank, type);
}

void check_least_rank(const TensorType& type, int rank) {
  require(type.rank() >= rank, "expected rank {} or more, but got {}", rank, type);
}

void check_element(const TensorType& type, DataType element) {
  require(type.element == element, "expected {} elements, but got {}", element, type);
}

void check_scalar(const TensorType& type, DataType element) {
  check_element(type, element);
  check_rank(type, 0);
}

void check_float(const TensorType& type) {
  require(is_float(type.element), "expected floats, but got {}", type);
}

void check_number(const TensorType& type) {
  require(type.element != DataType::Bool, "expected numbers, but got {}", type);
}

void check_factors(const TensorType& x, const TensorType& weights) {
  check_number(x);
  check_element(weights, x.element == DataType::UInt8 ? DataType::Int8 : x.element);
}

void check_axis(int axis, const TensorType& type) {
  require(axis >= 0 && axis < type.rank(), "{} has no axis {}", type, axis);
}

void check_sorted_axes(const Axes& axes, const TensorType& type) {
  require(!axes.empty() && std::ranges::adjacent_find(axes, std::greater_equal()) == axes.end(),
          "the axes {} are not one or more in increasing order", axes);
  for (const int axis : axes) check_axis(axis, type);
}

void check_non_negative(const Shape& dims, std::string_view what) {
  for (const Dim& dim : dims) require(dim.bounds().max >= 0, "{} cannot be negative: {}", what, dims);
}

// The one size that two must be.
Dim common(const Dim& a, const Dim& b, std::string_view what) {
  require(!provably_different(a, b), "{} differ: {} and {}", what, a, b);
  return simpler(a, b);
}

Dim common_unless_one(const Dim& a, const Dim& b, std::string_view what) {
  return a == 1 ? b : b == 1 ? a : common(a, b, what);
}

bool may_be(const Shape& a, const Shape& b) {
  return std::ranges::equal(a, b, [](const Dim& x, const Dim& y) { return !provably_different(x, y); });
}

void check_may_be(const TensorType& type, const TensorType& expected, std::string_view what) {
  require(type.element == expected.element && may_be(type.shape, expected.shape), "{} is {} rather than {}",
          what, type, expected);
}

// Rank 0, or each dimension either that of `shape` or the constant 1.
void check_spreads_over(const TensorType& type, const Shape& shape) {
  const auto fits = [](const Dim& own, const Dim& full) {
    return own == 1 || !provably_different(own, full);
  };
  require(type.shape.empty() || std::ranges::equal(type.shape, shape, fits), "{} does not broadcast to {}",
          type, shape);
}

void check_indexing(const TensorType& data, const Axes& axis_of, std::span<const TensorType> indices,
                    const Shape& shape) {
  check_count(axis_of.size(), data.shape.size(), "entries in axis_of");
  check_count(indices.size(), static_cast<std::size_t>(std::ranges::count(axis_of, kIndexed)),
              "index operands");
  for (int axis = 0; axis < data.rank(); ++axis) {
    const int from = axis_of[axis];
    if (from == kIndexed) continue;
    require(from >= 0 && from < std::ssize(shape), "the shape {} has no axis {}", shape, from);
    require(!provably_less(data.shape[axis], shape[from]), "axis {} of {} is shorter than {}", axis, data,
            shape[from]);
  }
  for (const TensorType& index : indices) {
    require(index.element == DataType::Int32 || index.element == DataType::Int64,
            "indices must be int32 or int64, but got {}", index);
    check_spreads_over(index, shape);
  }
}

// Gives [N, output..., channels].
Shape windowed_shape(const Window& window, const TensorType& x, const Dim& channels) {
  // Keeps every position that a kernel computes far inside 64 bits.
  constexpr std::int64_t kLargestStep = std::numeric_limits<std::int32_t>::max();
  constexpr std::int64_t kLargestPad = std::int64_t{1} << 48;
  check_least_rank(x, 3);
  const std::size_t rank = x.shape.size() - 2;
  for (const Extents* values : {&window.size, &window.stride, &window.dilation}) {
    check_count(values->size(), rank, "window sizes, strides and dilations");
    for (const std::int64_t value : *values) {
      require(value >= 1 && value <= kLargestStep, "a window's size, stride or dilation cannot be {}", value);
    }
  }
  check_count(window.pad_before.size(), rank, "pads");
  check_count(window.output.size(), rank, "output sizes");
  for (const Dim& pad : window.pad_before) {
    require(pad.bounds().min <= kLargestPad && pad.bounds().max >= -kLargestPad, "the pad {} is too large",
            pad);
  }
  Shape shape = {x.shape.front()};
  shape.insert(shape.end(), window.output.begin(), window.output.end());
  shape.push_back(channels);
  return shape;
}

// One overload for each primitive.
class Rules {
 public:
  Rules(std::span<const TensorType> operands, std::span<const Graph> regions)
      : operands_(operands), regions_(regions) {}

  Types operator()(const Constant& op) const {
    expect_operands(0);
    if (op.value.type() == DataType::Bool) {
      require(std::ranges::all_of(op.value.bytes(), [](std::byte value) { return value <= std::byte{1}; }),
              "a bool is neither 0 nor 1");
    }
    return {{op.value.type(), to_shape(op.value.shape())}};
  }

  Types operator()(const Iota& op) const {
    expect_operands(0);
    return {{DataType::Int64, {op.size}}};
  }

  Types operator()(const Map& op) const {
    check_enum(op.fn, ScalarFn::Select, "scalar function");
    check_enum(op.to, DataType::Bool, "data type");
    expect_operands(static_cast<std::size_t>(arity(op.fn)));
    const bool selects = op.fn == ScalarFn::Select;
    const DataType element = operands_.back().element;
    if (selects) check_element(operands_[0], DataType::Bool);
    for (const TensorType& operand : operands_.subspan(selects ? 1 : 0)) check_element(operand, element);
    require(accepts(op.fn, element), "it does not take {} elements", element);

    Shape shape;
    for (const TensorType& operand : operands_) {
      if (operand.shape.empty()) continue;
      if (shape.empty()) shape.assign(operand.shape.size(), 1);
      check_rank(operand, static_cast<int>(shape.size()));
      for (std::size_t axis = 0; axis < shape.size(); ++axis) {
        shape[axis] = common_unless_one(shape[axis], operand.shape[axis], "the operands' sizes");
      }
    }
    require(!is_conversion(op.fn) || converts_to(op.fn, op.to), "it does not give {} elements", op.to);
    return {{op.result_type(element), shape}};
  }

  Types operator()(const Reshape& op) const {
    const TensorType& x = only_operand();
    require(!provably_different(product(x.shape), product(op.shape)), "cannot reshape {} to {}", x, op.shape);
    return {{x.element, op.shape}};
  }

  Types operator()(const Transpose& op) const {
    const TensorType& x = only_operand();
    check_count(op.permutation.size(), x.shape.size(), "axes in the permutation");
    Shape shape;
    for (const int axis : op.permutation) {
      check_axis(axis, x);
      require(std::ranges::count(op.permutation, axis) == 1, "{} is not a permutation", op.permutation);
      shape.push_back(x.shape[axis]);
    }
    return {{x.element, shape}};
  }

  Types operator()(const Broadcast& op) const {
    const TensorType& x = only_operand();
    const auto fits = [](const Dim& own, const Dim& full) {
      return !provably_different(own, 1) || !provably_different(own, full);
    };
    require(std::ranges::equal(x.shape, op.shape, fits), "{} does not broadcast to {}", x, op.shape);
    return {{x.element, op.shape}};
  }

  Types operator()(const Slice& op) const {
    const TensorType& x = only_operand();
    for (const std::size_t count : {op.starts.size(), op.sizes.size(), op.steps.size()}) {
      check_count(count, x.shape.size(), "starts, sizes and steps");
    }
    for (int axis = 0; axis < x.rank(); ++axis) {
      require(op.steps[axis] != 0, "a step cannot be 0");
      if (op.sizes[axis].bounds().min <= 0) continue;
      for (const Dim& end : {op.starts[axis], op.starts[axis] + (op.sizes[axis] - 1) * op.steps[axis]}) {
        require(end.bounds().max >= 0 && !provably_less_equal(x.shape[axis], end),
                "position {} is outside axis {} of {}", end, axis, x);
      }
    }
    return {{x.element, op.sizes}};
  }

  Types operator()(const Pad& op) const {
    expect_operands(2);
    TensorType result = operands_[0];
    check_scalar(operands_[1], result.element);
    for (const Shape* amounts : {&op.before, &op.after}) {
      check_count(amounts->size(), result.shape.size(), "pads on each side");
      check_non_negative(*amounts, "a pad");
      for (int axis = 0; axis < result.rank(); ++axis) result.shape[axis] += (*amounts)[axis];
    }
    return {result};
  }

  Types operator()(const Concat& op) const {
    expect_at_least(1);
    TensorType result = operands_[0];
    check_axis(op.axis, result);
    for (const TensorType& part : operands_.subspan(1)) {
      check_element(part, result.element);
      check_rank(part, result.rank());
      for (int axis = 0; axis < result.rank(); ++axis) {
        Dim& size = result.shape[axis];
        size = axis == op.axis ? size + part.shape[axis]
                               : common(size, part.shape[axis], "the parts' other sizes");
      }
    }
    return {result};
  }

  Types operator()(const Gather& op) const {
    expect_at_least(1);
    check_indexing(operands_[0], op.axis_of, operands_.subspan(1), op.shape);
    return {{operands_[0].element, op.shape}};
  }

  Types operator()(const Reduce& op) const {
    TensorType result = only_operand();
    check_enum(op.kind, Reduction::ArgMin, "reduction");
    check_sorted_axes(op.axes, result);
    if (op.kind <= Reduction::Product) check_number(result);
    if (op.kind >= Reduction::ArgMax) {
      check_count(op.axes.size(), 1, "axis");
      result.element = DataType::Int64;
    }
    for (const int axis : op.axes) result.shape[axis] = 1;
    return {result};
  }

  Types operator()(const Pool& op) const {
    const TensorType& x = only_operand();
    check_enum(op.kind, Pooling::PaddedAverage, "pooling");
    if (op.kind == Pooling::Sum) check_number(x);
    if (op.kind >= Pooling::Average) check_float(x);
    check_least_rank(x, 3);
    check_count(op.pad_after.size(), op.kind == Pooling::PaddedAverage ? x.shape.size() - 2 : 0,
                "trailing pads");
    check_non_negative(op.window.pad_before, "a pad");
    check_non_negative(op.pad_after, "a pad");
    return {{x.element, windowed_shape(op.window, x, x.shape.back())}};
  }

  Types operator()(const Scan& op) const {
    const TensorType& x = only_operand();
    require(op.kind == Reduction::Sum || op.kind == Reduction::Product,
            "only sums and products can be scanned");
    check_number(x);
    check_axis(op.axis, x);
    return {x};
  }

  Types operator()(const MatMul& /*op*/) const {
    expect_operands(2);
    const TensorType& a = operands_[0];
    const TensorType& b = operands_[1];
    check_factors(a, b);
    check_least_rank(a, 2);
    if (b.rank() != 2) check_rank(b, a.rank());
    common(a.shape.back(), b.shape[b.rank() - 2], "the inner sizes");
    TensorType result = {product_type(a.element), a.shape};
    result.shape.back() = b.shape.back();
    for (int axis = 0; axis < b.rank() - 2; ++axis) {
      result.shape[axis] = common_unless_one(a.shape[axis], b.shape[axis], "the batch sizes");
    }
    return {result};
  }

  Types operator()(const PackedMatMul& op) const {
    if (operands_.size() != 4) expect_operands(3);
    TensorType result = operands_[0];
    require(is_short_float(result.element) || result.element == DataType::Float32,
            "expected floats of 16 or 32 bits, but got {}", result);
    check_least_rank(result, 2);
    require(op.bits == 4 || op.bits == 8, "codes have 4 or 8 bits, not {}", op.bits);
    require(
        op.block >= 1 && op.block <= std::numeric_limits<std::int32_t>::max() && op.block * op.bits % 8 == 0,
        "a block cannot have {} codes of {} bits", op.block, op.bits);
    const Dim blocks = ceil_div(result.shape.back(), op.block);
    check_rank(operands_[1], 2);
    result.shape.back() = operands_[1].shape.front();
    check_may_be(operands_[1], {DataType::UInt8, {result.shape.back(), blocks * (op.block * op.bits / 8)}},
                 "the codes");
    for (const TensorType& operand : operands_.subspan(2))
      check_may_be(operand, {DataType::Float32, {result.shape.back(), blocks}}, "a parameter of the blocks");
    require(blocks.is_constant() && is_static(operands_[1].shape) && is_static(operands_[2].shape) &&
                is_static(operands_.back().shape) && operands_[0].shape.back().is_constant(),
            "the sizes of the weights must be constants");
    return {result};
  }

  Types operator()(const Conv& op) const {
    check_non_negative(op.window.pad_before, "a pad");
    return convolution(op.window, op.groups);
  }

  Types operator()(const ConvTranspose& op) const {
    Types types = convolution(op.window, op.groups);
    check_element(operands_[0], types.front().element);
    return types;
  }

  Types operator()(const Attention& op) const {
    if (operands_.size() != 4) expect_operands(3);
    require(std::isfinite(op.scale), "the scale cannot be {}", op.scale);
    for (const TensorType& operand : operands_) {
      check_float(operand);
      check_rank(operand, 4);
    }
    for (const TensorType& operand : operands_.first(3)) check_element(operand, operands_[0].element);
    const Shape& q = operands_[0].shape;
    const Shape& k = operands_[1].shape;
    const Shape& v = operands_[2].shape;
    const Dim batch = common(common(q[0], k[0], "the batch sizes"), v[0], "the batch sizes");
    const Dim keys = common(k[1], v[1], "the numbers of keys and values");
    const Dim groups = common(k[2], v[2], "the heads of keys and values");
    common(q[3], k[3], "the sizes of queries and keys");
    require(groups == 0 ? !provably_different(q[2], 0) : !provably_different(floor_mod(q[2], groups), 0),
            "{} query heads cannot share {} key heads", q[2], groups);
    if (operands_.size() == 4) check_spreads_over(operands_[3], {batch, q[2], q[1], keys});
    return {{operands_[0].element, {batch, q[1], q[2], v[3]}}};
  }

  Types operator()(const Norm& op) const {
    const TensorType& x = only_operand();
    check_float(x);
    check_sorted_axes(op.axes, x);
    require(std::isfinite(op.epsilon) && op.epsilon >= 0, "epsilon cannot be {}", op.epsilon);
    return {x};
  }

  Types operator()(const Softmax& op) const {
    const TensorType& x = only_operand();
    check_float(x);
    check_axis(op.axis, x);
    return {x};
  }

  Types operator()(const Scatter& op) const {
    expect_at_least(2);
    const TensorType& data = operands_[0];
    check_enum(op.combine, Combine::Max, "way to combine");
    if (op.combine == Combine::Add || op.combine == Combine::Mul) check_number(data);
    check_element(operands_[1], data.element);
    check_indexing(data, op.axis_of, operands_.subspan(2), operands_[1].shape);
    return {data};
  }

  Types operator()(const Sort& op) const {
    TensorType values = only_operand();
    check_least_rank(values, 1);
    require(!provably_less(values.shape.back(), op.count), "cannot take {} from the rows of {}", op.count,
            values);
    values.shape.back() = op.count;
    return {values, {DataType::Int64, values.shape}};
  }

  Types operator()(const Compact& /*op*/) const {
    const TensorType& x = only_operand();
    check_element(x, DataType::Bool);
    check_rank(x, 1);
    return {{DataType::Int64, x.shape}, {DataType::Int64, {1}}};
  }

  Types operator()(const Suppress& /*op*/) const {
    expect_operands(5);
    const TensorType& scores = operands_[1];
    check_element(scores, DataType::Float32);
    check_rank(scores, 3);
    check_may_be(operands_[0], {DataType::Float32, {scores.shape[0], scores.shape[2], 4}}, "the boxes' type");
    check_scalar(operands_[2], DataType::Int64);
    check_scalar(operands_[3], DataType::Float32);
    check_scalar(operands_[4], DataType::Float32);
    return {{DataType::Int64, scores.shape}};
  }

  Types operator()(const FromDims& op) const {
    expect_operands(0);
    require(!is_float(op.element), "its elements cannot be floats");
    check_count(op.values.size(), static_cast<std::size_t>(element_count(op.shape)), "values");
    return {{op.element, to_shape(op.shape)}};
  }

  Types operator()(const ToDims& op) const {
    limits::kRunTimeSizes.check(std::ssize(op.symbols));
    check_may_be(only_operand(), {DataType::Int64, {std::ssize(op.symbols)}}, "the operand");
    for (const Dim& symbol : op.symbols) {
      // A symbol with equal bounds is a constant.
      if (symbol.is_constant()) continue;
      require(symbol.symbol_name() != nullptr && std::ranges::count(op.symbols, symbol) == 1,
              "{} is not a symbol of its own", symbol);
    }
    return {};
  }

  Types operator()(const Custom& op) const {
    require(!op.results.empty(), "the plugin '{}' has no outputs", op.name);
    return op.results;
  }

  Types operator()(const If& op) const {
    expect_at_least(1);
    check_scalar(operands_[0], DataType::Bool);
    std::ranges::for_each(op.results, check_type);
    for (const Graph& region : regions_) check_region(region, operands_.subspan(1), op.results);
    return op.results;
  }

  Types operator()(const Loop& op) const {
    const auto state_count = static_cast<std::size_t>(op.state_count);
    require(op.state_count >= 0 && state_count <= op.results.size(), "{} results cannot hold {} states",
            op.results.size(), op.state_count);
    expect_at_least(2 + state_count);
    check_scalar(operands_[0], DataType::Int64);
    check_scalar(operands_[1], DataType::Bool);
    std::ranges::for_each(op.results, check_type);

    Types inputs(operands_.begin() + 1, operands_.end());
    inputs[0] = operands_[0];
    Types outputs = {operands_[1]};
    for (std::size_t index = 0; index < op.results.size(); ++index) {
      TensorType& output = outputs.emplace_back(op.results[index]);
      if (index < state_count) {
        check_may_be(operands_[2 + index], output, "an initial state");
      } else {
        check_least_rank(output, 1);
        output.shape.erase(output.shape.begin());
      }
    }
    const Graph& body = regions_[0];
    check_region(body, inputs, outputs);
    for (std::size_t index = 1; index <= state_count; ++index) {
      // A symbol of the state may take another value on the next trip.
      const TensorType& next = body.outputs()[index].value->type();
      TensorType expected = body.inputs()[index]->type();
      for (int axis = 0; axis < next.rank(); ++axis) {
        if (expected.shape[axis].symbol_name() != nullptr) expected.shape[axis] = next.shape[axis];
      }
      check_may_be(next, expected, "a next state");
    }
    return op.results;
  }

 private:
  void expect_operands(std::size_t count) const { check_count(operands_.size(), count, "operands"); }

  void expect_at_least(std::size_t count) const {
    require(operands_.size() >= count, "expected {} or more operands, but there are {}", count,
            operands_.size());
  }

  const TensorType& only_operand() const {
    expect_operands(1);
    return operands_[0];
  }

  Types convolution(const Window& window, std::int64_t groups) const {
    expect_operands(2);
    const TensorType& x = operands_[0];
    const TensorType& weights = operands_[1];
    check_factors(x, weights);
    check_least_rank(x, 3);
    check_rank(weights, x.rank());
    const Dim& filters = weights.shape.front();
    const Shape shape = windowed_shape(window, x, filters);
    require(may_be(Shape(weights.shape.begin() + 1, weights.shape.end() - 1), to_shape(window.size)),
            "the weights {} do not have the window {}", weights, window.size);
    require(groups >= 1 && !provably_different(floor_mod(filters, groups), 0),
            "{} filters cannot form {} groups", filters, groups);
    common(x.shape.back(), weights.shape.back() * groups, "the channels of the input and of the weights");
    return {{product_type(x.element), shape}};
  }

  static void check_region(const Graph& region, std::span<const TensorType> inputs, const Types& outputs) {
    check_count(region.inputs().size(), inputs.size(), "inputs of a region");
    check_count(region.outputs().size(), outputs.size(), "outputs of a region");
    for (std::size_t index = 0; index < inputs.size(); ++index) {
      check_may_be(region.inputs()[index]->type(), inputs[index], "a region's input");
    }
    for (std::size_t index = 0; index < outputs.size(); ++index) {
      check_may_be(region.outputs()[index].value->type(), outputs[index], "a region's output");
    }
  }

  std::span<const TensorType> operands_;
  std::span<const Graph> regions_;
};

/// Float8 has no arithmetic but products.
template <class... Primitives>
void check_float8_only_in(const Op& op, std::span<const TensorType> operands) {
  require((std::holds_alternative<Primitives>(op) || ...) ||
              std::ranges::count(operands, DataType::Float8, &TensorType::element) == 0,
          "it does not take {} elements", DataType::Float8);
}

std::string_view name_in_errors(const Op& op) {
  const auto* map = std::get_if<Map>(&op);
  return map != nullptr && map->fn <= ScalarFn::Select ? to_string(map->fn) : name_of(op);
}

}  // namespace

void check_type(const TensorType& type) {
  check_enum(type.element, DataType::Bool, "data type");
  limits::kRank.check(type.rank());
  check_non_negative(type.shape, "a dimension");
  // Strides multiply the other sizes even where one is zero.
  Extents smallest;
  for (const Dim& dim : type.shape) smallest.push_back(std::max<std::int64_t>(dim.bounds().min, 1));
  as_model_fault([&] { return element_count(smallest); });
}

std::vector<TensorType> result_types(const Op& op, std::span<const TensorType> operands,
                                     std::span<const Graph> regions) {
  try {
    const std::size_t region_count = std::holds_alternative<If>(op)     ? 2
                                     : std::holds_alternative<Loop>(op) ? 1
                                                                        : 0;
    check_count(regions.size(), region_count, "regions");
    check_float8_only_in<Map, Reshape, Transpose, Broadcast, Slice, Pad, Concat, Gather, MatMul, Conv>(
        op, operands);
    Types types = std::visit(Rules(operands, regions), op);
    std::ranges::for_each(types, check_type);
    return types;
  } catch (const Error& error) {
    if (error.kind() != ErrorKind::InvalidModel && error.kind() != ErrorKind::InvalidArgument) throw;
    fail(ErrorKind::InvalidModel, "{}: {}", name_in_errors(op), error.what());
  }
}

}  // namespace kiln::ir
