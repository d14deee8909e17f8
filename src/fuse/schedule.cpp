#include "fuse/schedule.h"

#include <algorithm>
#include <utility>

#include "fuse/grouping.h"
#include "fuse/layer_builder.h"
#include "fuse/step_order.h"
#include "support/error.h"

namespace kiln::fuse {
namespace {

// A value may be any number of graph outputs. Its buffers beyond this many are filled by copies.
constexpr std::size_t kMostStoresOfValue = 3;

// Turns groups into steps, last to first: by the time a group has its turn, its readers have asked for every
// buffer that it must write.
class Scheduler {
 public:
  Scheduler(const ir::Graph& graph, const Policy& policy)
      : graph_(graph),
        policy_(policy),
        analysis_(graph, policy.in_place_conv_channels),
        types_(graph, analysis_, policy),
        grouping_(analysis_),
        buffers_(analysis_) {}

  Schedule run() && {
    Schedule result = {.guards = graph_.guards()};
    const std::vector<Group*> groups = grouping_.in_order();
    // A value that comes from outside the layers has the buffer that it arrives in first.
    for (const ir::Value* input : graph_.inputs()) {
      result.inputs.push_back(buffers_.add(Buffer::Kind::Input, input));
    }
    for (const Group* group : groups) {
      if (group->kind != Group::Kind::Host) continue;
      for (const ir::Value* member : group->members) buffers_.add(Buffer::Kind::Intermediate, member);
    }
    for (const ir::Output& output : graph_.outputs()) result.outputs.push_back(add_output(output.value));

    for (auto group = groups.rbegin(); group != groups.rend(); ++group) emit(**group);
    for (const ir::Value* input : graph_.inputs()) copy_to_other_buffers(input, buffers_.of(input).front());

    std::ranges::reverse(steps_);
    result.buffers = std::move(buffers_).release();
    result.steps = in_running_order(std::move(steps_), result.buffers.size());
    return result;
  }

 private:
  LayerBuilder new_layer() { return {analysis_, types_, buffers_}; }

  BufferId add_output(const ir::Value* value) {
    const BufferId buffer = buffers_.add(Buffer::Kind::Output, value);
    if (analysis_[value].constant) copy(value, buffers_.holding(value, types_.for_loads(value)), buffer);
    return buffer;
  }

  void emit(const Group& group) {
    switch (group.kind) {
      case Group::Kind::Assembled: emit_assembled(group); break;
      case Group::Kind::Irregular: emit_irregular(group); break;
      case Group::Kind::Host: emit_host(group); break;
      default: emit_fused(group, writes_of(group));
    }
  }

  std::vector<Write> writes_of(const Group& group) {
    std::vector<Write> writes;
    for (const ir::Value* member : group.members) {
      std::vector<BufferId> wanted = buffers_.of(member);
      // Copies are made from the first, which must not be rounded.
      const auto exact = std::ranges::find(wanted, member->element(),
                                           [&](BufferId id) { return buffers_[id].type.element; });
      if (exact != wanted.end()) std::iter_swap(wanted.begin(), exact);
      for (std::size_t index = 0; index < wanted.size(); ++index) {
        if (index < kMostStoresOfValue) {
          writes.push_back(Write::dense(member, wanted[index]));
        } else {
          copy(member, wanted.front(), wanted[index]);
        }
      }
    }
    writes.insert(writes.end(), group.parts.begin(), group.parts.end());
    return writes;
  }

  void emit_fused(const Group& group, const std::vector<Write>& writes) {
    if (writes.empty()) return;
    LayerBuilder layer = new_layer();
    if (group.kind == Group::Kind::Anchored && category_of(*group.node) == Category::Fold) {
      ir::Op anchor;
      LoweredProgram prologue = lower_prologue(analysis_, grouping_.membership(), *group.node, anchor);
      layer.set_anchor(*group.node, std::move(anchor), std::move(prologue));
    } else if (group.kind == Group::Kind::Anchored) {
      layer.set_anchor(*group.node, policy_.allow_tf32);
      if (policy_.uses_sparsity) layer.note_sparsity(*group.node);
    }
    std::optional<LoweredProgram> epilogue = lower_epilogue(analysis_, grouping_.membership(), group, writes);
    ensure(epilogue.has_value(), "a fused group has no program");
    if (group.kind == Group::Kind::Copy) epilogue->nodes.push_back(group.node);
    layer.set_epilogue(std::move(*epilogue));
    Layer fused = std::move(layer).finish();
    fused.unfused_reason = group.unfused_reason;
    steps_.emplace_back(std::move(fused));
  }

  void emit_assembled(const Group& group) {
    const int axis = group.node->as<ir::Concat>()->axis;
    for (Write write : writes_of(group)) {
      for (const ir::Value* part : group.node->operands()) {
        write.value = part;
        if (!is_empty(part)) deliver_part(write, group);
        write.offset += part->shape()[axis] * write.strides[axis];
      }
    }
  }

  void deliver_part(const Write& write, const Group& concat) {
    const ir::Value* part = write.value;
    if (const auto member = grouping_.membership().find(part); member != grouping_.membership().end()) {
      Group& inner = *member->second;
      if (inner.kind == Group::Kind::Assembled && inner.epoch == concat.epoch && part->use_count() == 1) {
        inner.parts.push_back(write);
        return;
      }
    }
    const Refusal refusal = grouping_.attach_part(write, concat.epoch);
    if (!refusal) return;
    emit_fused({.kind = Group::Kind::Copy,
                .node = concat.node,
                .members = {part},
                .space = part->shape(),
                .unfused_reason = *refusal},
               {write});
  }

  void emit_irregular(const Group& group) {
    LayerBuilder layer = new_layer();
    layer.set_anchor(*group.node, false);
    for (const ir::Value* result : group.members) {
      const BufferId buffer = buffers_.holding(result, types_.legal(result->element()));
      layer.add_output(result, buffer);
      copy_to_other_buffers(result, buffer);
    }
    steps_.emplace_back(std::move(layer).finish());
  }

  void emit_host(const Group& group) {
    const ir::Node& node = *group.node;
    if (const auto* to_dims = node.as<ir::ToDims>()) {
      steps_.emplace_back(ReadDims{buffers_.exactly(node.operand(0)), to_dims->symbols, node.sources});
      return;
    }
    ControlFlow flow = {.op = node.op(), .sources = node.sources};
    for (const ir::Value* operand : node.operands()) flow.operands.push_back(buffers_.exactly(operand));
    for (const ir::Value* result : group.members) {
      copy_to_other_buffers(result, flow.results.emplace_back(buffers_.of(result).front()));
    }
    for (const ir::Graph& region : node.regions()) flow.regions.push_back(schedule(region, policy_));
    steps_.emplace_back(std::move(flow));
  }

  void copy_to_other_buffers(const ir::Value* owner, BufferId filled) {
    for (const BufferId buffer : buffers_.of(owner)) {
      if (buffer != filled) copy(owner, filled, buffer);
    }
  }

  void copy(const ir::Value* value, BufferId from, BufferId to) {
    LayerBuilder builder = new_layer();
    builder.set_copy(from, to);
    Layer layer = std::move(builder).finish();
    layer.unfused_reason = buffers_[from].type.element != buffers_[to].type.element
                               ? "it converts a tensor that is also needed in another type"
                               : "it copies a tensor to memory of its own, as each output needs";
    if (value->producer() != nullptr) {
      layer.sources = value->producer()->sources;
    } else if (!value->name.empty()) {
      layer.sources = {value->name};
    }
    steps_.emplace_back(std::move(layer));
  }

  const ir::Graph& graph_;
  const Policy& policy_;
  Analysis analysis_;
  StorageTypes types_;
  Grouping grouping_;
  Buffers buffers_;
  std::vector<Step> steps_;
};

}  // namespace

Schedule schedule(const ir::Graph& graph, const Policy& policy) { return Scheduler(graph, policy).run(); }

}  // namespace kiln::fuse
