#include "engine/frame.h"

#include "engine/host_steps.h"
#include "engine/nvtx_range.h"
#include "engine/observer.h"
#include "support/error.h"

namespace kiln::engine {

Frame::Frame(const Program& program, Workspace& workspace)
    : program_(program),
      workspace_(workspace),
      slots_(program.slot_count),
      segments_(program.segments.size()) {
  for (const Buffer& buffer : program.buffers) addresses_.push_back(buffer.device_value.data());
  for (std::size_t i = 0; i < segments_.size(); ++i) {
    const std::optional<HostStep>& step = program.segments[i].host_step;
    if (step) segments_[i].host_step = make_runner(*step, *this, workspace);
  }
}

Frame::~Frame() = default;

void Frame::run(std::span<void* const> inputs, Destination& outputs) {
  outputs_ = &outputs;
  for (std::size_t i = 0; i < inputs.size(); ++i) addresses_[program_.inputs[i]] = inputs[i];
  for (std::size_t i = 0; i < segments_.size(); ++i) {
    const Segment& segment = program_.segments[i];
    BoundSegment& bound = bind(segment, segments_[i]);
    for (const auto& [buffer, shape, bytes] : bound.creations()) create(buffer, shape, bytes);
    bound.run(addresses_, workspace_);
    if (!segment.host_step) continue;
    workspace_.has_read_data = true;
    const HostStep& step = *segment.host_step;
    const NvtxRange range(step.name.c_str());
    blaming(step.name, [&] { segments_[i].host_step->run(); });
    if (workspace_.observer != nullptr) workspace_.observer->after_host_step(step, *this, workspace_);
  }
}

void* Frame::create(BufferId buffer, const Extents& shape, std::size_t bytes) {
  const Buffer& described = program_.buffers[buffer];
  return addresses_[buffer] = described.home == Buffer::Home::Output
                                  ? outputs_->place(described.index, shape, bytes)
                                  : workspace_.reserve(slots_[described.index], bytes);
}

BoundSegment& Frame::bind(const Segment& segment, SegmentState& state) {
  state.sizes.clear();
  for (const Dim& symbol : segment.symbols) state.sizes.push_back(symbol.evaluate(workspace_.sizes));
  if (BoundSegment* bound = state.bound.find(state.sizes)) return *bound;
  return state.bound.insert(state.sizes,
                            BoundSegment(program_, segment, workspace_.backend, workspace_.sizes, plugins_));
}

}  // namespace kiln::engine
