#pragma once

#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "argument.h"
#include "kiln/engine.h"

// A debug tensor is an extra output. The engine's metadata tells it from those of the model.
namespace kilnexec {

enum class DebugFormat { Summary, NumPy, Text, Raw };
constexpr std::string_view kDebugFormats = "summary|numpy|string|raw";

struct DebugOptions {
  std::set<std::string> marked;
  PerTensor<std::string> files;
  std::set<DebugFormat> formats;
};

void mark_debug_tensors(const std::set<std::string>& names, kiln::Network& network);

/// Those that were marked, among which may be inputs and outputs of the model.
std::vector<std::string> debug_tensors_of(const kiln::Engine& engine);
bool is_only_for_debugging(const kiln::Metadata& metadata, std::string_view output);

}  // namespace kilnexec
