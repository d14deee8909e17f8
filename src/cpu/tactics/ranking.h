#pragma once

// Sort and Suppress, which order elements in the same way. Each adds the pass for the plan's problem, whose
// operands are dense.

#include "cpu/plan.h"

namespace kiln::cpu {

void add_sort(Plan& plan, const ir::Sort& sort);
void add_suppress(Plan& plan);

}  // namespace kiln::cpu
