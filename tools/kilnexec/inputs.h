#pragma once

#include <string>
#include <vector>

#include "io_formats.h"
#include "kiln/engine.h"
#include "shapes.h"

namespace kilnexec {

/// The values of all the engine's inputs, in its order. One that is given no shape has its tuned shape, and
/// one with no file has random values, which are the same every time.
std::vector<NamedTensor> make_inputs(const kiln::Engine& engine, const ShapeFlags& flags,
                                     const PerTensor<std::string>& named_files);

}  // namespace kilnexec
