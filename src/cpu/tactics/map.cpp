#include "cpu/tactics/map.h"

#include "cpu/interpreter.h"
#include "cpu/programs.h"
#include "cpu/tactics/block_axes.h"
#include "cpu/tactics/family.h"
#include "cpu/tactics/map_pieces.h"
#include "fuse/program_walks.h"

namespace kiln::cpu {
namespace {

/// For each register, the program's space with 1 on the axes along which the register repeats.
std::vector<Shape> own_spaces(const fuse::ScalarProgram& program) {
  std::vector<Shape> spaces(program.instructions.size(), program.space);
  for (int axis = 0; axis < program.rank(); ++axis) {
    const std::vector<bool> varies = fuse::varies_along(program, axis);
    for (std::size_t index = 0; index < spaces.size(); ++index) {
      if (!varies[index]) spaces[index][axis] = 1;
    }
  }
  return spaces;
}

/// The interpreter repeats index arithmetic in each block. So displacements and predicates that take few
/// values, as those of a resize do, are worked out by earlier passes and looked up.
fuse::ScalarProgram with_index_tables(Plan& plan, fuse::ScalarProgram program) {
  constexpr Index kManyPoints = 32768;
  constexpr Index kManyUses = 32;
  constexpr std::size_t kFewInstructions = 4;
  const Index points = count_of(program.space);
  if (points < kManyPoints) return program;
  const std::vector<Shape> spaces = own_spaces(program);
  for (const fuse::Instruction& load : program.instructions) {
    if (load.kind != fuse::Instruction::Kind::Load) continue;
    for (const fuse::Register value : {load.displacement(), load.predicate()}) {
      if (value == fuse::kNoRegister || count_of(spaces[value]) * kManyUses > points) continue;
      fuse::ScalarProgram filler = fuse::pruned({spaces[value], program.instructions, {{value, {}}}});
      if (filler.instructions.size() <= kFewInstructions) continue;
      const DataType type = program.instructions[value].type;
      const fuse::Access table = plan.add_temporary(type, filler.space);
      filler.stores.front().access = table;
      add_map(plan, filler);
      program.instructions[value] = {.kind = fuse::Instruction::Kind::Load, .type = type, .access = table};
    }
  }
  return fuse::pruned(std::move(program));
}

class MapPass final : public Pass {
 public:
  MapPass(Plan& plan, const fuse::ScalarProgram& program) : interpreter_(plan, program) {
    // Tasks meet at whole cache lines, so that no two threads write one.
    constexpr Index kLine = 16;
    const Index tasks = plan.tasks_for(interpreter_.cycles());
    rows_ = Split(interpreter_.rows(), tasks, interpreter_.transposes() ? kLine : 1);
    columns_ = Split(interpreter_.columns(), ceil_div(tasks, rows_.size()), 4 * kLine);
  }

  Index task_count() const override { return rows_.size() * columns_.size(); }

  void run(const Frame& frame, Index task) const override {
    const Range rows = rows_[task / columns_.size()];
    const Range columns = columns_[task % columns_.size()];
    interpreter_.run(frame, Tile{rows.begin, rows.size(), columns.begin, columns.size()});
  }

 private:
  Interpreter interpreter_;
  Split rows_;
  Split columns_;
};

}  // namespace

void add_map(Plan& plan, const fuse::ScalarProgram& program) {
  if (count_of(program.space) == 0) return;
  for (const fuse::ScalarProgram& piece : pieces_of(program))
    plan.add<MapPass>(with_block_axes_last(fuse::coalesced(with_index_tables(plan, piece), false)));
}

void add_copy(Plan& plan, const fuse::View& from, const fuse::Access& to) {
  fuse::ScalarProgram program{.space = from.shape};
  program.stores.push_back({append_load(program, from, plan.problem().type_of(from)), to});
  add_map(plan, program);
}

fuse::View densified(Plan& plan, const fuse::View& view, DataType type) {
  if (plan.problem().type_of(view) == type && fuse::merged_stride(view.shape, view.strides) == Dim(1))
    return view;
  fuse::View dense = plan.add_temporary(type, view.shape);
  add_copy(plan, view, dense);
  return dense;
}

const Family kMapFamily = {
    .name = "map",
    .accepts = [](const fuse::Problem& problem,
                  const Target&) { return !problem.anchor && problem.links.empty(); },
    .plan = [](Plan& plan, const Request&) { add_map(plan, plan.problem().epilogue); },
};

}  // namespace kiln::cpu
