#pragma once

#include <mutex>

#include "engine/timings_file.h"
#include "kiln/timing_cache.h"

namespace kiln {

class __attribute__((visibility("hidden"))) TimingCache::Impl final : public tune::Timings {
 public:
  static Impl& of(const TimingCache& cache) { return *cache.impl_; }

  std::vector<tune::Timing> find(const std::string& key) override;
  void add(const std::string& key, const tune::Timing& timing) override;

  engine::TimingTable snapshot() const;
  void add_all(const engine::TimingTable& table);
  void clear();

 private:
  mutable std::mutex mutex_;
  engine::TimingTable table_;
};

}  // namespace kiln
