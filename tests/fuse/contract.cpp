#include "fuse/contract.h"

#include <algorithm>
#include <set>

#include "support/element.h"
#include "support/format.h"

namespace kiln::fuse::testing {
namespace {

using Kind = Instruction::Kind;
using Role = Operand::Role;

// Leaves half of CUDA's 4 KB of parameters for sizes.
constexpr std::size_t kMostOperands = 256;
constexpr std::size_t kMostInstructions = 1024;

bool is_contiguous(const View& view, int axis_from_end) {
  const int axis = view.rank() - axis_from_end;
  return view.shape[axis] == 1 || view.strides[axis] == 1;
}

bool has_merged_rows(const View& view) {
  const std::size_t rows = view.shape.size() - 1;
  return merged_stride(std::span(view.shape).first(rows), std::span(view.strides).first(rows)).has_value();
}

bool is_dense(const View& view) {
  return view.offset == 0 && (product(view.shape) == 1 || merged_stride(view.shape, view.strides) == Dim(1));
}

class ProblemChecker {
 public:
  ProblemChecker(const Problem& problem, const Policy& policy, std::vector<std::string>& faults)
      : problem_(problem), policy_(policy), faults_(faults), uses_(problem.operands.size()) {}

  void check() {
    for (const View& view : problem_.inputs) check_access(view, view.shape, false);
    for (const View& view : problem_.outputs) check_access(view, view.shape, true);
    check_program(problem_.prologue, false);
    check_program(problem_.epilogue, true);
    require(std::ranges::count(uses_, 0) == 0, "an operand is unused");
    require(uses_.size() <= kMostOperands, "too many operands");
    require(problem_.epilogue.empty() != problem_.outputs.empty(), "needs an epilogue or outputs");
    if (!problem_.anchor) return;
    if (!problem_.outputs.empty()) {
      require(
          std::ranges::all_of(problem_.inputs, is_dense) && std::ranges::all_of(problem_.outputs, is_dense),
          "an irregular anchor's tensor is not dense");
      return;
    }
    const Shape shape = anchor_shape(problem_);
    const Shape& space = problem_.epilogue.space;
    require(space.back() == shape.back() && product(space) == product(shape),
            "the epilogue's space is wrong");
    require(problem_.prologue.empty() != problem_.inputs.empty(), "needs a prologue or inputs");
    if (!problem_.inputs.empty()) check_inputs();
  }

 private:
  void require(bool holds, std::string_view what) {
    if (!holds) faults_.push_back(kiln::format("{} in\n{}", what, problem_));
  }

  void check_access(const Access& access, const Shape& shape, bool written) {
    ++uses_.at(access.operand);
    require(written == (problem_.operands[access.operand].role == Role::Output),
            "an operand has the wrong role");
    require(access.strides.size() == shape.size(), "an access has the wrong rank");
    for (std::size_t axis = 0; axis < access.strides.size(); ++axis) {
      require(shape.at(axis) != 1 || access.strides[axis] == 0, "an axis of size 1 has a stride");
    }
  }

  void check_program(const ScalarProgram& program, bool is_epilogue) {
    if (program.empty()) return;
    require(program.rank() > 0, "a program has no axis");
    require(program.instructions.size() <= kMostInstructions, "a program is too long");
    require(program.stores.empty() != is_epilogue, "a program has stores if and only if it is an epilogue");
    std::vector<bool> used(program.instructions.size());
    used.back() = !is_epilogue;
    std::set<std::string> seen;
    int anchor_results = 0;
    for (const Instruction& each : program.instructions) {
      for (const Register argument : each.arguments) {
        if (argument == kNoRegister) continue;
        require(argument < std::ssize(seen), "a register is read before it is written");
        used.at(argument) = true;
        require(!is_short_float(program.instructions[argument].type) ||
                    (each.fn == ir::ScalarFn::Cast && each.type == DataType::Float32),
                "arithmetic on a 16-bit float");
      }
      require(!is_short_float(each.type) || (each.kind == Kind::Apply && each.fn == ir::ScalarFn::Cast),
              "a 16-bit register that is no cast");
      if (each.kind == Kind::Load) check_access(each.access, program.space, false);
      anchor_results += each.kind == Kind::AnchorResult ? 1 : 0;
      const std::string text =
          kiln::format("{} {} {} {} {} {} {} {} {} {} {}", static_cast<int>(each.kind), each.type, each.fn,
                       each.arguments, each.real, each.integer, each.size, each.axis, each.access.operand,
                       each.access.offset, each.access.strides);
      require(seen.insert(text).second, "a duplicate instruction");
    }
    for (const Store& store : program.stores) {
      used.at(store.value) = true;
      require(!is_short_float(program.instructions[store.value].type), "a store of a 16-bit register");
      check_access(store.access, program.space, true);
    }
    require(std::find(used.begin(), used.end(), false) == used.end(), "a dead instruction");
    require(anchor_results == (is_epilogue && problem_.anchor ? 1 : 0), "the anchor's result is misplaced");
  }

  void check_inputs() {
    const std::vector<View>& inputs = problem_.inputs;
    const View& x = inputs[0];
    const bool in_place = problem_.anchor_as<ir::Conv>() != nullptr &&
                          provably_less_equal(x.shape.back(), policy_.in_place_conv_channels);
    for (std::size_t index = 0; index < std::min<std::size_t>(inputs.size(), 3); ++index) {
      const DataType type = problem_.type_of(inputs[index]);
      const bool may_differ =
          in_place || is_byte_integer(type) || problem_.anchor_as<ir::PackedMatMul>() != nullptr;
      require(may_differ || type == problem_.type_of(x), "matrix operands differ in type");
      require(!policy_.widen_short_floats || !is_short_float(type), "a matrix operand is not widened");
    }
    if (problem_.anchor_as<ir::Attention>() != nullptr) {
      require(is_contiguous(x, 1) && is_contiguous(inputs[1], 1) && is_contiguous(inputs[2], 1),
              "a head is not contiguous");
      require(inputs.size() == 3 ||
                  inputs[3].shape == Shape{x.shape[0], x.shape[2], x.shape[1], inputs[1].shape[1]},
              "the bias lacks the full shape");
      return;
    }
    if (problem_.anchor_as<ir::MatMul>() != nullptr) {
      require(is_contiguous(x, 1) && (inputs[1].rank() != 2 || has_merged_rows(x)), "A has a bad layout");
      require(is_contiguous(inputs[1], 1) || is_contiguous(inputs[1], 2), "B has a bad layout");
    } else {
      require(in_place || (is_contiguous(x, 1) && has_merged_rows(x)), "x has a bad layout");
      require(inputs.size() == 1 || is_dense(inputs[1]), "the weights are not dense");
    }
    if (inputs.size() > 1 && problem_.is_constant(inputs[1])) {
      const View& weights = inputs[1];
      require(is_static(weights.shape) && is_dense(weights) && uses_[weights.operand] == 1 &&
                  product(weights.shape) == problem_.operands[weights.operand].size,
              "constant weights are not an operand of their own");
    }
  }

  const Problem& problem_;
  const Policy& policy_;
  std::vector<std::string>& faults_;
  std::vector<int> uses_;
};

void check_schedule(const Schedule& schedule, const Policy& policy, std::vector<std::string>& faults) {
  const auto require = [&](bool holds, const char* what) {
    if (!holds) faults.emplace_back(what);
  };
  std::set<BufferId> read;
  std::set<BufferId> written;
  const auto write = [&](BufferId id) {
    const Buffer::Kind kind = schedule.buffers[id].kind;
    require(kind == Buffer::Kind::Output || kind == Buffer::Kind::Intermediate, "a given buffer is written");
    require(!read.contains(id), "a buffer is written after it is read");
    written.insert(id);
  };
  for (const Step& step : schedule.steps) {
    if (const auto* dims = std::get_if<ReadDims>(&step)) read.insert(dims->buffer);
    if (const auto* flow = std::get_if<ControlFlow>(&step)) {
      read.insert(flow->operands.begin(), flow->operands.end());
      std::ranges::for_each(flow->results, write);
      read.insert(flow->results.begin(), flow->results.end());
      for (const Schedule& region : flow->regions) check_schedule(region, policy, faults);
    }
    const auto* layer = std::get_if<Layer>(&step);
    if (layer == nullptr) continue;
    ProblemChecker(layer->problem, policy, faults).check();
    for (std::size_t index = 0; index < layer->buffers.size(); ++index) {
      const BufferId id = layer->buffers[index];
      const Buffer& buffer = schedule.buffers[id];
      const Operand& operand = layer->problem.operands.at(index);
      require(operand.type == buffer.type.element && operand.size == product(buffer.type.shape) &&
                  (operand.role == Role::Constant) == (buffer.kind == Buffer::Kind::Constant),
              "an operand does not describe its buffer");
      if (operand.role == Role::Output) write(id);
      // An irregular anchor writes even the results that nothing reads.
      if (operand.role != Role::Output || !layer->problem.outputs.empty()) read.insert(id);
    }
  }
  for (const BufferId id : schedule.outputs) {
    require(schedule.buffers[id].kind == Buffer::Kind::Output && written.erase(id) == 1,
            "an output is not written");
  }
  require(std::ranges::includes(read, written), "a buffer is written for nothing");
}

}  // namespace

std::vector<std::string> broken_promises(const Schedule& schedule, const Policy& policy) {
  std::vector<std::string> faults;
  check_schedule(schedule, policy, faults);
  return faults;
}

}  // namespace kiln::fuse::testing
