// Every tactic of every case, run on the host from its real source against the reference.

#include <gtest/gtest.h>

#include <algorithm>
#include <iterator>

#include "cuda/host/cases.h"
#include "cuda/host/emulator.h"
#include "fuse/random_graph.h"
#include "support/error.h"

namespace kiln::cuda::test {
namespace {

void expect_all_match(const std::vector<Trial>& trials) {
  std::vector<Plan> plans;
  for (const Trial& trial : trials) {
    for (const tune::Tactic& tactic : trial.tactics)
      plans.push_back(make_plan(trial.problem, tactic, small_device(trial.problem)).value());
  }
  const Emulator emulator(plans);
  auto plan = plans.begin();
  for (const Trial& trial : trials) {
    for (const tune::Tactic& tactic : trial.tactics) {
      const std::string label = kiln::format("{} with {}", trial.name, tactic);
      SCOPED_TRACE(label);
      for (const Dim& guard : plan->guards) ASSERT_GE(guard.evaluate(trial.sizes), 0);
      const auto operands = blaming(
          label, [&] { return emulator.run(label, *plan++, trial.problem, trial.operands, trial.sizes); });
      EXPECT_EQ(first_mismatch(trial, operands), "");
    }
  }
}

void expect_all_match(const std::vector<Case>& cases) {
  std::vector<Trial> trials;
  for (const Case& test_case : cases) {
    std::ranges::move(blaming(test_case.name, [&] { return trials_of(test_case); }),
                      std::back_inserter(trials));
  }
  expect_all_match(trials);
}

TEST(EmulatedKernels, Pointwise) { expect_all_match(pointwise_cases()); }
TEST(EmulatedKernels, Folds) { expect_all_match(fold_cases()); }
TEST(EmulatedKernels, Windows) { expect_all_match(window_cases()); }
TEST(EmulatedKernels, Products) { expect_all_match(product_cases()); }
TEST(EmulatedKernels, Attention) { expect_all_match(attention_cases()); }
TEST(EmulatedKernels, Irregular) { expect_all_match(irregular_cases()); }
TEST(EmulatedKernels, Quantized) { expect_all_match(quantized_cases()); }
TEST(EmulatedKernels, Chains) { expect_all_match(chain_cases()); }

/// --gtest_random_seed chooses other graphs.
TEST(EmulatedKernels, RandomGraphs) {
  constexpr int kGraphs = 8;
  const int first = GTEST_FLAG_GET(random_seed) * kGraphs;
  std::vector<Trial> trials;
  for (int seed = first; seed < first + kGraphs; ++seed) {
    const ir::Graph graph =
        fuse::testing::random_graph(seed, {.dynamic_sizes = seed % 3 == 0, .control_flow = false});
    const Case test_case = {
        .name = kiln::format("random graph {}", seed),
        .sizes = fuse::testing::random_sizes(graph, seed),
        .policy = {.float32_storage = seed % 2 == 0 ? DataType::Float16 : DataType::Float32}};
    const std::vector<Tensor> inputs = fuse::testing::random_inputs(graph, test_case.sizes, seed);
    std::ranges::move(trials_of(test_case, graph, inputs), std::back_inserter(trials));
  }
  expect_all_match(trials);
}

}  // namespace
}  // namespace kiln::cuda::test
