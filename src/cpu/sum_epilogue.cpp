#include "cpu/sum_epilogue.h"

#include <cmath>
#include <limits>

namespace kiln::cpu {

using fuse::Instruction;
using fuse::Register;
using ir::ScalarFn;
using Kind = simd::SumStep::Kind;
using Stored = simd::SumEnding::Stored;

/// Follows the sums from one instruction to the next.
class SumEpilogue::Matcher {
 public:
  explicit Matcher(const fuse::Problem& problem)
      : problem_(problem), program_(fuse::coalesced(problem.epilogue, true)) {}

  std::optional<SumEpilogue> match() && {
    if (program_.stores.size() != 1) return std::nullopt;
    const fuse::Store& store = program_.stores.front();
    Register value = anchor_result(program_);
    for (Register next = 0; (next = only_user(program_, value)) != fuse::kNoRegister; value = next) {
      if (!take(at(next), value, next == store.value)) return std::nullopt;
    }
    if (!found_.scale_ || store.value != value) return std::nullopt;
    const auto output = rows_of(problem_, store.access, program_.space, at(value).type);
    if (!output || std::ssize(found_.steps_) > simd::SumEnding::kMostSteps) return std::nullopt;
    found_.output_ = *output;
    return std::move(found_);
  }

 private:
  static constexpr float kInfinity = std::numeric_limits<float>::infinity();

  const Instruction& at(Register value) const { return program_.instructions[value]; }

  static std::optional<float> literal(const Instruction& x) {
    if (x.kind != Instruction::Kind::Literal || std::isnan(x.real)) return std::nullopt;
    return static_cast<float>(x.real);
  }

  bool add(Kind kind, float first = 0, float second = 0, std::optional<OperandRows> operand = {}) {
    found_.steps_.push_back({{kind, first, second}, operand});
    return true;
  }

  bool take(const Instruction& user, Register value, bool is_stored) {
    if (user.kind != Instruction::Kind::Apply) return false;
    if (user.fn == ScalarFn::Quantize) return take_quantize(user.type == DataType::Int8, is_stored);
    if (user.type != DataType::Float32) return false;
    if (user.fn == ScalarFn::Cast) return true;
    if (user.fn == ScalarFn::Round) return add(Kind::Round);
    if (ir::arity(user.fn) != 2 || (user.fn == ScalarFn::Sub && user.arguments[0] != value)) return false;
    const Instruction& other = at(user.arguments[user.arguments[0] == value ? 1 : 0]);
    if (const std::optional<float> number = literal(other)) return take_number(user.fn, *number);
    if (const auto rows = rows_loaded_by(problem_, other, program_.space)) return take_floats(user.fn, *rows);
    return user.fn == ScalarFn::Add && take_bytes(&other);
  }

  /// A store of bytes quantises by itself, so only codes that are used further take a step.
  bool take_quantize(bool is_signed, bool is_stored) {
    if (!is_stored) return is_signed ? add(Kind::Requantize, -128, 127) : add(Kind::Requantize, 0, 255);
    found_.stored_ = is_signed ? Stored::Signed : Stored::Unsigned;
    return true;
  }

  bool take_number(ScalarFn fn, float number) {
    // Adding a negative zero changes nothing, not even a zero's sign.
    constexpr float kNothing = -0.0F;
    switch (fn) {
      case ScalarFn::Mul: return add(Kind::MultiplyAdd, number, kNothing);
      case ScalarFn::Add: return add(Kind::MultiplyAdd, 1, number);
      case ScalarFn::Sub: return add(Kind::MultiplyAdd, 1, -number);
      case ScalarFn::Max: return add(Kind::Clamp, number, kInfinity);
      case ScalarFn::Min: return add(Kind::Clamp, -kInfinity, number);
      default: return false;
    }
  }

  bool take_floats(ScalarFn fn, const OperandRows& rows) {
    const bool may_lead = rows.row_stride == 0 && found_.steps_.empty() && !found_.bias_;
    if (fn == ScalarFn::Mul) return may_lead && !std::exchange(found_.scale_, rows);
    if (fn != ScalarFn::Add) return false;
    if (!may_lead) return add(Kind::AddFloats, 0, 0, rows);
    found_.bias_ = rows;
    return true;
  }

  /// A summand `(bytes - zero point) * scale`.
  bool take_bytes(const Instruction* x) {
    const auto peel = [&](ScalarFn fn) -> std::optional<float> {
      if (x->kind != Instruction::Kind::Apply || x->fn != fn) return std::nullopt;
      const std::optional<float> number = literal(at(x->arguments[1]));
      if (number) x = &at(x->arguments[0]);
      return number;
    };
    const float scale = peel(ScalarFn::Mul).value_or(1);
    const std::optional<float> zero_point = peel(ScalarFn::Sub);
    const float offset = zero_point ? -*zero_point : peel(ScalarFn::Add).value_or(0);
    if (x->kind == Instruction::Kind::Apply && x->fn == ScalarFn::Cast) x = &at(x->arguments[0]);
    if (const auto rows = rows_loaded_by(problem_, *x, program_.space, DataType::UInt8))
      return add(Kind::AddUnsigned, offset, scale, *rows);
    const auto rows = rows_loaded_by(problem_, *x, program_.space, DataType::Int8);
    return rows && add(Kind::AddSigned, offset, scale, *rows);
  }

  const fuse::Problem& problem_;
  fuse::ScalarProgram program_;
  SumEpilogue found_;
};

std::optional<SumEpilogue> SumEpilogue::of(const fuse::Problem& problem) { return Matcher(problem).match(); }

simd::SumEnding SumEpilogue::ending(const Frame& frame, const Tile& tile) const {
  const auto block = [&](const OperandRows& rows, bool is_float) -> Block {
    if (is_float) return {rows.at(frame, tile), rows.row_stride, 1};
    return {rows.at<std::uint8_t>(frame, tile), rows.row_stride, 1};
  };
  simd::SumEnding ending = {.scale = scale_->at(frame, tile),
                            .bias = bias_ ? bias_->at(frame, tile) : nullptr,
                            .stored = stored_,
                            .output = block(output_, stored_ == Stored::Floats)};
  for (const auto& [step, operand] : steps_) {
    simd::SumStep& bound = ending.steps[ending.step_count++] = step;
    if (operand) bound.operand = block(*operand, step.kind == Kind::AddFloats);
  }
  return ending;
}

}  // namespace kiln::cpu
