// TensorRT's text: a line "TRT-<version>-<algorithm>", and then "<tensor>: <scale>" for each tensor, where
// the scale is its range / 127 as the hexadecimal bits of a float32.

#include <bit>
#include <charconv>
#include <cmath>

#include "engine/quantization.h"
#include "kiln/calibration.h"
#include "support/error.h"

namespace kiln {
namespace {

using engine::kCacheSteps;

std::string_view take_line(std::string_view& text) {
  std::string_view line = text.substr(0, text.find('\n'));
  text.remove_prefix(std::min(line.size() + 1, text.size()));
  while (!line.empty() && (line.back() == '\r' || line.back() == '\0' || line.back() == ' '))
    line.remove_suffix(1);
  return line;
}

}  // namespace

TensorRanges parse_calibration_cache(std::string_view text) {
  if (!take_line(text).starts_with("TRT-"))
    fail(ErrorKind::InvalidArgument,
         "this is not a calibration cache: its first line does not begin with 'TRT-'");
  TensorRanges ranges;
  for (int number = 2; !text.empty(); ++number) {
    const std::string_view line = take_line(text);
    if (line.empty()) continue;
    const std::size_t colon = line.rfind(": ");
    const std::string_view digits = colon != std::string_view::npos ? line.substr(colon + 2) : "";
    std::uint32_t bits = 0;
    const auto [end, error] = std::from_chars(digits.data(), digits.data() + digits.size(), bits, 16);
    const auto scale = std::bit_cast<float>(bits);
    if (error != std::errc() || end != digits.data() + digits.size() || !std::isfinite(scale) || scale < 0 ||
        (bits != 0 && digits.size() < 8))
      fail(ErrorKind::InvalidArgument,
           "line {} of the calibration cache is not a name and a scale, as in 'x: 3c010a14'", number);
    ranges[std::string(line.substr(0, colon))] = scale * kCacheSteps;
  }
  return ranges;
}

std::string format_calibration_cache(const TensorRanges& ranges, CalibrationMethod method) {
  const std::string_view algorithm = method == CalibrationMethod::MinMax    ? "MinMaxCalibration"
                                     : method == CalibrationMethod::Entropy ? "EntropyCalibration2"
                                                                            : "LegacyCalibration";
  std::string text = kiln::format("TRT-100000-{}\n", algorithm);
  for (const auto& [name, range] : ranges) {
    if (name.find('\n') != std::string::npos)
      fail(ErrorKind::InvalidArgument,
           "a calibration cache cannot hold the name '{}', which has a line break", name);
    text += kiln::format("{}: {:08x}\n", name,
                         std::bit_cast<std::uint32_t>(static_cast<float>(range / kCacheSteps)));
  }
  return text;
}

}  // namespace kiln
