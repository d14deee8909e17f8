// 3x3 convolution by Winograd's minimal filtering. A tile of size x size outputs takes (size + 2)^2 products
// for each pair of channels instead of 9 size^2, at the price of larger weights and a little more rounding.

#include "cpu/epilogue.h"
#include "cpu/sliding_window.h"
#include "cpu/tactics/image.h"
#include "cpu/tactics/panels.h"

namespace kiln::cpu {
namespace {

constexpr Index kMaxSide = 6;

Index tile_size_of(const tune::Tactic& tactic) { return tactic.get("large") != 0 ? 4 : 2; }

/// Evaluates a 3-tap filter at the points of simd/winograd.h, scaled to suit the transforms there.
std::array<double, kMaxSide> transform_filter(Index size, double a, double b, double c) {
  if (size == 2) return {a, (a + b + c) / 2, (a - b + c) / 2, c};
  constexpr double kNear = simd::kWinogradNear;
  constexpr double kFar = simd::kWinogradFar;
  const auto at = [&](double point, double other) {
    return (a + (b + c * point) * point) * (1 / (2 * point * point * (point * point - other * other)));
  };
  return {a * (1 / (kNear * kNear * kFar * kFar)),
          at(kNear, kFar),
          at(-kNear, kFar),
          at(kFar, kNear),
          at(-kFar, kNear),
          c};
}

/// Packs the transformed weights as one matrix [points * channels, outputs].
class WinogradPacker final : public Packer {
 public:
  WinogradPacker(const fuse::Problem& problem, Index size, const simd::Kernels& simd)
      : size_(size),
        side_(size + 2),
        channels_(problem.inputs[1].shape.back().constant()),
        panels_(problem.inputs[1].shape.front().constant(), simd) {}

  Index packed_size() const override { return side_ * side_ * channels_ * panels_.padded_columns(); }
  Index task_count() const override { return panels_.size(); }

  void pack(const void* elements, float* packed, Index task) const override {
    const auto* const weights = static_cast<const float*>(elements);
    const Range outputs = panels_[task];
    const Index width = panels_.width_of(outputs);
    float* const panel = packed + outputs.begin * side_ * side_ * channels_;
    for (Index channel = 0; channel < channels_; ++channel) {
      Points points = {};
      for (Index column = 0; column < outputs.size(); ++column) {
        transform(weights + (outputs.begin + column) * 9 * channels_ + channel, points, column);
      }
      for (Index point = 0; point < side_ * side_; ++point) {
        std::copy_n(points[point].begin(), width, panel + (point * channels_ + channel) * width);
      }
    }
  }

 private:
  using Points = std::array<std::array<float, simd::kMaxTileColumns>, kMaxSide * kMaxSide>;

  void transform(const float* filter, Points& points, Index column) const {
    std::array<std::array<double, kMaxSide>, 3> lines;
    for (Index y = 0; y < 3; ++y) {
      const float* const line = filter + y * 3 * channels_;
      lines[y] = transform_filter(size_, line[0], line[channels_], line[2 * channels_]);
    }
    for (Index x = 0; x < side_; ++x) {
      const auto down = transform_filter(size_, lines[0][x], lines[1][x], lines[2][x]);
      for (Index y = 0; y < side_; ++y) points[y * side_ + x][column] = static_cast<float>(down[y]);
    }
  }

  Index size_;
  Index side_;
  Index channels_;
  Panels panels_;
};

/// A task takes a block of tiles through all three stages, so that what lies between them stays in the cache.
class WinogradPass final : public Pass {
 public:
  WinogradPass(Plan& plan, const Request& request, Image image)
      : simd_(plan.simd()),
        size_(tile_size_of(request.tactic)),
        side_(size_ + 2),
        transforms_(size_ == 4 ? simd_.winograd4 : simd_.winograd2),
        image_(std::move(image)),
        channels_(image_.channels()),
        padded_channels_(round_up(channels_, simd_.lanes)),
        panels_(plan.problem().inputs[1].shape.front().constant(), simd_),
        weights_(request.packed_operand),
        epilogue_(plan),
        zeros_(channels_) {
    const SlidingWindow window(plan.problem().anchor_as<ir::Conv>()->window, image_.view.shape);
    down_ = window.axes()[0];
    across_ = window.axes()[1];
    tiles_down_ = ceil_div(down_.output, size_);
    tiles_across_ = ceil_div(across_.output, size_);
    const Index tiles = image_.view.shape.front().constant() * tiles_down_ * tiles_across_;
    // Each task transforms its own input, so dividing the panels repeats work: one task for each thread will
    // do.
    const Index threads = plan.target().threads;
    const Index tasks =
        plan.tasks_for(product_cycles(simd_, tiles, panels_.padded_columns(), points() * channels_));
    partition_ = Partition(1, tiles, panels_.size(),
                           {.max_rows = request.tactic.get("tiles"),
                            .max_panels = panels_.size(),
                            .by_columns = request.tactic.get("by_columns") != 0,
                            .tasks = std::min(tasks, threads),
                            .threads = threads});

    input_stride_ = skewed_words(partition_.max_rows() * padded_channels_);
    product_stride_ = skewed_words(partition_.max_rows() * panels_.widest());
    inputs_ = plan.reserve<float>(points() * input_stride_);
    products_ = plan.reserve<float>(points() * product_stride_);
    table_ = plan.reserve<const float*>(partition_.max_rows());
    buffer_ = epilogue_.reserve_buffer(plan, size_ * across_.output * panels_.widest());
  }

  Index task_count() const override { return partition_.size(); }

  void run(const Frame& frame, Index index) const override {
    const Partition::Task task = partition_[index];
    for (Index tile = task.rows.begin; tile < task.rows.end; ++tile) {
      float* const first_point = frame[inputs_] + (tile - task.rows.begin) * padded_channels_;
      frame[table_][tile - task.rows.begin] = first_point;
      transform_input(frame, tile, first_point);
    }
    for (Index panel = task.panels.begin; panel < task.panels.end; ++panel) {
      multiply(frame, task.rows.size(), panels_[panel]);
      transform_outputs(frame, task.rows, panels_[panel]);
    }
  }

 private:
  /// The first output pixel of a tile.
  struct Corner {
    Index image = 0;
    Index y = 0;
    Index x = 0;
  };

  Index points() const { return side_ * side_; }

  Corner corner_of(Index tile) const {
    const Index line = tile / tiles_across_;
    return {line / tiles_down_, line % tiles_down_ * size_, tile % tiles_across_ * size_};
  }

  void transform_input(const Frame& frame, Index tile, float* first_point) const {
    const Corner corner = corner_of(tile);
    const float* const input = frame.first_of<float>(image_.view);
    std::array<const float*, kMaxSide * kMaxSide> pixels;
    auto pixel = pixels.begin();
    for (Index y = down_.start(corner.y); y < down_.start(corner.y) + side_; ++y) {
      const Index line = (corner.image * down_.input + y) * across_.input;
      for (Index x = across_.start(corner.x); x < across_.start(corner.x) + side_; ++x) {
        const bool is_inside = y >= 0 && y < down_.input && x >= 0 && x < across_.input;
        *pixel++ = is_inside ? input + (line + x) * image_.pixel_stride : zeros_.data();
      }
    }
    transforms_.input(pixels.data(), channels_, first_point, input_stride_);
  }

  void multiply(const Frame& frame, Index tiles, Range columns) const {
    const Index width = panels_.width_of(columns);
    simd::Gemm gemm = {.a = frame[table_],
                       .depth = channels_,
                       .b = frame.operand<float>(weights_) + columns.begin * points() * channels_,
                       .rows = tiles,
                       .columns = width,
                       .upcoming_size = channels_ * width,
                       .to = {frame[products_], width}};
    for (Index point = 0; point < points(); ++point) {
      gemm.upcoming = gemm.b + gemm.upcoming_size;
      simd_.gemm(gemm);
      gemm.a_offset += input_stride_;
      gemm.b = gemm.upcoming;
      gemm.to.data += product_stride_;
    }
  }

  /// Goes through the tiles in strips of neighbours, each of whose lines is one tile for the epilogue.
  void transform_outputs(const Frame& frame, Range tiles, Range columns) const {
    const Index width = panels_.width_of(columns);
    const Index line = across_.output;
    const float* products = frame[products_];
    for (Index tile = tiles.begin; tile < tiles.end;) {
      const Corner corner = corner_of(tile);
      const Index height = std::min(size_, down_.output - corner.y);
      const Index pixels = std::min((tiles.end - tile) * size_, line - corner.x);
      const Index first_row = (corner.image * down_.output + corner.y) * line + corner.x;
      const auto destination = [&](const Tile& part) {
        return epilogue_.begin(frame, part, frame[buffer_] + (part.row - first_row) * width, width);
      };
      for (Index x = 0; x < pixels; x += size_, ++tile, products += width) {
        transforms_.output(products, product_stride_, columns.size(), height, std::min(size_, pixels - x),
                           line, destination({first_row + x, 1, columns.begin, columns.size()}));
      }
      for (Index y = 0; y < height && !epilogue_.is_direct(); ++y) {
        const Tile part = {first_row + y * line, pixels, columns.begin, columns.size()};
        epilogue_.end(frame, part, destination(part));
      }
    }
  }

  const simd::Kernels& simd_;
  Index size_;
  Index side_;
  simd::WinogradTransforms transforms_;
  Image image_;
  Index channels_;
  Index padded_channels_;
  Panels panels_;
  int weights_;
  Epilogue epilogue_;
  std::vector<float> zeros_;
  SlidingWindow::Axis down_;
  SlidingWindow::Axis across_;
  Index tiles_down_ = 0;
  Index tiles_across_ = 0;
  Partition partition_;
  Index input_stride_ = 0;
  Index product_stride_ = 0;
  Scratch<float> inputs_;
  Scratch<float> products_;
  Scratch<const float*> table_;
  Scratch<float> buffer_;
};

bool accepts_winograd(const fuse::Problem& problem, const Target& /*target*/) {
  return is_float32<ir::Conv>(problem) && is_winograd_shape(*problem.anchor_as<ir::Conv>());
}

std::vector<tune::Tactic> propose_winograd(const fuse::Problem& problem, const Target& target) {
  // With fewer channels the transforms cost more than they save, and with fewer tiles the larger weights do.
  constexpr Index kFewChannels = 16;
  constexpr Index kFewTiles = 12;
  const Extents result = extents_of(fuse::anchor_shape(problem));
  const Index channels = problem.inputs[0].shape.back().constant();
  if (!problem.is_constant(problem.inputs[1]) || std::min(channels, result[3]) < kFewChannels) return {};

  std::vector<tune::Tactic> tactics;
  for (const Index size : {4, 2}) {
    const Index tiles = result[0] * ceil_div(result[1], size) * ceil_div(result[2], size);
    if (tiles < kFewTiles) continue;
    const auto add = [&](Index block, bool by_columns) {
      tactics.push_back({"winograd", {{"large", size == 4}, {"tiles", block}, {"by_columns", by_columns}}});
    };
    if (size == 2 && tiles > 400) continue;
    if (tiles >= 24 * target.threads) add(30, false);
    if (tiles <= 64 * target.threads) add(64, true);
  }
  return tactics;
}

std::size_t winograd_growth(const fuse::Problem& problem, const tune::Tactic& tactic) {
  constexpr Index kTaps = 9;
  const Dim weights = product(problem.inputs[1].shape);
  if (!problem.is_constant(problem.inputs[1]) || !weights.is_constant()) return 0;
  const Index side = tile_size_of(tactic) + 2;
  const Index filters = weights.constant() / kTaps;
  return static_cast<std::size_t>(filters * ((side * side) - kTaps)) * sizeof(float);
}

constexpr std::array<Parameter, 3> kParameters = {
    {{"large", 0, 1}, {"tiles", 1, 1024}, {"by_columns", 0, 1}}};

}  // namespace

const Family kWinogradFamily = {
    .name = "winograd",
    .parameters = kParameters,
    .accepts = accepts_winograd,
    .plan = [](Plan& plan, const Request& request) { plan.add<WinogradPass>(request, image_of(plan)); },
    .packer = [](const fuse::Problem& problem, const tune::Tactic& tactic,
                 const Target& target) -> std::unique_ptr<Packer> {
      return std::make_unique<WinogradPacker>(problem, tile_size_of(tactic), *target.simd);
    },
    .propose = propose_winograd,
    .weight_growth = winograd_growth,
};

}  // namespace kiln::cpu
