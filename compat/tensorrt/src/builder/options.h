#pragma once

#include "define/definition.h"
#include "kiln/build.h"

namespace kiln::trt {

/// The options that a config stands for, other than the target, the shapes and the callbacks. Refuses the
/// settings that cannot be honoured, and logs those that have no effect.
BuildOptions to_options(const BuilderSettings& settings, const Definition& network, const Log& log);

}  // namespace kiln::trt
