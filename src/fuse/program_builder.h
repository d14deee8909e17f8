#pragma once

#include <vector>

#include "fuse/scalar_program.h"

namespace kiln::fuse {

/// Writes a scalar program with no dead or duplicate instruction. The registers that it gives are in compute
/// types.
class ProgramBuilder {
 public:
  const Instruction& operator[](Register source) const { return instructions_[source]; }

  Register zero(DataType type);
  /// The first element of a tensor.
  Register literal(const Tensor& tensor);
  /// As int64.
  Register size(const Dim& dim);
  Register coordinate(int axis);
  Register anchor_result(DataType type);
  Register load(DataType type, Access access, Register displacement, Register predicate);
  /// Any function but Cast.
  Register apply(ir::ScalarFn fn, Register a, Register b = kNoRegister, Register c = kNoRegister);
  /// Rounds if `type` is a 16-bit float.
  Register cast(Register source, DataType type);
  /// One conversion, exactly as given.
  Register convert(ir::ScalarFn fn, Register source, DataType type);

  // In these two, a condition of kNoRegister is true.
  Register both(Register a, Register b);
  Register select(Register condition, Register if_true, Register if_false);

  ScalarProgram epilogue(Shape space, std::vector<Store> stores) const;
  ScalarProgram prologue(Shape space, Register result) const;

 private:
  Register add(Instruction instruction);

  std::vector<Instruction> instructions_;
};

}  // namespace kiln::fuse
