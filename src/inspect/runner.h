#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <vector>

#include "engine/engine_impl.h"
#include "engine/executor.h"

namespace kiln::inspect {

/// Seeded floats from -`scale` to `scale`, as float32. Different seeds give unrelated values.
Tensor random_floats(const Extents& shape, std::uint64_t seed, float scale = 1);

/// A copy of device memory, after the work in the workspace's stream.
Tensor download(engine::Workspace& workspace, DataType type, Extents shape, const void* address);

/// Runs an engine again and again on the same inputs.
class Runner final : engine::Destination {
 public:
  /// In milliseconds, with an entry for each round.
  struct Samples {
    std::vector<double> inferences;
    /// By step.
    std::vector<std::vector<double>> steps;
  };

  /// With no `inputs`, it makes some up.
  Runner(const Engine& engine, int profile, TensorMap inputs);

  /// In the engine's order.
  const std::vector<Tensor>& inputs() const { return inputs_; }

  /// Only enqueues, as far as the engine allows.
  void run(engine::Observer* observer = nullptr);
  /// Runs until a GPU replays what it has recorded.
  void warm_up();
  /// Times whole inferences, and then their steps, in at least a few rounds.
  Samples time(double seconds);
  /// Those of the last run.
  std::vector<Tensor> outputs();

 private:
  struct Output {
    Extents shape;
    DeviceMemory memory;
  };

  void* place(std::size_t output, const Extents& shape, std::size_t bytes) override;

  /// First, so that the kernels outlive their launches.
  Engine engine_;
  const engine::CompiledProfile& profile_;
  std::shared_ptr<const Stream> stream_;
  std::vector<Tensor> inputs_;
  std::vector<DeviceMemory> device_inputs_;
  std::vector<engine::Argument> arguments_;
  std::vector<Output> outputs_;
  engine::Executor executor_;
};

}  // namespace kiln::inspect
