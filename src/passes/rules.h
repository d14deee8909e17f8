#pragma once

// The rules, one file for each family. They cannot undo one another because all movement has one direction:
// Slices go towards the inputs, and Transposes, Reshapes and Broadcasts towards the outputs.

#include "ir/recipes.h"
#include "passes/optimize.h"
#include "passes/rewriter.h"

namespace kiln::passes {

struct ConstantRules {
  Rules early;
  /// For quantised weights, once products have had the chance to take them as they are.
  Rules late;
};

/// They do work in proportion to the constants that `graph` has now. Without `recipes`, those that have
/// one are left alone.
ConstantRules constant_rules(const ir::Graph& graph, ir::Recipes* recipes);
Rules control_flow_rules();
Rules quantized_product_rules(Reasons* reasons);
Rules algebra_rules();
Rules broadcast_rules();
Rules index_rules();
Rules gather_rules();
Rules function_rules();
Rules attention_rules();
Rules attention_operand_rules();
Rules layout_rules();
Rules window_rules();
Rules scale_rules();
Rules requantization_rules();
Rules sibling_rules();
Rules summand_rules();
Rules slice_rules();

Rules combined(const std::vector<Rules>& families);

/// A stage of optimize(). It adds its rules to those of the passes before it.
struct Pass {
  std::string_view name;
  Rules rules;
};

std::vector<Pass> pipeline(const ir::Graph& graph, const OptimizeOptions& options = {});

}  // namespace kiln::passes
