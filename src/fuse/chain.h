#pragma once

// Fusion across anchors. Whether it pays is for timing to say, so a schedule starts without it.

#include <cstddef>
#include <span>
#include <vector>

#include "fuse/schedule.h"

namespace kiln::fuse {

/// Neighbouring layers as one.
struct Chain {
  /// The position of the first among the steps.
  std::size_t step = 0;
  Layer layer;

  /// The position after the last.
  std::size_t end() const { return step + layer.problem.links.size(); }
};

/// Each product or pool goes on with the next layer, if that is a norm or a pointwise product of its result,
/// or any product, pool or attention and the result's only reader. Chains may overlap, and come in order of
/// their first step and then their length. It looks no further than the first step that is not a layer.
std::vector<Chain> find_chains(const Schedule& schedule, int most_links);

/// Whether the first is a product or pool that feeds the second as a link would.
bool feeds_link(const Layer& first, const Layer& second);

/// Gives each layer that a product or pool feeds, and that find_chains does not join to it, the reason.
void explain_missing_chains(Schedule& schedule);

/// Puts chains, given in that order, in place of their links. Where they overlap it takes those that
/// between them keep the most bytes out of memory at `sizes`, and at a tie the first and longest.
void apply_chains(Schedule& schedule, std::vector<Chain> chains, const Bindings& sizes);

/// Where a link that is not the last stores its results.
inline const Access& handover_of(const Problem& link) { return link.epilogue.stores.front().access; }

/// Whether an access takes the points of `shape` in row-major order, from the start of its operand.
bool is_dense(const Access& access, const Shape& shape);

/// Whether a link stores its results in the order in which they are made, and the next one's epilogue does
/// not read them.
bool hands_over_densely(const Problem& link, const Problem& next);

/// Whether `read`, over `shape`, takes the results of one link in the order in which they are made, and the
/// next link reads them in no other way.
bool hands_over_in_order(const Problem& link, const Problem& next, const Access& read, const Shape& shape);

}  // namespace kiln::fuse
