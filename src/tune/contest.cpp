#include "tune/contest.h"

#include <algorithm>
#include <limits>
#include <thread>
#include <utility>

#include "support/error.h"
#include "support/log.h"
#include "tune/test_bench.h"

namespace kiln::tune {
namespace {

/// A library's kernel does not overlap its neighbours as ours do, and is one more thing to install.
constexpr double kVendorShareOfTime = 0.97;
/// A tactic that takes longer than this, beside the fastest, did not lose through noise.
constexpr double kContenderShareOfTime = 1.25;
/// The time of a tactic that cannot be used.
constexpr double kNever = std::numeric_limits<double>::infinity();

void report(const TuneOptions& options, std::string_view phase, std::size_t done, std::size_t total) {
  if (options.progress) options.progress({phase, done, total});
}

void compile_candidates(Backend& backend, std::span<Contest* const> contests, const TuneOptions& options) {
  std::vector<Candidate> candidates;
  for (const Contest* contest : contests) {
    const fuse::Problem* problem = contest->task->problem;
    const Tactic plain = backend.plain_tactic(*problem);
    candidates.push_back({problem, plain});
    for (const Tactic& tactic : contest->tactics) {
      if (tactic != plain) candidates.push_back({problem, tactic});
    }
    for (const Tactic& tactic : contest->vendor_tactics) candidates.push_back({problem, tactic});
  }
  backend.precompile(candidates, [&](std::size_t done, std::size_t total) {
    report(options, "Compiling tactics", done, total);
  });
}

class Judge {
 public:
  Judge(Backend& backend, const Bindings& sizes, int rounds, const Logger& logger)
      : backend_(backend), bench_(backend, sizes), rounds_(rounds), logger_(logger) {}

  void decide(Contest& contest) {
    const Task& task = *contest.task;
    double least = contest.links.empty() ? kNever : seconds_apart(contest);
    std::vector<Tactic> tactics = contest.tactics;
    tactics.insert(tactics.end(), contest.vendor_tactics.begin(), contest.vendor_tactics.end());
    log(logger_, Severity::Verbose, "Timing {} tactics for '{}'", tactics.size(), task.name);
    if (least < kNever) log(logger_, Severity::Verbose, "  {:10.2f} us  its links apart", least * 1e6);
    const std::vector<double> times = time_all(task, tactics);

    Decision decision = {backend_.plain_tactic(*task.problem)};
    if (least < kNever) contest.seconds = least;
    for (std::size_t i = 0; i < contest.tactics.size(); ++i) {
      if (times[i] >= least) continue;
      contest.seconds = least = times[i];
      decision.own = tactics[i];
    }
    least *= kVendorShareOfTime;
    for (std::size_t i = contest.tactics.size(); i < tactics.size(); ++i) {
      if (times[i] >= least) continue;
      // The libraries do not say whether their ReLU does.
      if (bench_.propagates_nan(tactics[i])) {
        contest.seconds = least = times[i];
        decision.vendor = tactics[i];
      } else {
        log(logger_, Severity::Verbose, "  {:>13}  {}", "loses NaN", tactics[i]);
      }
    }
    log(logger_, Severity::Verbose, "  chose {}", decision.vendor.value_or(decision.own));
    contest.decision = std::move(decision);
  }

  /// Whether a tactic has lacked memory since this was last asked. It may well win another time.
  bool has_lacked_memory() { return std::exchange(has_lacked_memory_, false); }

 private:
  double time_one(const Task& task, const Tactic& tactic) {
    TestBench::Trial trial;
    try {
      trial = bench_.try_tactic(tactic);
    } catch (const Error& error) {
      log(logger_, Severity::Warning, "dropped the tactic {} for '{}': {}", tactic, task.name, error.what());
      if (error.kind() == ErrorKind::OutOfMemory) has_lacked_memory_ = true;
      return kNever;
    }
    if (trial.seconds) {
      log(logger_, Severity::Verbose, "  {:10.2f} us  {}", *trial.seconds * 1e6, tactic);
    } else if (trial.has_run) {
      log(logger_, Severity::Warning,
          "dropped the tactic {} for '{}': its output differs from the plain kernel's (relative error "
          "{:.2g})",
          tactic, task.name, trial.relative_error);
    } else {
      log(logger_, Severity::Verbose, "  {:>13}  {}", "cannot serve", tactic);
    }
    return trial.seconds.value_or(kNever);
  }

  /// Those that might be the fastest are timed again, in turn. Noise only ever adds, so the least time
  /// counts.
  std::vector<double> time_all(const Task& task, std::span<const Tactic> tactics) {
    bench_.set_problem(*task.problem, task.constants);
    std::vector<double> times;
    for (const Tactic& tactic : tactics) times.push_back(time_one(task, tactic));
    for (int round = 1; round < rounds_; ++round) {
      const double least = std::ranges::min(times);
      for (std::size_t i = 0; i < tactics.size(); ++i) {
        if (times[i] == kNever || times[i] > least * kContenderShareOfTime) continue;
        const double again = time_one(task, tactics[i]);
        times[i] = again == kNever ? kNever : std::min(again, times[i]);
      }
    }
    return times;
  }

  /// What a chain has to beat. A link whose decision was cached is timed now.
  double seconds_apart(const Contest& chain) {
    double seconds = 0;
    for (Contest* link : chain.links) {
      // A shorter chain that has lost stands for its own links.
      if (!link->seconds && !link->links.empty() &&
          link->decision.own == backend_.plain_tactic(*link->task->problem))
        link->seconds = seconds_apart(*link);
      if (!link->seconds) {
        const Task& task = *link->task;
        log(logger_, Severity::Verbose, "Timing the tactic of '{}'", task.name);
        bench_.set_problem(*task.problem, task.constants);
        link->seconds = time_one(task, link->decision.vendor.value_or(link->decision.own));
      }
      seconds += *link->seconds;
    }
    return seconds;
  }

  Backend& backend_;
  TestBench bench_;
  int rounds_;
  const Logger& logger_;
  bool has_lacked_memory_ = false;
};

/// The elements that the contest's layers touch, which stands for their share of an inference.
double weight_of(const Contest& contest, const Bindings& sizes) {
  double elements = 0;
  for (const fuse::Operand& operand : contest.task->problem->operands)
    elements += static_cast<double>(operand.size.evaluate(sizes));
  return elements * static_cast<double>(contest.layers);
}

}  // namespace

std::size_t time_contests(Backend& backend, std::vector<Contest*> contests, const Bindings& sizes, int rounds,
                          const TuneOptions& options) {
  // Compiling is most of the cost, so against a deadline it goes only just ahead of the timing.
  std::size_t batch = contests.size();
  if (options.deadline) {
    batch = std::max(std::thread::hardware_concurrency() / 2, 1U);
    std::ranges::stable_sort(contests, std::greater(),
                             [&](const Contest* contest) { return weight_of(*contest, sizes); });
  }
  // A chain comes after all that it has to beat.
  std::ranges::stable_sort(contests, {}, [](const Contest* contest) {
    return contest->links.empty() ? 0 : 1 + contest->task->problem->links.size();
  });
  Judge judge(backend, sizes, rounds, options.logger);
  std::size_t done = 0;
  for (; done < contests.size() && !(options.deadline && TuneOptions::Clock::now() >= *options.deadline);
       ++done) {
    if (done % batch == 0) {
      const auto rest = std::span(contests).subspan(done);
      compile_candidates(backend, rest.first(std::min(batch, rest.size())), options);
    }
    report(options, "Timing tactics", done, contests.size());
    Contest& contest = *contests[done];
    blaming(contest.task->name, [&] { judge.decide(contest); });
    // Stored at once, so that a cancelled build keeps what it timed.
    if (!judge.has_lacked_memory() && options.timings != nullptr)
      options.timings->add(contest.timing_key, {backend.fingerprint(), options.level, contest.decision});
  }
  report(options, "Timing tactics", contests.size(), contests.size());
  return done;
}

}  // namespace kiln::tune
