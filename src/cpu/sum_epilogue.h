#pragma once

#include <vector>

#include "cpu/epilogue_parts.h"

namespace kiln::cpu {

/// The epilogue of a product of integers, where all of it fits a simd::SumEnding.
class SumEpilogue {
 public:
  static std::optional<SumEpilogue> of(const fuse::Problem& problem);

  simd::SumEnding ending(const Frame& frame, const Tile& tile) const;

 private:
  class Matcher;

  struct Step {
    simd::SumStep step;
    std::optional<OperandRows> operand;
  };

  std::optional<OperandRows> scale_;
  std::optional<OperandRows> bias_;
  std::vector<Step> steps_;
  simd::SumEnding::Stored stored_ = simd::SumEnding::Stored::Floats;
  OperandRows output_;
};

}  // namespace kiln::cpu
