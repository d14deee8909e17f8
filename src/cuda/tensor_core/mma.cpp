// MatMul, PackedMatMul and Conv on the tensor cores of sm_80 and later: kernels/mma_product.cuh.

#include <algorithm>
#include <array>
#include <utility>

#include "cuda/families/geometry.h"
#include "cuda/families/simt_operands.h"
#include "cuda/tensor_core/families.h"
#include "cuda/tensor_core/operands.h"
#include "cuda/tensor_core/wgmma_shape.h"
#include "support/arithmetic.h"
#include "support/format.h"

namespace kiln::cuda {
namespace {

constexpr int kLineBytes = 128;

struct Tile {
  int rows;
  int columns;
  int warps_down;
  int warps_across;

  int warps() const { return warps_down * warps_across; }
  int stage_bytes() const { return (rows + columns) * kLineBytes; }
  int sum_registers() const { return rows * columns / (warps() * kWarpThreads); }
};

constexpr std::array<Tile, 9> kTiles = {{{256, 128, 4, 2},
                                         {128, 128, 2, 2},
                                         {128, 64, 2, 2},
                                         {64, 128, 2, 2},
                                         {64, 64, 2, 2},
                                         {128, 32, 4, 1},
                                         {64, 32, 4, 1},
                                         {32, 64, 2, 2},
                                         {32, 32, 2, 1}}};

std::optional<ProductShape> mma_shape(const fuse::Problem& problem, const DeviceInfo& device) {
  const std::optional<DataType> type = row_type(problem, device);
  const auto* conv = problem.anchor_as<ir::Conv>();
  if (!type || problem.anchor_as<ir::ConvTranspose>() != nullptr) return std::nullopt;
  const auto* packed = problem.anchor_as<ir::PackedMatMul>();
  if (packed != nullptr && packed->block * size_of(*type) % kVectorBytes != 0) return std::nullopt;
  std::optional<ProductShape> shape = product_shape(problem);
  // Groups this narrow, depthwise ones above all, would leave the tensor cores multiplying padding.
  if (shape && conv != nullptr && conv->groups > 1 && provably_less(shape->columns, 8)) return std::nullopt;
  return shape;
}

/// [depth, columns] to [columns, depth].
Tensor transposed(const Tensor& matrix, std::int64_t depth, std::int64_t columns) {
  constexpr std::int64_t kBand = 32;
  Tensor result(matrix.type(), {columns, depth});
  const auto move = [&]<class Word>(std::span<const Word> from, std::span<Word> to) {
    for (std::int64_t first = 0; first < depth; first += kBand) {
      for (std::int64_t n = 0; n < columns; ++n) {
        for (std::int64_t k = first; k < std::min(depth, first + kBand); ++k)
          to[(n * depth) + k] = from[(k * columns) + n];
      }
    }
  };
  if (size_of(matrix.type()) == 1) {
    move(matrix.values<std::uint8_t>(), result.mutable_values<std::uint8_t>());
  } else if (size_of(matrix.type()) == 2) {
    move(matrix.values<std::uint16_t>(), result.mutable_values<std::uint16_t>());
  } else {
    move(matrix.values<std::uint32_t>(), result.mutable_values<std::uint32_t>());
  }
  return result;
}

/// Asynchronous copies take 4 bytes or more, and anything less goes element by element.
void write_width(JobWriter& job, std::string_view name, int width, int vector) {
  job.constant(name, 4 * width >= vector ? width : 1);
}

void write_matmul(JobWriter& job, const ProductShape& shape, int vector, Plan& plan) {
  const fuse::Problem& problem = job.stage().problem();
  const fuse::View& a = problem.inputs[0];
  fuse::View b = problem.inputs[1];
  if (b.rank() == 2 && is_packable(problem, problem.inputs[1]) && b.strides == dense_strides(b.shape)) {
    plan.packings.push_back(
        {b.operand, [depth = shape.depth.constant(), columns = shape.columns.constant()](
                        const Tensor& matrix) { return transposed(matrix, depth, columns); }});
    b.strides = {1, shape.depth};
  }
  write_matmul_offsets(job, b.strides);
  job.flag("kColumnsAreContiguous", b.strides.back() == 1);
  write_width(job, "kWidthA", aligned_width(a, a.rank() - 1, vector), vector);
  write_width(job, "kWidthB", aligned_width(b, b.rank() - 2, vector), vector);
}

void write_conv(JobWriter& job, const ir::Conv& conv, const ProductShape& shape, int vector) {
  const fuse::View& x = job.stage().problem().inputs[0];
  const fuse::View& weights = job.stage().problem().inputs[1];
  job.window(conv.window, x);
  job.size("group_channels", weights.shape.back());
  job.size("channel_step", x.strides.back());
  job.linear("b_batch", Shape{shape.columns * shape.depth});
  job.size("b_depth_step", 1);
  job.size("b_column_step", shape.depth);
  job.flag("kColumnsAreContiguous", false);
  write_width(job, "kWidthA", aligned_width(x, x.rank() - 1, dividing_width(weights.shape.back(), vector)),
              vector);
  write_width(job, "kWidthB", dividing_width(weights.offset, dividing_width(shape.depth, vector)), vector);
}

std::optional<Plan> plan_mma(const fuse::Problem& problem, const tune::Tactic& tactic,
                             const DeviceInfo& device) {
  const std::optional<ProductShape> shape = mma_shape(problem, device);
  const auto* tile = std::ranges::find_if(kTiles, [&](const Tile& known) {
    return known.rows == tactic.get("rows") && known.columns == tactic.get("columns");
  });
  const int stages = count_parameter(tactic, "stages", 8);
  if (!shape || tile == kTiles.end() || stages < 2 ||
      stages * tile->stage_bytes() > device.shared_bytes_per_block) {
    return std::nullopt;
  }
  const auto* conv = problem.anchor_as<ir::Conv>();
  const bool is_packed = problem.anchor_as<ir::PackedMatMul>() != nullptr;
  const DataType type = problem.type_of(problem.inputs[0]);
  const int element_bytes = static_cast<int>(size_of(type));

  Plan plan = {.guards = narrow_product_guards(problem, *shape)};
  JobWriter job(problem, IndexWidth::Narrow, "mma_product.cuh", tile->warps() * kWarpThreads);
  define_tile_epilogue(job, shape->columns);
  job.type("Element", type);
  job.pointer("a", problem.inputs[0]);
  job.pointer("b", problem.inputs[1]);
  job.size("rows", shape->rows);
  job.size("columns", shape->columns);
  job.size("depth", shape->depth);
  if (conv != nullptr) {
    write_conv(job, *conv, *shape, kVectorBytes / element_bytes);
  } else if (is_packed) {
    write_packed_operands(job, kVectorBytes / element_bytes);
    job.linear("a_batch", Shape{0});
  } else {
    write_matmul(job, *shape, kVectorBytes / element_bytes, plan);
  }
  job.flag("kBatched", shape->batches != 1);
  job.flag("kBatchesAreGroups", conv != nullptr);
  job.flag("kIsPacked", is_packed);
  job.flag("kConstantColumns", has_constant_weights(problem));
  job.flag("kRaggedRows", !shape->rows.is_multiple_of(tile->rows));
  job.flag("kRaggedColumns", !shape->columns.is_multiple_of(tile->columns));
  job.flag("kRaggedDepth", !shape->depth.is_multiple_of(kLineBytes / element_bytes));
  job.constant("kTileRows", tile->rows);
  job.constant("kTileColumns", tile->columns);
  job.constant("kWarpsDown", tile->warps_down);
  job.constant("kWarpsAcross", tile->warps_across);
  job.constant("kStages", stages);
  job.constant("kSpareRegisters", tile->sum_registers() > 64 ? 0 : 32);
  const Dim blocks =
      shape->batches * ceil_div(shape->rows, tile->rows) * ceil_div(shape->columns, tile->columns);
  Stage& stage = plan.stages.emplace_back(std::move(job).finish(
      "kiln_mma",
      kiln::format("mma_product<Job, Epilogue, {}Source<Job>>(p)", conv != nullptr ? "Window" : "MatrixRow"),
      blocks));
  stage.shared_bytes = stages * tile->stage_bytes();
  return plan;
}

std::vector<tune::Tactic> shortlist_mma(const fuse::Problem& problem, const Bindings& sizes,
                                        const DeviceInfo& device) {
  const std::optional<ProductShape> shape = mma_shape(problem, device);
  if (!shape) return {};
  const auto element_bytes = static_cast<std::int64_t>(size_of(problem.type_of(problem.inputs[0])));
  const std::int64_t steps = ceil_div(shape->depth.evaluate(sizes) * element_bytes, kLineBytes);
  // Beside wgmma, it can win only where the depth is so short that its lighter start counts.
  const bool has_wgmma =
      !wgmma_shapes(problem, device).empty() || packed_wgmma_shape(problem, device).has_value();
  if (has_wgmma && steps > 4) return {};

  const auto blocks = [&](const Tile& tile) {
    return shape->batches.evaluate(sizes) * ceil_div(shape->rows.evaluate(sizes), tile.rows) *
           ceil_div(shape->columns.evaluate(sizes), tile.columns);
  };
  // The cycles that the busiest SM spends on a step, between its products and its copies.
  const auto cycles = [&](const Tile& tile) {
    return ceil_div(blocks(tile), device.sm_count) *
           ((tile.rows * tile.columns / 20) + (3 * (tile.rows + tile.columns)));
  };
  std::array tiles = kTiles;
  std::ranges::stable_sort(tiles, {}, cycles);
  std::vector<tune::Tactic> tactics;
  for (const Tile& tile : tiles) {
    if (steps <= 4 && tile.sum_registers() > 64) continue;
    const int wanted = blocks(tile) > 2 * device.sm_count || tile.sum_registers() > 64 ? 3 : 6;
    const auto stages = std::min<std::int64_t>(
        {wanted, std::max<std::int64_t>(steps, 1) + 1, device.shared_bytes_per_block / tile.stage_bytes()});
    tactics.push_back({"mma", {{"rows", tile.rows}, {"columns", tile.columns}, {"stages", stages}}});
  }
  tactics.resize(has_wgmma ? 1 : 5);
  return tactics;
}

}  // namespace

const Family kMmaFamily = {"mma", shortlist_mma, plan_mma};

}  // namespace kiln::cuda
