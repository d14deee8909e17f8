#pragma once

#include <string>
#include <string_view>

#include "options.h"

namespace kilnexec {

/// Rejects flags that contradict one another, and files that cannot be read or written.
void check_options(const Options& options);

/// For a command that runs no inference, as a check that was not made must not pass.
void refuse_checks(const Options& options, std::string_view obstacle);

/// Rejects a path that `flag` cannot write, or that is another of the command's files.
void check_destination(std::string_view flag, const std::string& path, const Options& options);

/// Points out each flag that the rest of the command leaves with nothing to do.
void warn_of_idle_flags(const Options& options);
/// The same for the flags of inference, once the engine turns out to be for an absent device.
void warn_of_run_flags(const Options& options);

}  // namespace kilnexec
