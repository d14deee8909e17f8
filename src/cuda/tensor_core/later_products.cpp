#include "cuda/tensor_core/later_products.h"

#include <algorithm>
#include <utility>

#include "cuda/families/geometry.h"
#include "cuda/tensor_core/chain_links.h"
#include "cuda/tensor_core/operands.h"
#include "cuda/tensor_core/wgmma_instruction.h"
#include "cuda/tensor_core/wgmma_packing.h"
#include "support/arithmetic.h"
#include "support/format.h"

namespace kiln::cuda {
namespace {

constexpr int kRowBytes = 64;
constexpr int kWidestChunk = 128;
constexpr int kWidestTail = 256;
constexpr int kMostHeldBytes = 1024;
constexpr std::int64_t kWidestBody = 1 << 14;
/// For addresses, temporaries and the biases of a run.
constexpr int kWorkingRegisters = 44;
constexpr int kBarrierBytes = 16;
constexpr int kPaddedEntryBytes = 64;
constexpr std::int64_t kBeyondSharedMemory = 1 << 20;

/// The first tensor that the epilogue reads whole, in the order of its results.
const fuse::Access* residual_of(const fuse::Problem& link) {
  const Shape& space = link.epilogue.space;
  for (const fuse::Instruction& load : link.epilogue.instructions) {
    if (load.kind == fuse::Instruction::Kind::Load && load.predicate() == fuse::kNoRegister &&
        load.displacement() == fuse::kNoRegister && fuse::is_dense(load.access, space) &&
        (space.back() * static_cast<std::int64_t>(size_of(link.type_of(load.access))))
            .is_multiple_of(kVectorBytes))
      return &load.access;
  }
  return nullptr;
}

}  // namespace

Chunking Chunking::from(const tune::Tactic& tactic) {
  return {count_parameter(tactic, "chunk", kWidestChunk), count_parameter(tactic, "chunks", kMostStages)};
}

void Chunking::add_to(tune::Tactic& tactic) const {
  tactic.parameters.emplace("chunk", columns);
  tactic.parameters.emplace("chunks", stages);
}

bool hands_over_rows(const fuse::Problem& link, const WgmmaShape& shape, const fuse::Problem& next,
                     const WgmmaShape& next_shape) {
  const fuse::View& x = next.inputs.front();
  const int run = next_shape.held_run();
  // Columns are packed in panels of 32, which longer runs would overstep.
  return shape.phases == 1 && next_shape.phases == 1 && next_shape.is_matrix &&
         next_shape.element_bytes() == shape.element_bytes() && next_shape.channels == shape.columns &&
         shape.columns % (run == kRun ? kRun : 4 * run) == 0 &&
         product(x.shape) == product(link.epilogue.space) &&
         fuse::hands_over_in_order(link, next, x, x.shape);
}

std::optional<LaterProducts> LaterProducts::of(std::span<const fuse::Problem> problems,
                                               const DeviceInfo& device) {
  if (problems.empty() || problems.size() > 2) return std::nullopt;
  std::vector<Link> links;
  for (const fuse::Problem& problem : problems) {
    const std::vector<WgmmaShape> shapes = wgmma_shapes(problem, device);
    if (shapes.empty() || problem.anchor_as<ir::ConvTranspose>() != nullptr) return std::nullopt;
    WgmmaShape shape = shapes.front();
    shape.row_bytes = kRowBytes;
    shape.has_held_rows = true;
    if (shape.taps != 1 || shape.channels % shape.held_run() != 0) return std::nullopt;
    if (!links.empty() && (shape.columns > kWidestTail ||
                           !hands_over_rows(*links.back().problem, links.back().shape, problem, shape)))
      return std::nullopt;
    links.push_back({&problem, std::move(shape)});
  }
  const WgmmaShape& body = links.front().shape;
  if (body.channels * body.element_bytes() > kMostHeldBytes || body.columns > kWidestBody)
    return std::nullopt;
  return LaterProducts(std::move(links));
}

std::vector<int> LaterProducts::chunk_widths() const {
  std::vector<int> widths;
  const int panel = 4 * run_of(links_.front());
  for (int width = panel; width <= kWidestChunk; width += panel) {
    if (body().packed_columns() % width == 0) widths.push_back(width);
  }
  return widths;
}

bool LaterProducts::is_legal(const Chunking& chunking) const {
  if (std::ranges::count(chunk_widths(), chunking.columns) == 0) return false;
  const int count = chunks(chunking.columns);
  return chunking.stages >= std::min(count, Chunking::kLeastStages) &&
         chunking.stages <= std::min(count, Chunking::kMostStages);
}

int LaterProducts::chunk_bytes(int width) const {
  return width * static_cast<int>(body().padded_channels() + tail_columns()) * body().element_bytes();
}

int LaterProducts::rows_bytes(int groups) const {
  return 64 * groups * static_cast<int>(body().padded_channels()) * body().element_bytes();
}

// At least the size of the epilogue's `Columns` and their padding, for each of its vectors.
int LaterProducts::table_bytes(const Link& link) const {
  const fuse::Problem& problem = *link.problem;
  const int width = dividing_width(link.shape.columns, run_of(link));
  std::int64_t bytes = 0;
  for (const fuse::Instruction& load : problem.epilogue.instructions) {
    if (load.kind == fuse::Instruction::Kind::Load && problem.is_constant(load.access))
      bytes +=
          round_up(width * static_cast<std::int64_t>(size_of(problem.type_of(load.access))), kVectorBytes);
  }
  if (bytes >= kPaddedEntryBytes) bytes += kVectorBytes;
  return static_cast<int>(std::min(link.shape.columns / width * bytes, kBeyondSharedMemory));
}

int LaterProducts::shared_bytes(const Chunking& chunking, int groups) const {
  int bytes = rows_bytes(groups) + (chunking.stages * (chunk_bytes(chunking.columns) + kBarrierBytes));
  for (const Link& link : links_) bytes += table_bytes(link);
  return bytes;
}

int LaterProducts::input_registers(int width) const {
  return static_cast<int>(epilogue_cost(*links_.front().problem).bytes_read) * width / 8;
}

int LaterProducts::registers(int width) const {
  return (width / 2) + input_registers(width) + (tail_columns() / 2) + kWorkingRegisters;
}

int LaterProducts::run_of(const Link& link) const {
  return &link == &links_.back() ? longest_run(*link.problem, link.shape.columns) : link.shape.held_run();
}

void LaterProducts::write_link(JobWriter& job, const Link& link, std::string_view name, int width,
                               int table_offset) const {
  const fuse::Problem& problem = *link.problem;
  const std::string epilogue = kiln::format("{}Epilogue", name);
  const std::string instruction = kiln::format("{}Instruction", name);
  job.stage().append(
      wgmma_instruction(instruction, link.shape.type, width,
                        &link == &links_.front() ? WgmmaOperands::Shared : WgmmaOperands::Registers));
  job.nest(name, [&] {
    if (&link == &links_.back()) {
      define_tile_epilogue(job, epilogue, problem.epilogue, run_of(link));
    } else {
      write_handover(job, problem, epilogue, run_of(link));
    }
    job.alias("Epilogue", epilogue);
    job.alias("Instruction", instruction);
    job.type("Element", link.shape.type);
    job.constant("kDepth", link.shape.padded_channels());
    job.constant("kColumns", link.shape.columns);
    job.constant("kPackedColumns", link.shape.packed_columns());
    job.constant("kTableOffset", table_offset);
    job.constant("kTableBytes", table_bytes(link));
    job.pointer("weights", problem.inputs[1]);
    const fuse::Access* residual = residual_of(problem);
    job.flag("kHasResidual", residual != nullptr);
    if (residual != nullptr) job.pointer("residual", *residual);
  });
}

void LaterProducts::write(JobWriter& job, const Chunking& chunking, int groups, int registers,
                          int offset) const {
  const int width = chunking.columns;
  const auto reserve = [&](int bytes) { return std::exchange(offset, offset + bytes); };
  job.constant("kRowsOffset", reserve(rows_bytes(groups)));
  job.constant("kRingOffset", reserve(chunking.stages * chunk_bytes(width)));
  job.constant("kRingBarrierOffset", reserve(chunking.stages * kBarrierBytes));
  write_link(job, links_.front(), "Body", width, reserve(table_bytes(links_.front())));
  if (has_tail()) write_link(job, links_.back(), "Tail", tail_columns(), offset);
  job.size("result_rows", body().rows);
  job.constant("kChunk", width);
  job.constant("kChunkStages", chunking.stages);
  const bool has_room =
      chunks(width) % 2 == 0 && this->registers(width) + input_registers(width) <= registers;
  job.constant("kChunksAhead", has_room && input_registers(width) > 0 ? 2 : 1);
  job.constant("kTailBytes", std::int64_t{width} * tail_columns() * body().element_bytes());
  job.constant("kTailSpareRegisters", registers - (tail_columns() / 2) - kWorkingRegisters);
}

void LaterProducts::add_packings(Plan& plan, int width) const {
  for (const Link& link : links_) {
    WgmmaShape shape = link.shape;
    if (&link == &links_.front()) shape.chunk_columns = width;
    plan.packings.push_back(wgmma_packing(*link.problem, shape, run_of(link)));
  }
}

}  // namespace kiln::cuda
