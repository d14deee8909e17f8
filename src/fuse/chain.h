#pragma once

// Fusion across anchors. Whether it pays is for timing to say, so a schedule starts without it.

#include <cstddef>
#include <span>
#include <vector>

#include "fuse/schedule.h"

namespace kiln::fuse {

/// Two neighbouring layers as one.
struct Chain {
  /// The position of the first among the steps.
  std::size_t step = 0;
  Layer layer;
};

/// Each product or pool with the next layer, if that is a norm of its result, or a product or pool and the
/// result's only reader. Pairs may overlap. It looks no further than the first step that is not a layer.
std::vector<Chain> find_chains(const Schedule& schedule);

/// Puts chains, given in order, in place of their links. One that overlaps the chain before it is left out.
void apply_chains(Schedule& schedule, std::vector<Chain> chains);

}  // namespace kiln::fuse
