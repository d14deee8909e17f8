// Joins the matrix products and 1x1 convolutions that read one tensor, such as Q, K and V, into one wide one.

#include <algorithm>

#include "passes/pattern.h"
#include "passes/rules.h"
#include "passes/views.h"

namespace kiln::passes {
namespace {

using ir::ScalarFn;
using ir::Value;

/// Each part of the result must start on a 16-byte boundary in any float type, for its readers to vectorise.
constexpr std::int64_t kAlignment = 8;

/// A product with constant weights, with the Maps that will be its epilogue.
struct Branch {
  const ir::Node* product = nullptr;
  /// Either is null if there is none. Only a quantised product has a scale.
  Value* scale = nullptr;
  Value* bias = nullptr;
  /// Maps whose other operands are scalar constants.
  std::vector<const ir::Node*> activation;
  Value* result = nullptr;

  const Dim& width() const { return result->shape().back(); }
};

bool is_mergeable_product(const ir::Node& node) {
  const auto* conv = node.as<ir::Conv>();
  if (conv != nullptr ? conv->groups != 1 || element_count(conv->window.size) != 1
                      : !is_any<ir::MatMul>(node)) {
    return false;
  }
  const Value* weights = node.operand(1);
  return is_constant(weights) && (conv != nullptr || weights->rank() == 2) &&
         is_float(node.result()->element()) && node.result()->shape().back().is_multiple_of(kAlignment);
}

std::optional<Branch> as_branch(const ir::Node& node) {
  if (!is_mergeable_product(node)) return std::nullopt;
  Branch branch{.product = &node, .result = node.result()};
  for (const ir::Node* user = sole_user(branch.result); user != nullptr && is_any<ir::Map>(*user);
       user = sole_user(branch.result)) {
    pattern::Any x{branch.result};
    pattern::Any term;
    const bool is_linear = branch.bias == nullptr && branch.activation.empty();
    const auto& operands = user->operands();
    if (is_quantized_product(x) && match(user->result(), x * constant(term)) && is_per_channel(term)) {
      branch.scale = term;
    } else if (is_linear && term.value == nullptr && match(user->result(), x + constant(term)) &&
               is_per_channel(term)) {
      branch.bias = term;
    } else if (operands[0] == branch.result && std::all_of(operands.begin() + 1, operands.end(),
                                                           [](const Value* y) { return scalar_value(y); })) {
      branch.activation.push_back(user);
    } else {
      break;
    }
    branch.result = user->result();
  }
  // Alone, the product would do such users' work in its epilogue; a Slice would leave them a kernel of their
  // own.
  const bool loses_fusion =
      branch.result->is_output() || std::ranges::any_of(branch.result->users(), [](auto* user) {
        return is_any<ir::Map, ir::Concat>(*user);
      });
  return loses_fusion ? std::nullopt : std::optional(branch);
}

bool are_alike(const Branch& a, const Branch& b) {
  return ir::same_op(a.product->op(), b.product->op()) &&
         std::ranges::equal(a.activation, b.activation, [](const ir::Node* x, const ir::Node* y) {
           return ir::same_op(x->op(), y->op()) &&
                  std::equal(x->operands().begin() + 1, x->operands().end(), y->operands().begin() + 1);
         });
}

/// A copy in front of the site of a constant that may lie behind it.
Value* copy_here(Site& at, const Value* constant) {
  return at.add_node(constant->producer()->op(), {})->result();
}

/// The branches' scales or biases side by side, with `neutral` where one has none.
Value* joined_terms(Site& at, const std::vector<Branch>& branches, Value* Branch::* term, double neutral) {
  std::vector<Value*> parts;
  for (const Branch& branch : branches) {
    Value* given =
        branch.*term != nullptr ? copy_here(at, branch.*term) : at.scalar(at.result()->element(), neutral);
    const Tensor zeros = Tensor::zeros(given->element(), {branch.width().constant()});
    given = reshaped(at, given, {product(given->shape())});
    parts.push_back(given->shape().front() == branch.width()
                        ? given
                        : at.map(ScalarFn::Add, {at.constant(zeros), given}));
  }
  return at.concat(parts, 0);
}

Value* build_merged(Site& at, const std::vector<Branch>& branches) {
  std::vector<Value*> weights;
  for (const Branch& branch : branches) weights.push_back(copy_here(at, branch.product->operand(1)));
  const int output_axis = is_any<ir::MatMul>(at.node()) ? 1 : 0;
  Value* merged = at.add(at.node().op(), {at.operand(0), at.concat(weights, output_axis)});
  if (is_quantized_product(merged))
    merged = at.map(ScalarFn::Mul, {merged, joined_terms(at, branches, &Branch::scale, 1)});
  // A bias of zeros is dropped again.
  merged = at.map(ScalarFn::Add, {merged, joined_terms(at, branches, &Branch::bias, 0)});
  for (const ir::Node* map : branches[0].activation) {
    std::vector<Value*> operands = {merged};
    for (std::size_t i = 1; i < map->operands().size(); ++i)
      operands.push_back(copy_here(at, map->operand(i)));
    merged = at.add(map->op(), operands);
  }
  return merged;
}

Value* merge_siblings(Site& at) {
  const std::optional<Branch> first = as_branch(at.node());
  if (!first) return nullptr;
  std::vector<Branch> branches;
  for (const ir::Node* user : at.operand(0)->users()) {
    if (user->operand(0) != at.operand(0) || at.follows(*user)) continue;
    const std::optional<Branch> branch = as_branch(*user);
    if (branch && are_alike(*first, *branch)) branches.push_back(*branch);
  }
  if (branches.size() < 2) return nullptr;

  Value* merged = build_merged(at, branches);
  Dim start = 0;
  for (const Branch& branch : branches) {
    at.replace(branch.result, at.slice(merged, merged->rank() - 1, start, branch.width()));
    start += branch.width();
  }
  return at.result();
}

}  // namespace

Rules sibling_rules() { return {{"merge_siblings", merge_siblings}}; }

}  // namespace kiln::passes
