#pragma once

#include <cstddef>
#include <filesystem>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "kiln/export.h"
#include "kiln/logger.h"

namespace kiln {

/// The tactics that won their timing, on any number of devices. A build that is given one times only what it
/// lacks, and adds that at once, so a cancelled build has added what it timed. Copies share the entries,
/// across threads too.
class KILN_API TimingCache {
 public:
  class Impl;
  /// An empty one.
  TimingCache();

  /// Bytes that are damaged, or are no timing cache, give a warning and an empty cache. So do no bytes, but
  /// without the warning.
  static TimingCache deserialize(std::span<const std::byte> bytes, const Logger& logger = {});
  /// The same for a file, which must exist.
  static TimingCache load(const std::filesystem::path& path, const Logger& logger = {});
  /// Equal entries give equal bytes.
  std::vector<std::byte> serialize() const;
  /// Replaces the file whole or not at all.
  void save(const std::filesystem::path& path) const;
  /// Adds the entries to those of a file, which need not exist and which other processes may be adding to.
  /// A damaged cache is replaced. Any other kind of file is an error, and is left alone.
  void merge_into(const std::filesystem::path& path) const;

  /// Adds the entries of `other`. The result is the same in whatever order caches are combined.
  void combine(const TimingCache& other);
  void clear();

  /// The number of entries.
  std::size_t size() const;
  /// The kinds of device that have entries, such as "cuda:sm_90:132", in order.
  std::vector<std::string> devices() const;

 private:
  std::shared_ptr<Impl> impl_;
};

}  // namespace kiln
