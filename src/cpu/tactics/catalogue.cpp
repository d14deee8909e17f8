#include "cpu/tactics/catalogue.h"

#include <array>
#include <ranges>

#include "cpu/kernel.h"
#include "support/error.h"

namespace kiln::cpu {
namespace {

constexpr std::array kFamilies = {
    &kLinksFamily,       &kDepthFirstFamily,      &kMapFamily,        &kReduceFamily,   &kRowsFamily,
    &kStatisticsFamily,  &kDepthwiseFamily,       &kGemmFamily,       &kWinogradFamily, &kConvTransposeFamily,
    &kIntegerGemmFamily, &kIntegerWinogradFamily, &kPackedGemmFamily, &kPoolFamily,     &kAttentionFamily,
    &kScalarFamily,      &kIrregularFamily};

const Family& plain_family(const fuse::Problem& problem, const Target& target) {
  const auto found =
      std::ranges::find_if(kFamilies, [&](const Family* family) { return family->accepts(problem, target); });
  ensure(found != kFamilies.end(), "some family of CPU tactics accepts every problem");
  return **found;
}

bool has_parameters_of(const tune::Tactic& tactic, const Family& family) {
  return tactic.parameters.size() == family.parameters.size() &&
         std::ranges::all_of(family.parameters, [&](const Parameter& parameter) {
           const Index value = tactic.get(parameter.name, parameter.min - 1);
           return value >= parameter.min && value <= parameter.max;
         });
}

}  // namespace

std::span<const Family* const> families() { return kFamilies; }

const Family* family_of(const fuse::Problem& problem, const tune::Tactic& tactic, const Target& target) {
  const auto found = std::ranges::find(kFamilies, tactic.name, &Family::name);
  if (found == kFamilies.end()) return nullptr;
  return has_parameters_of(tactic, **found) && (*found)->accepts(problem, target) ? *found : nullptr;
}

tune::Tactic plain_tactic_of(const fuse::Problem& problem, const Target& target) {
  const Family& family = plain_family(problem, target);
  return family.default_tactic != nullptr ? family.default_tactic() : tune::Tactic{std::string(family.name)};
}

std::vector<tune::Tactic> shortlist_of(const fuse::Problem& problem, const Bindings& sizes,
                                       const Target& target) {
  constexpr std::size_t kLongest = 4;
  const Family& plain = plain_family(problem, target);
  if (plain.propose == nullptr && problem.links.empty()) return {plain_tactic_of(problem, target)};
  std::vector<tune::Tactic> tactics;
  // Later families are the more special, and so the likelier to win where they propose anything.
  for (const Family* family : std::views::reverse(kFamilies)) {
    if (family->propose == nullptr || !family->accepts(problem, target)) continue;
    const fuse::Problem concrete = fuse::specialised(problem, sizes);
    if (is_empty(concrete)) break;
    for (tune::Tactic& tactic : family->propose(concrete, target)) {
      if (tactics.size() < kLongest) tactics.push_back(std::move(tactic));
    }
  }
  if (tactics.empty()) tactics.push_back(plain_tactic_of(problem, target));
  return tactics;
}

}  // namespace kiln::cpu
