#pragma once

// MatMul and Conv read their rows in place through a table of addresses. A convolution has one entry for each
// pixel and tap, so no patch matrix is ever built.

#include <memory>

#include "cpu/plan.h"

namespace kiln::cpu {

/// For each batch and group: [rows, taps * depth] x [taps * depth, columns].
struct Dimensions {
  Index batches = 1;
  Index groups = 1;
  Index rows = 0;
  Index columns = 0;
  Index taps = 1;
  Index depth = 0;
};

/// The left operand of a product.
template <class T>
class RowSource {
 public:
  virtual ~RowSource() = default;
  virtual Dimensions dimensions() const = 0;
  /// Fills table[tap * rows.size() + row] with addresses. Group g begins `g * depth` elements further on.
  virtual void find_rows(const Frame& frame, Index batch, Range rows, const T** table) const = 0;
  /// The packed matrix of the batch's first group.
  virtual Index matrix_of(Index batch) const = 0;
  /// The address in the table that stands for zeros.
  virtual const T* padding() const { return nullptr; }
};

/// For the plan's MatMul or Conv. `T` is float, or uint8 for either kind of byte. It may add passes that copy
/// an image.
template <class T>
std::unique_ptr<RowSource<T>> row_source_of(Plan& plan);

}  // namespace kiln::cpu
