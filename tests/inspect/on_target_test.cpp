#include "engine/graphs.h"
#include "engine/on_target/fixture.h"
#include "fuse/random_graph.h"
#include "inspect/peaks.h"
#include "inspect/survey.h"
#include "ir/text.h"
#include "kiln/inspect.h"
#include "passes/optimize.h"
#include "testing/errors.h"

namespace kiln::inspect {
namespace {

namespace random = fuse::testing;
using ::testing::HasSubstr;

class Inspection : public engine::OnTarget {
 protected:
  static std::shared_ptr<tune::Backend> backend() {
    return engine::open_target({.target = engine::kTarget, .cpu_threads = 1});
  }

  static Engine compiled(const ir::Graph& graph, const Bindings& sizes = {}, Precision precision = {}) {
    BuildOptions untimed = options();
    untimed.optimization_level = 0;
    untimed.precision = precision;
    return engine::compile(graph, sizes, backend(), untimed);
  }

  /// Each on inputs of other sizes than its tuned ones.
  static void for_random_engines(const std::function<void(const Engine&, const TensorMap&)>& check) {
    const std::uint64_t count = backend()->is_gpu() ? 24 : 300;
    for (std::uint64_t seed = 0; seed < count && !HasFailure(); ++seed) {
      ir::Graph graph = random::random_graph(seed, {.steps = 4 + static_cast<int>(seed % 17)});
      passes::optimize(graph);
      SCOPED_TRACE("seed " + std::to_string(seed) + "\n" + ir::to_text(graph));
      const std::vector<Tensor> values =
          random::random_inputs(graph, random::random_sizes(graph, seed + 1), seed);
      TensorMap inputs;
      for (const ir::Value* input : graph.inputs()) inputs.emplace(input->name, values[input->index()]);
      check(compiled(graph, random::random_sizes(graph, seed)), inputs);
    }
  }
};

TEST_F(Inspection, FindsNoDriftInAnyLayerOfRandomGraphs) {
  int compared = 0;
  for_random_engines([&](const Engine& engine, const TensorMap& inputs) {
    const Verification result = verify(engine, {inputs});
    EXPECT_TRUE(result.passed) << result.explanation;
    for (const Verification::Layer& layer : result.layers) {
      EXPECT_FALSE(layer.has_wrong_kernel()) << layer.name << ": " << *layer.kernel_error;
      EXPECT_LE(layer.drift.value_or(0), std::max(result.tolerance, layer.kernel_tolerance)) << layer.name;
      compared += layer.drift && layer.kernel_error ? 1 : 0;
    }
  });
  EXPECT_GT(compared, 24);
}

TEST_F(Inspection, ShowsMemoryPlansInWhichLiveBlocksAreApart) {
  int pairs = 0;
  for_random_engines([&](const Engine& engine, const TensorMap& inputs) {
    Runner runner(engine, 0, inputs);
    for (const Survey& found : {survey(engine, 0, &runner), survey(engine, 0, nullptr)}) {
      for (const Survey::Block& a : found.blocks) {
        EXPECT_LE(a.first_step, a.last_step);
        for (const Survey::Block& b : found.blocks) {
          if (&a >= &b || a.last_step < b.first_step || b.last_step < a.first_step) continue;
          EXPECT_TRUE(a.offset + a.bytes <= b.offset || b.offset + b.bytes <= a.offset);
          ++pairs;
        }
      }
    }
  });
  EXPECT_GT(pairs, 0);
}

TEST_F(Inspection, CountsTheTripsOfLoopsAndLeavesOutTheArmsNotTaken) {
  const Engine engine = compiled(ir::parse_graph(engine::kCollatz));
  // 8, 4, 2, 1.
  const TensorMap inputs = {{"start", Tensor::copy_of(DataType::Int64, {}, Extents{8})}};
  Runner runner(engine, 0, inputs);
  const Survey found = survey(engine, 0, &runner);
  const std::vector<LayerInfo> layers = engine.layers();
  std::vector<std::size_t> launches_of_arms;
  for (const Survey::Step& step : found.steps) {
    if (step.parent && layers[*step.parent].kind == "if") launches_of_arms.push_back(step.launches);
  }
  EXPECT_THAT(launches_of_arms, ::testing::ElementsAre(0, 3));
  EXPECT_TRUE(verify(engine, {inputs}).passed);
}

TEST_F(Inspection, VerifiesWeightsThatOnlyTheKernelsStillHold) {
  // On the CPU, the graph's copy of a matrix this large has given up its pages.
  const Verification result = verify(compiled(product_probe({}, 256)));
  EXPECT_TRUE(result.passed) << result.explanation;
  EXPECT_GT(result.layers.back().kernel_error, 0);
  EXPECT_FALSE(result.layers.back().has_wrong_kernel());
}

TEST_F(Inspection, NamesTheLayerThatOverflowsFloat16) {
  if (!backend()->is_gpu()) GTEST_SKIP() << "the CPU computes in float32";
  const ir::Graph graph = ir::parse_graph(engine::kOverflowing);
  EXPECT_TRUE(verify(compiled(graph)).passed);
  EXPECT_THAT(verify(compiled(graph, {}, Precision::Float16)).explanation,
              HasSubstr("the first layer that drifts is 'large': it overflows float16"));
}

TEST_F(Inspection, ProbesEachArithmeticWithAProductOfItsOwnTypes) {
  using enum DataType;
  std::set<Arithmetic> arithmetics = {{Float32, Float32}, {Int8, Int8}, {UInt8, Int8}};
  if (backend()->is_gpu()) {
    arithmetics.insert({{Float16, Float16}, {BFloat16, BFloat16}});
    if (backend()->policy({}, true, {}).float8_operands == Float8) arithmetics.insert({Float8, Float8});
  }
  for (const Arithmetic& arithmetic : arithmetics) {
    const Survey found = survey(compiled(product_probe(arithmetic, 128)), 0, nullptr);
    EXPECT_EQ(found.steps.back().arithmetic, arithmetic) << to_string(arithmetic);
    EXPECT_EQ(found.steps.back().operations, 2 * 128 * 128 * 128);
  }

  const Peaks peaks = measure_peaks(backend(), arithmetics, {});
  ASSERT_GT(peaks.bytes_per_second, 0);
  EXPECT_EQ(peaks.operations_per_second.size(), arithmetics.size());
  std::printf("memory: %.3g B/s\n", *peaks.bytes_per_second);
  for (const auto& [arithmetic, rate] : peaks.operations_per_second) {
    EXPECT_TRUE(rate > 0 && std::isfinite(rate));
    std::printf("%s: %.3g op/s\n", to_string(arithmetic).c_str(), rate);
  }
}

TEST_F(Inspection, RefusesBadInputsAndOptions) {
  using test::fails_with;
  const Engine engine = compiled(ir::parse_graph(engine::kBranch), {{"n", 3}});
  const Tensor x = Tensor::zeros(DataType::Float32, {3});
  const auto kBad = ErrorKind::InvalidArgument;
  EXPECT_TRUE(fails_with(kBad, "'choice'", [&] { verify(engine, {{{"x", x}}}); }));
  EXPECT_TRUE(fails_with(kBad, "'z'", [&] { report(engine, {{{"z", x}}}); }));
  EXPECT_TRUE(fails_with(kBad, "bool", [&] { trace(engine, {.inputs = {{"choice", x}, {"x", x}}}); }));
  EXPECT_TRUE(fails_with(kBad, "no profile 1", [&] { report(engine, {.profile = 1, .timed = false}); }));
  EXPECT_TRUE(fails_with(kBad, "no profile -1", [&] { verify(engine, {.profile = -1}); }));
  EXPECT_TRUE(fails_with(kBad, "tolerance is nan", [&] { verify(engine, {.tolerance = NAN}); }));
}

}  // namespace
}  // namespace kiln::inspect
