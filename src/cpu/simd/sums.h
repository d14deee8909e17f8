#pragma once

// The epilogues of products of integers. Their sums are readable in whole vectors.

#include "cpu/simd/bytes.h"

namespace kiln::cpu::simd {
namespace {

void finish_sums(const std::int32_t* sums, Index stride, Index rows, Index columns,
                 const Destination& destination) {
  constexpr int kWide = 4;
  const Destination to = destination;
  const auto at = [&](Index r, Index c) KILN_INLINE_LAMBDA {
    return hn::ConvertTo(kFloats, hn::LoadU(kIntegers, sums + r * stride + c));
  };
  for (Index r = 0; r < rows; ++r) {
    Index first = 0;
    for (; first + kWide * kLanes <= columns; first += kWide * kLanes) {
      RegisterTile<1, kWide> tile;
      KILN_UNROLL for (int v = 0; v < kWide; ++v) tile.at[0][v] = at(r, first + v * kLanes);
      tile.finish(to, r, first, Whole{});
    }
    for_each_vector(columns - first, [&](Index c, auto lanes) KILN_INLINE_LAMBDA {
      finish_vector(at(r, first + c), to, r, first + c, lanes);
    });
  }
}

template <int Rows, int Vectors, class Lanes>
HWY_INLINE void take_step(RegisterTile<Rows, Vectors>& tile, const SumStep& step, Index row, Index column,
                          Lanes lanes) {
  const Vector first = splat(step.first);
  const Vector second = splat(step.second);
  const Index stride = step.operand.row_stride;
  const auto apply = [&](auto function) KILN_INLINE_LAMBDA {
    tile.update([&](Vector x, int, int) KILN_INLINE_LAMBDA { return function(x); });
  };
  const auto add_bytes = [&](const auto* bytes) KILN_INLINE_LAMBDA {
    tile.update([&](Vector x, int r, int c) KILN_INLINE_LAMBDA {
      return hn::MulAdd(load_bytes(bytes + r * stride + column + c, lanes) + first, second, x);
    });
  };
  switch (step.kind) {
    using enum SumStep::Kind;
    case MultiplyAdd: return apply([&](Vector x) KILN_INLINE_LAMBDA { return hn::MulAdd(x, first, second); });
    case Round: return apply([](Vector x) KILN_INLINE_LAMBDA { return hn::Round(x); });
    case Clamp:
      return apply([&](Vector x) KILN_INLINE_LAMBDA { return at_most(at_least(x, first), second); });
    case Requantize:  // Adding zero drops the sign of a zero, as an integer would.
      return apply([&](Vector x) KILN_INLINE_LAMBDA {
        return hn::Round(at_most(at_least(hn::IfThenZeroElse(hn::IsNaN(x), x), first), second)) + zero();
      });
    case AddFloats: return tile.add(row_of<float>(step.operand, row) + column, stride, lanes);
    case AddUnsigned: return add_bytes(row_of<std::uint8_t>(step.operand, row));
    case AddSigned: return add_bytes(row_of<std::int8_t>(step.operand, row));
  }
}

template <class Stored, int Rows, int Vectors, class Lanes>
HWY_INLINE void end_tile(const std::int32_t* sums, Index stride, Index row, Index column,
                         const SumEnding& ending, Lanes lanes) {
  RegisterTile<Rows, Vectors> tile;
  KILN_UNROLL for (int v = 0; v < Vectors; ++v) {
    const Index c = column + v * kLanes;
    const Vector scale = lanes.load(ending.scale + c);
    const Vector bias = ending.bias != nullptr ? lanes.load(ending.bias + c) : zero();
    KILN_UNROLL for (int r = 0; r < Rows; ++r) tile.at[r][v] =
        hn::MulAdd(hn::ConvertTo(kFloats, hn::LoadU(kIntegers, sums + (row + r) * stride + c)), scale, bias);
  }
  for (int step = 0; step < ending.step_count; ++step)
    take_step(tile, ending.steps[step], row, column, lanes);
  const Block output = ending.output;
  KILN_UNROLL for (int r = 0; r < Rows; ++r) {
    Stored* const to = row_of<Stored>(output, row + r) + column;
    if constexpr (sizeof(Stored) == 1) {
      quantize_vectors(tile.at[r], to, lanes);
    } else {
      KILN_UNROLL for (int v = 0; v < Vectors; ++v) lanes.store(tile.at[r][v], to + v * kLanes);
    }
  }
}

template <class Stored>
void run_sum_ending_as(const std::int32_t* sums, Index stride, Index rows, Index columns,
                       const SumEnding& ending) {
  constexpr int kRows = kRegisters / 8;
  constexpr int kVectors = 4;
  const Index wide = columns - columns % (kVectors * kLanes);
  const Index tall = rows - rows % kRows;
  for (Index row = 0; row < tall; row += kRows) {
    for (Index column = 0; column < wide; column += kVectors * kLanes)
      end_tile<Stored, kRows, kVectors>(sums, stride, row, column, ending, Whole{});
    for_each_vector(columns - wide, [&](Index c, auto lanes) KILN_INLINE_LAMBDA {
      end_tile<Stored, kRows, 1>(sums, stride, row, wide + c, ending, lanes);
    });
  }
  for (Index row = tall; row < rows; ++row) {
    for_each_vector(columns, [&](Index c, auto lanes) KILN_INLINE_LAMBDA {
      end_tile<Stored, 1, 1>(sums, stride, row, c, ending, lanes);
    });
  }
}

void run_sum_ending(const std::int32_t* sums, Index stride, Index rows, Index columns,
                    const SumEnding& ending) {
  switch (ending.stored) {
    case SumEnding::Stored::Floats: return run_sum_ending_as<float>(sums, stride, rows, columns, ending);
    case SumEnding::Stored::Unsigned:
      return run_sum_ending_as<std::uint8_t>(sums, stride, rows, columns, ending);
    case SumEnding::Stored::Signed:
      return run_sum_ending_as<std::int8_t>(sums, stride, rows, columns, ending);
  }
}

}  // namespace
}  // namespace kiln::cpu::simd
