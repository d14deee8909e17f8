#include "engine/bound_segment.h"

#include <algorithm>
#include <unordered_map>
#include <utility>

#include "engine/nvtx_range.h"
#include "engine/observer.h"
#include "support/error.h"
#include "tune/size_limit.h"

namespace kiln::engine {

std::size_t byte_size(DataType type, const Extents& shape) {
  return static_cast<std::size_t>(element_count(shape)) * size_of(type);
}

void check_guards(std::span<const ir::Guard> guards, const Bindings& sizes) {
  for (const ir::Guard& guard : guards) {
    if (guard.holds(guard.expression.evaluate(sizes))) continue;
    Shape symbols;
    guard.expression.collect_symbols(symbols);
    std::vector<std::string> values;
    for (const Dim& symbol : symbols)
      values.push_back(kiln::format("{} = {}", symbol, symbol.evaluate(sizes)));
    throw Error(ErrorKind::InvalidArgument,
                kiln::format("the model cannot run with {}: {}", join(values, ", "), guard.message),
                guard.node);
  }
}

BoundSegment::BoundSegment(const Program& program, const Segment& segment, tune::Backend& backend,
                           const Bindings& sizes, PluginKernels& plugins)
    : program_(&program), segment_(&segment) {
  check_guards(segment.guards, sizes);

  for (const BufferId id : segment.created) {
    const ir::TensorType& type = program.buffers[id].type;
    Extents shape = kiln::evaluate(type.shape, sizes);
    const std::size_t bytes = byte_size(type.element, shape);
    creations_.push_back({id, std::move(shape), bytes});
  }

  std::vector<Block> blocks;
  for (const Segment::Temporary& temporary : segment.temporaries) {
    const ir::TensorType& type = program.buffers[temporary.buffer].type;
    const std::size_t bytes = byte_size(type.element, kiln::evaluate(type.shape, sizes));
    if (bytes > tune::kMostTensorBytes)
      fail(ErrorKind::OutOfMemory, "a {} tensor would take {}", type, format_bytes(bytes));
    blocks.push_back({bytes, temporary.first_layer, temporary.last_layer});
  }
  memory_ = plan_memory(blocks);
  bind_layers(backend, sizes, plugins);
  if (program.most_lanes > 1) take_lanes(std::move(blocks));
}

void BoundSegment::bind_layers(tune::Backend& backend, const Bindings& sizes, PluginKernels& plugins) {
  for (const auto& layer : segment_->layers) {
    std::unique_ptr<tune::Launch> bound = layer->bind(backend, sizes, plugins);
    if (!bound) continue;
    may_be_recorded_ = may_be_recorded_ && layer->may_be_recorded();
    std::size_t& most = bound->keeps_scratch_blank() ? blank_scratch_bytes_ : scratch_bytes_;
    most = std::max(most, bound->scratch_bytes());
    layers_.push_back({layer.get(), std::move(bound), std::vector<void*>(layer->buffers().size())});
  }
}

/// Nothing if there is a plugin, which may rely on the order of its calls.
std::vector<LaneStep> BoundSegment::lane_steps() const {
  std::vector<LaneStep> steps;
  std::unordered_map<BufferId, std::vector<std::size_t>> writers;
  for (const BoundLayer& bound : layers_) {
    const auto* layer = dynamic_cast<const Layer*>(bound.layer);
    if (layer == nullptr) return {};
    LaneStep step;
    for (std::size_t i = 0; i < layer->buffers().size(); ++i) {
      const fuse::Operand::Role role = layer->problem().operands[i].role;
      // Layers that write parts of one buffer need no order.
      std::vector<std::size_t>& earlier = writers[layer->buffers()[i]];
      if (role == fuse::Operand::Role::Input)
        step.needs.insert(step.needs.end(), earlier.begin(), earlier.end());
      if (role == fuse::Operand::Role::Output) earlier.push_back(steps.size());
    }
    // All layers share one scratch memory.
    step.may_leave_lane_zero = bound.launch->scratch_bytes() == 0;
    steps.push_back(std::move(step));
  }
  return steps;
}

void BoundSegment::take_lanes(std::vector<Block> blocks) {
  std::vector<LanePlace> places = plan_lanes(lane_steps(), program_->most_lanes);
  if (places.empty()) return;

  std::unordered_map<BufferId, Block> lives;
  for (std::size_t step = 0; step < places.size(); ++step) {
    for (const BufferId id : layers_[step].layer->buffers()) {
      Block& life = lives.try_emplace(id, Block{0, step, step}).first->second;
      life.first_step = std::min(life.first_step, places[step].earliest);
      life.last_step = std::max(life.last_step, places[step].latest);
    }
  }
  for (std::size_t i = 0; i < blocks.size(); ++i) {
    const Block& life = lives[segment_->temporaries[i].buffer];
    blocks[i] = {blocks[i].bytes, life.first_step, life.last_step};
  }
  MemoryPlan plan = plan_memory(blocks);
  constexpr std::size_t kLittle = 16 << 20;
  if (plan.bytes > memory_.bytes + std::max(memory_.bytes / 5, kLittle)) return;
  memory_in_one_lane_ = std::exchange(memory_, std::move(plan));
  places_ = std::move(places);
}

void BoundSegment::leave_lanes() {
  places_.clear();
  memory_ = std::move(memory_in_one_lane_);
  resolved_placement_.clear();
  recordings_ = decltype(recordings_)(kMostRecordings);
}

void BoundSegment::run(std::span<void*> addresses, Workspace& workspace) {
  if (layers_.empty()) return;
  // The caller may have sized their memory for a larger shape, at which lanes were too dear.
  if (!places_.empty() && !workspace.may_have_arena(memory_.bytes + scratch_bytes_)) leave_lanes();
  std::byte* arena = workspace.arena(memory_.bytes + scratch_bytes_);
  if (blank_scratch_bytes_ > 0) blank_scratch_ = workspace.blank_scratch(blank_scratch_bytes_);
  placement_ = {arena, blank_scratch_};
  for (const BufferId id : segment_->externals) placement_.push_back(addresses[id]);

  const bool may_record =
      may_be_recorded_ && workspace.may_record && !workspace.is_captured && workspace.observer == nullptr;
  std::unique_ptr<tune::Recording>* recording = may_record ? recordings_.find(placement_) : nullptr;
  if (recording != nullptr && *recording) return (*recording)->replay(workspace.stream);

  if (placement_ != resolved_placement_) resolve_operands(addresses, arena);
  if (workspace.observer != nullptr) return launch_observed(workspace);
  // Recording costs many launches, so it waits until the addresses have shown that they come back.
  if (recording != nullptr) {
    *recording = try_to_record(workspace);
    if (*recording) return (*recording)->replay(workspace.stream);
  } else if (may_record) {
    recordings_.insert(placement_, nullptr);
  }
  if (workspace.is_captured) return launch_in_lanes(workspace.stream, workspace);
  // Outside a graph, the host's calls would cost more than the lanes save.
  launch_all(workspace.stream);
}

void BoundSegment::resolve_operands(std::span<void*> addresses, std::byte* arena) {
  for (std::size_t i = 0; i < memory_.offsets.size(); ++i)
    addresses[segment_->temporaries[i].buffer] = arena + memory_.offsets[i];
  for (BoundLayer& bound : layers_) {
    std::ranges::transform(bound.layer->buffers(), bound.operands.begin(),
                           [&](BufferId id) { return addresses[id]; });
  }
  scratch_ = arena + memory_.bytes;
  resolved_placement_ = placement_;
}

void BoundSegment::launch(BoundLayer& bound, Stream stream) const {
  const tune::Arguments arguments = bound.launch->keeps_scratch_blank()
                                        ? tune::Arguments{bound.operands, blank_scratch_}
                                        : tune::Arguments{bound.operands, scratch_, scratch_bytes_};
  const NvtxRange range(bound.layer->name().c_str());
  blaming(bound.layer->name(), [&] { bound.launch->run(arguments, stream); });
}

void BoundSegment::launch_all(Stream stream) {
  for (BoundLayer& bound : layers_) launch(bound, stream);
}

void BoundSegment::launch_in_lanes(Stream stream, Workspace& workspace) {
  if (places_.empty()) return launch_all(stream);
  workspace.lanes.enqueue(places_, stream,
                          [this](std::size_t step, Stream own) { launch(layers_[step], own); });
}

// Another thread that waits for the whole device breaks a recording in progress. Nothing has run by then,
// and a fault of the launches themselves comes again when they are made directly.
std::unique_ptr<tune::Recording> BoundSegment::try_to_record(Workspace& workspace) {
  try {
    return workspace.backend.record([&](Stream stream) { launch_in_lanes(stream, workspace); });
  } catch (const Error& error) {
    if (error.kind() == ErrorKind::Internal) throw;
    return nullptr;
  }
}

void BoundSegment::launch_observed(Workspace& workspace) {
  workspace.observer->begin_segment(*this, workspace);
  for (BoundLayer& bound : layers_) {
    launch(bound, workspace.stream);
    workspace.observer->after_layer(*this, bound, workspace);
  }
  workspace.observer->end_segment(*this);
}

}  // namespace kiln::engine
