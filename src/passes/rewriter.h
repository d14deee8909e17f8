#pragma once

#include <cstddef>
#include <functional>
#include <map>
#include <string_view>
#include <utility>
#include <vector>

#include "ir/builder.h"

namespace kiln::passes {

class Sweep;

/// The node that a rule looks at, and a builder that inserts in front of it. A rule may build nodes and then
/// give up: what it leaves unused is erased.
class Site : public ir::Builder {
 public:
  Site(ir::Graph& graph, ir::Node& node, const Sweep& sweep)
      : Builder(graph, &node), node_(&node), sweep_(&sweep) {}

  ir::Node& node() const { return *node_; }
  ir::Value* operand(std::size_t index = 0) const { return node_->operand(index); }
  const std::vector<ir::Value*>& operands() const { return node_->operands(); }
  ir::Value* result() const { return node_->result(); }
  const Shape& shape() const { return result()->shape(); }

  /// The most matrix products, convolutions and pools on any path to a value in front of this node.
  int depth(const ir::Value* value) const;
  /// Whether a value in front of this node has the layout that a convolution or pool gave it.
  bool is_channels_last(const ir::Value* value) const;
  /// Whether `other` is in front of this node.
  bool follows(const ir::Node& other) const;

  /// Whether the graph is a region, whose outputs have readers that no rule sees.
  bool is_in_region() const;
  /// Also replaces `from`, a result of this node or of one behind it, if the rule succeeds.
  void replace(ir::Value* from, ir::Value* to) { replacements_.emplace_back(from, to); }

 private:
  friend class Sweep;

  ir::Node* node_;
  const Sweep* sweep_;
  std::vector<std::pair<ir::Value*, ir::Value*>> replacements_;
};

/// A named rewrite. Its function gives the value that replaces the node's first result, or null if the rule
/// does not apply, or that result itself if it replaces only other values.
struct Rule {
  /// A rule for one primitive.
  template <class Primitive>
  Rule(std::string_view rule_name, ir::Value* (*function)(Site&, const Primitive&))
      : name(rule_name), apply([function](Site& at) -> ir::Value* {
          const auto* op = at.node().as<Primitive>();
          return op != nullptr ? function(at, *op) : nullptr;
        }) {}
  /// A rule for any node.
  Rule(std::string_view rule_name, std::function<ir::Value*(Site&)> function)
      : name(rule_name), apply(std::move(function)) {}

  std::string_view name;
  std::function<ir::Value*(Site&)> apply;
};

using Rules = std::vector<Rule>;
/// How often each rule applied, by name.
using RuleCounts = std::map<std::string_view, std::size_t>;

/// Applies `rules` to a graph and its regions until none applies or `limit` have, and removes dead and
/// duplicate nodes as it goes. Nodes are visited in order and a rule's new nodes next, so a rule finds
/// everything in front of its node simplified. Of the rules that apply to a node, the first wins.
RuleCounts rewrite(ir::Graph& graph, const Rules& rules, std::size_t limit);

std::size_t total(const RuleCounts& counts);

}  // namespace kiln::passes
