#include "passes/query.h"

#include <algorithm>

#include "support/element.h"

namespace kiln::passes {

ir::Node* sole_user(const ir::Value* value) {
  const std::vector<ir::Node*>& users = value->users();
  if (users.empty() || value->is_output()) return nullptr;
  return std::ranges::all_of(users, [&](const ir::Node* user) { return user == users[0]; }) ? users[0]
                                                                                            : nullptr;
}

std::optional<double> scalar_value(const ir::Value* value) {
  return value->rank() == 0 ? ir::known_splat(value) : std::nullopt;
}

bool is_per_channel(const ir::Value* value) {
  const Shape& shape = value->shape();
  return shape.empty() ||
         std::all_of(shape.begin(), shape.end() - 1, [](const Dim& dim) { return dim == 1; });
}

bool is_quantized_product(const ir::Value* value) {
  return comes_from<ir::MatMul, ir::Conv>(value) && is_quantized(source(value)->element());
}

Dim depth_of(const ir::Node& product) {
  if (is_any<ir::MatMul>(product)) return product.operand(0)->shape().back();
  return kiln::product(std::span(product.operand(1)->shape()).subspan(1));
}

std::vector<double> to_doubles(const Tensor& tensor) {
  const Tensor wide = tensor.converted(DataType::Float64);
  const auto values = wide.values<double>();
  return {values.begin(), values.end()};
}

}  // namespace kiln::passes
