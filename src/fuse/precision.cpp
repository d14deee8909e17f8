#include "fuse/precision.h"

#include <algorithm>
#include <cmath>

#include "fuse/index.h"
#include "fuse/operand_layout.h"
#include "support/element.h"
#include "support/parallel.h"

namespace kiln::fuse {
namespace {

using ir::ScalarFn;

constexpr float kLargestHalf = 65504;
constexpr std::string_view kAskedFor = "the build options or the accuracy budget keep it so";

bool is_matrix_operand(const ir::Node& node, std::size_t operand) {
  return is_product(node) && operand < (node.as<ir::PackedMatMul>() != nullptr ? 1 : 3);
}

bool makes_huge(const ir::Node& node) {
  if (const auto* pool = node.as<ir::Pool>()) return pool->kind == ir::Pooling::Sum;
  const auto* map = node.as<ir::Map>();
  if (map == nullptr) return false;
  return map->fn == ScalarFn::Exp || map->fn == ScalarFn::Pow ||
         (map->fn == ScalarFn::Mul && node.operand(0) == node.operand(1));
}

bool tames_huge(const ir::Node& node) {
  if (is_product(node) || node.as<ir::Norm>() != nullptr) return true;
  if (const auto* softmax = node.as<ir::Softmax>()) return !softmax->log;
  const auto* map = node.as<ir::Map>();
  if (map == nullptr) return false;
  switch (map->fn) {
    case ScalarFn::Sqrt:
    case ScalarFn::Log:
    case ScalarFn::Log1p:
    case ScalarFn::Tanh:
    case ScalarFn::Erf:
    case ScalarFn::Sigmoid: return true;
    default: return false;
  }
}

/// Whether a finite element is beyond float16's range. A load asks this of every weight, so it goes in blocks
/// of a fixed size and without branches, which compilers vectorise.
bool exceeds_half(std::span<const float> elements) {
  constexpr std::size_t kBlock = 256;
  const auto exceeds = [](float element) {
    const float magnitude = std::abs(element);
    return static_cast<int>(magnitude > kLargestHalf) & static_cast<int>(magnitude < INFINITY);
  };
  for (; elements.size() >= kBlock; elements = elements.subspan(kBlock)) {
    int found = 0;
    for (std::size_t i = 0; i < kBlock; ++i) found |= exceeds(elements[i]);
    if (found != 0) return true;
  }
  return std::ranges::any_of(elements, exceeds);
}

bool scales(const ir::Node& node) {
  const auto* map = node.as<ir::Map>();
  return map != nullptr && (map->fn == ScalarFn::Mul || map->fn == ScalarFn::Div);
}

bool is_clamp(const ir::Node& node) {
  const auto* map = node.as<ir::Map>();
  return map != nullptr && (map->fn == ScalarFn::Min || map->fn == ScalarFn::Max);
}

}  // namespace

bool is_product(const ir::Node& node) {
  return node.as<ir::MatMul>() != nullptr || node.as<ir::PackedMatMul>() != nullptr ||
         node.as<ir::Conv>() != nullptr || node.as<ir::ConvTranspose>() != nullptr ||
         node.as<ir::Attention>() != nullptr;
}

StorageTypes::StorageTypes(const ir::Graph& graph, const Analysis& analysis, const Policy& policy)
    : analysis_(analysis), policy_(policy) {
  if (policy.float32_storage == DataType::Float16) find_huge_weights();
  for (const ir::Value* input : graph.inputs()) traits_[input].exact = true;
  const std::vector<const ir::Node*>& nodes = analysis.nodes();
  for (const ir::Node* node : nodes) {
    Traits traits = derive(*node);
    traits.full_width |= traits.unscaled || keeps_float32(*node);
    for (std::size_t index = 0; index < node->result_count(); ++index) traits_[node->result(index)] = traits;
  }
  for (const ir::Output& output : graph.outputs()) traits_[analysis.owner(output.value)].exact = true;
  for (auto node = nodes.rbegin(); node != nodes.rend(); ++node) note_operands(**node);
}

// This reads nearly all of a model's bytes, and at every load.
void StorageTypes::find_huge_weights() {
  struct Weights {
    const ir::Value* value;
    std::span<const float> elements;
    bool is_huge = false;
  };
  std::vector<Weights> all;
  for (const ir::Node* node : analysis_.nodes()) {
    if (!is_product(*node)) continue;
    for (std::size_t index = 0; index < node->operands().size(); ++index) {
      const ir::Value* operand = node->operand(index);
      if (is_matrix_operand(*node, index) && operand->element() == DataType::Float32 &&
          analysis_[operand].constant)
        all.push_back({operand, analysis_.elements(operand).values<float>()});
    }
  }
  parallel_for(all.size(),
               [&](std::size_t index) { all[index].is_huge = exceeds_half(all[index].elements); });
  for (const Weights& weights : all) {
    if (weights.is_huge) huge_weights_.insert(weights.value);
  }
}

DataType StorageTypes::for_loads(const ir::Value* owner) const {
  const DataType declared = owner->element();
  if (analysis_[owner].constant) return legal(declared);
  const Traits& traits = traits_.at(owner);
  if (traits.exact) return declared;
  const bool needs_range = traits.huge || (traits.has_foreign_term && traits.feeds_softmax);
  const bool narrow = declared == DataType::Float32 && (traits.follows_product || traits.feeds_matrix) &&
                      !traits.full_width && !traits.feeds_float32_layer && !needs_range;
  return legal(narrow ? policy_.float32_storage : declared);
}

DataType StorageTypes::for_operand(const ir::Node& node, std::size_t operand) const {
  const DataType declared = node.operand(operand)->element();
  if (category_of(node) == Category::Irregular || (node.as<ir::PackedMatMul>() != nullptr && operand > 0))
    return legal(declared);
  if (declared == DataType::Float8) return policy_.float8_operands;
  if (!chooses_type(node, operand)) return legal(for_loads(analysis_.views(node)[operand].source));
  return legal(declared == DataType::Float32 && may_be_narrow(node) ? policy_.float32_storage : declared);
}

DataType StorageTypes::legal(DataType type) const {
  return policy_.widen_short_floats ? compute_type(type) : type;
}

bool StorageTypes::chooses_type(const ir::Node& node, std::size_t operand) const {
  return is_matrix_operand(node, operand) &&
         !is_in_place_image(node, operand, policy_.in_place_conv_channels);
}

bool StorageTypes::keeps_float32(const ir::Node& node) const {
  return std::ranges::any_of(node.sources,
                             [&](const std::string& name) { return policy_.float32_layers.contains(name); });
}

std::string_view StorageTypes::float32_reason(const ir::Node& node, bool stores_float32) const {
  if (!is_short_float(policy_.float32_storage) || node.result()->element() != DataType::Float32 ||
      is_empty(node.result()) || analysis_[node.result()].constant)
    return {};
  if (is_product(node) && !may_be_narrow(node) && !is_quantized(node.operand(0)->element()))
    return reason_against_narrow_operands(node);
  const Traits& traits = traits_.at(node.result());
  if (!stores_float32 || traits.exact) return {};
  if (keeps_float32(node)) return kAskedFor;
  if (!traits.follows_product) return {};
  if (traits.huge) return "its result may overflow";
  if (traits.feeds_float32_layer) return "a layer that is kept in float32 reads its result";
  return traits.has_foreign_term && traits.feeds_softmax ? "its result is a softmax's scores, perhaps masked"
                                                         : "";
}

bool StorageTypes::may_be_narrow(const ir::Node& node) const {
  return traits_.at(node.result()).is_narrow_product;
}

std::string_view StorageTypes::reason_against_narrow_operands(const ir::Node& product) const {
  if (keeps_float32(product)) return kAskedFor;
  // That gains nothing from tensor cores, and is how models turn positions into angles, which 16 bits would
  // ruin.
  if (product.as<ir::MatMul>() != nullptr && product.operand(0)->shape().back() == 1)
    return "it is an outer product";
  for (std::size_t index = 0; index < product.operands().size(); ++index) {
    if (is_matrix_operand(product, index) && huge_weights_.contains(product.operand(index)))
      return "its weights are beyond float16's range";
  }
  return {};
}

StorageTypes::Traits StorageTypes::derive(const ir::Node& node) const {
  const Category category = category_of(node);
  Traits traits = {.exact = category == Category::Host, .full_width = category == Category::Irregular};
  if (category == Category::Host || !is_short_float(policy_.float32_storage)) return traits;
  if (is_empty(node.result()) || analysis_[node.result()].constant) return traits;
  if (is_product(node) && is_quantized(node.operand(0)->element())) {
    // A lone column is the sum of a row's codes, from which a large correction for zero points is made.
    return {.follows_product = node.result()->shape().back() != 1, .unscaled = true};
  }
  if (is_product(node)) {
    const bool is_narrow = reason_against_narrow_operands(node).empty();
    return {.follows_product = is_narrow, .is_narrow_product = is_narrow};
  }

  traits.huge = makes_huge(node);
  for (const ir::Value* operand : node.operands()) {
    if (operand->element() != DataType::Float32) continue;
    const Traits& given = traits_.at(operand);
    const bool constant = analysis_[operand].constant;
    traits.follows_product |= given.follows_product && node.as<ir::Reduce>() == nullptr;
    traits.has_foreign_term |= given.has_foreign_term || (!given.follows_product && !constant);
    traits.unscaled |= given.unscaled && !tames_huge(node) && !scales(node);
    // A huge limit of a clamp only says that there is no limit.
    if (!tames_huge(node) && !(constant && is_clamp(node))) traits.huge |= is_huge(operand);
  }
  return traits;
}

bool StorageTypes::is_huge(const ir::Value* value) const {
  if (!analysis_[value].constant) return traits_.at(value).huge;
  return exceeds_half(analysis_.elements(value).values<float>());
}

// Its users must have been noted.
void StorageTypes::note_operands(const ir::Node& node) {
  const Category category = category_of(node);
  const bool loads_float32 =
      keeps_float32(node) || (category == Category::Pointwise && is_view(node.result()) &&
                              traits_[node.result()].feeds_float32_layer);
  for (std::size_t index = 0; index < node.operands().size(); ++index) {
    const ir::Value* operand = node.operand(index);
    if (loads_float32 && !chooses_type(node, index)) traits_[operand].feeds_float32_layer = true;
    switch (category) {
      case Category::Pointwise: traits_[operand].feeds_softmax |= traits_[node.result()].feeds_softmax; break;
      case Category::Fold: traits_[operand].feeds_softmax |= node.as<ir::Softmax>() != nullptr; break;
      case Category::Strided: {
        Traits& source = traits_[analysis_.views(node)[index].source];
        (is_matrix_operand(node, index) ? source.feeds_matrix : source.feeds_softmax) |= may_be_narrow(node);
        break;
      }
      case Category::Irregular: traits_[analysis_.owner(operand)].full_width = true; break;
      case Category::Host: traits_[analysis_.owner(operand)].exact = true; break;
    }
  }
}

}  // namespace kiln::fuse
