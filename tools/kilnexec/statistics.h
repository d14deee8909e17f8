#pragma once

#include <algorithm>
#include <cmath>
#include <numeric>
#include <utility>
#include <vector>

namespace kilnexec {

/// Of at least one sample.
class Statistics {
 public:
  explicit Statistics(std::vector<double> samples) : sorted_(std::move(samples)) {
    std::sort(sorted_.begin(), sorted_.end());
  }

  double min() const { return sorted_.front(); }
  double max() const { return sorted_.back(); }
  double total() const { return std::accumulate(sorted_.begin(), sorted_.end(), 0.0); }
  double mean() const { return total() / count(); }
  double median() const { return (sorted_[(sorted_.size() - 1) / 2] + sorted_[sorted_.size() / 2]) / 2; }

  double percentile(double percent) const {
    const auto excluded = static_cast<std::size_t>((100 - percent) * count() / 100);
    return sorted_[sorted_.size() - 1 - std::min(excluded, sorted_.size() - 1)];
  }

  /// The standard deviation as a share of the mean.
  double variation() const {
    const double centre = mean();
    double squares = 0;
    for (const double sample : sorted_) squares += (sample - centre) * (sample - centre);
    return centre > 0 ? std::sqrt(squares / count()) / centre : 0;
  }

 private:
  double count() const { return static_cast<double>(sorted_.size()); }

  std::vector<double> sorted_;
};

inline double percentage(double part, double whole) { return whole > 0 ? 100 * part / whole : 0; }

}  // namespace kilnexec
