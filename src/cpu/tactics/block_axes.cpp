#include "cpu/tactics/block_axes.h"

#include <array>
#include <numeric>

#include "cpu/interpreter.h"
#include "cpu/programs.h"
#include "fuse/program_walks.h"

namespace kiln::cpu {
namespace {

using fuse::Instruction;

// In cycles. Only their proportions matter.
constexpr double kPerStep = 30;
constexpr double kPerRow = 5;
constexpr double kPerVectorElement = 0.1;
constexpr double kPerTransposedElement = 0.5;
constexpr double kPerStridedElement = 1;
constexpr double kPerScalarElement = 2;
constexpr double kPerCacheLine = 3;
constexpr Index kLineElements = 16;

class BlockCost {
 public:
  BlockCost(const fuse::ScalarProgram& program, int row_axis, int column_axis)
      : program_(program),
        row_axis_(row_axis),
        column_axis_(column_axis),
        varies_by_row_(fuse::varies_along(program, row_axis)),
        varies_by_column_(fuse::varies_along(program, column_axis)) {
    const Index columns = std::min(program.space[column_axis].constant(), Interpreter::kBlockSize);
    const Index rows = std::min(program.space[row_axis].constant(), Interpreter::kBlockSize / columns);
    block_ = {static_cast<double>(rows), static_cast<double>(columns)};
  }

  double per_point() const {
    double total = 0;
    for (std::size_t index = 0; index < program_.instructions.size(); ++index) {
      const Size size = {varies_by_row_[index] ? block_.rows : 1,
                         varies_by_column_[index] ? block_.columns : 1};
      total += kPerStep + of_instruction(program_.instructions[index], size);
    }
    for (const fuse::Store& store : program_.stores) total += kPerStep + of_access(store.access, block_);
    return total / (block_.rows * block_.columns);
  }

 private:
  struct Size {
    double rows = 1;
    double columns = 1;

    double cost(double per_element) const { return rows * (kPerRow + columns * per_element); }
  };

  double of_instruction(const Instruction& instruction, Size size) const {
    if (instruction.kind != Instruction::Kind::Load) {
      return size.cost(instruction.type == DataType::Float32 ? kPerVectorElement : kPerScalarElement);
    }
    const bool picks_each_element = std::ranges::any_of(instruction.arguments, [&](fuse::Register argument) {
      return argument != fuse::kNoRegister && varies_by_column_[argument];
    });
    return of_access(instruction.access, size) + (picks_each_element ? size.cost(kPerScalarElement) : 0);
  }

  double of_access(const fuse::Access& access, Size size) const {
    const Index along = std::abs(access.strides[column_axis_].constant());
    const Index down = std::abs(access.strides[row_axis_].constant());
    if (along <= 1) return size.cost(kPerVectorElement);
    if (down == 1 && size.rows >= 4) return size.cost(kPerTransposedElement);
    const Index spacing = std::min({along, down > 0 ? down : along, kLineElements});
    return size.cost(kPerStridedElement + kPerCacheLine * static_cast<double>(spacing) / kLineElements);
  }

  const fuse::ScalarProgram& program_;
  int row_axis_;
  int column_axis_;
  std::vector<bool> varies_by_row_;
  std::vector<bool> varies_by_column_;
  Size block_;
};

}  // namespace

fuse::ScalarProgram with_block_axes_last(const fuse::ScalarProgram& program) {
  const int rank = program.rank();
  if (rank < 2) return program;
  // The given order mostly follows memory, so another must be clearly better.
  constexpr double kClearly = 0.8;
  std::array best = {rank - 2, rank - 1};
  double least = kClearly * BlockCost(program, best[0], best[1]).per_point();
  for (int column_axis = rank - 1; column_axis >= 0; --column_axis) {
    for (int row_axis = rank - 1; row_axis >= 0; --row_axis) {
      if (row_axis == column_axis) continue;
      if (const double cost = BlockCost(program, row_axis, column_axis).per_point(); cost < least) {
        least = cost;
        best = {row_axis, column_axis};
      }
    }
  }
  ir::Axes order(rank);
  std::iota(order.begin(), order.end(), 0);
  for (const int axis : best) {
    std::erase(order, axis);
    order.push_back(axis);
  }
  return fuse::permuted(program, order);
}

}  // namespace kiln::cpu
