#include "engine/timing_cache.h"

#include <fcntl.h>
#include <sys/file.h>
#include <unistd.h>

#include <array>
#include <cerrno>

#include "support/error.h"
#include "support/files.h"
#include "support/log.h"
#include "support/memory.h"

namespace kiln {
namespace {

/// Makes processes take turns at the files of a folder, where its file system has locks. A file cannot hold
/// the lock itself, as saving replaces it.
class FolderLock {
 public:
  explicit FolderLock(const std::filesystem::path& folder)
      : descriptor_(open(folder.empty() ? "." : folder.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC)) {
    while (flock(descriptor_, LOCK_EX) != 0 && errno == EINTR) continue;
  }
  FolderLock(const FolderLock&) = delete;
  FolderLock& operator=(const FolderLock&) = delete;
  ~FolderLock() {
    if (descriptor_ >= 0) close(descriptor_);
  }

 private:
  int descriptor_;
};

TimingCache read_or_warn(engine::Bytes bytes, std::string_view source, const Logger& logger) {
  TimingCache cache;
  try {
    TimingCache::Impl::of(cache).add_all(engine::read_timings(bytes));
  } catch (const Error& error) {
    log(logger, Severity::Warning, "ignoring {}: {}", source, error.what());
  }
  return cache;
}

/// Nothing if the file is a damaged cache, which loses nothing by being replaced.
std::optional<engine::TimingTable> read_for_replacing(const std::filesystem::path& path) {
  const SharedBytes file = map_file(path);
  try {
    return engine::read_timings(file.bytes);
  } catch (const Error& error) {
    if (error.kind() == ErrorKind::InvalidModel && engine::resembles_timings(file.bytes)) return std::nullopt;
    fail(error.kind(), "will not overwrite '{}': {}", path, error.what());
  }
}

}  // namespace

std::vector<tune::Timing> TimingCache::Impl::find(const std::string& key) {
  const std::scoped_lock lock(mutex_);
  const auto found = table_.find(key);
  if (found == table_.end()) return {};
  return {found->second.begin(), found->second.end()};
}

void TimingCache::Impl::add(const std::string& key, const tune::Timing& timing) {
  add_all({{key, {timing}}});
}

engine::TimingTable TimingCache::Impl::snapshot() const {
  const std::scoped_lock lock(mutex_);
  return table_;
}

void TimingCache::Impl::add_all(const engine::TimingTable& table) {
  const std::scoped_lock lock(mutex_);
  for (const auto& [key, timings] : table) table_[key].insert(timings.begin(), timings.end());
}

void TimingCache::Impl::clear() {
  const std::scoped_lock lock(mutex_);
  table_.clear();
}

TimingCache::TimingCache() : impl_(std::make_shared<Impl>()) {}

TimingCache TimingCache::deserialize(std::span<const std::byte> bytes, const Logger& logger) {
  return reporting_lack_of_memory([&] { return read_or_warn(bytes, "the given timings", logger); });
}

TimingCache TimingCache::load(const std::filesystem::path& path, const Logger& logger) {
  return reporting_lack_of_memory(
      [&] { return read_or_warn(map_file(path).bytes, kiln::format("'{}'", path), logger); });
}

std::vector<std::byte> TimingCache::serialize() const {
  return reporting_lack_of_memory([&] { return engine::write_timings(impl_->snapshot()); });
}

void TimingCache::save(const std::filesystem::path& path) const {
  reporting_lack_of_memory([&] {
    const std::vector<std::byte> bytes = serialize();
    write_file_atomically(path, std::array{engine::Bytes(bytes)});
  });
}

void TimingCache::merge_into(const std::filesystem::path& path) const {
  reporting_lack_of_memory([&] {
    const FolderLock lock(behind_links(path).parent_path());
    std::error_code absent;
    const auto stored = std::filesystem::exists(path, absent) ? read_for_replacing(path) : std::nullopt;
    TimingCache merged;
    merged.combine(*this);
    if (stored) merged.impl_->add_all(*stored);
    // A complete cache may well be read-only.
    if (merged.impl_->snapshot() != stored) merged.save(path);
  });
}

void TimingCache::combine(const TimingCache& other) {
  reporting_lack_of_memory([&] { impl_->add_all(other.impl_->snapshot()); });
}

void TimingCache::clear() { impl_->clear(); }

std::size_t TimingCache::size() const {
  std::size_t count = 0;
  for (const auto& [key, timings] : impl_->snapshot()) count += timings.size();
  return count;
}

std::vector<std::string> TimingCache::devices() const {
  std::set<std::string> devices;
  for (const auto& [key, timings] : impl_->snapshot()) {
    for (const tune::Timing& timing : timings) devices.insert(timing.device);
  }
  return {devices.begin(), devices.end()};
}

}  // namespace kiln
