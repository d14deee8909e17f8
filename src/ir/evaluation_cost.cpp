#include "ir/evaluation_cost.h"

#include <algorithm>
#include <limits>

#include "ir/builder.h"

namespace kiln::ir {
namespace {

constexpr double kEndless = std::numeric_limits<double>::infinity();
constexpr double kCostOfElement = 16;
constexpr double kCostOfNode = 1024;

double most_of(std::span<const Dim> sizes) {
  double count = 1;
  for (const Dim& size : sizes) {
    if (size == 0) return 0;
    count *= size.is_constant() ? static_cast<double>(size.constant()) : kEndless;
  }
  return count;
}

// How many terms go into each element of the result.
double depth_of(const Node& node) {
  const auto sizes_of = [&](std::size_t operand) { return std::span(node.operand(operand)->shape()); };
  if (node.as<MatMul>() != nullptr || node.as<PackedMatMul>() != nullptr) return most_of(sizes_of(0).last(1));
  if (node.as<Conv>() != nullptr || node.as<ConvTranspose>() != nullptr)
    return most_of(sizes_of(1).subspan(1));
  if (const auto* pool = node.as<Pool>()) return most_of(to_shape(pool->window.size));
  if (node.as<Attention>() != nullptr) return most_of(Shape{sizes_of(1)[1], sizes_of(1)[3] + 1});
  if (node.as<Suppress>() != nullptr) return kCostOfElement * most_of(sizes_of(1).last(1));
  return 0;
}

double cost_of_regions(const Node& node) {
  double cost = kCostOfNode;
  for (const Graph& region : node.regions()) {
    for (const Node* inner = region.first(); inner != nullptr; inner = inner->next())
      cost += evaluation_cost(*inner);
  }
  if (node.as<Loop>() == nullptr) return cost;
  const std::optional<double> trips = known_splat(node.operand(0));
  return trips ? std::max(*trips, 1.0) * cost : kEndless;
}

}  // namespace

double most_elements(const Value* value) { return most_of(value->shape()); }

double evaluation_cost(const Node& node) {
  double results = 0;
  for (std::size_t index = 0; index < node.result_count(); ++index)
    results += most_elements(node.result(index));
  if (results == kEndless || node.as<Custom>() != nullptr) return kEndless;
  if (node.as<Constant>() != nullptr) return 0;
  double elements = results;
  for (const Value* operand : node.operands()) elements += most_elements(operand);
  const double products = results > 0 ? results * depth_of(node) : 0;
  return kCostOfElement * elements + products + cost_of_regions(node);
}

}  // namespace kiln::ir
