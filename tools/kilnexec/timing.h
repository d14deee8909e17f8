#pragma once

#include <chrono>
#include <list>
#include <string>
#include <vector>

#include "inference.h"

namespace kilnexec {

class Stopwatch {
 public:
  double milliseconds() const {
    return std::chrono::duration<double, std::milli>(std::chrono::steady_clock::now() - start_).count();
  }
  double seconds() const { return milliseconds() / 1000; }

 private:
  std::chrono::steady_clock::time_point start_ = std::chrono::steady_clock::now();
};

struct TimingOptions {
  /// Before the warm-up.
  double sleep_ms = 0;
  double warm_up_ms = 200;
  /// Timing goes on until both of these are reached, or else until an interrupt.
  double duration_s = 3;
  int iterations = 10;
  bool is_endless = false;
  /// Between timed runs.
  double idle_ms = 0;
  bool includes_transfers = true;
  /// Whether a run is queued before the last has ended.
  bool overlaps_runs = true;
  bool uses_threads = false;
};

/// One inference, in milliseconds. Starts count from the beginning of the timed runs.
struct RunTimes {
  double enqueue_start = 0;
  double enqueue = 0;
  double upload_start = 0;
  double upload = 0;
  double compute_start = 0;
  double compute = 0;
  double download_start = 0;
  double download = 0;

  double latency() const { return upload + compute + download; }
};

struct Timings {
  /// Those of all the streams, in the order that they were queued.
  std::vector<RunTimes> runs;
  double wall_ms = 0;
};

/// Warms up, then times at least one run of each, all at once.
Timings time_inference(std::list<Inference>& inferences, const TimingOptions& options);

struct LayerProfile {
  std::string name;
  /// One time for each run.
  std::vector<double> milliseconds;
};

struct Profile {
  int runs = 0;
  std::vector<LayerProfile> layers;

  double total_ms() const;
};

/// Times each layer. This is a run of its own, since it keeps layers from overlapping.
Profile profile_layers(Inference& inference, const TimingOptions& options);

}  // namespace kilnexec
