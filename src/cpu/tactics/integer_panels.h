#pragma once

// What the tactics built on simd::IntegerGemm share.

#include "cpu/epilogue.h"
#include "cpu/sum_epilogue.h"
#include "cpu/tactics/panels.h"

namespace kiln::cpu {

inline constexpr Index kWordBytes = sizeof(std::uint32_t);

/// Whether the problem has this anchor, and multiplies bytes.
template <class Anchor>
bool is_of_bytes(const fuse::Problem& problem) {
  return problem.anchor_as<Anchor>() != nullptr && problem.type_of(problem.inputs[1]) == DataType::Int8;
}

inline bool has_signed_rows(const fuse::Problem& problem) {
  return problem.type_of(problem.inputs[0]) == DataType::Int8;
}

/// Collects the sums of neighbouring panels, and takes them through the epilogue together, as that needs long
/// rows to make up for what each of its steps costs.
class SumStrips {
 public:
  SumStrips(Plan& plan, std::vector<Panel> panels, Index max_rows);

  const Panel& operator[](Index panel) const { return panels_[panel]; }
  Index stride() const { return stride_; }

  /// Has `compute(panel's number, sums)` write the sums of `rows` for each of `panels`, in whole vectors.
  template <class Compute>
  void run(const Frame& frame, Range rows, Range panels, const Compute& compute) const {
    for (Index first = panels.begin, next = first; first < panels.end; first = next) {
      const Index column = panels_[first].columns.begin;
      for (; next < panels.end && panels_[next].columns.begin + panels_[next].width <= column + stride_;
           ++next)
        compute(next, frame[sums_] + panels_[next].columns.begin - column);
      finish(frame, {rows.begin, rows.size(), column, panels_[next - 1].columns.end - column});
    }
  }

 private:
  static constexpr Index kColumns = 128;

  void finish(const Frame& frame, const Tile& tile) const;

  const simd::Kernels& simd_;
  std::vector<Panel> panels_;
  /// Just one of these is present.
  std::optional<SumEpilogue> in_registers_;
  std::optional<Epilogue> interpreted_;
  Index stride_;
  Scratch<std::int32_t> sums_;
  Scratch<float> buffer_;
};

}  // namespace kiln::cpu
