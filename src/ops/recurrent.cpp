// RNN, GRU and LSTM: the inputs of all steps are projected in one product, and a Loop does the rest.

#include <algorithm>
#include <cctype>

#include "ops/activation.h"
#include "ops/region.h"
#include "ops/slicing.h"
#include "ops/table.h"

namespace kiln::ops {
namespace {

using Activation = std::function<Expr(Expr)>;

// Hands out the values of a list attribute to the activations that take one.
class Parameters {
 public:
  explicit Parameters(std::vector<double> values) : values_(std::move(values)) {}
  double next(double fallback) { return used_ < values_.size() ? values_[used_++] : fallback; }

 private:
  std::vector<double> values_;
  std::size_t used_ = 0;
};

Activation activation_named(std::string name, Parameters& alphas, Parameters& betas) {
  std::ranges::transform(name, name.begin(), [](unsigned char letter) { return std::tolower(letter); });
  if (name == "sigmoid") return [](Expr x) { return map(Fn::Sigmoid, x); };
  if (name == "tanh") return [](Expr x) { return map(Fn::Tanh, x); };
  if (name == "relu") return [](Expr x) { return maximum(x, 0); };
  if (name == "softsign") return softsign;
  if (name == "softplus") return softplus;
  if (name == "elu") return [a = alphas.next(1)](Expr x) { return elu(x, a); };
  if (name == "leakyrelu") return [a = alphas.next(0.01F)](Expr x) { return leaky_relu(x, a); };
  if (name == "thresholdedrelu") return [a = alphas.next(1)](Expr x) { return thresholded_relu(x, a); };
  if (name == "affine") return [a = alphas.next(1), b = betas.next(0)](Expr x) { return x * a + b; };
  if (name == "scaledtanh") {
    return [a = alphas.next(1), b = betas.next(1)](Expr x) { return map(Fn::Tanh, x * b) * a; };
  }
  if (name == "hardsigmoid") {
    return [a = alphas.next(0.2F), b = betas.next(0.5)](Expr x) { return hard_sigmoid(x, a, b); };
  }
  invalid("'{}' is not an activation of a recurrent layer", name);
}

// What a cell sees in one step. Each tensor has a first axis for the directions, and gates lie side by side
// on the last axis.
struct Step {
  const Call& call;
  std::span<const Activation> activations;
  Expr projected;  // [batch, gates * hidden], with its bias
  Expr weights;    // [hidden, gates * hidden]
  Expr bias;       // [1, gates * hidden], or nothing
  Expr peepholes;  // [1, 3 * hidden], or nothing
  Exprs state;     // [batch, hidden] each

  Expr gates(Expr x, int first, int count = 1) const {
    const Dim& hidden = weights.dim(1);
    return x ? slice(x, x.rank() - 1, first * hidden, count * hidden) : x;
  }

  Expr recurrence(Expr hidden, int first, int count) const {
    const Expr product = matmul(hidden, gates(weights, first, count));
    return plus_optional(product, gates(bias, first, count));
  }

  Expr activate(std::size_t index, Expr x) const {
    return activations[index](call.has("clip") ? clamp(x, -call.number("clip"), call.number("clip")) : x);
  }
};

Exprs rnn_step(const Step& step) {
  return {step.activate(0, step.projected + step.recurrence(step.state[0], 0, 1))};
}

Exprs gru_step(const Step& step) {
  const Expr hidden = step.state[0];
  const bool linear_first = step.call.flag("linear_before_reset");
  const Expr recurrent = step.recurrence(hidden, 0, linear_first ? 3 : 2);
  const auto gate = [&](int index) {
    const Expr own = step.gates(step.projected, index);
    return step.activate(0, own + step.gates(recurrent, index));
  };
  const Expr update = gate(0);
  const Expr reset = gate(1);
  const Expr memory = linear_first ? reset * step.gates(recurrent, 2) : step.recurrence(reset * hidden, 2, 1);
  const Expr fresh = step.activate(1, step.gates(step.projected, 2) + memory);
  const Expr kept = update * hidden;
  return {(1 - update) * fresh + kept};
}

Exprs lstm_step(const Step& step) {
  const Expr sums = step.projected + step.recurrence(step.state[0], 0, 4);
  const auto gate = [&](int index, Expr cell) {
    const Expr sum = step.gates(sums, index);
    return step.activate(0, step.peepholes ? sum + step.gates(step.peepholes, index) * cell : sum);
  };
  const Expr input = gate(0, step.state[1]);
  const Expr kept = (step.call.flag("input_forget") ? 1 - input : gate(2, step.state[1])) * step.state[1];
  const Expr cell = kept + input * step.activate(1, step.gates(sums, 3));
  const Expr output = gate(1, cell);
  return {output * step.activations[2](cell), cell};
}

struct Cell {
  int gate_count;
  int state_count;
  std::vector<std::string> activations;
  Exprs (*step)(const Step&);
};

// Directions that share a loop, in which each step is one batched product.
struct Directions {
  int first = 0;
  // For each, whether it runs backwards.
  std::vector<bool> are_reversed;

  int count() const { return static_cast<int>(are_reversed.size()); }
  Expr own(Expr x, int axis = 0) const { return slice(x, axis, first, count()); }

  // Stacks a tensor for each direction on axis 1, with time on axis 0 turned to or from the order of its
  // steps.
  Expr in_step_order(const std::function<Expr(int)>& make) const {
    Exprs parts;
    for (int i = 0; i < count(); ++i) parts.push_back(are_reversed[i] ? reverse(make(i), 0) : make(i));
    return stack(parts, 1);
  }
};

// `x` is [time, batch, features]. Gives the final state, then the output of each step.
Exprs run_directions(const Call& call, const Cell& cell, std::span<const Activation> activations, Expr x,
                     const Directions& directions) {
  Emitter& emitter = call.emitter();
  const Dim hidden = call.input(2).dim(2);
  const Dim width = cell.gate_count * hidden;
  const Expr projected = directions.in_step_order([&](int i) {
    const Expr product = matmul(x, transpose(pick(call.input(1), 0, directions.first + i), {1, 0}));
    const Expr biases = call.optional_input(3);
    return biases ? product + split(pick(biases, 0, directions.first + i), 0, {width, width})[0] : product;
  });

  Exprs state;
  for (int i = 0; i < cell.state_count; ++i) {
    const Expr given = call.optional_input(5 + i);
    state.push_back(given ? directions.own(call.flag("layout") ? transpose(given, {1, 0, 2}) : given)
                          : emitter.filled(x.type(), {directions.count(), x.dim(1), hidden}, 0));
  }

  // The weights go in whole, so that constants stay constants inside.
  constexpr int kPassedInputs[] = {2, 3, 7};
  Exprs invariants = {projected};
  for (const int index : kPassedInputs) {
    if (call.optional_input(index)) invariants.push_back(call.input(index));
  }
  const Expr lengths = call.optional_input(4);
  if (lengths) {
    const Expr limits = reshape(cast(lengths, DataType::Int64), {1, x.dim(1), 1});
    invariants.push_back(
        directions.in_step_order([&](int) { return less(emitter.iota(x.dim(0), 0, 3), limits); }));
  }
  const auto body = [&](Expr index, const Exprs& current, const Exprs& inner) {
    Exprs inputs(8);
    auto next = inner.begin() + 1;
    for (const int input : kPassedInputs) {
      if (call.optional_input(input)) inputs[input] = directions.own(*next++);
    }
    Trip trip;
    trip.state = cell.step({call, activations, take(inner[0], index, 0), transpose(inputs[2], {0, 2, 1}),
                            inputs[3] ? unsqueeze(slice(inputs[3], 1, width, width), 1) : Expr(),
                            inputs[7] ? unsqueeze(inputs[7], 1) : Expr(), current});
    trip.slices = {trip.state[0]};
    if (lengths) {
      const Expr active = take(inner.back(), index, 0);
      trip.slices = {select(active, trip.state[0], 0)};
      for (std::size_t i = 0; i < current.size(); ++i)
        trip.state[i] = select(active, trip.state[i], current[i]);
    }
    return trip;
  };
  Exprs results = emit_loop(emitter.from_dim(x.dim(0)), {}, state, invariants, body);
  const Expr steps = results.back();
  results.back() = directions.in_step_order([&](int i) { return pick(steps, 1, i); });
  return results;
}

Items recurrent(const Call& call, const Cell& cell) {
  const std::string_view direction = call.choice("direction", {"forward", "reverse", "bidirectional"});
  const int directions = direction == "bidirectional" ? 2 : 1;
  const bool batch_first = call.flag("layout");
  const Expr given = require_rank(call.input(0), 3, "the input");
  const Expr x = batch_first ? transpose(given, {1, 0, 2}) : given;
  const Dim hidden = call.has("hidden_size") ? call.integer("hidden_size") : call.input(2).dim(2);
  require_shape(call.input(1), {directions, cell.gate_count * hidden, x.dim(2)}, "W must match the layer");
  require_shape(call.input(2), {directions, cell.gate_count * hidden, hidden}, "R must match the layer");
  const auto require_if_given = [&](int input, const Shape& shape, std::string_view what) {
    if (call.optional_input(input)) require_shape(call.input(input), shape, what);
  };
  require_if_given(3, {directions, 2 * cell.gate_count * hidden}, "B must match the layer");
  require_if_given(7, {directions, 3 * hidden}, "P must match the layer");
  for (int i = 0; i < cell.state_count; ++i) {
    require_if_given(5 + i,
                     batch_first ? Shape{x.dim(1), directions, hidden} : Shape{directions, x.dim(1), hidden},
                     "an initial state must match the batch and the weights");
  }

  const std::size_t per_direction = cell.activations.size();
  std::vector<std::string> names = call.texts("activations");
  if (names.empty()) {
    for (int i = 0; i < directions; ++i)
      names.insert(names.end(), cell.activations.begin(), cell.activations.end());
  }
  if (names.size() < directions * per_direction) invalid("the activations {} are too few", names);
  Parameters alphas(call.numbers("activation_alpha"));
  Parameters betas(call.numbers("activation_beta"));
  std::vector<Activation> activations;
  for (const std::string& name : names) activations.push_back(activation_named(name, alphas, betas));

  std::vector<Directions> loops = {{0, {direction == "reverse"}}};
  if (directions == 2) {
    const auto forward = std::span(names).first(per_direction);
    const bool are_alike =
        std::ranges::equal(forward, std::span(names).subspan(per_direction, per_direction)) &&
        !call.has("activation_alpha") && !call.has("activation_beta");
    if (are_alike) {
      loops.front().are_reversed.push_back(true);
    } else {
      loops.push_back({1, {true}});
    }
  }
  std::vector<Exprs> by_result(cell.state_count + 1);
  for (const Directions& loop : loops) {
    const auto own = std::span(activations).subspan(loop.first * per_direction, per_direction);
    const Exprs results = run_directions(call, cell, own, x, loop);
    for (std::size_t k = 0; k < results.size(); ++k) by_result[k].push_back(results[k]);
  }
  const Expr y = concat(by_result.back(), 1);
  Items outputs = {batch_first ? transpose(y, {2, 0, 1, 3}) : y};
  for (int i = 0; i < cell.state_count; ++i) {
    const Expr state = concat(by_result[i], 0);
    outputs.emplace_back(batch_first ? transpose(state, {1, 0, 2}) : state);
  }
  return outputs;
}

Items rnn(const Call& call) { return recurrent(call, {1, 1, {"Tanh"}, rnn_step}); }

Items gru(const Call& call) { return recurrent(call, {3, 1, {"Sigmoid", "Tanh"}, gru_step}); }

Items lstm(const Call& call) { return recurrent(call, {4, 2, {"Sigmoid", "Tanh", "Tanh"}, lstm_step}); }

}  // namespace

Operators recurrent_operators() {
  static constexpr Operator kOperators[] = {
      {"GRU", gru, 6,
       "activation_alpha activation_beta activations clip direction hidden_size layout linear_before_reset"},
      {"LSTM", lstm, 8,
       "activation_alpha activation_beta activations clip direction hidden_size input_forget layout"},
      {"RNN", rnn, 6, "activation_alpha activation_beta activations clip direction hidden_size layout"},
  };
  return kOperators;
}

}  // namespace kiln::ops
