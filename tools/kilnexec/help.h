#pragma once

#include <string>
#include <string_view>

namespace kilnexec {

std::string help_text();

/// The flag that `mistyped` was probably meant to be, or nothing.
std::string_view nearest_flag(std::string_view mistyped);

}  // namespace kilnexec
