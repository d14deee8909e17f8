#include "fuse/program_walks.h"

#include <algorithm>
#include <utility>

namespace kiln::fuse {

ScalarProgram pruned(ScalarProgram program) {
  std::vector<Instruction> before = std::exchange(program.instructions, {});
  std::vector<bool> needed(before.size());
  for (const Store& store : program.stores) needed[store.value] = true;
  if (program.stores.empty() && !needed.empty()) needed.back() = true;
  for (std::size_t index = before.size(); index-- > 0;) {
    for (const Register argument : before[index].arguments) {
      if (needed[index] && argument != kNoRegister) needed[argument] = true;
    }
  }
  std::vector<Register> renumbered(before.size(), kNoRegister);
  for (std::size_t index = 0; index < before.size(); ++index) {
    if (!needed[index]) continue;
    for (Register& argument : before[index].arguments) {
      if (argument != kNoRegister) argument = renumbered[argument];
    }
    renumbered[index] = static_cast<Register>(program.instructions.size());
    program.instructions.push_back(std::move(before[index]));
  }
  for (Store& store : program.stores) store.value = renumbered[store.value];
  return program;
}

ScalarProgram permuted(ScalarProgram program, std::span<const int> order) {
  const auto permute = [&](Shape& dims) {
    const Shape before = dims;
    for (std::size_t axis = 0; axis < order.size(); ++axis) dims[axis] = before[order[axis]];
  };
  permute(program.space);
  for (Access* access : accesses_of(program)) permute(access->strides);
  for (Instruction& instruction : program.instructions) {
    if (instruction.kind == Instruction::Kind::Coordinate)
      instruction.axis = static_cast<int>(std::ranges::find(order, instruction.axis) - order.begin());
  }
  return program;
}

}  // namespace kiln::fuse
