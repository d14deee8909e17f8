#include "fuse/grouping.h"

#include <algorithm>
#include <utility>

#include "fuse/index.h"
#include "fuse/lowering.h"
#include "support/element.h"

namespace kiln::fuse {
namespace {

using ir::ScalarFn;

// An expression that outgrows these gets a group, which bounds those that use it.
constexpr int kMostInlineInstructions = 96;
constexpr int kMostInlineLoads = 10;
constexpr std::size_t kMostInlineParts = 8;

// A group stops growing at these, which keeps a kernel's parameters well within CUDA's 4 KB.
constexpr std::size_t kMostInstructions = 256;
constexpr std::size_t kMostLoadedValues = 24;
constexpr std::size_t kMostMembers = 32;
constexpr std::size_t kMostParts = 32;

// What is cheaper to compute again than to store and load.
constexpr int kMostRecomputedWork = 4;
constexpr int kMostRecomputedStreams = 2;
constexpr int kMostRepeatedWork = 3;
constexpr int kMostUniformInstructions = 24;

// A Concat that would need more layers than this to copy its parts is copied by one.
constexpr std::int64_t kMostCopiedParts = 2;
// That one layer does the work of every part at every element, so the parts must be this simple.
constexpr int kMostPredicatedInstructions = 48;

constexpr int kSlowFunctionWork = 8;
constexpr int kInstructionsPerIndex = 8;
constexpr int kInstructionsPerCondition = 4;

int work_of(ScalarFn fn) {
  const bool slow = (fn >= ScalarFn::Sqrt && fn <= ScalarFn::GeluTanh) || fn == ScalarFn::Div ||
                    fn == ScalarFn::Rem || fn == ScalarFn::Pow;
  return slow ? kSlowFunctionWork : 1;
}

/// Why a value cannot join such a group, if that has no program.
Refusal lack_of_program(Group::Kind kind) {
  switch (kind) {
    case Group::Kind::Host: return "it follows control flow or a plugin, and nothing fuses with those";
    case Group::Kind::Irregular:
      return "it follows a scan, scatter, sort, compaction or suppression, and those have no epilogue";
    case Group::Kind::Assembled: return "it reads a concatenation that several layers write";
    case Group::Kind::Pointwise:
    case Group::Kind::Anchored:
    case Group::Kind::Copy: break;
  }
  return std::nullopt;
}

bool has_program(const Group* group) { return group != nullptr && !lack_of_program(group->kind); }

constexpr std::string_view kFull = "the layer before it has reached the size limit of a fused kernel";

Refusal refusal_to_host(const Group* host, int epoch) {
  if (host == nullptr) return "it reads only inputs and constants, so no layer comes before it";
  if (const Refusal refusal = lack_of_program(host->kind)) return refusal;
  if (host->epoch != epoch)
    return "a data-dependent size, control flow or a plugin lies between it and the layer that it reads";
  return std::nullopt;
}

}  // namespace

Grouping::Grouping(const Analysis& analysis) : analysis_(analysis) {
  for (const ir::Node* node : analysis.nodes()) {
    switch (category_of(*node)) {
      case Category::Pointwise: add_pointwise(*node); break;
      case Category::Fold:
      case Category::Strided: add_anchor(*node, Group::Kind::Anchored); break;
      case Category::Irregular: add_anchor(*node, Group::Kind::Irregular); break;
      case Category::Host: add_anchor(*node, Group::Kind::Host); break;
    }
  }
}

std::vector<Group*> Grouping::in_order() {
  std::vector<Group*> order;
  for (Group& group : groups_) order.push_back(&group);
  std::ranges::sort(order, [](const Group* a, const Group* b) { return a->precedes(*b); });
  return order;
}

Refusal Grouping::attach_part(const Write& write, int epoch) {
  Group* host = footprint(write.value).latest;
  if (const Refusal refusal = refusal_to_host(host, epoch)) return refusal;
  if (host->parts.size() == kMostParts) return kFull;
  Group grown = *host;
  grown.parts.push_back(write);
  return try_grow(*host, std::move(grown));
}

void Grouping::add_anchor(const ir::Node& node, Group::Kind kind) { add_group(kind, node, ++stage_count_); }

void Grouping::add_pointwise(const ir::Node& node) {
  const ir::Value* value = node.result();
  if (analysis_[value].constant) return;
  const Footprint cost = footprints_[value] = measure(node);
  if (analysis_.owner(value) != value) return;

  const int stage = cost.latest != nullptr ? cost.latest->stage : 0;
  if (node.as<ir::Concat>() != nullptr && is_assembled(node, cost)) {
    add_group(Group::Kind::Assembled, node, stage);
  } else if (needs_group(value, cost)) {
    if (const Refusal refusal = try_join(cost.latest, value))
      add_group(Group::Kind::Pointwise, node, stage).unfused_reason = *refusal;
  } else if (extends_epilogue(node, cost.latest)) {
    try_join(cost.latest, value);
  }
}

Group& Grouping::add_group(Group::Kind kind, const ir::Node& node, int stage) {
  const auto number = static_cast<int>(groups_.size());
  Group& group = groups_.emplace_back(Group{.kind = kind, .node = &node, .stage = stage, .number = number});
  for (std::size_t index = 0; index < node.result_count(); ++index) {
    group.members.push_back(node.result(index));
    membership_[node.result(index)] = &group;
  }
  if (!group.members.empty()) {
    group.epoch = analysis_[node.result()].epoch;
    group.space = node.result()->shape();
  }
  return group;
}

Grouping::Footprint Grouping::footprint(const ir::Value* value) const {
  if (analysis_[value].constant) return {.instructions = 1, .loads = analysis_.is_splat(value) ? 0 : 1};
  const auto member = membership_.find(value);
  if (member == membership_.end() && value->producer() != nullptr) return footprints_.at(value);
  Group* group = member == membership_.end() ? nullptr : member->second;
  return {.instructions = 1, .loads = 1, .streams = 1, .latest = group};
}

Grouping::Footprint Grouping::measure(const ir::Node& node) const {
  Footprint cost = {.instructions = 1};
  if (is_empty(node.result())) return cost;
  const std::vector<ir::Value*>& operands = node.operands();
  for (const ir::Value* operand : operands) {
    const Footprint part = footprint(operand);
    cost.instructions += part.instructions;
    cost.loads += part.loads;
    cost.streams += part.streams;
    cost.work += part.work;
    cost.scattered |= part.scattered;
    if (cost.latest == nullptr || (part.latest != nullptr && cost.latest->precedes(*part.latest))) {
      cost.latest = part.latest;
    }
  }

  const auto count = static_cast<int>(operands.size());
  if (const auto* map = node.as<ir::Map>()) {
    cost.work += work_of(map->fn);
  } else if (const auto* from_dims = node.as<ir::FromDims>()) {
    cost.instructions += kInstructionsPerCondition * static_cast<int>(from_dims->values.size());
  } else if (!is_view(node.result()) && node.as<ir::Iota>() == nullptr) {
    const bool gathers = node.as<ir::Gather>() != nullptr;
    cost.instructions += gathers ? kInstructionsPerIndex * (count - 1) : kInstructionsPerCondition * count;
    cost.work += 1;
    cost.scattered = true;
  }
  return cost;
}

bool Grouping::needs_group(const ir::Value* value, const Footprint& cost) const {
  const ValueFacts& facts = analysis_[value];
  if (facts.in_memory || cost.instructions > kMostInlineInstructions || cost.loads > kMostInlineLoads) {
    return true;
  }
  // What a view shows was weighed for the uses of the view.
  if (is_view(value)) return false;
  // One number that follows from sizes alone is the same for a whole kernel.
  if (cost.loads == 0 && cost.instructions <= kMostUniformInstructions && product(value->shape()) == 1)
    return false;
  if (facts.repeated && cost.work > kMostRepeatedWork) return true;
  // One step is read through its slices, as in a roll along two axes. More would multiply the branches.
  if (facts.partitioned && cost.work == 1) return false;
  return facts.sole_reader == nullptr &&
         (cost.work > kMostRecomputedWork || cost.streams > kMostRecomputedStreams || cost.scattered);
}

// An epilogue takes every Map that it can, except those that a prologue would compute from a value which is
// stored in any case, as the square in a variance is, and those that would have quantised values stored wide.
bool Grouping::extends_epilogue(const ir::Node& node, const Group* host) const {
  if (node.as<ir::Map>() == nullptr || host == nullptr || host->kind != Group::Kind::Anchored) return false;
  if (is_quantized(node.operand(0)->element())) return false;
  const ir::Node* reader = analysis_[node.result()].sole_reader;
  const bool fits_prologue = reader != nullptr && category_of(*reader) == Category::Fold;
  return std::ranges::any_of(node.operands(), [&](const ir::Value* operand) {
    const ir::Value* member = member_behind(operand);
    if (member == nullptr || membership_.at(member) != host) return false;
    return !fits_prologue || (!analysis_[member].in_memory && analysis_[member].sole_reader != nullptr);
  });
}

// A part that no anchor can write takes a layer of its own, where predicated loads take none, or one in all.
bool Grouping::is_assembled(const ir::Node& concat, const Footprint& cost) const {
  const ValueFacts& facts = analysis_[concat.result()];
  if (is_empty(concat.result())) return false;
  if (concat.operands().size() > kMostInlineParts || cost.instructions > 2 * kMostInlineInstructions ||
      cost.loads > 2 * kMostInlineLoads) {
    return true;
  }
  if (facts.in_memory && cost.instructions > kMostPredicatedInstructions) return true;
  const auto is_free = [&](const ir::Value* part) {
    const ir::Value* member = member_behind(part);
    if (member == nullptr) return false;
    const Group* group = membership_.at(member);
    return group->epoch == facts.epoch &&
           (has_program(group) || (group->kind == Group::Kind::Assembled && member == part));
  };
  const std::int64_t free_parts = std::ranges::count_if(concat.operands(), is_free);
  const std::int64_t copies = std::ssize(concat.operands()) - free_parts;
  return copies == 0 || (facts.in_memory && free_parts > 0 && copies <= kMostCopiedParts);
}

const ir::Value* Grouping::member_behind(const ir::Value* value) const {
  while (!membership_.contains(value)) {
    if (value->produced_by<ir::Reshape>() == nullptr && value->produced_by<ir::Transpose>() == nullptr) {
      return nullptr;
    }
    value = value->producer()->operand(0);
  }
  return value;
}

// The host is the last group that the value needs, so joining it makes no cycle.
Refusal Grouping::try_join(Group* host, const ir::Value* value) {
  if (const Refusal refusal = refusal_to_host(host, analysis_[value].epoch)) return refusal;
  if (host->members.size() == kMostMembers) return kFull;
  Group grown = *host;
  grown.members.push_back(value);
  if (const Refusal refusal = try_grow(*host, std::move(grown))) return refusal;
  membership_[value] = host;
  return std::nullopt;
}

Refusal Grouping::try_grow(Group& host, Group grown) const {
  // Which members are stored is not known yet, so each must be fit for it.
  std::vector<Write> writes = grown.parts;
  for (const ir::Value* member : grown.members) writes.push_back(Write::dense(member, 0));
  std::optional<LoweredProgram> lowered = lower_epilogue(analysis_, membership_, grown, writes);
  if (!lowered) {
    return "it slices, pads, gathers or repeats the results of the layer before it, or reorders them in a "
           "way that strides cannot describe";
  }
  if (lowered->program.instructions.size() > kMostInstructions || lowered->loaded.size() > kMostLoadedValues)
    return kFull;
  grown.space = std::move(lowered->program.space);
  host = std::move(grown);
  return std::nullopt;
}

}  // namespace kiln::fuse
