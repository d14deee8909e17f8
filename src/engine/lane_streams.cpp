#include "engine/lane_streams.h"

#include <map>

namespace kiln::engine {

void LaneStreams::enqueue(std::span<const LanePlace> places, Stream stream,
                          const std::function<void(std::size_t, Stream)>& launch) {
  // Event 0 serves the start and the end.
  std::map<std::size_t, std::size_t> event_after;
  for (const LanePlace& place : places) {
    for (const std::size_t step : place.awaits) event_after.emplace(step, event_after.size() + 1);
  }
  event(0).record(stream);

  std::array<bool, kMostLanes> has_begun = {};
  for (std::size_t step = 0; step < places.size(); ++step) {
    const auto& [lane, awaits, earliest, latest] = places[step];
    if (lane != 0 && !streams_[lane]) streams_[lane] = backend_.create_stream();
    const Stream own = lane == 0 ? stream : *streams_[lane];
    if (lane != 0 && !has_begun[lane] && awaits.empty()) event(0).block(own);
    has_begun[lane] = true;
    for (const std::size_t awaited : awaits) event(event_after.at(awaited)).block(own);
    launch(step, own);
    if (const auto found = event_after.find(step); found != event_after.end())
      event(found->second).record(own);
  }

  for (int lane = 1; lane < kMostLanes; ++lane) {
    if (!has_begun[lane]) continue;
    event(0).record(*streams_[lane]);
    event(0).block(stream);
  }
}

Device::Event& LaneStreams::event(std::size_t number) {
  while (events_.size() <= number) events_.push_back(backend_.create_event());
  return *events_[number];
}

}  // namespace kiln::engine
