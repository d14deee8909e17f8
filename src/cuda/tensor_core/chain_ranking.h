#pragma once

// Ranks the tactics for a chain of products by a model of their cycles.

#include <array>
#include <span>
#include <vector>

#include "cuda/tensor_core/later_products.h"

namespace kiln::cuda {

class ChainRanking {
 public:
  /// As in WgmmaTiling.
  struct Candidate {
    int groups = 1;
    int teams = 1;
    int blocks = 1;
    Chunking chunking;
    /// Null if the chain has only later products.
    const WgmmaShape* head = nullptr;
  };

  ChainRanking(const fuse::Problem& chain, const Bindings& sizes, const DeviceInfo& device)
      : chain_(chain), sizes_(sizes), device_(device) {}

  void consider(tune::Tactic tactic, const LaterProducts& later, const Candidate& candidate);
  /// The best few; none if the links promise to be faster apart.
  std::vector<tune::Tactic> shortlist() &&;

 private:
  struct Entry {
    double cycles;
    tune::Tactic tactic;
    /// The taps in a step of its head, if any, and its groups, teams and blocks.
    std::array<int, 4> schedule;
  };

  double cycles(const LaterProducts& later, const Candidate& candidate) const;
  double cycles_apart() const;
  /// For what the links move, unless it stays in the L2 cache.
  double memory_cycles(std::span<const fuse::Problem> links, bool are_apart) const;

  const fuse::Problem& chain_;
  const Bindings& sizes_;
  const DeviceInfo& device_;
  std::vector<Entry> ranked_;
};

}  // namespace kiln::cuda
