#include <cstring>
#include <optional>
#include <thread>

#include "engine/graphs.h"
#include "engine/helpers.h"

namespace kiln::engine {
namespace {

using testing::ElementsAre;
using enum ErrorKind;

constexpr DataType kFloat = DataType::Float32;

constexpr const char* kPair = R"(
  symbol n 2..8
  input %a: float32[n,2]
  input %b: float32[n,2]
  guard floor_mod(n,2) == 0 "the rows must pair up" "pairing"
  %sum = add(%a, %b)
  %difference = sub(%a, %b)
  output %sum
  output %difference
)";

Tensor floats_at(const void* data, const Extents& shape) {
  Tensor tensor(kFloat, shape);
  std::memcpy(tensor.mutable_data(), data, tensor.byte_size());
  return tensor;
}

TEST(Context, AgreesWithTheReferenceAsInputsChange) {
  const auto rows = [](std::int64_t count) { return TensorMap{{"x", ramp({count, 4})}}; };
  const auto elements = [](std::int64_t count) { return TensorMap{{"x", ramp({count})}}; };
  const auto arm = [](bool choice, std::int64_t count) {
    return TensorMap{{"choice", flag(choice)}, {"x", ramp({count})}};
  };
  const auto trips = [](std::int64_t count) {
    return TensorMap{{"trips", integer(count)}, {"x", ramp({3})}};
  };
  const auto start = [](std::int64_t value) { return TensorMap{{"start", integer(value)}}; };
  const std::vector<std::pair<const char*, std::vector<TensorMap>>> cases = {
      {kPerceptron, {rows(1), rows(300), rows(0), rows(1), rows(2000)}},
      {kPositives, {elements(9), elements(2), elements(500), {{"x", Tensor::zeros(kFloat, {4})}}}},
      {kBranch, {arm(true, 3), arm(false, 3), arm(true, 0), arm(true, 400), arm(false, 1)}},
      {kCountedLoop, {trips(3), trips(0), trips(1), trips(90), trips(-1), trips(2)}},
      {kCollatz, {start(6), start(1), start(27)}},
  };
  for (const auto& [text, runs] : cases) {
    SCOPED_TRACE(text);
    Context context = build_text(text).create_context();
    for (const TensorMap& inputs : runs) expect_near(context.run(inputs), reference(text, inputs));
  }
}

TEST(Context, RefusesBadInputsAndStaysUsable) {
  Context context = build_text(kPair).create_context();
  const Tensor good = ramp({4, 2});
  const std::vector<std::pair<TensorMap, const char*>> cases = {
      {{{"a", good}}, "input 'b' is missing"},
      {{{"a", good}, {"b", good}, {"c", good}}, "no input named 'c'; its inputs are: 'a', 'b'"},
      {{{"a", good.converted(DataType::Int32)}}, "'a' has the type int32, but the engine needs float32"},
      {{{"a", ramp({8})}}, "'a' has the shape [8], but the engine needs [n,2]"},
      {{{"a", ramp({4, 3})}}, "'a' has the shape [4,3], but the engine needs [n,2]"},
      {{{"a", ramp({10, 2})}}, "profile: dimension 0 must be at most 8"},
      {{{"a", ramp({0, 2})}}, "profile: dimension 0 must be at least 2"},
      {{{"a", good}, {"b", ramp({2, 2})}}, "input 'a' is 4 and dimension 0 of input 'b' is 2"},
      {{{"a", ramp({3, 2})}, {"b", ramp({3, 2})}}, "n = 3: the rows must pair up"},
  };
  const TensorMap inputs = {{"a", good}, {"b", good}};
  for (const auto& each : cases) {
    expect_error(InvalidArgument, each.second, [&] { context.run(each.first); });
    expect_near(context.run(inputs), reference(kPair, inputs));
  }
}

TEST(Context, RefusesBadOutputs) {
  Context context = build_text(kPair).create_context();
  const Tensor input = ramp({4, 2});
  Tensor memory(kFloat, {16});
  float* data = memory.mutable_values<float>().data();
  const auto enqueue = [&] { context.enqueue(); };
  expect_error(InvalidArgument, "null address", [&] { context.set_input("a", kFloat, {4, 2}, nullptr); });
  expect_error(InvalidArgument, "no output named 'y'", [&] { context.set_output("y", data, 32); });
  for (const char* name : {"a", "b"}) context.set_input(name, kFloat, input.shape(), input.data());
  context.set_output("sum", data, 32);
  expect_error(InvalidArgument, "'difference' is not bound", enqueue);
  context.set_output_allocator([](const TensorInfo&, const Extents&, std::size_t) { return nullptr; });
  expect_error(OutOfMemory, "no memory", enqueue);
  context.set_output("difference", data + 8, 31);
  expect_error(InvalidArgument, "needs 32 bytes, but is bound to 31", enqueue);
  context.set_output("difference", data + 4, 32);
  expect_error(InvalidArgument, "overlap", enqueue);
}

TEST(Context, RefusesASizeFromDataThatIsOutOfBounds) {
  Context context = build_text(R"(
    symbol m 0..5
    input %size: int64[1]
    to_dims(%size) symbols=[m] from range
    %y = iota() size=m
    output %y
  )")
                        .create_context();
  const auto run = [&](std::int64_t size) { return context.run({{"size", integer(size).reshaped({1})}}); };
  expect_error(InvalidArgument, "size of 6, which must be at most 5", [&] { run(6); });
  expect_error(InvalidArgument, "range", [&] { run(-1); });
  EXPECT_EQ(run(5).at("y").shape(), Extents{5});
}

TEST(Context, TakesUnalignedAndOverlappingMemory) {
  constexpr const char* kTranspose = R"(
    input %x: float32[40,40]
    %y = transpose(%x) permutation=[1,0]
    output %y
  )";
  Context context = build_text(kTranspose).create_context();
  const Tensor x = ramp({40, 40});
  Tensor memory(DataType::UInt8, {16000});
  auto* base = static_cast<std::byte*>(memory.mutable_data());
  for (const auto& [input, output] : {std::pair{4, 8000}, {0, 8001}, {0, 0}, {64, 0}, {12, 20}}) {
    std::memcpy(base + input, x.data(), x.byte_size());
    context.set_input("x", kFloat, x.shape(), base + input);
    context.set_output("y", base + output, x.byte_size());
    context.enqueue();
    expect_near({{"y", floats_at(base + output, x.shape())}}, reference(kTranspose, {{"x", x}}));
  }
}

TEST(Context, LearnsShapesThatDependOnDataByRunning) {
  Context context = build_text(kPositives).create_context();
  const Tensor x = Tensor::copy_of(kFloat, {4}, std::vector<float>{1, -2, 3, 0});
  TensorMap outputs;
  context.set_output_allocator([&](const TensorInfo& output, const Extents& shape, std::size_t) {
    return (outputs[output.name] = Tensor(output.type, shape)).mutable_data();
  });
  context.set_input("x", kFloat, x.shape(), x.data());
  EXPECT_EQ(context.output_shape("y"), Extents{-1});
  context.enqueue();
  EXPECT_EQ(context.output_shape("y"), Extents{2});
  expect_near(outputs, reference(kPositives, {{"x", x}}));
  context.set_input("x", kFloat, {1}, x.data());
  EXPECT_EQ(context.output_shape("y"), Extents{-1});
}

TEST(Context, AllocatesNothingOnceItHasSeenTheShapes) {
  Context context = build_text(kPerceptron).create_context();
  const Tensor x = ramp({8, 4});
  Tensor y(kFloat, {8, 4});
  const std::vector<Extents> shapes = {{8, 4}, {3, 4}};
  const auto infer = [&] {
    for (const Extents& shape : shapes) {
      context.set_input("x", kFloat, shape, x.data());
      context.set_output("y", y.mutable_data(), y.byte_size());
      context.enqueue();
    }
  };
  infer();
  const std::size_t before = allocation_count();
  infer();
  EXPECT_EQ(allocation_count(), before);
  EXPECT_EQ(context.output_shape("y"), shapes.back());
}

TEST(Context, RunsBesideOthersAndOutlivesItsEngine) {
  std::optional<Engine> engine = build_text(kPerceptron);
  std::vector<Context> contexts;
  for (int i = 0; i < 3; ++i) contexts.push_back(engine->create_context());
  engine.reset();
  std::vector<std::jthread> threads;
  for (Context& context : contexts) {
    threads.emplace_back([&context] {
      // More shapes than a context keeps bound.
      for (std::int64_t run = 0; run < 80; ++run) {
        const TensorMap inputs = {{"x", ramp({run % 70, 4})}};
        expect_near(context.run(inputs), reference(kPerceptron, inputs));
      }
    });
  }
}

TEST(Engine, DescribesItself) {
  const Engine pair = build_text(kPair, {{"n", 4}});
  const TensorInfo& input = pair.inputs().front();
  EXPECT_EQ((std::vector{input.shape, input.min, input.opt, input.max}),
            (std::vector<Extents>{{-1, 2}, {2, 2}, {4, 2}, {8, 2}}));
  EXPECT_EQ(pair.outputs().back().name, "difference");
  EXPECT_FALSE(pair.device().is_gpu());

  const Engine engine = build_text(kPerceptron, {{"batch", 64}});
  EXPECT_EQ(engine.inputs().front().max, (Extents{-1, 4}));
  const std::vector<LayerInfo> layers = engine.layers();
  ASSERT_EQ(layers.size(), 2);
  EXPECT_EQ(layers[0].name, "first + relu");
  EXPECT_EQ(layers[0].kind, "matmul");
  EXPECT_FALSE(layers[0].tactic.empty());
  EXPECT_THAT(layers[0].outputs,
              ElementsAre(testing::FieldsAre(DataType::Float32, Extents{-1, 4}, "float32[batch,4]")));
  EXPECT_EQ(engine.memory_use().activations, 64 * 4 * sizeof(float));
  EXPECT_GE(engine.memory_use().weights, 32 * sizeof(float));
}

TEST(Context, ProfilesEveryStep) {
  const Engine engine = build_text(kPositives);
  Context context = engine.create_context();
  const Tensor x = ramp({1000});
  TensorMap outputs;
  context.set_output_allocator([&](const TensorInfo& output, const Extents& shape, std::size_t) {
    return (outputs[output.name] = Tensor(output.type, shape)).mutable_data();
  });
  context.set_input("x", kFloat, x.shape(), x.data());
  const std::vector<LayerTime> times = context.time_layers();
  const std::vector<LayerInfo> layers = engine.layers();
  ASSERT_EQ(times.size(), layers.size());
  double total = 0;
  for (std::size_t i = 0; i < times.size(); ++i) {
    EXPECT_EQ(times[i].name, layers[i].name);
    total += times[i].milliseconds;
  }
  EXPECT_GT(total, 0);
  expect_near(outputs, reference(kPositives, {{"x", x}}));
}

}  // namespace
}  // namespace kiln::engine
