#include "engine/layer_reasons.h"

#include "passes/recognise_attention.h"
#include "support/element.h"
#include "support/log.h"

namespace kiln::engine {
namespace {

/// These reasons are stored in the engine's file, and so go by the names of the network's layers.
std::string unquantized_reason(const LayerInfo& step, const passes::Reasons& reasons) {
  const std::optional<DataType> type = parse_data_type(step.precision);
  if (!type || is_quantized(*type)) return {};
  for (const std::string& source : step.source_nodes) {
    if (const auto found = reasons.find(source); found != reasons.end()) return found->second;
  }
  return {};
}

}  // namespace

std::vector<LayerInfo> explained_steps(const Engine::Impl& engine, int profile) {
  const CompiledProfile& compiled = engine.profile(profile);
  const auto split = passes::explain_split_attention(engine.blueprint.profiles[profile].graph);
  std::vector<LayerInfo> steps = compiled.steps;
  for (const Layer* layer : compiled.layers()) {
    LayerInfo& step = steps[layer->number()];
    step.unquantized_reason = unquantized_reason(step, engine.blueprint.unquantized_reasons);
    if (const auto found = split.find(layer->anchor()); found != split.end())
      step.unfused_reason = found->second;
  }
  return steps;
}

void log_precision_reasons(const Engine& engine, const Logger& logger) {
  if (!logger.accepts(Severity::Info)) return;
  for (int profile = 0; profile < engine.profile_count(); ++profile) {
    for (const LayerInfo& step : engine.layers(profile)) {
      if (!step.float32_reason.empty())
        log(logger, Severity::Info, "'{}' stays in float32: {}", step.name, step.float32_reason);
      if (!step.unquantized_reason.empty())
        log(logger, Severity::Info, "'{}' is not quantised: {}", step.name, step.unquantized_reason);
    }
  }
}

}  // namespace kiln::engine
