#pragma once

// What the fuser learns about a graph before it forms any group.

#include <optional>
#include <unordered_map>
#include <vector>

#include "fuse/problem.h"
#include "ir/graph.h"

namespace kiln::fuse {

/// How a primitive takes part in fusion.
enum class Category : std::uint8_t {
  Pointwise,  // Map and Index primitives, which become instructions.
  Fold,       // Has a prologue and an epilogue.
  Strided,    // Reads views and has an epilogue.
  Irregular,  // Reads and writes whole buffers.
  Host,       // Has buffers of exactly its types, and may define symbols.
};

/// A node whose only result is always empty counts as pointwise, whatever its primitive.
Category category_of(const ir::Node& node);

/// Whether a dimension is the constant 0.
bool is_empty(const ir::Value* value);

/// An operand of a Strided or Irregular node, as a part of a value that is in memory.
struct OperandView {
  const ir::Value* source = nullptr;
  View view;
};

struct ValueFacts {
  /// The value whose buffers hold this one: itself, or what it is a Reshape of.
  const ir::Value* owner = nullptr;
  /// The number of Host nodes up to its producer. Within an epoch the same symbols are known, so work may
  /// move earlier there, and only there.
  int epoch = 0;
  /// A Constant, or a static rearrangement of one.
  bool constant = false;
  bool live = false;
  /// An anchor, the host or the caller reads it from memory. Only set for an owner.
  bool in_memory = false;
  /// If it is not stored, each element may be computed many times over, as under a broadcast.
  bool repeated = false;
  /// Only Slices read it, and together no more elements than it has.
  bool partitioned = false;
  /// The node that all its uses lead to element for element, so that one evaluation serves them; else null.
  const ir::Node* sole_reader = nullptr;
};

class Analysis {
 public:
  /// See Policy::in_place_conv_channels.
  Analysis(const ir::Graph& graph, int in_place_conv_channels);

  /// In order, without those that nothing needs.
  const std::vector<const ir::Node*>& nodes() const { return nodes_; }
  const ValueFacts& operator[](const ir::Value* value) const { return facts_.at(value); }
  const ir::Value* owner(const ir::Value* value) const { return facts_.at(value).owner; }
  /// One for each operand of a Strided or Irregular node.
  const std::vector<OperandView>& views(const ir::Node& node) const { return views_.at(&node); }

  /// The elements of a value that is `constant`.
  const Tensor& elements(const ir::Value* value) const;
  /// Whether a value is constant, with one element repeated.
  bool is_splat(const ir::Value* value) const;

 private:
  struct Contents {
    Tensor elements;
    bool splat = false;
    /// Otherwise a refit may change them, so they must stay out of the code.
    bool is_fixed = true;
  };

  void find_owners(const ir::Graph& graph);
  void find_live_nodes(const ir::Graph& graph);
  void find_memory_reads(const ir::Graph& graph, int in_place_conv_channels);
  OperandView choose_view(const ir::Node& node, std::size_t operand, int in_place_conv_channels) const;
  void find_readers(const ir::Value* value);
  bool is_partitioned(const ir::Value* value) const;
  const Contents& contents(const ir::Value* value) const;

  std::vector<const ir::Node*> nodes_;
  std::unordered_map<const ir::Value*, ValueFacts> facts_;
  std::unordered_map<const ir::Node*, std::vector<OperandView>> views_;
  mutable std::unordered_map<const ir::Value*, Contents> contents_;
};

}  // namespace kiln::fuse
