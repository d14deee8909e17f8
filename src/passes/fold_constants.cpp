// Computes at build time what depends on constants alone.

#include <algorithm>
#include <memory>

#include "ir/evaluate.h"
#include "ir/evaluation_cost.h"
#include "passes/coded_weights.h"
#include "passes/query.h"
#include "passes/rules.h"

namespace kiln::passes {
namespace {

using ir::Value;

/// A result may outgrow its operands up to this many elements: enough for masks and tables of positions.
constexpr std::int64_t kLargestGrownConstant = std::int64_t{1} << 18;

double constant_elements(const ir::Graph& graph) {
  double count = 0;
  for (const ir::Node* node = graph.first(); node != nullptr; node = node->next()) {
    if (is_any<ir::Constant>(*node)) count += ir::most_elements(node->result());
    for (const ir::Graph& region : node->regions()) count += constant_elements(region);
  }
  return count;
}

/// Keeps a small model from asking for any amount of time or memory, as one does that joins a constant to
/// itself over and over. What it does not allow is computed at run time.
class Budget {
 public:
  explicit Budget(double weights) : work_(0x1p32 + 4096 * weights), growth_(0x1p27 + 2 * weights) {}

  bool try_to_spend_on(const ir::Node& node) {
    constexpr double kFreeWork = 0x1p16;
    const double work = ir::evaluation_cost(node);
    if (work <= kFreeWork) return true;
    double largest_operand = 0;
    for (const Value* x : node.operands()) largest_operand = std::max(largest_operand, ir::most_elements(x));
    const double growth = std::max(ir::most_elements(node.result()) - largest_operand, 0.0);
    if (work > work_ || growth > growth_) return false;
    work_ -= work;
    growth_ -= growth;
    return true;
  }

 private:
  double work_;
  double growth_;
};

bool mentions_symbols(const ir::Op& op) {
  bool found = false;
  ir::for_each_dim(op, [&](const Dim& dim) { found = found || !dim.is_constant(); });
  return found;
}

bool is_small(const Value* x) { return provably_less_equal(product(x->shape()), kLargestGrownConstant); }

/// A short row of a table for each of many indices, as in a bias of relative positions for each head. An
/// attention needs that in memory anyway.
bool is_short_look_up(const ir::Node& node, const Dim& operand_elements) {
  constexpr std::int64_t kLongestRow = 32;
  constexpr std::int64_t kLargestResult = std::int64_t{1} << 22;
  return is_any<ir::Gather>(node) && provably_less_equal(product(node.result()->shape()),
                                                         min(operand_elements * kLongestRow, kLargestResult));
}

/// A small Broadcast of a constant, perhaps flattened as in a grid of positions.
bool repeats_constant(const Value* x) {
  if (comes_from<ir::Reshape>(x) && is_static(x->shape())) x = source(x);
  return comes_from<ir::Broadcast>(x) && is_constant(source(x)) && is_static(x->shape()) && is_small(x);
}

std::vector<ir::Constant> results_of(const ir::Node& node, ir::Recipes* recipes) {
  std::vector<Tensor> operands;
  for (const Value* x : node.operands()) {
    std::optional<Tensor> elements = ir::evaluate_constant(x);
    if (!elements) return recipes != nullptr ? recipes->fold(node) : std::vector<ir::Constant>();
    operands.push_back(*std::move(elements));
  }
  std::vector<ir::Constant> results;
  for (Tensor& result : ir::evaluate(node.op(), operands)) results.push_back({std::move(result)});
  return results;
}

Value* fold_constant(Site& at, ir::Recipes* recipes, Budget& budget) {
  const ir::Node& node = at.node();
  // A Broadcast costs nothing at run time, and its users are simpler for seeing it.
  if (is_any<ir::Constant, ir::Broadcast, ir::If, ir::Loop, ir::Custom>(node)) return nullptr;
  const bool passes_broadcasts_on = is_any<ir::Map, ir::Reshape, ir::Transpose, ir::Slice>(node);
  const auto is_known = [&](const Value* x) {
    return is_constant(x) || (!passes_broadcasts_on && repeats_constant(x));
  };
  if (!std::ranges::all_of(node.operands(), is_known) || mentions_symbols(node.op())) return nullptr;

  Dim operand_elements = 0;
  for (const Value* x : node.operands()) operand_elements += is_constant(x) ? product(x->shape()) : 0;
  if (!is_small(at.result()) && !provably_less_equal(product(at.shape()), operand_elements) &&
      !is_short_look_up(node, operand_elements))
    return nullptr;
  if (!budget.try_to_spend_on(node)) return nullptr;

  const std::vector<ir::Constant> results = results_of(node, recipes);
  if (results.empty()) return nullptr;
  for (std::size_t i = 1; i < results.size(); ++i)
    at.replace(node.result(i), at.add_node(results[i], {})->result());
  return at.add_node(results[0], {})->result();
}

Value* fold_empty(Site& at) {
  if (at.node().result_count() != 1 || is_any<ir::Constant, ir::If, ir::Loop>(at.node())) return nullptr;
  if (!is_static(at.shape()) || product(at.shape()) != 0) return nullptr;
  return at.constant(Tensor(at.result()->element(), evaluate(at.shape(), {})));
}

}  // namespace

ConstantRules constant_rules(const ir::Graph& graph, ir::Recipes* recipes) {
  // Every pass has a copy of the rule, and they share one budget.
  const auto budget = std::make_shared<Budget>(constant_elements(graph));
  const auto folding = [recipes, budget](bool codes) {
    return [=](Site& at) {
      return expands_codes(at.node()) == codes ? fold_constant(at, recipes, *budget) : nullptr;
    };
  };
  return {{{"fold_constant", folding(false)}, {"fold_empty", fold_empty}}, {{"expand_codes", folding(true)}}};
}

}  // namespace kiln::passes
