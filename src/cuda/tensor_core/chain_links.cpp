#include "cuda/tensor_core/chain_links.h"

#include <algorithm>
#include <utility>

#include "cuda/families/depthwise.h"
#include "cuda/families/geometry.h"
#include "cuda/tensor_core/families.h"
#include "cuda/tensor_core/operands.h"
#include "support/arithmetic.h"
#include "support/element.h"

namespace kiln::cuda {
namespace {

using Kind = fuse::Instruction::Kind;

/// The weights of both links stay in registers.
constexpr std::int64_t kMostDepth = 256;
constexpr std::int64_t kMostTaps = 25;

bool take_first(const fuse::Problem& first, const ir::Window& window, ChainLinks& links) {
  const fuse::View& x = first.inputs[0];
  const Shape& filters = first.inputs[1].shape;
  links.channels = filters.front().constant();
  links.depth = filters.back().constant();
  if (links.depth <= kMostStemChannels) {
    links.stem = window;
    links.depth = window.size.front() * round_up(window.size.back(), 4) * kMostStemChannels;
    return window.rank() == 2 && compute_type(first.type_of(x)) == DataType::Float32;
  }
  const auto pixel_axes = static_cast<std::size_t>(x.rank() - 1);
  const std::optional<Dim> pixel_step =
      fuse::merged_stride(std::span(x.shape).first(pixel_axes), std::span(x.strides).first(pixel_axes));
  links.pixel_step = pixel_step.value_or(0);
  return pixel_step && window.is_pointwise(x.shape) && first.type_of(x) == links.type &&
         aligned_width(x, x.rank() - 1, kRun) == kRun;
}

bool take_second(const fuse::Problem& second, ChainLinks& links) {
  if (const auto* pool = second.anchor_as<ir::Pool>()) {
    links.is_pool = true;
    links.window = pool->window;
    links.x = second.inputs[0];
    return pool->kind == ir::Pooling::Max && pool->window.rank() == 2;
  }
  std::optional<Depthwise> depthwise = as_depthwise(second);
  if (!depthwise) return false;
  links.window = std::move(depthwise->window);
  links.x = std::move(depthwise->x);
  return second.type_of(second.inputs[1]) == links.type;
}

}  // namespace

std::optional<ChainLinks> as_chain_links(const fuse::Problem& chain, const DeviceInfo& device) {
  if (chain.links.size() != 2 || chain.links[1].inputs.empty()) return std::nullopt;
  const fuse::Problem& first = chain.links[0];
  const fuse::Problem& second = chain.links[1];
  const auto* conv = first.anchor_as<ir::Conv>();
  const std::optional<DataType> type = tensor_core_type(first, device);
  if (conv == nullptr || conv->groups != 1 || !type || !is_short_float(*type) ||
      second.type_of(second.inputs[0]) != *type || !is_packable(first, first.inputs[1]))
    return std::nullopt;

  ChainLinks links = {.type = *type};
  const fuse::View& image = second.inputs[0];
  if (!take_first(first, conv->window, links) || !take_second(second, links) ||
      image.shape != fuse::anchor_shape(first) || !hands_over_in_order(first, second, image, image.shape))
    return std::nullopt;
  const ir::Window& window = links.window;
  if (links.depth > kMostDepth || links.channels % kRun != 0 || element_count(window.size) > kMostTaps ||
      std::ranges::max(window.stride) > 2 || std::ranges::max(window.dilation) > 1)
    return std::nullopt;
  return links;
}

fuse::ScalarProgram handover_program(const fuse::Problem& first) {
  fuse::ScalarProgram program = first.epilogue;
  const fuse::Store store = program.stores.front();
  program.stores.clear();
  program.instructions.push_back({.kind = Kind::Apply,
                                  .type = first.type_of(store.access),
                                  .fn = ir::ScalarFn::Cast,
                                  .arguments = {store.value, fuse::kNoRegister, fuse::kNoRegister}});
  return program;
}

void write_handover(JobWriter& job, const fuse::Problem& link, std::string_view name, int run) {
  const fuse::Access& handover = fuse::handover_of(link);
  const bool is_kept = link.operands[handover.operand].role == fuse::Operand::Role::Output;
  job.flag("kKeepsHandover", is_kept);
  if (is_kept) job.pointer("handover", handover);
  job.stage().define_program(name, coalesced(handover_program(link), /*keep_last_axis=*/true), run);
}

Packing pack_stem_filters(const fuse::Problem& stem, const ChainLinks& links) {
  const fuse::View& view = stem.inputs[1];
  const std::int64_t image_channels = view.shape.back().constant();
  const std::int64_t width = view.shape[2].constant();
  const std::int64_t length = product(view.shape).constant() / links.channels;
  const auto pack = [=, filters = links.channels, steps = links.steps()](const Tensor& weights) {
    Tensor packed = Tensor::zeros(weights.type(), {filters, 16 * steps});
    for (std::int64_t index = 0; index < filters * length; ++index) {
      const std::int64_t position = index % length / image_channels;
      const std::int64_t tap = (position / width * round_up(width, 4)) + (position % width);
      const std::int64_t step = tap / 4;
      const bool is_paired = step < steps / 2 * 2;
      const std::int64_t k = is_paired ? (step / 2 * 32) + (tap % 4 * 8) + (step % 2 * 4) : 4 * tap;
      packed.mutable_values<std::uint16_t>()[(index / length * 16 * steps) + k + (index % image_channels)] =
          weights.values<std::uint16_t>()[index];
    }
    return packed;
  };
  return {view.operand, pack};
}

}  // namespace kiln::cuda
