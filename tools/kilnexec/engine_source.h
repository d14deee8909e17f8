#pragma once

#include "kiln/engine.h"
#include "options.h"

// Where the engine comes from and goes to.
namespace kilnexec {

/// Reads only the header of the file.
void print_plan_version(const std::string& path);

/// Builds or loads the engine, then refits and saves it if the options say so.
kiln::Engine prepare_engine(const Options& options);

void time_refit(const kiln::Engine& engine);
void time_deserialization(const kiln::Engine& engine, const Options& options);

}  // namespace kilnexec
