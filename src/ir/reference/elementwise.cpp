#include <array>
#include <numeric>

#include "ir/reference/kernels.h"
#include "ir/reference/strided.h"
#include "ir/scalar_eval.h"
#include "support/element.h"

namespace kiln::ir::reference {

Tensor run(const Constant& op, Operands /*operands*/, const Extents& /*shape*/) { return op.value; }

Tensor run(const Iota& /*op*/, Operands /*operands*/, const Extents& shape) {
  Tensor result(DataType::Int64, shape);
  const std::span<std::int64_t> values = result.mutable_values<std::int64_t>();
  std::iota(values.begin(), values.end(), std::int64_t{0});
  return result;
}

Tensor run(const FromDims& op, Operands /*operands*/, const Extents& shape) {
  return Tensor::copy_of(DataType::Int64, shape, evaluate(op.values, {})).converted(op.element);
}

Tensor run(const Map& op, Operands operands, const Extents& shape) {
  if (op.fn == ScalarFn::Cast) return operands[0].converted(op.to);
  const DataType type = operands.back().type();
  const DataType working = op.fn == ScalarFn::Select ? type : compute_type(type);

  std::array<Tensor, 3> dense;
  std::array<const void*, 3> addresses = {};
  for (std::size_t index = 0; index < operands.size(); ++index) {
    const Tensor& operand = operands[index];
    dense[index] = repeated(operand.type() == type ? operand.converted(working) : operand, shape);
    addresses[index] = dense[index].data();
  }
  const DataType result_type = op.result_type(type);
  Tensor result(result_type == type ? working : result_type, shape);
  scalar_loop(op.fn, working, op.to)(result.mutable_data(), addresses.data(), result.size());
  return result.converted(result_type);
}

}  // namespace kiln::ir::reference
