#pragma once

#include <cstddef>
#include <cstdint>
#include <deque>
#include <optional>
#include <unordered_map>
#include <vector>

#include "engine/compiled_profile.h"
#include "engine/observer.h"
#include "kiln/inspect.h"

namespace kiln::inspect {

/// As in Verification. The tensors may differ in type and shape, but have their elements in one order.
double error_between(const Tensor& actual, const Tensor& expected);

/// One of the profile's constants, with any elements back that it has shed.
Tensor whole_constant(const Tensor& constant, const engine::CompiledProfile& profile);

/// What one step left in one buffer.
struct Written {
  engine::BufferId buffer = 0;
  Tensor values;
  /// The size of the buffer, and where the values lie in it if they are not all of it.
  std::int64_t buffer_size = 0;
  std::optional<std::vector<std::int64_t>> positions;

  /// The same part of a tensor of the buffer's size.
  Tensor part_of(const Tensor& whole) const;
};

/// Checks each kernel against the reference evaluator on that kernel's own inputs, and keeps copies of what
/// the steps write.
class LayerChecker final : public engine::Observer {
 public:
  struct StepRecord {
    std::size_t step = 0;
    std::vector<engine::BufferId> reads;
    std::vector<Written> writes;
  };

  explicit LayerChecker(const engine::CompiledProfile& profile);

  /// Without their drift.
  std::vector<Verification::Layer> layers;
  /// In order, and only of the steps outside regions.
  std::vector<StepRecord> records;
  /// One for each call.
  std::unordered_map<const ir::Value*, std::deque<Tensor>> plugin_results;

 private:
  void after_layer(const engine::BoundSegment& segment, const engine::BoundSegment::BoundLayer& bound,
                   engine::Workspace& workspace) override;
  void after_host_step(const engine::HostStep& step, const engine::Frame& frame,
                       engine::Workspace& workspace) override;
  StepRecord check(const engine::Layer& layer, std::span<void* const> addresses,
                   engine::Workspace& workspace);
  StepRecord record_plugin(const engine::Program& program, const engine::BoundSegment::BoundLayer& bound,
                           engine::Workspace& workspace);

  const engine::CompiledProfile& profile_;
};

}  // namespace kiln::inspect
