#pragma once

#include "inference.h"
#include "options.h"

// Write the tensors of the last run to files, most of which are named after them.
namespace kilnexec {

void dump_raw_bindings(Inference& inference, const Options& options);

/// By tensor, the files of --saveDebugTensors. It rejects what cannot be saved, so call it before a long run.
std::map<std::string, std::string> debug_files(const kiln::Engine& engine, const Options& options);
void dump_debug_tensors(const kiln::Engine& engine, Inference& inference, const Options& options);

}  // namespace kilnexec
