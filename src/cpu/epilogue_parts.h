#pragma once

// Finds the parts of an epilogue that a kernel can do in its registers.

#include <optional>

#include "cpu/interpreter.h"

namespace kiln::cpu {

/// The rows of an operand, where they are dense and evenly spaced.
struct OperandRows {
  int operand = 0;
  Index offset = 0;
  Index row_stride = 0;

  template <class T = float>
  T* at(const Frame& frame, const Tile& tile) const {
    return frame.operand<T>(operand) + offset + tile.row * row_stride + tile.column;
  }
};

/// Of an operand of that type.
std::optional<OperandRows> rows_of(const fuse::Problem& problem, const fuse::Access& access,
                                   const Shape& space, DataType type = DataType::Float32);
/// The same for what an instruction reads, if it is a load with no displacement or predicate.
std::optional<OperandRows> rows_loaded_by(const fuse::Problem& problem, const fuse::Instruction& instruction,
                                          const Shape& space, DataType type = DataType::Float32);

fuse::Register anchor_result(const fuse::ScalarProgram& program);
/// The instruction that reads `value`, if it is read once and not stored.
fuse::Register only_user(const fuse::ScalarProgram& program, fuse::Register value);

}  // namespace kiln::cpu
