#include <utility>

#include "engine/container.h"
#include "engine/engine_impl.h"
#include "engine/weight_store.h"
#include "ir/evaluate.h"
#include "network/weights.h"
#include "support/error.h"
#include "support/memory.h"

namespace kiln {
namespace {

const engine::Origin& origin_of(const engine::Blueprint& blueprint) {
  if (!blueprint.origin) {
    fail(ErrorKind::InvalidArgument,
         "the engine is not refittable; build it with --refit, refit=True or BuildOptions::refit");
  }
  return *blueprint.origin;
}

bool have_one_type(const Tensor& a, const Tensor& b) {
  return a.type() == b.type() && a.shape() == b.shape();
}

void check_replacements(const TensorMap& current, const TensorMap& given) {
  for (const auto& [name, value] : given) {
    const auto old = current.find(name);
    if (old == current.end()) {
      fail(ErrorKind::InvalidArgument,
           "the engine has no weight '{}'; scalars, indices and other settings cannot be refitted", name);
    }
    if (have_one_type(value, old->second)) continue;
    fail(ErrorKind::InvalidArgument, "the weight '{}' must be {}{}, not {}{}", name, old->second.type(),
         old->second.shape(), value.type(), value.shape());
  }
}

void check_outline(const network::Outline& original, const network::Outline& given) {
  const auto refuse = [](const std::string& part, std::string_view fault) {
    fail(ErrorKind::InvalidArgument,
         "cannot refit from a model that differs from the engine's in more than its weights: {} {}", part,
         fault);
  };
  for (const auto& [part, hash] : original) {
    const auto found = given.find(part);
    if (found == given.end() || found->second != hash)
      refuse(part, found == given.end() ? "is gone" : "differs");
  }
  for (const auto& [part, hash] : given) {
    if (!original.contains(part)) refuse(part, "is new");
  }
}

/// By the numbers of their recipes, as text.
TensorMap cook(const ir::Graph& recipes) {
  std::vector<Tensor> results = ir::evaluate(recipes, {});
  TensorMap constants;
  for (std::size_t i = 0; i < results.size(); ++i)
    constants[recipes.outputs()[i].name] = std::move(results[i]);
  return constants;
}

void replace_weights(engine::Blueprint& blueprint, const TensorMap& weights) {
  ir::Graph& recipes = blueprint.origin->recipes;
  engine::WeightStore store;
  store.adopt(recipes, [&](const ir::Node& node) {
    const auto given = weights.find(node.result()->name);
    return given != weights.end() ? given->second : node.as<ir::Constant>()->value;
  });
  const TensorMap constants = cook(recipes);
  for (engine::Profile& profile : blueprint.profiles) {
    store.adopt(profile.graph, [&](const ir::Node& node) {
      const ir::Constant& old = *node.as<ir::Constant>();
      if (old.is_fixed()) return old.value;
      const auto cooked = constants.find(std::to_string(old.recipe));
      if (cooked == constants.end() || !have_one_type(cooked->second, old.value))
        engine::fail_damaged("a constant does not match its recipe");
      return cooked->second;
    });
    // As in a build, this leaves no trace of the rewriting.
    profile.graph = profile.graph.clone();
  }
}

}  // namespace

bool Engine::is_refittable() const { return impl_->blueprint.origin.has_value(); }

bool Engine::lacks_weights() const { return impl_->blueprint.lacks_weights; }

TensorMap Engine::weights() const {
  TensorMap weights;
  for (const ir::Node* node : origin_of(impl_->blueprint).recipes.nodes()) {
    const auto* constant = node->as<ir::Constant>();
    if (constant != nullptr && !node->result()->name.empty()) weights[node->result()->name] = constant->value;
  }
  return weights;
}

Engine Engine::refitted(const TensorMap& weights, const Logger& logger) const {
  return reporting_lack_of_memory([&] {
    const TensorMap current = this->weights();
    check_replacements(current, weights);
    for (const auto& [name, value] : current) {
      if (lacks_weights() && !weights.contains(name))
        fail(ErrorKind::InvalidArgument, "the engine was saved without its weights, and '{}' is not given",
             name);
    }
    engine::Blueprint blueprint = impl_->blueprint;
    blueprint.lacks_weights = false;
    replace_weights(blueprint, weights);
    // The problems are the same, so each finds its decision, and its code in this back end.
    return engine::restore(std::move(blueprint), impl_->backend, logger);
  });
}

Engine Engine::refitted_from(const Network& network, const Logger& logger) const {
  return reporting_lack_of_memory([&] {
    Network::Constants replacements;
    for (const auto& [name, old] : weights()) {
      const auto found = network.constants().find(name);
      if (found == network.constants().end())
        fail(ErrorKind::InvalidArgument, "cannot refit from a model that lacks the weight '{}'", name);
      replacements.insert(*found);
    }
    check_outline(origin_of(impl_->blueprint).outline, network::outline_of(network, replacements));
    return refitted({replacements.begin(), replacements.end()}, logger);
  });
}

}  // namespace kiln
