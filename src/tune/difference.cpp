#include "tune/difference.h"

#include <cmath>
#include <limits>

#include "support/element.h"

namespace kiln::tune {

Difference compare_on_host(DataType type, const void* actual, const void* expected, std::int64_t count) {
  Difference difference;
  dispatch(type, [&]<class T>() {
    for (std::int64_t i = 0; i < count; ++i) {
      const auto got = convert<double>(static_cast<const T*>(actual)[i]);
      const auto wanted = convert<double>(static_cast<const T*>(expected)[i]);
      if (std::isfinite(wanted)) difference.squared_norm += wanted * wanted;
      if (got == wanted || (std::isnan(got) && std::isnan(wanted))) continue;
      const double error = got - wanted;
      difference.squared_error += std::isnan(error) ? std::numeric_limits<double>::infinity() : error * error;
    }
  });
  return difference;
}

}  // namespace kiln::tune
