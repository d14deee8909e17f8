#pragma once

#include <string>

#include "kiln/device.h"

namespace kiln {

/// The device of a BuildOptions::target, for moving data before there is an engine.
KILN_API Device open_device(const std::string& target);

}  // namespace kiln
