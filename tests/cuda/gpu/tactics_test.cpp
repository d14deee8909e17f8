// Forces every tactic in turn on the GPU, with poisoned outputs, against the reference evaluator.

#include <gtest/gtest.h>

#include <algorithm>

#include "cuda/runtime/planned_kernel.h"
#include "cuda/tensor_core_cases.h"
#include "support/error.h"

namespace kiln::cuda::test {
namespace {

struct Attempt {
  const Trial* trial;
  tune::Tactic tactic;
  Plan plan;
};

class Tactics : public testing::Test {
 protected:
  void SetUp() override {
    try {
      gpu_ = std::make_shared<Gpu>(system_driver());
    } catch (const Error& error) {
      GTEST_SKIP() << error.what();
    }
  }

  void check(const std::vector<Case>& cases) {
    std::vector<Trial> trials;
    for (const Case& test_case : cases) std::ranges::move(trials_of(test_case), std::back_inserter(trials));
    std::vector<Attempt> attempts;
    for (const Trial& trial : trials) add_attempts(trial, attempts);
    std::vector<std::string> sources;
    for (const Attempt& attempt : attempts) {
      for (const Stage& stage : attempt.plan.stages) sources.push_back(stage.source);
    }
    CodeStore code(gpu_);
    code.precompile(sources, {});
    for (const Attempt& attempt : attempts) {
      SCOPED_TRACE(kiln::format("{} with {}", attempt.trial->name, attempt.tactic));
      ASSERT_NO_THROW(run(attempt, code));
    }
    RecordProperty("attempts", static_cast<int>(attempts.size()));
  }

 private:
  void add_attempts(const Trial& trial, std::vector<Attempt>& attempts) const {
    const auto add = [&](const std::vector<tune::Tactic>& tactics, const DeviceInfo& device) {
      for (const tune::Tactic& tactic : tactics) {
        std::optional<Plan> plan = make_plan(trial.problem, tactic, device);
        if (plan) attempts.push_back({&trial, tactic, *std::move(plan)});
      }
    };
    std::vector<tune::Tactic> tactics = trial.tactics;
    for (const tune::Tactic& tactic : shortlist(trial.problem, trial.sizes, gpu_->info())) {
      if (std::ranges::count(tactics, tactic) == 0) tactics.push_back(tactic);
    }
    add(tactics, gpu_->info());
    // On a GPU this small, persistent blocks have many tiles each.
    DeviceInfo tiny = gpu_->info();
    tiny.sm_count = 1;
    add(tensor_core_tactics(), tiny);
    add(product_chain_tactics(), tiny);
    tiny.sm_count = 2;
    add(sparse_tactics(), tiny);
    add(packed_tactics(), tiny);
    add(attention_chain_tactics(), tiny);
    add(normalised_product_tactics(), gpu_->info());
    tiny.sm_count = 9;
    add(split_packed_tactics(), tiny);
    add(normalised_product_tactics(), tiny);
  }

  void run(const Attempt& attempt, CodeStore& code) const {
    const Trial& trial = *attempt.trial;
    ConstantStore constants(gpu_);
    const auto kernel = instantiate_plan(gpu_, code, constants, trial.problem, attempt.plan, trial.operands);
    const auto launch = kernel->bind(trial.sizes);
    if (launch == nullptr) {
      EXPECT_NE(attempt.tactic, plain_tactic());
      return;
    }
    std::vector<DeviceMemory> memory;
    std::vector<void*> addresses;
    for (const Tensor& operand : trial.operands)
      addresses.push_back(memory.emplace_back(gpu_->upload(operand.bytes())).data());
    const DeviceMemory scratch = gpu_->upload(std::vector(launch->scratch_bytes(), std::byte{0xff}));
    // Twice, so that the second overlaps the first as it would in an engine.
    for (int repeat = 0; repeat < 2; ++repeat) launch->run({addresses, scratch.data()}, {});

    std::vector<Tensor> results;
    for (std::size_t i = 0; i < memory.size(); ++i) {
      Tensor& result = results.emplace_back(trial.operands[i].type(), trial.operands[i].shape());
      gpu_->copy(result.mutable_data(), addresses[i], result.byte_size(), {});
    }
    std::vector<std::byte> scratch_after(scratch.size);
    gpu_->copy(scratch_after.data(), scratch.data(), scratch.size, {});
    gpu_->synchronize({});
    if (launch->keeps_scratch_blank()) {
      EXPECT_EQ(std::ranges::count(scratch_after, std::byte{0xff}), std::ssize(scratch_after));
    }
    EXPECT_EQ(first_mismatch(trial, results, noise_of_family(trial.problem, attempt.tactic.name)), "");
  }

  std::shared_ptr<Gpu> gpu_;
};

TEST_F(Tactics, Pointwise) { check(pointwise_cases()); }
TEST_F(Tactics, Folds) { check(fold_cases()); }
TEST_F(Tactics, Windows) { check(window_cases()); }
TEST_F(Tactics, Products) { check(product_cases()); }
TEST_F(Tactics, Attention) { check(attention_cases()); }
TEST_F(Tactics, Irregular) { check(irregular_cases()); }
TEST_F(Tactics, Chains) { check(chain_cases()); }
TEST_F(Tactics, TensorCoreMatMuls) { check(tensor_core_matmul_cases()); }
TEST_F(Tactics, TensorCoreConvs) { check(tensor_core_conv_cases()); }
TEST_F(Tactics, TensorCoreTransposedConvs) { check(tensor_core_conv_transpose_cases()); }
TEST_F(Tactics, NormalisedProducts) { check(normalised_product_cases()); }
TEST_F(Tactics, ProductChains) { check(product_chain_cases()); }
TEST_F(Tactics, AttentionChains) { check(attention_chain_cases()); }
TEST_F(Tactics, Quantized) { check(quantized_cases()); }
TEST_F(Tactics, ByteProducts) { check(byte_product_cases()); }
TEST_F(Tactics, PackedProducts) { check(packed_product_cases()); }
TEST_F(Tactics, SparseProducts) { check(sparse_product_cases()); }
TEST_F(Tactics, Stems) { check(stem_cases()); }
TEST_F(Tactics, FlashAttention) { check(flash_attention_cases()); }

}  // namespace
}  // namespace kiln::cuda::test
