#include "passes/optimize.h"

#include <algorithm>
#include <string>

#include "passes/query.h"
#include "passes/rules.h"
#include "support/log.h"

namespace kiln::passes {
namespace {

std::size_t count_layers(const ir::Graph& graph) {
  std::size_t count = 0;
  for (const ir::Node* node = graph.first(); node != nullptr; node = node->next()) {
    if (!is_any<ir::Constant>(*node)) ++count;
    for (const ir::Graph& region : node->regions()) count += count_layers(region);
  }
  return count;
}

/// " (3 fold_constant, 1 merge_reshapes)", or nothing.
std::string summary(const RuleCounts& counts) {
  std::vector<std::string> entries;
  for (const auto& [name, count] : counts) entries.push_back(kiln::format("{} {}", count, name));
  return entries.empty() ? "" : " (" + join(entries, ", ") + ")";
}

}  // namespace

Rules combined(const std::vector<Rules>& families) {
  Rules rules;
  for (const Rules& family : families) rules.insert(rules.end(), family.begin(), family.end());
  return rules;
}

std::vector<Pass> pipeline(const ir::Graph& graph, const OptimizeOptions& options) {
  const ConstantRules constants = constant_rules(graph, options.recipes);
  // Formulas are recognised before layout moves their parts, and products merge once their scales and biases
  // are in final form.
  return {
      {"constant folding",
       combined({quantized_product_rules(options.reasons), constants.early, control_flow_rules()})},
      {"simplification",
       combined({constants.late, broadcast_rules(), algebra_rules(), index_rules(), gather_rules()})},
      {"recognition", combined({function_rules(), attention_rules()})},
      {"layout", combined({layout_rules(), window_rules(), attention_operand_rules()})},
      {"scale folding", combined({scale_rules(), requantization_rules()})},
      {"product merging", combined({sibling_rules(), summand_rules()})},
      {"slice hoisting", slice_rules()},
  };
}

void optimize(ir::Graph& graph, const OptimizeOptions& options) {
  const std::size_t layers = count_layers(graph);
  log(options.logger, Severity::Verbose, "Before optimisation: {} layers", layers);
  // Far more than any graph needs. Should two rules ever undo each other, the build goes on with a valid
  // graph.
  const std::size_t runaway = 10'000 + 500 * layers;
  std::size_t steps_left = options.rewrite_limit;
  Rules rules;
  for (const Pass& pass : pipeline(graph, options)) {
    rules.insert(rules.end(), pass.rules.begin(), pass.rules.end());
    const RuleCounts counts = rewrite(graph, rules, std::min(steps_left, runaway));
    steps_left -= total(counts);
    log(options.logger, Severity::Verbose, "After {}: {} layers{}", pass.name, count_layers(graph),
        summary(counts));
    if (total(counts) == runaway) {
      log(options.logger, Severity::Warning,
          "Optimisation stopped early, so the engine may be slow: {} did not settle{}. Please report this.",
          pass.name, summary(counts));
      return;
    }
  }
}

}  // namespace kiln::passes
