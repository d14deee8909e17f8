#pragma once

#include <vector>

#include "fuse/scalar_program.h"

namespace kiln::cpu {

/// Programs over disjoint regions of a program's space, which together do its work. They are cut where a
/// Concat or a Pad switches between its parts, so that each loads and computes only its own part. The program
/// has stores, and no symbols.
std::vector<fuse::ScalarProgram> pieces_of(const fuse::ScalarProgram& program);

}  // namespace kiln::cpu
