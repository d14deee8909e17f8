// No order of legal calls may break a build: objects are made, used, reset and deleted at random.

#include <functional>
#include <random>

#include "compat/helpers.h"

namespace trt_test {
namespace {

/// An object, and the factor by which its network multiplies.
template <class T>
struct Scaling {
  std::unique_ptr<T> object;
  float factor = 1;
};

class RandomCalls {
 public:
  explicit RandomCalls(unsigned seed) : random_(seed) {}

  void step() {
    const std::function<void()> actions[] = {
        [&] { builders_.push_back({own(createInferBuilder(logger))}); },
        [&] { with(builders_, [](auto& builder) { builder.object->reset(); }); },
        [&] {
          with(builders_,
               [&](auto& builder) { configs_.push_back({own(builder.object->createBuilderConfig())}); });
        },
        [&] { with(builders_, [&](auto& builder) { start_network(*builder.object); }); },
        [&] { with(networks_, [&](auto& network) { extend(network); }); },
        [&] { with(configs_, [&](auto& config) { configure(*config.object); }); },
        [&] {
          with(networks_,
               [&](auto& network) { with(configs_, [&](auto& config) { build(network, *config.object); }); });
        },
        [&] {
          with(engines_,
               [&](auto& engine) { plans_.push_back({own(engine.object->serialize()), engine.factor}); });
        },
        [&] { with(plans_, [&](auto& plan) { load(plan); }); },
        [&] {
          with(engines_, [&](auto& engine) {
            contexts_.push_back({own(engine.object->createExecutionContext()), engine.factor});
          });
        },
        [&] { with(contexts_, [&](auto& context) { run(context); }); },
        [&] { drop_any(builders_, configs_, networks_, engines_, plans_, contexts_); },
        [&] { drop_any(builders_, configs_, networks_, engines_, plans_, contexts_); },
    };
    actions[below(std::size(actions))]();
  }

  Logger logger;
  int runs = 0;

 private:
  std::size_t below(std::size_t count) { return random_() % count; }

  template <class List, class Use>
  void with(List& list, const Use& use) {
    if (!list.empty()) use(list[below(list.size())]);
  }

  template <class... Lists>
  void drop_any(Lists&... lists) {
    const auto drop = [&](auto& list) {
      if (!list.empty() && below(4) == 0) list.erase(list.begin() + below(list.size()));
    };
    (drop(lists), ...);
  }

  void start_network(IBuilder& builder) {
    auto network = own(builder.createNetworkV2(below(2)));
    network->markOutput(
        *network->addIdentity(*network->addInput("x", DataType::kFLOAT, {1, {-1}}))->getOutput(0));
    networks_.push_back({std::move(network)});
  }

  void extend(Scaling<INetworkDefinition>& network) {
    ITensor& last = *network.object->getOutput(0);
    if (below(2) == 0) last.getDimensions();
    IUnaryLayer* layer = network.object->addUnary(last, UnaryOperation::kEXP);
    if (below(2) == 0) layer->getOutput(0)->getType();
    layer->setOperation(UnaryOperation::kNEG);
    network.object->markOutput(*layer->getOutput(0));
    network.object->unmarkOutput(last);
    network.factor = -network.factor;
  }

  void configure(IBuilderConfig& config) {
    switch (below(4)) {
      case 0: return config.reset();
      case 1: return config.setFlag(below(2) == 0 ? BuilderFlag::kREFIT : BuilderFlag::kFP16);
      case 2: return void(config.setTimingCache(*own(config.createTimingCache(nullptr, 0)), false));
      default:
        with(builders_, [&](auto& builder) {
          IOptimizationProfile* profile = builder.object->createOptimizationProfile();
          for (const int select : {0, 1, 2})
            profile->setDimensions("x", static_cast<OptProfileSelector>(select), {1, {1 + select}});
          config.addOptimizationProfile(profile);
        });
    }
  }

  void build(Scaling<INetworkDefinition>& network, IBuilderConfig& config) {
    IBuilder& builder =
        builders_.empty() ? network.object->getBuilder() : *builders_[below(builders_.size())].object;
    config.setBuilderOptimizationLevel(0);
    if (auto engine = own(builder.buildEngineWithConfig(*network.object, config)))
      engines_.push_back({std::move(engine), network.factor});
  }

  void load(Scaling<IHostMemory>& plan) {
    if (auto engine = own(
            own(createInferRuntime(logger))->deserializeCudaEngine(plan.object->data(), plan.object->size())))
      engines_.push_back({std::move(engine), plan.factor});
  }

  void run(Scaling<IExecutionContext>& context) {
    const Floats x(1 + below(3), 2);
    context.object->setOptimizationProfileAsync(
        static_cast<int>(below(context.object->getEngine().getNbOptimizationProfiles())), nullptr);
    EXPECT_EQ(infer(*context.object, {1, {std::ssize(x)}}, x), Floats(x.size(), 2 * context.factor));
    ++runs;
  }

  std::mt19937 random_;
  std::vector<Scaling<IBuilder>> builders_;
  std::vector<Scaling<IBuilderConfig>> configs_;
  std::vector<Scaling<INetworkDefinition>> networks_;
  std::vector<Scaling<ICudaEngine>> engines_;
  std::vector<Scaling<IHostMemory>> plans_;
  std::vector<Scaling<IExecutionContext>> contexts_;
};

TEST(TensorRtCallOrder, NoLegalSequenceFails) {
  int runs = 0;
  for (unsigned seed = 0; seed < (device().is_gpu() ? 2U : 40U); ++seed) {
    RandomCalls calls(seed);
    for (int step = 0; step < 300; ++step) calls.step();
    ASSERT_EQ(calls.logger.errors, "") << "seed " << seed;
    runs += calls.runs;
  }
  EXPECT_GT(runs, 10);
}

}  // namespace
}  // namespace trt_test
