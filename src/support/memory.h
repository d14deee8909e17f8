#pragma once

#include <cstddef>
#include <memory>
#include <new>
#include <span>
#include <stdexcept>

namespace kiln {

/// Unset host memory, aligned to a cache line. Throws an out-of-memory Error.
std::shared_ptr<void> allocate_aligned(std::size_t bytes);

/// Gives the whole pages within `bytes` back to the system. Allocated memory then holds anything until it is
/// written again, and a mapped file is read again.
void discard_pages(std::span<const std::byte> bytes);

/// Gives the system the memory that has been freed, where the C library would keep it.
void return_freed_memory();

/// Throws an out-of-memory Error that needs no memory.
[[noreturn]] void fail_out_of_host_memory();

/// Runs `action`, a call of the public API, and makes an Error of the standard library's lack of memory.
template <class Action>
decltype(auto) reporting_lack_of_memory(Action&& action) {
  try {
    return action();
  } catch (const std::bad_alloc&) {
    fail_out_of_host_memory();
  } catch (const std::length_error&) {
    fail_out_of_host_memory();
  }
}

}  // namespace kiln
