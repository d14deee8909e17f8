#include "engine/samples.h"

#include <algorithm>
#include <cmath>

#include "support/error.h"
#include "tune/difference.h"

namespace kiln::engine {

double error_of(const Tensor& actual, const Tensor& expected) {
  if (actual.shape() != expected.shape()) return INFINITY;
  if (is_float(expected.type()))
    return tune::relative_error(
        tune::compare_on_host(expected.type(), actual.data(), expected.data(), expected.size()));
  const std::size_t width = size_of(expected.type());
  const Tensor got = actual.converted(expected.type());
  double differing = 0;
  for (std::size_t first = 0; first < got.byte_size(); first += width)
    differing +=
        std::ranges::equal(got.bytes().subspan(first, width), expected.bytes().subspan(first, width)) ? 0 : 1;
  return differing == 0 ? 0 : differing / static_cast<double>(got.size());
}

bool has_nan(const Tensor& value) {
  if (!is_float(value.type())) return false;
  const Tensor wide = value.converted(DataType::Float32);
  return std::ranges::any_of(wide.values<float>(), [](float element) { return std::isnan(element); });
}

void check_sample(const TensorMap& sample, std::size_t number) {
  for (const auto& [name, value] : sample) {
    if (has_nan(value))
      fail(ErrorKind::InvalidArgument, "calibration sample {}: input '{}' holds a NaN", number, name);
  }
}

std::vector<std::pair<int, TensorMap>> run_sample(const Engine& engine, const TensorMap& sample,
                                                  std::size_t number) {
  std::vector<std::pair<int, TensorMap>> results;
  std::vector<std::string> refusals;
  for (int profile = 0; profile < engine.profile_count(); ++profile) {
    try {
      results.emplace_back(profile, engine.create_context(profile).run(sample));
    } catch (const Error& error) {
      if (error.kind() != ErrorKind::InvalidArgument) throw;
      refusals.push_back(engine.profile_count() > 1 ? kiln::format("profile {}: {}", profile, error.what())
                                                    : error.what());
    }
  }
  if (results.empty())
    fail(ErrorKind::InvalidArgument, "calibration sample {}: {}", number, join(refusals, "; "));
  return results;
}

}  // namespace kiln::engine
