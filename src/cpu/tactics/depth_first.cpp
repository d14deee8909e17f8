// A depthwise convolution together with the product that feeds it, the pointwise one that reads it, or both.
// A task takes a few lines at a time through all of them, so the wide tensors in between never leave its
// core.

#include <cstring>

#include "cpu/epilogue.h"
#include "cpu/kernel.h"
#include "cpu/tactics/channelwise.h"
#include "cpu/tactics/image.h"
#include "cpu/tactics/panels.h"
#include "cpu/tactics/row_source.h"
#include "fuse/chain.h"

namespace kiln::cpu {
namespace {

using Ending = Epilogue::Ending;

/// Whether each row of the result is a row or a patch of the input times one matrix.
bool is_one_product(const fuse::Problem& link) {
  if (is_float32<ir::Conv>(link)) return link.anchor_as<ir::Conv>()->groups == 1;
  return is_float32<ir::MatMul>(link) && link.inputs[1].rank() == 2;
}

bool is_pointwise_product(const fuse::Problem& link) {
  const auto* conv = link.anchor_as<ir::Conv>();
  return is_one_product(link) && (conv == nullptr || conv->window.is_pointwise(link.inputs[0].shape));
}

/// Whether the pixels that one link makes are those that the next reads.
bool hands_over_pixels(const fuse::Problem& link, const fuse::Problem& next) {
  const fuse::View& x = next.inputs.front();
  return next.operands[x.operand].role == fuse::Operand::Role::Internal &&
         next.type_of(x) == DataType::Float32 && x.shape.back() == link.epilogue.space.back() &&
         product(x.shape) == product(link.epilogue.space) &&
         fuse::hands_over_in_order(link, next, x, x.shape);
}

/// The position of the depthwise link, if the chain has the form of this file.
std::optional<std::size_t> filter_of(const fuse::Problem& chain, const Target& target) {
  const std::vector<fuse::Problem>& links = chain.links;
  if (links.empty()) return std::nullopt;
  const std::size_t filter = is_one_product(links.front()) ? 1 : 0;
  const fuse::Problem& link = links[filter];
  if (links.size() > filter + 2 || !is_float32<ir::Conv>(link) || !kDepthwiseFamily.accepts(link, target) ||
      link.inputs[0].rank() != 4)
    return std::nullopt;
  if (filter > 0 && !hands_over_pixels(links.front(), link)) return std::nullopt;
  if (filter + 1 < links.size() &&
      !(is_pointwise_product(links.back()) && hands_over_pixels(link, links.back())))
    return std::nullopt;
  return filter;
}

/// Whether the sizes at hand suit as well. Each line of the result must see some of the image.
bool has_lines(const fuse::Problem& filter, const simd::Kernels& simd) {
  if (is_empty(filter) || count_of(filter.inputs[0].shape) == 0 || line_kernel_of(filter, simd) == nullptr)
    return false;
  const SlidingWindow::Axis down =
      SlidingWindow(filter.anchor_as<ir::Conv>()->window, filter.inputs[0].shape).axes().front();
  return down.dilation == 1 && down.taps_inside(0).size() > 0 && down.taps_inside(down.output - 1).size() > 0;
}

/// The link before or after the filter.
class Product {
 public:
  Product(Plan& plan, const Link& link, const Dimensions& size, Index max_rows, Ending ending)
      : simd_(plan.simd()),
        size_(size),
        panels_(size.columns, simd_),
        weights_(link.packed_operand),
        epilogue_(plan, ending),
        table_(plan.reserve<const float*>(size.taps * max_rows)) {}

  const Panels& panels() const { return panels_; }
  const Epilogue& epilogue() const { return epilogue_; }
  const float** table(const Frame& frame) const { return frame[table_]; }

  /// Multiplies the table's `rows` rows by one panel.
  void multiply(const Frame& frame, Index rows, Index panel, const float* padding,
                const simd::Destination& to) const {
    const std::span<const float> upcoming = weights_of(frame, (panel + 1) % panels_.size());
    simd_.gemm({.a = table(frame),
                .a_tap_stride = rows,
                .padding = padding,
                .taps = size_.taps,
                .depth = size_.depth,
                .b = weights_of(frame, panel).data(),
                .rows = rows,
                .columns = panels_[panel].size(),
                .upcoming = upcoming.data(),
                .upcoming_size = std::ssize(upcoming),
                .to = to});
  }

 private:
  std::span<const float> weights_of(const Frame& frame, Index panel) const {
    const Index depth = size_.taps * size_.depth;
    const float* const first = frame.operand<float>(weights_) + panels_[panel].begin * depth;
    return {first, first + panels_.width_of(panels_[panel]) * depth};
  }

  const simd::Kernels& simd_;
  Dimensions size_;
  Panels panels_;
  int weights_;
  Epilogue epilogue_;
  Scratch<const float*> table_;
};

/// How the filter's output lines, numbered through the batch, and its channels are divided into tasks.
struct Division {
  Split bands;
  Split slices;
};

/// `panels` is the number of parts into which the channels may be divided.
Division divide(Index lines, Index panels, Index tasks, Index threads) {
  // The lines where two bands meet are made for both, so bands are few.
  constexpr Index kTallBand = 32;
  const Index needed = std::min(tasks, threads);
  const Split slices(panels, tasks);
  const Index bands = ceil_div(needed, slices.size());
  const Index more = std::clamp<Index>(lines / bands / kTallBand, 1, ceil_div(tasks, bands * slices.size()));
  return {Split(lines, bands * more), slices};
}

class DepthFirstPass final : public Pass {
 public:
  DepthFirstPass(Plan& plan, const Request& request, std::size_t filter_position) {
    const Link& filter = request.links[filter_position];
    const bool has_reader = &filter != &request.links.back();
    const Shape& x = filter.problem.inputs[0].shape;
    const SlidingWindow window(filter.problem.anchor_as<ir::Conv>()->window, x);
    down_ = window.axes().front();
    across_ = window.axes().back();
    channels_ = x.back().constant();
    group_lines_ = std::min(ceil_div(request.tactic.get("pixels"), across_.output), down_.output);
    const Index group_pixels = group_lines_ * across_.output;
    const Index lines = x.front().constant() * down_.output;

    double cycles = product_cycles(plan.simd(), window.output_pixels(), channels_, window.tap_count());
    if (filter_position > 0) cycles += add_feeder(plan, request.links.front(), group_lines_ < down_.output);
    plan.enter(filter.problem);
    if (!feeder_) image_ = image_of(plan);
    convolve_ = line_kernel_of(filter.problem, plan.simd());
    weights_.emplace(plan, filter.packed_operand);
    epilogue_.emplace(plan, has_reader ? Ending::InBuffer : Ending::Stored);
    taps_ = plan.reserve<simd::Tap>(down_.size);
    filtered_ =
        epilogue_->reserve_buffer(plan, group_pixels * (has_reader ? channels_ : feeder_->panels().widest()));
    if (has_reader) {
      plan.drop(fuse::handover_of(filter.problem).operand);
      cycles += add_reader(plan, request.links.back(), group_pixels);
    }

    is_sliced_ = !has_reader && request.tactic.get("by_columns") != 0;
    division_ = divide(lines, is_sliced_ ? feeder_->panels().size() : 1, plan.tasks_for(cycles),
                       plan.target().threads);
  }

  Index task_count() const override { return division_.bands.size() * division_.slices.size(); }

  void run(const Frame& frame, Index task) const override {
    const Range band = division_.bands[task / division_.slices.size()];
    const Range panels = is_sliced_ ? division_.slices[task % division_.slices.size()]
                                    : Range{0, feeder_ ? feeder_->panels().size() : 0};
    for (Index first = band.begin; first < band.end;) {
      const Index top = first % down_.output;
      const Index count = std::min(band.end - first, down_.output - top);
      const Split groups(count, ceil_div(count, group_lines_));
      Range held;
      for (Index index = 0; index < groups.size(); ++index) {
        const Group group = {first / down_.output, {top + groups[index].begin, top + groups[index].end}};
        if (feeder_) {
          held = feed_and_filter(frame, group, panels, held);
        } else {
          filter_image(frame, group);
        }
        if (reader_) read_filtered(frame, tile_of(group, {}));
      }
      first += count;
    }
  }

 private:
  /// Output lines of one image that go through the links together.
  struct Group {
    Index image = 0;
    Range lines;
  };

  /// These two give the link's cycles.
  double add_feeder(Plan& plan, const Link& link, bool has_several_groups) {
    plan.enter(link.problem);
    plan.drop(fuse::handover_of(link.problem).operand);
    source_ = row_source_of<float>(plan);
    const Dimensions size = source_->dimensions();
    const Index pixels =
        std::min((group_lines_ - 1) * down_.stride + down_.size, down_.input) * across_.input;
    const Panels& panels = feeder_.emplace(plan, link, size, pixels, Ending::InBuffer).panels();
    fed_step_ = has_several_groups ? pixels * panels.widest() : 0;
    fed_ = plan.reserve<float>(fed_step_ * (panels.size() - 1) + pixels * panels.widest());
    return product_cycles(plan.simd(), size.rows, size.columns, size.taps * size.depth);
  }

  double add_reader(Plan& plan, const Link& link, Index group_pixels) {
    plan.enter(link.problem);
    result_columns_ = link.problem.epilogue.space.back().constant();
    reader_.emplace(plan, link, Dimensions{.columns = result_columns_, .depth = channels_}, group_pixels,
                    Ending::Stored);
    results_ = reader_->epilogue().reserve_buffer(plan, group_pixels * result_columns_);
    return product_cycles(plan.simd(), count_of(link.problem.epilogue.space), 1, channels_);
  }

  Tile tile_of(const Group& group, Range channels) const {
    return {(group.image * down_.output + group.lines.begin) * across_.output,
            group.lines.size() * across_.output, channels.begin, channels.size()};
  }

  /// `held` are the input lines that the group before left in the buffers. Gives those that this one leaves.
  Range feed_and_filter(const Frame& frame, const Group& group, Range panels, Range held) const {
    const Range needed = {std::max<Index>(down_.start(group.lines.begin), 0),
                          std::min(down_.start(group.lines.end - 1) + down_.size, down_.input)};
    const Index kept = std::max<Index>(held.end - needed.begin, 0);
    const Index first_row = (group.image * down_.input + needed.begin + kept) * across_.input;
    const Index rows = (needed.size() - kept) * across_.input;
    source_->find_rows(frame, 0, {first_row, first_row + rows}, feeder_->table(frame));
    for (Index panel = panels.begin; panel < panels.end; ++panel) {
      const Range channels = feeder_->panels()[panel];
      const Index width = feeder_->panels().width_of(channels);
      const Index line = across_.input * width;
      float* const fed = frame[fed_] + (panel - panels.begin) * fed_step_;
      if (kept > 0) std::memmove(fed, fed + (needed.begin - held.begin) * line, kept * line * sizeof(float));
      const Tile tile = {first_row, rows, channels.begin, channels.size()};
      const simd::Destination to = feeder_->epilogue().begin(frame, tile, fed + kept * line, width);
      feeder_->multiply(frame, rows, panel, source_->padding(), to);
      feeder_->epilogue().end(frame, tile, to);
      filter(frame, group, channels, fed, width, needed.begin);
    }
    return needed;
  }

  void filter_image(const Frame& frame, const Group& group) const {
    const Index image_step = down_.input * across_.input * image_.pixel_stride;
    filter(frame, group, {0, channels_}, frame.first_of<float>(image_.view) + group.image * image_step,
           image_.pixel_stride, 0);
  }

  /// `input` begins with the first of `channels` on line `first_line`.
  void filter(const Frame& frame, const Group& group, Range channels, const float* input, Index pixel_stride,
              Index first_line) const {
    const Tile tile = tile_of(group, channels);
    const simd::Destination to =
        reader_ ? epilogue_->begin(frame, tile, frame[filtered_] + channels.begin, channels_)
                : epilogue_->begin(frame, tile, frame[filtered_], channels.size());
    simd::DepthwiseLine line = {.input = input,
                                .pixel_stride = pixel_stride,
                                .input_width = across_.input,
                                .lines = frame[taps_],
                                .start = across_.start(0),
                                .pixels = across_.output,
                                .channels = channels.size(),
                                .weights = weights_->from(frame, channels.begin),
                                .to = to};
    for (Index y = group.lines.begin; y < group.lines.end; ++y) {
      const Range inside = down_.taps_inside(y);
      line.line_count = inside.size();
      for (Index tap = inside.begin; tap < inside.end; ++tap)
        frame[taps_][tap - inside.begin] = {tap, down_.start(y) + tap - first_line};
      convolve_(line);
      line.to.data += line.pixels * to.stride;
      if (to.residual != nullptr) line.to.residual += line.pixels * to.residual_stride;
    }
    if (!reader_) epilogue_->end(frame, tile, to);
  }

  void read_filtered(const Frame& frame, Tile tile) const {
    tile.columns = channels_;
    epilogue_->end(frame, tile, {frame[filtered_], channels_});
    for (Index row = 0; row < tile.rows; ++row)
      reader_->table(frame)[row] = frame[filtered_] + row * channels_;
    for (Index panel = 0; panel < reader_->panels().size(); ++panel) {
      const Range columns = reader_->panels()[panel];
      const Tile part = {tile.row, tile.rows, columns.begin, columns.size()};
      reader_->multiply(
          frame, tile.rows, panel, nullptr,
          reader_->epilogue().begin(frame, part, frame[results_] + columns.begin, result_columns_));
    }
    tile.columns = result_columns_;
    reader_->epilogue().end(frame, tile, {frame[results_], result_columns_});
  }

  SlidingWindow::Axis down_;
  SlidingWindow::Axis across_;
  Index channels_ = 0;
  Index group_lines_ = 0;
  bool is_sliced_ = false;
  Division division_;

  /// The filter reads what a feeder makes, or else an image.
  std::optional<Product> feeder_;
  std::unique_ptr<RowSource<float>> source_;
  /// Input lines of each panel in turn.
  Scratch<float> fed_;
  /// From one panel's to the next's; 0 if no lines are kept from one group to the next.
  Index fed_step_ = 0;
  Image image_;

  simd::DepthwiseLineFunction convolve_ = nullptr;
  std::optional<PackedChannels> weights_;
  std::optional<Epilogue> epilogue_;
  Scratch<simd::Tap> taps_;
  Scratch<float> filtered_;

  std::optional<Product> reader_;
  Index result_columns_ = 0;
  Scratch<float> results_;
};

void plan_depth_first(Plan& plan, const Request& request) {
  const std::optional<std::size_t> filter = filter_of(plan.problem(), plan.target());
  if (!filter || !has_lines(request.links[*filter].problem, plan.simd())) return plan_links(plan, request);
  for (const Link& link : request.links) plan_packing(plan, link);
  plan.add<DepthFirstPass>(request, *filter);
}

std::vector<tune::Tactic> propose_depth_first(const fuse::Problem& chain, const Target& target) {
  // With fewer lines, a thread would repeat too much of its neighbours' work.
  constexpr Index kShortBand = 3;
  // A group should fit the cache, but with too few pixels the products spend their time fetching weights.
  constexpr Index kFewPixels = 96;
  const std::optional<std::size_t> position = filter_of(chain, target);
  if (!position || !has_lines(chain.links[*position], *target.simd)) return {};
  const fuse::Problem& filter = chain.links[*position];
  const Extents result = extents_of(fuse::anchor_shape(filter));
  const Index inputs_for_output = element_count(filter.anchor_as<ir::Conv>()->window.stride);
  const Index pixel_bytes = result.back() * (inputs_for_output + 1) * Index{sizeof(float)};
  const Index pixels = std::max(target.cache_bytes / 2 / pixel_bytes, kFewPixels);

  std::vector<tune::Tactic> tactics;
  const auto add = [&](Index count, bool by_columns) {
    tactics.push_back({"depth_first", {{"pixels", count}, {"by_columns", by_columns}}});
  };
  if (result[0] * result[1] >= kShortBand * target.threads) {
    add(pixels, false);
    if (pixels >= 3 * kFewPixels) add(pixels / 3, false);
  }
  const bool may_slice = *position + 1 == chain.links.size();
  if (may_slice && (tactics.empty() || result[0] * result[1] * result[2] < result[3]))
    add(std::max(pixels, 4 * kFewPixels), true);
  return tactics;
}

constexpr std::array<Parameter, 2> kParameters = {{{"pixels", 1, 1 << 20}, {"by_columns", 0, 1}}};

}  // namespace

const Family kDepthFirstFamily = {
    .name = "depth_first",
    .parameters = kParameters,
    .accepts = [](const fuse::Problem& problem,
                  const Target& target) { return filter_of(problem, target).has_value(); },
    .plan = plan_depth_first,
    .propose = propose_depth_first,
};

}  // namespace kiln::cpu
