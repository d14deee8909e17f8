#pragma once

#include <string>
#include <vector>

#include "io_formats.h"
#include "kiln/engine.h"
#include "timing.h"

// The JSON files. Other tools read them, so their keys are trtexec's.
namespace kilnexec {

void export_times(const Timings& timings, const std::string& path);
void export_profile(const Profile& profile, const std::string& path);
void export_layers(const kiln::Engine& engine, int profile, const std::string& path);
void export_outputs(const std::vector<NamedTensor>& outputs, const std::string& path);
void export_tensor_summary(const std::vector<NamedTensor>& tensors, const std::string& path);

}  // namespace kilnexec
