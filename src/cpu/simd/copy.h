#pragma once

// The rows of blocks, and copies of 4-byte elements between any strides.

#include "cpu/simd/vector.h"

namespace kiln::cpu::simd {
namespace {

/// One row of an argument.
class Row {
 public:
  HWY_INLINE Row(const Block& block, Index row)
      : data_(static_cast<const float*>(block.data) + row * block.row_stride),
        repeats_(block.column_stride == 0) {}

  template <class Lanes>
  HWY_INLINE Vector at(Index column, Lanes lanes) const {
    return repeats_ ? splat(*data_) : lanes.load(data_ + column);
  }

 private:
  const float* data_;
  bool repeats_;
};

template <class T>
HWY_INLINE T* row_of(const Block& block, Index row) {
  return static_cast<T*>(block.data) + row * block.row_stride;
}

HWY_INLINE Block corner_of(const Block& block, Index row, Index column) {
  return {row_of<float>(block, row) + column * block.column_stride, block.row_stride, block.column_stride};
}

/// Makes one row of all, if in every block each row runs on into the next.
template <int Count>
HWY_INLINE void join_rows(const Block (&blocks)[Count], Index& rows, Index& columns) {
  for (const Block& block : blocks) {
    if (block.row_stride != columns * block.column_stride) return;
  }
  columns *= rows;
  rows = 1;
}

HWY_INLINE Block transposed(const Block& block) {
  return {block.data, block.column_stride, block.row_stride};
}

void copy_elements(const Block from, const Block to, Index rows, Index columns) {
  for (Index r = 0; r < rows; ++r) {
    for (Index c = 0; c < columns; ++c) {
      __builtin_memcpy(corner_of(to, r, c).data, corner_of(from, r, c).data, sizeof(float));
    }
  }
}

HWY_INLINE void copy_row(const Row from, float* to, Index columns) {
  for_each_vector(columns,
                  [&](Index c, auto lanes) KILN_INLINE_LAMBDA { lanes.store(from.at(c, lanes), to + c); });
}

void copy_rows(const Block from, const Block to, Index rows, Index columns) {
  for (Index r = 0; r < rows; ++r) copy_row(Row(from, r), row_of<float>(to, r), columns);
}

HWY_INLINE void transpose_4x4(const float* from, Index from_stride, float* to, Index to_stride) {
  constexpr hn::FixedTag<float, 4> kFour;
  const auto line = [&](int i) KILN_INLINE_LAMBDA { return hn::LoadU(kFour, from + i * from_stride); };
  const auto low02 = hn::InterleaveLower(kFour, line(0), line(2));
  const auto low13 = hn::InterleaveLower(kFour, line(1), line(3));
  const auto high02 = hn::InterleaveUpper(kFour, line(0), line(2));
  const auto high13 = hn::InterleaveUpper(kFour, line(1), line(3));
  hn::StoreU(hn::InterleaveLower(kFour, low02, low13), kFour, to);
  hn::StoreU(hn::InterleaveUpper(kFour, low02, low13), kFour, to + to_stride);
  hn::StoreU(hn::InterleaveLower(kFour, high02, high13), kFour, to + 2 * to_stride);
  hn::StoreU(hn::InterleaveUpper(kFour, high02, high13), kFour, to + 3 * to_stride);
}

/// From three dense columns to rows with no gaps between them, as the pixels of an image are.
void copy_interleaving(const Block from, const Block to, Index rows) {
  const auto* const planes = static_cast<const float*>(from.data);
  Index r = 0;
  for (; r + kLanes <= rows; r += kLanes) {
    hn::StoreInterleaved3(load(planes + r), load(planes + from.column_stride + r),
                          load(planes + 2 * from.column_stride + r), kFloats, row_of<float>(to, r));
  }
  copy_elements(corner_of(from, r, 0), corner_of(to, r, 0), rows - r, 3);
}

/// From dense columns to dense rows, in bands that use each cache line whole.
void copy_transposing(const Block from, const Block to, Index rows, Index columns) {
  constexpr Index kBand = kCacheLine / sizeof(float);
  const Index even_rows = rows / 4 * 4;
  const Index even_columns = columns / 4 * 4;
  for (Index band = 0; band < even_rows; band += kBand) {
    for (Index c = 0; c < even_columns; c += 4) {
      for (Index r = band; r < smaller(band + kBand, even_rows); r += 4) {
        transpose_4x4(static_cast<const float*>(from.data) + c * from.column_stride + r, from.column_stride,
                      row_of<float>(to, r) + c, to.row_stride);
      }
    }
  }
  copy_elements(corner_of(from, even_rows, 0), corner_of(to, even_rows, 0), rows - even_rows, even_columns);
  copy_elements(transposed(corner_of(from, 0, even_columns)), transposed(corner_of(to, 0, even_columns)),
                columns - even_columns, rows);
}

void copy(const Block& from, const Block& to, Index rows, Index columns) {
  if (to.column_stride != 1 && to.row_stride == 1 && rows >= 4) {
    copy(transposed(from), transposed(to), columns, rows);
  } else if (to.column_stride == 1 && (from.column_stride == 0 || from.column_stride == 1)) {
    copy_rows(from, to, rows, columns);
  } else if (to.column_stride == 1 && from.row_stride == 1 && columns == 3 && to.row_stride == 3) {
    copy_interleaving(from, to, rows);
  } else if (to.column_stride == 1 && from.row_stride == 1) {
    copy_transposing(from, to, rows, columns);
  } else {
    copy_elements(from, to, rows, columns);
  }
}

}  // namespace
}  // namespace kiln::cpu::simd
