#pragma once

#include <cstddef>
#include <memory>
#include <string>
#include <utility>

#include "kiln/export.h"

namespace kiln {

namespace tune {
class Backend;
}

/// A CUDA stream (`cudaStream_t` or `CUstream`); null is the default stream. The CPU ignores it.
struct Stream {
  void* handle = nullptr;
};

/// Memory on a device, freed with its last copy. It keeps the device open.
struct DeviceMemory {
  std::shared_ptr<void> address;
  std::size_t size = 0;

  void* data() const { return address.get(); }
};

/// Whether this process can see an NVIDIA GPU, even one that TensorKiln cannot use.
KILN_API bool has_gpu();

/// The processor that an engine runs on. On the CPU, device memory is host memory.
class KILN_API Device {
 public:
  bool is_gpu() const;
  /// False for a target such as "cuda:sm_86", whose engines can be described and saved, but not run.
  bool is_present() const;
  /// The CUDA device number; 0 for the CPU.
  int ordinal() const;
  std::string description() const;

  DeviceMemory allocate(std::size_t bytes) const;
  /// Memory that is allocated and freed in the order of `stream`, so neither waits for the device. The
  /// stream must outlive it.
  DeviceMemory allocate(std::size_t bytes, Stream stream) const;
  /// Page-locked host memory, which transfers faster and without blocking.
  DeviceMemory allocate_pinned(std::size_t bytes) const;
  /// Enqueues a copy between any two of host and device memory.
  void copy(void* to, const void* from, std::size_t bytes, Stream stream = {}) const;
  void synchronize(Stream stream = {}) const;

  /// A new stream, destroyed with the last copy of the pointer.
  std::shared_ptr<const Stream> create_stream() const;

  /// A point in a stream, for timing and for ordering streams.
  class Event {
   public:
    virtual ~Event() = default;
    virtual void record(Stream stream) = 0;
    /// Makes later work in `stream` wait for this event.
    virtual void block(Stream stream) = 0;
    /// Waits for this event, then gives the time since `earlier`.
    virtual double milliseconds_since(const Event& earlier) = 0;
  };
  std::unique_ptr<Event> create_event() const;
  /// Records an event of the caller's (`cudaEvent_t` or `CUevent`). The CPU ignores it.
  void record_event(void* event, Stream stream) const;

 private:
  friend class tune::Backend;
  explicit Device(std::shared_ptr<tune::Backend> backend) : backend_(std::move(backend)) {}

  std::shared_ptr<tune::Backend> backend_;
};

/// The device of a BuildOptions::target, for moving data before there is an engine.
KILN_API Device open_device(const std::string& target);

}  // namespace kiln
