#include "fuse/interpreter.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <limits>
#include <optional>
#include <utility>

#include "support/error.h"

namespace kiln::fuse::testing {
namespace {

class Interpreter {
 public:
  Interpreter(const Schedule& schedule, Bindings sizes, const LayerRunner& run_layer)
      : schedule_(schedule),
        sizes_(std::move(sizes)),
        run_layer_(run_layer),
        memory_(schedule.buffers.size()) {}

  std::vector<Tensor> run(std::span<const Tensor> inputs) {
    receive(schedule_.inputs, inputs);
    for (const Step& step : schedule_.steps) std::visit([this](const auto& each) { perform(each); }, step);
    return read(schedule_.outputs);
  }

 private:
  // Takes tensors from outside the layers, and learns the symbols in their shapes.
  void receive(const std::vector<BufferId>& buffers, std::span<const Tensor> tensors) {
    ensure(buffers.size() == tensors.size(), "the number of tensors is wrong");
    for (std::size_t index = 0; index < buffers.size(); ++index) {
      const ir::TensorType& type = schedule_.buffers[buffers[index]].type;
      const Tensor& tensor = memory_[buffers[index]].emplace(tensors[index]);
      ensure(type.element == tensor.type() && type.rank() == tensor.rank(), "a buffer has the wrong type");
      for (int axis = 0; axis < type.rank(); ++axis) {
        if (const auto* name = type.shape[axis].symbol_name()) sizes_.emplace(*name, tensor.shape()[axis]);
      }
    }
  }

  const Tensor& read(BufferId id) const {
    const Buffer& buffer = schedule_.buffers[id];
    if (buffer.kind == Buffer::Kind::Constant) return buffer.value;
    ensure(memory_[id].has_value(), "a buffer is read before it is written");
    return *memory_[id];
  }

  std::vector<Tensor> read(const std::vector<BufferId>& ids) const {
    std::vector<Tensor> tensors;
    for (const BufferId id : ids) tensors.push_back(read(id));
    return tensors;
  }

  void perform(const Layer& layer) {
    for (std::size_t index = 0; index < layer.buffers.size(); ++index) {
      std::optional<Tensor>& memory = memory_[layer.buffers[index]];
      const Operand::Role role = layer.problem.operands[index].role;
      if (memory || (role != Operand::Role::Output && role != Operand::Role::Internal)) continue;
      const ir::TensorType& type = schedule_.buffers[layer.buffers[index]].type;
      memory.emplace(type.element, kiln::evaluate(type.shape, sizes_));
      std::memset(memory->mutable_data(), type.element == DataType::Bool ? 1 : 0xff, memory->byte_size());
    }
    std::vector<Tensor> operands = read(layer.buffers);
    for (Tensor& operand : operands) operand = operand.reshaped({operand.size()});
    run_layer_(layer.problem, operands, sizes_);
  }

  void perform(const ReadDims& step) {
    const auto values = read(step.buffer).values<std::int64_t>();
    for (std::size_t index = 0; index < values.size(); ++index) {
      if (const auto* name = step.symbols[index].symbol_name()) sizes_[*name] = values[index];
    }
  }

  void perform(const ControlFlow& flow) {
    const std::vector<Tensor> operands = read(flow.operands);
    if (const auto* loop = std::get_if<ir::Loop>(&flow.op)) {
      receive(flow.results, run_loop(*loop, flow.regions.front(), operands));
      return;
    }
    const Schedule& arm = flow.regions[operands[0].values<bool>()[0] ? 0 : 1];
    receive(flow.results, Interpreter(arm, sizes_, run_layer_).run(std::span(operands).subspan(1)));
  }

  std::vector<Tensor> run_loop(const ir::Loop& loop, const Schedule& body,
                               const std::vector<Tensor>& operands) {
    const std::int64_t limit = operands[0].values<std::int64_t>()[0];
    bool goes_on = operands[1].values<bool>()[0];
    std::vector<Tensor> arguments(operands.begin() + 1, operands.end());
    std::vector<std::vector<Tensor>> slices(loop.results.size());
    for (std::int64_t trip = 0; trip < limit && goes_on; ++trip) {
      arguments[0] = Tensor::copy_of(DataType::Int64, {}, std::vector{trip});
      const std::vector<Tensor> results = Interpreter(body, sizes_, run_layer_).run(arguments);
      goes_on = results[0].values<bool>()[0];
      std::copy_n(results.begin() + 1, loop.state_count, arguments.begin() + 1);
      for (std::size_t index = 0; index < slices.size(); ++index) slices[index].push_back(results[index + 1]);
    }
    std::vector<Tensor> results(arguments.begin() + 1, arguments.begin() + 1 + loop.state_count);
    while (results.size() < slices.size()) {
      results.push_back(stacked(slices[results.size()], loop.results[results.size()]));
    }
    return results;
  }

  Tensor stacked(const std::vector<Tensor>& slices, const ir::TensorType& type) const {
    Extents shape = {std::ssize(slices)};
    for (int axis = 1; axis < type.rank(); ++axis) {
      shape.push_back(slices.empty() ? type.shape[axis].try_evaluate(sizes_).value_or(0)
                                     : slices[0].shape()[axis - 1]);
    }
    Tensor result(type.element, shape);
    auto* next = static_cast<std::byte*>(result.mutable_data());
    for (const Tensor& slice : slices) next = std::ranges::copy(slice.bytes(), next).out;
    return result;
  }

  const Schedule& schedule_;
  Bindings sizes_;
  const LayerRunner& run_layer_;
  std::vector<std::optional<Tensor>> memory_;
};

}  // namespace

std::vector<Tensor> interpret(const Schedule& schedule, std::span<const Tensor> inputs,
                              const LayerRunner& run_layer) {
  return Interpreter(schedule, {}, run_layer).run(inputs);
}

double largest_error(const Tensor& actual, const Tensor& expected) {
  constexpr double kInfinity = std::numeric_limits<double>::infinity();
  if (actual.type() != expected.type() || actual.shape() != expected.shape()) return kInfinity;
  if (!is_float(actual.type())) return std::ranges::equal(actual.bytes(), expected.bytes()) ? 0 : kInfinity;
  const Tensor wide_actual = actual.converted(DataType::Float64);
  const Tensor wide_expected = expected.converted(DataType::Float64);
  const auto got = wide_actual.values<double>();
  const auto wanted = wide_expected.values<double>();
  double error = 0;
  double scale = 1;
  for (std::size_t index = 0; index < got.size(); ++index) {
    if (std::isfinite(wanted[index])) scale = std::max(scale, std::abs(wanted[index]));
    if (got[index] == wanted[index] || (std::isnan(got[index]) && std::isnan(wanted[index]))) continue;
    if (!std::isfinite(got[index] - wanted[index])) return kInfinity;
    error = std::max(error, std::abs(got[index] - wanted[index]));
  }
  return error / scale;
}

}  // namespace kiln::fuse::testing
