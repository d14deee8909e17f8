#include "support/memory.h"

#include <malloc.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>

#include "support/error.h"

namespace kiln {
namespace {

// Made while there is memory. Copies share its message.
const Error kOutOfHostMemory(ErrorKind::OutOfMemory, "there is not enough host memory");

}  // namespace

void fail_out_of_host_memory() { throw Error(kOutOfHostMemory); }

std::shared_ptr<void> allocate_aligned(std::size_t bytes) {
  constexpr std::size_t kCacheLine = 64;
  constexpr std::size_t kHugePage = std::size_t{2} << 20;
  // Huge pages save most page faults while building, and most TLB misses while running.
  const bool is_large = bytes >= kHugePage;
  void* address = nullptr;
  if (posix_memalign(&address, is_large ? kHugePage : kCacheLine, std::max(bytes, kCacheLine)) != 0) {
    fail(ErrorKind::OutOfMemory, "cannot allocate {} of host memory", format_bytes(bytes));
  }
  if (is_large) madvise(address, bytes, MADV_HUGEPAGE);
  return {address, [](void* owned) { std::free(owned); }};
}

void return_freed_memory() {
#ifdef __GLIBC__
  malloc_trim(0);
#endif
}

void discard_pages(std::span<const std::byte> bytes) {
  const auto page = static_cast<std::size_t>(sysconf(_SC_PAGESIZE));
  void* first = const_cast<std::byte*>(bytes.data());
  std::size_t size = bytes.size();
  if (std::align(page, page, first, size) != nullptr) madvise(first, size / page * page, MADV_DONTNEED);
}

}  // namespace kiln
