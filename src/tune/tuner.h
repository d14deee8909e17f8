#pragma once

#include <chrono>
#include <cstddef>
#include <functional>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "tune/backend.h"
#include "tune/decisions.h"
#include "tune/timings.h"

namespace kiln::tune {

/// A layer that needs a tactic.
struct Task {
  std::string name;
  const fuse::Problem* problem = nullptr;
  /// As for Backend::instantiate.
  std::span<const Tensor> constants;
  /// False where the sizes might not be legal for the problem, which then must not run.
  bool can_run = true;
  /// For a chain, the positions among the tasks of the links or shorter chains that make it up. It gets the
  /// plain tactic if they are faster.
  std::vector<std::size_t> links;
};

inline constexpr int kHighestLevel = 5;

struct TuneOptions {
  using Clock = std::chrono::steady_clock;

  /// Without timing, a problem with no decision and no earlier timing takes the first of its shortlist.
  bool may_time = true;
  Logger logger;
  std::function<void(const BuildProgress&)> progress;
  /// As BuildOptions::optimization_level.
  int level = 3;
  /// No problem is started after it, and the largest go first.
  std::optional<Clock::time_point> deadline;
  /// Consulted before anything is timed, and given each new timing.
  Timings* timings = nullptr;
  bool allow_other_devices = false;
  bool error_on_miss = false;
  /// Tactics that need more scratch memory are left out, where there are others.
  std::optional<std::size_t> scratch_limit;
};

/// How the problems that had no decision were settled.
struct Tally {
  /// By an earlier timing, and among those by another device's.
  std::size_t cached = 0;
  std::size_t borrowed = 0;
  std::size_t timed = 0;
  /// Without timing, as the deadline had passed.
  std::size_t late = 0;
  /// Earlier timings that would have served, had their tactics been legal here.
  std::size_t skipped = 0;

  Tally& operator+=(const Tally& other);
};

struct Choices {
  /// One for each task, with only tactics that the back end supports.
  std::vector<Decision> decisions;
  /// The distinct problems, and those among them that had a usable decision.
  std::size_t distinct = 0;
  std::size_t recalled = 0;
  /// Those that go without a faster vendor tactic, which cannot be used here.
  std::size_t without_vendor = 0;
  Tally tally;
};

/// Chooses once for each distinct problem at `sizes`, and adds the choices to `decisions`. A time counts only
/// if the tactic's outputs agree with the plain tactic's; one that fails is dropped with a warning.
/// A vendor tactic is chosen only by timing, and must win by a margin.
Choices choose_tactics(Backend& backend, std::span<const Task> tasks, const Bindings& sizes,
                       Decisions& decisions, const TuneOptions& options);

}  // namespace kiln::tune
