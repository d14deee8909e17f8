#pragma once

#include "cpu/plan.h"

namespace kiln::cpu {

/// Adds the passes for the plan's problem, whose operands are dense.
void add_scatter(Plan& plan, const ir::Scatter& scatter);

}  // namespace kiln::cpu
