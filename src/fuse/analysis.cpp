#include "fuse/analysis.h"

#include <algorithm>
#include <utility>

#include "fuse/index.h"
#include "fuse/operand_layout.h"
#include "ir/builder.h"
#include "ir/evaluate.h"

namespace kiln::fuse {
namespace {

template <class... Ops>
bool is_any_of(const ir::Node& node) {
  return (std::holds_alternative<Ops>(node.op()) || ...);
}

bool has_static_attributes(const ir::Node& node) {
  bool all_constant = true;
  ir::for_each_dim(node.op(), [&](const Dim& dim) { all_constant = all_constant && dim.is_constant(); });
  return all_constant;
}

// Whether `user` may read some elements of `value` more than once.
bool repeats(const ir::Node& user, const ir::Value* value) {
  const Shape& result = user.result()->shape();
  if (user.as<ir::Map>() != nullptr && fills(value->shape(), result)) return false;
  if (user.as<ir::Pad>() != nullptr && value != user.operand(1)) return false;
  return is_any_of<ir::Map, ir::Broadcast, ir::Gather, ir::Pad>(user) &&
         !provably_less_equal(product(result), product(value->shape()));
}

// Only this gives a view a negative stride. Sizes are never negative, even where that cannot be proved.
bool runs_backwards(const ir::Value* view) {
  const auto* slice = view->produced_by<ir::Slice>();
  return slice != nullptr && std::ranges::any_of(slice->steps, [](std::int64_t step) { return step < 0; });
}

}  // namespace

Category category_of(const ir::Node& node) {
  using namespace ir;
  if (is_any_of<ToDims, If, Loop, Custom>(node)) return Category::Host;
  if (node.result_count() == 1 && is_empty(node.result())) return Category::Pointwise;
  if (is_any_of<Reduce, Norm, Softmax>(node)) return Category::Fold;
  if (is_any_of<MatMul, PackedMatMul, Conv, ConvTranspose, Pool, Attention>(node)) return Category::Strided;
  if (is_any_of<Scan, Scatter, Sort, Compact, Suppress>(node)) return Category::Irregular;
  return Category::Pointwise;
}

bool is_empty(const ir::Value* value) {
  return std::ranges::any_of(value->shape(), [](const Dim& dim) { return dim == 0; });
}

Analysis::Analysis(const ir::Graph& graph, int in_place_conv_channels) {
  find_owners(graph);
  find_live_nodes(graph);
  find_memory_reads(graph, in_place_conv_channels);
  for (auto node = nodes_.rbegin(); node != nodes_.rend(); ++node) {
    for (std::size_t index = 0; index < (*node)->result_count(); ++index)
      find_readers((*node)->result(index));
  }
}

const Tensor& Analysis::elements(const ir::Value* value) const { return contents(value).elements; }

bool Analysis::is_splat(const ir::Value* value) const {
  return facts_.at(value).constant && contents(value).splat;
}

void Analysis::find_owners(const ir::Graph& graph) {
  for (const ir::Value* input : graph.inputs()) facts_[input] = {.owner = input};
  int epoch = 0;
  for (const ir::Node* node : graph.nodes()) {
    if (category_of(*node) == Category::Host) ++epoch;
    for (std::size_t index = 0; index < node->result_count(); ++index) {
      facts_[node->result(index)] = {.owner = node->result(index), .epoch = epoch};
    }
    if (is_any_of<ir::Constant, ir::FromDims>(*node)) {
      facts_[node->result()].constant = has_static_attributes(*node);
    } else if (is_any_of<ir::Reshape, ir::Transpose, ir::Slice>(*node)) {
      const ValueFacts& operand = facts_[node->operand(0)];
      ValueFacts& result = facts_[node->result()];
      if (operand.constant) {
        result.constant = has_static_attributes(*node);
      } else if (node->as<ir::Reshape>() != nullptr && operand.epoch == epoch && !is_empty(node->result())) {
        result.owner = operand.owner;
      }
    }
  }
}

void Analysis::find_live_nodes(const ir::Graph& graph) {
  for (const ir::Output& output : graph.outputs()) facts_[output.value].live = true;
  const std::vector<ir::Node*> all = graph.nodes();
  for (auto at = all.rbegin(); at != all.rend(); ++at) {
    const ir::Node& node = **at;
    const Category category = category_of(node);
    bool live = category == Category::Host;
    for (std::size_t index = 0; index < node.result_count(); ++index) live |= facts_[node.result(index)].live;
    if (!live) continue;
    nodes_.push_back(&node);
    if (category == Category::Pointwise && is_empty(node.result())) continue;
    for (const ir::Value* operand : node.operands()) facts_[operand].live = true;
  }
  std::ranges::reverse(nodes_);
}

void Analysis::find_memory_reads(const ir::Graph& graph, int in_place_conv_channels) {
  for (const ir::Output& output : graph.outputs()) facts_[owner(output.value)].in_memory = true;
  for (const ir::Node* node : nodes_) {
    const Category category = category_of(*node);
    if (category == Category::Pointwise || category == Category::Fold) continue;
    for (std::size_t index = 0; index < node->operands().size(); ++index) {
      const ir::Value* source = owner(node->operand(index));
      if (category != Category::Host) {
        source = views_[node].emplace_back(choose_view(*node, index, in_place_conv_channels)).source;
      }
      facts_[source].in_memory = true;
    }
  }
}

// Looks through views for a value that is in memory anyway, or else for the one that they all start from.
OperandView Analysis::choose_view(const ir::Node& node, std::size_t operand,
                                  int in_place_conv_channels) const {
  const ir::Value* value = node.operand(operand);
  IndexSpace space(value->shape());
  Point point = space.point();
  OperandView dense = {owner(value), {*space.as_access(flattened(point, value->shape())), value->shape()}};
  if (facts_.at(dense.source).in_memory) return dense;

  while (is_view(value) && !runs_backwards(value) && !facts_.at(value).constant && !is_empty(value)) {
    point = space.through_view(value, point);
    value = value->producer()->operand(0);
    const bool constant = facts_.at(value).constant;
    if (is_view(value) && !constant && !facts_.at(owner(value)).in_memory) continue;
    const std::optional<Access> access = space.as_access(flattened(point, value->shape()));
    if (!access) continue;
    const View view = {*access, space.shape()};
    if (reads_in_place(node, operand, view, constant, in_place_conv_channels)) return {owner(value), view};
  }
  return dense;
}

// The facts of its users must be complete.
void Analysis::find_readers(const ir::Value* value) {
  ValueFacts& facts = facts_[value];
  std::optional<const ir::Node*> sole_reader;
  for (const ir::Node* user : value->users()) {
    const ir::Node* reader = user;
    if (category_of(*user) == Category::Pointwise) {
      const ValueFacts& result = facts_[user->result()];
      if (!result.live) continue;
      facts.repeated |= repeats(*user, value);
      if (is_view(user->result()) && !result.in_memory) {
        facts.repeated |= result.repeated;
        if (result.sole_reader == nullptr) reader = nullptr;
      } else if (user->as<ir::Map>() != nullptr && !result.in_memory && result.sole_reader != nullptr) {
        reader = result.sole_reader;
      }
    }
    sole_reader = sole_reader.value_or(reader) == reader ? reader : nullptr;
  }
  facts.sole_reader = sole_reader.value_or(nullptr);
  facts.partitioned = is_partitioned(value);
}

bool Analysis::is_partitioned(const ir::Value* value) const {
  const std::vector<ir::Node*>& users = value->users();
  if (users.size() == 1 && users[0]->as<ir::Reshape>() != nullptr)
    return facts_.at(users[0]->result()).partitioned;
  Dim elements_read = 0;
  for (const ir::Node* user : users) {
    if (user->as<ir::Slice>() == nullptr) return false;
    const ValueFacts& slice = facts_.at(user->result());
    if (slice.sole_reader == nullptr && !slice.in_memory) return false;
    elements_read += product(user->result()->shape());
  }
  return provably_less_equal(elements_read, product(value->shape()));
}

const Analysis::Contents& Analysis::contents(const ir::Value* value) const {
  if (const auto found = contents_.find(value); found != contents_.end()) return found->second;
  const ir::Node& node = *value->producer();
  Tensor tensor;
  bool is_fixed = true;
  if (const auto* constant = node.as<ir::Constant>()) {
    tensor = constant->value;
    is_fixed = constant->is_fixed();
  } else {
    std::vector<Tensor> operands;
    for (const ir::Value* operand : node.operands()) {
      operands.push_back(elements(operand));
      is_fixed = is_fixed && contents(operand).is_fixed;
    }
    tensor = ir::evaluate(node.op(), operands).front();
  }
  const bool splat = is_fixed && ir::is_splat(tensor);
  return contents_[value] = {std::move(tensor), splat, is_fixed};
}

}  // namespace kiln::fuse
