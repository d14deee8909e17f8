// Attention over 16-bit floats on the tensor cores of sm_80 and later: kernels/flash_attention.cuh.

#include <utility>

#include "cuda/families/geometry.h"
#include "cuda/tensor_core/families.h"
#include "cuda/tensor_core/flash_heads.h"
#include "cuda/tensor_core/operands.h"
#include "support/arithmetic.h"

namespace kiln::cuda {
namespace {

std::optional<Plan> plan_flash(const fuse::Problem& problem, const tune::Tactic& tactic,
                               const DeviceInfo& device) {
  const int warps = count_parameter(tactic, "warps", 8);
  const int blocks = count_parameter(tactic, "blocks", 2);
  const int keys = count_parameter(tactic, "keys", kMostTileKeys);
  const std::int64_t queries = std::int64_t{16} * warps * blocks;
  if (!suits_flash(problem, device) || queries == 0 || keys == 0 || keys % 16 != 0) return std::nullopt;
  const Shape& q = problem.inputs[0].shape;
  const std::int64_t value_columns = round_up(problem.inputs[2].shape.back().constant(), kPanel);
  const std::int64_t key_pitch = (2 * round_up(q.back().constant(), 16)) + 16;
  const std::int64_t value_pitch = (2 * value_columns) + 16;
  const std::int64_t shared_bytes =
      (queries * key_pitch) + ((key_pitch + value_pitch) * keys * flash_stages(problem, keys));
  const int resident =
      resident_blocks(device, warps, flash_registers(problem, blocks, keys, value_columns), shared_bytes);
  if (resident == 0) return std::nullopt;

  JobWriter job(problem, IndexWidth::Narrow, "flash_attention.cuh", warps * kWarpThreads);
  Plan plan = {.guards = write_flash_heads(job, problem, keys)};
  job.constant("kBlocks", blocks);
  job.constant("kSharedBytes", shared_bytes);
  Stage& stage = plan.stages.emplace_back(
      std::move(job).finish("kiln_flash_attention", "FlashAttention<Job, Epilogue>(p).run()",
                            q[0] * q[2] * ceil_div(q[1], queries), resident));
  stage.shared_bytes = static_cast<int>(shared_bytes);
  return plan;
}

std::vector<tune::Tactic> shortlist_flash(const fuse::Problem& problem, const Bindings& sizes,
                                          const DeviceInfo& device) {
  if (!suits_flash(problem, device) || is_tiny_attention(problem, sizes)) return {};
  const Extents q = evaluate(problem.inputs[0].shape, sizes);
  const std::int64_t query_blocks = ceil_div(q[1], 16);
  const std::int64_t key_blocks = ceil_div(problem.inputs[1].shape[1].evaluate(sizes), 16);
  std::vector<tune::Tactic> tactics;
  const auto offer = [&](int warps, int blocks, int keys) {
    add_distinct(
        tactics,
        {"flash", {{"warps", warps}, {"blocks", blocks}, {"keys", 16 * even_part(key_blocks, keys / 16)}}});
  };
  if (query_blocks > 4 && q[0] * q[2] * query_blocks >= std::int64_t{8} * device.sm_count) {
    offer(even_part(ceil_div(query_blocks, 2), 4), 2, 32);
    offer(even_part(query_blocks, 8), 1, 128);
  } else {
    // Warps without queries still help to copy the keys.
    offer(4, 1, kMostTileKeys);
  }
  offer(4, 1, 64);
  offer(4, 1, 32);
  return tactics;
}

}  // namespace

const Family kFlashAttentionFamily = {"flash", shortlist_flash, plan_flash};

}  // namespace kiln::cuda
