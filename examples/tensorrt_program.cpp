// A program for TensorRT, in C++11. Linking it with kiln::nvinfer is the only change that it needs.

#include <NvInfer.h>

#include <iostream>
#include <memory>

using namespace nvinfer1;

class Logger : public ILogger {
  void log(Severity severity, const char* message) noexcept override {
    if (severity <= Severity::kWARNING) std::cerr << message << '\n';
  }
};

int main() {
  Logger logger;
  const std::unique_ptr<IBuilder> builder(createInferBuilder(logger));
  const std::unique_ptr<INetworkDefinition> network(builder->createNetworkV2(0));
  const std::unique_ptr<IBuilderConfig> config(builder->createBuilderConfig());

  const float kernel[] = {1, 0, 0, -1};
  ITensor* image = network->addInput("image", DataType::kFLOAT, Dims4{1, 1, 6, 6});
  IConvolutionLayer* edges =
      network->addConvolutionNd(*image, 1, DimsHW{2, 2}, {DataType::kFLOAT, kernel, 4}, {});
  edges->setStrideNd(DimsHW{2, 2});
  edges->getOutput(0)->setName("edges");
  network->markOutput(*edges->getOutput(0));

  const std::unique_ptr<IHostMemory> plan(builder->buildSerializedNetwork(*network, *config));
  if (!plan) return 1;
  const std::unique_ptr<IRuntime> runtime(createInferRuntime(logger));
  const std::unique_ptr<ICudaEngine> engine(runtime->deserializeCudaEngine(plan->data(), plan->size()));
  const Dims shape = engine->getTensorShape("edges");
  std::cout << "edges is " << shape.d[2] << " x " << shape.d[3] << '\n';
}
