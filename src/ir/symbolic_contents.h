#pragma once

// Runs primitives on tensors whose elements are Dims, which is how the Builder makes shape arithmetic vanish.

#include <optional>
#include <span>

#include "ir/graph.h"

namespace kiln::ir {

/// Whether `shape` is fixed, and has few enough elements for them to be followed one by one.
bool is_list_sized(const Shape& shape);

/// The elements of the result, of `type`, if it is a small integer or bool tensor and they can be written as
/// Dims. Integers with symbols have not been wrapped to their type, and bools are 0 or 1.
std::optional<Shape> symbolic_contents(const Op& op, std::span<Value* const> operands,
                                       const TensorType& type);

}  // namespace kiln::ir
