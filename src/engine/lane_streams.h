#pragma once

#include <array>
#include <functional>
#include <memory>
#include <span>
#include <vector>

#include "engine/lanes.h"
#include "tune/backend.h"

namespace kiln::engine {

/// The streams and events with which a context enqueues steps in lanes. Each is made when first needed.
class LaneStreams {
 public:
  explicit LaneStreams(tune::Backend& backend) : backend_(backend) {}

  /// Calls `launch` for each step with its lane's stream. All begin after what `stream` holds, and end before
  /// what it is given next.
  void enqueue(std::span<const LanePlace> places, Stream stream,
               const std::function<void(std::size_t, Stream)>& launch);

 private:
  Device::Event& event(std::size_t number);

  tune::Backend& backend_;
  std::array<std::shared_ptr<const Stream>, kMostLanes> streams_;
  std::vector<std::unique_ptr<Device::Event>> events_;
};

}  // namespace kiln::engine
