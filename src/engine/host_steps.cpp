#include "engine/host_steps.h"

#include <array>
#include <chrono>
#include <cstring>
#include <utility>

#include "engine/observer.h"
#include "support/error.h"

namespace kiln::engine {
namespace {

/// What the runners share: reading operands, and giving symbols their values.
class StepRunner : public HostStepRunner {
 public:
  StepRunner(const HostStep& step, Frame& frame, Workspace& workspace)
      : step_(step), frame_(frame), workspace_(workspace) {}

 protected:
  const ir::TensorType& type_of(BufferId buffer) const { return frame_.program().buffers[buffer].type; }

  /// Waits for the device.
  void read(void* to, const void* from, std::size_t bytes) {
    const auto start = std::chrono::steady_clock::now();
    workspace_.copy(to, from, bytes);
    workspace_.backend.synchronize(workspace_.stream);
    if (workspace_.observer == nullptr) return;
    const std::chrono::duration<double, std::milli> waited = std::chrono::steady_clock::now() - start;
    workspace_.observer->after_wait(step_, waited.count());
  }

  void read_operand(void* to, std::size_t operand, std::size_t bytes) {
    const BufferId id = step_.operands[operand];
    const Buffer& buffer = frame_.program().buffers[id];
    if (bytes == 0) return;
    if (buffer.home == Buffer::Home::Constant) {
      std::memcpy(to, buffer.value.data(), bytes);
    } else {
      read(to, frame_.address(id), bytes);
    }
  }

  template <class T>
  T scalar_operand(std::size_t operand) {
    T value{};
    read_operand(&value, operand, sizeof value);
    return value;
  }

  /// Gives the step's own symbols among `declared` their values, and checks the other dimensions.
  void match(const Shape& declared, const Extents& actual) {
    for (std::size_t axis = 0; axis < declared.size(); ++axis) {
      const std::string* name = declared[axis].symbol_name();
      if (name == nullptr || !step_.defined.contains(*name)) continue;
      const Bounds bounds = declared[axis].bounds();
      if (actual[axis] < bounds.min || actual[axis] > bounds.max) {
        const bool is_low = actual[axis] < bounds.min;
        fail(ErrorKind::InvalidArgument, "the data gives a size of {}, which must be at {} {}", actual[axis],
             is_low ? "least" : "most", is_low ? bounds.min : bounds.max);
      }
      workspace_.sizes[*name] = actual[axis];
    }
    for (std::size_t axis = 0; axis < declared.size(); ++axis) {
      if (declared[axis].evaluate(workspace_.sizes) == actual[axis]) continue;
      fail(ErrorKind::InvalidArgument, "the data gives the shape {} where the model needs {}", actual,
           kiln::evaluate(declared, workspace_.sizes));
    }
  }

  void* create_result(std::size_t result, const Extents& shape, std::size_t bytes) {
    match(type_of(step_.results[result]).shape, shape);
    return frame_.create(step_.results[result], shape, bytes);
  }

  /// Evaluates into `shape`, which spares an allocation.
  void shape_of(BufferId buffer, Extents& shape) const {
    shape.clear();
    for (const Dim& dim : type_of(buffer).shape) shape.push_back(dim.evaluate(workspace_.sizes));
  }

  void match_input(const Program& region, std::size_t input, const Extents& shape) {
    match(region.buffers[region.inputs[input]].type.shape, shape);
  }

  const HostStep& step_;
  Frame& frame_;
  Workspace& workspace_;
};

class ReadDimsRunner final : public StepRunner {
 public:
  using StepRunner::StepRunner;

  void run() override {
    values_.resize(step_.symbols.size());
    read_operand(values_.data(), 0, values_.size() * sizeof(std::int64_t));
    match(step_.symbols, values_);
  }

 private:
  Extents values_;
};

/// An arm writes straight into the results.
class IfRunner final : public StepRunner, Destination {
 public:
  IfRunner(const HostStep& step, Frame& frame, Workspace& workspace)
      : StepRunner(step, frame, workspace),
        arms_{Frame(step.regions[0], workspace), Frame(step.regions[1], workspace)},
        arguments_(step.operands.size() - 1) {}

  void run() override {
    Frame& arm = arms_[scalar_operand<std::uint8_t>(0) != 0 ? 0 : 1];
    for (std::size_t i = 0; i < arguments_.size(); ++i) {
      arguments_[i] = frame_.address(step_.operands[i + 1]);
      shape_of(step_.operands[i + 1], shape_);
      match_input(arm.program(), i, shape_);
    }
    arm.run(arguments_, *this);
  }

 private:
  void* place(std::size_t output, const Extents& shape, std::size_t bytes) override {
    return create_result(output, shape, bytes);
  }

  std::array<Frame, 2> arms_;
  std::vector<void*> arguments_;
  Extents shape_;
};

class LoopRunner final : public StepRunner, Destination {
 public:
  LoopRunner(const HostStep& step, Frame& frame, Workspace& workspace)
      : StepRunner(step, frame, workspace),
        body_(step.regions.front(), workspace),
        arguments_(step.operands.size() - 1),
        states_(step.state_count),
        stacks_(step.results.size() - step.state_count) {}

  void run() override {
    const auto limit = scalar_operand<std::int64_t>(0);
    auto goes_on = scalar_operand<std::uint8_t>(1);
    start();
    for (trip_ = 0; trip_ < limit && goes_on != 0; ++trip_) {
      run_trip();
      if (!step_.is_counted) read(&goes_on, condition_.data(), sizeof goes_on);
    }
    finish();
  }

 private:
  /// The body reads one of the two memories while it writes the other.
  struct State {
    std::array<DeviceMemory, 2> memories;
    void* address = nullptr;
    Extents shape;
  };

  /// The body writes each slice apart, as its place among the others need not be aligned.
  struct Stack {
    DeviceMemory slice;
    Extents slice_shape;
    std::size_t slice_bytes = 0;
    DeviceMemory slices;
  };

  void start() {
    arguments_[0] = workspace_.reserve(counter_, sizeof trip_);
    for (std::size_t i = 1; i < arguments_.size(); ++i) {
      const BufferId operand = step_.operands[i + 1];
      arguments_[i] = frame_.address(operand);
      if (i <= states_.size()) {
        states_[i - 1].address = arguments_[i];
        shape_of(operand, states_[i - 1].shape);
      } else {
        shape_of(operand, shape_);
        match_input(body_.program(), i, shape_);
      }
    }
  }

  void run_trip() {
    workspace_.copy(counter_.data(), &trip_, sizeof trip_);
    for (std::size_t i = 0; i < states_.size(); ++i) {
      arguments_[i + 1] = states_[i].address;
      match_input(body_.program(), i + 1, states_[i].shape);
    }
    body_.run(arguments_, *this);
    for (Stack& stack : stacks_) push(stack);
  }

  void* place(std::size_t output, const Extents& shape, std::size_t bytes) override {
    if (output == 0) return workspace_.reserve(condition_, bytes);
    if (output <= states_.size()) {
      State& state = states_[output - 1];
      state.shape = shape;
      return state.address = workspace_.reserve(state.memories[trip_ % 2], bytes);
    }
    Stack& stack = stacks_[output - 1 - states_.size()];
    if (trip_ > 0 && shape != stack.slice_shape) {
      fail(ErrorKind::InvalidArgument, "the loop cannot stack the shape {} of trip {} on the shape {}", shape,
           trip_, stack.slice_shape);
    }
    stack.slice_shape = shape;
    stack.slice_bytes = bytes;
    return workspace_.reserve(stack.slice, bytes);
  }

  void push(Stack& stack) {
    const std::size_t filled = static_cast<std::size_t>(trip_) * stack.slice_bytes;
    if (filled + stack.slice_bytes > stack.slices.size) {
      DeviceMemory larger;
      workspace_.copy(workspace_.reserve(larger, 2 * filled + stack.slice_bytes), stack.slices.data(),
                      filled);
      workspace_.backend.synchronize(workspace_.stream);
      stack.slices = std::move(larger);
    }
    workspace_.copy(static_cast<std::byte*>(stack.slices.data()) + filled, stack.slice.data(),
                    stack.slice_bytes);
  }

  void finish() {
    if (trip_ == 0) {
      for (const std::string& symbol : step_.defined) workspace_.sizes[symbol] = 0;
    }
    for (std::size_t i = 0; i < states_.size(); ++i) copy_to_result(i, states_[i].shape, states_[i].address);
    for (std::size_t i = 0; i < stacks_.size(); ++i) {
      const std::size_t result = states_.size() + i;
      if (trip_ == 0) {
        shape_of(step_.results[result], shape_);
        shape_.front() = 0;
      } else {
        shape_.assign(1, trip_);
        shape_.insert(shape_.end(), stacks_[i].slice_shape.begin(), stacks_[i].slice_shape.end());
      }
      copy_to_result(result, shape_, stacks_[i].slices.data());
    }
  }

  void copy_to_result(std::size_t result, const Extents& shape, const void* data) {
    const std::size_t bytes = byte_size(type_of(step_.results[result]).element, shape);
    workspace_.copy(create_result(result, shape, bytes), data, bytes);
  }

  Frame body_;
  std::vector<void*> arguments_;
  std::vector<State> states_;
  std::vector<Stack> stacks_;
  DeviceMemory counter_;
  DeviceMemory condition_;
  std::int64_t trip_ = 0;
  Extents shape_;
};

}  // namespace

std::unique_ptr<HostStepRunner> make_runner(const HostStep& step, Frame& frame, Workspace& workspace) {
  switch (step.kind) {
    case HostStep::Kind::ReadDims: return std::make_unique<ReadDimsRunner>(step, frame, workspace);
    case HostStep::Kind::If: return std::make_unique<IfRunner>(step, frame, workspace);
    case HostStep::Kind::Loop: break;
  }
  return std::make_unique<LoopRunner>(step, frame, workspace);
}

}  // namespace kiln::engine
