// Attention over 16-bit floats on Hopper: kernels/wgmma_attention.cuh.

#include <array>
#include <utility>

#include "cuda/families/geometry.h"
#include "cuda/tensor_core/families.h"
#include "cuda/tensor_core/flash_heads.h"
#include "cuda/tensor_core/wgmma_instruction.h"
#include "support/arithmetic.h"

namespace kiln::cuda {
namespace {

constexpr int kBand = 64;
constexpr int kGroupQueries = 64;
constexpr int kBarrierBytes = 64;

/// Describes [batch, length, heads, size] to the copy engine, which cannot repeat an element along an axis.
TensorMap head_map(const fuse::Problem& problem, const fuse::View& view, int rows, Shape& guards) {
  TensorMap map = {.operand = view.operand,
                   .type = problem.type_of(view),
                   .offset = view.offset,
                   .extents = {view.shape[3]},
                   .box = {kBand, rows, 1, 1}};
  for (const int axis : {1, 2, 0}) {
    map.extents.push_back(view.shape[axis]);
    map.strides.push_back(view.shape[axis] == 1 ? view.shape[3] : view.strides[axis]);
    guards.push_back(map.strides.back() - 1);
  }
  return map;
}

std::optional<Plan> plan_attention(const fuse::Problem& problem, const tune::Tactic& tactic,
                                   const DeviceInfo& device) {
  const int groups = count_parameter(tactic, "groups", 4);
  const int turns = count_parameter(tactic, "turns", 8);
  const int keys = count_parameter(tactic, "keys", kMostTileKeys);
  if (device.capability != 90 || !suits_flash(problem, device) || groups * turns * keys == 0 ||
      keys % 16 != 0)
    return std::nullopt;
  const int stages = flash_stages(problem, keys);
  const Shape& q = problem.inputs[0].shape;
  const std::int64_t head_columns = round_up(q.back().constant(), kBand);
  const std::int64_t value_columns = round_up(problem.inputs[2].shape.back().constant(), kBand);
  const int queries = groups * kGroupQueries;
  const std::int64_t shared_bytes = (2 * (((head_columns + value_columns) * keys * stages) +
                                          (head_columns * queries * std::min(turns, 2)))) +
                                    kBarrierBytes;
  const int resident =
      resident_blocks(device, 4 * groups, flash_registers(problem, 1, keys, value_columns), shared_bytes);
  if (resident == 0 || (turns > 1 && stages > 1)) return std::nullopt;

  const DataType type = problem.type_of(problem.inputs[0]);
  JobWriter job(problem, IndexWidth::Narrow, "wgmma_attention.cuh", 4 * groups * kWarpThreads);
  Plan plan = {.guards = write_flash_heads(job, problem, keys)};
  for (int i = 0; i < 3; ++i)
    job.stage().add_tensor_map(head_map(problem, problem.inputs[i], i == 0 ? queries : keys, plan.guards));
  job.stage().append(wgmma_instruction("ByKeys", type, keys));
  job.stage().append(wgmma_instruction("ByValues", type, kBand, WgmmaOperands::RegistersByColumns));
  job.constant("kTurns", turns);
  job.constant("kSharedBytes", shared_bytes);
  Stage& stage = plan.stages.emplace_back(std::move(job).finish(
      "kiln_wgmma_attention", "WgmmaAttention<Job, Epilogue, ByKeys, ByValues>(p).run()",
      q[0] * q[2] * ceil_div(q[1], Dim(queries) * turns), resident));
  stage.shared_bytes = static_cast<int>(shared_bytes);
  return plan;
}

std::vector<tune::Tactic> shortlist_attention(const fuse::Problem& problem, const Bindings& sizes,
                                              const DeviceInfo& device) {
  if (device.capability != 90 || !suits_flash(problem, device) || is_tiny_attention(problem, sizes))
    return {};
  const Extents q = evaluate(problem.inputs[0].shape, sizes);
  const std::int64_t query_tiles = ceil_div(q[1], kGroupQueries);
  const std::int64_t key_blocks = ceil_div(problem.inputs[1].shape[1].evaluate(sizes), 16);
  const bool fills_device = query_tiles > 1 && q[0] * q[2] * query_tiles > device.sm_count;
  std::vector<tune::Tactic> tactics;
  const auto offer = [&](int groups, int turns, int keys) {
    add_distinct(tactics,
                 {"wgmma_attention",
                  {{"groups", groups}, {"turns", turns}, {"keys", 16 * even_part(key_blocks, keys / 16)}}});
  };
  if (flash_stages(problem, kMostTileKeys) == 1) {
    if (fills_device) offer(1, even_part(query_tiles, 4), kMostTileKeys);
    if (fills_device) offer(2, even_part(ceil_div(query_tiles, 2), 2), kMostTileKeys);
    offer(1, 1, kMostTileKeys);
  }
  // Small heads leave room for three blocks of one group, which hide one another's softmax, or for four with
  // short tiles.
  const bool wants_four = q[3] <= kBand && q[0] * q[2] * query_tiles > 3 * std::int64_t{device.sm_count};
  for (const int groups : q[3] <= kBand ? std::array{1, 2} : std::array{2, 1}) {
    if (groups > 1 && !fills_device) continue;
    for (const int keys : wants_four ? std::array{64, 128} : std::array{128, 64}) offer(groups, 1, keys);
  }
  return tactics;
}

}  // namespace

const Family kWgmmaAttentionFamily = {"wgmma_attention", shortlist_attention, plan_attention};

}  // namespace kiln::cuda
