#pragma once

#include <cstddef>
#include <memory>
#include <set>
#include <span>

#include "engine/lane_streams.h"
#include "tune/backend.h"

namespace kiln::engine {

class Observer;

/// The state of a context that every part of an inference uses, regions included.
struct Workspace {
  explicit Workspace(tune::Backend& device) : backend(device), lanes(device) {}

  /// Makes `memory` hold at least `bytes`, and gives its address, which is never null. Growing loses the
  /// contents.
  std::byte* reserve(DeviceMemory& memory, std::size_t bytes);
  /// Aligned memory for the temporaries and scratch of the segment that is running.
  std::byte* arena(std::size_t bytes);
  /// False if the caller has lent memory that is too small.
  bool may_have_arena(std::size_t bytes) const;
  /// Scratch with every bit set, for the launches that keep it so. It is never the caller's.
  std::byte* blank_scratch(std::size_t bytes);
  /// Enqueues a copy, unless it is empty.
  void copy(void* to, const void* from, std::size_t bytes);

  tune::Backend& backend;
  LaneStreams lanes;
  /// Symbols keep their last values, so that a repeated inference allocates nothing.
  Bindings sizes;
  /// The caller's memory for the arena, if any.
  std::span<std::byte> lent;
  bool may_record = true;

  // ---- For the current inference

  Stream stream;
  /// The caller is capturing `stream` into a graph of their own.
  bool is_captured = false;
  /// A host step has run, so the caller could not have known what memory the rest needs.
  bool has_read_data = false;
  Observer* observer = nullptr;

 private:
  /// Settles for `needed` bytes where memory is short.
  DeviceMemory allocate(std::size_t wanted, std::size_t needed);

  DeviceMemory own_arena_;
  DeviceMemory blank_scratch_;
  bool is_blank_ = false;
  /// Memory that a caller's graph may use for as long as the context lives.
  std::set<std::shared_ptr<void>> captured_memory_;
};

}  // namespace kiln::engine
