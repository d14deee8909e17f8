// Programs that end in an assertion or a crash in TensorRT.

#include "NvOnnxParser.h"
#include "compat/helpers.h"

namespace trt_test {
namespace {

struct Allocator : IOutputAllocator {
  void* reallocateOutput(const char*, void*, uint64_t size, uint64_t) noexcept override {
    return (memory = device().allocate(size)).data();
  }
  void notifyShape(const char*, const Dims& dims) noexcept override { shape = dims; }

  kiln::DeviceMemory memory;
  Dims shape{};
};

TEST(TensorRtPrograms, NonZeroRunsAfterEverythingThatBuiltItIsGone) {
  std::vector<char> plan;
  {
    Session s;
    s.mark(s.network->addNonZero(*s.network->addInput("x", DataType::kFLOAT, Dims2{2, 3})), "y");
    const auto built = own(s.builder->buildSerializedNetwork(*s.network, *s.config));
    ASSERT_TRUE(built) << s.logger.errors;
    plan.assign(static_cast<char*>(built->data()), static_cast<char*>(built->data()) + built->size());
  }
  Logger logger;
  const auto context =
      own(own(own(createInferRuntime(logger))->deserializeCudaEngine(plan.data(), plan.size()))
              ->createExecutionContext());
  EXPECT_THAT(sizes(context->getTensorShape("y")), ElementsAre(2, -1));
  EXPECT_EQ(context->getMaxOutputSize("y"), 2 * 6 * 4);
  const auto x = on_device<float>({0, 4, 0, 5, 0, 6});
  Allocator allocator;
  ASSERT_TRUE(context->setTensorAddress("x", x.data()) && context->setOutputAllocator("y", &allocator));
  ASSERT_TRUE(context->enqueueV3(nullptr)) << logger.errors;
  EXPECT_THAT(sizes(allocator.shape), ElementsAre(2, 3));
  EXPECT_THAT(download<int32_t>(allocator.memory.data(), 6), ElementsAre(0, 1, 1, 1, 0, 2));
}

/// x[n,2] -> Neg -> y
std::string dynamic_model() {
  const auto field = [](int number, const std::string& bytes) {
    return std::string{static_cast<char>(number << 3 | 2), static_cast<char>(bytes.size())} + bytes;
  };
  const std::string type =
      field(2, field(1, "\x08\x01" + field(2, field(1, field(2, "n")) + field(1, "\x08\x02"))));
  const std::string node = field(1, "x") + field(2, "y") + field(4, "Neg");
  return "\x08\x08" +
         field(7, field(1, node) + field(11, field(1, "x") + type) + field(12, field(1, "y") + type)) +
         field(8, "\x10\x11");
}

TEST(TensorRtPrograms, ADynamicModelNeedsNoProfile) {
  Session s;
  const std::string model = dynamic_model();
  ASSERT_TRUE(own(nvonnxparser::createParser(*s.network, s.logger))->parse(model.data(), model.size()))
      << s.logger.errors;
  const auto engine = own(s.builder->buildEngineWithConfig(*s.network, *s.config));
  ASSERT_TRUE(engine) << s.logger.errors;
  EXPECT_EQ(engine->getNbOptimizationProfiles(), 1);
  EXPECT_THAT(sizes(engine->getProfileShape("x", 0, OptProfileSelector::kMIN)), ElementsAre(0, 2));
  EXPECT_THAT(sizes(engine->getProfileShape("x", 0, OptProfileSelector::kOPT)), ElementsAre(1, 2));
  EXPECT_THAT(sizes(engine->getProfileShape("x", 0, OptProfileSelector::kMAX)), ElementsAre(-1, 2));
  const auto context = own(engine->createExecutionContext());
  EXPECT_EQ(&context->getEngine(), engine.get());
  EXPECT_THAT(infer(*context, Dims2{1, 2}, {1, 2}), ElementsAre(-1, -2));
  EXPECT_EQ(engine->getDeviceMemorySize(), context->updateDeviceMemorySizeForShapes());
  EXPECT_THAT(infer(*context, Dims2{3, 2}, {1, 2, 3, 4, 5, 6}), ElementsAre(-1, -2, -3, -4, -5, -6));
  EXPECT_EQ(s.logger.errors, "");
}

TEST(TensorRtPrograms, AConfigOutlivesAResetOfItsBuilder) {
  Session s;
  s.builder->reset();
  s.network = own(s.builder->createNetworkV2(0));
  s.mark(s.network->addActivation(*s.network->addInput("x", DataType::kFLOAT, Dims2{1, 2}),
                                  ActivationType::kRELU),
         "y");
  const auto engine = s.reloaded();
  ASSERT_TRUE(engine) << s.logger.errors;
  EXPECT_THAT(infer(*own(engine->createExecutionContext()), Dims2{1, 2}, {-1, 2}), ElementsAre(0, 2));
}

TEST(TensorRtPrograms, AVeryDeepNetworkIsAskedForEachShape) {
  Session s;
  ITensor* x = s.network->addInput("x", DataType::kFLOAT, Dims2{1, 2});
  ITensor* first = x;
  for (int i = 0; i < 3000; ++i) {
    x = s.network->addUnary(*x, UnaryOperation::kNEG)->getOutput(0);
    ASSERT_EQ(x->getDimensions().nbDims, 2);
  }
  first->setDimensions(Dims3{1, 2, 3});
  EXPECT_THAT(sizes(x->getDimensions()), ElementsAre(1, 2, 3));
}

}  // namespace
}  // namespace trt_test
