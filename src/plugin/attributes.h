#pragma once

#include "kiln/network.h"

namespace kiln::plugin {

/// The bytes that an engine stores for a plugin; see docs/engine-format.md. A subgraph is refused.
Tensor encode_attributes(const Attributes& attributes);
Attributes decode_attributes(const Tensor& bytes);

}  // namespace kiln::plugin
