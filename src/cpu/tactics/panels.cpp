#include "cpu/tactics/panels.h"

namespace kiln::cpu {
namespace {

class PanelPacker final : public Packer {
 public:
  PanelPacker(const fuse::Problem& problem, const simd::Kernels& simd)
      : simd_(simd), matrices_(problem), panels_(matrices_.columns, simd) {}

  Index packed_size() const override { return element_count(matrices_.batch_shape) * matrix_size(); }
  Index task_count() const override { return element_count(matrices_.batch_shape) * panels_.size(); }

  void pack(const void* weights, float* packed, Index task) const override {
    const auto [columns, matrix, panel] = place_of(task);
    pack_panel(simd_,
               {static_cast<float*>(const_cast<void*>(weights)) + matrix, matrices_.depth_stride,
                matrices_.column_stride},
               matrices_.depth, columns, packed + panel);
  }

  bool is_reversible() const override { return true; }

  void unpack(const float* packed, float* weights, Index task) const override {
    const auto [columns, matrix, panel] = place_of(task);
    simd_.copy({const_cast<float*>(packed) + panel, panels_.width_of(columns), 1},
               {weights + matrix + columns.begin * matrices_.column_stride, matrices_.depth_stride,
                matrices_.column_stride},
               matrices_.depth, columns.size());
  }

 private:
  /// A panel's columns, the offset of its matrix in the weights, and its own among the packed ones.
  struct Place {
    Range columns;
    Index matrix = 0;
    Index panel = 0;
  };

  Index matrix_size() const { return matrices_.depth * panels_.padded_columns(); }

  Place place_of(Index task) const {
    const Index matrix = task / panels_.size();
    const Range columns = panels_[task % panels_.size()];
    return {columns, offset_of(matrix, matrices_.batch_shape, matrices_.batch_strides),
            matrix * matrix_size() + columns.begin * matrices_.depth};
  }

  const simd::Kernels& simd_;
  Matrices matrices_;
  Panels panels_;
};

}  // namespace

std::vector<Panel> Panels::of_groups(Index groups, Index depth) const {
  std::vector<Panel> all;
  for (Index group = 0; group < groups; ++group) {
    for (Index index = 0; index < size(); ++index) {
      const Range own = split_[index];
      all.push_back({group,
                     {group * columns_ + own.begin, group * columns_ + own.end},
                     width_of(own),
                     (group * padded_columns_ + own.begin) * depth});
    }
  }
  return all;
}

void pack_panel(const simd::Kernels& simd, const Block& matrix, Index depth, Range columns, float* panel) {
  const Index width = round_up(columns.size(), simd.lanes);
  if (width > columns.size()) {
    float zero = 0;
    simd.copy({&zero, 0, 0}, {panel + width - simd.lanes, width, 1}, depth, simd.lanes);
  }
  float* const first = static_cast<float*>(matrix.data) + columns.begin * matrix.column_stride;
  simd.copy({first, matrix.row_stride, matrix.column_stride}, {panel, width, 1}, depth, columns.size());
}

bool is_winograd_shape(const ir::Conv& conv) {
  const Extents ones = {1, 1};
  return conv.groups == 1 && conv.window.size == Extents{3, 3} && conv.window.stride == ones &&
         conv.window.dilation == ones;
}

Index groups_of(const fuse::Problem& problem) {
  const auto* conv = problem.anchor_as<ir::Conv>();
  return conv != nullptr ? conv->groups : problem.anchor_as<ir::ConvTranspose>()->groups;
}

Matrices::Matrices(const fuse::Problem& problem) {
  const Extents shape = extents_of(problem.inputs[1].shape);
  if (problem.anchor_as<ir::MatMul>() != nullptr) {
    const Extents strides = extents_of(problem.inputs[1].strides);
    for (std::size_t axis = 0; axis + 2 < shape.size(); ++axis) {
      batch_shape.push_back(strides[axis] == 0 ? std::min<Index>(shape[axis], 1) : shape[axis]);
      batch_strides.push_back(strides[axis]);
    }
    depth = shape.end()[-2];
    columns = shape.back();
    depth_stride = strides.end()[-2];
    column_stride = strides.back();
    return;
  }
  const Index groups = groups_of(problem);
  depth = element_count(std::span(shape).subspan(1));
  columns = shape.front() / groups;
  depth_stride = 1;
  column_stride = depth;
  batch_shape = {groups};
  batch_strides = {columns * depth};
}

std::unique_ptr<Packer> panel_packer(const fuse::Problem& problem, const tune::Tactic& /*tactic*/,
                                     const Target& target) {
  return std::make_unique<PanelPacker>(problem, *target.simd);
}

Partition::Partition(Index batches, Index rows, Index panels, const Limits& limits)
    : batches_(batches), by_columns_(limits.by_columns) {
  // A task with fewer rows spends more time fetching its weights than using them.
  constexpr Index kFewRows = 24;
  const Index wanted = ceil_div(limits.tasks, batches);
  const Index needed = ceil_div(std::min(limits.tasks, limits.threads), batches);
  const auto evened = [&](Index parts) {
    return parts > 1 && batches == 1 ? round_up(parts, needed) : parts;
  };
  const auto split_rows = [&](Index parts) {
    rows_ = Split(rows, std::max(parts, ceil_div(rows, limits.max_rows)), limits.row_unit);
  };
  const auto split_panels = [&](Index parts) {
    panels_ = Split(panels, std::max(parts, ceil_div(panels, limits.max_panels)));
  };
  if (limits.by_columns) {
    split_rows(1);
    split_panels(evened(std::max(ceil_div(wanted, rows_.size()), ceil_div(panels, limits.max_panels))));
    split_rows(ceil_div(needed, panels_.size()));
  } else {
    split_rows(evened(std::max(std::min(wanted, rows / kFewRows), ceil_div(rows, limits.max_rows))));
    split_panels(ceil_div(needed, rows_.size()));
  }
}

Partition::Task Partition::operator[](Index task) const {
  const Index batch = task / (rows_.size() * panels_.size());
  const Index part = task % (rows_.size() * panels_.size());
  if (by_columns_) return {batch, rows_[part % rows_.size()], panels_[part / rows_.size()]};
  return {batch, rows_[part / panels_.size()], panels_[part % panels_.size()]};
}

}  // namespace kiln::cpu
