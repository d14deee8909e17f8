// Attention without tensor cores: kernels/simt_attention.cuh.

#include <utility>

#include "cuda/families/attention_heads.h"
#include "cuda/families/families.h"
#include "cuda/families/geometry.h"
#include "cuda/families/job_writer.h"
#include "support/arithmetic.h"
#include "support/element.h"
#include "support/format.h"

namespace kiln::cuda {
namespace {

constexpr int kLargestHead = 256;

bool suits_tiles(const fuse::Problem& problem) {
  if (problem.anchor_as<ir::Attention>() == nullptr) return false;
  const auto is_small = [](const Dim& size) {
    return size.is_constant() && size != 0 && size.constant() <= kLargestHead;
  };
  return compute_type(problem.type_of(problem.inputs[0])) == DataType::Float32 &&
         is_small(problem.inputs[0].shape.back()) && is_small(problem.inputs[2].shape.back());
}

std::vector<tune::Tactic> shortlist_attention(const fuse::Problem& problem, const Bindings& sizes,
                                              const DeviceInfo& device) {
  if (!suits_tiles(problem)) return {};
  const Extents q = evaluate(problem.inputs[0].shape, sizes);
  int queries = power_of_two_for(q[1], 16, 64);
  while (queries > 16 && q[0] * q[2] * ceil_div(q[1], queries) < device.sm_count) queries /= 2;
  return {{"simt_attention", {{"queries", queries}, {"keys", 64}}},
          {"simt_attention", {{"queries", std::min(queries, 32)}, {"keys", 32}}}};
}

std::optional<Plan> plan_attention(const fuse::Problem& problem, const tune::Tactic& tactic,
                                   const DeviceInfo& device) {
  const int queries = power_parameter(tactic, "queries", 64);
  const int keys = power_parameter(tactic, "keys", 64);
  if (!suits_tiles(problem) || queries < 8 || keys < 16) return std::nullopt;
  const Shape& q = problem.inputs[0].shape;
  const std::int64_t head_size = q.back().constant();
  const std::int64_t value_size = problem.inputs[2].shape.back().constant();
  // An odd number of quads in a line spreads neighbouring keys over the banks.
  const std::int64_t head_pitch = 4 * (ceil_div(head_size, 4) | 1);
  const int run = value_size <= 32 ? 2 : 4;
  const std::int64_t value_pitch = round_up(value_size, 16 * run);
  const std::int64_t shared_bytes =
      4 * ((queries + keys) * head_pitch + keys * value_pitch + queries * (keys + 4));
  if (shared_bytes > device.shared_bytes_per_block) return std::nullopt;
  int load_width = 4;
  for (int index = 0; index < 3; ++index) load_width = aligned_width(problem.inputs[index], 3, load_width);

  JobWriter job(problem, IndexWidth::Narrow, "simt_attention.cuh", 4 * queries);
  job.stage().define_program("Epilogue", problem.epilogue, vector_width(problem.epilogue, run));
  write_heads(job, problem);
  job.type("Element", problem.type_of(problem.inputs[0]));
  job.constant("kQueries", queries);
  job.constant("kKeys", keys);
  job.constant("kHeadSize", head_size);
  job.constant("kValueSize", value_size);
  job.constant("kHeadPitch", head_pitch);
  job.constant("kValuePitch", value_pitch);
  job.constant("kRun", run);
  job.constant("kLoadWidth", load_width);
  job.constant("kSharedBytes", shared_bytes);
  Plan plan = {
      .stages = {std::move(job).finish("kiln_simt_attention", "TiledAttention<Job, Epilogue>(p).run()",
                                       q[0] * q[2] * ceil_div(q[1], queries))},
      .guards = narrow_attention_guards(problem)};
  plan.stages.front().shared_bytes = static_cast<int>(shared_bytes);
  return plan;
}

}  // namespace

const Family kSimtAttentionFamily = {"simt_attention", shortlist_attention, plan_attention};

Plan plain_attention(const fuse::Problem& problem, const DeviceInfo& device) {
  constexpr int kThreads = 128;
  constexpr int kChunk = 128;
  const Dim& value_size = problem.inputs[2].shape.back();
  const Dim warps = row_count(problem.epilogue) * ceil_div(value_size, kChunk);
  JobWriter job(problem, IndexWidth::Wide, "simt_attention.cuh", kThreads);
  job.stage().define_program("Epilogue", problem.epilogue, 1);
  write_heads(job, problem);
  job.constant("kChunk", kChunk);
  job.size("head_size", problem.inputs[0].shape.back());
  job.size("value_size", value_size);
  job.size("warps", warps);
  const Dim blocks = looping_grid(ceil_div(warps, kThreads / kWarpThreads), device);
  return {
      .stages = {std::move(job).finish("kiln_plain_attention", "plain_attention<Job, Epilogue>(p)", blocks)}};
}

}  // namespace kiln::cuda
