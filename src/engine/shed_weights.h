#pragma once

#include <map>
#include <mutex>
#include <optional>
#include <set>
#include <span>

#include "engine/program.h"

namespace kiln::engine {

/// Keeps weights from being in host memory twice. Once a kernel has packed one that nothing else reads, the
/// graph's own copy gives up its pages, and a save unpacks the kernel's.
class ShedWeights {
 public:
  /// Notes the weights that may be shed. Nothing but the program and its graph may hold them.
  void allow(const Program& program);
  /// For a layer of that program that has its kernel. Safe across threads.
  void shed(const Layer& layer);
  /// A whole copy of one of the graph's constants, if it has shed any of its bytes.
  std::optional<Tensor> restored(std::span<const std::byte> constant) const;

 private:
  struct Weight {
    const tune::Kernel* kernel = nullptr;
    int operand = 0;
    std::size_t bytes = 0;
  };

  std::set<const void*> read_once_;
  /// By the address of the original.
  std::map<const std::byte*, Weight> shed_;
  std::mutex mutex_;
};

}  // namespace kiln::engine
