#pragma once

#include <cstddef>
#include <span>

#include "tune/tuner.h"

namespace kiln::tune {

/// As much again as the tasks' weights, but within 64 and 160 MiB.
std::size_t weight_growth_budget(std::span<const Task> tasks);

/// Keeps the memory that tactics add to the weights within `budget` bytes in all. The layers that add least
/// go first, and the rest get their likeliest tactic that still fits. Gives the number of those.
std::size_t bound_weight_growth(const Backend& backend, std::span<const Task> tasks, const Bindings& sizes,
                                std::span<Decision> decisions, std::size_t budget);

}  // namespace kiln::tune
