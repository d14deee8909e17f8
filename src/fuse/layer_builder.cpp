#include "fuse/layer_builder.h"

#include <algorithm>

#include "fuse/program_builder.h"
#include "ir/sparsity.h"
#include "support/element.h"
#include "support/error.h"

namespace kiln::fuse {

void LayerBuilder::set_anchor(const ir::Node& node, bool allow_tf32) {
  Problem& problem = layer_.problem;
  problem.anchor = node.op();
  layer_.anchor = &node;
  credit(node);
  for (const auto& [source, view] : analysis_.views(node)) {
    const BufferId buffer = buffers_.holding(source, types_.for_operand(node, problem.inputs.size()));
    // A back end may repack a constant that the anchor reads, so nothing else may share its operand.
    const bool constant = analysis_[source].constant;
    problem.inputs.emplace_back(view).operand =
        constant ? add_operand(buffer, false) : shared_operand(buffer, false);
  }
  if (node.as<ir::Attention>() != nullptr && problem.inputs.size() == 4) {
    const Shape& q = problem.inputs[0].shape;
    problem.inputs[3].shape = {q[0], q[2], q[1], problem.inputs[1].shape[1]};
  }
  const int matrix = node.as<ir::PackedMatMul>() != nullptr ? 0 : 1;
  problem.allow_tf32 =
      allow_tf32 && is_product(node) && problem.type_of(problem.inputs[matrix]) == DataType::Float32;
}

void LayerBuilder::note_sparsity(const ir::Node& node) {
  const std::optional<std::int64_t> stride = ir::depth_stride(node);
  if (!stride || !analysis_[node.operand(1)].constant) return;
  Operand& weights = layer_.problem.operands[layer_.problem.inputs[1].operand];
  weights.is_sparse =
      is_short_float(weights.type) && ir::is_two_of_four(analysis_.elements(node.operand(1)), *stride);
}

void LayerBuilder::set_anchor(const ir::Node& node, ir::Op op, LoweredProgram prologue) {
  layer_.problem.anchor = std::move(op);
  layer_.anchor = &node;
  credit(node);
  layer_.problem.prologue = link(std::move(prologue));
}

void LayerBuilder::add_output(const ir::Value* result, BufferId buffer) {
  View view = {{.operand = add_operand(buffer, true), .strides = dense_strides(result->shape())},
               result->shape()};
  for (int axis = 0; axis < view.rank(); ++axis) {
    if (view.shape[axis] == 1) view.strides[axis] = 0;
  }
  layer_.problem.outputs.push_back(std::move(view));
}

void LayerBuilder::set_epilogue(LoweredProgram epilogue) {
  layer_.problem.epilogue = coalesced(link(std::move(epilogue)), layer_.problem.anchor.has_value());
}

void LayerBuilder::set_copy(BufferId from, BufferId to) {
  const ir::TensorType& type = buffers_[from].type;
  const Dim count = product(type.shape);
  const Shape strides = {count == 1 ? 0 : 1};
  ProgramBuilder builder;
  const Register element =
      builder.load(type.element, {add_operand(from, false), 0, strides}, kNoRegister, kNoRegister);
  layer_.problem.epilogue = builder.epilogue({count}, {{element, {add_operand(to, true), 0, strides}}});
}

int LayerBuilder::add_operand(BufferId buffer, bool written) {
  using Role = Operand::Role;
  const Buffer& held = buffers_[buffer];
  const Role role = written                               ? Role::Output
                    : held.kind == Buffer::Kind::Constant ? Role::Constant
                                                          : Role::Input;
  layer_.problem.operands.push_back({role, held.type.element, product(held.type.shape)});
  layer_.buffers.push_back(buffer);
  return static_cast<int>(layer_.buffers.size()) - 1;
}

int LayerBuilder::shared_operand(BufferId buffer, bool written) {
  const auto [entry, is_new] = shared_operands_.try_emplace(buffer);
  if (is_new) entry->second = add_operand(buffer, written);
  ensure(written == (layer_.problem.operands[entry->second].role == Operand::Role::Output),
         "a layer would read and write one buffer");
  return entry->second;
}

ScalarProgram LayerBuilder::link(LoweredProgram lowered) {
  for (Instruction& instruction : lowered.program.instructions) {
    if (instruction.kind != Instruction::Kind::Load) continue;
    const ir::Value* owner = lowered.loaded[instruction.access.operand];
    instruction.access.operand = shared_operand(buffers_.holding(owner, types_.for_loads(owner)), false);
  }
  for (Store& store : lowered.program.stores)
    store.access.operand = shared_operand(store.access.operand, true);
  std::ranges::sort(lowered.nodes, {}, &ir::Node::id);
  for (const ir::Node* node : lowered.nodes) credit(*node);
  return std::move(lowered.program);
}

void LayerBuilder::credit(const ir::Node& node) {
  for (const std::string& source : node.sources) {
    if (std::ranges::find(layer_.sources, source) == layer_.sources.end()) layer_.sources.push_back(source);
  }
  if (!layer_.float32_reason.empty()) return;
  const auto is_float32 = [&](BufferId id) { return buffers_[id].type.element == DataType::Float32; };
  layer_.float32_reason =
      types_.float32_reason(node, std::ranges::any_of(buffers_.of(node.result()), is_float32));
}

}  // namespace kiln::fuse
