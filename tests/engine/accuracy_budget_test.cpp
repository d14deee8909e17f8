#include <cmath>
#include <utility>

#include "engine/engine_file.h"
#include "engine/engine_impl.h"
#include "engine/helpers.h"
#include "engine/pretend_gpu.h"
#include "testing/tensors.h"

namespace kiln::engine {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;

constexpr std::int64_t kWidth = 16;

class AccuracyBudget : public testing::Test {
 protected:
  AccuracyBudget() {
    options.logger.sink = [this](Severity, std::string_view message) { warnings.emplace_back(message); };
  }

  /// A rectified product named "fc<i>" for each of `gains`, which scale their weights.
  static Network perceptron(const std::vector<double>& gains) {
    Network network;
    auto value = network.add_input("x", DataType::Float32, {"batch", kWidth});
    for (std::size_t i = 0; i < gains.size(); ++i) {
      Tensor weights = test::random_tensor(DataType::Float32, {kWidth, kWidth}, i);
      for (float& weight : weights.mutable_values<float>()) weight *= static_cast<float>(gains[i]);
      value = network.add("MatMul", {value, network.add_constant(weights)});
      network.layers().back().name = kiln::format("fc{}", i);
      value = network.add("Relu", {value});
    }
    network.mark_output(value, "y");
    return network;
  }

  Engine build(const std::vector<double>& gains) { return build_on(perceptron(gains), gpu, options); }

  bool is_close(const Engine& engine, const std::vector<double>& gains, double tolerance) {
    const Engine exact = build_on(perceptron(gains), cpu::open_backend(1), {.logger = {Severity::Error}});
    return test::close_in_l2(engine.create_context().run(sample).at("y"),
                             exact.create_context().run(sample).at("y"), tolerance);
  }

  static std::vector<std::string> in_float32(const Engine& engine) {
    std::vector<std::string> names;
    for (const LayerInfo& layer : engine.layers()) {
      if (!layer.float32_reason.empty()) names.push_back(layer.source_nodes.front());
    }
    return names;
  }

  std::shared_ptr<PretendGpu> gpu = std::make_shared<PretendGpu>();
  TensorMap sample = {{"x", test::random_tensor(DataType::Float32, {4, kWidth}, 99)}};
  BuildOptions options = {.precision = Precision::Float16,
                          .calibration = {sample},
                          .tolerance = 0.01,
                          .shapes = {{"x", {{1, kWidth}, {4, kWidth}, {8, kWidth}}}}};
  std::vector<std::string> warnings;
};

TEST_F(AccuracyBudget, RaisesOnlyTheLayersThatReadWhatOverflows) {
  const std::vector<double> gains = {1, 300, 3000, 1e-3, 1e-3, 1, 200, 200, 1e-4, 1e-2};
  const Engine engine = build(gains);
  EXPECT_THAT(in_float32(engine), ElementsAre("fc3", "fc8"));
  EXPECT_THAT(warnings, ElementsAre(HasSubstr("with 'fc3' in float32, 'fc8' in float32")));
  EXPECT_TRUE(is_close(engine, gains, 0.01));
  EXPECT_TRUE(is_close(restore(read_engine(engine.serialize()), gpu, {}), gains, 0.01));
  options.tolerance.reset();
  EXPECT_FALSE(is_close(build(gains), gains, 0.01));
}

TEST_F(AccuracyBudget, RaisesNothingNeedlesslyAndMoreAsItTightens) {
  const std::vector<double> gains(6, 0.5);
  EXPECT_THAT(in_float32(build(gains)), IsEmpty());
  EXPECT_THAT(warnings, IsEmpty());
  options.tolerance = 1e-6;
  EXPECT_EQ(in_float32(build(gains)).size(), gains.size());
  options.tolerance = 3e-4;
  EXPECT_TRUE(is_close(build(gains), gains, 3e-4));
}

TEST_F(AccuracyBudget, IsNotNeededForWeightsBeyondTheRangeOfFloat16) {
  options = {.precision = Precision::Float16, .logger = {Severity::Error}};
  const std::vector<double> gains = {1e-3, 1e6, 1e-3};
  const Engine engine = build(gains);
  ASSERT_THAT(in_float32(engine), ElementsAre("fc1"));
  EXPECT_THAT(engine.layers().end()[-2].float32_reason, HasSubstr("beyond float16's range"));
  EXPECT_TRUE(is_close(engine, gains, 0.01));
}

TEST_F(AccuracyBudget, GivesNoReasonForALayerThatStoresNoFloat32) {
  options = {.precision = Precision::Float16, .logger = {Severity::Error}};
  Network network = perceptron({1, 1});
  std::next(network.layers().begin())->op = "Exp";
  EXPECT_THAT(in_float32(build_on(network, gpu, options)), IsEmpty());
}

TEST_F(AccuracyBudget, GivesNoReasonToALayerThatOnlySharesAName) {
  options = {.precision = Precision::Float16, .logger = {Severity::Error}};
  Network network = perceptron({1e-3, 1e6, 1e-3});
  for (kiln::Layer& layer : network.layers()) layer.name = "same";
  EXPECT_EQ(in_float32(build_on(network, gpu, options)).size(), 1);
}

TEST_F(AccuracyBudget, KeepsALayerInFloat32WhenItMergesWithItsTwin) {
  options = {.precision = Precision::Float16, .float32_layers = {"twin"}, .logger = {Severity::Error}};
  Network network = perceptron({1});
  network.mark_output(network.add("MatMul", std::vector(network.layers().front().inputs)), "z");
  network.layers().back().name = "twin";
  EXPECT_THAT(in_float32(build_on(network, gpu, options)), ElementsAre("fc0"));
}

TEST_F(AccuracyBudget, SaysWhichProfileNoSampleFits) {
  options.profiles = {{{"x", ShapeRange::fixed({9, kWidth})}}, std::exchange(options.shapes, {})};
  build({1});
  EXPECT_THAT(warnings, ElementsAre(HasSubstr("no calibration sample fits profile 0")));
}

TEST_F(AccuracyBudget, NamesTheFaultOfItsSamples) {
  const auto expect = [&](std::string_view text) {
    expect_error(ErrorKind::InvalidArgument, text, [&] { build({1}); });
  };
  options.calibration = {sample, {{"x", ramp({4, 3})}}};
  expect("calibration sample 1: input 'x'");
  options.calibration = {{{"z", ramp({4, kWidth})}}};
  expect("calibration sample 0");
  options.calibration = {{{"x", test::tensor_of(DataType::Float32, {1, 2}, {0, NAN})}}};
  expect("sample 0: input 'x' holds a NaN");
  options.calibration.clear();
  expect("the calibration data is empty");
  options.tolerance = 0;
  expect("a number above 0");
}

}  // namespace
}  // namespace kiln::engine
