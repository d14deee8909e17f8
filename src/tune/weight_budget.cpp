#include "tune/weight_budget.h"

#include <algorithm>
#include <utility>
#include <vector>

#include "tune/size_limit.h"

namespace kiln::tune {

std::size_t weight_growth_budget(std::span<const Task> tasks) {
  std::size_t weights = 0;
  for (const Task& task : tasks) {
    for (const Tensor& constant : task.constants) weights += constant.byte_size();
  }
  return std::clamp(weights, std::size_t{64} << 20, std::size_t{160} << 20);
}

std::size_t bound_weight_growth(const Backend& backend, std::span<const Task> tasks, const Bindings& sizes,
                                std::span<Decision> decisions, std::size_t budget) {
  std::vector<std::pair<std::size_t, std::size_t>> growth_and_task;
  for (std::size_t i = 0; i < tasks.size(); ++i) {
    if (const std::size_t growth = backend.weight_growth(*tasks[i].problem, decisions[i].own); growth > 0)
      growth_and_task.emplace_back(growth, i);
  }
  std::ranges::sort(growth_and_task);

  std::size_t replaced = 0;
  for (const auto& [growth, task] : growth_and_task) {
    if (growth <= budget) {
      budget -= growth;
      continue;
    }
    const fuse::Problem& problem = *tasks[task].problem;
    const std::vector<Tactic> tactics = bounded_shortlist(backend, problem, sizes);
    const auto lean = std::ranges::find_if(
        tactics, [&](const Tactic& tactic) { return backend.weight_growth(problem, tactic) <= budget; });
    decisions[task].own = lean != tactics.end() ? *lean : backend.plain_tactic(problem);
    budget -= backend.weight_growth(problem, decisions[task].own);
    ++replaced;
  }
  return replaced;
}

}  // namespace kiln::tune
