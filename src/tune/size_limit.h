#pragma once

// Sizes that no device could hold. A profile may ask for them, and a guess at many sizes that depend on data
// may come to them.

#include <cstddef>
#include <vector>

#include "tune/backend.h"

namespace kiln::tune {

/// Of one tensor. Within this, neither a back end's estimates nor a memory plan's sums can overflow.
inline constexpr std::size_t kMostTensorBytes = std::size_t{1} << 46;

/// Whether an operand is known to exceed that at `sizes`, which need not bind all its symbols.
bool is_beyond_memory(const fuse::Problem& problem, const Bindings& sizes);

/// Backend::shortlist, or the plain tactic alone for a problem that is beyond memory.
std::vector<Tactic> bounded_shortlist(const Backend& backend, const fuse::Problem& problem,
                                      const Bindings& sizes);

}  // namespace kiln::tune
