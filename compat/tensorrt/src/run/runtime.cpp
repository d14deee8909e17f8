#include "run/engine_state.h"

namespace nvinfer1 {

using namespace kiln::trt;

namespace {

/// Reads until `read` gives no more.
template <class Read>
ICudaEngine* deserialize_stream(IRuntime& runtime, const Log& log, const Read& read) {
  std::vector<std::byte> bytes;
  const bool was_read = log.attempt("deserializeCudaEngine", [&] {
    constexpr int64_t kChunk = 1 << 22;
    for (int64_t count = kChunk; count > 0;) {
      const std::size_t filled = bytes.size();
      bytes.resize(filled + kChunk);
      count = read(bytes.data() + filled, kChunk);
      if (count < 0 || count > kChunk) reject("the reader failed after {} bytes", filled);
      bytes.resize(filled + count);
    }
  });
  return was_read ? runtime.deserializeCudaEngine(bytes.data(), bytes.size()) : nullptr;
}

}  // namespace

IRuntime* createInferRuntime(ILogger& logger) noexcept { return new IRuntime(logger); }

IRuntime::IRuntime(ILogger& logger) : mLog(std::make_unique<Log>(logger)) {}
IRuntime::~IRuntime() = default;

ICudaEngine* IRuntime::deserializeCudaEngine(const void* blob, std::size_t size, std::nullptr_t) noexcept {
  return log().guard("deserializeCudaEngine", [&] {
    if (getMaxThreads() != 1) log().note_idle("setMaxThreads", "a load uses the cores that the process may");
    const kiln::LoadOptions options{.target = choose_target(log()), .logger = log().native()};
    return new ICudaEngine(std::make_shared<ICudaEngine::State>(
        kiln::Engine::deserialize(to_bytes(blob, size), options), log()));
  });
}

ICudaEngine* IRuntime::deserializeCudaEngine(IStreamReader& reader) {
  return deserialize_stream(*this, log(), [&](void* to, int64_t size) { return reader.read(to, size); });
}

ICudaEngine* IRuntime::deserializeCudaEngine(IStreamReaderV2& reader) {
  return deserialize_stream(*this, log(),
                            [&](void* to, int64_t size) { return reader.read(to, size, nullptr); });
}

void IRuntime::setDLACore(int32_t dlaCore) noexcept {
  if (dlaCore >= 0) log().warn("The DLA is not supported, so engines run on the GPU");
}

void IRuntime::setGpuAllocator(IGpuAllocator* allocator) noexcept { warn_of_allocator(allocator, log()); }

IRuntime* IRuntime::loadRuntime(const char* /*path*/) noexcept {
  log().note_idle("loadRuntime", "this runtime loads the engines of every earlier release");
  return new IRuntime(log().logger);
}

}  // namespace nvinfer1
