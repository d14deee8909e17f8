#include "engine/workspace.h"

#include <algorithm>
#include <cstdint>

#include "engine/memory_plan.h"
#include "support/error.h"

namespace kiln::engine {
namespace {

// The CPU aligns memory less strictly than kernels may expect of their scratch, and so may the caller.
std::size_t padding(const std::byte* start) {
  return -reinterpret_cast<std::uintptr_t>(start) % kArenaAlignment;
}

}  // namespace

std::byte* Workspace::reserve(DeviceMemory& memory, std::size_t bytes) {
  if (memory.data() == nullptr || memory.size < bytes) {
    // Some headroom spares a slowly growing shape an allocation at every step.
    const std::size_t grown = std::max({bytes, memory.size + memory.size / 8, kArenaAlignment});
    if (memory.data() != nullptr) {
      if (is_captured) {
        captured_memory_.insert(memory.address);
      } else {
        backend.synchronize(stream);
      }
    }
    memory = {};
    memory = allocate(grown, std::max(bytes, kArenaAlignment));
  }
  if (is_captured) captured_memory_.insert(memory.address);
  return static_cast<std::byte*>(memory.data());
}

std::byte* Workspace::blank_scratch(std::size_t bytes) {
  if (blank_scratch_.size < bytes) is_blank_ = false;
  std::byte* address = reserve(blank_scratch_, bytes);
  if (is_blank_) return address;
  // In a stream of its own, since the caller may be capturing theirs.
  const std::vector ones(blank_scratch_.size, std::byte{0xff});
  const auto side = backend.create_stream();
  backend.copy(address, ones.data(), ones.size(), *side);
  backend.synchronize(*side);
  is_blank_ = true;
  return address;
}

DeviceMemory Workspace::allocate(std::size_t wanted, std::size_t needed) {
  try {
    return backend.allocate(wanted);
  } catch (const Error& error) {
    if (error.kind() != ErrorKind::OutOfMemory || wanted == needed) throw;
    return backend.allocate(needed);
  }
}

bool Workspace::may_have_arena(std::size_t bytes) const {
  return lent.data() == nullptr || padding(lent.data()) + bytes <= lent.size();
}

std::byte* Workspace::arena(std::size_t bytes) {
  if (lent.data() != nullptr) {
    if (may_have_arena(bytes)) return lent.data() + padding(lent.data());
    if (!has_read_data) {
      fail(ErrorKind::InvalidArgument, "the context was given {} bytes of memory, but these inputs need {}",
           lent.size(), padding(lent.data()) + bytes);
    }
  }
  std::byte* own = reserve(own_arena_, bytes + kArenaAlignment);
  return own + padding(own);
}

void Workspace::copy(void* to, const void* from, std::size_t bytes) {
  if (bytes > 0) backend.copy(to, from, bytes, stream);
}

}  // namespace kiln::engine
