#include "cuda/program_writer.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "cuda/program_analysis.h"
#include "support/element.h"
#include "support/error.h"

namespace kiln::cuda {
namespace {

using fuse::Instruction;
using fuse::kNoRegister;
using fuse::Register;
using ir::ScalarFn;

constexpr std::string_view kEachLane = "KILN_UNROLL for (int i = 0; i < kWidth; ++i)";

std::string literal(const Instruction& instruction) {
  const std::string_view type = device_type(instruction.type);
  if (!is_float(instruction.type)) {
    return kiln::format("{}({}ULL)", type, static_cast<std::uint64_t>(instruction.integer));
  }
  if (instruction.type == DataType::Float64) return double_literal(instruction.real);
  return kiln::format("convert<{}>({})", type, float_literal(static_cast<float>(instruction.real)));
}

bool has_coarse_form(ScalarFn fn) {
  switch (fn) {
    case ScalarFn::Exp:
    case ScalarFn::Sqrt:
    case ScalarFn::Div:
    case ScalarFn::Tanh:
    case ScalarFn::Sigmoid:
    case ScalarFn::Gelu:
    case ScalarFn::GeluTanh: return true;
    default: return false;
  }
}

/// A function of scalar.cuh, or else of CUDA's math library, which has the same names as the IR.
std::string function(ScalarFn fn) {
  switch (fn) {
    case ScalarFn::Round: return "::rint";
    case ScalarFn::Not: return "scalar::invert";
    case ScalarFn::Neg:
    case ScalarFn::Abs:
    case ScalarFn::Sign:
    case ScalarFn::Sigmoid:
    case ScalarFn::Gelu:
    case ScalarFn::GeluTanh: return kiln::format("scalar::{}", fn);
    default: return kiln::format("{}::{}", arity(fn) == 2 ? "scalar" : "", fn);
  }
}

/// Register n becomes the variable rn: a scalar if all its lanes are equal, and a Vector if not.
class ProgramWriter {
 public:
  ProgramWriter(StageWriter& stage, const fuse::ScalarProgram& program, int width)
      : stage_(stage), program_(program), width_(width), facts_(analyse(stage.problem(), program, width)) {}

  std::string write(std::string_view name) {
    std::string text = kiln::format("struct {} {{\n  static constexpr int kWidth = {};\n", name, width_);
    text += kiln::format("  using Value = {};\n", device_type(value_type()));
    text += early_phase(Phase::Columns, "Columns", "load_columns(const Params& p, Index column)");
    text += early_phase(Phase::Loads, "Loads", "load(const Params& p, Index row, Index column)");
    return text + finish_phase() + "};\n";
  }

 private:
  const Instruction& at(Register value) const { return program_.instructions[value]; }
  Register count() const { return static_cast<Register>(facts_.size()); }
  bool is_load(Register value) const { return at(value).kind == Instruction::Kind::Load; }
  bool is_uniform(Register value) const { return facts_[value].lanes.is_uniform(); }
  bool returns_value() const { return program_.stores.empty(); }
  bool is_prologue() const { return returns_value() && anchor() == nullptr; }
  DataType stored_type(Register load) const { return stage_.problem().type_of(at(load).access); }

  const Instruction* anchor() const {
    const auto found =
        std::ranges::find(program_.instructions, Instruction::Kind::AnchorResult, &Instruction::kind);
    return found != program_.instructions.end() ? &*found : nullptr;
  }

  DataType value_type() const {
    if (is_prologue()) return compute_type(program_.instructions.back().type);
    return anchor() != nullptr ? anchor()->type : DataType::Float32;
  }

  std::string type_name(Register value, DataType element) const {
    const std::string_view type = device_type(element);
    return is_uniform(value) ? std::string(type) : kiln::format("Vector<{}, kWidth>", type);
  }

  /// Its value in lane `index`.
  std::string lane(Register value, std::string_view index) const {
    return is_uniform(value) ? kiln::format("r{}", value) : kiln::format("r{}[{}]", value, index);
  }

  std::string vector(Register value) const {
    return is_uniform(value) ? kiln::format("splat<kWidth>(r{})", value) : kiln::format("r{}", value);
  }

  void line(std::string_view statement) { body_ += kiln::format("    {}\n", statement); }

  // ---- The three functions

  /// Loads stay in their stored type, since a conversion would have to wait for them.
  std::string early_phase(Phase phase, std::string_view type, std::string_view signature) {
    std::vector<bool> needed(facts_.size());
    std::string fields;
    for (Register value = count(); value-- > 0;) {
      if (is_load(value) && facts_[value].phase == phase) needed[value] = true;
      if (needed[value]) mark_arguments(value, needed);
    }
    line(kiln::format("{} loaded;", type));
    for (Register value = 0; value < count(); ++value) {
      if (!needed[value]) continue;
      if (is_load(value)) {
        fields += kiln::format(" {} m{};", type_name(value, stored_type(value)), value);
        read(value, kiln::format("loaded.m{}", value));
      } else {
        compute(value);
      }
    }
    line("return loaded;");
    return kiln::format("  struct {0} {{{1} }};\n  static KILN_DEVICE {0} {2} {{\n{3}  }}\n", type, fields,
                        signature, std::exchange(body_, {}));
  }

  std::string finish_phase() {
    std::vector<bool> needed(facts_.size());
    if (returns_value()) needed.back() = true;
    for (const fuse::Store& store : program_.stores) needed[store.value] = true;
    for (Register value = count(); value-- > 0;) {
      if (needed[value] && (!is_load(value) || facts_[value].phase == Phase::Finish))
        mark_arguments(value, needed);
    }
    for (Register value = 0; value < count(); ++value) {
      if (!needed[value]) continue;
      if (is_load(value)) {
        finish_load(value);
      } else {
        compute(value);
      }
    }
    for (const fuse::Store& store : program_.stores) write_store(store);
    const std::string_view returned = is_prologue() ? "Value" : device_type(at(count() - 1).type);
    if (returns_value()) line(kiln::format("return convert<{}>({});", returned, vector(count() - 1)));
    const bool has_anchor = !is_prologue() && (stage_.problem().anchor || anchor() != nullptr);
    return kiln::format(
        "  static KILN_DEVICE {} finish(const Params& p, Index row, Index column, const Columns& columns,\n"
        "      const Loads& loads{}) {{\n{}  }}\n",
        returns_value() ? kiln::format("Vector<{}, kWidth>", returned) : "void",
        has_anchor ? ", const Vector<Value, kWidth>& anchor" : "", std::exchange(body_, {}));
  }

  void mark_arguments(Register value, std::vector<bool>& needed) const {
    for (const Register argument : at(value).arguments) {
      if (argument != kNoRegister) needed[argument] = true;
    }
  }

  // ---- Memory

  /// The element number in lane `index`.
  std::string element(const fuse::Access& access, std::string_view index) {
    const auto rows = static_cast<std::size_t>(program_.rank() - 1);
    std::string sum =
        stage_.offset("row", std::span(program_.space).first(rows), std::span(access.strides).first(rows));
    if (access.offset != 0) sum += " + " + stage_.size(access.offset);
    if (access.strides.back() != 0) {
      sum += kiln::format(" + (column + {}) * {}", index, stage_.size(access.strides.back()));
    }
    return sum;
  }

  std::string base(const fuse::Access& access) { return stage_.pointer({.operand = access.operand}); }

  void read(Register value, std::string_view into) {
    const Instruction& load = at(value);
    const LanePattern& address = facts_[value].address;
    const bool by_lane = address.kind == LanePattern::Kind::Varying;
    const std::string_view index = by_lane ? "i" : "0";
    std::string number = element(load.access, index);
    if (load.displacement() != kNoRegister)
      number += kiln::format(" + Index({})", lane(load.displacement(), index));

    std::string statement = kiln::format("{}{} = ", into, by_lane ? "[i]" : "");
    statement += address.kind == LanePattern::Kind::Consecutive
                     ? kiln::format("load_vector<kWidth, {}>({} + SignedIndex({}));", address.alignment,
                                    base(load.access), number)
                     : kiln::format("{}[SignedIndex({})];", base(load.access), number);
    if (load.predicate() != kNoRegister) {
      line(kiln::format("{} = {{}};", into));
      statement = kiln::format("if ({}) {}", lane(load.predicate(), index), statement);
    }
    line(by_lane ? kiln::format("{} {}", kEachLane, statement) : statement);
  }

  /// Where `finish` finds a load's elements before their conversion.
  std::string as_stored(Register load) const {
    const Phase phase = facts_[load].phase;
    return kiln::format("{}m{}",
                        phase == Phase::Columns ? "columns."
                        : phase == Phase::Loads ? "loads."
                                                : "",
                        load);
  }

  void finish_load(Register value) {
    if (facts_[value].phase == Phase::Finish) {
      line(kiln::format("{} m{};", type_name(value, stored_type(value)), value));
      read(value, as_stored(value));
    }
    line(kiln::format("const auto r{} = convert<{}>({});", value, device_type(at(value).type),
                      as_stored(value)));
  }

  /// A float32 minimum or maximum against a literal. It commutes with rounding, so it can be taken on pairs
  /// of 16-bit results, and a ReLU comes free with the conversion. Empty if `value` is anything else.
  std::string clamped_pairs(Register value, DataType to) const {
    const Instruction& clamp = at(value);
    const bool is_max = clamp.fn == ScalarFn::Max;
    if (clamp.kind != Instruction::Kind::Apply || (!is_max && clamp.fn != ScalarFn::Min)) return {};
    const bool limit_first = at(clamp.arguments[0]).kind == Instruction::Kind::Literal;
    const Register limit = clamp.arguments[limit_first ? 0 : 1];
    const Register operand = clamp.arguments[limit_first ? 1 : 0];
    if (at(limit).kind != Instruction::Kind::Literal) return {};
    if (is_max && at(limit).real == 0)
      return kiln::format("narrow_pairs<{}, true>({})", device_type(to), vector(operand));
    return kiln::format("extreme_pairs<{}>({}, {})", is_max, converted(operand, to), converted(limit, to));
  }

  /// The vector of `value` in the type `to`.
  std::string converted(Register value, DataType to) const {
    // A copy needs no round trip through the compute type.
    if (is_load(value) && !is_uniform(value) && stored_type(value) == to &&
        at(value).type == compute_type(to)) {
      return as_stored(value);
    }
    // Nor does a value that has just been rounded to that type.
    if (at(value).kind == Instruction::Kind::Apply && at(value).fn == ScalarFn::Cast &&
        at(at(value).arguments[0]).type == to && at(value).type == compute_type(to)) {
      return vector(at(value).arguments[0]);
    }
    if (width_ > 1 && is_short_float(to) && at(value).type == DataType::Float32) {
      if (std::string clamped = clamped_pairs(value, to); !clamped.empty()) return clamped;
    }
    return kiln::format("convert<{}>({})", device_type(to), vector(value));
  }

  void write_store(const fuse::Store& store) {
    const std::string values = converted(store.value, stage_.problem().type_of(store.access));
    const LanePattern address = address_pattern(store.access, width_);
    if (address.kind == LanePattern::Kind::Consecutive) {
      line(kiln::format("store_vector<kWidth, {}>({} + SignedIndex({}), {});", address.alignment,
                        base(store.access), element(store.access, "0"), values));
    } else {
      line(kiln::format("{{ const auto values = {}; {} {}[SignedIndex({})] = values[i]; }}", values,
                        kEachLane, base(store.access), element(store.access, "i")));
    }
  }

  // ---- Arithmetic

  /// Whether it is the result of arithmetic that the compiler cannot drop.
  bool is_arithmetic(Register value) const {
    const Instruction& instruction = at(value);
    const auto may_be_neutral = [&](Register argument) {
      return at(argument).kind == Instruction::Kind::Literal &&
             (at(argument).real == 0 || static_cast<float>(at(argument).real) == 1);
    };
    const ScalarFn fn = instruction.fn;
    return instruction.kind == Instruction::Kind::Apply &&
           (fn == ScalarFn::Add || fn == ScalarFn::Sub || fn == ScalarFn::Mul || fn == ScalarFn::Div) &&
           !may_be_neutral(instruction.arguments[0]) && !may_be_neutral(instruction.arguments[1]);
  }

  std::string conversion(const Instruction& instruction, std::string_view operand) const {
    const std::string_view name = instruction.fn == ScalarFn::Cast ? "convert" : to_string(instruction.fn);
    const bool may_follow_relu =
        instruction.fn == ScalarFn::Quantize && instruction.type == DataType::UInt8 &&
        at(instruction.arguments[0]).type == DataType::Float32 && !is_arithmetic(instruction.arguments[0]);
    return kiln::format("{}<{}>({})", name, device_type(instruction.type),
                        may_follow_relu ? kiln::format("plus_zero({})", operand) : std::string(operand));
  }

  void compute(Register value) {
    const Instruction& instruction = at(value);
    const std::string type = type_name(value, instruction.type);
    const bool is_cast = instruction.kind == Instruction::Kind::Apply && instruction.fn == ScalarFn::Cast;
    if (is_uniform(value)) {
      line(kiln::format("const {} r{} = {};", type, value, expression(value, "0")));
    } else if (is_cast) {
      line(kiln::format("const {} r{} = {};", type, value,
                        converted(instruction.arguments[0], instruction.type)));
    } else if (instruction.kind == Instruction::Kind::Apply && is_conversion(instruction.fn)) {
      line(kiln::format("const {} r{} = {};", type, value,
                        conversion(instruction, vector(instruction.arguments[0]))));
    } else {
      line(kiln::format("{0} r{1}; {2} r{1}[i] = {3};", type, value, kEachLane, expression(value, "i")));
    }
  }

  std::string expression(Register value, std::string_view index) {
    const Instruction& instruction = at(value);
    switch (instruction.kind) {
      case Instruction::Kind::Literal: return literal(instruction);
      case Instruction::Kind::Size: return stage_.wide_size(instruction.size);
      case Instruction::Kind::Coordinate: return coordinate(instruction.axis, index);
      case Instruction::Kind::AnchorResult: return kiln::format("anchor[{}]", index);
      case Instruction::Kind::Apply: return application(value, index);
      case Instruction::Kind::Load: break;
    }
    fail_internal("a load is not an expression");
  }

  std::string coordinate(int axis, std::string_view index) {
    const int rows = program_.rank() - 1;
    if (axis == rows) return kiln::format("int64(column + {})", index);
    Shape unit(rows, 0);
    unit[axis] = 1;
    return kiln::format("int64({})", stage_.offset("row", std::span(program_.space).first(rows), unit));
  }

  std::string application(Register value, std::string_view index) const {
    const Instruction& instruction = at(value);
    std::vector<std::string> arguments;
    for (const Register argument : instruction.arguments) {
      if (argument != kNoRegister) arguments.push_back(lane(argument, index));
    }
    if (is_conversion(instruction.fn)) return conversion(instruction, arguments[0]);
    switch (instruction.fn) {
      case ScalarFn::IsNan: return kiln::format("{0} != {0}", arguments[0]);
      case ScalarFn::And: return join(arguments, " & ");
      case ScalarFn::Or: return join(arguments, " | ");
      case ScalarFn::Xor: return join(arguments, " ^ ");
      case ScalarFn::Equal: return join(arguments, " == ");
      case ScalarFn::Less: return join(arguments, " < ");
      case ScalarFn::LessEqual: return join(arguments, " <= ");
      case ScalarFn::Select: return kiln::format("{} ? {} : {}", arguments[0], arguments[1], arguments[2]);
      default: break;
    }
    const Accuracy accuracy = facts_[value].accuracy;
    std::string callee = function(instruction.fn);
    if (accuracy == Accuracy::Exact && instruction.fn == ScalarFn::Mul && is_float(instruction.type)) {
      callee = "scalar::mul_rounded";
    } else if (accuracy == Accuracy::Coarse && instruction.type == DataType::Float32) {
      if (const float reciprocal = reciprocal_of_divisor(instruction); std::isnormal(reciprocal)) {
        return kiln::format("{} * {}", arguments[0], float_literal(reciprocal));
      }
      if (has_coarse_form(instruction.fn)) callee = kiln::format("scalar::coarse::{}", instruction.fn);
    }
    return kiln::format("{}({})", callee, join(arguments, ", "));
  }

  /// Zero unless this divides by a literal.
  float reciprocal_of_divisor(const Instruction& instruction) const {
    if (instruction.fn != ScalarFn::Div) return 0;
    const Instruction& divisor = at(instruction.arguments[1]);
    return divisor.kind == Instruction::Kind::Literal ? 1 / static_cast<float>(divisor.real) : 0;
  }

  StageWriter& stage_;
  const fuse::ScalarProgram& program_;
  int width_;
  std::vector<RegisterFacts> facts_;
  std::string body_;
};

}  // namespace

std::string write_program(StageWriter& stage, std::string_view name, const fuse::ScalarProgram& program,
                          int width) {
  return ProgramWriter(stage, program, width).write(name);
}

}  // namespace kiln::cuda
