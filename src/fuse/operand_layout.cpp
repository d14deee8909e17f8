#include "fuse/operand_layout.h"

#include <algorithm>
#include <numeric>

namespace kiln::fuse {
namespace {

bool is_contiguous_along(const View& view, int axis) {
  return view.shape[axis] == 1 || view.strides[axis] == 1;
}

bool has_merged_rows(const View& view) {
  const std::size_t rows = view.shape.size() - 1;
  return merged_stride(std::span(view.shape).first(rows), std::span(view.strides).first(rows)).has_value();
}

// Whether the runs along `axis` are contiguous, and start as well aligned as those of a dense copy would.
bool has_aligned_runs(const View& view, int axis, DataType type) {
  if (!is_contiguous_along(view, axis)) return false;
  // The elements of a 16-byte vector, if wider types come to be stored in 16 bits.
  const std::int64_t vector_elements = size_of(type) == 1 ? 16 : 8;
  const std::int64_t alignment = std::gcd(view.shape[axis].known_factor(), vector_elements);
  for (int other = 0; other < view.rank(); ++other) {
    if (other != axis && !view.strides[other].is_multiple_of(alignment)) return false;
  }
  return view.offset.is_multiple_of(alignment);
}

}  // namespace

bool is_in_place_image(const ir::Node& node, std::size_t operand, int in_place_conv_channels) {
  if (node.as<ir::Conv>() == nullptr || operand != 0) return false;
  const ir::Value* x = node.operand(0);
  const Dim& channels = x->shape().back();
  return is_float(x->element()) && x->element() != DataType::Float8 && channels.is_constant() &&
         channels.constant() > 0 && channels.constant() <= in_place_conv_channels;
}

bool reads_in_place(const ir::Node& node, std::size_t operand, const View& view, bool of_constant,
                    int in_place_conv_channels) {
  const int last = view.rank() - 1;
  const DataType type = node.operand(operand)->element();
  if (node.as<ir::Attention>() != nullptr) return operand == 3 || has_aligned_runs(view, last, type);
  if (node.as<ir::Pool>() != nullptr) return is_contiguous_along(view, last) && has_merged_rows(view);
  if (node.as<ir::Conv>() != nullptr || node.as<ir::ConvTranspose>() != nullptr) {
    return is_in_place_image(node, operand, in_place_conv_channels) ||
           (operand == 0 && has_aligned_runs(view, last, type) && has_merged_rows(view));
  }
  if (node.as<ir::PackedMatMul>() != nullptr)
    return operand == 0 && has_aligned_runs(view, last, type) && has_merged_rows(view);
  if (node.as<ir::MatMul>() == nullptr) return false;
  if (operand == 0) {
    return has_aligned_runs(view, last, type) && (node.operand(1)->rank() != 2 || has_merged_rows(view));
  }
  // Back ends repack constant weights, so those must be whole.
  const int unit_axis = view.strides[last] == 1 ? last : last - 1;
  return !of_constant && view.strides[unit_axis] == 1 && has_aligned_runs(view, unit_axis, type);
}

}  // namespace kiln::fuse
