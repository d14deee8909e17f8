// MatMul and Conv with 2:4 sparse weights on Hopper: kernels/wgmma_sparse.cuh.

#include <algorithm>

#include "cuda/tensor_core/families.h"
#include "cuda/tensor_core/wgmma.h"
#include "support/arithmetic.h"
#include "support/element.h"

namespace kiln::cuda {
namespace {

constexpr std::string_view kName = "wgmma_sparse";

std::vector<WgmmaShape> sparse_shapes(const fuse::Problem& problem, const DeviceInfo& device) {
  if (problem.inputs.size() != 2 || !problem.operands[problem.inputs[1].operand].is_sparse) return {};
  const std::vector<WgmmaShape> dense = wgmma_shapes(problem, device);
  if (dense.empty() || !is_short_float(dense.front().type) || dense.front().phases > 1) return {};
  WgmmaShape shape = dense.front();
  shape.is_sparse = true;
  shape.row_bytes = 128;
  return {shape};
}

/// Sparse products wait for shared memory rather than for the tensor cores, so this counts its traffic.
double estimate_cycles(const WgmmaShape& shape, const WgmmaTiling& tiling, std::int64_t rows,
                       const DeviceInfo& device) {
  constexpr std::int64_t kBytesPerCycle = 128;
  constexpr std::int64_t kCyclesPerStep = 60;
  const std::int64_t weights = std::int64_t{tiling.columns} * shape.weight_row_bytes();
  const std::int64_t activations = std::int64_t{tiling.rows()} * shape.row_bytes;
  const std::int64_t traffic = (2 * weights) + (activations * (1 + (tiling.columns / 64)));
  const std::int64_t tiles =
      round_up(ceil_div(rows, tiling.rows()), tiling.sharers) * ceil_div(shape.columns, tiling.columns);
  const std::int64_t epilogue = std::int64_t{tiling.rows()} * tiling.columns / 8 / tiling.teams;
  const std::int64_t per_tile = (shape.steps() * (kCyclesPerStep + (traffic / kBytesPerCycle))) + epilogue;
  return static_cast<double>(ceil_div(tiles, device.sm_count) * per_tile);
}

/// The best number of rows for each arrangement of warpgroups.
std::vector<tune::Tactic> shortlist_sparse(const fuse::Problem& problem, const Bindings& sizes,
                                           const DeviceInfo& device) {
  const std::vector<WgmmaShape> shapes = sparse_shapes(problem, device);
  if (shapes.empty()) return {};
  const WgmmaShape& shape = shapes.front();
  const std::int64_t rows = shape.rows.evaluate(sizes);
  std::vector<RankedTiling> ranked;
  for (WgmmaTiling tiling : {WgmmaTiling{.groups = 2, .slabs = 2, .sharers = 2},
                             {.groups = 2, .slabs = 2},
                             {.groups = 2, .sharers = 2},
                             {.groups = 2},
                             {.groups = 4, .sharers = 2},
                             {.slabs = 2, .teams = 2}}) {
    tiling.columns = 64 * tiling.slabs * tiling.groups;
    std::vector<RankedTiling> heights;
    for (tiling.transposed_rows = 16; tiling.transposed_rows <= 256; tiling.transposed_rows += 16) {
      for (tiling.stages = 8; tiling.stages > 2 && !tiling.is_legal(shape, device);) --tiling.stages;
      if (tiling.is_legal(shape, device))
        heights.push_back({estimate_cycles(shape, tiling, rows, device), tiling});
    }
    if (!heights.empty()) ranked.push_back(std::ranges::min(heights, {}, &RankedTiling::cycles));
  }
  std::ranges::stable_sort(ranked, {}, &RankedTiling::cycles);
  return shortlist_of(ranked, kName);
}

std::optional<Plan> plan_sparse(const fuse::Problem& problem, const tune::Tactic& tactic,
                                const DeviceInfo& device) {
  return plan_wgmma_product(problem, sparse_shapes(problem, device), WgmmaTiling::from(tactic), device,
                            define_own_ending);
}

}  // namespace

const Family kWgmmaSparseFamily = {kName, shortlist_sparse, plan_sparse};

}  // namespace kiln::cuda
