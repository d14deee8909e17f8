#pragma once

// Runs an epilogue straight from the tensor cores' accumulators.
//
// A lane holds two neighbouring columns in each block of 8. The kernels give the tensor cores their columns
// in the order of `dealt_column`, so that a lane's share of four blocks is a run of 8 neighbours in the
// result: one 16-byte store, with no trip through shared memory. An epilogue of bytes may have runs and
// panels twice as long.

#include "program.cuh"

namespace kiln {

/// The columns of a panel, and of a lane's run in it.
inline constexpr int kPanel = 32;
inline constexpr int kRun = 8;

/// The column of the result that the tensor cores see at `position`.
KILN_DEVICE constexpr int dealt_column(int position) {
  return (position & ~31) | (position & 6) << 2 | (position & 24) >> 2 | (position & 1);
}

/// Where element `i` of the run of the upper (0) or lower (1) row is among a lane's 16 sums of a panel.
KILN_DEVICE constexpr int place_in_panel(int lower, int i) { return i / 2 * 4 + lower * 2 + i % 2; }

template <class Epilogue>
constexpr int kRunOf = Epilogue::kWidth > kRun ? Epilogue::kWidth : kRun;

template <int kLength = kRun>
KILN_DEVICE Vector<float, kLength> run_of(const float* panel, int lower) {
  Vector<float, kLength> run;
  KILN_UNROLL
  for (int i = 0; i < kLength; ++i) run[i] = panel[place_in_panel(lower, i)];
  return run;
}

/// A row or column of the result, or a place in a tile beyond its edge.
struct Line {
  Index index;
  bool exists;
};

/// The end of a range, which needs no check if tiles cover the range exactly.
template <bool kRagged>
struct Edge {
  Index end;

  KILN_DEVICE Line at(Index index) const { return {index, !kRagged || index < end}; }
};

/// What the epilogue reads for one run in each of `kRows` rows. `row(r)` and `column(i)` give a Line.
template <class Epilogue, int kRows>
class RunInputs {
 public:
  static constexpr int kColumnBytes =
      kRunOf<Epilogue> / Epilogue::kWidth * sizeof(typename Epilogue::Columns);

  /// Legal before await_inputs().
  template <class Column>
  KILN_DEVICE void load_columns(const Params& p, Column column) {
    KILN_UNROLL
    for (int i = 0; i < kPieces; ++i) {
      if (const Line c = column(i * kWidth); c.exists) columns_[i] = Epilogue::load_columns(p, c.index);
    }
  }

  template <class Row, class Column>
  KILN_DEVICE void load_rows(const Params& p, Row row, Column column) {
    for_each_piece(row, column,
                   [&](int r, int i, Index m, Index n) { loads_[r][i] = Epilogue::load(p, m, n); });
  }

  /// For a program that returns its result and is as wide as a run: `take(r, m, n, result)`.
  template <class Row, class Column, class Run, class Take>
  KILN_DEVICE void evaluate(const Params& p, Row row, Column column, Run run, Take take) const {
    for_each_piece(row, column, [&](int r, int i, Index m, Index n) {
      take(r, m, n, Epilogue::finish(p, m, n, columns_[i], loads_[r][i], run(r)));
    });
  }

  /// `run(r)` gives the sums.
  template <class Row, class Column, class Run>
  KILN_DEVICE void finish(const Params& p, Row row, Column column, Run run) const {
    for_each_piece(row, column, [&](int r, int i, Index m, Index n) {
      const auto sums = run(r);
      Vector<float, kWidth> anchor;
      KILN_UNROLL
      for (int lane = 0; lane < kWidth; ++lane) anchor[lane] = sums[i * kWidth + lane];
      Epilogue::finish(p, m, n, columns_[i], loads_[r][i], anchor);
    });
  }

 private:
  static constexpr int kWidth = Epilogue::kWidth;
  static constexpr int kPieces = kRunOf<Epilogue> / kWidth;

  template <class Row, class Column, class Visit>
  static KILN_DEVICE void for_each_piece(Row row, Column column, Visit visit) {
    KILN_UNROLL
    for (int r = 0; r < kRows; ++r) {
      KILN_UNROLL
      for (int i = 0; i < kPieces; ++i) {
        const Line m = row(r);
        const Line n = column(i * kWidth);
        if (m.exists && n.exists) visit(r, i, m.index, n.index);
      }
    }
  }

  typename Epilogue::Columns columns_[kPieces];
  typename Epilogue::Loads loads_[kRows][kPieces];
};

/// The epilogue of a lane's share of a tile: two rows in each of `kBlocks` blocks, by `kPanels` runs. It
/// reads as many panels ahead as `kSpareRegisters` hold, the first of them while the products are still
/// running. `row(r)` gives the Line of row `r % 2` of block `r / 2`.
template <class Epilogue, int kBlocks, int kPanels, int kSpareRegisters, class Row, class ColumnEdge>
class TileEpilogue {
 public:
  KILN_DEVICE TileEpilogue(const Params& p, Row row, Index first_column, ColumnEdge edge)
      : p_(p), row_(row), column_(first_column + threadIdx.x % 4 * kLength), edge_(edge) {}

  /// Legal before await_inputs().
  KILN_DEVICE void prefetch_constants() {
    KILN_UNROLL
    for (int panel = 0; panel < kEarly; ++panel) inputs_[panel].load_columns(p_, columns_of(panel));
  }

  KILN_DEVICE void prefetch_inputs() {
    KILN_UNROLL
    for (int panel = 0; panel < kEarly; ++panel) inputs_[panel].load_rows(p_, row_, columns_of(panel));
  }

  KILN_DEVICE void finish(const float (&sums)[kBlocks][kPanels * 16]) {
    // Finished panels free their sums too, so the reads get further ahead.
    for_each_panel<kBlocks * 2 * kLength>(
        sums, [&](int panel, auto run) { inputs_[panel].finish(p_, row_, columns_of(panel), run); });
  }

  /// For a program that returns its result and is as wide as a run: `take(panel, r, row, column, results)`.
  /// The takes of a panel free `kFreed` registers.
  template <int kFreed = 0, class Take>
  KILN_DEVICE void evaluate(const float (&sums)[kBlocks][kPanels * 16], Take take) {
    for_each_panel<kFreed>(sums, [&](int panel, auto run) {
      inputs_[panel].evaluate(
          p_, row_, columns_of(panel), run,
          [&](int r, Index m, Index n, const auto& results) { take(panel, r, m, n, results); });
    });
  }

  /// Puts such a program's results in place of the sums, and shows each run to `visit(row, column, results)`.
  template <class Visit>
  KILN_DEVICE void transform(float (&sums)[kBlocks][kPanels * 16], Visit visit) {
    evaluate(sums, [&](int panel, int r, Index m, Index n, const auto& results) {
      visit(m, n, results);
      const Vector<float, kRun> wide = convert<float>(results);
      KILN_UNROLL
      for (int i = 0; i < kRun; ++i) sums[r / 2][panel * 16 + place_in_panel(r % 2, i)] = wide[i];
    });
  }

  /// Moves on to the tile that many columns to the right, of which nothing is prefetched yet.
  KILN_DEVICE void advance(Index columns) { column_ += columns; }

 private:
  using Inputs = RunInputs<Epilogue, 2 * kBlocks>;
  static constexpr bool kLoadsColumnsLate = requires { Epilogue::kLoadsColumnsLate; };
  static constexpr int kPanelBytes = sizeof(Inputs) - (kLoadsColumnsLate ? Inputs::kColumnBytes : 0);
  static constexpr int kPanelRegisters = kPanelBytes < 4 ? 1 : kPanelBytes / 4;
  static constexpr int kLength = kRunOf<Epilogue>;
  static constexpr int kRuns = kPanels * kRun / kLength;
  static constexpr int kEarly =
      kSpareRegisters / kPanelRegisters < kRuns ? kSpareRegisters / kPanelRegisters : kRuns;

  /// `visit(panel, run)` finds the panel's inputs loaded, and frees `kFreed` registers besides them.
  template <int kFreed, class Visit>
  KILN_DEVICE void for_each_panel(const float (&sums)[kBlocks][kPanels * 16], Visit visit) {
    int loaded = kEarly;
    KILN_UNROLL
    for (int panel = 0; panel < kRuns; ++panel) {
      const int affordable = (kSpareRegisters + panel * kFreed) / kPanelRegisters;
      KILN_UNROLL
      for (int next = 0; next < kRuns; ++next) {
        if (next != loaded || (next > panel && next >= panel + affordable)) continue;
        if constexpr (!kLoadsColumnsLate) inputs_[next].load_columns(p_, columns_of(next));
        inputs_[next].load_rows(p_, row_, columns_of(next));
        ++loaded;
      }
      if constexpr (kLoadsColumnsLate) inputs_[panel].load_columns(p_, columns_of(panel));
      visit(panel, [&](int r) { return run_of<kLength>(sums[r / 2] + panel * 2 * kLength, r % 2); });
    }
  }

  KILN_DEVICE auto columns_of(int panel) const {
    return [first = column_ + panel * 4 * kLength, edge = edge_](int i) { return edge.at(first + i); };
  }

  const Params& p_;
  Row row_;
  Index column_;
  ColumnEdge edge_;
  Inputs inputs_[kRuns];
};

template <class Epilogue, int kBlocks, int kPanels, int kSpareRegisters, class Row, class ColumnEdge>
KILN_DEVICE auto tile_epilogue(const Params& p, Row row, Index first_column, ColumnEdge edge) {
  return TileEpilogue<Epilogue, kBlocks, kPanels, kSpareRegisters, Row, ColumnEdge>(p, row, first_column,
                                                                                    edge);
}

template <class Sum, int kBlocks, int kCount, class Use>
KILN_DEVICE void use_as_floats(Sum (&sums)[kBlocks][kCount], Use use) {
  if constexpr (kSame<Sum, float>) {
    use(sums);
  } else {
    float floats[kBlocks][kCount];
    KILN_UNROLL
    for (int i = 0; i < kBlocks * kCount; ++i)
      floats[i / kCount][i % kCount] = float(sums[i / kCount][i % kCount]);
    use(floats);
  }
}

template <class Ending, class Sums>
KILN_DEVICE void finish_as_floats(Ending& ending, Sums& sums) {
  use_as_floats(sums, [&](auto& floats) { ending.finish(floats); });
}

}  // namespace kiln
