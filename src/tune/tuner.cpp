#include "tune/tuner.h"

#include <algorithm>
#include <array>
#include <optional>
#include <unordered_map>

#include "support/error.h"
#include "support/log.h"
#include "tune/contest.h"
#include "tune/scratch_limit.h"
#include "tune/size_limit.h"

namespace kiln::tune {
namespace {

/// What an optimisation level spends on each problem.
struct Effort {
  std::size_t most_tactics;
  bool has_vendors;
  int rounds;
};
constexpr std::array<Effort, kHighestLevel + 1> kEfforts = {{{SIZE_MAX, false, 0},
                                                             {2, false, 1},
                                                             {4, false, 1},
                                                             {SIZE_MAX, true, 1},
                                                             {SIZE_MAX, true, 3},
                                                             {SIZE_MAX, true, 7}}};

std::vector<Tactic> vendor_shortlist(const Backend& backend, const Task& task, const Bindings& sizes,
                                     const Logger& logger) {
  try {
    return backend.vendor_shortlist(*task.problem, sizes);
  } catch (const Error& error) {
    log(logger, Severity::Warning, "dropped the vendor tactics for '{}': {}", task.name, error.what());
    return {};
  }
}

/// Takes the engine's own decision, if it has one that is legal.
bool recall(const Backend& backend, const Decisions& decisions, Contest& contest, Choices& choices) {
  const fuse::Problem& problem = *contest.task->problem;
  const Decision* stored = decisions.find(backend.fingerprint(), contest.key);
  if (stored == nullptr || !backend.supports(problem, stored->own)) return false;
  contest.decision = *stored;
  ++choices.recalled;
  if (stored->vendor && !backend.supports(problem, *stored->vendor)) {
    contest.decision.vendor.reset();
    ++choices.without_vendor;
  }
  return true;
}

void draw_up_shortlists(const Backend& backend, Contest& contest, const Bindings& sizes,
                        const std::optional<ScratchLimit>& limit, const TuneOptions& options) {
  const Task& task = *contest.task;
  const Effort& effort = kEfforts.at(options.level);
  contest.tactics = blaming(task.name, [&] { return backend.shortlist(*task.problem, sizes); });
  ensure(!contest.tactics.empty(), "a shortlist is never empty");
  if (options.may_time && task.can_run && backend.is_present() && effort.has_vendors)
    contest.vendor_tactics = vendor_shortlist(backend, task, sizes, options.logger);
  if (limit && blaming(task.name, [&] { return limit->narrow(contest.tactics, contest.vendor_tactics); }))
    contest.timing_key = limit->narrowed_key(contest.timing_key);
  contest.tactics.resize(std::min(contest.tactics.size(), effort.most_tactics));
}

[[noreturn]] void fail_on_miss(const Backend& backend, const Task& task, const Precedent& precedent) {
  const std::string_view cause = precedent.illegal > 0 ? "only entries whose tactics are not legal here"
                                 : precedent.decision  ? "only an entry from a lower optimisation level"
                                                       : "no entry";
  throw Error(ErrorKind::InvalidArgument,
              kiln::format("the timing cache has {} for this layer on {}, and a miss was to be an error",
                           cause, backend.fingerprint()),
              task.name);
}

/// Gives the contest the best decision that needs no timing, and says whether timing might better it.
bool decide_for_now(const Backend& backend, Contest& contest, const Bindings& sizes,
                    const TuneOptions& options, Choices& choices) {
  const Task& task = *contest.task;
  if (is_beyond_memory(*task.problem, sizes)) {
    contest.decision = {backend.plain_tactic(*task.problem)};
    return false;
  }
  std::optional<ScratchLimit> limit;
  if (options.scratch_limit && task.can_run)
    limit.emplace(backend, *task.problem, sizes, *options.scratch_limit);
  Precedent precedent;
  if (Timings* timings = options.timings) {
    // A GPU times specialised kernels, and those timings also serve a build that makes none.
    const std::string& key = contest.timing_key =
        backend.is_gpu() && task.can_run ? problem_key(fuse::specialised(*task.problem, sizes), sizes)
                                         : contest.key;
    precedent =
        find_precedent(backend, *task.problem, limit ? limit->find(*timings, key) : timings->find(key),
                       options.level, options.allow_other_devices);
  }
  // A library of another version deserves a new contest, but one that is switched off or missing does not.
  if (!precedent.is_thorough || precedent.has_lost_vendor)
    draw_up_shortlists(backend, contest, sizes, limit, options);
  contest.decision = precedent.decision ? *precedent.decision : Decision{contest.tactics.front()};
  if (precedent.is_thorough && contest.vendor_tactics.empty()) {
    ++choices.tally.cached;
    choices.tally.borrowed += precedent.is_borrowed ? 1 : 0;
    choices.without_vendor += precedent.has_lost_vendor ? 1 : 0;
    return false;
  }
  choices.tally.skipped += precedent.illegal;
  const bool has_rivals =
      contest.tactics.size() + contest.vendor_tactics.size() > 1 || !contest.links.empty();
  if (!task.can_run || !has_rivals) return false;
  if (options.error_on_miss) fail_on_miss(backend, task, precedent);
  return options.may_time && backend.is_present() && kEfforts.at(options.level).rounds > 0;
}

}  // namespace

Tally& Tally::operator+=(const Tally& other) {
  cached += other.cached;
  borrowed += other.borrowed;
  timed += other.timed;
  late += other.late;
  skipped += other.skipped;
  return *this;
}

Choices choose_tactics(Backend& backend, std::span<const Task> tasks, const Bindings& sizes,
                       Decisions& decisions, const TuneOptions& options) {
  std::vector<Contest> contests;
  std::vector<std::size_t> contest_of_task;
  std::unordered_map<std::string, std::size_t> contest_of_key;
  for (const Task& task : tasks) {
    const auto [entry, is_new] =
        contest_of_key.try_emplace(problem_key(*task.problem, sizes), contests.size());
    if (is_new) contests.push_back({&task, entry->first});
    Contest& contest = contests[entry->second];
    if (!contest.task->can_run) contest.task = &task;
    ++contest.layers;
    contest_of_task.push_back(entry->second);
  }

  Choices choices{.distinct = contests.size()};
  std::vector<Contest*> undecided;
  std::vector<Contest*> open;
  for (Contest& contest : contests) {
    for (const std::size_t link : contest.task->links)
      contest.links.push_back(&contests[contest_of_task[link]]);
    if (recall(backend, decisions, contest, choices)) continue;
    undecided.push_back(&contest);
    if (decide_for_now(backend, contest, sizes, options, choices)) open.push_back(&contest);
  }
  if (!open.empty()) {
    choices.tally.timed = time_contests(backend, open, sizes, kEfforts.at(options.level).rounds, options);
    choices.tally.late = open.size() - choices.tally.timed;
    backend.end_tuning();
  }

  for (const Contest* contest : undecided)
    decisions.set(backend.fingerprint(), contest->key, contest->decision);
  for (const std::size_t contest : contest_of_task) choices.decisions.push_back(contests[contest].decision);
  return choices;
}

}  // namespace kiln::tune
