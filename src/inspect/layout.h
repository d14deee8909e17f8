#pragma once

// How a layer's tensors lie in memory, in words.

#include <string_view>

#include "fuse/problem.h"

namespace kiln::inspect {

/// That of the anchor's operands, such as "channels last".
std::string_view layout_of(const fuse::Problem& problem);

/// How it goes through one of its buffers: "dense", "broadcast", "partial", "strided", "masked" or
/// "gathered". Of several ways, the last in that list.
std::string_view access_to(const fuse::Problem& problem, int operand);

}  // namespace kiln::inspect
