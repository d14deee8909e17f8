#pragma once

#include <cstddef>
#include <vector>

#include "fuse/schedule.h"

namespace kiln::fuse {

/// Keeps the order of anchors and of the host's steps, and runs each layer without an anchor just before the
/// first step that needs it, so that its results live briefly. An attention's bias may come one anchor
/// sooner, so that the attention can be chained to its projection.
std::vector<Step> in_running_order(std::vector<Step> steps, std::size_t buffer_count);

}  // namespace kiln::fuse
