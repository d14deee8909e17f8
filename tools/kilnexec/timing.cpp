#include "timing.h"

#include <algorithm>
#include <atomic>
#include <deque>
#include <future>
#include <map>
#include <memory>
#include <numeric>
#include <span>
#include <thread>

#include "console.h"
#include "interrupt.h"

namespace kilnexec {
namespace {

using Event = kiln::Device::Event;

/// An endless run forgets what is older, or it would fill the memory.
constexpr double kEndlessMemoryMs = 10'000;

void sleep_for(double milliseconds) {
  constexpr double kLongestMs = 1e12;  // The clock's ticks must not overflow.
  std::this_thread::sleep_for(std::chrono::duration<double, std::milli>(std::min(milliseconds, kLongestMs)));
}

/// The moment from which the host and the device both count.
struct Origin {
  explicit Origin(const Inference& inference) : event(recorded_event(inference)) {}

  static std::unique_ptr<Event> recorded_event(const Inference& inference) {
    std::unique_ptr<Event> recorded = inference.device().create_event();
    recorded->record(inference.compute_stream());
    inference.device().synchronize(inference.compute_stream());
    return recorded;
  }

  std::unique_ptr<Event> event;
  Stopwatch clock;
};

/// The events around one stage of a run.
struct Interval {
  explicit Interval(const kiln::Device& device) : start(device.create_event()), end(device.create_event()) {}

  /// Waits for the stage.
  void read(const Origin& origin, double& start_ms, double& length_ms) const {
    length_ms = end->milliseconds_since(*start);
    start_ms = start->milliseconds_since(*origin.event);
  }

  std::unique_ptr<Event> start;
  std::unique_ptr<Event> end;
};

/// One run that may still be under way. Its transfers may overlap the next run's work on the same memory,
/// which is harmless: every upload writes the same bytes, and nothing reads these downloads.
class PendingRun {
 public:
  PendingRun(Inference& inference, bool transfers)
      : inference_(inference),
        transfers_(transfers),
        upload_(inference.device()),
        compute_(inference.device()),
        download_(inference.device()) {}

  void start(const Origin& origin) {
    if (transfers_) {
      upload_.start->record(inference_.upload_stream());
      inference_.upload_inputs();
      upload_.end->record(inference_.upload_stream());
      upload_.end->block(inference_.compute_stream());
    }
    compute_.start->record(inference_.compute_stream());
    times_.enqueue_start = origin.clock.milliseconds();
    inference_.enqueue();
    times_.enqueue = origin.clock.milliseconds() - times_.enqueue_start;
    compute_.end->record(inference_.compute_stream());
    if (transfers_) {
      compute_.end->block(inference_.download_stream());
      download_.start->record(inference_.download_stream());
      inference_.download_outputs();
      download_.end->record(inference_.download_stream());
    }
  }

  RunTimes finish(const Origin& origin) {
    compute_.read(origin, times_.compute_start, times_.compute);
    if (transfers_) {
      upload_.read(origin, times_.upload_start, times_.upload);
      download_.read(origin, times_.download_start, times_.download);
    } else {
      times_.upload_start = times_.compute_start;
      times_.download_start = times_.compute_start + times_.compute;
    }
    return times_;
  }

 private:
  Inference& inference_;
  bool transfers_;
  Interval upload_;
  Interval compute_;
  Interval download_;
  RunTimes times_;
};

/// The runs of one inference.
class Lane {
 public:
  Lane(Inference& inference, const TimingOptions& options) : forgets_(options.is_endless) {
    // With a second run in the queue, a GPU never waits for the host.
    const int depth = options.overlaps_runs ? 2 : 1;
    const bool transfers = options.includes_transfers && inference.device().is_gpu();
    for (int i = 0; i < depth; ++i) slots_.emplace_back(inference, transfers);
  }
  Lane(Lane&&) = default;

  void start_run(const Origin& origin) { slots_[started_++ % slots_.size()].start(origin); }

  /// Waits until another run can be started.
  void make_room(const Origin& origin) {
    if (started_ - finished_ == slots_.size()) finish_run(origin);
  }

  void drain(const Origin& origin) {
    while (finished_ < started_) finish_run(origin);
  }

  const std::deque<RunTimes>& runs() const { return runs_; }

 private:
  void finish_run(const Origin& origin) {
    runs_.push_back(slots_[finished_++ % slots_.size()].finish(origin));
    while (forgets_ && runs_.back().enqueue_start - runs_.front().enqueue_start > kEndlessMemoryMs)
      runs_.pop_front();
  }

  bool forgets_;
  std::vector<PendingRun> slots_;
  std::size_t started_ = 0;
  std::size_t finished_ = 0;
  std::deque<RunTimes> runs_;
};

/// Runs the lanes in turn, on this thread.
void drive(std::span<Lane> lanes, const Origin& origin, const TimingOptions& options,
           const std::atomic<bool>& has_failed) {
  const auto wants_more = [&](std::int64_t rounds) {
    if (has_failed) return false;
    if (options.is_endless) return !was_interrupted();
    return rounds < options.iterations || origin.clock.seconds() < options.duration_s;
  };
  std::int64_t rounds = 0;
  do {
    if (rounds > 0) sleep_for(options.idle_ms);
    for (Lane& lane : lanes) lane.start_run(origin);
    for (Lane& lane : lanes) lane.make_room(origin);
  } while (wants_more(++rounds));
  for (Lane& lane : lanes) lane.drain(origin);
}

void drive_with_threads(std::span<Lane> lanes, const Origin& origin, const TimingOptions& options) {
  std::atomic<bool> has_failed = false;
  std::vector<std::future<void>> threads;
  const auto stopping_all_if_it_fails = [&has_failed](const auto& work) {
    try {
      work();
    } catch (...) {
      has_failed = true;
      throw;
    }
  };
  stopping_all_if_it_fails([&] {
    for (Lane& lane : lanes) {
      const auto work = [&, own = std::span(&lane, 1)] { drive(own, origin, options, has_failed); };
      threads.push_back(std::async(std::launch::async, stopping_all_if_it_fails, work));
    }
  });
  for (std::future<void>& thread : threads) thread.get();
}

Timings run_all(std::list<Inference>& inferences, const TimingOptions& options) {
  std::vector<Lane> lanes;
  lanes.reserve(inferences.size());
  for (Inference& inference : inferences) lanes.emplace_back(inference, options);
  const Origin origin(inferences.front());
  if (options.uses_threads) {
    drive_with_threads(lanes, origin, options);
  } else {
    drive(lanes, origin, options, false);
  }

  Timings timings{.wall_ms = origin.clock.milliseconds()};
  for (const Lane& lane : lanes)
    timings.runs.insert(timings.runs.end(), lane.runs().begin(), lane.runs().end());
  std::ranges::sort(timings.runs, {}, &RunTimes::enqueue_start);
  if (options.is_endless) timings.wall_ms -= timings.runs.front().enqueue_start;
  return timings;
}

void warm_up(std::list<Inference>& inferences, TimingOptions options) {
  options.duration_s = options.warm_up_ms / 1000;
  // The first runs allocate memory and record the launches, so they are never timed.
  options.iterations = 2;
  options.is_endless = false;
  options.idle_ms = 0;
  const Timings timings = run_all(inferences, options);
  info("Warmup completed {} queries over {:g} ms", timings.runs.size(), timings.wall_ms);
}

}  // namespace

Timings time_inference(std::list<Inference>& inferences, const TimingOptions& options) {
  sleep_for(options.sleep_ms);
  warm_up(inferences, options);
  if (!options.is_endless) return run_all(inferences, options);

  const DeferredInterrupts deferred;
  info("Running until Ctrl-C, after which the last {:g} s are reported", kEndlessMemoryMs / 1000);
  return run_all(inferences, options);
}

double Profile::total_ms() const {
  double total = 0;
  for (const LayerProfile& layer : layers)
    total = std::accumulate(layer.milliseconds.begin(), layer.milliseconds.end(), total);
  return total;
}

Profile profile_layers(Inference& inference, const TimingOptions& options) {
  constexpr double kLongestMs = 1000;
  const double least_ms = std::min(options.duration_s * 1000, kLongestMs);
  Profile profile;
  std::map<std::string, std::size_t> positions;
  const Stopwatch clock;
  do {
    ++profile.runs;
    for (const kiln::LayerTime& layer : inference.context().time_layers(inference.compute_stream())) {
      const auto [position, is_new] = positions.try_emplace(layer.name, profile.layers.size());
      if (is_new) profile.layers.push_back({layer.name, {}});
      std::vector<double>& times = profile.layers[position->second].milliseconds;
      times.resize(static_cast<std::size_t>(profile.runs));
      times.back() += layer.milliseconds;
    }
  } while (profile.runs < options.iterations || clock.milliseconds() < least_ms);
  return profile;
}

}  // namespace kilnexec
