#include "fuse/program_builder.h"

#include <algorithm>
#include <bit>
#include <utility>

#include "fuse/program_walks.h"
#include "support/element.h"

namespace kiln::fuse {
namespace {

using ir::ScalarFn;
using Kind = Instruction::Kind;

bool same(const Instruction& a, const Instruction& b) {
  return a.kind == b.kind && a.type == b.type && a.fn == b.fn && a.arguments == b.arguments &&
         std::bit_cast<std::uint64_t>(a.real) == std::bit_cast<std::uint64_t>(b.real) &&
         a.integer == b.integer && a.axis == b.axis && a.size == b.size && a.access == b.access;
}

bool is_zero(const Instruction& instruction) {
  return same(instruction, {.kind = Kind::Literal, .type = instruction.type});
}

}  // namespace

Register ProgramBuilder::zero(DataType type) {
  return add({.kind = Kind::Literal, .type = compute_type(type)});
}

Register ProgramBuilder::literal(const Tensor& tensor) {
  const Tensor first(tensor.type(), {}, tensor.data(), nullptr);
  Instruction instruction = {.kind = Kind::Literal, .type = compute_type(tensor.type())};
  if (is_float(tensor.type())) {
    instruction.real = first.converted(DataType::Float64).values<double>()[0];
  } else {
    instruction.integer = first.converted(DataType::Int64).values<std::int64_t>()[0];
  }
  return add(std::move(instruction));
}

Register ProgramBuilder::size(const Dim& dim) {
  if (dim.is_constant())
    return add({.kind = Kind::Literal, .type = DataType::Int64, .integer = dim.constant()});
  return add({.kind = Kind::Size, .type = DataType::Int64, .size = dim});
}

Register ProgramBuilder::coordinate(int axis) {
  return add({.kind = Kind::Coordinate, .type = DataType::Int64, .axis = axis});
}

Register ProgramBuilder::anchor_result(DataType type) {
  return add({.kind = Kind::AnchorResult, .type = compute_type(type)});
}

Register ProgramBuilder::load(DataType type, Access access, Register displacement, Register predicate) {
  return add({.kind = Kind::Load,
              .type = compute_type(type),
              .arguments = {displacement, predicate, kNoRegister},
              .access = std::move(access)});
}

Register ProgramBuilder::apply(ScalarFn fn, Register a, Register b, Register c) {
  // `x + residual` and `residual + x` are one problem.
  if ((fn == ScalarFn::Add || fn == ScalarFn::Mul) && b < a) std::swap(a, b);
  const DataType type =
      is_predicate(fn) ? DataType::Bool : instructions_[fn == ScalarFn::Select ? b : a].type;
  return add({.kind = Kind::Apply, .type = type, .fn = fn, .arguments = {a, b, c}});
}

Register ProgramBuilder::cast(Register source, DataType type) {
  for (const DataType step : {type, compute_type(type)}) {
    if (instructions_[source].type != step) source = convert(ScalarFn::Cast, source, step);
  }
  return source;
}

Register ProgramBuilder::convert(ScalarFn fn, Register source, DataType type) {
  return add({.kind = Kind::Apply, .type = type, .fn = fn, .arguments = {source, kNoRegister, kNoRegister}});
}

Register ProgramBuilder::both(Register a, Register b) {
  if (a == kNoRegister || a == b) return b;
  return b == kNoRegister ? a : apply(ScalarFn::And, a, b);
}

Register ProgramBuilder::select(Register condition, Register if_true, Register if_false) {
  if (condition == kNoRegister || if_true == if_false) return if_true;
  const Instruction& chosen = instructions_[if_true];
  if (chosen.kind == Kind::Load && chosen.predicate() == condition && is_zero(instructions_[if_false])) {
    return if_true;
  }
  return apply(ScalarFn::Select, condition, if_true, if_false);
}

ScalarProgram ProgramBuilder::epilogue(Shape space, std::vector<Store> stores) const {
  if (stores.empty()) return {.space = std::move(space)};
  return pruned({.space = std::move(space), .instructions = instructions_, .stores = std::move(stores)});
}

ScalarProgram ProgramBuilder::prologue(Shape space, Register result) const {
  ScalarProgram program = epilogue(std::move(space), {{.value = result}});
  program.stores.clear();
  return program;
}

Register ProgramBuilder::add(Instruction instruction) {
  const auto found =
      std::ranges::find_if(instructions_, [&](const Instruction& other) { return same(other, instruction); });
  const auto position = static_cast<Register>(found - instructions_.begin());
  if (found == instructions_.end()) instructions_.push_back(std::move(instruction));
  return position;
}

}  // namespace kiln::fuse
