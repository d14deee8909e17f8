// Ranks the tilings of a wgmma product by a model of their cycles, so that only a few need compiling.

#include <algorithm>
#include <cmath>
#include <utility>

#include "cuda/tensor_core/operands.h"
#include "cuda/tensor_core/wgmma_shape.h"
#include "support/arithmetic.h"

namespace kiln::cuda {
namespace {

// Cycles and rates fitted to the times of convolutions and linear layers on an H100.
constexpr double kCyclesToReadSlab = 21;
constexpr double kCopyLatency = 1000;
constexpr double kCopiedBytesPerCycle = 12300;
constexpr double kCopiedBytesPerCyclePerSm = 56;
constexpr double kSharedWeightsCost = 0.72;
constexpr double kEpilogueBytesPerCycle = 4300;
constexpr double kEpilogueBytesPerCyclePerSm = 66;
constexpr double kInstructionsPerCyclePerGroup = 100;
constexpr double kSpillCost = 2.6;
constexpr double kCyclesPerGroup = 170;
constexpr double kCyclesToShare = 1070;
constexpr double kCyclesToSplit = 1170;
constexpr double kCyclesToPostMoments = 1500;
constexpr double kCyclesPerKeyOfSlab = 14;
constexpr double kCyclesPerSplit = 150;
constexpr double kSumsSentPerCycle = 5.7;
constexpr double kRivalBlockCost = 1.3;

class Ranking {
 public:
  Ranking(const fuse::Problem& problem, const WgmmaShape& shape, const Bindings& sizes,
          const DeviceInfo& device, std::vector<RankedTiling>& candidates)
      : shape_(shape),
        rows_(shape.rows.evaluate(sizes)),
        device_(device),
        epilogue_(epilogue_cost(problem)),
        candidates_(candidates) {
    // A head's results are a third of its columns.
    if (shape.sequences) epilogue_.bytes_written /= 3;
  }

  void consider_tiles() {
    const std::int64_t widest = std::min<std::int64_t>(kWidestTile, round_up(shape_.columns, kPanel));
    for (const auto& [groups, slabs] : {std::pair{1, 1}, {1, 2}, {2, 1}, {3, 1}, {2, 2}}) {
      for (int columns = kPanel; columns <= widest; columns += kPanel) {
        const WgmmaTiling tile = {.groups = groups,
                                  .slabs = slabs,
                                  .columns = columns,
                                  .row_bytes = shape_.row_bytes,
                                  .taps = static_cast<int>(shape_.taps_per_step())};
        if (tile.rows() <= round_up(rows_, 64)) consider_schedules(tile);
      }
    }
  }

 private:
  std::int64_t tiles(const WgmmaTiling& t) const {
    return round_up(ceil_div(rows_, t.rows()), t.sharers) * ceil_div(shape_.columns, t.columns) *
           shape_.phases;
  }

  void consider_schedules(const WgmmaTiling& tile) {
    const auto consider_with = [&](int blocks, int teams, int sharers, int split) {
      WgmmaTiling t = tile;
      t.blocks = blocks;
      t.teams = teams;
      t.sharers = sharers;
      t.split = split;
      consider(t);
    };
    const std::int64_t count = tiles(tile);
    const std::int64_t sms = device_.sm_count;
    const bool may_share =
        2 * count > sms && shape_.taps * shape_.steps_per_tap() >= 8 && tile.sum_registers() >= 96;
    for (int sharers = 1; sharers <= (may_share ? 2 : 1); ++sharers) {
      consider_with(1, 1, sharers, 1);
      if (count > sms) consider_with(1, 2, sharers, 1);
    }
    consider_with(2, 1, 1, 1);
    if (count > 2 * sms) consider_with(3, 1, 1, 1);
    for (const int split : {2, 3, 4, 6, 8}) {
      if (2 * count * split > 3 * sms || shape_.taps * shape_.steps_per_tap() / 2 < split) break;
      consider_with(2, 1, 1, split);
      consider_with(1, 1, 1, split);
    }
  }

  /// Gives it as many stages as fit and are of use.
  void consider(WgmmaTiling t) {
    const std::int64_t turns =
        t.split > 1 ? 1 : ceil_div(tiles(t), std::int64_t{device_.sm_count} * t.blocks);
    const std::int64_t steps = turns * ceil_div(shape_.steps(), t.split);
    t.stages = static_cast<int>(std::min<std::int64_t>(steps, turns > 1 ? 8 : 16));
    while (t.stages > 0 && !t.is_legal(shape_, device_)) --t.stages;
    if (t.stages < std::min<std::int64_t>(steps, t.taps > 1 ? 2 : 3)) return;
    // With the same stages, a block that leaves room for another is the better one.
    WgmmaTiling smaller = t;
    smaller.blocks = 2;
    if (t.blocks == 1 && turns == 1 && t.sharers == 1 && smaller.is_legal(shape_, device_)) return;
    candidates_.push_back({cycles(t), t});
  }

  double cycles(const WgmmaTiling& t) const {
    const std::int64_t blocks = tiles(t) * t.split;
    const auto rounds = static_cast<double>(ceil_div(blocks, t.usable_sms(device_)));
    const auto steps = static_cast<double>(ceil_div(shape_.steps(), t.split));
    const auto busy_sms = static_cast<double>(std::min<std::int64_t>(blocks, device_.sm_count));
    const auto rows = static_cast<double>(std::min<std::int64_t>(t.rows(), rows_));
    const double sums = static_cast<double>(t.rows()) * t.columns;

    const double products =
        kCyclesPerStep + (cycles_per_instruction(t.columns) * t.taps * t.slabs * t.groups * t.row_bytes / 32);
    const double early_weights = rounds == 1 && t.blocks > 1 ? std::min<double>(t.stages, steps) / steps : 0;
    const double weight_rows =
        (1 - early_weights) * t.taps * t.columns * (t.sharers > 1 ? kSharedWeightsCost : 1);
    const double copies = (rows + shape_.halo + weight_rows) * t.row_bytes * busy_sms / kCopiedBytesPerCycle;
    const double windows = shape_.is_matrix ? 0 : kCyclesPerWindowRow * (t.rows() + shape_.halo);
    const double latency = steps * rounds > t.stages
                               ? kCopyLatency / std::max(t.stages - 1, 1) / std::min<double>(t.blocks, rounds)
                               : 0;
    const double main_loop = steps * overlapped({products, copies, windows, latency});

    const double traffic = rows * t.columns * (epilogue_.bytes_read + epilogue_.bytes_written) /
                           std::min(kEpilogueBytesPerCyclePerSm, kEpilogueBytesPerCycle / busy_sms);
    const double arithmetic = sums * epilogue_.instructions * (t.sum_registers() >= 192 ? kSpillCost : 1) /
                              (kInstructionsPerCyclePerGroup * std::min(t.groups, 2));
    const double exchange =
        t.split > 1 ? kCyclesToSplit + (kCyclesPerSplit * t.split) + (sums / kSumsSentPerCycle) : 0;
    const double attention = shape_.sequences ? kCyclesPerKeyOfSlab * shape_.sequences->keys() * t.slabs : 0;
    const double epilogue = (overlapped({traffic, arithmetic}) / t.split) + exchange + attention +
                            (t.abreast(shape_) > 1 ? kCyclesToPostMoments : 0);

    const double tile = main_loop + epilogue;
    const double at_once = std::min<double>(t.teams * t.blocks, rounds);
    const double later_tile =
        at_once > 1 ? overlapped({main_loop * (t.teams > 1 ? 1 : kRivalBlockCost), tile / at_once, traffic})
                    : tile;
    const double first_stage = (rows + shape_.halo + weight_rows) * t.row_bytes / kCopiedBytesPerCyclePerSm;
    return first_stage + (kCyclesPerGroup * t.consumer_groups()) + (t.sharers > 1 ? kCyclesToShare : 0) +
           tile + ((rounds - 1) * later_tile);
  }

  const WgmmaShape& shape_;
  std::int64_t rows_;
  const DeviceInfo& device_;
  EpilogueCost epilogue_;
  std::vector<RankedTiling>& candidates_;
};

}  // namespace

double overlapped(std::initializer_list<double> cycles) {
  double sum = 0;
  for (const double part : cycles) sum += std::pow(part, 4);
  return std::pow(sum, 0.25);
}

// A narrow instruction waits for shared memory rather than for the tensor cores.
double cycles_per_instruction(int columns) {
  return std::max(columns / 2.0, kCyclesToReadSlab + (columns / 4.0));
}

std::vector<RankedTiling> rank_wgmma_tilings(const fuse::Problem& problem, std::span<const WgmmaShape> shapes,
                                             const Bindings& sizes, const DeviceInfo& device) {
  std::vector<RankedTiling> candidates;
  for (const WgmmaShape& shape : shapes) Ranking(problem, shape, sizes, device, candidates).consider_tiles();
  std::ranges::stable_sort(candidates, {}, &RankedTiling::cycles);
  return candidates;
}

}  // namespace kiln::cuda
