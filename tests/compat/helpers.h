#pragma once

#include <gmock/gmock.h>

#include <memory>
#include <string>
#include <vector>

#include "NvInfer.h"
#include "kiln/build.h"

namespace trt_test {

using namespace nvinfer1;
using ::testing::ElementsAre;
using ::testing::ElementsAreArray;
using ::testing::HasSubstr;
using Floats = std::vector<float>;

template <class T>
std::unique_ptr<T> own(T* object) {
  return std::unique_ptr<T>(object);
}

struct Logger : ILogger {
  void log(Severity severity, const char* message) noexcept override {
    if (severity <= Severity::kERROR) errors += std::string(message) + '\n';
    internal_errors += severity == Severity::kINTERNAL_ERROR ? 1 : 0;
  }

  std::string errors;
  int internal_errors = 0;
};

/// The one that engines run on.
inline const kiln::Device& device() {
  static const kiln::Device found = [] {
    kiln::Network network;
    network.mark_output(network.add("Neg", {network.add_input("x", kiln::DataType::Float32, {1})}));
    return kiln::build(network).device();
  }();
  return found;
}

template <class T>
std::vector<T> download(const void* address, std::size_t count, cudaStream_t stream = nullptr) {
  std::vector<T> values(count);
  device().copy(values.data(), address, count * sizeof(T), {stream});
  device().synchronize({stream});
  return values;
}

template <class T>
void upload(void* address, const std::vector<T>& values, cudaStream_t stream = nullptr) {
  device().copy(address, values.data(), values.size() * sizeof(T), {stream});
  device().synchronize({stream});
}

template <class T>
kiln::DeviceMemory on_device(const std::vector<T>& values) {
  kiln::DeviceMemory memory = device().allocate(values.size() * sizeof(T));
  upload(memory.data(), values);
  return memory;
}

inline std::vector<int64_t> sizes(const Dims& dims) { return {dims.d, dims.d + std::max(dims.nbDims, 0)}; }

inline Weights weights(const Floats& values) { return {DataType::kFLOAT, values.data(), std::ssize(values)}; }

/// A builder with a network and a config.
struct Session {
  std::unique_ptr<ICudaEngine> reloaded() {
    const auto plan = own(builder->buildSerializedNetwork(*network, *config));
    return own(plan ? own(createInferRuntime(logger))->deserializeCudaEngine(plan->data(), plan->size())
                    : nullptr);
  }

  void mark(ILayer* layer, const char* name, int output = 0) const {
    layer->getOutput(output)->setName(name);
    network->markOutput(*layer->getOutput(output));
  }

  Logger logger;
  std::unique_ptr<IBuilder> builder = own(createInferBuilder(logger));
  std::unique_ptr<INetworkDefinition> network = own(builder->createNetworkV2(0));
  std::unique_ptr<IBuilderConfig> config = own(builder->createBuilderConfig());
};

/// For an engine of one float input and one float output.
inline Floats infer(IExecutionContext& context, const Dims& shape, const Floats& x) {
  const char* output = context.getEngine().getIOTensorName(1);
  if (!context.setInputShape(context.getEngine().getIOTensorName(0), shape)) return {};
  const kiln::DeviceMemory given = on_device(x);
  const kiln::DeviceMemory result = device().allocate(context.getMaxOutputSize(output));
  void* bindings[] = {given.data(), result.data()};
  if (!context.executeV2(bindings)) return {};
  return download<float>(result.data(), kiln::element_count(sizes(context.getTensorShape(output))));
}

}  // namespace trt_test
