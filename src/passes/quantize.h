#pragma once

// Post-training quantisation of a graph that has been optimised.

#include <map>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "ir/graph.h"
#include "kiln/calibration.h"
#include "passes/optimize.h"

namespace kiln::passes {

/// Why the shape of a MatMul, Conv or ConvTranspose is better served by floats than by bytes; else empty.
std::string_view reason_against_bytes(const ir::Node& product);

/// Whether any product has quantised operands, in a region either.
bool has_quantized_products(const ir::Graph& graph);

/// The products that `quantize` would convert, given their ranges.
std::vector<ir::Node*> quantizable_products(const ir::Graph& graph);

/// The values whose ranges it needs for those, by the names under which it looks for them.
std::multimap<std::string, ir::Value*> values_to_calibrate(const ir::Graph& graph);

/// The name for a result of `layer` that is no tensor of the network.
std::string name_of_inner_value(std::string_view layer);

struct QuantizeOptions {
  /// int8 or Float8. With int8, values that cannot be negative become uint8.
  DataType type = DataType::Int8;
  TensorRanges ranges;
  /// Layers that stay as they are.
  std::set<std::string> spared_layers;
};

/// Converts weights with a scale for each output, and activations with one for each tensor. Gives the
/// products that it left.
Reasons quantize(ir::Graph& graph, const QuantizeOptions& options);

/// Gives `reason` to each float product that has none yet.
void explain_float_products(const ir::Graph& graph, std::string_view reason, Reasons& reasons);

}  // namespace kiln::passes
