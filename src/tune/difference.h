#pragma once

#include "tune/backend.h"

namespace kiln::tune {

/// As Backend::compare, for arrays in host memory.
Difference compare_on_host(DataType type, const void* actual, const void* expected, std::int64_t count);

/// The relative L2 error. Never NaN.
double relative_error(const Difference& difference);

}  // namespace kiln::tune
