#pragma once

#include <optional>

#include "cpu/epilogue_parts.h"

namespace kiln::cpu {

/// The epilogue of a float32 kernel. As much of it as fits a simd::Destination is done in the kernel's
/// registers, and the rest by the interpreter while the tile is in the cache.
///
///     const simd::Destination to = epilogue.begin(frame, tile, buffer, stride);
///     kernel(..., to);
///     epilogue.end(frame, tile, to);
///
/// Row r of a tile is row `tile.row + r * row_step` of the result.
class Epilogue {
 public:
  enum class Ending : std::uint8_t {
    Stored,
    InBuffer,  // For a link of a chain. What its one store would write stays in the caller's buffer.
  };

  /// For the epilogue of the plan's problem.
  explicit Epilogue(Plan& plan, Ending ending = Ending::Stored);

  /// Whether kernels write to the output itself, and need no buffer.
  bool is_direct() const { return output_.has_value(); }
  /// Room for `count` floats, if a buffer is needed.
  Scratch<float> reserve_buffer(Plan& plan, Index count) const {
    return plan.reserve<float>(is_direct() ? 0 : count);
  }

  simd::Destination begin(const Frame& frame, const Tile& tile, float* buffer, Index buffer_stride,
                          Index row_step = 1) const;
  void end(const Frame& frame, const Tile& tile, const simd::Destination& written, Index row_step = 1) const;

  /// The whole epilogue, for results that are already in `buffer`. It may overwrite them.
  void apply(const Frame& frame, const Tile& tile, float* buffer, Index buffer_stride,
             Index row_step = 1) const;

 private:
  bool absorb(ir::ScalarFn fn, const fuse::Instruction& other, const std::optional<OperandRows>& matrix);

  const simd::Kernels* simd_;
  std::optional<OperandRows> scale_;
  std::optional<OperandRows> bias_;
  std::optional<OperandRows> residual_;
  std::optional<float> low_;
  std::optional<float> high_;
  /// At most one of these is present.
  std::optional<OperandRows> output_;
  std::optional<Interpreter> rest_;
};

}  // namespace kiln::cpu
