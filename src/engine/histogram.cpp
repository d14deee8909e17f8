#include "engine/histogram.h"

#include <algorithm>
#include <cmath>
#include <numeric>

namespace kiln::engine {

bool Histogram::add(std::span<const float> values) {
  float largest = largest_;
  bool has_negatives = false;
  for (const float value : values) {
    if (!std::isfinite(value)) return false;
    largest = std::max(largest, std::abs(value));
    has_negatives |= value < 0;
  }
  largest_ = largest;
  has_negatives_ |= has_negatives;
  if (largest == 0) {
    zeros_ += static_cast<double>(values.size());
    return true;
  }
  const double width = std::ldexp(2.0, std::ilogb(largest)) / kBins;
  for (; bin_width_ != 0 && bin_width_ < width; bin_width_ *= 2) {
    for (std::size_t bin = 0; bin < kBins; ++bin)
      counts_[bin] = bin < kBins / 2 ? counts_[2 * bin] + counts_[2 * bin + 1] : 0;
  }
  bin_width_ = width;
  std::int64_t zeros = 0;
  for (const double bins_per_unit = 1 / width; const float value : values) {
    zeros += value == 0 ? 1 : 0;
    counts_[static_cast<std::size_t>(std::abs(value) * bins_per_unit)] += 1;
  }
  counts_.front() -= static_cast<double>(zeros);
  zeros_ += static_cast<double>(zeros);
  return true;
}

double Histogram::quantile(double share) const {
  double beyond = (1 - share) * std::accumulate(counts_.begin(), counts_.end(), zeros_);
  std::size_t kept = kBins;
  for (; kept > 1 && counts_[kept - 1] <= beyond; --kept) beyond -= counts_[kept - 1];
  return std::min(static_cast<double>(kept) * bin_width_, largest());
}

double Histogram::least_divergent_range() const {
  constexpr std::size_t kStep = 8;
  const std::size_t levels = has_negatives_ ? 128 : 256;
  // Peaks, as at a ReLU6's limit or from a flat background, would otherwise pull the range far too low.
  const double least_range = quantile(0.999);
  double best_range = largest();
  double least = INFINITY;
  for (std::size_t kept = levels; kept <= kBins && static_cast<double>(kept - kStep) * bin_width_ < largest();
       kept += kStep) {
    const double range = std::min(static_cast<double>(kept) * bin_width_, largest());
    const double loss = range >= least_range ? divergence(kept, levels) : INFINITY;
    if (loss >= least) continue;
    least = loss;
    best_range = range;
  }
  return best_range;
}

// Of the kept bins, with the clipped values in the last, from the same bins with each level's count spread
// evenly over those of its bins that are in use.
double Histogram::divergence(std::size_t kept_bins, std::size_t levels) const {
  const std::span<const double> kept = std::span(counts_).first(kept_bins);
  const double inside = std::accumulate(kept.begin(), kept.end(), 0.0);
  const double clipped = std::accumulate(counts_.begin() + std::ssize(kept), counts_.end(), 0.0);
  const auto count_of = [&](std::size_t bin) { return kept[bin] + (bin + 1 == kept_bins ? clipped : 0); };
  double sum = 0;
  for (std::size_t level = 0; level < levels; ++level) {
    const std::size_t begin = level * kept_bins / levels;
    const std::size_t end = (level + 1) * kept_bins / levels;
    double total = 0;
    double used = 0;
    for (std::size_t bin = begin; bin < end; ++bin) {
      total += kept[bin];
      used += count_of(bin) > 0 ? 1 : 0;
    }
    for (std::size_t bin = begin; bin < end; ++bin) {
      const double p = count_of(bin) / (inside + clipped);
      // A level that only clipped values reach counts as having half a value.
      if (p > 0) sum += p * std::log(p * inside * used / std::max(total, 0.5));
    }
  }
  return inside > 0 ? sum : INFINITY;
}

}  // namespace kiln::engine
