#pragma once

// What DequantizeLinear, and the integer products of ONNX, look like before anything has been rewritten.

#include <optional>

#include "ir/graph.h"

namespace kiln::passes {

/// (codes - zero) * scale.
struct Dequantization {
  /// int8 or uint8.
  ir::Value* codes = nullptr;
  /// Whether they are the bits of Float8s.
  bool is_float8 = false;
  /// Either is null if it is left out.
  ir::Value* zero = nullptr;
  ir::Value* scale = nullptr;
};

std::optional<Dequantization> as_dequantization(const ir::Value* value);

/// Constant weights as (codes - zeros) * scales. The three have one rank. Along each axis, the float32
/// parameters divide the codes into equal blocks.
struct CodedWeights {
  /// int8, uint8 or Float8.
  Tensor codes;
  Tensor zeros;
  Tensor scales;

  /// Whether the parameters vary along no other axis.
  bool is_per_index_of(int axis) const;
};

/// Looks through Transposes and Reshapes.
std::optional<CodedWeights> as_coded_weights(const ir::Value* value);

/// Whether a node is the first step in expanding a constant that may be a product's weights.
bool expands_codes(const ir::Node& node);

}  // namespace kiln::passes
