#pragma once

#include <functional>
#include <vector>

#include "kiln/network.h"

namespace kiln::network {

/// The layers that the outputs need, each after those whose tensors it reads and otherwise as they are
/// listed. A cycle, or a tensor that is defined twice, is an InvalidModel error.
std::vector<const Layer*> execution_order(const Network& network);

std::vector<const Network*> subgraphs_of(const Layer& layer);

/// Visits the network, and its subgraphs at any depth.
void for_each_graph(const Network& network, const std::function<void(const Network&)>& visit);

}  // namespace kiln::network
