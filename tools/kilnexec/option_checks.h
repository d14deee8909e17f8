#pragma once

#include <string>
#include <string_view>

#include "options.h"

namespace kilnexec {

/// Rejects flags that contradict one another, and files that cannot be read or written.
void check_options(const Options& options);

/// Rejects a path that `flag` cannot write, or that is another of the command's files.
void check_destination(std::string_view flag, const std::string& path, const Options& options);

/// Points out each flag that the rest of the command leaves with nothing to do.
void warn_of_idle_flags(const Options& options);

}  // namespace kilnexec
