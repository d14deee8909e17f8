#pragma once

#include <cstdint>
#include <span>
#include <vector>

namespace kiln::engine {

/// The magnitudes that a tensor has taken, in one pass. The bins double in width whenever a value lies beyond
/// them, so they are the same whatever the order of the samples.
class Histogram {
 public:
  /// False, with nothing added, if a value is not finite.
  bool add(std::span<const float> values);

  double largest() const { return largest_; }
  /// The magnitude that this share of the values does not exceed.
  double quantile(double share) const;
  /// The range at which 8-bit integers lose the least information, by Kullback-Leibler divergence.
  double least_divergent_range() const;

 private:
  static constexpr std::size_t kBins = 4096;

  double divergence(std::size_t kept_bins, std::size_t levels) const;

  /// Without the zeros, which every range keeps exactly.
  std::vector<double> counts_ = std::vector<double>(kBins);
  double zeros_ = 0;
  /// A power of two, or 0 before any value but zero.
  double bin_width_ = 0;
  float largest_ = 0;
  bool has_negatives_ = false;
};

}  // namespace kiln::engine
