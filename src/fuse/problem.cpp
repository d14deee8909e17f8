#include "fuse/problem.h"

#include <algorithm>
#include <functional>
#include <utility>

#include "support/error.h"

namespace kiln::fuse {
namespace {

using Kind = Instruction::Kind;

// `ProblemT` is Problem, const or not.
template <class ProblemT, class DimT>
void for_each_dim(ProblemT& problem, const std::function<void(DimT&)>& visit) {
  const auto visit_all = [&](auto& dims) { std::ranges::for_each(dims, std::cref(visit)); };
  const auto visit_access = [&](auto& access) {
    visit(access.offset);
    visit_all(access.strides);
  };
  for (auto& operand : problem.operands) visit(operand.size);
  if (problem.anchor) ir::for_each_dim(*problem.anchor, visit);
  for (auto* views : {&problem.inputs, &problem.outputs}) {
    for (auto& view : *views) {
      visit_all(view.shape);
      visit_access(view);
    }
  }
  for (auto* program : {&problem.prologue, &problem.epilogue}) {
    visit_all(program->space);
    for (auto& instruction : program->instructions) {
      visit(instruction.size);
      visit_access(instruction.access);
    }
    for (auto& store : program->stores) visit_access(store.access);
  }
  for (auto& link : problem.links) for_each_dim<ProblemT, DimT>(link, visit);
}

void substitute(Problem& problem, const std::function<Dim(const Dim&)>& replace) {
  for_each_dim<Problem, Dim>(problem, [&](Dim& dim) { dim = dim.substitute(replace); });
}

void clear_unit_strides(Access& access, const Shape& shape) {
  for (std::size_t axis = 0; axis < access.strides.size(); ++axis) {
    if (shape[axis] == 1) access.strides[axis] = 0;
  }
}

Shape windowed_shape(const Shape& x, const ir::Window& window, const Dim& channels) {
  Shape shape = {x.front()};
  shape.insert(shape.end(), window.output.begin(), window.output.end());
  shape.push_back(channels);
  return shape;
}

Shape matmul_shape(const Shape& a, const Shape& b) {
  Shape shape = a;
  shape.back() = b.back();
  for (std::size_t axis = 0; axis + 2 < b.size(); ++axis) {
    if (a[axis] == 1) shape[axis] = b[axis];
  }
  return shape;
}

std::string_view role_name(Operand::Role role) {
  switch (role) {
    case Operand::Role::Input: return "input";
    case Operand::Role::Constant: return "constant";
    case Operand::Role::Internal: return "internal";
    case Operand::Role::Output: break;
  }
  return "output";
}

std::string describe(const Access& access) {
  return kiln::format("@{} offset {} strides {}", access.operand, access.offset, access.strides);
}

std::string describe(const Instruction& instruction) {
  switch (instruction.kind) {
    case Kind::Literal:
      return is_float(instruction.type) ? kiln::format("{}", instruction.real)
                                        : kiln::format("{}", instruction.integer);
    case Kind::Size: return kiln::format("size {}", instruction.size);
    case Kind::Coordinate: return kiln::format("coordinate {}", instruction.axis);
    case Kind::AnchorResult: return "anchor";
    case Kind::Load: {
      std::string text = "load " + describe(instruction.access);
      if (instruction.displacement() != kNoRegister) {
        text += kiln::format(" plus r{}", instruction.displacement());
      }
      if (instruction.predicate() != kNoRegister) text += kiln::format(" if r{}", instruction.predicate());
      return text;
    }
    case Kind::Apply: break;
  }
  std::string text(to_string(instruction.fn));
  for (const Register argument : instruction.arguments) {
    if (argument != kNoRegister) text += kiln::format(" r{}", argument);
  }
  return text;
}

std::string describe(std::string_view name, const ScalarProgram& program) {
  if (program.empty()) return {};
  std::string text = kiln::format("{} over {}\n", name, program.space);
  for (std::size_t index = 0; index < program.instructions.size(); ++index) {
    const Instruction& instruction = program.instructions[index];
    text += kiln::format("  r{}: {} = {}\n", index, instruction.type, describe(instruction));
  }
  for (const Store& store : program.stores) {
    text += kiln::format("  store r{} to {}\n", store.value, describe(store.access));
  }
  return text;
}

std::string describe_anchor(const Problem& problem) {
  if (!problem.links.empty()) return "chain\n";
  return (problem.anchor ? ir::describe(*problem.anchor) : "map") + (problem.allow_tf32 ? " tf32\n" : "\n");
}

std::string describe_work(const Problem& problem) {
  std::string text;
  for (const Problem& link : problem.links) text += "link " + describe_anchor(link) + describe_work(link);
  for (const View& view : problem.inputs) text += kiln::format("reads {} {}\n", view.shape, describe(view));
  for (const View& view : problem.outputs) text += kiln::format("writes {} {}\n", view.shape, describe(view));
  return text + describe("prologue", problem.prologue) + describe("epilogue", problem.epilogue);
}

}  // namespace

std::string_view precision_of(const Problem& problem) {
  if (!problem.links.empty()) return precision_of(problem.links.front());
  if (const auto* packed = problem.anchor_as<ir::PackedMatMul>()) return packed->bits == 4 ? "int4" : "int8";
  return problem.inputs.size() > 1 && problem.outputs.empty() ? to_string(problem.type_of(problem.inputs[1]))
                                                              : "";
}

Shape anchor_shape(const Problem& problem) {
  ensure(problem.anchor.has_value(), "the problem has no anchor");
  if (!problem.outputs.empty()) return problem.outputs.front().shape;
  if (!problem.prologue.empty()) {
    Shape shape = problem.prologue.space;
    if (const auto* reduce = problem.anchor_as<ir::Reduce>()) {
      for (const int axis : reduce->axes) shape[axis] = 1;
    }
    return shape;
  }
  const Shape& x = problem.inputs.front().shape;
  if (const auto* pool = problem.anchor_as<ir::Pool>()) return windowed_shape(x, pool->window, x.back());
  const Shape& second = problem.inputs.at(1).shape;
  if (const auto* conv = problem.anchor_as<ir::Conv>()) return windowed_shape(x, conv->window, second[0]);
  if (const auto* conv = problem.anchor_as<ir::ConvTranspose>()) {
    return windowed_shape(x, conv->window, second[0]);
  }
  if (problem.anchor_as<ir::MatMul>() != nullptr) return matmul_shape(x, second);
  if (problem.anchor_as<ir::PackedMatMul>() != nullptr) return matmul_shape(x, {second[1], second[0]});
  ensure(problem.anchor_as<ir::Attention>() != nullptr, "the problem's anchor is of no known kind");
  return {x[0], x[1], x[2], problem.inputs.at(2).shape.back()};
}

std::vector<Dim> symbols_of(const Problem& problem) {
  std::vector<Dim> symbols;
  for_each_dim<const Problem, const Dim>(problem, [&](const Dim& dim) { dim.collect_symbols(symbols); });
  return symbols;
}

Problem specialised(Problem problem, const Bindings& sizes) {
  substitute(problem, [&](const Dim& symbol) {
    const auto found = sizes.find(*symbol.symbol_name());
    return found == sizes.end() ? symbol : Dim(found->second);
  });
  for (auto* views : {&problem.inputs, &problem.outputs}) {
    for (View& view : *views) clear_unit_strides(view, view.shape);
  }
  for (ScalarProgram* program : {&problem.prologue, &problem.epilogue}) {
    for (Instruction& instruction : program->instructions) {
      clear_unit_strides(instruction.access, program->space);
    }
    for (Store& store : program->stores) clear_unit_strides(store.access, program->space);
  }
  for (Problem& link : problem.links) link = specialised(std::move(link), {});
  return problem;
}

std::string to_string(const Problem& problem) {
  const std::vector<Dim> symbols = symbols_of(problem);
  const auto numbered_symbol = [&](const Dim& symbol) {
    const auto number = std::ranges::find(symbols, symbol) - symbols.begin();
    return Dim::symbol(kiln::format("s{}", number), symbol.bounds());
  };
  Problem numbered = problem;
  substitute(numbered, numbered_symbol);

  std::string text = describe_anchor(numbered);
  for (const Dim& symbol : symbols) {
    const Bounds bounds = symbol.bounds();
    text += kiln::format("{} in {}..{}\n", numbered_symbol(symbol),
                         bounds.min == Bounds::kLowest ? "" : std::to_string(bounds.min),
                         bounds.max == Bounds::kHighest ? "" : std::to_string(bounds.max));
  }
  for (std::size_t index = 0; index < numbered.operands.size(); ++index) {
    const Operand& operand = numbered.operands[index];
    text += kiln::format("@{}: {} {}[{}]{}\n", index, role_name(operand.role), operand.type, operand.size,
                         operand.is_sparse ? " sparse" : "");
  }
  return text + describe_work(numbered);
}

}  // namespace kiln::fuse
