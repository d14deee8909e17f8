#include "kiln/device.h"

#include <dlfcn.h>

#include "engine/target.h"
#include "tune/backend.h"

namespace kiln {

// It uses none of the CUDA back end, which this build may lack.
bool has_gpu() {
  constexpr int kStubLibrary = 34;
  constexpr int kNoDevice = 100;
  void* driver = dlopen("libcuda.so.1", RTLD_LAZY | RTLD_NODELETE);
  if (driver == nullptr) return false;
  const auto initialise = reinterpret_cast<int (*)(unsigned)>(dlsym(driver, "cuInit"));
  const int result = initialise != nullptr ? initialise(0) : kStubLibrary;
  dlclose(driver);
  return result != kStubLibrary && result != kNoDevice;
}

bool Device::is_gpu() const { return backend_->is_gpu(); }

bool Device::is_present() const { return backend_->is_present(); }

int Device::ordinal() const { return backend_->ordinal(); }

std::string Device::description() const { return backend_->description(); }

DeviceMemory Device::allocate(std::size_t bytes) const { return backend_->allocate(bytes); }

DeviceMemory Device::allocate(std::size_t bytes, Stream stream) const {
  return backend_->allocate(bytes, stream);
}

DeviceMemory Device::allocate_pinned(std::size_t bytes) const { return backend_->allocate_pinned(bytes); }

void Device::copy(void* to, const void* from, std::size_t bytes, Stream stream) const {
  if (bytes > 0) backend_->copy(to, from, bytes, stream);
}

void Device::synchronize(Stream stream) const { backend_->synchronize(stream); }

std::shared_ptr<const Stream> Device::create_stream() const { return backend_->create_stream(); }

void Device::record_event(void* event, Stream stream) const { backend_->record_event(event, stream); }

std::unique_ptr<Device::Event> Device::create_event() const { return backend_->create_event(); }

Device open_device(const std::string& target) {
  return engine::open_target({.target = target, .cpu_threads = 1})->as_device();
}

}  // namespace kiln
