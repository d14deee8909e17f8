// A stem or a 1x1 convolution, chained to a depthwise one or a max pool: kernels/window_chain.cuh.

#include <algorithm>
#include <utility>

#include "cuda/families/depthwise.h"
#include "cuda/families/geometry.h"
#include "cuda/tensor_core/chain_links.h"
#include "cuda/tensor_core/families.h"
#include "cuda/tensor_core/operands.h"
#include "cuda/tensor_core/wgmma_instruction.h"
#include "support/arithmetic.h"
#include "support/format.h"

namespace kiln::cuda {
namespace {

constexpr std::string_view kName = "window_chain";
constexpr std::string_view kWgmmaName = "wgmma_window_chain";
constexpr int kTeamWarps = 4;
constexpr int kTeamThreads = kTeamWarps * kWarpThreads;
/// The channels of a thread as it slides the window, and so the strips of outputs that a team holds.
constexpr int kWidth = 4;
constexpr int kStripsPerTeam = kTeamThreads * kWidth / kPanel;
constexpr int kMostRows = 8;
constexpr std::int64_t kElementBytes = 2;

/// A team has `down` x `across` strips of `rows` rows. The teams of a block share the tile's inputs.
struct Tile {
  int rows = 0;
  int down = 0;
  int across = 0;
  int teams = 0;
  /// See kernels/wgmma_bands.cuh.
  bool has_wgmma = false;
};

/// What follows from a tile.
class Layout {
 public:
  Layout(const ChainLinks& links, const Tile& tile) : links_(links), window_(links.window), tile_(tile) {}

  std::int64_t strip_columns() const { return 2 / window_.stride[1]; }
  std::int64_t patch_rows() const { return span(window_, 0, std::int64_t{tile_.down} * tile_.rows); }
  std::int64_t patch_columns() const { return round_up(span(window_, 1, tile_.across * strip_columns()), 2); }
  /// Of the part of a stem's image that is under the patch.
  std::int64_t image_rows() const { return links_.stem ? span(*links_.stem, 0, patch_rows()) : 0; }
  std::int64_t image_columns() const { return links_.stem ? span(*links_.stem, 1, patch_columns()) : 0; }

  /// A stem's rows are already at hand in shared memory.
  std::int64_t bands_in_flight() const {
    constexpr std::int64_t kMostSteps = 12;
    const std::int64_t most = links_.stem ? 1 : std::clamp<std::int64_t>(kMostSteps / links_.steps(), 1, 4);
    return ceil_div(bands_per_warp(), ceil_div(bands_per_warp(), most));
  }

  /// With wgmma, the filters follow the patches and the image.
  std::int64_t filter_offset() const {
    const std::int64_t elements =
        (tile_.teams * bands() * 16 * kPanel) + (image_rows() * image_columns() * kMostStemChannels);
    return round_up(elements * kElementBytes, tile_.has_wgmma ? 1024 : 1);
  }

  std::int64_t shared_bytes() const {
    const std::int64_t filters = tile_.has_wgmma ? tile_.teams * kPanel : 0;
    return filter_offset() + (filters * 16 * round_up(links_.steps(), 2) * kElementBytes);
  }

  bool is_legal(const DeviceInfo& device) const {
    constexpr int kMostPixelsPerThread = 20;
    if (tile_.has_wgmma && (device.capability != 90 || !links_.stem)) return false;
    return tile_.rows > 0 && tile_.down > 0 && tile_.across > 0 && tile_.teams > 0 &&
           tile_.down * tile_.across <= kStripsPerTeam && image_pixels_per_thread() <= kMostPixelsPerThread &&
           shared_bytes() <= shared_bytes_per_block(device, 1);
  }

  /// The blocks that an SM holds.
  int resident_blocks(const DeviceInfo& device) const {
    constexpr std::int64_t kOtherRegisters = 56;
    const std::int64_t rows_in_flight = links_.stem ? 0 : 4 * bands_in_flight();
    const std::int64_t multiplying =
        (links_.steps() * (tile_.has_wgmma ? 4 : 8 + rows_in_flight)) + (2 * filter_taps());
    const std::int64_t sliding = kWidth * (filter_taps() + (window_.size[0] * strip_columns()));
    const auto fits = [&](int blocks) {
      return std::max(multiplying, sliding) + kOtherRegisters <=
                 registers_per_thread(blocks * tile_.teams * kTeamWarps) &&
             shared_bytes() <= shared_bytes_per_block(device, blocks);
    };
    int blocks = 1;
    while (fits(blocks + 1)) ++blocks;
    return blocks;
  }

  Dim blocks() const {
    return links_.x.shape.front() * ceil_div(window_.output[0], Dim(tile_.down) * tile_.rows) *
           ceil_div(window_.output[1], tile_.across * strip_columns()) *
           ceil_div(links_.channels, std::int64_t{tile_.teams} * kPanel);
  }

  /// Only for ranking the tiles of one problem.
  double estimate_cycles(const Bindings& sizes, const DeviceInfo& device) const {
    constexpr double kLoadLatency = 700;
    constexpr double kCyclesBetweenIssues = 2.5;
    // The instructions of one warp.
    const std::int64_t setting_up = 80 + (6 * (links_.steps() + filter_taps()));
    const std::int64_t fetching = 20 * image_pixels_per_thread();
    const std::int64_t one_band = 80 + ((tile_.has_wgmma ? 8 : 20) * links_.steps());
    const std::int64_t inputs = span(window_, 0, tile_.rows) * span(window_, 1, strip_columns());
    const std::int64_t sliding =
        ((kWidth + 1) * inputs) + (tile_.rows * strip_columns() * kWidth * (filter_taps() + 4));
    const std::int64_t sliding_warps =
        ceil_div(std::int64_t{tile_.down} * tile_.across * kTeamWarps, kStripsPerTeam);

    const auto real = [](std::int64_t value) { return static_cast<double>(value); };
    const double blocks_per_sm = real(ceil_div(blocks().evaluate(sizes), device.sm_count));
    const double issuing = blocks_per_sm * tile_.teams *
                           real(setting_up + fetching +
                                (((bands() * one_band / slices()) + (sliding_warps * sliding)) / kTeamWarps));
    const double one_block =
        (kLoadLatency * real(links_.stem ? 1 : ceil_div(bands_per_warp(), bands_in_flight()))) +
        (kCyclesBetweenIssues * real(fetching + (bands_per_warp() * one_band) + sliding));
    return issuing + (one_block * std::max(1.0, blocks_per_sm / resident_blocks(device)));
  }

 private:
  /// The inputs under this many outputs.
  static std::int64_t span(const ir::Window& window, int axis, std::int64_t outputs) {
    return (Dim(outputs - 1) * window.stride[axis] + Dim(window.size[axis] - 1) * window.dilation[axis] + 1)
        .constant();
  }

  std::int64_t bands() const { return ceil_div(patch_rows() * patch_columns(), 16); }
  std::int64_t bands_per_warp() const { return ceil_div(bands(), kTeamWarps * slices()); }
  std::int64_t slices() const { return tile_.has_wgmma ? tile_.teams : 1; }
  std::int64_t filter_taps() const { return links_.is_pool ? 0 : element_count(window_.size); }
  std::int64_t image_pixels_per_thread() const {
    return ceil_div((Dim(image_rows()) * image_columns()).constant(),
                    std::int64_t{tile_.teams} * kTeamThreads);
  }

  const ChainLinks& links_;
  const ir::Window& window_;
  Tile tile_;
};

/// The likeliest winner first.
std::vector<Tile> best_tiles(const ChainLinks& links, int teams, bool has_wgmma, const Bindings& sizes,
                             const DeviceInfo& device) {
  constexpr std::size_t kOffered = 3;
  std::vector<std::pair<double, Tile>> ranked;
  for (int rows = 1; rows <= kMostRows; ++rows) {
    for (int across = 1; across <= kStripsPerTeam; ++across) {
      for (int down = 1; down * across <= kStripsPerTeam; ++down) {
        const Tile tile = {rows, down, across, teams, has_wgmma};
        const Layout layout(links, tile);
        if (layout.is_legal(device)) ranked.emplace_back(layout.estimate_cycles(sizes, device), tile);
      }
    }
  }
  std::ranges::stable_sort(ranked, {}, &std::pair<double, Tile>::first);
  // Tiles of equal rows take much the same time, so only the best of them is worth a trial.
  std::vector<Tile> tiles;
  for (const auto& [cycles, tile] : ranked) {
    if (tiles.size() < kOffered && std::ranges::count(tiles, tile.rows, &Tile::rows) == 0)
      tiles.push_back(tile);
  }
  return tiles;
}

std::vector<tune::Tactic> tactics_of(std::span<const Tile> tiles) {
  std::vector<tune::Tactic> tactics;
  for (const auto& [rows, down, across, teams, has_wgmma] : tiles)
    tactics.push_back({std::string(has_wgmma ? kWgmmaName : kName),
                       {{"rows", rows}, {"down", down}, {"across", across}, {"teams", teams}}});
  return tactics;
}

std::vector<tune::Tactic> shortlist_chain(const fuse::Problem& chain, const Bindings& sizes,
                                          const DeviceInfo& device) {
  const std::optional<ChainLinks> links = as_chain_links(chain, device);
  if (!links) return {};
  std::vector<Tile> tiles = best_tiles(*links, 1, /*has_wgmma=*/false, sizes, device);
  if (!tiles.empty() && links->channels > kPanel) {
    tiles.push_back(tiles.front());
    tiles.back().teams = 2;
  }
  return tactics_of(tiles);
}

std::vector<tune::Tactic> shortlist_wgmma_chain(const fuse::Problem& chain, const Bindings& sizes,
                                                const DeviceInfo& device) {
  // Fewer weights leave registers enough.
  constexpr std::int64_t kLeastSteps = 8;
  const std::optional<ChainLinks> links = as_chain_links(chain, device);
  if (!links || links->steps() < kLeastSteps) return {};
  return tactics_of(best_tiles(*links, links->channels > kPanel ? 2 : 1, /*has_wgmma=*/true, sizes, device));
}

/// Gives the name of the source's type.
std::string_view describe_first_link(const fuse::Problem& first, const ChainLinks& links,
                                     const Layout& layout, JobWriter& job, Plan& plan) {
  const fuse::View& x = first.inputs[0];
  job.stage().define_program("Handover", handover_program(first), 8);
  job.pointer("x", x);
  job.pointer("weights", first.inputs[1]);
  job.constant("kDepth", links.depth);
  job.constant("kSteps", links.steps());
  for (Dim& guard : narrow_window_guards(first, first.anchor_as<ir::Conv>()->window))
    plan.guards.push_back(std::move(guard));
  if (!links.stem) {
    job.size("pixel_step", links.pixel_step);
    return "PointwiseSource";
  }
  job.type("Input", first.type_of(x));
  job.window("image_window", *links.stem, x);
  job.size("channel_step", x.strides.back());
  job.constant("kImageChannels", first.inputs[1].shape.back().constant());
  job.constant("kImageRows", layout.image_rows());
  job.constant("kImageColumns", layout.image_columns());
  plan.packings.push_back(pack_stem_filters(first, links));
  return "StemSource";
}

/// Gives the name of the filter's type.
std::string_view describe_second_link(const fuse::Problem& second, const ChainLinks& links, JobWriter& job,
                                      Plan& plan) {
  const ir::Window& window = links.window;
  job.stage().define_program("Epilogue", second.epilogue, kWidth);
  job.window(window, links.x);
  job.constant("kWindowRows", window.size[0]);
  job.constant("kWindowColumns", window.size[1]);
  job.constant("kRowStride", window.stride[0]);
  job.constant("kColumnStride", window.stride[1]);
  for (Dim& guard :
       narrow_window_guards(second, links.is_pool ? window : second.anchor_as<ir::Conv>()->window))
    plan.guards.push_back(std::move(guard));
  // Pixel 0 must exist.
  plan.guards.push_back(product(links.x.shape) - 1);
  if (links.is_pool) return "MaxFilter";
  job.pointer("taps", second.inputs[1]);
  plan.packings.push_back(pack_by_tap(second));
  return "DepthwiseFilter";
}

std::optional<Plan> plan_chain(const fuse::Problem& chain, const tune::Tactic& tactic,
                               const DeviceInfo& device) {
  const std::optional<ChainLinks> links = as_chain_links(chain, device);
  if (!links) return std::nullopt;
  const Tile tile = {count_parameter(tactic, "rows", kMostRows),
                     count_parameter(tactic, "down", kStripsPerTeam),
                     count_parameter(tactic, "across", kStripsPerTeam), count_parameter(tactic, "teams", 2),
                     tactic.name == kWgmmaName};
  const Layout layout(*links, tile);
  if (!layout.is_legal(device)) return std::nullopt;

  Plan plan;
  JobWriter job(chain.links[1], IndexWidth::Narrow, tile.has_wgmma ? "wgmma_bands.cuh" : "window_chain.cuh",
                tile.teams * kTeamThreads);
  const std::string_view source = describe_first_link(chain.links[0], *links, layout, job, plan);
  const std::string_view filter = describe_second_link(chain.links[1], *links, job, plan);
  job.type("Element", links->type);
  job.constant("kChannels", links->channels);
  job.constant("kRows", tile.rows);
  job.constant("kDown", tile.down);
  job.constant("kAcross", tile.across);
  job.constant("kPatchRows", layout.patch_rows());
  job.constant("kPatchColumns", layout.patch_columns());
  job.constant("kBandsInFlight", layout.bands_in_flight());
  if (tile.has_wgmma) {
    job.constant("kFilterOffset", layout.filter_offset());
    job.stage().append(
        wgmma_instruction("Instruction", links->type, tile.teams * kPanel, WgmmaOperands::Registers));
  }
  const std::string call =
      kiln::format("WindowChain<Job, {}<Job>, {}, Handover, {}<Job, {}>, Epilogue>(p).run()", source,
                   tile.has_wgmma ? "WgmmaBands<Job, Instruction>" : "MmaBands<Job>", filter, kWidth);
  Stage& stage = plan.stages.emplace_back(
      std::move(job).finish("kiln_window_chain", call, layout.blocks(), layout.resident_blocks(device)));
  stage.shared_bytes = static_cast<int>(layout.shared_bytes());
  return plan;
}

}  // namespace

const Family kWindowChainFamily = {kName, shortlist_chain, plan_chain};
const Family kWgmmaWindowChainFamily = {kWgmmaName, shortlist_wgmma_chain, plan_chain};

}  // namespace kiln::cuda
