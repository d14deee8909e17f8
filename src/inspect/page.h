#pragma once

#include <string_view>

namespace kiln::inspect {

/// Where the page takes its JSON.
inline constexpr std::string_view kDataMark = "/*DATA*/";

/// The files of page/ as one.
std::string_view page_template();

}  // namespace kiln::inspect
