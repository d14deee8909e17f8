#include "cuda/runtime/gpu.h"

#include <algorithm>
#include <array>
#include <bit>
#include <utility>

#include "support/error.h"

namespace kiln::cuda {
namespace {

CUdeviceptr device_pointer(const void* address) { return std::bit_cast<CUdeviceptr>(address); }

class Event final : public Device::Event {
 public:
  explicit Event(std::shared_ptr<Gpu> gpu) : gpu_(std::move(gpu)), driver_(gpu_->driver()) {
    const Gpu::Scope scope(*gpu_);
    driver_.check(driver_.cuEventCreate(&event_, CU_EVENT_DEFAULT), "create an event");
  }
  Event(const Event&) = delete;
  Event& operator=(const Event&) = delete;
  ~Event() override { driver_.cuEventDestroy(event_); }

  void record(Stream stream) override { gpu_->record_event(event_, stream); }

  void block(Stream stream) override {
    const Gpu::Scope scope(*gpu_);
    driver_.check(driver_.cuStreamWaitEvent(native(stream), event_, 0), "make a stream wait");
  }

  double milliseconds_since(const Device::Event& earlier) override {
    const auto* start = dynamic_cast<const Event*>(&earlier);
    if (start == nullptr) fail(ErrorKind::InvalidArgument, "the two events are of different devices");
    const Gpu::Scope scope(*gpu_);
    driver_.check(driver_.cuEventSynchronize(event_), "finish the work on the GPU");
    float milliseconds = 0;
    driver_.check(driver_.cuEventElapsedTime(&milliseconds, start->event_, event_), "time two events");
    return milliseconds;
  }

 private:
  std::shared_ptr<Gpu> gpu_;
  const Driver& driver_;
  CUevent event_ = nullptr;
};

class Graph final : public tune::Recording {
 public:
  Graph(std::shared_ptr<Gpu> gpu, CUgraphExec graph) : gpu_(std::move(gpu)), graph_(graph) {}
  Graph(const Graph&) = delete;
  Graph& operator=(const Graph&) = delete;
  ~Graph() override {
    const Gpu::Scope scope(*gpu_);
    gpu_->driver().cuGraphExecDestroy(graph_);
  }

  void replay(Stream stream) override {
    const Gpu::Scope scope(*gpu_);
    gpu_->driver().check(gpu_->driver().cuGraphLaunch(graph_, native(stream)), "launch a CUDA graph");
  }

 private:
  std::shared_ptr<Gpu> gpu_;
  CUgraphExec graph_;
};

}  // namespace

// Destructors use a scope too, so it does not throw: the call that it was made for reports a lost context.
Gpu::Scope::Scope(const Gpu& gpu) : driver_(gpu.driver_) {
  CUcontext current = nullptr;
  driver_.cuCtxGetCurrent(&current);
  pushed_ = current != gpu.context_ && driver_.cuCtxPushCurrent(gpu.context_) == CUDA_SUCCESS;
  driver_.cuThreadExchangeStreamCaptureMode(&capture_mode_);
}

Gpu::Scope::~Scope() {
  driver_.cuThreadExchangeStreamCaptureMode(&capture_mode_);
  CUcontext popped = nullptr;
  if (pushed_) driver_.cuCtxPopCurrent(&popped);
}

Gpu::Gpu(const Driver& driver) : driver_(driver) {
  driver.check(driver.cuCtxGetCurrent(&context_), "read the current CUDA context");
  driver.check(context_ != nullptr ? driver.cuCtxGetDevice(&device_) : driver.cuDeviceGet(&device_, 0),
               "find a GPU");
  std::array<char, 256> name = {};
  driver.check(driver.cuDeviceGetName(name.data(), name.size(), device_), "read the GPU's name");
  info_ = {
      .name = name.data(),
      .capability = (10 * attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR)) +
                    attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR),
      .sm_count = attribute(CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT),
      .shared_bytes_per_block = attribute(CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN),
      .shared_bytes_per_sm = attribute(CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_MULTIPROCESSOR),
      .l2_bytes = attribute(CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE),
  };
  // An adopted context is nearly always the primary one, which this keeps from being destroyed under us. As
  // in CUDA's runtime it is never released, or a program that makes one engine at a time would start it for
  // each.
  CUcontext primary = nullptr;
  driver.check(driver.cuDevicePrimaryCtxRetain(&primary, device_), "open the GPU");
  if (context_ == nullptr) context_ = primary;
}

Gpu::~Gpu() {
  if (pool_ != nullptr) driver_.cuMemPoolDestroy(pool_);
}

int Gpu::attribute(CUdevice_attribute which) const {
  int value = 0;
  driver_.check(driver_.cuDeviceGetAttribute(&value, which, device_), "read the GPU's attributes");
  return value;
}

int Gpu::driver_version() const {
  int version = 0;
  driver_.check(driver_.cuDriverGetVersion(&version), "read the driver's version");
  return version;
}

std::size_t Gpu::free_bytes() const {
  const Scope scope(*this);
  std::size_t free = 0;
  std::size_t total = 0;
  driver_.check(driver_.cuMemGetInfo(&free, &total), "read the GPU's free memory");
  return free;
}

DeviceMemory Gpu::allocate(std::size_t bytes) {
  const Scope scope(*this);
  CUdeviceptr address = 0;
  driver_.check(driver_.cuMemAlloc(&address, std::max<std::size_t>(bytes, 1)),
                kiln::format("allocate {} on the GPU", format_bytes(bytes)));
  const auto release = [gpu = shared_from_this()](void* memory) {
    const Scope inner(*gpu);
    gpu->driver_.cuMemFree(device_pointer(memory));
  };
  return {.address = {std::bit_cast<void*>(address), release}, .size = bytes};
}

// The device's default pool returns its memory at every synchronisation, and is not ours to configure.
CUmemoryPool Gpu::pool() {
  // Not call_once, which on some platforms hangs once its function has thrown.
  const std::scoped_lock lock(pool_mutex_);
  if (pool_ == nullptr && attribute(CU_DEVICE_ATTRIBUTE_MEMORY_POOLS_SUPPORTED) != 0) {
    CUmemPoolProps properties = {};
    properties.allocType = CU_MEM_ALLOCATION_TYPE_PINNED;
    properties.location.type = CU_MEM_LOCATION_TYPE_DEVICE;
    properties.location.id = device_;
    driver_.check(driver_.cuMemPoolCreate(&pool_, &properties), "create a memory pool");
    cuuint64_t kept_bytes = cuuint64_t{256} << 20;
    driver_.check(driver_.cuMemPoolSetAttribute(pool_, CU_MEMPOOL_ATTR_RELEASE_THRESHOLD, &kept_bytes),
                  "configure a memory pool");
  }
  return pool_;
}

DeviceMemory Gpu::allocate(std::size_t bytes, Stream stream) {
  const Scope scope(*this);
  // Memory from a pool would belong to the graph that is being captured.
  if (is_capturing(stream) || pool() == nullptr) return allocate(bytes);
  CUdeviceptr address = 0;
  driver_.check(
      driver_.cuMemAllocFromPoolAsync(&address, std::max<std::size_t>(bytes, 1), pool_, native(stream)),
      "allocate memory on the GPU");
  const auto release = [gpu = shared_from_this(), stream](void* memory) {
    const Scope inner(*gpu);
    gpu->driver_.cuMemFreeAsync(device_pointer(memory), native(stream));
  };
  return {.address = {std::bit_cast<void*>(address), release}, .size = bytes};
}

DeviceMemory Gpu::allocate_pinned(std::size_t bytes) {
  const Scope scope(*this);
  void* address = nullptr;
  driver_.check(driver_.cuMemHostAlloc(&address, std::max<std::size_t>(bytes, 1), 0),
                kiln::format("allocate {} of page-locked memory", format_bytes(bytes)));
  const auto release = [gpu = shared_from_this()](void* memory) {
    const Scope inner(*gpu);
    gpu->driver_.cuMemFreeHost(memory);
  };
  return {.address = {address, release}, .size = bytes};
}

DeviceMemory Gpu::upload(std::span<const std::byte> bytes) {
  DeviceMemory memory = allocate(bytes.size());
  const auto stream = create_stream();
  copy(memory.data(), bytes.data(), bytes.size(), *stream);
  synchronize(*stream);
  return memory;
}

void Gpu::copy(void* to, const void* from, std::size_t bytes, Stream stream) const {
  if (bytes == 0) return;
  const Scope scope(*this);
  driver_.check(driver_.cuMemcpyAsync(device_pointer(to), device_pointer(from), bytes, native(stream)),
                "copy to or from the GPU");
}

void Gpu::synchronize(Stream stream) const {
  const Scope scope(*this);
  driver_.check(driver_.cuStreamSynchronize(native(stream)), "finish the work on the GPU");
}

std::shared_ptr<const Stream> Gpu::create_stream() {
  const Scope scope(*this);
  CUstream stream = nullptr;
  driver_.check(driver_.cuStreamCreate(&stream, CU_STREAM_NON_BLOCKING), "create a stream");
  return {new Stream{stream}, [gpu = shared_from_this()](const Stream* created) {
            const std::unique_ptr<const Stream> owned(created);
            const Scope inner(*gpu);
            gpu->driver_.cuStreamDestroy(native(*owned));
          }};
}

std::unique_ptr<Device::Event> Gpu::create_event() { return std::make_unique<Event>(shared_from_this()); }

void Gpu::record_event(void* event, Stream stream) const {
  const Scope scope(*this);
  driver_.check(driver_.cuEventRecord(static_cast<CUevent>(event), native(stream)), "record an event");
}

std::unique_ptr<tune::Recording> Gpu::record(const std::function<void(Stream)>& enqueue) {
  const Scope scope(*this);
  const auto stream = create_stream();
  driver_.check(driver_.cuStreamBeginCapture(native(*stream), CU_STREAM_CAPTURE_MODE_RELAXED),
                "begin a CUDA graph");
  CUgraph captured = nullptr;
  try {
    enqueue(*stream);
  } catch (...) {
    if (driver_.cuStreamEndCapture(native(*stream), &captured) == CUDA_SUCCESS)
      driver_.cuGraphDestroy(captured);
    throw;
  }
  driver_.check(driver_.cuStreamEndCapture(native(*stream), &captured), "end a CUDA graph");
  CUgraphExec graph = nullptr;
  const CUresult result = driver_.cuGraphInstantiateWithFlags(&graph, captured, 0);
  driver_.cuGraphDestroy(captured);
  driver_.check(result, "instantiate a CUDA graph");
  return std::make_unique<Graph>(shared_from_this(), graph);
}

bool Gpu::is_capturing(Stream stream) const {
  if (stream.handle == nullptr) return false;
  const Scope scope(*this);
  CUstreamCaptureStatus status = CU_STREAM_CAPTURE_STATUS_NONE;
  driver_.check(driver_.cuStreamIsCapturing(native(stream), &status), "query a stream");
  return status != CU_STREAM_CAPTURE_STATUS_NONE;
}

}  // namespace kiln::cuda
