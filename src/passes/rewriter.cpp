#include "passes/rewriter.h"

#include <algorithm>
#include <string>
#include <unordered_map>
#include <unordered_set>

#include "passes/query.h"
#include "support/error.h"
#include "support/hash.h"

namespace kiln::passes {
namespace {

using ir::Node;
using ir::Value;

/// Whether a node may matter through the symbols that it defines, even if its results are unused.
bool may_define_symbols(const Node& node) { return is_any<ir::ToDims, ir::If, ir::Loop>(node); }

bool is_unused(const Node& node) {
  for (std::size_t i = 0; i < node.result_count(); ++i) {
    if (node.result(i)->use_count() > 0) return false;
  }
  return true;
}

bool computes(const Node& node) {
  return !is_any<ir::Constant, ir::Reshape, ir::Transpose, ir::Broadcast, ir::Slice>(node);
}

std::uint64_t hash_node(const Node& node) {
  if (const auto* constant = node.as<ir::Constant>()) {
    // The first elements tell weights apart, without reading them all in every sweep.
    constexpr std::size_t kSampleBytes = 256;
    const auto bytes = constant->value.bytes();
    return hash_bytes(bytes.first(std::min(bytes.size(), kSampleBytes)), bytes.size());
  }
  std::uint64_t hash = ir::hash_op(node.op());
  for (const Value* operand : node.operands()) {
    hash = hash_combine(hash, reinterpret_cast<std::uintptr_t>(operand));
  }
  return hash;
}

/// Each name once, in order. A chain that merges into one node would have its names copied at every step, so
/// only the first ones and the last are kept of very many.
std::vector<std::string> merged_sources(const std::vector<std::vector<std::string>>& latest_first) {
  constexpr std::size_t kMostSources = 256;
  std::vector<std::string> names;
  std::unordered_set<std::string_view> seen;
  for (auto sources = latest_first.rbegin(); sources != latest_first.rend(); ++sources) {
    for (const std::string& name : *sources) {
      if (!seen.insert(name).second) continue;
      if (names.size() == kMostSources) names.pop_back();
      names.push_back(name);
    }
  }
  return names;
}

}  // namespace

/// One walk over a graph. The nodes in front of the cursor are settled: no rule applied to them. The worklist
/// is the rest of the graph, to whose front each rewrite adds its new nodes.
class Sweep {
 public:
  Sweep(ir::Graph& graph, bool is_region, const Rules& rules, RuleCounts& counts, std::size_t& steps_left)
      : graph_(graph), is_region_(is_region), rules_(rules), counts_(counts), steps_left_(steps_left) {}

  /// Whether anything changed.
  bool run() {
    bool changed = false;
    while (Node* node = cursor()) {
      if (merge_duplicate(*node) || apply_a_rule(*node)) {
        changed = true;
      } else {
        settle(*node);
      }
    }
    return changed;
  }

  bool is_region() const { return is_region_; }
  bool is_settled(const Node& node) const { return facts_.contains(node.id()); }
  int depth(const Value* value) const {
    return value->producer() != nullptr ? facts_.at(value->producer()->id()).depth : 0;
  }
  bool is_channels_last(const Value* value) const {
    return value->producer() != nullptr && facts_.at(value->producer()->id()).is_channels_last;
  }

 private:
  struct Facts {
    Node* node;
    std::uint64_t hash;
    int depth;
    bool is_channels_last;
  };

  Node* cursor() {
    while (!settled_.empty() && !facts_.contains(settled_.back())) settled_.pop_back();
    return settled_.empty() ? graph_.first() : facts_.at(settled_.back()).node->next();
  }

  void settle(Node& node) {
    const bool is_spatial = is_any<ir::Conv, ir::ConvTranspose, ir::Pool>(node);
    const bool keeps_layout =
        is_any<ir::Map, ir::Slice, ir::Pad, ir::Concat, ir::Reduce, ir::Norm, ir::Softmax>(node);
    const std::uint64_t hash = hash_node(node);
    Facts facts{&node, hash, 0, is_spatial};
    for (const Value* operand : node.operands()) {
      facts.depth = std::max(facts.depth, depth(operand));
      facts.is_channels_last |= keeps_layout && is_channels_last(operand);
    }
    if (is_spatial || is_any<ir::MatMul, ir::PackedMatMul, ir::Attention>(node)) ++facts.depth;
    // Calibration goes by names, and these views are likely to vanish.
    if (is_any<ir::Reshape, ir::Transpose>(node) && node.operand(0)->name.empty() &&
        !is_constant(node.operand(0)))
      node.operand(0)->name = node.result()->name;
    facts_.emplace(node.id(), facts);
    by_hash_.emplace(hash, &node);
    settled_.push_back(node.id());
  }

  bool merge_duplicate(Node& node) {
    if (may_define_symbols(node) || is_any<ir::Custom>(node)) return false;
    const auto [first, last] = by_hash_.equal_range(hash_node(node));
    const auto found = std::find_if(first, last, [&](const auto& entry) {
      return entry.second->operands() == node.operands() && ir::same_op(entry.second->op(), node.op());
    });
    if (found == last) return false;
    // The precision that is asked of either layer must hold for the one that is left.
    if (node.result_count() > 0 && computes(node) && is_float(node.result()->element()))
      found->second->sources = merged_sources({node.sources, found->second->sources});
    for (std::size_t i = 0; i < node.result_count(); ++i) redirect(node.result(i), found->second->result(i));
    erase({&node});
    return true;
  }

  bool apply_a_rule(Node& node) {
    if (steps_left_ == 0 || node.result_count() == 0) return false;
    const Node* last_settled = settled_.empty() ? nullptr : facts_.at(settled_.back()).node;
    const auto new_nodes = [&] {
      std::vector<Node*> nodes;
      Node* next = last_settled != nullptr ? last_settled->next() : graph_.first();
      for (; next != &node; next = next->next()) nodes.push_back(next);
      return nodes;
    };
    Site site(graph_, node, *this);
    site.set_sources(node.sources);
    for (const Rule& rule : rules_) {
      site.replacements_.clear();
      Value* replacement = rule.apply(site);
      if (replacement != nullptr && replacement != node.result()) site.replace(node.result(), replacement);
      if (replacement != nullptr && keeps_types(site, rule)) {
        commit(site, new_nodes());
        ++counts_[rule.name];
        --steps_left_;
        return true;
      }
      for (std::vector<Node*> unused = new_nodes(); !unused.empty(); unused.pop_back()) {
        graph_.erase(unused.back());
      }
    }
    return false;
  }

  /// Sizes that are equal only thanks to a guard may come out spelt differently; the rewrite is then dropped.
  static bool keeps_types(const Site& site, const Rule& rule) {
    return std::ranges::all_of(site.replacements_, [&](const auto& replacement) {
      const ir::TensorType& from = replacement.first->type();
      const ir::TensorType& to = replacement.second->type();
      if (from == to) return true;
      if (is_static(from.shape) && is_static(to.shape)) {
        fail_internal(kiln::format("the rule {} turned {} into {}", rule.name, from, to));
      }
      return false;
    });
  }

  void commit(const Site& site, const std::vector<Node*>& new_nodes) {
    std::vector<Node*> dead;
    std::unordered_set<const Node*> listed;
    for (const auto& [from, to] : site.replacements_) {
      redirect(from, to);
      if (listed.insert(from->producer()).second) dead.push_back(from->producer());
    }
    std::erase_if(dead, [](const Node* node) { return !is_unused(*node); });
    for (Node* node : new_nodes) {
      if (is_unused(*node) && !may_define_symbols(*node)) dead.push_back(node);
    }
    const std::size_t first_new_id = new_nodes.empty() ? SIZE_MAX : new_nodes.front()->id();
    const std::vector<std::string> sources = erase(std::move(dead));
    if (sources.empty()) return;
    // The new work answers for the work that it replaces.
    for (Node* node = cursor(); node != nullptr && node->id() >= first_new_id; node = node->next()) {
      if (computes(*node)) node->sources = sources;
    }
  }

  void redirect(Value* from, Value* to) {
    if (to->name.empty()) to->name = from->name;
    graph_.replace_uses(from, to);
  }

  /// Erases unused nodes and what only they used. Gives the sources of those that computed something.
  std::vector<std::string> erase(std::vector<Node*> dead) {
    std::vector<std::vector<std::string>> sources;
    std::unordered_set<const Node*> listed(dead.begin(), dead.end());
    while (!dead.empty()) {
      Node* node = dead.back();
      dead.pop_back();
      if (computes(*node)) sources.push_back(std::move(node->sources));
      const std::vector<Value*> operands = node->operands();
      forget(*node);
      graph_.erase(node);
      for (const Value* operand : operands) {
        Node* producer = operand->producer();
        if (producer != nullptr && is_unused(*producer) && !may_define_symbols(*producer) &&
            listed.insert(producer).second) {
          dead.push_back(producer);
        }
      }
    }
    return merged_sources(sources);
  }

  void forget(const Node& node) {
    const auto facts = facts_.find(node.id());
    if (facts == facts_.end()) return;
    const auto [first, last] = by_hash_.equal_range(facts->second.hash);
    by_hash_.erase(std::find_if(first, last, [&](const auto& entry) { return entry.second == &node; }));
    facts_.erase(facts);
  }

  ir::Graph& graph_;
  bool is_region_;
  const Rules& rules_;
  RuleCounts& counts_;
  std::size_t& steps_left_;
  /// The ids of the settled nodes in order, some of them erased since.
  std::vector<std::size_t> settled_;
  std::unordered_map<std::size_t, Facts> facts_;
  std::unordered_multimap<std::uint64_t, Node*> by_hash_;
};

int Site::depth(const Value* value) const { return sweep_->depth(value); }

bool Site::is_channels_last(const Value* value) const { return sweep_->is_channels_last(value); }

bool Site::follows(const Node& other) const { return sweep_->is_settled(other); }
bool Site::is_in_region() const { return sweep_->is_region(); }

namespace {

bool sweep_with_regions(ir::Graph& graph, bool is_region, const Rules& rules, RuleCounts& counts,
                        std::size_t& steps_left) {
  bool changed = Sweep(graph, is_region, rules, counts, steps_left).run();
  for (Node* node = graph.first(); node != nullptr; node = node->next()) {
    for (ir::Graph& region : node->regions())
      changed |= sweep_with_regions(region, true, rules, counts, steps_left);
  }
  return changed;
}

}  // namespace

RuleCounts rewrite(ir::Graph& graph, const Rules& rules, std::size_t limit) {
  RuleCounts counts;
  // A rewrite can free a settled node of a user, and so let a rule apply to it in the next sweep.
  do {
    graph.erase_dead_nodes();
  } while (sweep_with_regions(graph, false, rules, counts, limit));
  return counts;
}

std::size_t total(const RuleCounts& counts) {
  std::size_t sum = 0;
  for (const auto& [name, count] : counts) sum += count;
  return sum;
}

}  // namespace kiln::passes
