#include "engine/on_target/fixture.h"
#include "ir/evaluate.h"
#include "kiln/network.h"
#include "network/lower.h"
#include "testing/errors.h"
#include "testing/tensors.h"

namespace kiln::engine {
namespace {

using enum ErrorKind;
using test::fails_with;
using Profiles = OnTarget;

constexpr std::int64_t kWidth = 128;

Network dense_layer() {
  Network network;
  const auto x = network.add_input("x", DataType::Float32, {"batch", kWidth});
  const auto w = network.add_constant(test::random_tensor(DataType::Float32, {kWidth, kWidth}, 1));
  network.mark_output(network.add("Relu", {network.add("MatMul", {x, w})}), "y");
  return network;
}

InputShapes batches(std::int64_t min, std::int64_t opt, std::int64_t max) {
  return {{"x", {{min, kWidth}, {opt, kWidth}, {max, kWidth}}}};
}

void expect_right(Context& context, std::int64_t batch) {
  const Tensor x = test::random_tensor(DataType::Float32, {batch, kWidth}, batch);
  const Tensor expected = ir::evaluate(network::lower(dense_layer(), {}).graph, std::vector{x}).front();
  EXPECT_TRUE(test::close_in_l2(context.run({{"x", x}}).at("y"), expected, 1e-5)) << batch;
}

TEST_F(Profiles, EachContextKeepsToItsOwnAfterAReload) {
  BuildOptions several = options();
  several.profiles = {batches(1, 1, 1), batches(2, 8, 16), batches(10, 40, 64)};
  const std::vector<std::byte> bytes = build(dense_layer(), several).serialize();
  const Engine engine = deserialize(bytes);
  EXPECT_EQ(engine.serialize(), bytes);
  ASSERT_EQ(engine.profile_count(), 3);
  EXPECT_EQ(engine.inputs().front().shape, (Extents{1, kWidth}));
  EXPECT_EQ(engine.inputs(2).front().opt, (Extents{40, kWidth}));
  EXPECT_EQ(engine.outputs(1).front().max, (Extents{16, kWidth}));
  EXPECT_EQ(engine.layers(1).back().outputs.at(0).description, "float32[batch,128]");

  Context single = engine.create_context();
  Context small = engine.create_context(1);
  Context large = engine.create_context(2);
  Context also_large = engine.create_context(2);
  for (int round = 0; round < 3; ++round) {
    expect_right(single, 1);
    for (const std::int64_t batch : {2, 8, 12}) expect_right(small, batch);
    for (const std::int64_t batch : {12, 40}) expect_right(large, batch);
    expect_right(also_large, 64);
  }
  EXPECT_TRUE(fails_with(InvalidArgument, "at most 16", [&] { expect_right(small, 17); }));
  EXPECT_TRUE(fails_with(InvalidArgument, "at least 10", [&] { expect_right(large, 9); }));
  for (const int index : {-1, 3})
    EXPECT_TRUE(fails_with(InvalidArgument, "it has 3", [&] { engine.create_context(index); }));
}

TEST_F(Profiles, ShareTheirWeightsInTheFile) {
  BuildOptions several = options();
  several.target = "cpu";
  several.profiles = {batches(1, 1, 1), batches(2, 8, 16)};
  EXPECT_LT(build(dense_layer(), several).serialize().size(), 3 * kWidth * kWidth * sizeof(float) / 2);
}

TEST_F(Profiles, ABadOneIsNamed) {
  BuildOptions bad = options();
  bad.profiles = {batches(1, 1, 1), batches(4, 2, 8)};
  EXPECT_TRUE(fails_with(InvalidArgument, "profile 1: the shapes of the input 'x'",
                         [&] { build(dense_layer(), bad); }));
  bad.shapes = batches(1, 1, 1);
  EXPECT_TRUE(fails_with(InvalidArgument, "not both", [&] { build(dense_layer(), bad); }));
}

}  // namespace
}  // namespace kiln::engine
