#pragma once

// What the families that launch kernels/wgmma_product.cuh share.

#include <functional>
#include <optional>
#include <span>
#include <string>

#include "cuda/families/job_writer.h"
#include "cuda/tensor_core/wgmma_shape.h"

namespace kiln::cuda {

/// Describes what becomes of the sums, which a lane holds in runs of `run` columns, and gives the name of the
/// kernel's `Epilogue`.
using DefineEnding = std::function<std::string(JobWriter&, const WgmmaShape&, int run)>;

/// For the first of the problem's `shapes` that the tiling suits.
std::optional<Plan> plan_wgmma_product(const fuse::Problem& problem, std::span<const WgmmaShape> shapes,
                                       const WgmmaTiling& tiling, const DeviceInfo& device,
                                       const DefineEnding& define_ending);

/// The ending that is the problem's own epilogue.
std::string define_own_ending(JobWriter& job, const WgmmaShape& shape, int run);

/// The tactics of that family for the best of `ranked`.
std::vector<tune::Tactic> shortlist_of(std::span<const RankedTiling> ranked, std::string_view family);

/// The same for a product and a light layer that its `shapes` end in; none if that promises to take more than
/// `most_share` of their time apart.
std::vector<tune::Tactic> shortlist_of_chain(const fuse::Problem& chain, std::span<const WgmmaShape> shapes,
                                             std::string_view family, double most_share,
                                             const Bindings& sizes, const DeviceInfo& device);

}  // namespace kiln::cuda
