#include "cuda/families/simt_operands.h"

#include <algorithm>

#include "cuda/families/geometry.h"
#include "support/arithmetic.h"
#include "support/element.h"

namespace kiln::cuda {
namespace {

/// What Conv and ConvTranspose have in common.
struct Convolution {
  const ir::Window& window;
  std::int64_t groups;
  bool is_transposed;

  /// The classes of outputs along an axis that meet different taps.
  std::int64_t phases(int axis) const {
    return is_transposed && window.dilation[axis] == 1 ? window.stride[axis] : 1;
  }
};

std::optional<Convolution> convolution_of(const fuse::Problem& problem) {
  if (const auto* conv = problem.anchor_as<ir::Conv>()) return Convolution{conv->window, conv->groups, false};
  if (const auto* conv = problem.anchor_as<ir::ConvTranspose>())
    return Convolution{conv->window, conv->groups, true};
  return std::nullopt;
}

/// The axes of the result that are batches.
Shape batch_shape(const fuse::Problem& problem) {
  Shape shape = anchor_shape(problem);
  shape.resize(problem.inputs[1].rank() - 2);
  return shape;
}

void write_matmul(JobWriter& job, int most) {
  const fuse::Problem& problem = job.stage().problem();
  const fuse::View& a = problem.inputs[0];
  const fuse::View& b = problem.inputs[1];
  write_matmul_offsets(job, b.strides);
  const bool depth_major = b.strides.back() != 1;
  job.flag("kDepthMajorB", depth_major);
  job.constant("kWidthA", aligned_width(a, a.rank() - 1, most));
  job.constant("kWidthB", aligned_width(b, b.rank() - (depth_major ? 2 : 1), most));
}

void write_convolution(JobWriter& job, const Convolution& conv, int most) {
  const fuse::View& x = job.stage().problem().inputs[0];
  const fuse::View& weights = job.stage().problem().inputs[1];
  const Dim& channels = weights.shape.back();
  job.window(conv.window, x);
  job.size("group_channels", channels);
  job.flag("kDepthMajorB", true);
  job.constant("kWidthA", aligned_width(x, x.rank() - 1, dividing_width(channels, most)));
  job.constant("kWidthB", dividing_width(weights.offset, dividing_width(channels, most)));
  if (!conv.is_transposed) return;
  Shape phases;
  Shape pad_phases;
  for (int axis = 0; axis < conv.window.rank(); ++axis) {
    phases.emplace_back(conv.phases(axis));
    pad_phases.push_back(floor_mod(conv.window.pad_before[axis], phases.back()));
  }
  job.sizes("phases", phases);
  job.sizes("pad_phase", pad_phases);
}

}  // namespace

std::optional<ProductShape> product_shape(const fuse::Problem& problem) {
  if (problem.anchor_as<ir::PackedMatMul>() != nullptr) {
    const std::span a = problem.inputs[0].shape;
    return ProductShape{1, product(a.first(a.size() - 1)), problem.inputs[1].shape.front(), a.back()};
  }
  if (problem.anchor_as<ir::MatMul>() != nullptr) {
    const Shape& a = problem.inputs[0].shape;
    const Shape batches = batch_shape(problem);
    const Dim rows = product(std::span(a).subspan(batches.size(), a.size() - batches.size() - 1));
    return ProductShape{product(batches), rows, problem.inputs[1].shape.back(), a.back()};
  }
  const std::optional<Convolution> conv = convolution_of(problem);
  if (!conv) return std::nullopt;
  const Shape& weights = problem.inputs[1].shape;
  ProductShape shape = {conv->groups, problem.inputs[0].shape.front(),
                        floor_div(weights.front(), conv->groups), weights.back()};
  for (int axis = 0; axis < conv->window.rank(); ++axis) {
    shape.batches *= conv->phases(axis);
    shape.rows *= ceil_div(conv->window.output[axis], conv->phases(axis));
    shape.depth *= ceil_div(conv->window.size[axis], conv->phases(axis));
  }
  return shape;
}

std::string_view write_operands(JobWriter& job, const ProductShape& shape, int most) {
  const fuse::Problem& problem = job.stage().problem();
  job.size("batches", shape.batches);
  job.size("rows", shape.rows);
  job.size("columns", shape.columns);
  job.size("depth", shape.depth);
  job.type("A", problem.type_of(problem.inputs[0]));
  job.pointer("a", problem.inputs[0]);
  if (const auto* packed = problem.anchor_as<ir::PackedMatMul>()) {
    write_packed_operands(job, most);
    job.type("B", compute_type(problem.type_of(problem.inputs[0])));
    job.flag("kDepthMajorB", true);
    job.constant("kWidthB", dividing_width(packed->block, dividing_width(shape.depth, most)));
    return "PackedOperands<Job>";
  }
  job.type("B", problem.type_of(problem.inputs[1]));
  job.pointer("b", problem.inputs[1]);
  job.size("a_step", problem.inputs[0].strides.back());
  if (const std::optional<Convolution> conv = convolution_of(problem)) {
    write_convolution(job, *conv, most);
    return conv->is_transposed ? "ConvTransposeOperands<Job>" : "ConvOperands<Job>";
  }
  write_matmul(job, most);
  return "MatMulOperands<Job>";
}

void write_matmul_offsets(JobWriter& job, std::span<const Dim> b_strides) {
  const fuse::Problem& problem = job.stage().problem();
  const fuse::View& a = problem.inputs[0];
  const Shape batches = batch_shape(problem);
  const std::size_t batch_rank = batches.size();
  const std::size_t row_rank = a.shape.size() - batch_rank - 1;
  job.offset("a_batch", batches, std::span(a.strides).first(batch_rank));
  job.offset("b_batch", batches, b_strides.first(batch_rank));
  job.offset("a_row", std::span(a.shape).subspan(batch_rank, row_rank),
             std::span(a.strides).subspan(batch_rank, row_rank));
  job.size("b_depth_step", b_strides[batch_rank]);
  job.size("b_column_step", b_strides.back());
}

void write_packed_operands(JobWriter& job, int most) {
  const fuse::Problem& problem = job.stage().problem();
  const fuse::View& a = problem.inputs[0];
  const std::size_t row_rank = a.shape.size() - 1;
  job.offset("a_row", std::span(a.shape).first(row_rank), std::span(a.strides).first(row_rank));
  job.constant("kWidthA", aligned_width(a, a.rank() - 1, most));
  job.constant("kBits", problem.anchor_as<ir::PackedMatMul>()->bits);
  job.constant("kBlock", problem.anchor_as<ir::PackedMatMul>()->block);
  job.constant("kBlocks", problem.inputs[2].shape.back().constant());
  job.pointer("codes", problem.inputs[1]);
  job.pointer("scales", problem.inputs[2]);
  job.flag("kHasZeroPoints", problem.inputs.size() == 4);
  if (problem.inputs.size() == 4) job.pointer("zero_points", problem.inputs[3]);
}

int packed_run(const fuse::Problem& problem) {
  const ir::PackedMatMul& op = *problem.anchor_as<ir::PackedMatMul>();
  return dividing_width(op.block, dividing_width(problem.inputs[0].shape.back(), 8 * kVectorBytes / op.bits));
}

void write_packed_runs(JobWriter& job, const ProductShape& shape) {
  const fuse::Problem& problem = job.stage().problem();
  write_packed_operands(job, packed_run(problem));
  job.pointer("a", problem.inputs[0]);
  job.size("rows", shape.rows);
  job.size("columns", shape.columns);
  job.constant("kDepth", shape.depth.constant());
  job.constant("kRun", packed_run(problem));
  job.flag("kConstantWeights", has_constant_weights(problem));
}

bool has_constant_weights(const fuse::Problem& problem) {
  return std::all_of(problem.inputs.begin() + 1, problem.inputs.end(),
                     [&](const fuse::View& view) { return problem.is_constant(view); });
}

Shape narrow_product_guards(const fuse::Problem& problem, const ProductShape& shape) {
  const std::optional<Convolution> conv = convolution_of(problem);
  Shape guards = conv ? narrow_window_guards(problem, conv->window) : narrow_index_guards(problem);
  guards.push_back((std::int64_t{1} << 31) - shape.batches * shape.rows * shape.columns);
  guards.push_back((std::int64_t{1} << 31) - shape.depth);
  return guards;
}

}  // namespace kiln::cuda
