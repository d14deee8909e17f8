#pragma once

#include <fmt/core.h>

#include <string>
#include <string_view>

#include "kiln/build.h"
#include "kiln/error.h"
#include "kiln/logger.h"

namespace kilnexec {

/// fmt::vformat, which only console.cpp compiles.
std::string format_erased(fmt::string_view pattern, fmt::format_args arguments);

template <class... Args>
std::string text(fmt::format_string<const Args&...> pattern, const Args&... arguments) {
  return format_erased(pattern, fmt::make_format_args(arguments...));
}

template <class Texts>
std::string joined(const Texts& items, std::string_view separator = ", ") {
  std::string list;
  for (const auto& item : items) list.append(separator).append(item);
  return list.erase(0, separator.size());
}

inline double mebibytes(std::size_t bytes) { return static_cast<double>(bytes) / (1 << 20); }

/// Ends the run because of something that the user passed.
template <class... Args>
[[noreturn]] void reject(fmt::format_string<const Args&...> pattern, const Args&... arguments) {
  throw kiln::Error(kiln::ErrorKind::InvalidArgument, text<Args...>(pattern, arguments...));
}

/// Writes each line of `message` after the time and the severity. Errors and warnings go to stderr.
void write_log(kiln::Severity severity, std::string_view message);

template <class... Args>
void info(fmt::format_string<const Args&...> pattern, const Args&... arguments) {
  write_log(kiln::Severity::Info, text<Args...>(pattern, arguments...));
}

template <class... Args>
void warn(fmt::format_string<const Args&...> pattern, const Args&... arguments) {
  write_log(kiln::Severity::Warning, text<Args...>(pattern, arguments...));
}

/// Draws a progress bar if stderr is a terminal. The next line of the log replaces it.
void show_progress(const kiln::BuildProgress& progress);

}  // namespace kilnexec
