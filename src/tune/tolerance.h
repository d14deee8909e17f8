#pragma once

#include "fuse/problem.h"

namespace kiln::tune {

/// The most that `of_type` gives for a type to which the problem rounds. TF32 counts as float16, whose
/// significand it has.
double loosest_tolerance(const fuse::Problem& problem, double (*of_type)(DataType));

/// The relative L2 distance within which two correct kernels for `problem` agree.
double tolerance(const fuse::Problem& problem);

}  // namespace kiln::tune
