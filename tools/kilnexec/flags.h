#pragma once

#include <span>
#include <string_view>
#include <vector>

#include "argument.h"

namespace kilnexec {

struct Options;

/// The part of a command's work that a flag bears on.
enum class Stage { Any, Build, Run };

/// A flag that works.
struct Flag {
  /// Its spellings, such as "--skipInference --buildOnly".
  std::string_view names;
  /// The form of its value, for the help. Empty if it takes none.
  std::string_view value;
  Stage stage;
  std::string_view help;
  void (*apply)(Options& options, const Argument& argument);
};

struct FlagGroup {
  std::string_view title;
  std::span<const Flag> flags;
};

std::span<const FlagGroup> flag_groups();
/// Null if there is none.
const Flag* find_flag(std::string_view name);

inline std::string_view first_of(std::string_view names) { return names.substr(0, names.find(' ')); }
bool is_among(std::string_view names, std::string_view name);

}  // namespace kilnexec
