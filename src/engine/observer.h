#pragma once

#include "engine/frame.h"

namespace kiln::engine {

/// Watches an inference, regions included. Its layers are then launched one by one in the workspace's stream,
/// and nothing is recorded or replayed.
class Observer {
 public:
  /// Only for a segment in which some layer has work.
  virtual void begin_segment(const BoundSegment& /*segment*/, Workspace& /*workspace*/) {}
  /// The layer is enqueued, and no later one yet.
  virtual void after_layer(const BoundSegment& /*segment*/, const BoundSegment::BoundLayer& /*layer*/,
                           Workspace& /*workspace*/) {}
  virtual void end_segment(const BoundSegment& /*segment*/) {}

  /// A host step has waited this long to read data.
  virtual void after_wait(const HostStep& /*step*/, double /*milliseconds*/) {}
  /// Its results are enqueued.
  virtual void after_host_step(const HostStep& /*step*/, const Frame& /*frame*/, Workspace& /*workspace*/) {}

 protected:
  ~Observer() = default;
};

}  // namespace kiln::engine
