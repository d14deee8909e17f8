#pragma once

#include <functional>
#include <mutex>
#include <set>
#include <vector>

#include "engine/program.h"

namespace kiln::engine {

/// Keeps weights from being in host memory twice. Once a kernel has packed one that nothing else reads, the
/// graph's own copy gives up its pages, and is written again from the kernel's only while it is saved.
class ShedWeights {
 public:
  /// Notes the weights that may be shed. Nothing but the program and its graph may hold them.
  void allow(const Program& program);
  /// For a layer of that program that has its kernel. Safe across threads.
  void shed(const Layer& layer);
  /// Runs `read` while the graph's weights are whole.
  void while_restored(const std::function<void()>& read) const;

 private:
  struct Weight {
    const tune::Kernel* kernel = nullptr;
    int operand = 0;
    Tensor original;
  };

  std::set<const void*> read_once_;
  std::vector<Weight> shed_;
  mutable std::mutex mutex_;
};

}  // namespace kiln::engine
