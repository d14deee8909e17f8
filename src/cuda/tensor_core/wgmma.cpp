// MatMul, Conv and ConvTranspose with constant weights on Hopper: kernels/wgmma_product.cuh.

#include "cuda/tensor_core/wgmma.h"

#include <algorithm>
#include <utility>

#include "cuda/families/geometry.h"
#include "cuda/tensor_core/code_packing.h"
#include "cuda/tensor_core/families.h"
#include "cuda/tensor_core/operands.h"
#include "cuda/tensor_core/wgmma_instruction.h"
#include "cuda/tensor_core/wgmma_packing.h"
#include "fuse/chain.h"
#include "support/arithmetic.h"
#include "support/format.h"

namespace kiln::cuda {
namespace {

constexpr std::size_t kShortlistLength = 6;

// A light layer by itself: its launch, and its reads and writes.
constexpr double kCyclesToLaunch = 3000;
constexpr double kBytesPerCycle = 2000;

/// Describes the activations to the copy engine, and adds the limits of its fields to `guards`.
TensorMap activation_map(const fuse::View& x, const WgmmaShape& shape, int tile_rows, Shape& guards) {
  TensorMap map = {.operand = x.operand,
                   .type = shape.type,
                   .offset = x.offset,
                   .extents = {shape.channels},
                   .strides = {shape.row_stride},
                   .box = {shape.step_depth(), tile_rows + shape.halo},
                   .swizzle = shape.row_bytes,
                   .rounds_to_tf32 = true};
  guards.push_back(shape.row_stride - shape.channels);
  if (const auto& sequences = shape.sequences) {
    map.extents = {shape.channels, sequences->length, sequences->count};
    map.strides = {shape.row_stride * sequences->row_steps[1], shape.row_stride * sequences->row_steps[0]};
    map.box = {shape.step_depth(), sequences->span(), tile_rows / sequences->span()};
    return map;
  }
  if (shape.is_matrix) {
    map.extents.push_back(shape.rows);
    return map;
  }
  const ir::Window& window = shape.window;
  const std::int64_t corner_limit = std::int64_t{1} << ((16 / window.rank()) - 1);
  TensorMap::Im2col& im2col = map.im2col.emplace();
  for (int axis = window.rank() - 1; axis >= 0; --axis) {
    const Dim& input = x.shape[axis + 1];
    map.extents.push_back(input);
    map.strides.push_back(map.strides.back() * input);
    // The corners bound the windows' first taps: the lower from the input's start, the upper from its end.
    const Dim lower = -window.pad_before[axis];
    const Dim upper = lower + (window.output[axis] - 1) * window.stride[axis] + 1 - input;
    im2col.lower_corner.push_back(lower);
    im2col.upper_corner.push_back(upper);
    im2col.steps.push_back(static_cast<int>(window.stride[axis]));
    guards.insert(guards.end(), {input - 1, lower + corner_limit, corner_limit - 1 - lower,
                                 upper + corner_limit, corner_limit - 1 - upper});
  }
  map.extents.push_back(x.shape.front());
  return map;
}

void write_tiling(JobWriter& job, const WgmmaShape& shape, const WgmmaTiling& tiling) {
  job.constant("kGroups", tiling.groups);
  job.constant("kSlabs", tiling.slabs);
  job.constant("kTileRows", tiling.rows());
  job.constant("kTileColumns", tiling.columns);
  job.constant("kTeams", tiling.teams);
  job.constant("kStages", tiling.stages);
  job.constant("kSplit", tiling.split);
  job.constant("kSharers", tiling.sharers);
  job.constant("kAbreast", tiling.abreast(shape));
  job.flag("kNormalises", shape.needs_whole_rows);
  job.flag("kAttends", shape.sequences.has_value());
  job.flag("kFeedsProduct", shape.feeds_product);
  job.constant("kSharedBytes", tiling.shared_bytes(shape));
  job.flag("kMovesRegisters", tiling.moves_registers());
  job.constant("kProducerRegisters", tiling.producer_registers());
  job.constant("kConsumerRegisters", tiling.consumer_registers());
  job.constant("kSpareRegisters", tiling.spare_registers());
  job.flag("kRaggedRows", !shape.rows.is_multiple_of(std::int64_t{tiling.rows()} * tiling.sharers));
  job.flag("kRaggedColumns", shape.columns % tiling.columns != 0);
}

void write_codes(JobWriter& job, const WgmmaShape::Codes& codes) {
  const fuse::Problem& problem = job.stage().problem();
  job.constant("kBits", codes.bits);
  job.constant("kBlocksPerStep", codes.blocks_per_step);
  job.constant("kStepsPerBlock", codes.steps_per_block);
  job.flag("kHasZeroPoints", codes.has_zero_points);
  job.pointer("scales", problem.inputs[2]);
  if (codes.has_zero_points) job.pointer("zero_points", problem.inputs[3]);
}

void write_shape(JobWriter& job, const WgmmaShape& shape) {
  const fuse::Problem& problem = job.stage().problem();
  job.size("rows", shape.rows);
  job.constant("kColumns", shape.columns);
  job.constant("kPackedColumns", shape.packed_columns());
  job.constant("kPhases", shape.phases);
  job.constant("kRowBytes", shape.row_bytes);
  job.constant("kWeightRowBytes", shape.weight_row_bytes());
  job.constant("kScaleRowBytes", shape.scale_row_bytes());
  job.flag("kIsSparse", shape.is_sparse);
  job.flag("kIsPacked", shape.codes.has_value());
  if (shape.codes) write_codes(job, *shape.codes);
  job.type("Element", shape.type);
  job.constant("kStepDepth", shape.step_depth());
  job.constant("kStepsPerTap", shape.steps_per_tap());
  job.constant("kSteps", shape.steps());
  job.pointer("weights", problem.inputs[1]);
  job.constant("kTapsPerStep", shape.taps_per_step());
  job.constant("kHalo", shape.halo);
  if (!shape.is_matrix) job.window(shape.window, problem.inputs[0]);
}

WgmmaOperands operands_of(const WgmmaShape& shape) {
  if (shape.codes) return WgmmaOperands::Registers;
  return shape.is_sparse ? WgmmaOperands::Sparse : WgmmaOperands::Shared;
}

std::string_view rows_class(const WgmmaShape& shape) {
  if (shape.sequences) return "SequenceRows";
  if (shape.halo > 0) return "HaloRows";
  return shape.is_matrix ? "MatrixRows" : "WindowRows";
}

/// What result_row() needs.
void write_grid(JobWriter& job, const WgmmaShape& shape) {
  const fuse::Problem& problem = job.stage().problem();
  const auto* transposed = problem.anchor_as<ir::ConvTranspose>();
  const int rank = shape.halo > 0 || transposed != nullptr ? shape.window.rank() : 0;
  job.constant("kGridRank", rank);
  if (rank == 0) return;
  const Shape spread = transposed != nullptr ? to_shape(transposed->window.stride) : Shape(rank, 1);
  Shape lead(rank, 0);
  for (int axis = 0; transposed != nullptr && axis < rank; ++axis) {
    lead[axis] = floor_mod(transposed->window.pad_before[axis], spread[axis]);
  }
  const Shape result = anchor_shape(problem);
  job.sizes("grid", shape.window.output);
  job.sizes("spread", spread);
  job.sizes("lead", lead);
  job.sizes("outputs", std::span(result).subspan(1, rank));
}

/// The neighbouring columns that a lane ends with.
int run_length(const fuse::Problem& problem, const WgmmaShape& shape, const WgmmaTiling& tiling) {
  if (shape.is_transposed()) return 2 * tiling.slabs;
  if (shape.feeds_product) return shape.held_run();
  const bool may_be_long =
      !shape.needs_whole_rows && !shape.sequences && tiling.split == 1 && tiling.columns % (2 * kPanel) == 0;
  return may_be_long ? longest_run(problem, shape.columns) : kRun;
}

std::optional<Plan> plan_wgmma(const fuse::Problem& problem, const tune::Tactic& tactic,
                               const DeviceInfo& device) {
  return plan_wgmma_product(problem, wgmma_shapes(problem, device), WgmmaTiling::from(tactic), device,
                            define_own_ending);
}

std::vector<tune::Tactic> shortlist_wgmma(const fuse::Problem& problem, const Bindings& sizes,
                                          const DeviceInfo& device) {
  return shortlist_of(rank_wgmma_tilings(problem, wgmma_shapes(problem, device), sizes, device), "wgmma");
}

}  // namespace

std::string define_own_ending(JobWriter& job, const WgmmaShape& shape, int run) {
  define_tile_epilogue(job, shape.columns, run);
  return "Epilogue";
}

std::vector<tune::Tactic> shortlist_of(std::span<const RankedTiling> ranked, std::string_view family) {
  std::vector<tune::Tactic> tactics;
  for (const auto& [cycles, tiling] : ranked.first(std::min(ranked.size(), kShortlistLength)))
    tactics.push_back(tiling.tactic(family));
  return tactics;
}

std::vector<tune::Tactic> shortlist_of_chain(const fuse::Problem& chain, std::span<const WgmmaShape> shapes,
                                             std::string_view family, double most_share,
                                             const Bindings& sizes, const DeviceInfo& device) {
  const fuse::Problem& product = chain.links.front();
  const std::vector<RankedTiling> ranked = rank_wgmma_tilings(product, shapes, sizes, device);
  if (ranked.empty()) return {};
  const fuse::Operand& handover = product.operands[fuse::handover_of(product).operand];
  const Dim elements = handover.size + kiln::product(chain.links.back().epilogue.space);
  const double bytes =
      static_cast<double>(elements.evaluate(sizes)) * static_cast<double>(size_of(handover.type));
  const double apart =
      rank_wgmma_tilings(product, wgmma_shapes(product, device), sizes, device).front().cycles +
      kCyclesToLaunch + (bytes / kBytesPerCycle);
  if (ranked.front().cycles > most_share * apart) return {};
  return shortlist_of(ranked, family);
}

std::optional<Plan> plan_wgmma_product(const fuse::Problem& problem, std::span<const WgmmaShape> shapes,
                                       const WgmmaTiling& tiling, const DeviceInfo& device,
                                       const DefineEnding& define_ending) {
  const auto found =
      std::ranges::find_if(shapes, [&](const WgmmaShape& shape) { return tiling.is_legal(shape, device); });
  if (found == shapes.end()) return std::nullopt;
  const WgmmaShape& shape = *found;

  const Dim tiles = ceil_div(shape.rows, Dim(tiling.rows()) * tiling.sharers) *
                    ceil_div(shape.columns, tiling.columns) * shape.phases;
  // The tiles of a row must fall in one turn.
  const std::int64_t abreast = tiling.abreast(shape);
  const std::int64_t resident_clusters =
      std::int64_t{std::max(1, device.sm_count / tiling.sharers)} * tiling.blocks / abreast * abreast;
  const bool is_persistent = tiling.split == 1 && !provably_less_equal(tiles, resident_clusters);
  const bool reuses_stages = is_persistent || ceil_div(shape.steps(), tiling.split) > tiling.stages;
  const int compression = shape.codes ? 8 * shape.element_bytes() / shape.codes->bits : 1;
  const std::int64_t weight_bytes =
      shape.taps * shape.channels * shape.packed_columns() * shape.element_bytes() / compression;
  const bool weights_fit_cache = weight_bytes <= device.l2_bytes / 4;
  const int cluster = tiling.split * tiling.sharers;

  const int run = run_length(problem, shape, tiling);
  Plan plan = {.packings = shape.codes ? code_packings(problem, shape)
                                       : std::vector{wgmma_packing(problem, shape, run)},
               .guards = narrow_window_guards(problem, shape.window)};
  plan.guards.push_back((std::int64_t{1} << 30) - shape.rows);
  if (abreast > 1) {
    constexpr std::int64_t kMomentsBytes = 2 * sizeof(float);
    plan.scratch_bytes = tiles * tiling.sharers * tiling.rows() * abreast * kMomentsBytes;
    plan.keeps_scratch_blank = true;
  }
  JobWriter job(problem, IndexWidth::Narrow, "wgmma_product.cuh", tiling.threads());
  job.stage().add_tensor_map(activation_map(problem.inputs[0], shape, tiling.rows(), plan.guards));
  job.stage().append(
      wgmma_instruction("Instruction", shape.type, tiling.instruction_width(), operands_of(shape)));
  const std::string epilogue = define_ending(job, shape, run);
  write_shape(job, shape);
  write_grid(job, shape);
  write_tiling(job, shape, tiling);
  job.flag("kPersistent", is_persistent);
  job.flag("kReusesStages", reuses_stages);
  job.flag("kPrefetchesWeights", reuses_stages && weights_fit_cache);
  const bool takes_rows_first = !shape.needs_whole_rows && !weights_fit_cache &&
                                !provably_less(shape.columns * shape.taps / compression, shape.rows);
  job.flag("kRowsFirst", takes_rows_first);
  // Otherwise the tiles that read a row run together. A convolution's input often returns as a residual.
  job.flag("kDrainsRows", !takes_rows_first && problem.anchor_as<ir::MatMul>() != nullptr);
  Stage& stage = plan.stages.emplace_back(std::move(job).finish(
      "kiln_wgmma",
      kiln::format("WgmmaProduct<Job, {}, {}<Job>, Instruction>(p).run()", epilogue, rows_class(shape)),
      (is_persistent ? min(tiles, resident_clusters) : tiles) * cluster, tiling.blocks));
  stage.cluster[0] = cluster;
  stage.shared_bytes = tiling.shared_bytes(shape);
  return plan;
}

const Family kWgmmaFamily = {"wgmma", shortlist_wgmma, plan_wgmma};

}  // namespace kiln::cuda
