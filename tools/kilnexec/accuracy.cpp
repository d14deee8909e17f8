#include "accuracy.h"

#include <algorithm>
#include <cmath>
#include <span>

#include "console.h"
#include "tensor_files.h"

namespace kilnexec {
namespace {

using Values = std::span<const double>;

/// Zero for equal infinities and for two NaNs, and infinite for one NaN.
double error_of(double actual, double expected) {
  if (actual == expected || (std::isnan(actual) && std::isnan(expected))) return 0;
  return std::isfinite(actual) && std::isfinite(expected) ? std::abs(actual - expected) : INFINITY;
}

double cosine_distance(Values actual, Values expected) {
  double product = 0;
  double actual_squares = 0;
  double expected_squares = 0;
  for (std::size_t i = 0; i < actual.size(); ++i) {
    if (std::isinf(error_of(actual[i], expected[i]))) return INFINITY;
    if (!std::isfinite(actual[i])) continue;
    product += actual[i] * expected[i];
    actual_squares += actual[i] * actual[i];
    expected_squares += expected[i] * expected[i];
  }
  // Rounding in the roots would leave equal tensors a small distance.
  if (product == actual_squares && product == expected_squares) return 0;
  if (actual_squares == 0 || expected_squares == 0) return 1;
  return std::max(1 - product / (std::sqrt(actual_squares) * std::sqrt(expected_squares)), 0.0);
}

double loss_of(Values actual, Values expected, const AccuracyOptions& options) {
  if (options.loss == Loss::CosineDistance) return cosine_distance(actual, expected);
  double sum = 0;
  double largest = 0;
  for (std::size_t i = 0; i < actual.size(); ++i) {
    const double error = error_of(actual[i], expected[i]);
    largest = std::max(largest, error);
    if (options.loss == Loss::Mismatches) {
      const double tolerance =
          options.absolute_tolerance + options.relative_tolerance * std::abs(expected[i]);
      sum += std::isinf(error) || error > tolerance;
    } else {
      sum += options.loss == Loss::MeanSquaredError ? error * error : error;
    }
  }
  if (options.loss == Loss::LargestError || actual.empty()) return largest;
  return sum / static_cast<double>(actual.size());
}

}  // namespace

std::vector<std::string> inaccurate_outputs(const std::vector<NamedTensor>& outputs,
                                            const std::map<std::string, std::string>& references, int pair,
                                            const AccuracyOptions& options) {
  std::vector<std::string> inaccurate;
  for (const NamedTensor& output : outputs) {
    if (!references.contains(output.name)) continue;
    NamedTensor reference = output;
    reference.stored =
        read_raw("--loadRefOutputs", references.at(output.name), text("output '{}'", output.name),
                 output.stored.type(), output.stored.shape());
    const kiln::Tensor actual = output.logical().converted(kiln::DataType::Float64);
    const kiln::Tensor expected = reference.logical().converted(kiln::DataType::Float64);
    const double loss = loss_of(actual.values<double>(), expected.values<double>(), options);
    info("Accuracy loss of {} (pair {}): {} = {:g}", output.name, pair,
         split(kLossNames, '|')[static_cast<std::size_t>(options.loss)], loss);
    if (!(loss <= options.threshold)) inaccurate.push_back(text("'{}' (pair {})", output.name, pair));
  }
  return inaccurate;
}

}  // namespace kilnexec
