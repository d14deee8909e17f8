#include "cpu/epilogue.h"

#include <cmath>
#include <limits>

namespace kiln::cpu {

using fuse::Instruction;
using fuse::kNoRegister;
using fuse::Register;

Epilogue::Epilogue(Plan& plan, Ending ending) : simd_(&plan.simd()) {
  const fuse::Problem& problem = plan.problem();
  fuse::ScalarProgram program = fuse::coalesced(problem.epilogue, true);
  std::vector<Instruction>& instructions = program.instructions;
  Register value = anchor_result(program);

  // Each absorbed instruction becomes the anchor's result in turn, which leaves those before it dead.
  for (Register next = only_user(program, value); next != kNoRegister; next = only_user(program, value)) {
    const Instruction& user = instructions[next];
    if (user.kind != Instruction::Kind::Apply || ir::arity(user.fn) != 2) break;
    const Instruction& other = instructions[user.arguments[user.arguments[0] == value ? 1 : 0]];
    if (!absorb(user.fn, other, rows_loaded_by(problem, other, program.space))) break;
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
    output_ = rows_of(problem, program.stores[0].access, program.space);
  }
  if (!output_) rest_.emplace(plan, program);
}

bool Epilogue::absorb(ir::ScalarFn fn, const Instruction& other, const std::optional<OperandRows>& matrix) {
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
