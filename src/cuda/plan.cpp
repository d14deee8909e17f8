#include "cuda/plan.h"

#include <algorithm>
#include <iterator>
#include <utility>

#include "cuda/families/families.h"
#include "cuda/stage_writer.h"
#include "cuda/tensor_core/families.h"
#include "support/error.h"

namespace kiln::cuda {
namespace {

constexpr std::string_view kPlain = "plain";

/// Families within a tier compete. A later tier serves only what those before it cannot.
std::vector<std::vector<Family>> family_tiers(const fuse::Problem& problem) {
  if (!problem.links.empty())
    return {{kWgmmaWindowChainFamily, kWindowChainFamily, kWgmmaNormFamily, kWgmmaHeadsFamily,
             kWgmmaChainFamily, kWgmmaPairFamily}};
  const std::span<const Family> tensor_cores = tensor_core_families();
  std::vector<Family> first = {kPackedRowsFamily};
  first.insert(first.end(), tensor_cores.begin(), tensor_cores.end());
  return {std::move(first),
          {kDepthwiseFamily, kResidentFamily},
          {kTransposeFamily, kPointwiseFamily, kFoldFamily, kPoolFamily, kSimtProductFamily,
           kSimtAttentionFamily}};
}

/// The links in turn, with the scratch between them.
Plan plain_chain(const fuse::Problem& chain, const DeviceInfo& device) {
  Plan plan = {.scratch_bytes = internal_bytes(chain.operands)};
  for (const fuse::Problem& link : chain.links) {
    Plan part = make_plan(link, plain_tactic(), device).value_or(Plan{});
    ensure(part.scratch_bytes == 0 && part.packings.empty(), "a link's plain plan has only stages");
    std::ranges::move(part.stages, std::back_inserter(plan.stages));
  }
  return plan;
}

Plan plain_plan(const fuse::Problem& problem, const DeviceInfo& device) {
  if (!problem.links.empty()) return plain_chain(problem, device);
  if (!problem.outputs.empty()) return plain_irregular(problem, device);
  if (!problem.anchor) return plain_pointwise(problem, device);
  if (!problem.prologue.empty()) return plain_fold(problem, device);
  if (problem.anchor_as<ir::Pool>() != nullptr) return plain_pool(problem, device);
  if (problem.anchor_as<ir::Attention>() != nullptr) return plain_attention(problem, device);
  return plain_product(problem, device);
}

bool stores_nothing(const fuse::Problem& problem) {
  if (!problem.links.empty()) return stores_nothing(problem.links.back());
  return problem.outputs.empty() && (problem.epilogue.stores.empty() || product(problem.epilogue.space) == 0);
}

bool serves(const std::optional<Plan>& plan, const Bindings& sizes) {
  return plan &&
         std::ranges::all_of(plan->guards, [&](const Dim& guard) { return guard.evaluate(sizes) >= 0; });
}

}  // namespace

std::vector<tune::Tactic> shortlist(const fuse::Problem& problem, const Bindings& sizes,
                                    const DeviceInfo& device) {
  if (stores_nothing(problem)) return {plain_tactic()};
  for (const std::vector<Family>& tier : family_tiers(problem)) {
    std::vector<tune::Tactic> tactics;
    for (const Family& family : tier) {
      if (family.shortlist == nullptr) continue;
      for (tune::Tactic& tactic : family.shortlist(problem, sizes, device)) {
        if (serves(make_plan(problem, tactic, device), sizes)) tactics.push_back(std::move(tactic));
      }
    }
    if (!tactics.empty()) return tactics;
  }
  return {plain_tactic()};
}

tune::Tactic plain_tactic() { return {std::string(kPlain)}; }

std::optional<Plan> make_plan(const fuse::Problem& problem, const tune::Tactic& tactic,
                              const DeviceInfo& device) {
  if (tactic.name == kPlain) return stores_nothing(problem) ? Plan{} : plain_plan(problem, device);
  if (stores_nothing(problem)) return std::nullopt;
  for (const std::vector<Family>& tier : family_tiers(problem)) {
    const auto family = std::ranges::find(tier, tactic.name, &Family::name);
    if (family == tier.end()) continue;
    std::optional<Plan> plan = family->plan(problem, tactic, device);
    const auto always_fails = [](const Dim& guard) { return guard.bounds().max < 0; };
    return plan && std::ranges::none_of(plan->guards, always_fails) ? std::move(plan) : std::nullopt;
  }
  return std::nullopt;
}

}  // namespace kiln::cuda
