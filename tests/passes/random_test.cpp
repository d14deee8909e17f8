// Optimisation must keep the results of seeded random graphs, which bring rules together in ways that no case
// does.

#include <gtest/gtest.h>

#include <algorithm>
#include <cstdlib>
#include <random>

#include "ir/builder.h"
#include "ir/text.h"
#include "passes/check.h"
#include "passes/views.h"
#include "testing/tensors.h"

namespace kiln::passes::test {
namespace {

using ir::Axes;
using ir::ScalarFn;
using ir::Value;

class RandomGraph {
 public:
  explicit RandomGraph(unsigned seed) : random_(seed) {
    const Dim batch = one_in(2) ? Dim::symbol("n", {1, 8}) : Dim(1 + below(3));
    Shape shape = {batch};
    for (int axis = 1 + below(3); axis > 0; --axis) shape.emplace_back(choose(Extents{1, 2, 3, 4, 6, 8}));
    values_ = {graph_.add_input("x", {DataType::Float32, shape}),
               graph_.add_input("y", {DataType::Float32, shape})};
    for (int steps = 4 + below(20); steps > 0; --steps) {
      Value* next = step(one_in(4) ? choose(values_) : values_.back());
      if (next->rank() <= 6 && provably_less_equal(product(next->shape()), 4096)) values_.push_back(next);
    }
    graph_.add_output("last", values_.back());
    if (one_in(2)) graph_.add_output("other", choose(values_));
  }

  const ir::Graph& graph() const { return graph_; }

 private:
  int below(std::int64_t limit) { return static_cast<int>(random_() % static_cast<unsigned>(limit)); }
  bool one_in(int count) { return below(count) == 0; }
  template <class T>
  T choose(const std::vector<T>& items) {
    return items[below(std::ssize(items))];
  }

  Value* weights(const Shape& shape) {
    return builder_.constant(kiln::test::random_tensor(DataType::Float32, evaluate(shape, {}), random_()));
  }

  /// A constant, or an earlier value, that broadcasts to the shape of `x`.
  Value* partner(Value* x) {
    if (one_in(4)) return builder_.scalar(DataType::Float32, choose(std::vector{0.0, 1.0, 0.5, -1.5}));
    std::vector<Value*> fitting = values_;
    std::erase_if(fitting, [&](const Value* y) { return product(y->shape()) != product(x->shape()); });
    if (!fitting.empty() && one_in(2)) return builder_.reshape(choose(fitting), x->shape());
    Shape shape = x->shape();
    for (int axis = 0; axis < x->rank(); ++axis) {
      if (!shape[axis].is_constant() || !one_in(axis == x->rank() - 1 ? 1 : 4)) shape[axis] = 1;
    }
    return one_in(4) ? builder_.broadcast_to(weights(shape), x->shape()) : weights(shape);
  }

  Value* transpose(Value* x) {
    Axes permutation = axis_range(0, x->rank());
    for (int axis = 1; axis < x->rank(); ++axis) std::swap(permutation[axis], permutation[below(axis + 1)]);
    return builder_.transpose(x, permutation);
  }

  Value* reshape(Value* x, int axis) {
    Shape shape = x->shape();
    if (axis > 0 && !one_in(3)) {
      shape[axis - 1] *= shape[axis];
      shape.erase(shape.begin() + axis);
    }
    if (one_in(2)) {
      axis = below(std::ssize(shape));
      const std::int64_t factor = 1 + below(3);
      if (!shape[axis].is_multiple_of(factor)) return x;
      shape[axis] = exact_div(shape[axis], factor).value();
      shape.insert(shape.begin() + axis + below(2), factor);
    }
    return builder_.reshape(x, shape);
  }

  Value* slice(Value* x, int axis) {
    const std::int64_t limit = x->shape()[axis].bounds().min;
    const int start = below(limit);
    const int step = choose(std::vector{1, 1, 1, 2, -1});
    const int size = 1 + below(step > 0 ? (limit - start + step - 1) / step : start + 1);
    if (!one_in(3)) return builder_.slice(x, axis, start, size, step);
    Extents indices;
    const std::int64_t wrap = one_in(3) ? -limit : 0;
    for (int i = 0; i < size; ++i) indices.push_back(one_in(8) ? below(limit) : start + i * step + wrap);
    const Extents shape = size == 1 ? Extents{} : Extents{size};
    return x->rank() > 1
               ? builder_.take(x, builder_.constant(Tensor::copy_of(DataType::Int64, shape, indices)), axis)
               : x;
  }

  Value* assign_to_slice(Value* x, int axis) {
    const std::int64_t limit = x->shape()[axis].bounds().min;
    const int start = below(limit);
    const int step = choose(std::vector{1, 1, 2, 3});
    const int size = 1 + below((limit - start + step - 1) / step);
    Extents indices = {one_in(3) ? start - limit : start};
    while (std::ssize(indices) < size) indices.push_back(indices.back() + step);
    Extents shape(x->shape().size(), 1);
    shape[axis] = size;
    Axes axis_of = axis_range(0, x->rank());
    axis_of[axis] = ir::kIndexed;
    Value* other = builder_.broadcast_to(partner(x), x->shape());
    Value* updates = builder_.slice(other, axis, below(limit - size + 1), size);
    return builder_.add(ir::Scatter{axis_of},
                        {x, updates, builder_.constant(Tensor::copy_of(DataType::Int64, shape, indices))});
  }

  Value* repeat(Value* x, int axis) {
    Shape shape = x->shape();
    shape.insert(shape.begin() + axis + 1, 1);
    Value* split = builder_.reshape(x, shape);
    shape[axis + 1] = 2;
    return builder_.broadcast_to(split, shape);
  }

  Value* pad(Value* x, int axis) {
    ir::Pad op{Shape(x->shape().size(), 0), Shape(x->shape().size(), 0)};
    op.before[axis] = below(2);
    op.after[axis] = below(3);
    return builder_.add(op, {x, builder_.scalar(DataType::Float32, one_in(4) ? 1 : 0)});
  }

  Value* window(Value* x) {
    if (x->rank() < 3 || !is_static(std::span(x->shape()).subspan(1))) return x;
    ir::Window taps;
    for (int axis = 1; axis < x->rank() - 1; ++axis) {
      const std::int64_t padding = one_in(4) ? 1 : 0;
      const std::int64_t input = x->shape()[axis].constant();
      taps.size.push_back(1 + padding + below(std::min<std::int64_t>(input, 2)));
      taps.stride.push_back(1 + below(2));
      taps.dilation.push_back(1);
      taps.pad_before.emplace_back(padding);
      taps.output.emplace_back((input + 2 * padding - taps.size.back()) / taps.stride.back() + 1);
    }
    if (one_in(3))
      return builder_.add(ir::Pool{one_in(2) ? ir::Pooling::Max : ir::Pooling::Average, taps}, {x});
    return builder_.add(ir::Conv{taps},
                        {x, weights(joined(joined({8}, to_shape(taps.size)), {x->shape().back()}))});
  }

  Value* dense(Value* x) {
    return x->rank() > 1 && x->shape().back().is_constant()
               ? builder_.matmul(x, weights({x->shape().back(), 8}))
               : x;
  }

  Value* attend(Value* x) {
    if (x->rank() < 2 || !provably_less_equal(x->shape()[x->rank() - 2], 16)) return x;
    Axes swap = axis_range(0, x->rank());
    std::swap(swap[x->rank() - 2], swap.back());
    x = builder_.map(ScalarFn::Tanh, {x});
    Value* scores = builder_.matmul(builder_.map(ScalarFn::Mul, x, 0.25), builder_.transpose(x, swap));
    for (int steps = below(3); steps > 0; --steps) {
      scores = builder_.map(one_in(3) ? ScalarFn::Mul : ScalarFn::Add, {scores, partner(scores)});
    }
    return builder_.matmul(builder_.add(ir::Softmax{x->rank() - 1}, {scores}), x);
  }

  Value* step(Value* x) {
    using enum ScalarFn;
    const int axis = below(x->rank());
    switch (below(21)) {
      case 0:
      case 1:
      case 2: return transpose(x);
      case 3:
      case 4:
      case 5: return reshape(x, axis);
      case 6:
      case 7: return slice(x, axis);
      case 8: return repeat(x, axis);
      case 9: return pad(x, axis);
      case 10: return builder_.concat({x, builder_.broadcast_to(partner(x), x->shape())}, axis);
      case 11: return builder_.reduce(one_in(2) ? ir::Reduction::Mean : ir::Reduction::Max, x, {axis});
      case 12:
        return one_in(2) ? builder_.add(ir::Norm{{axis}, 0.5, one_in(2)}, {x})
                         : builder_.add(ir::Softmax{axis}, {x});
      case 13: return window(x);
      case 14: return dense(x);
      case 15: return attend(x);
      case 20: return assign_to_slice(x, axis);
      case 16: return builder_.map(one_in(2) ? Tanh : Neg, {x});
      default: {
        Value* other = partner(x);
        const ScalarFn fn = choose(std::vector{Add, Add, Sub, Mul, Max});
        return one_in(4) ? builder_.map(fn, {other, x}) : builder_.map(fn, {x, other});
      }
    }
  }

  std::mt19937 random_;
  ir::Graph graph_;
  ir::Builder builder_{graph_};
  std::vector<Value*> values_;
};

TEST(RandomGraphs, KeepTheirResults) {
  const char* requested = std::getenv("KILN_RANDOM_GRAPHS");
  const unsigned long count = requested != nullptr ? std::stoul(requested) : 2000;
  for (unsigned seed = 0; seed < count; ++seed) {
    const RandomGraph random(seed);
    EXPECT_NO_THROW(optimize_and_compare(random.graph()));
    ASSERT_FALSE(HasFailure()) << "seed " << seed << ":\n" << ir::to_text(random.graph());
  }
}

}  // namespace
}  // namespace kiln::passes::test
