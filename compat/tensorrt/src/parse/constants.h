#pragma once

#include <map>
#include <string>

#include "kiln/network.h"

namespace kiln::trt {

/// Null unless `node` is a Constant that holds a tensor.
const Tensor* value_of_constant(const Layer& node);

/// The initializers, and the values of Constant nodes.
Network::Constants constants_of(const Network& model);

/// The constants in use that a refit may be unable to replace: all but the main graph's large weights.
/// Subgraphs may repeat a name.
std::multimap<std::string, Tensor> possibly_fixed_constants(const Network& model);

/// A hash of the elements under each name, which is the same in every release.
Metadata digests_of(const std::multimap<std::string, Tensor>& constants);

}  // namespace kiln::trt
