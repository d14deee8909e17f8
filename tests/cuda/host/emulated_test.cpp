// The tactics of every case, run on the host from their real source against the reference.

#include <gtest/gtest.h>

#include <algorithm>
#include <iterator>

#include "cuda/host/cases.h"
#include "cuda/host/emulator.h"
#include "cuda/tensor_core/families.h"
#include "cuda/tensor_core_cases.h"
#include "fuse/random_graph.h"
#include "support/error.h"

namespace kiln::cuda::test {
namespace {

void expect_all_match(const std::vector<Trial>& trials,
                      DeviceInfo (*device_for)(const fuse::Problem&) = small_device) {
  std::vector<Plan> plans;
  for (const Trial& trial : trials) {
    for (const tune::Tactic& tactic : trial.tactics)
      plans.push_back(make_plan(trial.problem, tactic, device_for(trial.problem)).value());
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
      EXPECT_EQ(first_mismatch(trial, operands, noise_of_family(trial.problem, tactic.name)), "");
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

/// The newest GPU whose tensor cores need nothing of Hopper's.
DeviceInfo ada(const fuse::Problem& /*problem*/) {
  return {.capability = 89,
          .sm_count = 132,
          .shared_bytes_per_block = 99 << 10,
          .shared_bytes_per_sm = 100 << 10};
}

/// Runs the likeliest tactic of each family that serves a layer with the tensor cores.
void expect_tensor_cores_match(const std::vector<Case>& cases) {
  std::vector<Trial> trials;
  for (const Case& test_case : cases) {
    for (Trial& trial : trials_of(test_case)) {
      const std::vector<tune::Tactic> offered = shortlist(trial.problem, trial.sizes, ada(trial.problem));
      trial.tactics.clear();
      for (const Family& family : tensor_core_families()) {
        const auto likeliest = std::ranges::find(offered, family.name, &tune::Tactic::name);
        if (likeliest != offered.end()) trial.tactics.push_back(*likeliest);
      }
      if (!trial.tactics.empty()) trials.push_back(std::move(trial));
    }
  }
  ASSERT_FALSE(trials.empty());
  expect_all_match(trials, ada);
}

TEST(EmulatedKernels, Pointwise) { expect_all_match(pointwise_cases()); }
TEST(EmulatedKernels, Folds) { expect_all_match(fold_cases()); }
TEST(EmulatedKernels, Windows) { expect_all_match(window_cases()); }
TEST(EmulatedKernels, Products) { expect_all_match(product_cases()); }
TEST(EmulatedKernels, Attention) { expect_all_match(attention_cases()); }
TEST(EmulatedKernels, Irregular) { expect_all_match(irregular_cases()); }
TEST(EmulatedKernels, Quantized) { expect_all_match(quantized_cases()); }
TEST(EmulatedKernels, Chains) { expect_all_match(chain_cases()); }
TEST(EmulatedKernels, ByteProducts) { expect_tensor_cores_match(byte_product_cases()); }
TEST(EmulatedKernels, PackedProducts) { expect_tensor_cores_match(packed_product_cases()); }
TEST(EmulatedKernels, Stems) { expect_tensor_cores_match(stem_cases()); }
TEST(EmulatedKernels, FlashAttention) { expect_tensor_cores_match(flash_attention_cases()); }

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
