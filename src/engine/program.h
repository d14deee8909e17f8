#pragma once

// A schedule, cut where the host must look at data. Immutable once its layers have their kernels.

#include <cstddef>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "engine/layer.h"
#include "fuse/schedule.h"
#include "kiln/engine.h"

namespace kiln::engine {

using fuse::BufferId;
using SymbolSet = std::set<std::string, std::less<>>;

struct Buffer {
  enum class Home : std::uint8_t {
    Input,
    Output,    // `index` is its position among the outputs.
    Constant,  // In `device_value`, if anything but the kernels' own packing reads it.
    Arena,     // It lives within one segment.
    Slot,      // It outlives a segment, in memory number `index`, which it shares only over time.
  };

  Home home = Home::Arena;
  std::size_t index = 0;
  ir::TensorType type;
  Tensor value;
  DeviceMemory device_value;
  /// As in fuse::Buffer.
  const ir::Value* holds = nullptr;
};

struct Program;

struct HostStep {
  enum class Kind : std::uint8_t { ReadDims, If, Loop };

  Kind kind = Kind::ReadDims;
  /// Its position in Engine::layers.
  std::size_t number = 0;
  std::string name;
  std::vector<BufferId> operands;
  std::vector<BufferId> results;
  /// The symbols that it gives values, those of its regions' inputs included.
  SymbolSet defined;
  /// For ReadDims.
  Shape symbols;
  std::vector<Program> regions;
  /// For Loop.
  std::size_t state_count = 0;
  /// The loop's body always answers true, so the host need not wait for it.
  bool is_counted = false;
};

/// Layers that are enqueued together, and the host step that follows them.
struct Segment {
  struct Temporary {
    BufferId buffer = 0;
    std::size_t first_layer = 0;
    std::size_t last_layer = 0;
  };

  /// Those whose symbols have just become known.
  std::vector<ir::Guard> guards;
  std::vector<std::unique_ptr<SegmentLayer>> layers;
  std::vector<Temporary> temporaries;
  /// The buffers outside the arena that its layers use, and those that get their memory at its start.
  std::vector<BufferId> externals;
  std::vector<BufferId> created;
  /// Every symbol in the above.
  Shape symbols;
  /// Absent only from the last segment.
  std::optional<HostStep> host_step;
};

struct Program {
  std::vector<Buffer> buffers;
  std::vector<BufferId> inputs;
  std::vector<BufferId> outputs;
  std::vector<Segment> segments;
  std::size_t slot_count = 0;
  /// For the branches of one segment.
  int most_lanes = 1;
};

/// False if a guard fails at `sizes`, which need not bind all their symbols.
bool may_hold(std::span<const ir::Guard> guards, const Bindings& sizes);

/// Describes every layer and host step in `steps`, regions included, leaving the tactics empty. The layers
/// have no kernels yet.
Program make_program(fuse::Schedule schedule, tune::Backend& backend, int most_lanes,
                     std::vector<LayerInfo>& steps);

}  // namespace kiln::engine
