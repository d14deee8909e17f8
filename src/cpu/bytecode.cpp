#include "cpu/bytecode.h"

#include <cstring>

#include "cpu/programs.h"
#include "fuse/program_walks.h"
#include "support/element.h"

namespace kiln::cpu {
namespace {

using fuse::Instruction;

class Compiler {
 public:
  Compiler(const Plan& plan, const fuse::ScalarProgram& program, DataType exchange_type)
      : plan_(plan),
        program_(program),
        exchange_type_(exchange_type),
        added_axes_(std::max(2 - program.rank(), 0)),
        step_of_(program.instructions.size(), Step::kNone) {}

  Bytecode compile() && {
    code_.space = with_added_axes(program_.space, 1);
    for (std::size_t index = 0; index < step_of_.size(); ++index) {
      step_of_[index] = translate(program_.instructions[index]);
      // Storing at once frees the value's slot early.
      for (const fuse::Store& store : program_.stores) {
        if (store.value != static_cast<int>(index)) continue;
        add_store(step_of_[index], place_of(store.access), plan_.problem().type_of(store.access));
      }
    }
    if (program_.stores.empty()) add_store(step_of_.back(), Place{}, exchange_type_);
    assign_slots();
    return std::move(code_);
  }

 private:
  Extents with_added_axes(const Shape& dims, Index filler) const {
    Extents extents = extents_of(dims);
    extents.insert(extents.begin(), added_axes_, filler);
    return extents;
  }

  Place place_of(const fuse::Access& access) const {
    return {access.operand, access.offset.constant(), with_added_axes(access.strides, 0)};
  }

  int add(Step step) {
    step.element_size = static_cast<Index>(size_of(step.type));
    code_.steps.push_back(std::move(step));
    return static_cast<int>(code_.steps.size()) - 1;
  }

  template <class Value>
  int add_constant(DataType type, Value value) {
    Step step{.kind = Step::Kind::Constant, .type = type};
    dispatch(type, [&]<class T>() {
      const T element = convert<T>(value);
      std::memcpy(step.bits.data(), &element, sizeof(T));
    });
    return add(std::move(step));
  }

  int converted(int value, DataType to, ir::ScalarFn fn = ir::ScalarFn::Cast) {
    const DataType from = code_.steps[value].type;
    if (from == to) return value;
    Step step{.kind = Step::Kind::Vector, .type = to, .arguments = {value, Step::kNone, Step::kNone}};
    if (fn == ir::ScalarFn::Cast) step.vector = plan_.simd().cast(from, to);
    if (fn == ir::ScalarFn::Quantize && from == DataType::Float32)
      step.vector = plan_.simd().quantize_bytes(to == DataType::Int8);
    if (step.vector == nullptr) {
      step.kind = Step::Kind::Scalar;
      step.scalar = ir::scalar_loop(fn, from, to);
    }
    return add(std::move(step));
  }

  void add_store(int value, Place place, DataType type) {
    const int stored = converted(value, type);
    code_.steps[stored].sink = add({.kind = Step::Kind::Store,
                                    .type = type,
                                    .arguments = {stored, Step::kNone, Step::kNone},
                                    .place = std::move(place)});
  }

  std::array<int, 3> arguments_of(const Instruction& instruction) const {
    std::array<int, 3> arguments = instruction.arguments;
    for (int& argument : arguments)
      argument = argument == fuse::kNoRegister ? Step::kNone : step_of_[argument];
    return arguments;
  }

  int translate_load(const Instruction& load) {
    const bool is_plain = load.displacement() == fuse::kNoRegister && load.predicate() == fuse::kNoRegister;
    return add({.kind = is_plain ? Step::Kind::Load : Step::Kind::Gather,
                .type = plan_.problem().type_of(load.access),
                .arguments = arguments_of(load),
                .place = place_of(load.access)});
  }

  int translate_apply(const Instruction& apply) {
    Step step{.kind = Step::Kind::Vector, .type = apply.type, .arguments = arguments_of(apply)};
    if (is_conversion(apply.fn)) return converted(step.arguments[0], apply.type, apply.fn);
    const DataType operands = code_.steps[step.arguments[ir::arity(apply.fn) - 1]].type;
    step.vector = plan_.simd().function(apply.fn, operands);
    if (step.vector == nullptr && apply.fn == ir::ScalarFn::Select) {
      step.kind = Step::Kind::Select;
    } else if (step.vector == nullptr) {
      step.kind = Step::Kind::Scalar;
      step.scalar = ir::scalar_loop(apply.fn, operands);
    }
    return add(std::move(step));
  }

  int translate(const Instruction& instruction) {
    const DataType type = instruction.type;
    switch (instruction.kind) {
      case Instruction::Kind::Literal:
        return is_float(type) ? add_constant(type, instruction.real)
                              : add_constant(type, instruction.integer);
      case Instruction::Kind::Size: return add_constant(type, instruction.size.constant());
      case Instruction::Kind::Coordinate:
        return add({.kind = Step::Kind::Coordinate, .type = type, .axis = instruction.axis + added_axes_});
      case Instruction::Kind::AnchorResult:
        return converted(add({.kind = Step::Kind::Load, .type = exchange_type_}), type);
      case Instruction::Kind::Load: return converted(translate_load(instruction), type);
      case Instruction::Kind::Apply: break;
    }
    return translate_apply(instruction);
  }

  void assign_slots() {
    std::vector<Step>& steps = code_.steps;
    std::vector<int> uses_left(steps.size());
    for (const Step& step : steps) {
      for (const int argument : step.arguments) {
        if (argument != Step::kNone) ++uses_left[argument];
      }
    }
    const auto has_slot = [](const Step& step) {
      return step.kind != Step::Kind::Constant && step.kind != Step::Kind::Store;
    };
    std::vector<int> free_slots;
    for (Step& step : steps) {
      if (has_slot(step)) {
        if (free_slots.empty()) free_slots.push_back(code_.slot_count++);
        step.slot = free_slots.back();
        free_slots.pop_back();
      }
      for (const int argument : step.arguments) {
        if (argument == Step::kNone || --uses_left[argument] > 0) continue;
        if (has_slot(steps[argument])) free_slots.push_back(steps[argument].slot);
      }
    }
  }

  const Plan& plan_;
  const fuse::ScalarProgram& program_;
  DataType exchange_type_;
  int added_axes_;
  std::vector<int> step_of_;
  Bytecode code_;
};

}  // namespace

Bytecode compile(const Plan& plan, const fuse::ScalarProgram& program, DataType exchange_type) {
  return Compiler(plan, fuse::pruned(program), exchange_type).compile();
}

}  // namespace kiln::cpu
