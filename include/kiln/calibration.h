#pragma once

#include <map>
#include <string>
#include <string_view>

#include "kiln/export.h"

namespace kiln {

/// How the range of a tensor follows from the values that it took.
enum class CalibrationMethod {
  MinMax,      ///< The largest magnitude, so nothing that was seen is clipped.
  Entropy,     ///< The range whose quantised distribution diverges least from the true one.
  Percentile,  ///< The magnitude below which a given share of the values lie.
};

/// By tensor name: the largest magnitude that its quantised form is to hold.
using TensorRanges = std::map<std::string, double>;

/// These two are for the text of TensorRT's calibration caches.
KILN_API TensorRanges parse_calibration_cache(std::string_view text);
KILN_API std::string format_calibration_cache(const TensorRanges& ranges, CalibrationMethod method);

}  // namespace kiln
