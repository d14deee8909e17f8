#pragma once

#include <functional>
#include <memory>
#include <mutex>
#include <span>

#include "cuda/device_info.h"
#include "cuda/runtime/driver.h"
#include "tune/backend.h"

namespace kiln::cuda {

inline CUstream native(Stream stream) { return static_cast<CUstream>(stream.handle); }

/// A device and its context: memory, streams, events and graphs. Whatever it hands out keeps it alive. Any
/// thread may call it, with any context current, and while the thread is capturing a graph of its own.
class Gpu : public std::enable_shared_from_this<Gpu> {
 public:
  /// Makes the context current until its end, and lifts the limits of a capture in progress.
  class Scope {
   public:
    explicit Scope(const Gpu& gpu);
    Scope(const Scope&) = delete;
    Scope& operator=(const Scope&) = delete;
    ~Scope();

   private:
    const Driver& driver_;
    bool pushed_ = false;
    CUstreamCaptureMode capture_mode_ = CU_STREAM_CAPTURE_MODE_RELAXED;
  };

  /// Adopts the calling thread's context, or else the first device's primary one.
  explicit Gpu(const Driver& driver);
  Gpu(const Gpu&) = delete;
  Gpu& operator=(const Gpu&) = delete;
  ~Gpu();

  const Driver& driver() const { return driver_; }
  const DeviceInfo& info() const { return info_; }
  int ordinal() const { return device_; }
  /// The version of CUDA that the driver supports: 12040 for 12.4.
  int driver_version() const;

  std::size_t free_bytes() const;
  DeviceMemory allocate(std::size_t bytes);
  DeviceMemory allocate(std::size_t bytes, Stream stream);
  DeviceMemory allocate_pinned(std::size_t bytes);
  /// The bytes are on the device when it returns. It waits for no stream of the caller's.
  DeviceMemory upload(std::span<const std::byte> bytes);
  void copy(void* to, const void* from, std::size_t bytes, Stream stream) const;
  void synchronize(Stream stream) const;

  std::shared_ptr<const Stream> create_stream();
  std::unique_ptr<Device::Event> create_event();
  void record_event(void* event, Stream stream) const;
  std::unique_ptr<tune::Recording> record(const std::function<void(Stream)>& enqueue);
  bool is_capturing(Stream stream) const;

 private:
  int attribute(CUdevice_attribute which) const;
  CUmemoryPool pool();

  const Driver& driver_;
  CUdevice device_ = 0;
  CUcontext context_ = nullptr;
  DeviceInfo info_;
  std::mutex pool_mutex_;
  /// Null where the device has no stream-ordered allocator.
  CUmemoryPool pool_ = nullptr;
};

}  // namespace kiln::cuda
