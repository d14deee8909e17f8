// Problems with no anchor: streaming, and through a tile that turns in shared memory.

#include <algorithm>
#include <numeric>
#include <utility>

#include "cuda/families/families.h"
#include "cuda/families/geometry.h"
#include "cuda/families/job_writer.h"
#include "fuse/program_walks.h"
#include "support/element.h"

namespace kiln::cuda {
namespace {

using fuse::Instruction;
using fuse::ScalarProgram;
using Kind = Instruction::Kind;

constexpr int kThreads = 256;

/// The same program with `axis` moved to position `to`.
ScalarProgram with_axis_at(ScalarProgram program, int axis, int to) {
  std::vector<int> order(program.rank());
  std::iota(order.begin(), order.end(), 0);
  order.erase(order.begin() + axis);
  order.insert(order.begin() + to, axis);
  return fuse::permuted(std::move(program), order);
}

/// The rank if there is none.
int contiguous_axis(const fuse::Access& access) {
  return static_cast<int>(std::ranges::find(access.strides, Dim(1)) - access.strides.begin());
}

/// Over the fewest axes, of which the last is the one that the first store runs along.
ScalarProgram in_store_order(const fuse::Problem& problem) {
  ScalarProgram program = coalesced(problem.epilogue, false);
  const int axis = contiguous_axis(program.stores.front().access);
  const int last = program.rank() - 1;
  return axis < last ? coalesced(with_axis_at(std::move(program), axis, last), false) : program;
}

bool is_strided_load(const Instruction& instruction) {
  if (instruction.kind != Kind::Load) return false;
  return instruction.access.strides.back() != 0 && instruction.access.strides.back() != 1;
}

// ---- Streaming

std::vector<tune::Tactic> shortlist_pointwise(const fuse::Problem& problem, const Bindings& sizes,
                                              const DeviceInfo& device) {
  if (problem.anchor) return {};
  const ScalarProgram program = in_store_order(problem);
  const std::int64_t points = product(program.space).evaluate(sizes);
  std::vector<tune::Tactic> tactics;
  const auto offer = [&](int width) {
    // More loads in a thread pay only once there are threads enough to fill the device.
    const std::int64_t spare = points / width / (std::int64_t{device.sm_count} * kMostThreads);
    const int unroll = width >= 4 ? 2 : 4;
    if (spare >= unroll) add_distinct(tactics, {"pointwise", {{"width", width}, {"unroll", unroll}}});
    add_distinct(tactics, {"pointwise", {{"width", width}, {"unroll", 1}}});
  };
  offer(natural_width(problem, program));
  if (std::ranges::any_of(program.instructions, is_strided_load)) offer(1);
  return tactics;
}

std::optional<Plan> plan_pointwise(const fuse::Problem& problem, const tune::Tactic& tactic,
                                   const DeviceInfo&) {
  const int width = power_parameter(tactic, "width", 8);
  const int unroll = count_parameter(tactic, "unroll", 8);
  if (problem.anchor || width == 0 || unroll == 0) return std::nullopt;
  const ScalarProgram program = in_store_order(problem);
  if (vector_width(program, width) != width) return std::nullopt;

  JobWriter job(problem, IndexWidth::Narrow, "pointwise.cuh", kThreads);
  job.stage().define_program("Program", program, width);
  job.constant("kUnroll", unroll);
  const Dim blocks = ceil_div(job.number_vectors(program, width), kThreads * unroll);
  return Plan{.stages = {std::move(job).finish("kiln_pointwise", "pointwise<Job, Program>(p)", blocks)},
              .guards = narrow_index_guards(problem)};
}

// ---- Transposing

/// A program cut at a load that runs along another axis than the stores.
struct Turn {
  /// Over [..., width, height]: only that load.
  ScalarProgram reader;
  /// Over [..., height, width]: the rest, with the load as its anchor.
  ScalarProgram writer;
};

std::optional<Turn> find_turn(const fuse::Problem& problem) {
  if (problem.anchor) return std::nullopt;
  const ScalarProgram program = in_store_order(problem);
  const int last = program.rank() - 1;
  const auto load = std::ranges::find_if(program.instructions, [&](const Instruction& instruction) {
    return is_strided_load(instruction) && contiguous_axis(instruction.access) < last &&
           instruction.displacement() == fuse::kNoRegister && instruction.predicate() == fuse::kNoRegister;
  });
  if (load == program.instructions.end()) return std::nullopt;

  Turn turn{.writer = with_axis_at(program, contiguous_axis(load->access), last - 1)};
  Instruction& cut = turn.writer.instructions[load - program.instructions.begin()];
  turn.reader = with_axis_at({.space = turn.writer.space, .instructions = {cut}}, last - 1, last);
  cut = {.kind = Kind::AnchorResult, .type = cut.type};
  return turn;
}

std::vector<tune::Tactic> shortlist_transpose(const fuse::Problem& problem, const Bindings& sizes,
                                              const DeviceInfo& device) {
  const std::optional<Turn> turn = find_turn(problem);
  if (!turn) return {};
  const std::int64_t height = turn->reader.space.back().evaluate(sizes);
  const std::int64_t width = turn->writer.space.back().evaluate(sizes);
  const bool fills_device =
      product(turn->writer.space).evaluate(sizes) >= std::int64_t{device.sm_count} * 4096;
  const int side = fills_device ? 64 : 32;
  // Where one side is short, the other takes up the rest of the tile.
  const int tile_height =
      width < side ? side * side / power_of_two_for(width, 2, side) : power_of_two_for(height, 2, side);
  return {{"transpose", {{"height", tile_height}, {"width", side * side / tile_height}}}};
}

std::optional<Plan> plan_transpose(const fuse::Problem& problem, const tune::Tactic& tactic,
                                   const DeviceInfo&) {
  const int tile_height = power_parameter(tactic, "height", 2048);
  const int tile_width = power_parameter(tactic, "width", 2048);
  const int per_thread = tile_height * tile_width / kThreads;
  const std::optional<Turn> turn = find_turn(problem);
  if (!turn || per_thread < 1 || per_thread > 16) return std::nullopt;
  const auto element_bytes = static_cast<int>(size_of(turn->reader.instructions.front().type));
  if (tile_width * (tile_height + 1) * element_bytes > kStaticSharedBytes) return std::nullopt;

  const Shape& space = turn->writer.space;
  const Dim& height = turn->reader.space.back();
  JobWriter job(problem, IndexWidth::Narrow, "pointwise.cuh", kThreads);
  job.stage().define_program("Reader", turn->reader,
                             std::min({natural_width(problem, turn->reader), tile_height, per_thread}));
  job.stage().define_program("Writer", turn->writer,
                             std::min({natural_width(problem, turn->writer), tile_width, per_thread}));
  job.constant("kTileHeight", tile_height);
  job.constant("kTileWidth", tile_width);
  job.size("height", height);
  job.size("width", space.back());
  const Dim blocks = product(std::span(space).first(space.size() - 2)) * ceil_div(height, tile_height) *
                     ceil_div(space.back(), tile_width);
  return Plan{.stages = {std::move(job).finish("kiln_transpose",
                                               "transposing_pointwise<Job, Reader, Writer>(p)", blocks)},
              .guards = narrow_index_guards(problem)};
}

}  // namespace

const Family kPointwiseFamily = {"pointwise", shortlist_pointwise, plan_pointwise};
const Family kTransposeFamily = {"transpose", shortlist_transpose, plan_transpose};

Plan plain_pointwise(const fuse::Problem& problem, const DeviceInfo& device) {
  JobWriter job(problem, IndexWidth::Wide, "pointwise.cuh", kThreads);
  job.stage().define_program("Program", problem.epilogue, 1);
  const Dim blocks = looping_grid(ceil_div(job.number_vectors(problem.epilogue, 1), kThreads), device);
  return {
      .stages = {std::move(job).finish("kiln_plain_pointwise", "plain_pointwise<Job, Program>(p)", blocks)}};
}

}  // namespace kiln::cuda
