#pragma once

#include <cstddef>
#include <memory>
#include <span>
#include <vector>

#include "engine/bound_segment.h"

namespace kiln::engine {

/// Supplies the memory of a program's outputs, each once in a run, as soon as its shape is known.
class Destination {
 public:
  /// The address is aligned for kernels.
  virtual void* place(std::size_t output, const Extents& shape, std::size_t bytes) = 0;

 protected:
  ~Destination() = default;
};

class HostStepRunner;

/// One context's state for running one program: the main one, or a region.
class Frame {
 public:
  /// The sets of sizes for which a segment stays bound.
  static constexpr std::size_t kMostShapes = 64;

  Frame(const Program& program, Workspace& workspace);
  Frame(const Frame&) = delete;
  Frame& operator=(const Frame&) = delete;
  ~Frame();

  /// The symbols of the inputs must have their values in the workspace.
  void run(std::span<void* const> inputs, Destination& outputs);

  // ---- For host steps, during a run

  const Program& program() const { return program_; }
  void* address(BufferId buffer) const { return addresses_[buffer]; }
  /// Gives a buffer its memory.
  void* create(BufferId buffer, const Extents& shape, std::size_t bytes);

 private:
  struct SegmentState {
    Extents sizes;
    LruCache<Extents, BoundSegment> bound{kMostShapes};
    std::unique_ptr<HostStepRunner> host_step;
  };

  BoundSegment& bind(const Segment& segment, SegmentState& state);

  const Program& program_;
  Workspace& workspace_;
  std::vector<void*> addresses_;
  std::vector<DeviceMemory> slots_;
  /// Before the launches that use them.
  PluginKernels plugins_;
  std::vector<SegmentState> segments_;
  Destination* outputs_ = nullptr;
};

}  // namespace kiln::engine
