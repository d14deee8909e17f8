#pragma once

#include <cstddef>
#include <memory>
#include <span>
#include <vector>

#include "engine/lru_cache.h"
#include "engine/memory_plan.h"
#include "engine/program.h"
#include "engine/workspace.h"

namespace kiln::engine {

/// The bytes of a dense tensor.
std::size_t byte_size(DataType type, const Extents& shape);

/// Throws an InvalidArgument error for the first guard that fails.
void check_guards(std::span<const ir::Guard> guards, const Bindings& sizes);

/// A segment at concrete sizes: its launches, its arena offsets, and its recordings.
class BoundSegment {
 public:
  /// The sets of addresses for which a recording is kept.
  static constexpr std::size_t kMostRecordings = 16;

  struct Creation {
    BufferId buffer = 0;
    Extents shape;
    std::size_t bytes = 0;
  };

  struct BoundLayer {
    const SegmentLayer* layer = nullptr;
    std::unique_ptr<tune::Launch> launch;
    std::vector<void*> operands;
  };

  /// Checks the segment's guards.
  BoundSegment(const Program& program, const Segment& segment, tune::Backend& backend, const Bindings& sizes,
               PluginKernels& plugins);

  const Program& program() const { return *program_; }
  const Segment& segment() const { return *segment_; }
  /// Those that have work at these sizes.
  const std::vector<BoundLayer>& layers() const { return layers_; }
  /// In the arena, for each of the segment's temporaries.
  const std::vector<std::size_t>& offsets() const { return memory_.offsets; }
  /// The buffers that need memory before `run`.
  const std::vector<Creation>& creations() const { return creations_; }
  std::size_t temporary_bytes() const { return memory_.bytes; }
  std::size_t scratch_bytes() const { return scratch_bytes_; }

  /// `addresses` has an entry for each buffer of the program. Those of the segment's temporaries are set
  /// here.
  void run(std::span<void*> addresses, Workspace& workspace);

 private:
  void bind_layers(tune::Backend& backend, const Bindings& sizes, PluginKernels& plugins);
  std::vector<LaneStep> lane_steps() const;
  void take_lanes(std::vector<Block> blocks);
  void leave_lanes();
  void resolve_operands(std::span<void*> addresses, std::byte* arena);
  void launch(BoundLayer& bound, Stream stream) const;
  void launch_all(Stream stream);
  void launch_in_lanes(Stream stream, Workspace& workspace);
  std::unique_ptr<tune::Recording> try_to_record(Workspace& workspace);
  void launch_observed(Workspace& workspace);

  const Program* program_;
  const Segment* segment_;
  std::vector<Creation> creations_;
  std::vector<BoundLayer> layers_;
  /// For each of those, if a recording runs them in several lanes.
  std::vector<LanePlace> places_;
  bool may_be_recorded_ = true;
  /// Of the temporaries. Scratch follows them.
  MemoryPlan memory_;
  /// What they would take without `places_`.
  MemoryPlan memory_in_one_lane_;
  std::size_t scratch_bytes_ = 0;
  void* scratch_ = nullptr;
  std::size_t blank_scratch_bytes_ = 0;
  void* blank_scratch_ = nullptr;

  /// The addresses of the arena, the blank scratch and the externals: in this run, and when the operands were
  /// last resolved.
  std::vector<void*> placement_;
  std::vector<void*> resolved_placement_;
  /// Null for a placement that has been seen once.
  LruCache<std::vector<void*>, std::unique_ptr<tune::Recording>> recordings_{kMostRecordings};
};

}  // namespace kiln::engine
