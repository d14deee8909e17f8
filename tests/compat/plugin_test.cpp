#include "kiln/plugin.h"
#include "compat/plugins.h"

namespace trt_test {
namespace {

class TensorRtPlugins : public ::testing::Test {
  void TearDown() override {
    EXPECT_EQ(live_plugins, 0);
    EXPECT_EQ(initialised_plugins, 0);
  }
};

template <class Plugin>
IPluginV2Layer* add_scaling(Session& s, ITensor* x, float factor) {
  Plugin plugin;
  plugin.factor = factor;
  return s.network->addPluginV2(&x, 1, plugin);
}

TEST_F(TensorRtPlugins, ALegacyOneSeesNoBatch) {
  const PluginRegistrar<CreatorV2<LegacyScaling>> registered;
  Session s;
  IPluginV2Layer* layer =
      add_scaling<LegacyScaling>(s, s.network->addInput("x", DataType::kFLOAT, Dims3{2, 1, 1}), 3);
  EXPECT_THAT(sizes(layer->getOutput(0)->getDimensions()), ElementsAre(2));
  s.mark(layer, "y");
  s.builder->setMaxBatchSize(2);
  const auto engine = s.reloaded();
  ASSERT_TRUE(engine) << s.logger.errors;
  const auto context = own(engine->createExecutionContext());
  const auto x = on_device<float>({1, 2, 3, 4});
  const auto y = on_device(Floats(4));
  void* bindings[] = {x.data(), y.data()};
  ASSERT_TRUE(context->execute(1, bindings) && context->execute(2, bindings)) << s.logger.errors;
  EXPECT_THAT(download<float>(y.data(), 4), ElementsAre(3, 6, 9, 12));
}

TEST_F(TensorRtPlugins, ADynamicOneServesEveryShapeInTheTypeThatItAccepts) {
  const PluginRegistrar<CreatorV2<DynamicScaling>> registered;
  Session s;
  ITensor* halves =
      s.network->addCast(*s.network->addInput("x", DataType::kFLOAT, {1, {-1}}), DataType::kHALF)
          ->getOutput(0);
  ITensor* scaled = add_scaling<DynamicScaling>(s, halves, 2)->getOutput(0);
  EXPECT_EQ(scaled->getType(), DataType::kHALF);
  s.mark(s.network->addCast(*scaled, DataType::kFLOAT), "y");
  const auto engine = s.reloaded();
  ASSERT_TRUE(engine) << s.logger.errors;
  const auto context = own(engine->createExecutionContext());
  for (int repeat = 0; repeat < 3; ++repeat) {
    EXPECT_THAT(infer(*context, {1, {2}}, {1, 2}), ElementsAre(2));
    EXPECT_THAT(infer(*context, {1, {5}}, {1, 2, 3, 4, 5}), ElementsAre(2, 4, 6));
  }
  EXPECT_EQ(initialised_plugins, 1);
}

TEST_F(TensorRtPlugins, ThoseThatALibraryListsAreFoundByTheNativeLoader) {
  kiln::load_plugin_library(LISTED_CREATOR);
  IPluginCreatorInterface* creator = getPluginRegistry()->getCreator("Listed", "1");
  ASSERT_NE(creator, nullptr);
  EXPECT_TRUE(getPluginRegistry()->deregisterCreator(*creator));
}

TEST_F(TensorRtPlugins, AreConfiguredForTheLargestOfAllProfiles) {
  const PluginRegistrar<CreatorV2<DynamicScaling>> registered;
  Session s;
  s.mark(add_scaling<DynamicScaling>(s, s.network->addInput("x", DataType::kFLOAT, {1, {-1}}), 2), "y");
  for (const std::int64_t most : {4, 100}) {
    IOptimizationProfile* profile = s.builder->createOptimizationProfile();
    profile->setDimensions("x", OptProfileSelector::kMIN, {1, {1}});
    profile->setDimensions("x", OptProfileSelector::kOPT, {1, {2}});
    profile->setDimensions("x", OptProfileSelector::kMAX, {1, {most}});
    s.config->addOptimizationProfile(profile);
  }
  const auto engine = s.reloaded();
  ASSERT_TRUE(engine) << s.logger.errors;
  const auto context = own(engine->createExecutionContext());
  EXPECT_THAT(infer(*context, {1, {2}}, {1, 2}), ElementsAre(2));
  EXPECT_EQ(last_configured_size, 100);
}

TEST_F(TensorRtPlugins, AMissingOrFailingOneIsNamed) {
  Session s;
  s.mark(add_scaling<DynamicScaling>(s, s.network->addInput("x", DataType::kFLOAT, {1, {2}}), 0), "y");
  EXPECT_FALSE(s.reloaded());
  EXPECT_THAT(s.logger.errors, HasSubstr("needs the plugin 'DynamicScaling'"));
  const auto engine = own(s.builder->buildEngineWithConfig(*s.network, *s.config));
  EXPECT_THAT(infer(*own(engine->createExecutionContext()), {1, {2}}, {1, 2}), ElementsAre());
  EXPECT_THAT(s.logger.errors, HasSubstr("the plugin 'DynamicScaling' failed: enqueue gave 7"));
}

TEST_F(TensorRtPlugins, AV3OneMayFindItsOwnSizes) {
  const PluginRegistrar<FilterCreator> registered;
  for (const int length : {4, -1}) {
    Session s;
    ITensor* x = s.network->addInput("x", DataType::kFLOAT, {1, {length}});
    Filter plugin(1.5F);
    s.mark(s.network->addUnary(*s.network->addPluginV3(&x, 1, nullptr, 0, plugin)->getOutput(0),
                               UnaryOperation::kNEG),
           "y");
    const auto engine = s.reloaded();
    ASSERT_TRUE(engine) << s.logger.errors;
    const auto context = own(engine->createExecutionContext());
    EXPECT_THAT(infer(*context, {1, {4}}, {2, 1, 3, 0}), ElementsAre(-2, -3)) << s.logger.errors;
    EXPECT_THAT(infer(*context, {1, {4}}, {5, 6, 7, 0}), ElementsAre(-5, -6, -7));
  }
}

TEST_F(TensorRtPlugins, AV3OneIsNotRunOnShapesThatItRefused) {
  Session s;
  ITensor* x = s.network->addInput("x", DataType::kFLOAT, {1, {Filter::kRefusedLength}});
  Filter plugin(0);
  s.mark(s.network->addPluginV3(&x, 1, nullptr, 0, plugin), "y");
  const auto engine = own(s.builder->buildEngineWithConfig(*s.network, *s.config));
  ASSERT_TRUE(engine) << s.logger.errors;
  const auto context = own(engine->createExecutionContext());
  for (int attempt = 0; attempt < 2; ++attempt) {
    s.logger.errors.clear();
    EXPECT_THAT(infer(*context, {1, {Filter::kRefusedLength}}, {1}), ElementsAre());
    EXPECT_THAT(s.logger.errors, HasSubstr("onShapeChange gave 1"));
  }
}

TEST_F(TensorRtPlugins, CreatorsServeTheNodesOfNativeNetworks) {
  const PluginRegistrar<CreatorV2<DynamicScaling>> scaling;
  const PluginRegistrar<FilterCreator> filter;
  kiln::Network network;
  const std::string scaled =
      network.add("DynamicScaling", {network.add_input("x", kiln::DataType::Float32, {6})}, {{"value", 2.0}});
  network.mark_output(network.add("Filter", {scaled}, {{"value", 3}}), "y");
  const kiln::Engine engine = kiln::Engine::deserialize(kiln::build(network).serialize());
  const kiln::Tensor x = kiln::Tensor::copy_of(kiln::DataType::Float32, {6}, Floats{1, 2, 3, 4, 5, 6});
  EXPECT_THAT(engine.create_context().run({{"x", x}}).at("y").values<float>(), ElementsAre(4, 6));
}

}  // namespace
}  // namespace trt_test
