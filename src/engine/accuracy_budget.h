#pragma once

#include <functional>
#include <span>

#include "engine/engine_impl.h"

namespace kiln::engine {

/// Makes an engine of a blueprint whose weights others hold too. Unless `is_final`, speed does not matter.
using MakeEngine = std::function<Engine(Blueprint blueprint, bool is_final)>;

/// Throws for a tolerance or samples that cannot be used, as far as that shows without a model.
void check_accuracy_options(const BuildOptions& options);

/// An engine whose outputs on the samples of `options` are within their tolerance of float32's. It raises
/// only layers without which a trial failed.
Engine meet_accuracy_budget(const Blueprint& blueprint, const BuildOptions& options, const MakeEngine& make);

}  // namespace kiln::engine
