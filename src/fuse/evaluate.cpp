// The meaning of a problem. A register is a vector with one element for each point of the space.

#include "ir/evaluate.h"

#include <algorithm>
#include <cstring>

#include "fuse/problem.h"
#include "support/element.h"
#include "support/error.h"

namespace kiln::fuse {
namespace {

using Kind = Instruction::Kind;
using Positions = std::vector<std::int64_t>;

// `offset + sum(c[i] * strides[i])` for each point c, in row-major order.
Positions affine_positions(const Extents& space, std::int64_t offset, const Extents& strides) {
  if (element_count(space) == 0) return {};
  Positions positions = {offset};
  for (std::size_t axis = 0; axis < space.size(); ++axis) {
    Positions finer;
    finer.reserve(positions.size() * space[axis]);
    for (const std::int64_t position : positions) {
      for (std::int64_t step = 0; step < space[axis]; ++step)
        finer.push_back(position + step * strides[axis]);
    }
    positions = std::move(finer);
  }
  return positions;
}

Positions positions_of(const Access& access, const Extents& space, const Bindings& sizes) {
  ensure(access.strides.size() == space.size(), "an access has the wrong rank");
  return affine_positions(space, access.offset.evaluate(sizes), kiln::evaluate(access.strides, sizes));
}

void copy_element(Tensor& to, std::int64_t to_position, const Tensor& from, std::int64_t from_position) {
  ensure(to_position >= 0 && to_position < to.size(), "a problem writes outside its operand");
  ensure(from_position >= 0 && from_position < from.size(), "a problem reads outside its operand");
  const std::size_t bytes = size_of(from.type());
  std::memcpy(static_cast<std::byte*>(to.mutable_data()) + to_position * bytes,
              from.bytes().data() + from_position * bytes, bytes);
}

template <class T>
Tensor repeated(DataType type, std::int64_t count, T value) {
  return Tensor::copy_of(type, {count}, std::vector<T>(count, value));
}

class Evaluator {
 public:
  Evaluator(const Problem& problem, std::span<Tensor> operands, const Bindings& sizes)
      : problem_(problem), operands_(operands), sizes_(sizes) {}

  void run() {
    if (problem_.anchor) {
      const std::vector<Tensor> results = ir::evaluate(*problem_.anchor, anchor_operands(), sizes_);
      anchor_result_ = results.front();
      for (std::size_t index = 0; index < problem_.outputs.size(); ++index) {
        const View& view = problem_.outputs[index];
        write(view, kiln::evaluate(view.shape, sizes_), results[index]);
      }
    }
    if (!problem_.epilogue.empty()) run(problem_.epilogue);
  }

 private:
  std::vector<Tensor> anchor_operands() {
    std::vector<Tensor> tensors;
    if (!problem_.prologue.empty()) tensors.push_back(run(problem_.prologue));
    for (const View& view : problem_.inputs) {
      const Extents shape = kiln::evaluate(view.shape, sizes_);
      tensors.push_back(read(view.operand, positions_of(view, shape, sizes_)).reshaped(shape));
    }
    for (Tensor& tensor : tensors) tensor = tensor.converted(compute_type(tensor.type()));
    return tensors;
  }

  // Gives the last register, in the shape of the space.
  Tensor run(const ScalarProgram& program) {
    const Extents space = kiln::evaluate(program.space, sizes_);
    std::vector<Tensor> registers;
    for (const Instruction& instruction : program.instructions) {
      registers.push_back(compute(instruction, space, registers));
    }
    for (const Store& store : program.stores) write(store.access, space, registers[store.value]);
    return registers.back().reshaped(space);
  }

  Tensor compute(const Instruction& instruction, const Extents& space, const std::vector<Tensor>& registers) {
    const std::int64_t points = element_count(space);
    switch (instruction.kind) {
      case Kind::Literal:
        return (is_float(instruction.type) ? repeated(DataType::Float64, points, instruction.real)
                                           : repeated(DataType::Int64, points, instruction.integer))
            .converted(instruction.type);
      case Kind::Size: return repeated(DataType::Int64, points, instruction.size.evaluate(sizes_));
      case Kind::Coordinate: {
        Extents strides(space.size(), 0);
        strides[instruction.axis] = 1;
        return Tensor::copy_of(DataType::Int64, {points}, affine_positions(space, 0, strides));
      }
      case Kind::AnchorResult:
        ensure(anchor_result_.type() == instruction.type, "an anchor's result is read as another type");
        return anchor_result_.reshaped({points});
      case Kind::Load: return load(instruction, space, registers);
      case Kind::Apply: break;
    }
    std::vector<Tensor> arguments;
    for (const Register argument : instruction.arguments) {
      if (argument != kNoRegister) arguments.push_back(registers[argument]);
    }
    ir::Map map{instruction.fn};
    if (is_conversion(map.fn)) map.to = instruction.type;
    Tensor result = ir::evaluate(map, arguments).front();
    ensure(result.type() == instruction.type, "an instruction has the wrong type");
    return result;
  }

  Tensor load(const Instruction& instruction, const Extents& space, const std::vector<Tensor>& registers) {
    Positions from = positions_of(instruction.access, space, sizes_);
    if (instruction.displacement() != kNoRegister) {
      const auto displacements = registers[instruction.displacement()].values<std::int64_t>();
      std::ranges::transform(from, displacements, from.begin(), std::plus<std::uint64_t>());
    }
    std::span<const bool> enabled;
    if (instruction.predicate() != kNoRegister) enabled = registers[instruction.predicate()].values<bool>();
    return read(instruction.access.operand, from, enabled).converted(instruction.type);
  }

  // With no `enabled`, reads every position.
  Tensor read(int operand, const Positions& from, std::span<const bool> enabled = {}) const {
    Tensor values = Tensor::zeros(operands_[operand].type(), {std::ssize(from)});
    for (std::int64_t point = 0; point < values.size(); ++point) {
      if (enabled.empty() || enabled[point]) copy_element(values, point, operands_[operand], from[point]);
    }
    return values;
  }

  void write(const Access& access, const Extents& space, const Tensor& values) {
    Tensor& operand = operands_[access.operand];
    const Tensor stored = values.converted(operand.type());
    const Positions to = positions_of(access, space, sizes_);
    for (std::int64_t point = 0; point < std::ssize(to); ++point) {
      copy_element(operand, to[point], stored, point);
    }
  }

  const Problem& problem_;
  std::span<Tensor> operands_;
  const Bindings& sizes_;
  Tensor anchor_result_;
};

}  // namespace

void evaluate(const Problem& problem, std::span<Tensor> operands, const Bindings& sizes) {
  ensure(operands.size() == problem.operands.size(), "a problem was given the wrong number of operands");
  for (std::size_t index = 0; index < operands.size(); ++index) {
    const Operand& operand = problem.operands[index];
    ensure(operands[index].type() == operand.type && operands[index].size() == operand.size.evaluate(sizes),
           "a problem was given an operand of the wrong type or size");
  }
  if (problem.links.empty()) return Evaluator(problem, operands, sizes).run();
  for (const Problem& link : problem.links) Evaluator(link, operands, sizes).run();
}

Positions stored_positions(const Problem& problem, int operand, const Bindings& sizes) {
  Positions stored;
  const auto append = [&](const Positions& more) { stored.insert(stored.end(), more.begin(), more.end()); };
  for (const Problem& link : problem.links) append(stored_positions(link, operand, sizes));
  for (const View& view : problem.outputs) {
    if (view.operand == operand) append(positions_of(view, kiln::evaluate(view.shape, sizes), sizes));
  }
  for (const Store& store : problem.epilogue.stores) {
    if (store.access.operand == operand)
      append(positions_of(store.access, kiln::evaluate(problem.epilogue.space, sizes), sizes));
  }
  return stored;
}

}  // namespace kiln::fuse
