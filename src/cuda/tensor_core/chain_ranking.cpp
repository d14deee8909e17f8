#include "cuda/tensor_core/chain_ranking.h"

#include <algorithm>
#include <utility>

#include "cuda/tensor_core/operands.h"
#include "fuse/program_walks.h"
#include "support/arithmetic.h"

namespace kiln::cuda {
namespace {

constexpr std::size_t kShortlistLength = 6;

// Cycles and rates fitted to the times of bottleneck blocks and narrow MLPs on an H100.
constexpr double kCyclesPerChunk = 70;
constexpr double kCyclesToAwaitResiduals = 330;
constexpr double kCyclesPerInstruction = 3.3;
constexpr double kBytesPerCyclePerSm = 52;
constexpr double kCyclesPerGroup = 920;
/// The groups of a team reach their epilogues together, so these hide behind little.
constexpr double kExposedShareOfEpilogue = 0.35;
constexpr double kMemoryBytesPerCycle = 1500;
constexpr double kUsableShareOfCache = 0.75;
constexpr double kCyclesToLaunch = 2200;

double real(std::int64_t value) { return static_cast<double>(value); }

/// For 64 rows, with the instructions `width` wide.
double product_cycles(const WgmmaShape& shape, int width) {
  const std::int64_t instructions = shape.taps * shape.padded_channels() * shape.element_bytes() / 32;
  return real(instructions * shape.packed_columns() / width) * cycles_per_instruction(width);
}

double epilogue_cycles(const fuse::Problem& link, const WgmmaShape& shape) {
  const EpilogueCost cost = epilogue_cost(link);
  return real(shape.packed_columns()) * ((kCyclesPerInstruction * cost.instructions / 2) +
                                         (64 * (cost.bytes_read + cost.bytes_written) / kBytesPerCyclePerSm));
}

}  // namespace

void ChainRanking::consider(tune::Tactic tactic, const LaterProducts& later, const Candidate& c) {
  Entry entry = {
      cycles(later, c),
      std::move(tactic),
      {c.head != nullptr ? static_cast<int>(c.head->taps_per_step()) : 0, c.groups, c.teams, c.blocks}};
  // The model is surer of chunks and steps than of schedules, so each schedule gets one trial.
  const auto rival = std::ranges::find(ranked_, entry.schedule, &Entry::schedule);
  if (rival == ranked_.end()) {
    ranked_.push_back(std::move(entry));
  } else if (entry.cycles < rival->cycles) {
    *rival = std::move(entry);
  }
}

std::vector<tune::Tactic> ChainRanking::shortlist() && {
  std::ranges::stable_sort(ranked_, {}, &Entry::cycles);
  if (ranked_.empty() || ranked_.front().cycles > cycles_apart()) return {};
  std::vector<tune::Tactic> tactics;
  for (Entry& entry : std::span(ranked_).first(std::min(ranked_.size(), kShortlistLength)))
    tactics.push_back(std::move(entry.tactic));
  return tactics;
}

double ChainRanking::cycles(const LaterProducts& later, const Candidate& c) const {
  const WgmmaShape& first = c.head != nullptr ? *c.head : later.body();
  const std::int64_t tile_rows = std::int64_t{64} * c.groups;
  const std::int64_t tiles = ceil_div(ceil_div(first.rows.evaluate(sizes_), tile_rows), device_.sm_count);
  const double rounds = real(ceil_div(tiles, std::int64_t{c.teams} * c.blocks));

  // Of one tile, or of one group's part of it.
  const std::int64_t head_weights = c.head != nullptr ? first.taps_per_step() * first.packed_columns() : 0;
  const double windows = first.taps > 1 ? kCyclesPerWindowRow * real(tile_rows + first.halo) : 0;
  const double row_copies =
      real(first.steps()) *
      overlapped(
          {real(first.row_bytes * (tile_rows + first.halo + head_weights)) / kBytesPerCyclePerSm, windows});
  const int chunks = later.chunks(c.chunking.columns);
  const double chunk_copies =
      later.is_resident(c.chunking)
          ? 0
          : real(chunks) * later.chunk_bytes(c.chunking.columns) / kBytesPerCyclePerSm;
  double head = 0;
  double products = 0;
  double epilogues = 0;
  if (c.head != nullptr) {
    head = (kCyclesPerStep * real(first.steps())) +
           (c.groups * product_cycles(first, static_cast<int>(first.packed_columns())));
    epilogues = epilogue_cycles(chain_.links.front(), first);
  }
  for (const auto& [link, shape] : later.links()) {
    products += product_cycles(
        shape, &shape == &later.body() ? c.chunking.columns : static_cast<int>(shape.packed_columns()));
    epilogues += epilogue_cycles(*link, shape);
  }
  const bool has_residuals = epilogue_cost(*later.links().front().problem).bytes_read > 0;
  const double waits = chunks * (kCyclesPerChunk + (has_residuals ? kCyclesToAwaitResiduals : 0));
  const double tile = overlapped({head, row_copies}) +
                      overlapped({products + epilogues + waits,
                                  c.groups * (products + (kExposedShareOfEpilogue * epilogues))});

  return (kCyclesPerGroup * c.groups * c.teams * c.blocks) +
         overlapped({rounds * tile, real(tiles) * (head + (c.groups * products)),
                     real(tiles) * c.groups * epilogues, real(tiles) * (row_copies + chunk_copies),
                     memory_cycles(chain_.links, /*are_apart=*/false)});
}

double ChainRanking::cycles_apart() const {
  double sum = 0;
  for (const fuse::Problem& link : chain_.links) {
    const std::vector<RankedTiling> ranked =
        rank_wgmma_tilings(link, wgmma_shapes(link, device_), sizes_, device_);
    const double alone = ranked.empty() ? 0 : ranked.front().cycles;
    sum += overlapped({kCyclesToLaunch + alone, memory_cycles(std::span(&link, 1), /*are_apart=*/true)});
  }
  return sum;
}

double ChainRanking::memory_cycles(std::span<const fuse::Problem> links, bool are_apart) const {
  std::vector<bool> is_used(chain_.operands.size());
  for (const fuse::Problem& link : links) {
    for (const fuse::View& input : link.inputs) is_used[input.operand] = true;
    for (const fuse::Access* access : fuse::accesses_of(link.epilogue)) is_used[access->operand] = true;
  }
  double bytes = 0;
  for (std::size_t i = 0; i < is_used.size(); ++i) {
    const fuse::Operand& operand = chain_.operands[i];
    if (is_used[i] && (are_apart || operand.role != fuse::Operand::Role::Internal))
      bytes += real(operand.size.evaluate(sizes_)) * static_cast<double>(size_of(operand.type));
  }
  return bytes > kUsableShareOfCache * real(device_.l2_bytes) ? bytes / kMemoryBytesPerCycle : 0;
}

}  // namespace kiln::cuda
