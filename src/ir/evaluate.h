#pragma once

// The reference evaluator: the meaning of every primitive, the constant folder and the oracle of the tests.
// Float sums are accumulated in double.

#include <functional>
#include <optional>
#include <span>
#include <vector>

#include "ir/graph.h"

namespace kiln::ir {

/// One primitive other than ToDims, If and Loop. `bindings` covers the symbols in its attributes.
std::vector<Tensor> evaluate(const Op& op, std::span<const Tensor> operands, const Bindings& bindings = {});

/// Ways into the evaluation of a graph and its regions. Each is optional.
struct EvaluationHooks {
  /// May give the results of a node, which is then not evaluated.
  std::function<std::optional<std::vector<Tensor>>(const Node&)> supply;
  /// Sees each input and result.
  std::function<void(const Value*, const Tensor&)> observe;
};

/// A whole graph, with inputs and outputs in order. Wrong inputs and failed guards are InvalidArgument
/// errors.
std::vector<Tensor> evaluate(const Graph& graph, std::span<const Tensor> inputs,
                             const EvaluationHooks& hooks = {});

/// The elements of `value` if they depend on no input, no symbol and no refit, and are cheap to compute.
std::optional<Tensor> evaluate_constant(const Value* value);

}  // namespace kiln::ir
