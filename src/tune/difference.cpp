#include "tune/difference.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <span>

#include "support/element.h"

namespace kiln::tune {
namespace {

constexpr double kInfinity = std::numeric_limits<double>::infinity();

/// The squares of float64 overflow or vanish long before it does. This power of two keeps them in range.
double scale_for(std::span<const double> actual, std::span<const double> expected) {
  constexpr int kHarmlessExponent = 256;
  double largest = std::numeric_limits<double>::min();
  for (const std::span<const double> values : {actual, expected}) {
    for (const double value : values) {
      if (std::isfinite(value)) largest = std::max(largest, std::abs(value));
    }
  }
  const int exponent = std::ilogb(largest);
  return std::ldexp(1.0, std::clamp(exponent, -kHarmlessExponent, kHarmlessExponent) - exponent);
}

}  // namespace

Difference compare_on_host(DataType type, const void* actual, const void* expected, std::int64_t count) {
  const auto as_doubles = [count](const void* data) {
    return std::span(static_cast<const double*>(data), static_cast<std::size_t>(count));
  };
  const double scale = type == DataType::Float64 ? scale_for(as_doubles(actual), as_doubles(expected)) : 1;
  Difference difference;
  dispatch(type, [&]<class T>() {
    for (std::int64_t i = 0; i < count; ++i) {
      const double got = scale * convert<double>(static_cast<const T*>(actual)[i]);
      const double wanted = scale * convert<double>(static_cast<const T*>(expected)[i]);
      if (std::isfinite(wanted)) difference.squared_norm += wanted * wanted;
      if (got == wanted || (std::isnan(got) && std::isnan(wanted))) continue;
      const double error = got - wanted;
      difference.squared_error += std::isnan(error) ? kInfinity : error * error;
    }
  });
  return difference;
}

double relative_error(const Difference& difference) {
  if (difference.squared_error == 0) return 0;
  const double error = std::sqrt(difference.squared_error / difference.squared_norm);
  return std::isnan(error) ? kInfinity : error;
}

}  // namespace kiln::tune
