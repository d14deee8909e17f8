#pragma once

#include "cpu/plan.h"

namespace kiln::cpu {

/// Adds a pass that gives each value of `prologue` to `epilogue`, which has as many points.
void add_hand_over(Plan& plan, const fuse::ScalarProgram& prologue, const fuse::ScalarProgram& epilogue);

}  // namespace kiln::cpu
