#include "cuda/tensor_core/wgmma_shape.h"

#include <algorithm>
#include <utility>

#include "cuda/families/geometry.h"

#include "cuda/tensor_core/operands.h"
#include "support/arithmetic.h"
#include "support/element.h"

namespace kiln::cuda {
namespace {

constexpr int kWarpgroupThreads = 128;
/// Blocks that wait for the rest of their row hold on to their SMs, so they are kept few.
constexpr int kMostAbreast = 16;
constexpr int kMostCopiedRows = 1024;
/// For addresses and temporaries.
constexpr int kWorkingRegisters = 32;
/// Two steps of packed weights, once they are expanded.
constexpr int kExpandedRegisters = 32;

/// The copy engine keeps a tap's offsets in 16 bits between them.
bool suits_copy_engine(const ir::Window& window) {
  if (window.rank() > 3) return false;
  for (int axis = 0; axis < window.rank(); ++axis) {
    const std::int64_t reach = (window.size[axis] - 1) * window.dilation[axis];
    if (window.stride[axis] > 8 || reach >= (1 << (16 / window.rank()))) return false;
  }
  return true;
}

/// Long steps need fewer barriers, but not at the price of multiplying mostly padding.
int step_bytes_for(std::int64_t channel_bytes, std::int64_t taps) {
  if (channel_bytes <= 64) return channel_bytes <= 32 ? 32 : 64;
  const bool is_wasteful = 4 * round_up(channel_bytes, 128) > 5 * round_up(channel_bytes, 64);
  return taps > 1 && is_wasteful ? 64 : 128;
}

/// Output o is phase (o + pad) % stride of position (o + pad) / stride, which reads the inputs up to that
/// position.
std::optional<ir::Window> phase_window(const ir::Window& transposed) {
  ir::Window window = transposed;
  for (int axis = 0; axis < window.rank(); ++axis) {
    if (window.dilation[axis] != 1) return std::nullopt;
    const std::int64_t stride = std::exchange(window.stride[axis], 1);
    const Dim& pad = transposed.pad_before[axis];
    window.size[axis] = ceil_div(window.size[axis], stride);
    window.pad_before[axis] = window.size[axis] - 1 - floor_div(pad, stride);
    window.output[axis] = ceil_div(window.output[axis] + floor_mod(pad, stride), stride);
  }
  return window;
}

/// The window of the anchor as an ungrouped convolution.
std::optional<ir::Window> window_of(const fuse::Problem& problem) {
  if (const auto* conv = problem.anchor_as<ir::Conv>(); conv != nullptr && conv->groups == 1)
    return conv->window;
  if (const auto* conv = problem.anchor_as<ir::ConvTranspose>(); conv != nullptr && conv->groups == 1) {
    return phase_window(conv->window);
  }
  if (problem.anchor_as<ir::MatMul>() != nullptr && problem.inputs[1].rank() == 2) return ir::Window{};
  return std::nullopt;
}

std::optional<WgmmaShape> direct_shape(const fuse::Problem& problem, const std::optional<ir::Window>& window,
                                       const DeviceInfo& device) {
  const std::optional<DataType> type = row_type(problem, device);
  if (device.capability != 90 || !type || !window || !is_packable(problem, problem.inputs[1]))
    return std::nullopt;
  const fuse::View& x = problem.inputs[0];
  const int vector = kVectorBytes / static_cast<int>(size_of(*type));
  const auto x_rows = std::span(x.shape).first(x.shape.size() - 1);
  const std::optional<Dim> row_stride = fuse::merged_stride(x_rows, x.strides);
  if (!x.shape.back().is_constant() || !row_stride || aligned_width(x, x.rank() - 1, vector) != vector) {
    return std::nullopt;
  }
  const auto* transposed = problem.anchor_as<ir::ConvTranspose>();
  WgmmaShape shape = {
      .type = *type,
      .rows = window->rank() > 0 ? x.shape.front() * product(window->output) : product(x_rows),
      .columns = problem.epilogue.space.back().constant(),
      .phases = transposed != nullptr ? element_count(transposed->window.stride) : 1,
      .channels = x.shape.back().constant(),
      .taps = element_count(window->size),
      // A single row has no stride of its own.
      .row_stride = product(x_rows) == 1 ? x.shape.back() : *row_stride,
      .window = *window,
      .is_matrix = window->rank() == 0 || window->is_pointwise(x.shape)};
  shape.row_bytes = step_bytes_for(shape.channels * shape.element_bytes(), shape.taps);
  if (!shape.is_matrix && !suits_copy_engine(*window)) return std::nullopt;
  // The copy engine takes no rows that overlap, as those of a broadcast do.
  if (provably_less(shape.row_stride, shape.channels)) return std::nullopt;
  // The kernel numbers the bytes of the packed weights in 32 bits.
  const double weight_bytes =
      static_cast<double>(shape.steps()) * static_cast<double>(shape.packed_columns()) * shape.row_bytes;
  return weight_bytes < 0x1p32 ? std::optional(shape) : std::nullopt;
}

std::optional<WgmmaShape> halo_shape(WgmmaShape shape, const fuse::View& x) {
  constexpr int kMostTaps = 49;
  if (shape.taps == 1 || shape.taps > kMostTaps) return std::nullopt;
  ir::Window& window = shape.window;
  Dim halo = 0;
  Dim pitch = 1;
  for (int axis = window.rank() - 1; axis >= 0; --axis) {
    if (window.stride[axis] != 1) return std::nullopt;
    const Dim reach = Dim(window.size[axis] - 1) * window.dilation[axis];
    const Dim& pad = window.pad_before[axis];
    Dim& length = window.output[axis];
    // The padding before a line also serves as that after the line before.
    length = max(max(length, x.shape[axis + 1] + pad), length + reach - pad);
    halo += reach * pitch;
    pitch *= length;
  }
  if (!halo.is_constant() || halo.constant() >= kMostCopiedRows) return std::nullopt;
  shape.halo = static_cast<int>(halo.constant());
  shape.rows = x.shape.front() * pitch;
  return shape;
}

bool holds_heads(const WgmmaTiling& tiling, const WgmmaShape::Sequences& sequences) {
  const int query_registers = tiling.slabs * sequences.head_size / 4;
  return tiling.columns == 3 * sequences.head_size && tiling.rows() % sequences.span() == 0 &&
         tiling.split == 1 && sequences.registers + query_registers <= tiling.consumer_registers() &&
         (sequences.keys() / 2) + kWorkingRegisters <= tiling.launch_registers();
}

bool suits_transposed(const WgmmaTiling& tiling, const WgmmaShape& shape) {
  if (tiling.columns != 64 * tiling.slabs * tiling.groups || tiling.slabs > 2 ||
      tiling.transposed_rows % 16 != 0)
    return false;
  if (shape.is_sparse) return tiling.columns % 128 == 0 && tiling.split == 1;
  return tiling.slabs == 1 && tiling.sharers == 1 && tiling.spare_registers() >= kExpandedRegisters;
}

}  // namespace

// Sparse weights keep half of their values, and two bits for each.
int WgmmaShape::weight_row_bytes() const {
  if (codes) return step_depth() * codes->bits / 8;
  return is_sparse ? row_bytes * 9 / 16 : row_bytes;
}

int WgmmaShape::scale_row_bytes() const {
  if (!codes) return 0;
  return codes->blocks_per_step * (codes->has_zero_points ? 2 : 1) * static_cast<int>(sizeof(float));
}

std::int64_t WgmmaShape::packed_columns() const {
  constexpr int kWidestTransposedGroup = 128;
  return phases * round_up(columns, is_transposed() ? kWidestTransposedGroup : kPanel);
}

std::int64_t WgmmaShape::padded_channels() const {
  return round_up(channels, has_held_rows ? 4 * held_run() : step_depth());
}

std::int64_t WgmmaShape::steps_per_tap() const { return padded_channels() / step_depth(); }

std::vector<WgmmaShape> wgmma_shapes(const fuse::Problem& problem, const DeviceInfo& device) {
  const std::optional<WgmmaShape> direct = direct_shape(problem, window_of(problem), device);
  if (!direct) return {};
  std::vector<WgmmaShape> shapes = {*direct};
  // With all taps in a stage, long steps may leave room for too few stages.
  for (std::optional<WgmmaShape> shape = halo_shape(*direct, problem.inputs[0]);
       shape && shape->row_bytes >= 32; shape->row_bytes /= 2) {
    shapes.push_back(*shape);
  }
  return shapes;
}

std::optional<WgmmaShape> packed_wgmma_shape(const fuse::Problem& problem, const DeviceInfo& device) {
  const auto* op = problem.anchor_as<ir::PackedMatMul>();
  if (op == nullptr) return std::nullopt;
  const auto may_pack = [&](const fuse::View& view) { return is_packable(problem, view); };
  std::optional<WgmmaShape> shape = direct_shape(problem, ir::Window{}, device);
  if (!shape || !is_short_float(shape->type) ||
      !std::ranges::all_of(std::span(problem.inputs).subspan(1), may_pack))
    return std::nullopt;
  shape->row_bytes = 128;
  const std::int64_t step = shape->step_depth();
  const std::int64_t block = op->block >= shape->channels ? shape->padded_channels() : op->block;
  // The depth of one instruction must lie in one block.
  if (block % step != 0 && block != step / 2 && block != step / 4) return std::nullopt;
  shape->codes = {.bits = op->bits,
                  .blocks_per_step = static_cast<int>(ceil_div(step, block)),
                  .steps_per_block = ceil_div(block, step),
                  .has_zero_points = problem.inputs.size() == 4};
  return shape;
}

WgmmaTiling WgmmaTiling::from(const tune::Tactic& tactic) {
  return {.groups = count_parameter(tactic, "groups", 4),
          .slabs = count_parameter(tactic, "slabs", 4),
          .columns = count_parameter(tactic, "columns", kWidestTile),
          .teams = count_parameter(tactic, "teams", 2),
          .stages = count_parameter(tactic, "stages", kMostStages),
          .split = count_parameter(tactic, "split", 8),
          .sharers = count_parameter(tactic, "sharers", 2),
          .blocks = count_parameter(tactic, "blocks", 4),
          .row_bytes = count_parameter(tactic, "step", 128),
          .taps = count_parameter(tactic, "taps", 64),
          .transposed_rows = count_parameter(tactic, "rows", 256)};
}

tune::Tactic WgmmaTiling::tactic(std::string_view family) const {
  tune::Tactic tactic = {std::string(family),
                         {{"groups", groups},
                          {"slabs", slabs},
                          {"columns", columns},
                          {"teams", teams},
                          {"stages", stages},
                          {"split", split},
                          {"sharers", sharers},
                          {"blocks", blocks},
                          {"step", row_bytes},
                          {"taps", taps}}};
  if (transposed_rows > 0) tactic.parameters.emplace("rows", transposed_rows);
  return tactic;
}

bool WgmmaTiling::moves_registers() const {
  return blocks == 1 && consumer_groups() > 1 && (sum_registers() > 64 || later_registers > 0);
}

int WgmmaTiling::launch_registers() const { return registers_per_thread(blocks * threads() / kWarpThreads); }

int WgmmaTiling::producer_registers() const { return consumer_groups() == 2 ? 40 : 32; }

int WgmmaTiling::consumer_registers() const {
  if (!moves_registers()) return launch_registers();
  return ((launch_registers() * (consumer_groups() + 1)) - producer_registers()) / consumer_groups() / 8 * 8;
}

int WgmmaTiling::spare_registers() const {
  return consumer_registers() - sum_registers() - kWorkingRegisters;
}

int WgmmaTiling::threads() const {
  return (consumer_groups() * kWarpgroupThreads) + (moves_registers() ? kWarpgroupThreads : kWarpThreads);
}

// Large clusters of large blocks cannot use the odd SMs of a cluster's part of the chip.
int WgmmaTiling::usable_sms(const DeviceInfo& device) const {
  return split > 2 && blocks == 1 ? std::max(1, device.sm_count * 7 / 8) : device.sm_count;
}

int WgmmaTiling::ending_bytes(const WgmmaShape& shape) const {
  const auto& sequences = shape.sequences;
  if (!sequences) return later_shared_bytes;
  const int key_and_value_bytes = 2 * sequences->head_size * static_cast<int>(sizeof(std::uint16_t));
  return teams * (rows() / sequences->span()) * sequences->keys() * key_and_value_bytes;
}

int WgmmaTiling::shared_bytes(const WgmmaShape& shape) const {
  constexpr int kPieceBytes = 1024;
  const std::int64_t pieces = std::int64_t{rows()} * columns * static_cast<int>(sizeof(float)) / kPieceBytes;
  const std::int64_t inbox_pieces = shape.is_transposed() ? (split - 1) * pieces : round_up(pieces, split);
  const int inbox = split > 1 ? static_cast<int>(inbox_pieces) * kPieceBytes : 0;
  const std::int64_t column_bytes =
      (shape.taps_per_step() * shape.weight_row_bytes()) + shape.scale_row_bytes();
  const auto stage = static_cast<int>(round_up(columns * column_bytes, 1024) +
                                      round_up(std::int64_t{rows() + shape.halo} * row_bytes, 1024));
  const int own = (stages * stage) + inbox + (8 * ((2 * stages) + 1));
  const int ending = ending_bytes(shape);
  return ending > 0 ? static_cast<int>(round_up(own, 1024)) + ending : own;
}

bool WgmmaTiling::is_legal(const WgmmaShape& shape, const DeviceInfo& device) const {
  if (std::min({groups, slabs, columns, teams, stages, split, sharers, blocks}) < 1) return false;
  if (row_bytes != shape.row_bytes || taps != shape.taps_per_step() || rows() + shape.halo > kMostCopiedRows)
    return false;
  if (shape.is_transposed() ? transposed_rows == 0 || !suits_transposed(*this, shape) : transposed_rows > 0)
    return false;
  if (split > 1 && (teams > 1 || sharers > 1 || split > shape.steps())) return false;
  if (shape.needs_whole_rows && (shape.columns % columns != 0 || split > 1 || shape.phases > 1)) return false;
  if (shape.feeds_product && (columns != shape.packed_columns() || slabs * split * sharers > 1 ||
                              later_registers > consumer_registers()))
    return false;
  if (shape.sequences && !holds_heads(*this, *shape.sequences)) return false;
  // Each block posts 8 bytes a row to each other, which must stay below the bytes of the result.
  if (4 * abreast(shape) > columns || abreast(shape) > kMostAbreast) return false;
  // The blocks of a cluster or a row run at once, and may each fill an SM.
  if (abreast(shape) * split * sharers > device.sm_count) return false;
  // A stage is released only once the products of the next have started.
  if (stages < std::min<std::int64_t>(2, ceil_div(shape.steps(), split)) || stages > kMostStages)
    return false;
  // The assembler wants one instruction's sums to fit the registers that a thread starts with.
  if ((instruction_width() / 2) + kWorkingRegisters > launch_registers()) return false;
  return columns % kPanel == 0 && rows() <= 256 && consumer_groups() <= 4 && spare_registers() >= 0 &&
         shared_bytes(shape) <= shared_bytes_per_block(device, blocks);
}

}  // namespace kiln::cuda
