#pragma once

#include <string>
#include <string_view>

#include "fuse/schedule.h"

namespace kiln::fuse::testing {

inline const Policy kHalfPolicy = {.float32_storage = DataType::Float16, .in_place_conv_channels = 4};

/// The reference rounds every step to float32 as well, so only 16-bit storage leaves room for an error.
inline constexpr double kExact = 1e-6;
inline constexpr double kHalfError = 1e-2;

/// A graph's schedule, once it is seen to keep its contract and to agree with the reference at a few sizes.
Schedule checked_schedule(const ir::Graph& graph, const Policy& policy, double tolerance,
                          std::uint64_t seed = 0);

/// The text form, in which `%w = weights [2,3]` is a float32 constant with varied elements.
ir::Graph graph_of(std::string_view text);

inline const Problem& problem_at(const Schedule& schedule, std::size_t step) {
  return std::get<Layer>(schedule.steps.at(step)).problem;
}

/// A word for each step: its anchor's name, or "map", "to_dims", "if" or "loop".
std::string outline(const Schedule& schedule);

}  // namespace kiln::fuse::testing
