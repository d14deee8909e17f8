// TensorRT 8's calls.

#include "compat/helpers.h"

namespace trt_test {
namespace {

TEST(TensorRt8, AnImplicitBatchLeadsEveryTensor) {
  Logger logger;
  IBuilder* builder = createInferBuilder(logger);
  IBuilderConfig* config = builder->createBuilderConfig();
  INetworkDefinition* network = builder->createNetworkV2(0U);
  const Floats kernel = {1, -1};
  const Floats extra = {10, 20};
  const Floats rows = {1, 1, 1, 1, 1, 1, 0, 0, 1, 0, 0, 0};
  const int32_t order[] = {1, 0};

  ITensor* data = network->addInput("data", DataType::kFLOAT, Dims3{1, 1, 2});
  ITensor* parts[] = {network->addConvolution(*data, 2, DimsHW{1, 1}, weights(kernel), {})->getOutput(0),
                      network->addConstant(Dims3{1, 1, 2}, weights(extra))->getOutput(0)};
  ITensor* joined = network->addConcatenation(parts, 2)->getOutput(0);
  EXPECT_THAT(sizes(joined->getDimensions()), ElementsAre(3, 1, 2));
  IShuffleLayer* flat =
      network->addShuffle(*network->addFullyConnected(*joined, 2, weights(rows), {})->getOutput(0));
  flat->setReshapeDimensions(Dims2{1, 2});
  flat->setSecondTranspose({1, 0});
  ITensor* indices = network->addConstant({1, {2}}, {DataType::kINT32, order, 2})->getOutput(0);
  ITensor* swapped = network->addGather(*flat->getOutput(0), *indices, 0)->getOutput(0);
  ITensor* prob = network->addReduce(*swapped, ReduceOperation::kSUM, 1U << 1, false)->getOutput(0);
  prob->setName("prob");
  network->markOutput(*prob);
  builder->setMaxBatchSize(3);
  config->setMaxWorkspaceSize(1 << 20);
  ICudaEngine* built = builder->buildEngineWithConfig(*network, *config);
  ASSERT_NE(built, nullptr) << logger.errors;
  IHostMemory* plan = built->serialize();
  for (IDestroyable* object : std::initializer_list<IDestroyable*>{builder, built, network, config})
    object->destroy();

  const auto engine =
      own(own(createInferRuntime(logger))->deserializeCudaEngine(plan->data(), plan->size(), nullptr));
  plan->destroy();
  EXPECT_TRUE(engine->hasImplicitBatchDimension());
  EXPECT_EQ(engine->getMaxBatchSize(), 3);
  EXPECT_EQ(engine->getNbBindings(), 2);
  EXPECT_THAT(sizes(engine->getBindingDimensions(engine->getBindingIndex("prob"))), ElementsAre(2));
  const auto context = own(engine->createExecutionContext());
  const auto x = on_device<float>({1, 2, 3, 4});
  const auto y = on_device(Floats(4, 7));
  void* bindings[] = {x.data(), y.data()};
  ASSERT_TRUE(context->execute(1, bindings)) << logger.errors;
  EXPECT_THAT(download<float>(y.data(), 4), ElementsAre(-1, 30, 7, 7));
  ASSERT_TRUE(context->enqueue(2, bindings, nullptr, nullptr)) << logger.errors;
  EXPECT_THAT(download<float>(y.data(), 4), ElementsAre(-1, 30, -3, 30));
  EXPECT_FALSE(context->enqueue(4, bindings, nullptr, nullptr));
  EXPECT_THAT(logger.errors, HasSubstr("1 to 3 items"));
}

TEST(TensorRt8, EachProfileHasItsOwnBindings) {
  Session s;
  s.network =
      own(s.builder->createNetworkV2(1U << static_cast<int>(NetworkDefinitionCreationFlag::kEXPLICIT_BATCH)));
  s.builder->setMaxBatchSize(8);
  s.mark(s.network->addUnary(*s.network->addInput("x", DataType::kFLOAT, {1, {-1}}), UnaryOperation::kNEG),
         "y");
  for (const int size : {1, 2}) {
    IOptimizationProfile* profile = s.builder->createOptimizationProfile();
    s.config->addOptimizationProfile(profile);
    for (const int select : {0, 1, 2})
      profile->setDimensions("x", static_cast<OptProfileSelector>(select), {1, {size}});
  }
  const auto engine = s.reloaded();
  ASSERT_TRUE(engine) << s.logger.errors;
  ASSERT_EQ(engine->getBindingIndex("x [profile 1]"), 2);
  const auto context = own(engine->createExecutionContext());
  ASSERT_TRUE(context->setOptimizationProfile(1) && context->setBindingDimensions(2, {1, {2}}));
  const auto x = on_device<float>({1, 2});
  const auto y = on_device(Floats(2));
  void* bindings[] = {nullptr, nullptr, x.data(), y.data()};
  ASSERT_TRUE(context->enqueueV2(bindings, nullptr, nullptr)) << s.logger.errors;
  EXPECT_THAT(download<float>(y.data(), 2), ElementsAre(-1, -2));
}

}  // namespace
}  // namespace trt_test
