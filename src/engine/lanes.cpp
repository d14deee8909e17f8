#include "engine/lanes.h"

#include <algorithm>
#include <array>
#include <numeric>

namespace kiln::engine {
namespace {

using Path = std::vector<std::size_t>;

/// Divides the steps into paths along which each needs the one before, the longest first.
std::vector<Path> paths_of(std::span<const LaneStep> steps) {
  std::vector<std::vector<std::size_t>> readers(steps.size());
  std::vector<std::size_t> steps_after(steps.size());
  for (std::size_t step = steps.size(); step-- > 0;) {
    for (const std::size_t need : steps[step].needs) {
      readers[need].push_back(step);
      steps_after[need] = std::max(steps_after[need], steps_after[step] + 1);
    }
  }
  std::vector<std::size_t> starts(steps.size());
  std::iota(starts.begin(), starts.end(), 0);
  std::ranges::stable_sort(starts, std::greater(), [&](std::size_t step) { return steps_after[step]; });

  std::vector<Path> paths;
  std::vector<bool> is_taken(steps.size());
  for (const std::size_t start : starts) {
    if (is_taken[start]) continue;
    for (Path& path = paths.emplace_back(1, start);;) {
      is_taken[path.back()] = true;
      std::vector<std::size_t>& next = readers[path.back()];
      std::erase_if(next, [&](std::size_t step) { return is_taken[step]; });
      if (next.empty()) break;
      path.push_back(std::ranges::max(next, {}, [&](std::size_t step) { return steps_after[step]; }));
    }
  }
  return paths;
}

/// Branches take the side lanes in turn, so that neighbours get different ones. Says whether there are any.
bool assign_lanes(std::span<const LaneStep> steps, int side_lanes, std::span<LanePlace> places) {
  std::vector<Path> paths = paths_of(steps);
  if (paths.empty() || side_lanes == 0) return false;
  paths.erase(paths.begin());
  std::erase_if(paths, [&](const Path& path) {
    return !std::ranges::all_of(path, [&](std::size_t step) { return steps[step].may_leave_lane_zero; });
  });
  std::ranges::sort(paths);
  for (std::size_t branch = 0; branch < paths.size(); ++branch) {
    for (const std::size_t step : paths[branch])
      places[step].lane = 1 + static_cast<int>(branch % side_lanes);
  }
  return !paths.empty();
}

/// For each lane, the position after the last of its steps that is sure to have ended.
using Progress = std::array<std::size_t, kMostLanes>;

}  // namespace

std::vector<LanePlace> plan_lanes(std::span<const LaneStep> steps, int most_lanes) {
  std::vector<LanePlace> places(steps.size());
  if (!assign_lanes(steps, most_lanes - 1, places)) return {};

  std::vector<Progress> after(steps.size());
  std::array<Progress, kMostLanes> known = {};
  // The steps of each side lane that lane 0 does not yet know to have ended.
  std::array<Path, kMostLanes> open;
  for (std::size_t step = 0; step < steps.size(); ++step) {
    LanePlace& place = places[step];
    Progress& progress = known[place.lane];
    // The latest first, since waiting for it may vouch for the others.
    Path needs = steps[step].needs;
    std::ranges::sort(needs, std::greater());
    for (const std::size_t need : needs) {
      if (need < progress[places[need].lane]) continue;
      place.awaits.push_back(need);
      std::ranges::transform(progress, after[need], progress.begin(), std::ranges::max);
    }
    place.earliest = place.lane == 0 ? step : progress[0];
    place.latest = place.lane == 0 ? step : steps.size() - 1;
    progress[place.lane] = step + 1;
    after[step] = progress;
    if (place.lane != 0) open[place.lane].push_back(step);
    if (place.lane != 0 || place.awaits.empty()) continue;
    for (int lane = 1; lane < kMostLanes; ++lane) {
      const auto unknown = std::ranges::lower_bound(open[lane], progress[lane]);
      std::for_each(open[lane].begin(), unknown, [&](std::size_t ended) { places[ended].latest = step; });
      open[lane].erase(open[lane].begin(), unknown);
    }
  }
  return places;
}

}  // namespace kiln::engine
