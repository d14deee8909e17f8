#include "engine/chain_choice.h"

#include <algorithm>
#include <deque>
#include <utility>

#include "engine/program.h"
#include "fuse/chain.h"
#include "support/log.h"
#include "tune/size_limit.h"

namespace kiln::engine {
namespace {

/// Tasks for layers that are not yet in a program.
class Entries {
 public:
  Entries(const fuse::Schedule& schedule, const Bindings& sizes, bool specialises)
      : schedule_(schedule), sizes_(sizes), specialises_(specialises) {}

  /// Gives the task's position.
  std::size_t add(const fuse::Layer& fused, std::vector<std::size_t> links = {}) {
    std::vector<Tensor> constants;
    for (const fuse::BufferId buffer : fused.buffers) constants.push_back(schedule_.buffers[buffer].value);
    Layer& layer = layers_.emplace_back(0, name_after(fused.sources, "chain"), fused, std::move(constants));
    if (specialises_) layer.specialise(sizes_);
    tasks_.push_back({layer.name(), &layer.preferred_problem(), layer.constants(), true, std::move(links)});
    return tasks_.size() - 1;
  }
  std::size_t add_step(std::size_t step) { return add(std::get<fuse::Layer>(schedule_.steps[step])); }
  std::span<const tune::Task> tasks() const { return tasks_; }

 private:
  const fuse::Schedule& schedule_;
  const Bindings& sizes_;
  bool specialises_;
  std::deque<Layer> layers_;
  std::vector<tune::Task> tasks_;
};

/// A chain's plain kernel is far slower than its links' best, so a real one must serve the other sizes too.
bool is_contender(const fuse::Problem& chain, const tune::Backend& backend, const Bindings& sizes) {
  const auto has_elements = [&](const fuse::Operand& operand) {
    return operand.size.try_evaluate(sizes).value_or(0) > 0;
  };
  return std::ranges::all_of(chain.operands, has_elements) &&
         tune::bounded_shortlist(backend, chain, sizes).front() != backend.plain_tactic(chain);
}

/// Says why the links of `chains` are apart, should they stay so. It replaces the earlier reasons.
void explain_links(fuse::Schedule& schedule, std::span<const fuse::Chain> chains, std::string_view reason) {
  for (const fuse::Chain& chain : chains) {
    for (std::size_t step = chain.step + 1; step < chain.end(); ++step)
      std::get<fuse::Layer>(schedule.steps[step]).unchained_reason = reason;
  }
}

}  // namespace

tune::Choices choose_chains(fuse::Schedule& schedule, int most_links, const Bindings& sizes, bool specialises,
                            tune::Backend& backend, tune::Decisions& decisions,
                            const tune::TuneOptions& options) {
  if (!may_hold(schedule.guards, sizes)) return {};
  fuse::explain_missing_chains(schedule);
  std::vector<fuse::Chain> chains = fuse::find_chains(schedule, most_links);
  explain_links(schedule, chains, "this device has no kernel for the two together");
  std::erase_if(chains,
                [&](const fuse::Chain& chain) { return !is_contender(chain.layer.problem, backend, sizes); });
  if (chains.empty()) return {};
  explain_links(schedule, chains, "the tuner preferred them apart to their one kernel");

  Entries entries(schedule, sizes, specialises);
  std::vector<std::size_t> task_of_chain;
  for (std::size_t i = 0; i < chains.size(); ++i) {
    // A chain must also beat the shorter one with which it begins.
    const bool extends = i > 0 && chains[i - 1].step == chains[i].step;
    std::vector<std::size_t> rivals;
    if (extends) rivals.push_back(task_of_chain.back());
    for (std::size_t step = extends ? chains[i - 1].end() : chains[i].step; step < chains[i].end(); ++step)
      rivals.push_back(entries.add_step(step));
    task_of_chain.push_back(entries.add(chains[i].layer, std::move(rivals)));
  }
  tune::Choices choices = tune::choose_tactics(backend, entries.tasks(), sizes, decisions, options);

  std::vector<fuse::Chain> winners;
  for (std::size_t i = 0; i < chains.size(); ++i) {
    const bool has_lost =
        choices.decisions[task_of_chain[i]].own == backend.plain_tactic(chains[i].layer.problem);
    if (!has_lost) winners.push_back(std::move(chains[i]));
  }
  log(options.logger, Severity::Verbose, "Chains: {} of {} taken", winners.size(), chains.size());
  explain_links(schedule, winners, "the layer that feeds it is part of another chain");
  fuse::apply_chains(schedule, std::move(winners), sizes);
  return choices;
}

}  // namespace kiln::engine
