// MatMul, Conv and ConvTranspose without tensor cores: kernels/simt_product.cuh.

#include <algorithm>
#include <array>
#include <map>
#include <utility>

#include "cuda/families/families.h"
#include "cuda/families/geometry.h"
#include "cuda/families/simt_operands.h"
#include "support/arithmetic.h"
#include "support/element.h"
#include "support/format.h"

namespace kiln::cuda {
namespace {

constexpr int kStreamingThreads = 256;
constexpr int kMostSplits = 32;

struct Tile {
  int m = 0;
  int n = 0;
  int thread_m = 0;
  int thread_n = 0;

  /// The largest tile has no registers to spare for a deeper prefetch.
  int k() const { return thread_m * thread_n >= 64 ? 8 : 16; }
  int threads() const { return m / thread_m * (n / thread_n); }
};

constexpr std::array<Tile, 8> kTiles = {{{128, 128, 8, 8},
                                         {128, 64, 8, 4},
                                         {64, 64, 4, 4},
                                         {128, 32, 4, 4},
                                         {32, 32, 2, 4},
                                         {8, 64, 1, 4},
                                         {128, 16, 4, 4},
                                         {128, 4, 1, 4}}};

int sum_bytes(const fuse::Problem& problem) {
  const int matrix = problem.anchor_as<ir::PackedMatMul>() != nullptr ? 0 : 1;
  return static_cast<int>(size_of(compute_type(product_type(problem.type_of(problem.inputs[matrix])))));
}

bool fits(const fuse::Problem& problem, const Tile& tile) {
  const bool fits_registers = tile.thread_m * tile.thread_n * sum_bytes(problem) <= 256;
  return fits_registers && 2 * tile.k() * (tile.m + tile.n + 8) * sum_bytes(problem) <= kStaticSharedBytes;
}

Dim tile_count(const ProductShape& shape, const Tile& tile) {
  return shape.batches * ceil_div(shape.rows, tile.m) * ceil_div(shape.columns, tile.n);
}

/// A tile of which most columns would be padding is not worth its shared memory.
bool prefers_direct(const fuse::Problem& problem, const ProductShape& shape) {
  return problem.anchor_as<ir::MatMul>() == nullptr && provably_less(shape.columns, 4) && shape.batches != 1;
}

Plan make_direct(const fuse::Problem& problem, const ProductShape& shape, IndexWidth index_width,
                 const DeviceInfo& device) {
  JobWriter job(problem, index_width, "simt_product.cuh", kStreamingThreads);
  job.stage().define_program("Epilogue", problem.epilogue, 1);
  const std::string call =
      kiln::format("direct_product<Job, {}, Epilogue>(p)", write_operands(job, shape, 1));
  const Dim blocks = ceil_div(shape.batches * shape.rows * shape.columns, kStreamingThreads);
  return {.stages = {std::move(job).finish("kiln_direct_product", call, looping_grid(blocks, device))}};
}

Plan make_tiled(const fuse::Problem& problem, const ProductShape& shape, const Tile& tile, int splits,
                IndexWidth index_width, const DeviceInfo& device) {
  const int most = index_width == IndexWidth::Wide ? 1 : 4;
  const int width =
      vector_width(problem.epilogue, dividing_width(shape.columns, std::min(most, tile.thread_n)));
  const auto make_stage = [&](bool sums_splits) {
    const int threads = sums_splits ? kStreamingThreads : tile.threads();
    JobWriter job(problem, index_width, "simt_product.cuh", threads);
    job.stage().define_program("Epilogue", problem.epilogue, width);
    job.constant("kTileM", tile.m);
    job.constant("kTileN", tile.n);
    job.constant("kTileK", tile.k());
    job.constant("kThreadM", tile.thread_m);
    job.constant("kThreadN", tile.thread_n);
    job.constant("kSplits", splits);
    job.size("row_length", problem.epilogue.space.back());
    const Dim vectors = job.number_vectors(problem.epilogue, width);
    const std::string kernel =
        kiln::format("TiledProduct<Job, {}, Epilogue>", write_operands(job, shape, most));
    if (sums_splits) {
      return std::move(job).finish("kiln_sum_splits", kernel + "::sum_splits(p)",
                                   looping_grid(ceil_div(vectors, threads), device));
    }
    Stage stage = std::move(job).finish("kiln_simt_product", kernel + "::run(p)",
                                        looping_grid(tile_count(shape, tile), device), 2);
    stage.grid[1] = splits;
    return stage;
  };
  if (splits == 1) return {.stages = {make_stage(false)}};
  return {.stages = {make_stage(false), make_stage(true)},
          .scratch_bytes = product(problem.epilogue.space) * splits * sum_bytes(problem)};
}

/// A rough count of cycles: the busiest SM's instructions, or else the latency of its loads.
double estimate(const ProductShape& shape, const Tile& tile, int splits, const Bindings& sizes,
                const DeviceInfo& device) {
  constexpr double kLanesPerSm = 128;
  constexpr double kLoadLatency = 800;
  constexpr double kLaunchLatency = 4000;
  const std::int64_t blocks = tile_count(shape, tile).evaluate(sizes) * splits;
  const auto blocks_per_sm = static_cast<double>(ceil_div(blocks, device.sm_count));
  const auto steps = static_cast<double>(ceil_div(shape.depth.evaluate(sizes), tile.k() * splits) + 1);
  // For each element of the depth: multiplications, reads of shared memory, and the copies that fill it.
  const double work =
      tile.m * tile.n + tile.threads() * 2 * (tile.thread_m + tile.thread_n) + 8 * (tile.m + tile.n);
  const double cycles = steps * (blocks_per_sm * tile.k() * work / kLanesPerSm + kLoadLatency);
  return splits == 1 ? cycles : cycles + kLaunchLatency + blocks_per_sm * tile.m * tile.n / 2;
}

std::vector<tune::Tactic> shortlist_product(const fuse::Problem& problem, const Bindings& sizes,
                                            const DeviceInfo& device) {
  constexpr std::size_t kOffered = 3;
  const std::optional<ProductShape> shape = product_shape(problem);
  if (!shape) return {};
  if (prefers_direct(problem, *shape)) return {{"simt_product", {{"direct", 1}}}};
  std::multimap<double, tune::Tactic> ranked;
  for (const Tile& tile : kTiles) {
    if (!fits(problem, tile)) continue;
    const auto cost = [&](int splits) { return estimate(*shape, tile, splits, sizes, device); };
    int best = 1;
    for (int splits = 2; splits <= kMostSplits; splits *= 2) {
      if (cost(splits) < cost(best)) best = splits;
    }
    ranked.insert({cost(best), {"simt_product", {{"m", tile.m}, {"n", tile.n}, {"splits", best}}}});
  }
  std::vector<tune::Tactic> tactics;
  for (auto& [cost, tactic] : ranked) {
    if (tactics.size() < kOffered) tactics.push_back(std::move(tactic));
  }
  return tactics;
}

std::optional<Plan> plan_product(const fuse::Problem& problem, const tune::Tactic& tactic,
                                 const DeviceInfo& device) {
  const std::optional<ProductShape> shape = product_shape(problem);
  if (!shape) return std::nullopt;
  const int splits = count_parameter(tactic, "splits", kMostSplits);
  const auto tile = std::ranges::find_if(
      kTiles, [&](const Tile& known) { return known.m == tactic.get("m") && known.n == tactic.get("n"); });
  const bool is_direct = tactic.get("direct") == 1;
  if (!is_direct && (tile == kTiles.end() || !fits(problem, *tile) || splits == 0)) return std::nullopt;
  Plan plan = is_direct ? make_direct(problem, *shape, IndexWidth::Narrow, device)
                        : make_tiled(problem, *shape, *tile, splits, IndexWidth::Narrow, device);
  plan.guards = narrow_product_guards(problem, *shape);
  if (plan.stages.size() > 1) plan.guards.push_back((std::int64_t{1} << 30) - plan.scratch_bytes);
  return plan;
}

}  // namespace

const Family kSimtProductFamily = {"simt_product", shortlist_product, plan_product};

Plan plain_product(const fuse::Problem& problem, const DeviceInfo& device) {
  const ProductShape shape = *product_shape(problem);
  if (prefers_direct(problem, shape)) return make_direct(problem, shape, IndexWidth::Wide, device);
  return make_tiled(problem, shape, {32, 16, 2, 1}, 1, IndexWidth::Wide, device);
}

}  // namespace kiln::cuda
