// Convolutions with one filter for each channel, over one or two axes: kernels/depthwise.cuh.

#include "cuda/families/depthwise.h"

#include <algorithm>
#include <cstring>
#include <utility>

#include "cuda/families/families.h"
#include "cuda/families/geometry.h"
#include "cuda/families/job_writer.h"
#include "support/element.h"

namespace kiln::cuda {
namespace {

constexpr int kThreads = 128;
constexpr int kMostWeightRegisters = 64;
constexpr int kMostRegisters = 192;

struct Tile {
  int width = 0;
  int rows = 0;
  int columns = 0;
};

/// Packing replaces a whole operand, so nothing else may read it.
bool can_pack(const fuse::Problem& problem, const fuse::View& weights) {
  const auto reads_weights = [&](const fuse::Instruction& instruction) {
    return instruction.kind == fuse::Instruction::Kind::Load && instruction.access.operand == weights.operand;
  };
  return problem.is_constant(weights) && problem.operands[weights.operand].size == product(weights.shape) &&
         problem.inputs.front().operand != weights.operand &&
         std::ranges::none_of(problem.epilogue.instructions, reads_weights);
}

std::int64_t registers_for(const Depthwise& depthwise, const Tile& tile, std::int64_t vectors) {
  return vectors * std::max(1, tile.width * depthwise.element_bytes / 4);
}

bool holds_weights(const Depthwise& depthwise, const Tile& tile) {
  return registers_for(depthwise, tile, element_count(depthwise.window.size)) <= kMostWeightRegisters;
}

bool is_legal(const Depthwise& depthwise, const Tile& tile) {
  const ir::Window& window = depthwise.window;
  if (tile.width == 0 || tile.rows == 0 || tile.columns == 0) return false;
  if (aligned_width(depthwise.x, 3, tile.width) != tile.width) return false;
  // Neighbouring outputs share inputs only where their windows overlap or touch.
  const auto slides = [&](int axis) {
    return window.dilation[axis] == 1 && window.stride[axis] <= window.size[axis];
  };
  if ((tile.rows > 1 && !(slides(0) && holds_weights(depthwise, tile))) || (tile.columns > 1 && !slides(1)))
    return false;
  const std::int64_t input_rows = (tile.rows - 1) * window.stride[0] + window.size[0];
  const std::int64_t input_columns = (tile.columns - 1) * window.stride[1] + window.size[1];
  const std::int64_t vectors = holds_weights(depthwise, tile)
                                   ? input_rows * input_columns + element_count(window.size)
                                   : 2 * (input_columns + window.size[1]);
  return registers_for(depthwise, tile, vectors) + tile.rows * tile.columns * tile.width <= kMostRegisters;
}

Dim thread_count(const Depthwise& depthwise, const Tile& tile) {
  const Shape& output = depthwise.window.output;
  return depthwise.x.shape.front() * ceil_div(output[0], tile.rows) * ceil_div(output[1], tile.columns) *
         (depthwise.channels / tile.width);
}

/// [C, taps] to [taps, C].
Tensor channels_last(const Tensor& weights, std::int64_t channels) {
  const std::int64_t taps = weights.size() / channels;
  const std::size_t bytes = size_of(weights.type());
  Tensor packed(weights.type(), {taps, channels});
  auto* to = static_cast<std::byte*>(packed.mutable_data());
  for (std::int64_t index = 0; index < weights.size(); ++index) {
    std::memcpy(to + (index % taps * channels + index / taps) * bytes, &weights.bytes()[index * bytes],
                bytes);
  }
  return packed;
}

std::vector<tune::Tactic> shortlist_depthwise(const fuse::Problem& problem, const Bindings& sizes,
                                              const DeviceInfo& device) {
  constexpr std::ptrdiff_t kOffered = 4;
  const std::optional<Depthwise> depthwise = as_depthwise(problem);
  if (!depthwise) return {};
  const int wide = aligned_width(depthwise->x, 3, kVectorBytes / depthwise->element_bytes);
  const int narrow = std::min(wide, kVectorBytes / 2 / depthwise->element_bytes);
  const Extents output = evaluate(depthwise->window.output, sizes);
  const int strip = output[1] % 8 != 0 && output[1] % 7 == 0 ? 7 : 8;

  // From the most reuse to the most threads.
  const std::vector<Tile> tiles = {{narrow, 2, 4}, {wide, 2, 2},   {narrow, 1, strip}, {wide, 1, 4},
                                   {narrow, 2, 2}, {narrow, 1, 4}, {wide, 1, 2},       {narrow, 1, 2},
                                   {wide, 1, 1},   {narrow, 1, 1}};
  std::vector<tune::Tactic> tactics;
  std::ptrdiff_t too_coarse = 0;
  for (const Tile& tile : tiles) {
    if (!is_legal(*depthwise, tile) || tile.rows > output[0] || tile.columns > output[1]) continue;
    add_distinct(tactics,
                 {"depthwise", {{"width", tile.width}, {"rows", tile.rows}, {"columns", tile.columns}}});
    if (thread_count(*depthwise, tile).evaluate(sizes) < std::int64_t{device.sm_count} * 2 * kThreads) {
      too_coarse = std::ssize(tactics);
    }
  }
  if (too_coarse + kOffered > std::ssize(tactics) && too_coarse > 0) {
    std::ranges::reverse(tactics);
  } else {
    tactics.erase(tactics.begin(), tactics.begin() + too_coarse);
  }
  tactics.resize(std::min(kOffered, std::ssize(tactics)));
  return tactics;
}

std::optional<Plan> plan_depthwise(const fuse::Problem& problem, const tune::Tactic& tactic,
                                   const DeviceInfo&) {
  const std::optional<Depthwise> depthwise = as_depthwise(problem);
  const Tile tile = {power_parameter(tactic, "width", 8), count_parameter(tactic, "rows", 8),
                     count_parameter(tactic, "columns", 16)};
  if (!depthwise || !is_legal(*depthwise, tile)) return std::nullopt;
  const ir::Window& window = depthwise->window;
  const fuse::View& weights = problem.inputs[1];
  const Dim threads = thread_count(*depthwise, tile);

  JobWriter job(problem, IndexWidth::Narrow, "depthwise.cuh", kThreads);
  job.stage().define_program("Epilogue", problem.epilogue, tile.width);
  job.constant("kRows", tile.rows);
  job.constant("kColumns", tile.columns);
  job.constant("kWindowRows", window.size[0]);
  job.constant("kWindowColumns", window.size[1]);
  job.constant("kRowStride", window.stride[0]);
  job.constant("kColumnStride", window.stride[1]);
  job.flag("kHoldsWeights", holds_weights(*depthwise, tile));
  job.type("X", problem.type_of(depthwise->x));
  job.type("Weight", problem.type_of(weights));
  job.pointer("x", depthwise->x);
  job.pointer("weights", weights);
  job.size("channels", depthwise->channels);
  job.size("tile_vectors", threads);
  job.window(window, depthwise->x);

  Plan plan = {.stages = {std::move(job).finish("kiln_depthwise", "Depthwise<Job, Epilogue>(p).run()",
                                                ceil_div(threads, kThreads))},
               .packings = {pack_by_tap(problem)},
               .guards = narrow_window_guards(problem, problem.anchor_as<ir::Conv>()->window)};
  // The offset of a tile's corner is signed, and may lie in the padding.
  const Dim pad_offset =
      window.pad_before[0] * depthwise->x.strides[1] + window.pad_before[1] * depthwise->x.strides[2];
  plan.guards.push_back((std::int64_t{1} << 31) - pad_offset);
  return plan;
}

}  // namespace

std::optional<Depthwise> as_depthwise(const fuse::Problem& problem) {
  const auto* conv = problem.anchor_as<ir::Conv>();
  if (conv == nullptr || conv->window.rank() > 2) return std::nullopt;
  const fuse::View& weights = problem.inputs[1];
  const DataType type = problem.type_of(weights);
  Depthwise depthwise = {conv->window, problem.inputs[0], conv->groups, static_cast<int>(size_of(type))};
  auto& [window, x, channels, element_bytes] = depthwise;
  if (x.shape.back() != channels || weights.shape.front() != channels || x.strides.back() != 1)
    return std::nullopt;
  if (compute_type(type) != DataType::Float32 || is_quantized(type) || !can_pack(problem, weights))
    return std::nullopt;
  if (window.rank() == 1) {
    for (Extents* values : {&window.size, &window.stride, &window.dilation})
      values->insert(values->begin(), 1);
    window.pad_before.insert(window.pad_before.begin(), 0);
    window.output.insert(window.output.begin(), 1);
    x.shape.insert(x.shape.begin() + 1, 1);
    x.strides.insert(x.strides.begin() + 1, 0);
  }
  return depthwise;
}

Packing pack_by_tap(const fuse::Problem& problem) {
  const fuse::View& weights = problem.inputs[1];
  const std::int64_t channels = weights.shape.front().constant();
  return {weights.operand, [channels](const Tensor& values) { return channels_last(values, channels); }};
}

const Family kDepthwiseFamily = {"depthwise", shortlist_depthwise, plan_depthwise};

}  // namespace kiln::cuda
