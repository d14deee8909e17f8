// PackedMatMul on Hopper: kernels/wgmma_packed.cuh.

#include <algorithm>
#include <cmath>

#include "cuda/tensor_core/families.h"
#include "cuda/tensor_core/wgmma.h"
#include "support/arithmetic.h"

namespace kiln::cuda {
namespace {

constexpr std::string_view kName = "wgmma_packed";

// Fitted to the times of linear layers on an H100.
constexpr double kCyclesToFetchCodes = 100;
constexpr double kCyclesToExpandSlab = 200;
constexpr double kCyclesToSplit = 1000;
constexpr double kSumsPerCycle = 8;

std::int64_t block_count(const WgmmaShape& shape, const WgmmaTiling& t, std::int64_t rows) {
  return ceil_div(rows, t.rows()) * ceil_div(shape.columns, t.columns) * t.split;
}

double estimate_cycles(const WgmmaShape& shape, const WgmmaTiling& t, std::int64_t rows,
                       const DeviceInfo& device) {
  const double products = 4 * t.groups * cycles_per_instruction(t.rows());
  const double step = std::hypot(products, kCyclesToFetchCodes + (kCyclesToExpandSlab * t.groups));
  const double epilogue =
      (t.rows() * t.columns * t.split / kSumsPerCycle) + (t.split > 1 ? kCyclesToSplit : 0);
  const auto rounds = static_cast<double>(ceil_div(block_count(shape, t, rows), t.usable_sms(device)));
  return rounds * ((static_cast<double>(ceil_div(shape.steps(), t.split)) * step) + epilogue);
}

/// The best height for an arrangement of warpgroups, with any of `splits`.
std::optional<RankedTiling> best_tiling(const WgmmaShape& shape, WgmmaTiling t,
                                        std::initializer_list<int> splits, std::int64_t rows,
                                        const DeviceInfo& device) {
  std::optional<RankedTiling> best;
  t.columns = 64 * t.groups;
  for (const int split : splits) {
    t.split = split;
    for (t.transposed_rows = 16; t.transposed_rows <= 256 / t.blocks; t.transposed_rows += 16) {
      const std::int64_t turns = split > 1 ? 1 : ceil_div(block_count(shape, t, rows), device.sm_count);
      // A long ring also keeps blocks from crowding onto the SMs that the kernel before leaves first.
      t.stages =
          static_cast<int>(std::min<std::int64_t>(kMostStages, turns * ceil_div(shape.steps(), split)));
      while (t.stages > 3 && !t.is_legal(shape, device)) --t.stages;
      const double cycles = estimate_cycles(shape, t, rows, device);
      if (t.is_legal(shape, device) && (!best || cycles < best->cycles)) best = {cycles, t};
    }
  }
  return best;
}

std::vector<tune::Tactic> shortlist_packed(const fuse::Problem& problem, const Bindings& sizes,
                                           const DeviceInfo& device) {
  const std::optional<WgmmaShape> shape = packed_wgmma_shape(problem, device);
  if (!shape) return {};
  const std::int64_t rows = std::max<std::int64_t>(1, shape->rows.evaluate(sizes));
  std::vector<RankedTiling> ranked;
  for (const WgmmaTiling& t :
       {WgmmaTiling{.groups = 2}, {.groups = 3}, {.groups = 2, .blocks = 2}, {.blocks = 2}}) {
    if (const auto whole = best_tiling(*shape, t, {1}, rows, device)) ranked.push_back(*whole);
    if (const auto split = best_tiling(*shape, t, {2, 3, 4, 8}, rows, device)) ranked.push_back(*split);
  }
  std::ranges::stable_sort(ranked, {}, &RankedTiling::cycles);
  return shortlist_of(ranked, kName);
}

std::optional<Plan> plan_packed(const fuse::Problem& problem, const tune::Tactic& tactic,
                                const DeviceInfo& device) {
  const std::optional<WgmmaShape> shape = packed_wgmma_shape(problem, device);
  if (!shape) return std::nullopt;
  return plan_wgmma_product(problem, std::span(&*shape, 1), WgmmaTiling::from(tactic), device,
                            define_own_ending);
}

}  // namespace

const Family kWgmmaPackedFamily = {kName, shortlist_packed, plan_packed};

}  // namespace kiln::cuda
