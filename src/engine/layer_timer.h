#pragma once

#include <cstddef>
#include <memory>
#include <utility>
#include <vector>

#include "engine/observer.h"

namespace kiln::engine {

/// One launch of a layer, or one wait of a host step.
struct StepTime {
  /// Its position in Engine::layers.
  std::size_t step = 0;
  /// In milliseconds since the timer saw its first step.
  double start = 0;
  double milliseconds = 0;
};

/// Times steps with the device's events.
class LayerTimer final : public Observer {
 public:
  /// Those since the last call, in order.
  std::vector<StepTime> take() { return std::exchange(times_, {}); }

 private:
  void begin_segment(const BoundSegment& segment, Workspace& workspace) override;
  void after_layer(const BoundSegment& segment, const BoundSegment::BoundLayer& layer,
                   Workspace& workspace) override;
  void end_segment(const BoundSegment& segment) override;
  void after_wait(const HostStep& step, double milliseconds) override;
  void add(std::size_t step, double milliseconds);

  std::unique_ptr<Device::Event> origin_;
  /// One before the segment, and one after each of its layers.
  std::vector<std::unique_ptr<Device::Event>> events_;
  std::size_t recorded_ = 0;
  /// The end of the last step.
  double now_ = 0;
  std::vector<StepTime> times_;
};

}  // namespace kiln::engine
