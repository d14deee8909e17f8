#pragma once

// Small questions about nodes and values that many rules ask.

#include <optional>
#include <vector>

#include "ir/builder.h"

namespace kiln::passes {

template <class... Primitives>
bool is_any(const ir::Node& node) {
  return (... || (node.as<Primitives>() != nullptr));
}

template <class... Primitives>
bool comes_from(const ir::Value* value) {
  return value->producer() != nullptr && is_any<Primitives...>(*value->producer());
}

inline bool comes_from(const ir::Value* value, ir::ScalarFn fn) {
  const auto* map = value->produced_by<ir::Map>();
  return map != nullptr && map->fn == fn;
}

/// An operand of the value's producer.
inline ir::Value* source(const ir::Value* value, std::size_t index = 0) {
  return value->producer()->operand(index);
}

/// Its elements may yet be unknown, if it can be refitted: see ir::known_constant.
inline bool is_constant(const ir::Value* value) { return comes_from<ir::Constant>(value); }

/// The one node that uses a value, if no other node and no graph output does.
ir::Node* sole_user(const ir::Value* value);

/// The value of a rank-0 Constant.
std::optional<double> scalar_value(const ir::Value* value);

/// Whether a value is a scalar or varies only along its last axis.
bool is_per_channel(const ir::Value* value);

/// Whether a value is a MatMul or Conv of quantised operands.
bool is_quantized_product(const ir::Value* value);

/// The terms in each sum of a MatMul, Conv or ConvTranspose.
Dim depth_of(const ir::Node& product);

/// The elements of a tensor of any type.
std::vector<double> to_doubles(const Tensor& tensor);

}  // namespace kiln::passes
