#include "cpu/tactics/row_source.h"

#include "cpu/sliding_window.h"
#include "cpu/tactics/image.h"
#include "cpu/tactics/panels.h"

namespace kiln::cpu {
namespace {

template <class T>
class MatrixRows final : public RowSource<T> {
 public:
  explicit MatrixRows(const fuse::Problem& problem) : a_(problem.inputs[0]) {
    const Matrices matrices(problem);
    const Extents result = extents_of(fuse::anchor_shape(problem));
    const Extents strides = extents_of(a_.strides);
    // Batches that share one matrix and have evenly spaced rows are a single, taller product.
    const std::size_t row_axes = result.size() - 1;
    const auto merged =
        fuse::merged_stride(std::span(a_.shape).first(row_axes), std::span(a_.strides).first(row_axes));
    const bool is_single =
        merged && element_count(matrices.batch_shape) == 1 &&
        count_of(std::span(a_.shape).first(row_axes)) * result.back() == element_count(result);
    if (!is_single) {
      batch_shape_.assign(result.begin(), result.end() - 2);
      batch_strides_.assign(strides.begin(), strides.end() - 2);
      matrix_strides_.resize(batch_shape_.size());
      Index step = 1;
      for (std::size_t axis = matrices.batch_shape.size(); axis-- > 0; step *= matrices.batch_shape[axis]) {
        if (matrices.batch_shape[axis] > 1) matrix_strides_[axis] = step;
      }
    }
    row_stride_ = is_single ? merged->constant() : strides.end()[-2];
    const Index batches = element_count(batch_shape_);
    dimensions_ = {.batches = batches,
                   .rows = element_count(result) / batches / matrices.columns,
                   .columns = matrices.columns,
                   .depth = matrices.depth};
  }

  Dimensions dimensions() const override { return dimensions_; }

  void find_rows(const Frame& frame, Index batch, Range rows, const T** table) const override {
    const T* const a = frame.first_of<T>(a_) + offset_of(batch, batch_shape_, batch_strides_);
    for (Index row = rows.begin; row < rows.end; ++row) *table++ = a + row * row_stride_;
  }

  Index matrix_of(Index batch) const override { return offset_of(batch, batch_shape_, matrix_strides_); }

 private:
  fuse::View a_;
  Dimensions dimensions_;
  Index row_stride_ = 0;
  Extents batch_shape_;
  Extents batch_strides_;
  Extents matrix_strides_;
};

template <class T>
class PatchRows final : public RowSource<T> {
 public:
  /// Each tap reads `depth` channels for each group, which may run on into the pixels that follow.
  PatchRows(Plan& plan, Image image, const ir::Window& window, Index groups, Index depth)
      : image_(std::move(image)),
        window_(window, image_.view.shape),
        dimensions_{.groups = groups,
                    .rows = window_.output_pixels(),
                    .columns = plan.problem().inputs[1].shape.front().constant() / groups,
                    .taps = window_.tap_count(),
                    .depth = depth},
        zeros_(groups * depth),
        taps_(plan.reserve<simd::Tap>(window_.tap_count())) {}

  Dimensions dimensions() const override { return dimensions_; }

  void find_rows(const Frame& frame, Index /*batch*/, Range rows, const T** table) const override {
    const T* const x = frame.first_of<T>(image_.view);
    simd::Tap* const taps = frame[taps_];
    const Index step = window_.step() * image_.pixel_stride;
    for (Index row = rows.begin; row < rows.end;) {
      const SlidingWindow::Run run = window_.first_run({row, rows.end}, taps);
      const simd::Tap* next = taps;
      for (Index tap = 0; tap < dimensions_.taps; ++tap) {
        const bool is_inside = next != taps + run.tap_count && next->index == tap;
        const T* const first = is_inside ? x + next++->pixel * image_.pixel_stride : zeros_.data();
        const T** const entries = table + tap * rows.size() + row - rows.begin;
        for (Index i = 0; i < run.pixels; ++i) entries[i] = first + (is_inside ? i * step : 0);
      }
      row += run.pixels;
    }
  }

  Index matrix_of(Index /*batch*/) const override { return 0; }
  const T* padding() const override { return zeros_.data(); }

 private:
  Image image_;
  SlidingWindow window_;
  Dimensions dimensions_;
  std::vector<T> zeros_;
  Scratch<simd::Tap> taps_;
};

/// The taps along the last axis are neighbours in memory, so they can be one long tap if none is in the
/// padding. With few channels that is worth a padded copy of the image.
template <class T>
std::unique_ptr<RowSource<T>> patch_rows(Plan& plan, const ir::Conv& conv) {
  constexpr Index kFewChannels = 16;
  const fuse::View& x = plan.problem().inputs.front();
  const Index channels = x.shape.back().constant();
  const SlidingWindow::Axis last = SlidingWindow(conv.window, x.shape).axes().back();
  constexpr bool kIsFloat = std::is_same_v<T, float>;
  if (!kIsFloat || conv.groups > 1 || last.dilation > 1 || last.size == 1 || channels >= kFewChannels) {
    return std::make_unique<PatchRows<T>>(
        plan, image_of(plan, kIsFloat ? DataType::Float32 : plan.problem().type_of(x)), conv.window,
        conv.groups, channels / conv.groups);
  }
  ir::Window window = conv.window;
  window.size.back() = 1;
  window.pad_before.back() = 0;
  Image padded = padded_image_of(plan, last.pad, (last.output - 1) * last.stride + last.size);
  return std::make_unique<PatchRows<T>>(plan, std::move(padded), window, 1, last.size * channels);
}

}  // namespace

template <class T>
std::unique_ptr<RowSource<T>> row_source_of(Plan& plan) {
  const auto* conv = plan.problem().anchor_as<ir::Conv>();
  return conv != nullptr ? patch_rows<T>(plan, *conv) : std::make_unique<MatrixRows<T>>(plan.problem());
}

template std::unique_ptr<RowSource<float>> row_source_of(Plan&);
template std::unique_ptr<RowSource<std::uint8_t>> row_source_of(Plan&);

}  // namespace kiln::cpu
