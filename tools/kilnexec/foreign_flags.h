#pragma once

#include <span>
#include <string_view>

#include "argument.h"

namespace kilnexec {

enum class Verdict {
  /// What it asks for holds anyway, or has no meaning here.
  Unnecessary,
  /// It is not honoured, which changes no result but is worth a warning.
  Unused,
  Refused,
  /// Refused, unless --allowGPUFallback permits doing without.
  NeedsFallback,
};

/// A flag of trtexec's that changes nothing here.
struct ForeignFlag {
  /// As Flag::names.
  std::string_view names;
  /// Empty if it takes none. One word in capitals stands for any value, and "N" for any number. Otherwise
  /// these are the values that the verdict is about, such as "disable|enable".
  std::string_view value;
  Verdict verdict;
  std::string_view reason;
};

std::span<const ForeignFlag> foreign_flags();
/// The first entry of that name, or null.
const ForeignFlag* find_foreign_flag(std::string_view name);

/// Refuses one of `arguments`, or says of each why it changes nothing.
void answer_foreign_flags(std::span<const Argument> arguments, bool allows_fallback);

}  // namespace kilnexec
