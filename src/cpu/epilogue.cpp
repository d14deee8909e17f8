#include "cpu/epilogue.h"

#include <cmath>
#include <limits>

namespace kiln::cpu {
namespace {

using fuse::Instruction;
using fuse::kNoRegister;
using fuse::Register;

/// The instruction that reads `value`, if it is read once and not stored.
Register only_user(const fuse::ScalarProgram& program, Register value) {
  if (std::ranges::find(program.stores, value, &fuse::Store::value) != program.stores.end())
    return kNoRegister;
  Register user = kNoRegister;
  for (Register index = value + 1; index < std::ssize(program.instructions); ++index) {
    for (const Register argument : program.instructions[index].arguments) {
      if (argument != value) continue;
      if (user != kNoRegister) return kNoRegister;
      user = index;
    }
  }
  return user;
}

bool is_plain_load(const Instruction& instruction) {
  return instruction.kind == Instruction::Kind::Load && instruction.displacement() == kNoRegister &&
         instruction.predicate() == kNoRegister;
}

}  // namespace

Epilogue::Epilogue(Plan& plan, Ending ending) : simd_(&plan.simd()) {
  const fuse::Problem& problem = plan.problem();
  fuse::ScalarProgram program = fuse::coalesced(problem.epilogue, true);
  std::vector<Instruction>& instructions = program.instructions;
  const auto anchor = std::ranges::find(instructions, Instruction::Kind::AnchorResult, &Instruction::kind);
  auto value = static_cast<Register>(anchor - instructions.begin());

  // Each absorbed instruction becomes the anchor's result in turn, which leaves those before it dead.
  for (Register next = only_user(program, value); next != kNoRegister; next = only_user(program, value)) {
    const Instruction& user = instructions[next];
    if (user.kind != Instruction::Kind::Apply || ir::arity(user.fn) != 2) break;
    const Instruction& other = instructions[user.arguments[user.arguments[0] == value ? 1 : 0]];
    const auto matrix = is_plain_load(other) ? as_matrix(problem, other.access, program.space) : std::nullopt;
    if (!absorb(user.fn, other, matrix)) break;
    instructions[next] = {.kind = Instruction::Kind::AnchorResult};
    value = next;
  }

  if (ending == Ending::InBuffer) {
    // A program without stores leaves its last value in the exchange.
    const Register stored = program.stores.front().value;
    program.stores.clear();
    instructions.resize(stored + 1);
    if (stored != value) rest_.emplace(plan, program);
    return;
  }
  if (program.stores.size() == 1 && program.stores[0].value == value) {
    output_ = as_matrix(problem, program.stores[0].access, program.space);
  }
  if (!output_) rest_.emplace(plan, program);
}

std::optional<Epilogue::Matrix> Epilogue::as_matrix(const fuse::Problem& problem, const fuse::Access& access,
                                                    const Shape& space) {
  if (problem.type_of(access) != DataType::Float32) return std::nullopt;
  if (space.back() != 1 && access.strides.back() != 1) return std::nullopt;
  const std::size_t row_axes = space.size() - 1;
  const auto row_stride =
      fuse::merged_stride(std::span(space).first(row_axes), std::span(access.strides).first(row_axes));
  if (!row_stride) return std::nullopt;
  return Matrix{access.operand, access.offset.constant(), row_stride->constant()};
}

bool Epilogue::absorb(ir::ScalarFn fn, const Instruction& other, const std::optional<Matrix>& matrix) {
  using enum ir::ScalarFn;
  const auto take = [](auto& part, const auto& value) {
    if (part) return false;
    part = value;
    return true;
  };
  if (other.kind == Instruction::Kind::Literal && !std::isnan(other.real)) {
    const auto bound = static_cast<float>(other.real);
    // A destination applies the lower bound first, which makes no difference unless the bounds cross.
    return (fn == Max && bound <= high_.value_or(bound) && take(low_, bound)) ||
           (fn == Min && take(high_, bound));
  }
  if (!matrix || low_ || high_) return false;
  const bool is_row = matrix->row_stride == 0;
  if (fn == Mul) return is_row && !bias_ && !residual_ && take(scale_, *matrix);
  return fn == Add && ((is_row && take(bias_, *matrix)) || take(residual_, *matrix));
}

simd::Destination Epilogue::begin(const Frame& frame, const Tile& tile, float* buffer, Index buffer_stride,
                                  Index row_step) const {
  constexpr float kInfinity = std::numeric_limits<float>::infinity();
  return {.data = output_ ? output_->at(frame, tile) : buffer,
          .stride = output_ ? output_->row_stride * row_step : buffer_stride,
          .scale = scale_ ? scale_->at(frame, tile) : nullptr,
          .bias = bias_ ? bias_->at(frame, tile) : nullptr,
          .residual = residual_ ? residual_->at(frame, tile) : nullptr,
          .residual_stride = residual_ ? residual_->row_stride * row_step : 0,
          .clamps = low_ || high_,
          .low = low_.value_or(-kInfinity),
          .high = high_.value_or(kInfinity)};
}

void Epilogue::end(const Frame& frame, const Tile& tile, const simd::Destination& written,
                   Index row_step) const {
  if (!rest_) return;
  if (row_step == 1) return rest_->run(frame, tile, written.data, written.stride);
  for (Index r = 0; r < tile.rows; ++r) {
    rest_->run(frame, Tile{tile.row + r * row_step, 1, tile.column, tile.columns},
               written.data + r * written.stride);
  }
}

void Epilogue::apply(const Frame& frame, const Tile& tile, float* buffer, Index buffer_stride,
                     Index row_step) const {
  const simd::Destination to = begin(frame, tile, buffer, buffer_stride, row_step);
  if (output_ || scale_ || bias_ || residual_ || to.clamps) {
    simd_->finish(buffer, buffer_stride, tile.rows, tile.columns, to);
  }
  end(frame, tile, to, row_step);
}

}  // namespace kiln::cpu
