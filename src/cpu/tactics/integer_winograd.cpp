// 3x3 convolution of bytes by Winograd's F(2 x 2, 3 x 3). With the weights four times their size, every step
// is in whole numbers, so the sums are exactly those of a direct convolution.

#include "cpu/sliding_window.h"
#include "cpu/tactics/image.h"
#include "cpu/tactics/integer_panels.h"

namespace kiln::cpu {
namespace {

constexpr Index kPoints = 16;

Panels winograd_panels(const fuse::Problem& problem, const simd::Kernels& simd) {
  return {problem.inputs[1].shape.front().constant(), simd.lanes, simd.integers.max_panel_vectors};
}

/// Packs the transformed weights as one matrix [points * channels / 2, outputs] of pairs.
class IntegerWinogradPacker final : public Packer {
 public:
  IntegerWinogradPacker(const fuse::Problem& problem, const simd::Kernels& simd)
      : channels_(problem.inputs[1].shape.back().constant()), panels_(winograd_panels(problem, simd)) {}

  Index packed_size() const override { return kPoints * channels_ / 2 * panels_.padded_columns(); }
  Index task_count() const override { return panels_.size(); }

  void pack(const void* weights, float* packed, Index task) const override {
    const Range outputs = panels_[task];
    const Index width = panels_.width_of(outputs);
    auto* const panel = reinterpret_cast<std::uint32_t*>(packed) + outputs.begin * kPoints * channels_ / 2;
    std::fill_n(panel, kPoints * channels_ / 2 * width, 0);
    for (Index channel = 0; channel < channels_; ++channel) {
      for (Index column = 0; column < outputs.size(); ++column) {
        const std::int8_t* const filter =
            static_cast<const std::int8_t*>(weights) + (outputs.begin + column) * 9 * channels_ + channel;
        const auto line = [&](Index y) {
          return transformed(filter[3 * y * channels_], filter[(3 * y + 1) * channels_],
                             filter[(3 * y + 2) * channels_]);
        };
        const std::array lines = {line(0), line(1), line(2)};
        for (Index point = 0; point < kPoints; ++point) {
          const int weight =
              transformed(lines[0][point % 4], lines[1][point % 4], lines[2][point % 4])[point / 4];
          panel[(point * channels_ + channel) / 2 * width + column] |=
              std::uint32_t{static_cast<std::uint16_t>(weight)} << (channel % 2 * 16);
        }
      }
    }
  }

 private:
  static std::array<int, 4> transformed(int a, int b, int c) { return {2 * a, a + b + c, a - b + c, 2 * c}; }

  Index channels_;
  Panels panels_;
};

/// A task takes some whole lines of tiles, whose pixels are therefore neighbouring rows of the result.
class IntegerWinogradPass final : public Pass {
 public:
  IntegerWinogradPass(Plan& plan, const Request& request, Image image)
      : simd_(plan.simd()),
        image_(std::move(image)),
        is_signed_(has_signed_rows(plan.problem())),
        words_(image_.channels() / 2),
        window_(plan.problem().anchor_as<ir::Conv>()->window, image_.view.shape),
        down_(window_.axes()[0]),
        across_(window_.axes()[1]),
        tiles_down_(ceil_div(down_.output, 2)),
        tiles_across_(ceil_div(across_.output, 2)),
        panels_(winograd_panels(plan.problem(), simd_)),
        weights_(request.packed_operand),
        partition_(partition(plan, request.tactic)),
        strips_(plan, panels_.of_groups(1, kPoints * words_), partition_.max_rows() * 2 * across_.output),
        tile_stride_(words_ % 256 == 0 ? skewed_words(words_) : words_),
        input_stride_(skewed_words(partition_.max_rows() * tiles_across_ * tile_stride_)),
        product_stride_(skewed_words(partition_.max_rows() * tiles_across_ * panels_.widest())),
        inputs_(plan.reserve<std::uint32_t>(kPoints * input_stride_)),
        products_(plan.reserve<std::int32_t>(kPoints * product_stride_)),
        table_(plan.reserve<const std::uint8_t*>(partition_.max_rows() * tiles_across_)),
        zeros_(image_.channels()) {}

  Index task_count() const override { return partition_.size(); }

  void run(const Frame& frame, Index index) const override {
    const Partition::Task task = partition_[index];
    const Range lines = task.rows;
    const Index tiles = lines.size() * tiles_across_;
    for (Index tile = 0; tile < tiles; ++tile)
      frame[table_][tile] = reinterpret_cast<const std::uint8_t*>(frame[inputs_] + tile * tile_stride_);
    for (Index line = lines.begin; line < lines.end; ++line)
      transform_inputs(frame, line, frame[inputs_] + (line - lines.begin) * tiles_across_ * tile_stride_);
    strips_.run(frame, {first_row(lines.begin), first_row(lines.end)}, task.panels,
                [&](Index number, std::int32_t* sums) {
                  multiply(frame, tiles, strips_[number]);
                  transform_outputs(frame, lines, strips_[number].width, sums);
                });
  }

 private:
  Partition partition(const Plan& plan, const tune::Tactic& tactic) const {
    const Index lines = image_.view.shape.front().constant() * tiles_down_;
    const Index threads = plan.target().threads;
    const Index tasks = plan.tasks_for(
        product_cycles(simd_, lines * tiles_across_, panels_.padded_columns(), kPoints * words_));
    return {1,
            lines,
            panels_.size(),
            {.max_rows = std::max<Index>(tactic.get("tiles") / tiles_across_, 1),
             .max_panels = panels_.size(),
             .by_columns = tactic.get("by_columns") != 0,
             .tasks = std::min(tasks, threads),
             .threads = threads}};
  }

  Index first_row(Index line) const {
    return (line / tiles_down_ * down_.output + line % tiles_down_ * 2) * across_.output;
  }

  void transform_inputs(const Frame& frame, Index line, std::uint32_t* first_point) const {
    const auto* const image = frame.first_of<std::uint8_t>(image_.view) +
                              line / tiles_down_ * down_.input * across_.input * image_.pixel_stride;
    for (Index tile = 0; tile < tiles_across_; ++tile, first_point += tile_stride_) {
      std::array<const std::uint8_t*, kPoints> pixels;
      for (Index point = 0; point < kPoints; ++point) {
        const Index y = down_.start(line % tiles_down_ * 2) + point / 4;
        const Index x = across_.start(2 * tile) + point % 4;
        const bool is_inside = y >= 0 && y < down_.input && x >= 0 && x < across_.input;
        pixels[point] = is_inside ? image + (y * across_.input + x) * image_.pixel_stride : zeros_.data();
      }
      simd_.integer_winograd.input(pixels.data(), is_signed_, 2 * words_,
                                   reinterpret_cast<std::int16_t*>(first_point), 2 * input_stride_);
    }
  }

  void multiply(const Frame& frame, Index tiles, const Panel& panel) const {
    for (Index point = 0; point < kPoints; ++point) {
      const std::uint32_t* const b =
          frame.operand<std::uint32_t>(weights_) + panel.weights_offset + point * words_ * panel.width;
      simd_.integers.gemm({.a = frame[table_],
                           .a_offset = point * input_stride_ * kWordBytes,
                           .words = words_,
                           .b = b,
                           .rows = tiles,
                           .columns = panel.width,
                           .sums = frame[products_] + point * product_stride_,
                           .sums_stride = panel.width,
                           .upcoming = b + words_ * panel.width});
    }
  }

  void transform_outputs(const Frame& frame, Range lines, Index width, std::int32_t* sums) const {
    std::array<std::int32_t, simd::kMaxTileColumns> beyond_edge;
    const Index stride = strips_.stride();
    const std::int32_t* products = frame[products_];
    for (Index line = lines.begin; line < lines.end; ++line) {
      const bool has_lower = line % tiles_down_ * 2 + 1 < down_.output;
      std::int32_t* upper = sums + (first_row(line) - first_row(lines.begin)) * stride;
      for (Index x = 0; x < across_.output; x += 2, upper += 2 * stride, products += width) {
        const auto pixel = [&](bool exists, Index offset) {
          return exists ? upper + offset * stride : beyond_edge.data();
        };
        const bool has_right = x + 1 < across_.output;
        const std::array pixels = {upper, pixel(has_right, 1), pixel(has_lower, across_.output),
                                   pixel(has_lower && has_right, across_.output + 1)};
        simd_.integer_winograd.output(products, product_stride_, width, pixels.data());
      }
    }
  }

  const simd::Kernels& simd_;
  Image image_;
  bool is_signed_;
  /// Of one point of one tile.
  Index words_;
  SlidingWindow window_;
  SlidingWindow::Axis down_;
  SlidingWindow::Axis across_;
  Index tiles_down_;
  Index tiles_across_;
  Panels panels_;
  int weights_;
  Partition partition_;
  SumStrips strips_;
  Index tile_stride_;
  Index input_stride_;
  Index product_stride_;
  Scratch<std::uint32_t> inputs_;
  Scratch<std::int32_t> products_;
  /// The first point of each tile.
  Scratch<const std::uint8_t*> table_;
  std::vector<std::uint8_t> zeros_;
};

bool accepts_integer_winograd(const fuse::Problem& problem, const Target& target) {
  // With more, four times a sum might not fit an int32.
  constexpr Index kMostChannels = 1792;
  if (!is_of_bytes<ir::Conv>(problem) || !is_winograd_shape(*problem.anchor_as<ir::Conv>())) return false;
  const Dim& channels = problem.inputs[0].shape.back();
  return provably_less_equal(channels, kMostChannels) &&
         channels.is_multiple_of(2 * Index{target.simd->lanes});
}

std::vector<tune::Tactic> propose_integer_winograd(const fuse::Problem& problem, const Target& target) {
  // VNNI saves more than this does, and cannot take its wider numbers.
  if (target.vnni != nullptr || !problem.is_constant(problem.inputs[1])) return {};
  const Extents result = extents_of(fuse::anchor_shape(problem));
  const Index tiles = result[0] * ceil_div(result[1], 2) * ceil_div(result[2], 2);
  std::vector<tune::Tactic> tactics;
  const auto add = [&](Index block, bool by_columns) {
    tactics.push_back({"integer_winograd", {{"tiles", block}, {"by_columns", by_columns}}});
  };
  if (tiles >= 24 * target.threads) add(60, false);
  if (tiles >= 12 && tiles <= 64 * target.threads) add(64, true);
  return tactics;
}

constexpr std::array<Parameter, 2> kParameters = {{{"tiles", 1, 1024}, {"by_columns", 0, 1}}};

}  // namespace

const Family kIntegerWinogradFamily = {
    .name = "integer_winograd",
    .parameters = kParameters,
    .accepts = accepts_integer_winograd,
    .plan =
        [](Plan& plan, const Request& request) {
          plan.add<IntegerWinogradPass>(request,
                                        image_of(plan, plan.problem().type_of(plan.problem().inputs[0])));
        },
    .packer = [](const fuse::Problem& problem, const tune::Tactic&, const Target& target)
        -> std::unique_ptr<Packer> { return std::make_unique<IntegerWinogradPacker>(problem, *target.simd); },
    .propose = propose_integer_winograd,
};

}  // namespace kiln::cpu
