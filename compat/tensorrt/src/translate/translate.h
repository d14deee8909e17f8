#pragma once

#include "define/definition.h"
#include "kiln/build.h"

namespace kiln::trt {

/// The native form of a network, with what the runtime must know in its metadata. It refers to the weights.
/// Also sets the profiles, the layers' precisions and the dynamic ranges of `options`.
Network translate(const Definition& definition, const BuilderSettings& settings, BuildOptions& options);

}  // namespace kiln::trt
