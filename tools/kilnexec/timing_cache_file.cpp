#include "timing_cache_file.h"

#include <filesystem>
#include <stdexcept>

#include "console.h"
#include "interrupt.h"

namespace kilnexec {
namespace {

void stop_if_interrupted() {
  if (was_interrupted()) throw std::runtime_error("the build was interrupted");
}

kiln::TimingCache read_cache(const std::string& path, const kiln::Logger& logger) {
  std::error_code absent;
  if (!std::filesystem::exists(path, absent)) return {};
  try {
    const kiln::TimingCache cache = kiln::TimingCache::load(path, logger);
    info("Loaded {} entries from the timing cache {}", cache.size(), path);
    return cache;
  } catch (const kiln::Error& error) {
    warn("the timing cache was not loaded: {}", error.what());
    return {};
  }
}

void write_cache(const kiln::TimingCache& cache, const std::string& path) {
  try {
    cache.merge_into(path);
  } catch (const kiln::Error& error) {
    warn("the timing cache was not saved: {}", error.what());
  }
}

kiln::Engine build_until_interrupted(kiln::Network&& network, kiln::BuildOptions options) {
  const DeferredInterrupts deferred;
  options.progress = [show = options.progress](const kiln::BuildProgress& progress) {
    stop_if_interrupted();
    show(progress);
  };
  return kiln::build(std::move(network), options);
}

}  // namespace

kiln::Engine build_with_cache_file(kiln::Network&& network, kiln::BuildOptions options,
                                   const std::string& path) {
  const kiln::TimingCache cache = read_cache(path, options.logger);
  options.timing_cache = cache;
  try {
    kiln::Engine engine = build_until_interrupted(std::move(network), options);
    stop_if_interrupted();
    write_cache(cache, path);
    return engine;
  } catch (...) {
    if (cache.size() > 0) write_cache(cache, path);
    throw;
  }
}

}  // namespace kilnexec
