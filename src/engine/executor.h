#pragma once

#include <cstddef>
#include <span>
#include <vector>

#include "engine/frame.h"
#include "engine/signature.h"

namespace kiln::engine {

/// Runs an engine's program on the caller's memory. Kernels need aligned operands, and outputs apart from
/// their inputs, so memory that is not like that goes through a copy.
class Executor final : Destination {
 public:
  Executor(const Program& program, const Signature& signature, tune::Backend& backend);

  /// The addresses from `outputs` need no alignment.
  void run(std::span<const Argument> inputs, Destination& outputs, Stream stream,
           Observer* observer = nullptr);
  void set_graph_replay(bool enabled) { workspace_.may_record = enabled && workspace_.backend.is_gpu(); }
  Workspace& workspace() { return workspace_; }

 private:
  struct Output {
    void* address = nullptr;
    std::size_t bytes = 0;
    bool is_copied = false;
    DeviceMemory copy;
  };

  void* place(std::size_t output, const Extents& shape, std::size_t bytes) override;

  const Signature& signature_;
  Workspace workspace_;
  Frame frame_;
  std::vector<void*> input_addresses_;
  std::vector<DeviceMemory> input_copies_;
  std::vector<Output> outputs_;

  // ---- For the current run

  std::span<const Argument> inputs_;
  Destination* destination_ = nullptr;
};

}  // namespace kiln::engine
