#pragma once

#include <vector>

#include "io_formats.h"
#include "kiln/engine.h"
#include "timing.h"

// Scripts parse these reports, so their labels are trtexec's.
namespace kilnexec {

void print_trace(const Timings& timings, int runs_per_average);
void print_summary(const Timings& timings, const std::vector<double>& percentiles);
void print_profile(const Profile& profile);

void print_shape_ranges(const kiln::Engine& engine);
void print_memory_use(const kiln::Engine& engine, int profile);
void print_weights(const kiln::Engine& engine);
void print_layers(const kiln::Engine& engine, int profile);

void print_outputs(const std::vector<NamedTensor>& outputs);

}  // namespace kilnexec
