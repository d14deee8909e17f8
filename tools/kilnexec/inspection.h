#pragma once

#include <vector>

#include "io_formats.h"
#include "kiln/engine.h"
#include "options.h"

// The flags that look inside an engine. Each does nothing unless it is given.
namespace kilnexec {

/// Runs the engine only if there are `inputs`.
void write_report(const kiln::Engine& engine, const std::vector<NamedTensor>* inputs, const Options& options);
void write_trace(const kiln::Engine& engine, const std::vector<NamedTensor>& inputs, const Options& options);
/// Ends the run if the engine drifts.
void verify_engine(const kiln::Engine& engine, const std::vector<NamedTensor>& inputs,
                   const Options& options);

}  // namespace kilnexec
