#pragma once

// Why layers are as they are, as far as the fuser cannot say. Only people ask, so a load works none of it
// out.

#include <vector>

#include "engine/engine_impl.h"

namespace kiln::engine {

/// Engine::layers.
std::vector<LayerInfo> explained_steps(const Engine::Impl& engine, int profile);

/// Says which layers do without the precision that the build asked for.
void log_precision_reasons(const Engine& engine, const Logger& logger);

}  // namespace kiln::engine
