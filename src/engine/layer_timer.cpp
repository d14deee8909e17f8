#include "engine/layer_timer.h"

#include <algorithm>

namespace kiln::engine {

void LayerTimer::begin_segment(const BoundSegment& segment, Workspace& workspace) {
  while (events_.size() <= segment.layers().size()) events_.push_back(workspace.backend.create_event());
  if (!origin_) {
    origin_ = workspace.backend.create_event();
    origin_->record(workspace.stream);
  }
  recorded_ = 0;
  events_.front()->record(workspace.stream);
}

void LayerTimer::after_layer(const BoundSegment& /*segment*/, const BoundSegment::BoundLayer& /*layer*/,
                             Workspace& workspace) {
  events_[++recorded_]->record(workspace.stream);
}

void LayerTimer::end_segment(const BoundSegment& segment) {
  // Waits are timed by another clock, so a step could seem to start before the last has ended.
  now_ = std::max(now_, events_.front()->milliseconds_since(*origin_));
  for (std::size_t i = 0; i < segment.layers().size(); ++i)
    add(segment.layers()[i].layer->number(), events_[i + 1]->milliseconds_since(*events_[i]));
}

void LayerTimer::after_wait(const HostStep& step, double milliseconds) { add(step.number, milliseconds); }

void LayerTimer::add(std::size_t step, double milliseconds) {
  times_.push_back({step, now_, milliseconds});
  now_ += milliseconds;
}

}  // namespace kiln::engine
