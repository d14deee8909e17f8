// A product chained with the self-attention of short sequences: kernels/attention_epilogue.cuh.

#include <algorithm>
#include <array>
#include <utility>

#include "cuda/families/geometry.h"
#include "cuda/tensor_core/chain_links.h"
#include "cuda/tensor_core/families.h"
#include "cuda/tensor_core/flash_heads.h"
#include "cuda/tensor_core/operands.h"
#include "cuda/tensor_core/wgmma.h"
#include "cuda/tensor_core/wgmma_instruction.h"
#include "support/arithmetic.h"

namespace kiln::cuda {
namespace {

constexpr std::string_view kName = "wgmma_heads";
/// The model of cycles flatters this chain, and a build without timing takes any that is offered.
constexpr double kMostShareOfTime = 0.9;
/// The attention's inputs in the order of a tile's columns: keys, values and queries.
constexpr std::array kParts = {1, 2, 0};

/// Whether the heads have as many columns as the product, and lie within the same rows as the queries.
bool splits_columns(const fuse::Problem& attention, std::int64_t columns) {
  const fuse::View& queries = attention.inputs.front();
  const std::int64_t size = queries.shape[3].constant();
  if (3 * queries.shape[2] * size != columns) return false;
  return std::ranges::all_of(std::span(attention.inputs).first(3), [&](const fuse::View& view) {
    if (view.operand != queries.operand || view.shape != queries.shape ||
        view.strides[0] != queries.strides[0] || view.strides[1] != queries.strides[1])
      return false;
    const Dim last_head = view.offset + (view.shape[2] - 1) * view.strides[2];
    return view.offset.is_constant() && last_head.is_constant() &&
           view.offset.constant() <= last_head.constant() && last_head.constant() + size <= columns;
  });
}

/// The product's rows from one sequence to the next, and from one token to the next.
std::optional<std::array<Dim, 2>> row_steps(const fuse::View& queries, std::int64_t columns) {
  const Dim& count = queries.shape[0];
  const Dim& length = queries.shape[1];
  for (const std::array<Dim, 2>& steps : {std::array<Dim, 2>{length, 1}, {1, count}}) {
    if ((count == 1 || queries.strides[0] == steps[0] * columns) && queries.strides[1] == steps[1] * columns)
      return steps;
  }
  return std::nullopt;
}

std::vector<std::int64_t> columns_by_head(const fuse::Problem& attention) {
  const Shape& q = attention.inputs.front().shape;
  std::vector<std::int64_t> columns;
  for (std::int64_t head = 0; head < q[2].constant(); ++head) {
    for (const int part : kParts) {
      const fuse::View& view = attention.inputs[part];
      const std::int64_t first = (view.offset + head * view.strides[2]).constant();
      for (std::int64_t i = 0; i < q[3].constant(); ++i) columns.push_back(first + i);
    }
  }
  return columns;
}

std::vector<WgmmaShape> headed_shapes(const fuse::Problem& chain, const DeviceInfo& device) {
  const fuse::Problem& projection = chain.links.front();
  const fuse::Problem& attention = chain.links.back();
  if (chain.links.size() != 2 || !suits_flash(attention, device)) return {};
  std::vector<WgmmaShape> shapes = wgmma_shapes(projection, device);
  if (shapes.size() != 1) return {};
  WgmmaShape& shape = shapes.front();
  const fuse::View& queries = attention.inputs.front();
  const Shape& q = queries.shape;
  // Tiles are as long as the longest sequence, which would waste most of the work on shorter ones.
  if (!q[1].is_constant() || q[1].constant() < 2 || q[1].constant() > kMostTileKeys || !q[2].is_constant() ||
      (q[3] != kPanel && q[3] != 2 * kPanel))
    return {};
  const std::optional<std::array<Dim, 2>> steps = row_steps(queries, shape.columns);
  if (!shape.is_matrix || shape.phases > 1 || shape.rows != q[0] * q[1] || !steps ||
      !splits_columns(attention, shape.columns) || !fuse::hands_over_densely(projection, attention) ||
      (attention.inputs.size() > 3 && attention.inputs[3].operand == queries.operand))
    return {};

  WgmmaShape::Sequences sequences = {.count = q[0],
                                     .length = static_cast<int>(q[1].constant()),
                                     .row_steps = *steps,
                                     .head_size = static_cast<int>(q[3].constant()),
                                     .columns = columns_by_head(attention)};
  sequences.registers = flash_registers(attention, 1, sequences.keys(), sequences.head_size);
  shape.rows = sequences.count * sequences.span();
  shape.sequences = std::move(sequences);
  return shapes;
}

void write_projection(JobWriter& job, const fuse::Problem& chain, const WgmmaShape::Sequences& sequences) {
  write_handover(job, chain.links.front(), "Handover", kRun);
  job.alias("Projection", "Handover");
  job.size("sequences", sequences.count);
  job.constant("kSpan", sequences.span());
  job.linear("product_row", sequences.row_steps);
  Shape first_columns;
  Shape head_steps;
  for (const int part : kParts) {
    first_columns.push_back(chain.links.back().inputs[part].offset);
    head_steps.push_back(chain.links.back().inputs[part].strides[2]);
  }
  job.sizes("first_column", first_columns);
  job.sizes("head_step", head_steps);
}

/// Gives the guards.
Shape write_attention(JobWriter& job, const fuse::Problem& attention,
                      const WgmmaShape::Sequences& sequences) {
  const DataType type = attention.type_of(attention.inputs.front());
  job.stage().append(wgmma_instruction("QueriesByKeys", type, sequences.keys(), WgmmaOperands::Registers));
  job.stage().append(
      wgmma_instruction("WeightsByValues", type, sequences.head_size, WgmmaOperands::RegistersByColumns));
  Shape guards;
  job.nest("Attention", [&] {
    guards = write_flash_heads(job, attention, sequences.keys());
    job.alias("ByKeys", "QueriesByKeys");
    job.alias("ByValues", "WeightsByValues");
  });
  return guards;
}

std::optional<Plan> plan_heads(const fuse::Problem& chain, const tune::Tactic& tactic,
                               const DeviceInfo& device) {
  const WgmmaTiling tiling = WgmmaTiling::from(tactic);
  Shape guards;
  const auto define_attention = [&](JobWriter& job, const WgmmaShape& shape, int /*run*/) {
    write_projection(job, chain, *shape.sequences);
    guards = write_attention(job, chain.links.back(), *shape.sequences);
    job.constant("kKeysOffset", tiling.shared_bytes(shape) - tiling.ending_bytes(shape));
    return std::string("Epilogue");
  };
  std::optional<Plan> plan =
      plan_wgmma_product(chain.links.front(), headed_shapes(chain, device), tiling, device, define_attention);
  if (plan) plan->guards.insert(plan->guards.end(), guards.begin(), guards.end());
  return plan;
}

// A tile is a whole head of a sequence, so few sequences leave most of the GPU idle.
std::vector<tune::Tactic> shortlist_heads(const fuse::Problem& chain, const Bindings& sizes,
                                          const DeviceInfo& device) {
  const std::vector<WgmmaShape> shapes = headed_shapes(chain, device);
  if (shapes.empty() || is_tiny_attention(chain.links.back(), sizes)) return {};
  return shortlist_of_chain(chain, shapes, kName, kMostShareOfTime, sizes, device);
}

}  // namespace

const Family kWgmmaHeadsFamily = {kName, shortlist_heads, plan_heads};

}  // namespace kiln::cuda
