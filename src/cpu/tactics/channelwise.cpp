// Windows that keep channels apart: pooling, depthwise convolution, and convolution in groups within a
// vector.

#include "cpu/tactics/channelwise.h"

#include "cpu/epilogue.h"
#include "cpu/tactics/image.h"
#include "cpu/tactics/panels.h"

namespace kiln::cpu {
namespace {

class ChannelwisePass : public Pass {
 public:
  ChannelwisePass(Plan& plan, const ir::Window& window, Image image)
      : simd_(plan.simd()),
        window_(window, image.view.shape),
        is_transposed_(plan.problem().anchor_as<ir::ConvTranspose>() != nullptr),
        image_(std::move(image)),
        epilogue_(plan),
        taps_(plan.reserve<simd::Tap>(window_.tap_count())) {
    const Index pixels = window_.output_pixels();
    const Index channels = image_.channels();
    const Index vectors = pixels * ceil_div(channels, simd_.lanes);
    const std::vector<fuse::View>& operands = plan.problem().inputs;
    const Index inputs = operands.size() > 1 ? operands[1].shape.back().constant() : 1;
    const Index tasks = plan.tasks_for(static_cast<double>(vectors * (window_.tap_count() * inputs + 4)));
    pixels_ = Split(pixels, tasks);
    channels_ = Split(channels, ceil_div(tasks, pixels_.size()), simd::kMaxTileColumns);
    const Index width = std::min(channels, channels_.longest());
    block_ = epilogue_.is_direct() ? pixels : round_up(ceil_div(2 * Interpreter::kBlockSize, width), 4);
    buffer_ = epilogue_.reserve_buffer(plan, block_ * width);
  }

  Index task_count() const final { return pixels_.size() * channels_.size(); }

  void run(const Frame& frame, Index task) const final {
    const Range pixels = pixels_[task / channels_.size()];
    const Range channels = channels_[task % channels_.size()];
    for (Index first = pixels.begin; first < pixels.end; first += block_) {
      run_tile(frame, {first, std::min(block_, pixels.end - first), channels.begin, channels.size()});
    }
  }

 protected:
  /// `corner` is the run's first pixel and channel.
  virtual void fold(const Frame& frame, const simd::WindowRun& run, const Tile& corner) const = 0;

  const simd::Kernels& simd_;
  SlidingWindow window_;

 private:
  SlidingWindow::Run first_run(Range pixels, simd::Tap* taps) const {
    if (is_transposed_) return {1, window_.transposed_taps(pixels.begin, window_.axes().size(), taps)};
    return window_.first_run(pixels, taps);
  }

  void run_tile(const Frame& frame, const Tile& tile) const {
    const simd::Destination to = epilogue_.begin(frame, tile, frame[buffer_], tile.columns);
    simd::WindowRun run = {.input = frame.first_of<float>(image_.view) + tile.column,
                           .pixel_stride = image_.pixel_stride,
                           .step = window_.step(),
                           .taps = frame[taps_],
                           .channels = tile.columns,
                           .to = to};
    for (Tile corner = tile; corner.row < tile.row + tile.rows; corner.row += run.pixels) {
      const SlidingWindow::Run found = first_run({corner.row, tile.row + tile.rows}, frame[taps_]);
      run.pixels = found.pixels;
      run.tap_count = found.tap_count;
      fold(frame, run, corner);
      run.to.data += run.pixels * to.stride;
      if (to.residual != nullptr) run.to.residual += run.pixels * to.residual_stride;
    }
    epilogue_.end(frame, tile, to);
  }

  bool is_transposed_;
  Image image_;
  Epilogue epilogue_;
  Scratch<simd::Tap> taps_;
  Split pixels_;
  Split channels_;
  /// The pixels that go to the epilogue together.
  Index block_ = 0;
  Scratch<float> buffer_;
};

/// Packs weights [channels, window, group size] as simd::ChannelWeights.
class ChannelPacker final : public Packer {
 public:
  ChannelPacker(const Shape& weights, const simd::Kernels& simd)
      : channels_(weights.front().constant()),
        stride_(round_up(channels_, simd.lanes)),
        group_size_(weights.back().constant()),
        depth_(count_of(std::span(weights).subspan(1))) {}

  Index packed_size() const override { return depth_ * stride_; }
  Index task_count() const override { return depth_; }
  void pack(const void* elements, float* packed, Index row) const override {
    const auto* const weights = static_cast<const float*>(elements);
    const Index shift = row % group_size_;
    const float* const tap = weights + row - shift;
    for (Index c = 0; c < stride_; ++c)
      packed[row * stride_ + c] = c < channels_ ? tap[(c ^ shift) * depth_ + (c & (group_size_ - 1))] : 0;
  }

 private:
  Index channels_;
  Index stride_;
  Index group_size_;
  Index depth_;
};

class ChannelConvPass final : public ChannelwisePass {
 public:
  ChannelConvPass(Plan& plan, const ir::Window& window, const Image& image, PackedChannels weights)
      : ChannelwisePass(plan, window, image), weights_(weights) {}

 private:
  void fold(const Frame& frame, const simd::WindowRun& run, const Tile& corner) const override {
    simd_.channel_conv(run, weights_.from(frame, corner.column));
  }

  PackedChannels weights_;
};

/// The window over whole lines: each line of the input and of the output counts as one pixel.
SlidingWindow window_of_lines(ir::Window window, Shape x) {
  window.size.back() = 1;
  window.pad_before.back() = 0;
  window.output.back() = 1;
  x.end()[-2] = 1;
  return {window, x};
}

/// Depthwise convolution with a kernel that shares each input among the outputs along a line.
class DepthwiseLinePass final : public Pass {
  static constexpr Index kMaxPixels = 112;

 public:
  DepthwiseLinePass(Plan& plan, const ir::Window& window, Image image, PackedChannels weights,
                    simd::DepthwiseLineFunction convolve)
      : convolve_(convolve),
        lines_(window_of_lines(window, image.view.shape)),
        along_(SlidingWindow(window, image.view.shape).axes().back()),
        image_(std::move(image)),
        weights_(weights),
        epilogue_(plan),
        stretches_(along_.output, ceil_div(along_.output, kMaxPixels)),
        taps_(plan.reserve<simd::Tap>(lines_.tap_count())),
        buffer_(epilogue_.reserve_buffer(plan, stretches_.longest() * image_.channels())) {
    const Index vectors =
        lines_.output_pixels() * along_.output * ceil_div(image_.channels(), plan.simd().lanes);
    parts_ = Split(lines_.output_pixels() * stretches_.size(),
                   plan.tasks_for(static_cast<double>(vectors * (lines_.tap_count() * along_.size + 8)) / 2));
  }

  Index task_count() const override { return parts_.size(); }

  void run(const Frame& frame, Index task) const override {
    const Range part = parts_[task];
    for (Index stretch = part.begin; stretch < part.end; ++stretch) {
      const Index line = stretch / stretches_.size();
      const Range pixels = stretches_[stretch % stretches_.size()];
      const Tile tile = {line * along_.output + pixels.begin, pixels.size(), 0, image_.channels()};
      const simd::Destination to = epilogue_.begin(frame, tile, frame[buffer_], tile.columns);
      convolve_({.input = frame.first_of<float>(image_.view),
                 .pixel_stride = image_.pixel_stride,
                 .input_width = along_.input,
                 .lines = frame[taps_],
                 .line_count = lines_.first_run({line, line + 1}, frame[taps_]).tap_count,
                 .start = along_.start(pixels.begin),
                 .pixels = tile.rows,
                 .channels = tile.columns,
                 .weights = weights_.from(frame, 0),
                 .to = to});
      epilogue_.end(frame, tile, to);
    }
  }

 private:
  simd::DepthwiseLineFunction convolve_;
  SlidingWindow lines_;
  SlidingWindow::Axis along_;
  Image image_;
  PackedChannels weights_;
  Epilogue epilogue_;
  /// Of one output line.
  Split stretches_;
  Scratch<simd::Tap> taps_;
  Scratch<float> buffer_;
  /// Of the stretches of all lines.
  Split parts_;
};

class PoolPass final : public ChannelwisePass {
 public:
  PoolPass(Plan& plan, const ir::Pool& pool, const Image& image)
      : ChannelwisePass(plan, pool.window, image), kind_(pool.kind), pad_after_(extents_of(pool.pad_after)) {}

 private:
  void fold(const Frame& /*frame*/, const simd::WindowRun& run, const Tile& corner) const override {
    switch (kind_) {
      case ir::Pooling::Max: return simd_.max_pool(run);
      case ir::Pooling::Sum: return simd_.sum_pool(run, 1);
      case ir::Pooling::Average: return simd_.sum_pool(run, static_cast<float>(run.tap_count));
      case ir::Pooling::PaddedAverage:
        return simd_.sum_pool(run, static_cast<float>(window_.padded_tap_count(corner.row, pad_after_)));
    }
  }

  ir::Pooling kind_;
  Extents pad_after_;
};

bool has_groups_within_vectors(const fuse::Problem& problem, const Target& target) {
  if (!is_float32<ir::Conv>(problem) && !is_float32<ir::ConvTranspose>(problem)) return false;
  const Index groups = groups_of(problem);
  const Shape& weights = problem.inputs[1].shape;
  const Index size = weights.back().is_constant() ? weights.back().constant() : 0;
  return groups > 1 && size > 0 && target.simd->lanes % size == 0 && weights.front() == groups * size;
}

void plan_channel_conv(Plan& plan, const Request& request) {
  const Image image = image_of(plan);
  const PackedChannels weights(plan, request.packed_operand);
  if (const auto* transposed = plan.problem().anchor_as<ir::ConvTranspose>()) {
    return plan.add<ChannelConvPass>(transposed->window, image, weights);
  }
  const ir::Window& window = plan.problem().anchor_as<ir::Conv>()->window;
  if (const simd::DepthwiseLineFunction by_lines = line_kernel_of(plan.problem(), plan.simd())) {
    plan.add<DepthwiseLinePass>(window, image, weights, by_lines);
  } else {
    plan.add<ChannelConvPass>(window, image, weights);
  }
}

}  // namespace

simd::DepthwiseLineFunction line_kernel_of(const fuse::Problem& problem, const simd::Kernels& simd) {
  const auto* conv = problem.anchor_as<ir::Conv>();
  if (conv == nullptr) return nullptr;
  const SlidingWindow::Axis along = SlidingWindow(conv->window, problem.inputs[0].shape).axes().back();
  const Index overhang = std::max(along.pad, along.start(along.output - 1) + along.size - along.input);
  const Index channels = problem.inputs[0].shape.back().constant();
  const bool suits = conv->groups == channels && problem.inputs[1].shape.front() == channels &&
                     channels >= simd.lanes && along.dilation == 1 && overhang <= along.size / 2 &&
                     along.output >= simd::DepthwiseLine::kMinPixels;
  return suits ? simd.depthwise_line(along.size, along.stride) : nullptr;
}

const Family kDepthwiseFamily = {
    .name = "depthwise",
    .accepts = has_groups_within_vectors,
    .plan = plan_channel_conv,
    .packer = [](const fuse::Problem& problem, const tune::Tactic&,
                 const Target& target) -> std::unique_ptr<Packer> {
      return std::make_unique<ChannelPacker>(problem.inputs[1].shape, *target.simd);
    },
};

const Family kPoolFamily = {
    .name = "pool",
    .accepts = [](const fuse::Problem& problem, const Target&) { return is_float32<ir::Pool>(problem); },
    .plan = [](Plan& plan,
               const Request&) { plan.add<PoolPass>(*plan.problem().anchor_as<ir::Pool>(), image_of(plan)); },
};

}  // namespace kiln::cpu
