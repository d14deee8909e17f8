#include "cuda/program_analysis.h"

#include <algorithm>
#include <numeric>

#include "support/element.h"

namespace kiln::cuda {
namespace {

using fuse::Instruction;
using ir::ScalarFn;
using Kind = LanePattern::Kind;

int alignment_of(std::int64_t factor, int width) { return static_cast<int>(std::gcd(factor % width, width)); }

LanePattern sum_pattern(const LanePattern& a, const LanePattern& b) {
  if (!a.is_uniform() && !b.is_uniform()) return {};
  return {std::max(a.kind, b.kind), std::min(a.alignment, b.alignment)};
}

class LaneAnalysis {
 public:
  LaneAnalysis(const fuse::ScalarProgram& program, int width, std::vector<RegisterFacts>& facts)
      : program_(program), width_(width), facts_(facts) {}

  void run() {
    for (std::size_t index = 0; index < facts_.size(); ++index) {
      const Instruction& instruction = program_.instructions[index];
      RegisterFacts& facts = facts_[index];
      if (instruction.kind == Instruction::Kind::Load) facts.address = of_address(instruction);
      facts.lanes = of_value(instruction, facts.address);
      if (width_ == 1) facts.lanes.kind = facts.address.kind = Kind::Uniform;
    }
  }

 private:
  const LanePattern& lanes(fuse::Register value) const { return facts_[value].lanes; }
  /// Whether the lanes are exactly one aligned group, which no multiple of the width can split.
  bool is_group(const LanePattern& pattern) const {
    return pattern.kind == Kind::Consecutive && pattern.alignment == width_;
  }
  bool is_boundary(const LanePattern& pattern) const {
    return pattern.is_uniform() && pattern.alignment == width_;
  }
  bool is_before_boundary(fuse::Register value) const {
    const Instruction& instruction = program_.instructions[value];
    return instruction.kind == Instruction::Kind::Literal &&
           (instruction.integer & (width_ - 1)) == width_ - 1;
  }

  LanePattern of_address(const Instruction& load) const {
    if (load.predicate() != fuse::kNoRegister && !lanes(load.predicate()).is_uniform()) return {};
    const LanePattern pattern = address_pattern(load.access, width_);
    return load.displacement() == fuse::kNoRegister ? pattern
                                                    : sum_pattern(pattern, lanes(load.displacement()));
  }

  LanePattern of_value(const Instruction& instruction, const LanePattern& address) const {
    switch (instruction.kind) {
      case Instruction::Kind::Literal:
        if (instruction.type != DataType::Int64) return {Kind::Uniform};
        return {Kind::Uniform, alignment_of(instruction.integer, width_), instruction.integer >= 0};
      case Instruction::Kind::Size:
        return {Kind::Uniform, alignment_of(instruction.size.known_factor(), width_),
                instruction.size.bounds().min >= 0};
      case Instruction::Kind::Coordinate:
        if (instruction.axis == program_.rank() - 1) return {Kind::Consecutive, width_, true};
        return {Kind::Uniform, 1, true};
      case Instruction::Kind::AnchorResult: return {};
      case Instruction::Kind::Load: return {address.is_uniform() ? Kind::Uniform : Kind::Varying};
      case Instruction::Kind::Apply: break;
    }
    const bool all_uniform = std::ranges::all_of(instruction.arguments, [&](fuse::Register argument) {
      return argument == fuse::kNoRegister || lanes(argument).is_uniform();
    });
    const fuse::Register second = instruction.arguments[1];
    const bool on_indices =
        second != fuse::kNoRegister && program_.instructions[second].type == DataType::Int64;
    LanePattern pattern = on_indices ? of_index_arithmetic(instruction) : LanePattern{};
    if (all_uniform) pattern.kind = Kind::Uniform;
    return pattern;
  }

  /// Sees through the arithmetic of gathers, and of pads and concatenations along the last axis.
  LanePattern of_index_arithmetic(const Instruction& instruction) const {
    const auto& arguments = instruction.arguments;
    const LanePattern& a = lanes(arguments[0]);
    const LanePattern& b = lanes(arguments[1]);
    const bool splits_groups = is_group(a) && a.non_negative && is_boundary(b) &&
                               program_.instructions[arguments[1]].kind == Instruction::Kind::Literal &&
                               program_.instructions[arguments[1]].integer > 0;
    switch (instruction.fn) {
      case ScalarFn::Add: return sum_pattern(a, b);
      case ScalarFn::Sub: return b.is_uniform() ? sum_pattern(a, b) : LanePattern{};
      case ScalarFn::Mul: return {Kind::Varying, std::min(a.alignment * b.alignment, width_)};
      case ScalarFn::Min:
      case ScalarFn::Max: return {Kind::Varying, std::min(a.alignment, b.alignment)};
      case ScalarFn::Select: return {Kind::Varying, std::min(b.alignment, lanes(arguments[2]).alignment)};
      case ScalarFn::Div: return splits_groups ? LanePattern{Kind::Uniform, 1, true} : LanePattern{};
      case ScalarFn::Rem: return splits_groups ? a : LanePattern{};
      case ScalarFn::Less:
        return uniform_if((is_group(a) && is_boundary(b)) ||
                          (is_group(b) && is_before_boundary(arguments[0])));
      case ScalarFn::LessEqual:
        return uniform_if((is_group(b) && is_boundary(a)) ||
                          (is_group(a) && is_before_boundary(arguments[1])));
      default: return {};
    }
  }

  static LanePattern uniform_if(bool holds) { return {holds ? Kind::Uniform : Kind::Varying}; }

  const fuse::ScalarProgram& program_;
  int width_;
  std::vector<RegisterFacts>& facts_;
};

Phase own_phase(const fuse::Problem& problem, const fuse::ScalarProgram& program,
                const Instruction& instruction) {
  switch (instruction.kind) {
    case Instruction::Kind::AnchorResult: return Phase::Finish;
    case Instruction::Kind::Coordinate:
      return instruction.axis == program.rank() - 1 ? Phase::Columns : Phase::Loads;
    case Instruction::Kind::Load: {
      const Shape& strides = instruction.access.strides;
      const bool same_in_every_row =
          std::all_of(strides.begin(), strides.end() - 1, [](const Dim& stride) { return stride == 0; });
      return same_in_every_row && problem.is_constant(instruction.access) ? Phase::Columns : Phase::Loads;
    }
    default: return Phase::Columns;
  }
}

void find_phases(const fuse::Problem& problem, const fuse::ScalarProgram& program,
                 std::vector<RegisterFacts>& facts) {
  for (std::size_t index = 0; index < facts.size(); ++index) {
    const Instruction& instruction = program.instructions[index];
    Phase phase = own_phase(problem, program, instruction);
    for (const fuse::Register argument : instruction.arguments) {
      if (argument == fuse::kNoRegister) continue;
      const bool is_loaded = program.instructions[argument].kind == Instruction::Kind::Load;
      phase = std::max(phase, is_loaded ? Phase::Finish : facts[argument].phase);
    }
    facts[index].phase = phase;
  }
}

Accuracy needed_of_arguments(const Instruction& instruction, Accuracy of_result) {
  if (!is_float(instruction.type)) return Accuracy::Exact;
  switch (instruction.fn) {
    case ScalarFn::Floor:
    case ScalarFn::Ceil:
    case ScalarFn::Round:
    case ScalarFn::Sign:
    case ScalarFn::Rem: return Accuracy::Exact;
    // These magnify the error of a large argument.
    case ScalarFn::Sin:
    case ScalarFn::Cos:
    case ScalarFn::Tan:
    case ScalarFn::Pow: return std::max(of_result, Accuracy::Full);
    default:
      return is_short_float(instruction.type) && of_result != Accuracy::Exact ? Accuracy::Coarse : of_result;
  }
}

void find_accuracies(const fuse::Problem& problem, const fuse::ScalarProgram& program,
                     std::vector<RegisterFacts>& facts) {
  const auto require = [&](fuse::Register value, Accuracy accuracy) {
    if (value != fuse::kNoRegister) facts[value].accuracy = std::max(facts[value].accuracy, accuracy);
  };
  if (program.stores.empty()) facts.back().accuracy = Accuracy::Full;
  for (const fuse::Store& store : program.stores) {
    const DataType type = problem.type_of(store.access);
    if (!is_short_float(type)) require(store.value, is_float(type) ? Accuracy::Full : Accuracy::Exact);
  }
  for (std::size_t index = facts.size(); index-- > 0;) {
    const Instruction& instruction = program.instructions[index];
    // The last bits of a product vary anyway, and 8 bits ask for less than 16.
    if (instruction.kind == Instruction::Kind::Apply && problem.inputs.size() > 1 &&
        (instruction.fn == ScalarFn::Quantize || instruction.type == DataType::Float8))
      continue;
    for (const fuse::Register argument : instruction.arguments) {
      require(argument, needed_of_arguments(instruction, facts[index].accuracy));
    }
  }
}

}  // namespace

LanePattern address_pattern(const fuse::Access& access, int width) {
  int alignment = alignment_of(access.offset.known_factor(), width);
  for (std::size_t axis = 0; axis + 1 < access.strides.size(); ++axis) {
    alignment = std::min(alignment, alignment_of(access.strides[axis].known_factor(), width));
  }
  const Dim& step = access.strides.back();
  if (width == 1 || step == 0) return {Kind::Uniform, alignment};
  return {step == 1 ? Kind::Consecutive : Kind::Varying, alignment};
}

std::vector<RegisterFacts> analyse(const fuse::Problem& problem, const fuse::ScalarProgram& program,
                                   int width) {
  std::vector<RegisterFacts> facts(program.instructions.size());
  LaneAnalysis(program, width, facts).run();
  find_phases(problem, program, facts);
  find_accuracies(problem, program, facts);
  return facts;
}

}  // namespace kiln::cuda
