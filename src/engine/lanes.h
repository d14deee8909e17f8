#pragma once

// Independent branches of a segment run side by side, each in a stream of its own: a lane. Lane 0 is the
// caller's stream. Within a lane, steps keep their order.

#include <cstddef>
#include <span>
#include <vector>

namespace kiln::engine {

inline constexpr int kMostLanes = 8;

struct LaneStep {
  /// The earlier steps whose results it reads.
  std::vector<std::size_t> needs;
  bool may_leave_lane_zero = false;
};

struct LanePlace {
  int lane = 0;
  /// The steps of other lanes for which it must wait.
  std::vector<std::size_t> awaits;
  /// It may run at the same time as any step from `earliest` to `latest`. Of two steps whose stretches do not
  /// meet, one is sure to have ended before the other begins.
  std::size_t earliest = 0;
  std::size_t latest = 0;
};

/// The longest path stays in lane 0, and the others share the rest of at most `most_lanes`.
/// Gives a place for each step, or nothing if all would be in lane 0.
std::vector<LanePlace> plan_lanes(std::span<const LaneStep> steps, int most_lanes = kMostLanes);

}  // namespace kiln::engine
