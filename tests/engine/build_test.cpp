#include <set>
#include <stdexcept>

#include "engine/engine_file.h"
#include "engine/engine_impl.h"
#include "engine/helpers.h"
#include "engine/pretend_gpu.h"
#include "fuse/interpreter.h"
#include "fuse/random_graph.h"
#include "ir/evaluate.h"
#include "ir/text.h"
#include "kiln/network.h"
#include "testing/tensors.h"

namespace kiln::engine {
namespace {

using ::testing::Contains;
using ::testing::HasSubstr;
using ::testing::IsSupersetOf;

/// Sums each 3x3 window of an image, and rectifies.
Network window_sums() {
  Network network;
  const auto x = network.add_input("x", DataType::Float32, {"batch", 1, "height", "width"});
  const auto ones =
      network.add_constant(test::tensor_of(DataType::Float32, {1, 1, 3, 3}, std::vector(9, 1.0)));
  network.mark_output(network.add("Relu", {network.add("Conv", {x, ones})}), "y");
  return network;
}

TEST(Build, TurnsANetworkIntoAnEngineForAnySizeAndReportsAsItGoes) {
  std::vector<std::string> messages;
  std::set<std::string> finished;
  BuildOptions options{.target = "cpu"};
  options.logger = {Severity::Verbose,
                    [&](Severity, std::string_view message) { messages.emplace_back(message); }};
  options.progress = [&](const BuildProgress& progress) {
    if (progress.done == progress.total) finished.emplace(progress.phase);
  };
  const Engine engine = build(window_sums(), options);
  EXPECT_THAT(messages, Contains("Device: " + engine.device().description()));
  EXPECT_THAT(messages, Contains(HasSubstr("--shapes=x:1x1x224x224")));
  EXPECT_THAT(messages, Contains(HasSubstr("of activations")));
  EXPECT_THAT(finished, IsSupersetOf({"Optimising the graph", "Packing weights"}));

  const Tensor x = test::tensor_of(DataType::Float32, {1, 1, 3, 4}, {1, 2, 3, -90, 4, 5, 6, 0, 7, 8, 9, 0});
  expect_near(Engine::deserialize(engine.serialize(), {.target = "cpu"}).create_context().run({{"x", x}}),
              {{"y", test::tensor_of(DataType::Float32, {1, 1, 1, 2}, {45, 0})}});
}

TEST(Build, EndsWhenProgressThrows) {
  for (const std::string_view phase : {"Optimising the graph", "Packing weights"}) {
    BuildOptions options{.target = "cpu", .shapes = {{"x", ShapeRange::fixed({1, 1, 8, 8})}}};
    options.progress = [&](const BuildProgress& progress) {
      if (progress.phase == phase) throw std::logic_error("cancelled");
    };
    EXPECT_THROW(build(window_sums(), options), std::logic_error);
  }
}

TEST(Build, CompilesOneKernelForEachLayerAtLevelZero) {
  const auto gpu = std::make_shared<PretendGpu>();
  const Engine engine = build_on(window_sums(), gpu, {.logger = {Severity::Error}, .optimization_level = 0});
  EXPECT_EQ(gpu->timed, 0);
  EXPECT_EQ(gpu->compiled, std::ssize(engine.layers()));

  const auto other = std::make_shared<PretendGpu>();
  const Logger strict{.sink = [](Severity, std::string_view warning) { ADD_FAILURE() << warning; }};
  restore(read_engine(engine.serialize()), other, strict)
      .create_context()
      .run({{"x", ramp({1, 1, 224, 224})}});
  EXPECT_EQ(other->compiled, 0);
}

/// Two siblings with biases and a scale, which the passes would simplify if the weights were fixed and
/// `even`.
Network scaled_siblings(bool even) {
  Network network;
  const auto x = network.add_input("x", DataType::Float32, {"batch", 8});
  float next = 1;
  const auto weight = [&](const std::string& name, const Extents& shape, float usual) {
    Tensor value = ramp(shape);
    next += 0.5F;
    for (float& element : value.mutable_values<float>()) element = even ? usual : element + next;
    return network.add_constant(value, name);
  };
  const auto product = [&](const std::string& name) {
    const auto sum = network.add("MatMul", {x, weight(name, {8, 16}, 1)});
    return network.add("Softmax", {network.add("Add", {sum, weight(name + "_bias", {16}, 0)})});
  };
  const auto p = network.add("Mul", {product("p"), weight("scale", {16}, 1)});
  const auto q = network.add("Div", {product("q"), weight("divisor", {1}, 2)});
  network.mark_output(network.add("Sub", {p, q}), "y");
  return network;
}

TEST(Refit, NeitherTimesNorCompilesWhateverTheFirstWeightsWere) {
  BuildOptions options{.shapes = {{"x", {{1, 8}, {2, 8}, {4, 8}}}}, .refit = true};
  options.logger.sink = [](Severity, std::string_view warning) { ADD_FAILURE() << warning; };
  const TensorMap inputs = {{"x", ramp({2, 8})}};
  for (const bool even : {true, false}) {
    const Engine built = build_on(scaled_siblings(even), std::make_shared<PretendGpu>(), options);
    const auto gpu = std::make_shared<PretendGpu>();
    const Engine refitted = restore(read_engine(built.serialize()), gpu, options.logger)
                                .refitted_from(scaled_siblings(!even), options.logger);
    const Engine plain = build(scaled_siblings(!even), {.target = "cpu", .shapes = options.shapes});
    expect_near(refitted.create_context().run(inputs), plain.create_context().run(inputs));
    EXPECT_EQ(gpu->timed + gpu->compiled, 0);
    EXPECT_EQ(refitted.serialize(),
              build_on(scaled_siblings(!even), std::make_shared<PretendGpu>(), options).serialize());
  }
}

/// Builds for one set of sizes, reloads, and runs those and others, each often enough to be replayed.
void check_random_graph(std::uint64_t seed, const std::function<std::shared_ptr<tune::Backend>()>& open) {
  const ir::Graph graph = fuse::testing::random_graph(seed);
  SCOPED_TRACE("seed " + std::to_string(seed) + "\n" + ir::to_text(graph));
  BuildOptions options;
  options.logger.sink = [](Severity, std::string_view warning) { ADD_FAILURE() << warning; };
  const Engine built = compile(graph, fuse::testing::random_sizes(graph, seed), open(), options);
  Context context = restore(read_engine(built.serialize()), open(), options.logger).create_context();
  for (std::uint64_t run = 0; run < 6; ++run) {
    const Bindings sizes = fuse::testing::random_sizes(graph, seed + run % 2);
    const std::vector<Tensor> inputs = fuse::testing::random_inputs(graph, sizes, seed + run);
    TensorMap named;
    for (std::size_t i = 0; i < inputs.size(); ++i) named.emplace(graph.inputs()[i]->name, inputs[i]);
    const TensorMap outputs = context.run(named);
    const std::vector<Tensor> expected = ir::evaluate(graph, inputs);
    for (std::size_t i = 0; i < expected.size(); ++i) {
      ASSERT_LT(fuse::testing::largest_error(outputs.at(graph.outputs()[i].name), expected[i]), 1e-4)
          << "run " << run << ", output " << i;
    }
  }
}

TEST(Build, AgreesWithTheReferenceOnRandomGraphsOnAPretendGpu) {
  for (std::uint64_t seed = 0; seed < 150 && !HasFailure(); ++seed) {
    check_random_graph(seed, [] { return std::make_shared<PretendGpu>(); });
  }
}

TEST(SizesBeyondMemory, DoNotKeepAnEngineFromServingSmallOnes) {
  Network network;
  const auto x = network.add_input("x", DataType::Float32, {"rows", 4});
  const auto weights = network.add_constant(ramp({4, 4}));
  network.mark_output(network.add("MatMul", {network.add("MatMul", {x, weights}), weights}), "y");
  const TensorMap inputs = {{"x", ramp({2, 4})}};
  BuildOptions options = {
      .target = "cpu", .logger = {Severity::Error}, .disk_cache = DiskCacheOptions::off()};
  const TensorMap expected = build(network, options).create_context().run(inputs);

  const Extents vast = {std::int64_t{1} << 56, 4};
  options.shapes["x"] = {{1, 4}, vast, vast};
  options.workspace_limit = 1 << 20;
  expect_near(build(network, options).create_context().run(inputs), expected);
}

TEST(SizesBeyondMemory, AreNoErrorWhenTheyAreOnlyGuessedForManyAxes) {
  Network network;
  const auto x = network.add_input("x", DataType::Float32, {2, 4});
  const auto reshaped = network.add("Reshape", {x, network.add_input("shape", DataType::Int64, {12})});
  network.mark_output(network.add("MatMul", {reshaped, network.add_constant(ramp({4, 3}))}), "y");
  const Extents shape = {1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 2, 4};
  const TensorMap outputs =
      build(network, {.target = "cpu", .disk_cache = DiskCacheOptions::off()})
          .create_context()
          .run({{"x", ramp({2, 4})}, {"shape", Tensor::copy_of(DataType::Int64, {12}, shape)}});
  expect_near({{"y", outputs.at("y").reshaped({2, 3})}},
              reference("input %x: float32[2,4]\ninput %w: float32[4,3]\n%y = matmul(%x, %w)\noutput %y",
                        {{"x", ramp({2, 4})}, {"w", ramp({4, 3})}}));
}

}  // namespace
}  // namespace kiln::engine
