#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "network/lower.h"
#include "ops/call.h"

namespace kiln::network {

/// Throws one error that names every operator and attribute of these layers that cannot be lowered.
void check_operators(std::span<const Layer* const> layers);

/// Lowers one network or subgraph, and knows what its names stand for. It refers to all its arguments.
class Scope {
 public:
  /// `layer_count` is of all that has been lowered, which is a loop's body once for each unrolled trip.
  Scope(const Network& network, ops::Emitter& emitter, const ops::NamedItems& captures,
        const Weights& weights, std::int64_t& layer_count);

  /// Lowers what the network's outputs need, and gives those.
  ops::Items lower_all(const ops::Items& inputs);
  void lower_layer(const Layer& layer);

  const ops::Item& define(const std::string& name, ops::Item item);
  /// Null if the name is not defined.
  const ops::Item* try_to_find(std::string_view name);

 private:
  const ops::Item& find(std::string_view name);
  void lower_operator(const Layer& layer);

  const Network& network_;
  ops::Emitter& emitter_;
  const ops::NamedItems& captures_;
  const Weights& weights_;
  std::int64_t& layer_count_;
  ops::NamedItems items_;
};

}  // namespace kiln::network
