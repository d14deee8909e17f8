// Two or three products in one kernel. `wgmma_chain` begins with any narrow product that
// kernels/wgmma_product.cuh takes, and `wgmma_pair` with a shallow one: kernels/wgmma_pair.cuh.

#include <algorithm>
#include <array>
#include <functional>
#include <utility>

#include "cuda/families/geometry.h"
#include "cuda/tensor_core/chain_links.h"
#include "cuda/tensor_core/chain_ranking.h"
#include "cuda/tensor_core/families.h"
#include "cuda/tensor_core/operands.h"
#include "cuda/tensor_core/wgmma.h"
#include "support/arithmetic.h"

namespace kiln::cuda {
namespace {

constexpr std::string_view kChainName = "wgmma_chain";
constexpr std::string_view kPairName = "wgmma_pair";
constexpr int kMostGroups = 4;
constexpr int kWidestHead = 256;

/// The most stages up to `most` that are legal; 0 if none are.
int most_stages(int most, const std::function<bool(int)>& is_legal) {
  while (most > 0 && !is_legal(most)) --most;
  return most;
}

// ---- With a head

struct HeadedChain {
  std::vector<WgmmaShape> heads;
  LaterProducts later;

  static std::optional<HeadedChain> of(const fuse::Problem& chain, const DeviceInfo& device) {
    std::optional<LaterProducts> later = LaterProducts::of(std::span(chain.links).subspan(1), device);
    if (!later) return std::nullopt;
    std::vector<WgmmaShape> heads = wgmma_shapes(chain.links[0], device);
    if (heads.empty() || heads.front().columns > kWidestHead ||
        !hands_over_rows(chain.links[0], heads.front(), chain.links[1], later->body()))
      return std::nullopt;
    for (WgmmaShape& head : heads) head.feeds_product = true;
    return HeadedChain{std::move(heads), *std::move(later)};
  }

  /// The tiling, with room for the later products; nothing if it cannot have them.
  std::optional<WgmmaTiling> with_room(WgmmaTiling tiling, const Chunking& chunking) const {
    // Teams would run through one ring of chunks at the same time.
    if (!later.is_legal(chunking) || (tiling.teams > 1 && !later.is_resident(chunking))) return std::nullopt;
    tiling.later_registers = later.registers(chunking.columns);
    tiling.later_shared_bytes = later.shared_bytes(chunking, tiling.consumer_groups());
    return tiling;
  }
};

std::optional<Plan> plan_chain(const fuse::Problem& problem, const tune::Tactic& tactic,
                               const DeviceInfo& device) {
  const std::optional<HeadedChain> chain = HeadedChain::of(problem, device);
  if (!chain) return std::nullopt;
  const Chunking chunking = Chunking::from(tactic);
  const std::optional<WgmmaTiling> tiling = chain->with_room(WgmmaTiling::from(tactic), chunking);
  if (!tiling) return std::nullopt;
  const fuse::Problem& head = problem.links.front();
  std::optional<Plan> plan = plan_wgmma_product(
      head, chain->heads, *tiling, device, [&](JobWriter& job, const WgmmaShape& shape, int run) {
        job.nest("Head", [&] {
          write_handover(job, head, "HeadEpilogue", run);
          job.alias("Epilogue", "HeadEpilogue");
          job.constant("kColumns", shape.columns);
        });
        chain->later.write(job, chunking, tiling->consumer_groups(), tiling->consumer_registers(),
                           tiling->shared_bytes(shape) - tiling->later_shared_bytes);
        return std::string("HeadEpilogue");
      });
  if (plan) chain->later.add_packings(*plan, chunking.columns);
  return plan;
}

/// Shares out the shared memory: to all the chunks if the head then still has its stages, and else to few.
std::optional<std::pair<WgmmaTiling, Chunking>> with_stages(const HeadedChain& chain, const WgmmaShape& head,
                                                            WgmmaTiling tiling, int width,
                                                            const DeviceInfo& device) {
  constexpr int kMostHeadStages = 8;
  constexpr int kStreamedBytes = 64 << 10;
  const int all = chain.later.chunks(width);
  const int fewest = std::min(all, Chunking::kLeastStages);
  const int few = std::clamp(kStreamedBytes / chain.later.chunk_bytes(width), fewest, all);
  for (const int chunks : {all, few, fewest}) {
    std::optional<WgmmaTiling> t = chain.with_room(tiling, {width, chunks});
    if (!t) continue;
    t->stages = most_stages(static_cast<int>(std::min<std::int64_t>(kMostHeadStages, 3 * head.steps())),
                            [&](int stages) {
                              t->stages = stages;
                              return t->is_legal(head, device);
                            });
    if (t->stages >= (head.halo > 0 ? 2 : 3)) return std::pair(*t, Chunking{width, chunks});
  }
  return std::nullopt;
}

void consider_headed(const fuse::Problem& problem, const DeviceInfo& device, ChainRanking& ranking) {
  const std::optional<HeadedChain> chain = HeadedChain::of(problem, device);
  if (!chain) return;
  for (const WgmmaShape& head : chain->heads) {
    for (const auto [groups, teams] : {std::array{1, 1}, {2, 1}, {3, 1}, {4, 1}, {1, 2}, {2, 2}}) {
      const WgmmaTiling tile = {.groups = groups,
                                .columns = static_cast<int>(head.packed_columns()),
                                .teams = teams,
                                .row_bytes = head.row_bytes,
                                .taps = static_cast<int>(head.taps_per_step())};
      for (const int width : chain->later.chunk_widths()) {
        const auto staged = with_stages(*chain, head, tile, width, device);
        if (!staged) continue;
        const auto& [tiling, chunking] = *staged;
        tune::Tactic tactic = tiling.tactic(kChainName);
        chunking.add_to(tactic);
        ranking.consider(std::move(tactic), chain->later, {groups, teams, 1, chunking, &head});
      }
    }
  }
}

// ---- Without

struct PairTiling {
  int groups = 1;
  int blocks = 1;
  Chunking chunking;

  int registers() const { return registers_per_thread(4 * groups * blocks); }
  bool is_legal(const LaterProducts& pair, const DeviceInfo& device) const {
    return groups > 0 && blocks > 0 && pair.is_legal(chunking) &&
           pair.registers(chunking.columns) <= registers() &&
           pair.shared_bytes(chunking, groups) <= shared_bytes_per_block(device, blocks);
  }
};

std::optional<LaterProducts> as_pair(const fuse::Problem& chain, const DeviceInfo& device) {
  std::optional<LaterProducts> pair = LaterProducts::of(chain.links, device);
  const auto is_zero = [](const Dim& pad) { return pad == 0; };
  return pair && std::ranges::all_of(pair->body().window.pad_before, is_zero) ? pair : std::nullopt;
}

/// A 1x1 convolution may have strides, as long as it stays inside its image.
void write_rows(JobWriter& job, const fuse::View& x, const WgmmaShape& body, Shape& guards) {
  const ir::Window& window = body.window;
  Shape shape = {window.rank() > 0 ? x.shape.front() : body.rows};
  Shape strides = {window.rank() > 0 ? x.strides.front() : body.row_stride};
  for (int axis = 0; axis < window.rank(); ++axis) {
    shape.push_back(window.output[axis]);
    strides.push_back(x.strides[axis + 1] * window.stride[axis]);
    guards.push_back(x.shape[axis + 1] - 1 - (window.output[axis] - 1) * window.stride[axis]);
  }
  job.pointer("x", x);
  job.offset("row_offset", shape, strides);
  job.constant("kChannels", body.channels);
  job.constant("kRun", body.held_run());
}

std::optional<Plan> plan_pair(const fuse::Problem& problem, const tune::Tactic& tactic,
                              const DeviceInfo& device) {
  const std::optional<LaterProducts> pair = as_pair(problem, device);
  const PairTiling tiling = {count_parameter(tactic, "groups", kMostGroups),
                             count_parameter(tactic, "blocks", kMostGroups), Chunking::from(tactic)};
  if (!pair || !tiling.is_legal(*pair, device)) return std::nullopt;
  const fuse::Problem& body = problem.links.front();
  const int shared_bytes = pair->shared_bytes(tiling.chunking, tiling.groups);

  Plan plan = {.guards = narrow_index_guards(body)};
  pair->add_packings(plan, tiling.chunking.columns);
  JobWriter job(body, IndexWidth::Narrow, "wgmma_pair.cuh", 4 * tiling.groups * kWarpThreads);
  write_rows(job, body.inputs.front(), pair->body(), plan.guards);
  pair->write(job, tiling.chunking, tiling.groups, tiling.registers(), 0);
  job.constant("kGroups", tiling.groups);
  const Dim blocks =
      min(ceil_div(pair->body().rows, 64 * tiling.groups), std::int64_t{device.sm_count} * tiling.blocks);
  Stage& stage = plan.stages.emplace_back(
      std::move(job).finish("kiln_wgmma_pair", "WgmmaPair<Job>(p).run()", blocks, tiling.blocks));
  stage.shared_bytes = shared_bytes;
  return plan;
}

void consider_pair(const fuse::Problem& problem, const DeviceInfo& device, ChainRanking& ranking) {
  const std::optional<LaterProducts> pair = as_pair(problem, device);
  if (!pair) return;
  for (const auto [groups, blocks] : {std::array{1, 1}, {2, 1}, {3, 1}, {4, 1}, {1, 2}, {1, 3}, {2, 2}}) {
    for (const int width : pair->chunk_widths()) {
      PairTiling tiling = {groups, blocks, {width}};
      tiling.chunking.stages = most_stages(
          std::min(pair->chunks(width), Chunking::kMostStages),
          [&](int stages) { return PairTiling{groups, blocks, {width, stages}}.is_legal(*pair, device); });
      if (tiling.chunking.stages == 0) continue;
      tune::Tactic tactic = {std::string(kPairName), {{"groups", groups}, {"blocks", blocks}}};
      tiling.chunking.add_to(tactic);
      ranking.consider(std::move(tactic), *pair, {groups, 1, blocks, tiling.chunking});
    }
  }
}

std::vector<tune::Tactic> shortlist_both(const fuse::Problem& problem, const Bindings& sizes,
                                         const DeviceInfo& device) {
  ChainRanking ranking(problem, sizes, device);
  consider_headed(problem, device, ranking);
  consider_pair(problem, device, ranking);
  return std::move(ranking).shortlist();
}

}  // namespace

const Family kWgmmaChainFamily = {kChainName, shortlist_both, plan_chain};
const Family kWgmmaPairFamily = {kPairName, nullptr, plan_pair};

}  // namespace kiln::cuda
