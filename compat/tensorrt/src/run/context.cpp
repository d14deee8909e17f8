#include <algorithm>

#include "run/context_state.h"

namespace nvinfer1 {

using namespace kiln::trt;
using kiln::Extents;

namespace {

const Binding& io_tensor(const IExecutionContext::State& context, const char* name) {
  const Binding& tensor = context.engine->binding(name);
  if (tensor.mode == TensorIOMode::kNONE) reject("'{}' is not an input or an output", name);
  return tensor;
}

const Binding& output_tensor(const IExecutionContext::State& context, const char* name) {
  const Binding& tensor = context.engine->binding(name);
  if (tensor.mode != TensorIOMode::kOUTPUT) reject("'{}' is not an output", name);
  return tensor;
}

void set_address(IExecutionContext::State& context, const Binding& tensor, void* address) {
  if (context.slot(tensor).address != address) context.edit(tensor).address = address;
}

/// `by_profile` is for TensorRT 8's list, which has a part for each profile.
void set_addresses(IExecutionContext::State& context, void* const* bindings, bool by_profile) {
  const int count = context.engine->io_count;
  required(bindings, "the list of bindings");
  for (int i = 0; i < count; ++i) {
    const Binding& tensor = context.engine->bindings[i];
    const bool has_values = tensor.is_shape_input() && context.slot(tensor).address == nullptr &&
                            !context.slot(tensor).values.empty();
    if (!has_values) set_address(context, tensor, bindings[(by_profile ? context.profile() * count : 0) + i]);
  }
}

void set_batch(IExecutionContext::State& context, int size) {
  if (context.engine->max_batch > 0) {
    context.set_batch(size);
  } else if (size != 1) {
    context.log.warn(
        text("The batch size {} is not used, as the engine's batch is part of its shapes", size));
  }
}

/// In units of vectors, where channels are grouped.
Extents strides_of(const kiln::Layout& layout, const Extents& logical) {
  Extents stored = layout.stored_shape(logical);
  if (!layout.is_row_major()) stored.back() /= layout.channel_multiple;
  Extents strides(stored.size(), 1);
  for (std::size_t axis = stored.size(); axis-- > 1;) strides[axis - 1] = strides[axis] * stored[axis];
  if (layout.channels_last)
    std::rotate(strides.begin() + layout.channel_axis(static_cast<int>(logical.size())), strides.end() - 1,
                strides.end());
  strides.resize(logical.size());
  return strides;
}

}  // namespace

IExecutionContext::IExecutionContext(std::unique_ptr<State> state) : mState(std::move(state)) {}
IExecutionContext::~IExecutionContext() = default;

IReporting::Log& IExecutionContext::log() const noexcept { return mState->log; }

const ICudaEngine& IExecutionContext::getEngine() const noexcept {
  const ICudaEngine* callers = mState->engine->handle;
  return callers != nullptr ? *callers : mState->engine_handle;
}

IRuntimeConfig* IExecutionContext::getRuntimeConfig() const noexcept { return &mState->config; }
void IExecutionContext::setName(const char* name) noexcept { mState->name = name != nullptr ? name : ""; }
const char* IExecutionContext::getName() const noexcept { return mState->name.c_str(); }

bool IExecutionContext::setOptimizationProfileAsync(int32_t profileIndex, cudaStream_t /*stream*/) noexcept {
  return profileIndex == mState->profile() ||
         log().attempt("setOptimizationProfileAsync", [&] { mState->set_profile(profileIndex); });
}

int32_t IExecutionContext::getOptimizationProfile() const noexcept { return mState->profile(); }

bool IExecutionContext::setInputShape(const char* name, const Dims& dims) noexcept {
  return log().attempt("setInputShape", [&] {
    const Binding& input = mState->engine->binding(name);
    Extents shape = to_extents(dims);
    if (mState->engine->max_batch > 0) shape.insert(shape.begin(), mState->shape_of(input).front());
    mState->set_shape(input, shape);
  });
}

Dims IExecutionContext::getTensorShape(const char* name) const noexcept {
  const auto find = [&] {
    return mState->engine->to_caller(mState->shape_of(mState->engine->binding(name)));
  };
  return log().guard("getTensorShape", find, kNoDims);
}

Dims IExecutionContext::getTensorStrides(const char* name) const noexcept {
  const auto find = [&] {
    const Binding& tensor = mState->engine->binding(name);
    const Extents shape = mState->shape_of(tensor);
    if (std::ranges::count(shape, -1) > 0) reject("the shape of '{}' is not known yet", name);
    return mState->engine->to_caller(strides_of(tensor.layout, shape));
  };
  return log().guard("getTensorStrides", find, kNoDims);
}

int64_t IExecutionContext::getMaxOutputSize(const char* name) const noexcept {
  const auto find = [&] {
    const Binding& output = output_tensor(*mState, name);
    const Extents most = mState->shaped().max_output_shape(name);
    if (std::ranges::count(most, -1) > 0)
      reject("nothing limits the size of '{}', so it needs an allocator", name);
    return kiln::element_count(most) * static_cast<int64_t>(size_of(output.element));
  };
  return log().guard("getMaxOutputSize", find, -1);
}

bool IExecutionContext::allInputDimensionsSpecified() const noexcept {
  return std::ranges::all_of(mState->unspecified(), &Binding::is_shape_input);
}

bool IExecutionContext::allInputShapesSpecified() const noexcept {
  return std::ranges::none_of(mState->unspecified(), &Binding::is_shape_input);
}

int32_t IExecutionContext::inferShapes(int32_t nbMaxNames, const char** names) noexcept {
  const auto infer = [&] {
    const std::vector<const Binding*> missing = mState->unspecified();
    for (int i = 0; names != nullptr && i < std::min<int64_t>(nbMaxNames, std::ssize(missing)); ++i)
      names[i] = missing[i]->name.c_str();
    if (missing.empty()) mState->shaped().memory_needed();
    return static_cast<int32_t>(missing.size());
  };
  return log().guard("inferShapes", infer, -1);
}

bool IExecutionContext::setTensorAddress(const char* name, void* data) noexcept {
  return log().attempt("setTensorAddress", [&] { set_address(*mState, io_tensor(*mState, name), data); });
}

const void* IExecutionContext::getTensorAddress(const char* name) const noexcept {
  return log().guard("getTensorAddress", [&] { return mState->slot(io_tensor(*mState, name)).address; });
}

bool IExecutionContext::setOutputAllocator(const char* name, IOutputAllocator* allocator) noexcept {
  return log().attempt("setOutputAllocator", [&] {
    const Binding& output = output_tensor(*mState, name);
    if (mState->slot(output).allocator != allocator) mState->edit(output).allocator = allocator;
  });
}

IOutputAllocator* IExecutionContext::getOutputAllocator(const char* name) const noexcept {
  return log().guard("getOutputAllocator",
                     [&] { return mState->slot(output_tensor(*mState, name)).allocator; });
}

void IExecutionContext::setDeviceMemoryV2(void* memory, int64_t size) noexcept {
  mState->set_memory(memory, static_cast<std::size_t>(std::max<int64_t>(size, 0)));
}

// The caller may have allocated for the engine, for the profile or for the present shapes. Only the last is
// sure.
void IExecutionContext::setDeviceMemory(void* memory) noexcept {
  const bool has_shapes = mState->unspecified().empty() && mState->engine->max_batch == 0;
  const auto for_profile =
      static_cast<std::size_t>(getEngine().getDeviceMemorySizeForProfileV2(mState->profile()));
  mState->set_memory(memory,
                     has_shapes ? std::min(for_profile, updateDeviceMemorySizeForShapes()) : for_profile);
}

std::size_t IExecutionContext::updateDeviceMemorySizeForShapes() noexcept {
  return log().guard("updateDeviceMemorySizeForShapes", [&] { return mState->shaped().memory_needed(); });
}

void IExecutionContext::launch(cudaStream_t stream, cudaEvent_t inputConsumed, bool waits) {
  const ICudaEngine::State& engine = *mState->engine;
  mState->last_times = mState->run({stream}, mProfiler != nullptr);
  if (inputConsumed != nullptr) engine.device.record_event(inputConsumed, {stream});
  if (waits || mDebugSync) engine.device.synchronize({stream});
  for (const Binding& tensor : engine.bindings) {
    const State::Slot& slot = mState->slot(tensor);
    const bool is_watched = slot.is_watched && mDebugListener != nullptr;
    if (slot.allocator == nullptr && !is_watched) continue;
    const bool is_input = tensor.mode == TensorIOMode::kINPUT;
    const Dims shape = engine.to_caller(is_input ? mState->shape_of(tensor) : mState->written_shape(tensor));
    if (slot.allocator != nullptr) slot.allocator->notifyShape(tensor.name.c_str(), shape);
    if (!is_watched) continue;
    const TensorLocation location = engine.device.is_gpu() ? TensorLocation::kDEVICE : TensorLocation::kHOST;
    mDebugListener->processDebugTensor(is_input ? slot.address : slot.written, location, tensor.type, shape,
                                       tensor.name.c_str(), stream);
  }
  if (mProfiler != nullptr && mEnqueueEmitsProfile) reportToProfiler();
}

bool IExecutionContext::enqueueV3(cudaStream_t stream) noexcept {
  return log().attempt("enqueueV3", [&] {
    set_batch(*mState, 1);
    launch(stream, mInputConsumedEvent, false);
  });
}

bool IExecutionContext::executeV2(void* const* bindings) noexcept {
  return log().attempt("executeV2", [&] {
    set_batch(*mState, 1);
    set_addresses(*mState, bindings, false);
    launch(nullptr, nullptr, true);
  });
}

bool IExecutionContext::enqueueV2(void* const* bindings, cudaStream_t stream,
                                  cudaEvent_t* inputConsumed) noexcept {
  return enqueue(1, bindings, stream, inputConsumed);
}

bool IExecutionContext::enqueue(int32_t batchSize, void* const* bindings, cudaStream_t stream,
                                cudaEvent_t* inputConsumed) noexcept {
  return log().attempt("enqueue", [&] {
    set_batch(*mState, batchSize);
    set_addresses(*mState, bindings, true);
    launch(stream, inputConsumed != nullptr ? *inputConsumed : nullptr, false);
  });
}

bool IExecutionContext::execute(int32_t batchSize, void* const* bindings) noexcept {
  return enqueue(batchSize, bindings, nullptr, nullptr) &&
         log().attempt("execute", [&] { mState->engine->device.synchronize(); });
}

bool IExecutionContext::setInputShapeBinding(int32_t index, const int32_t* data) noexcept {
  return log().attempt("setInputShapeBinding", [&] {
    const Binding& input = mState->engine->binding(getEngine().getBindingTensorName(index));
    if (!input.is_shape_input()) reject("'{}' is not a shape tensor", input.name);
    State::Slot& slot = mState->edit(input);
    slot.values.assign(required(data, "the address of the values"), data + input.elements.size());
    slot.address = nullptr;
  });
}

bool IExecutionContext::reportToProfiler() const noexcept {
  return log().attempt("reportToProfiler", [&] {
    if (mState->last_times.empty()) reject("the last inference ran without a profiler");
    for (const auto& [layer, milliseconds] : mState->last_times)
      required(mProfiler, "the profiler")->reportLayerTime(layer.c_str(), static_cast<float>(milliseconds));
  });
}

bool IExecutionContext::setTensorDebugState(const char* name, bool flag) noexcept {
  return log().attempt("setTensorDebugState", [&] {
    const Binding& tensor = mState->engine->binding(name);
    if (!tensor.is_debug) reject("'{}' was not marked for debugging", name);
    mState->edit(tensor).is_watched = flag;
  });
}

bool IExecutionContext::getDebugState(const char* name) const noexcept {
  return log().guard("getDebugState", [&] { return mState->slot(mState->engine->binding(name)).is_watched; });
}

bool IExecutionContext::setAllTensorsDebugState(bool flag) noexcept {
  for (const Binding& tensor : mState->engine->bindings)
    mState->edit(tensor).is_watched = flag && tensor.is_debug;
  return true;
}

bool IExecutionContext::getUnfusedTensorsDebugState() const noexcept {
  return std::ranges::any_of(mState->engine->bindings,
                             [&](const Binding& tensor) { return mState->slot(tensor).is_watched; });
}

bool IExecutionContext::setTemporaryStorageAllocator(IGpuAllocator* allocator) noexcept {
  warn_of_allocator(allocator, log());
  return true;
}

void IExecutionContext::setPersistentCacheLimit(std::size_t size) noexcept {
  if (size > 0) log().note_idle("setPersistentCacheLimit", "no part of the L2 cache is set aside");
}

bool IExecutionContext::setNvtxVerbosity(ProfilingVerbosity verbosity) noexcept {
  if (verbosity != getNvtxVerbosity())
    log().note_idle("setNvtxVerbosity", "under a profiler, each layer has an NVTX range with its name");
  return true;
}

void IExecutionContext::setAuxStreams(cudaStream_t* /*auxStreams*/, int32_t nbStreams) noexcept {
  if (nbStreams > 0) log().note_idle("setAuxStreams", "branches get streams of the context's own");
}

bool IExecutionContext::setCommunicator(void* /*communicator*/) noexcept {
  return log().attempt("setCommunicator", [] { refuse("an engine runs on one device"); });
}

}  // namespace nvinfer1
