#include "cuda/planning_backend.h"

#include <utility>

#include "cuda/tensor_core/families.h"
#include "support/error.h"
#include "support/log.h"

namespace kiln::cuda {

std::string PlanningBackend::description() const {
  return kiln::format("{} (sm_{}, {} SMs)", device().name, device().capability, device().sm_count);
}

std::string PlanningBackend::fingerprint() const {
  return kiln::format("cuda:sm_{}:{}", device().capability, device().sm_count);
}

fuse::Policy PlanningBackend::policy(Precision precision, bool allow_tf32, const Logger& logger) const {
  const bool has_tensor_cores = device().capability >= kFirstTensorCoreCapability;
  if (precision != Precision::Float32 && !has_tensor_cores) {
    log(logger, Severity::Info, "{} stores activations in 16 bits, but multiplies them in float32",
        description());
  }
  return {
      .float32_storage = precision == Precision::Float16    ? DataType::Float16
                         : precision == Precision::BFloat16 ? DataType::BFloat16
                                                            : DataType::Float32,
      .allow_tf32 = allow_tf32 && has_tensor_cores,
      .float8_operands = device().capability >= kFirstFloat8Capability ? DataType::Float8 : DataType::Float16,
      .in_place_conv_channels = kMostStemChannels,
      .most_links = 3};
}

tune::Tactic PlanningBackend::plain_tactic(const fuse::Problem& /*problem*/) const {
  return cuda::plain_tactic();
}

std::vector<tune::Tactic> PlanningBackend::shortlist(const fuse::Problem& problem,
                                                     const Bindings& sizes) const {
  return cuda::shortlist(problem, sizes, device());
}

bool PlanningBackend::supports(const fuse::Problem& problem, const tune::Tactic& tactic) const {
  return plan_of(problem, tactic).has_value();
}

std::size_t PlanningBackend::scratch_bytes(const fuse::Problem& problem, const tune::Tactic& tactic,
                                           const Bindings& sizes) const {
  return static_cast<std::size_t>(checked_plan_of(problem, tactic).scratch_bytes.evaluate(sizes));
}

void PlanningBackend::precompile(std::span<const tune::Candidate> candidates,
                                 const std::function<void(std::size_t, std::size_t)>& progress) {
  compiled_code().precompile(sources_of(candidates), progress);
}

tune::CodeCache PlanningBackend::export_code(std::span<const tune::Candidate> candidates) {
  const std::vector<std::string> sources = sources_of(candidates);
  compiled_code().precompile(sources, {});
  tune::CodeCache code;
  for (const std::string& source : sources) compiled_code().export_code(source, code);
  return code;
}

void PlanningBackend::import_code(const tune::CodeCache& code) { compiled_code().import_code(code); }

std::optional<Plan> PlanningBackend::plan_of(const fuse::Problem& problem, const tune::Tactic& tactic) const {
  return make_plan(problem, tactic, device());
}

Plan PlanningBackend::checked_plan_of(const fuse::Problem& problem, const tune::Tactic& tactic) const {
  std::optional<Plan> plan = plan_of(problem, tactic);
  if (!plan)
    fail(ErrorKind::Unsupported, "the tactic {} does not suit this layer on {}", tactic, description());
  return *std::move(plan);
}

std::vector<std::string> PlanningBackend::sources_of(std::span<const tune::Candidate> candidates) const {
  std::vector<std::string> sources;
  for (const tune::Candidate& candidate : candidates) {
    std::optional<Plan> plan = plan_of(*candidate.problem, candidate.tactic);
    if (!plan) continue;
    for (Stage& stage : plan->stages) sources.push_back(std::move(stage.source));
  }
  return sources;
}

}  // namespace kiln::cuda
