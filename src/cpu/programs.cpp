#include "cpu/programs.h"

#include <algorithm>
#include <utility>

#include "fuse/program_walks.h"

namespace kiln::cpu {
namespace {

using Kind = fuse::Instruction::Kind;

fuse::Register append(fuse::ScalarProgram& program, fuse::Instruction instruction) {
  program.instructions.push_back(std::move(instruction));
  return last_of(program);
}

}  // namespace

fuse::Register append_load(fuse::ScalarProgram& program, const fuse::Access& access, DataType type) {
  return append(program, {.kind = Kind::Load, .type = type, .access = access});
}

fuse::Register append_literal(fuse::ScalarProgram& program, double value, DataType type) {
  return append(program, {.kind = Kind::Literal,
                          .type = type,
                          .real = value,
                          .integer = is_float(type) ? 0 : static_cast<std::int64_t>(value)});
}

fuse::Register append_anchor_result(fuse::ScalarProgram& program, DataType type) {
  return append(program, {.kind = Kind::AnchorResult, .type = type});
}

fuse::Register append_apply(fuse::ScalarProgram& program, ir::ScalarFn fn, fuse::Register a,
                            fuse::Register b) {
  const DataType type = program.instructions[a].type;
  return append(program,
                {.kind = Kind::Apply, .type = type, .fn = fn, .arguments = {a, b, fuse::kNoRegister}});
}

fuse::Register last_of(const fuse::ScalarProgram& program) {
  return static_cast<fuse::Register>(program.instructions.size()) - 1;
}

fuse::Register append_instructions(fuse::ScalarProgram& program, const fuse::ScalarProgram& other) {
  const auto shift = static_cast<fuse::Register>(program.instructions.size());
  for (fuse::Instruction instruction : other.instructions) {
    for (fuse::Register& argument : instruction.arguments)
      argument += argument != fuse::kNoRegister ? shift : 0;
    append(program, std::move(instruction));
  }
  return last_of(program);
}

Region whole_region(const fuse::ScalarProgram& program) {
  Region region;
  for (const Dim& size : program.space) region.push_back({0, size.constant()});
  return region;
}

fuse::ScalarProgram restricted_to(const fuse::ScalarProgram& program, const Region& region) {
  fuse::ScalarProgram part{.stores = program.stores};
  for (const Range& range : region) part.space.emplace_back(range.size());
  std::vector<fuse::Register> moved;
  for (fuse::Instruction instruction : program.instructions) {
    for (fuse::Register& argument : instruction.arguments) {
      if (argument != fuse::kNoRegister) argument = moved[argument];
    }
    const Index shift = instruction.kind == Kind::Coordinate ? region[instruction.axis].begin : 0;
    moved.push_back(append(part, std::move(instruction)));
    if (shift == 0) continue;
    const fuse::Register amount = append_literal(part, static_cast<double>(shift), DataType::Int64);
    moved.back() = append_apply(part, ir::ScalarFn::Add, moved.back(), amount);
  }
  for (fuse::Store& store : part.stores) store.value = moved[store.value];
  for (fuse::Access* access : fuse::accesses_of(part)) {
    for (std::size_t axis = 0; axis < region.size(); ++axis) {
      access->offset += access->strides[axis] * region[axis].begin;
      if (region[axis].size() == 1) access->strides[axis] = 0;
    }
  }
  return part;
}

fuse::ScalarProgram coalesced_to_rows(const fuse::ScalarProgram& program, std::int64_t columns) {
  fuse::ScalarProgram result = fuse::coalesced(program, false);
  const std::int64_t length = result.space.back().constant();
  const bool reads_last_coordinate =
      std::ranges::any_of(result.instructions, [&](const fuse::Instruction& instruction) {
        return instruction.kind == Kind::Coordinate && instruction.axis == result.rank() - 1;
      });
  if (length == columns || length % columns != 0 || reads_last_coordinate) return result;
  result.space.back() = length / columns;
  result.space.emplace_back(columns);
  const auto cut = [&](Shape& strides) { strides.insert(strides.end() - 1, strides.back() * columns); };
  for (fuse::Instruction& instruction : result.instructions) {
    if (instruction.kind == Kind::Load) cut(instruction.access.strides);
  }
  for (fuse::Store& store : result.stores) cut(store.access.strides);
  return result;
}

DataType widest_of_kind(DataType type) {
  if (is_float(type)) return DataType::Float64;
  return type == DataType::UInt64 ? type : DataType::Int64;
}

}  // namespace kiln::cpu
