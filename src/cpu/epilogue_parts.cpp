#include "cpu/epilogue_parts.h"

namespace kiln::cpu {

using fuse::Instruction;
using fuse::kNoRegister;
using fuse::Register;

std::optional<OperandRows> rows_of(const fuse::Problem& problem, const fuse::Access& access,
                                   const Shape& space, DataType type) {
  if (problem.type_of(access) != type) return std::nullopt;
  if (space.back() != 1 && access.strides.back() != 1) return std::nullopt;
  const std::size_t row_axes = space.size() - 1;
  const auto row_stride =
      fuse::merged_stride(std::span(space).first(row_axes), std::span(access.strides).first(row_axes));
  if (!row_stride) return std::nullopt;
  return OperandRows{access.operand, access.offset.constant(), row_stride->constant()};
}

std::optional<OperandRows> rows_loaded_by(const fuse::Problem& problem, const Instruction& instruction,
                                          const Shape& space, DataType type) {
  const bool is_plain = instruction.kind == Instruction::Kind::Load &&
                        instruction.displacement() == kNoRegister && instruction.predicate() == kNoRegister;
  return is_plain ? rows_of(problem, instruction.access, space, type) : std::nullopt;
}

Register anchor_result(const fuse::ScalarProgram& program) {
  const auto found =
      std::ranges::find(program.instructions, Instruction::Kind::AnchorResult, &Instruction::kind);
  return static_cast<Register>(found - program.instructions.begin());
}

Register only_user(const fuse::ScalarProgram& program, Register value) {
  if (std::ranges::find(program.stores, value, &fuse::Store::value) != program.stores.end())
    return kNoRegister;
  Register user = kNoRegister;
  for (Register index = value + 1; index < std::ssize(program.instructions); ++index) {
    for (const Register argument : program.instructions[index].arguments) {
      if (argument != value) continue;
      if (user != kNoRegister) return kNoRegister;
      user = index;
    }
  }
  return user;
}

}  // namespace kiln::cpu
