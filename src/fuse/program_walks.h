#pragma once

// Walks over a scalar program that the fuser and the back ends share.

#include <span>
#include <vector>

#include "fuse/scalar_program.h"

namespace kiln::fuse {

/// Pointers to the accesses of the loads and stores, as const as the program.
template <class Program>
auto accesses_of(Program& program) {
  std::vector<decltype(&program.stores.front().access)> accesses;
  for (auto& instruction : program.instructions) {
    if (instruction.kind == Instruction::Kind::Load) accesses.push_back(&instruction.access);
  }
  for (auto& store : program.stores) accesses.push_back(&store.access);
  return accesses;
}

/// The program without the instructions that no store needs. A prologue needs its last.
ScalarProgram pruned(ScalarProgram program);

/// The program whose axis i is axis `order[i]` of this one.
ScalarProgram permuted(ScalarProgram program, std::span<const int> order);

}  // namespace kiln::fuse
