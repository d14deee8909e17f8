#pragma once

// What the tactics built on simd::Gemm share: the packed form of B, and the division of a product into tasks.

#include "cpu/tactics/family.h"

namespace kiln::cpu {

/// One panel of one group.
struct Panel {
  Index group = 0;
  /// In the result.
  Range columns;
  Index width = 0;
  /// Where it begins among the packed matrices of the groups.
  Index weights_offset = 0;
};

/// Divides a matrix's columns into panels of whole vectors. A packed matrix is its panels one after another,
/// each dense, with its rows padded with zeros to whole vectors.
class Panels {
 public:
  Panels(Index columns, const simd::Kernels& simd) : Panels(columns, simd.lanes, simd.max_panel_vectors) {}
  Panels(Index columns, Index lanes, Index max_vectors)
      : lanes_(lanes),
        columns_(columns),
        padded_columns_(round_up(columns, lanes_)),
        split_(columns, ceil_div(padded_columns_, lanes_ * max_vectors), lanes_) {}

  Index size() const { return split_.size(); }
  /// Its columns. In a packed matrix it begins at `begin * depth`.
  Range operator[](Index panel) const { return split_[panel]; }
  Index width_of(Range columns) const { return round_up(columns.size(), lanes_); }
  Index widest() const { return split_.longest(); }
  Index padded_columns() const { return padded_columns_; }
  /// Those of each of `groups` such matrices of `depth` rows, whose results lie side by side.
  std::vector<Panel> of_groups(Index groups, Index depth) const;

 private:
  Index lanes_;
  Index columns_;
  Index padded_columns_;
  Split split_;
};

/// Packs some columns of `matrix`, which has `depth` rows, as one panel.
void pack_panel(const simd::Kernels& simd, const Block& matrix, Index depth, Range columns, float* panel);

/// Whether it is an ungrouped 3x3 convolution with no stride or dilation.
bool is_winograd_shape(const ir::Conv& conv);

/// Of a Conv or a ConvTranspose.
Index groups_of(const fuse::Problem& problem);

/// The second input of a MatMul, Conv or ConvTranspose as equal matrices: one for each group of a
/// convolution, or for each distinct batch position of a MatMul.
struct Matrices {
  Extents batch_shape;
  Extents batch_strides;
  Index depth = 0;
  Index columns = 0;
  Index depth_stride = 0;
  Index column_stride = 0;

  explicit Matrices(const fuse::Problem& problem);
};

/// Packs those matrices one after another.
std::unique_ptr<Packer> panel_packer(const fuse::Problem& problem, const tune::Tactic& tactic,
                                     const Target& target);

/// Divides `batches` products of `rows` rows by `panels` panels into tasks.
class Partition {
 public:
  struct Limits {
    Index max_rows = 0;
    Index max_panels = 0;
    /// Rows are divided in multiples of this.
    Index row_unit = 1;
    /// Whether threads get different weights and share the rows, or the other way round.
    bool by_columns = false;
    Index tasks = 1;
    Index threads = 1;
  };

  struct Task {
    Index batch = 0;
    Range rows;
    Range panels;
  };

  Partition() = default;
  Partition(Index batches, Index rows, Index panels, const Limits& limits);

  Index size() const { return batches_ * rows_.size() * panels_.size(); }
  Task operator[](Index task) const;
  Index max_rows() const { return rows_.longest(); }
  Index max_panels() const { return panels_.longest(); }

 private:
  Index batches_ = 0;
  Split rows_;
  Split panels_;
  bool by_columns_ = false;
};

/// Rounds a stride in 32-bit words up to an odd number of cache lines, which spreads neighbouring rows over
/// the cache's sets.
inline Index skewed_words(Index words) { return (ceil_div(words, 16) | 1) * 16; }

/// The cycles that a core needs for that many multiply-adds at best.
inline double product_cycles(const simd::Kernels& simd, Index rows, Index columns, Index depth) {
  return static_cast<double>(rows) * static_cast<double>(columns) * static_cast<double>(depth + 8) /
         (2 * simd.lanes);
}

}  // namespace kiln::cpu
