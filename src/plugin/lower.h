#pragma once

#include "ops/call.h"

namespace kiln::plugin {

/// Lowers a layer that has a plugin of its own, or one that is registered for its operator.
ops::Items lower(const Layer& layer, const ops::Call& call);

}  // namespace kiln::plugin
