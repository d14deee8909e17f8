#pragma once

#include <unordered_map>
#include <utility>

#include "fuse/buffers.h"
#include "fuse/lowering.h"
#include "fuse/precision.h"

namespace kiln::fuse {

/// Puts a layer together. Operands are numbered in order of first use, so equal work gives equal problems.
class LayerBuilder {
 public:
  LayerBuilder(const Analysis& analysis, const StorageTypes& types, Buffers& buffers)
      : analysis_(analysis), types_(types), buffers_(buffers) {}

  /// A Strided or Irregular node, with its inputs.
  void set_anchor(const ir::Node& node, bool allow_tf32);
  /// Marks the weights of that node if they are sparse.
  void note_sparsity(const ir::Node& node);
  /// A Fold node.
  void set_anchor(const ir::Node& node, ir::Op op, LoweredProgram prologue);
  /// A result of an Irregular node.
  void add_output(const ir::Value* result, BufferId buffer);
  void set_epilogue(LoweredProgram epilogue);
  /// Makes the layer convert one whole buffer to another.
  void set_copy(BufferId from, BufferId to);

  Layer finish() && { return std::move(layer_); }

 private:
  int add_operand(BufferId buffer, bool written);
  /// The operand that programs and views share for a buffer.
  int shared_operand(BufferId buffer, bool written);
  ScalarProgram link(LoweredProgram lowered);
  /// Notes that the layer does the work of a node, whose readers must have asked for their buffers.
  void credit(const ir::Node& node);

  const Analysis& analysis_;
  const StorageTypes& types_;
  Buffers& buffers_;
  Layer layer_;
  std::unordered_map<BufferId, int> shared_operands_;
};

}  // namespace kiln::fuse
