#include "cpu/tactics/map_pieces.h"

#include <algorithm>
#include <optional>

#include "cpu/programs.h"
#include "fuse/program_walks.h"

namespace kiln::cpu {
namespace {

using fuse::Instruction;
using fuse::kNoRegister;
using fuse::Register;
using fuse::ScalarProgram;
using ir::ScalarFn;
using Kind = Instruction::Kind;

/// With fewer points, another pass costs more than the selects that it saves.
constexpr Index kFewestPointsToCut = 1024;
/// Cuts along several axes multiply.
constexpr int kMostNestedCuts = 6;

/// A comparison of a coordinate with a number.
struct Boundary {
  int axis = 0;
  Index position = 0;
  /// Otherwise it holds from the position on.
  bool holds_before = false;

  auto operator<=>(const Boundary&) const = default;
};

std::optional<Index> integer_of(const Instruction& instruction) {
  if (instruction.kind == Kind::Size) return instruction.size.constant();
  const bool is_integer = instruction.kind == Kind::Literal && !is_float(instruction.type);
  return is_integer ? std::optional(instruction.integer) : std::nullopt;
}

/// The two forms that fusion writes: `coordinate < n` and `n <= coordinate`.
std::optional<Boundary> as_boundary(const Instruction& test, const ScalarProgram& program) {
  if (test.kind != Kind::Apply || (test.fn != ScalarFn::Less && test.fn != ScalarFn::LessEqual))
    return std::nullopt;
  const bool holds_before = test.fn == ScalarFn::Less;
  const Instruction& coordinate = program.instructions[test.arguments[holds_before ? 0 : 1]];
  const std::optional<Index> position =
      integer_of(program.instructions[test.arguments[holds_before ? 1 : 0]]);
  if (coordinate.kind != Kind::Coordinate || !position) return std::nullopt;
  return Boundary{coordinate.axis, *position, holds_before};
}

Instruction literal(DataType type, Index value) {
  return {.kind = Kind::Literal, .type = type, .integer = value};
}

/// Without the comparisons that have one outcome throughout the region, and what those rule out.
ScalarProgram decided_within(ScalarProgram program, const Region& region) {
  std::vector<Instruction>& instructions = program.instructions;
  // For each register, the one that has its value now.
  std::vector<Register> equals;
  const auto known = [&](Register condition) {
    return condition != kNoRegister ? integer_of(instructions[condition]) : std::nullopt;
  };
  for (Instruction& instruction : instructions) {
    auto& arguments = instruction.arguments;
    for (Register& argument : arguments) argument = argument != kNoRegister ? equals[argument] : argument;
    Register& equal = equals.emplace_back(static_cast<Register>(equals.size()));
    const auto applies = [&](ScalarFn fn) { return instruction.kind == Kind::Apply && instruction.fn == fn; };

    if (const std::optional<Boundary> boundary = as_boundary(instruction, program)) {
      const bool is_before = region[boundary->axis].end <= boundary->position;
      if (is_before || region[boundary->axis].begin >= boundary->position)
        instruction = literal(DataType::Bool, is_before == boundary->holds_before ? 1 : 0);
    } else if (applies(ScalarFn::Select)) {
      if (const auto condition = known(arguments[0])) equal = arguments[*condition != 0 ? 1 : 2];
    } else if (applies(ScalarFn::And) && instruction.type == DataType::Bool) {
      for (const int side : {0, 1}) {
        if (const auto condition = known(arguments[side]))
          equal = arguments[*condition != 0 ? 1 - side : side];
      }
    } else if (instruction.kind == Kind::Load) {
      const std::optional<Index> predicate = known(instruction.predicate());
      if (predicate) arguments[1] = kNoRegister;
      if (predicate == 0) instruction = literal(instruction.type, 0);
    }
  }
  for (fuse::Store& store : program.stores) store.value = equals[store.value];
  return fuse::pruned(std::move(program));
}

/// The middle boundary of the outermost axis that has any.
std::optional<Boundary> next_cut(const ScalarProgram& program) {
  std::vector<Boundary> boundaries;
  for (const Instruction& instruction : program.instructions) {
    if (const auto boundary = as_boundary(instruction, program)) boundaries.push_back(*boundary);
  }
  if (boundaries.empty()) return std::nullopt;
  std::ranges::sort(boundaries);
  return boundaries[std::ranges::count(boundaries, boundaries.front().axis, &Boundary::axis) / 2];
}

void add_pieces(const ScalarProgram& whole, const Region& region, int cuts_left,
                std::vector<ScalarProgram>& pieces) {
  const ScalarProgram program = decided_within(whole, region);
  Index points = 1;
  for (const Range& range : region) points *= range.size();
  const std::optional<Boundary> cut = next_cut(program);
  if (!cut || cuts_left == 0 || points < kFewestPointsToCut)
    return pieces.push_back(restricted_to(program, region));
  Region before = region;
  Region after = region;
  before[cut->axis].end = after[cut->axis].begin = cut->position;
  add_pieces(program, before, cuts_left - 1, pieces);
  add_pieces(program, after, cuts_left - 1, pieces);
}

}  // namespace

std::vector<ScalarProgram> pieces_of(const ScalarProgram& program) {
  if (!next_cut(program)) return {program};
  std::vector<ScalarProgram> pieces;
  add_pieces(program, whole_region(program), kMostNestedCuts, pieces);
  return pieces;
}

}  // namespace kiln::cpu
