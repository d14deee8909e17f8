#include "cpu/backend.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <limits>

#include "cpu/check.h"
#include "kiln/error.h"
#include "testing/tensors.h"

namespace kiln::cpu::test {
namespace {

using ::testing::HasSubstr;

const std::string kProduct =
    "input %a: float32[n,64]\n%b = constant float32[64,40] {0.5}\n%y = matmul(%a, %b)\noutput %y\n";

/// Each holds `value`.
std::vector<Tensor> operands_for(const fuse::Problem& problem, const Bindings& sizes, double value) {
  std::vector<Tensor> operands;
  for (const fuse::Operand& operand : problem.operands) {
    const std::int64_t size = operand.size.evaluate(sizes);
    operands.push_back(kiln::test::tensor_of(operand.type, {size}, std::vector<double>(size, value)));
  }
  return operands;
}

TEST(Backend, RefusesAWrongNumberOfThreads) {
  EXPECT_THAT([] { open_backend(-1); }, ::testing::ThrowsMessage<Error>(HasSubstr("-1 CPU threads")));
  EXPECT_THAT(open_backend(5)->description(), HasSubstr("5 threads"));
  EXPECT_NE(open_backend(1)->fingerprint(), open_backend(2)->fingerprint());
}

TEST(Backend, SaysThatShortFloatsRunInFp32) {
  std::string said;
  const Logger logger{.sink = [&](Severity, std::string_view message) { said += message; }};
  backends().front()->policy(Precision::Float32, true, logger);
  EXPECT_EQ(said, "");
  const fuse::Policy policy = backends().front()->policy(Precision::Float16, true, logger);
  EXPECT_THAT(said, HasSubstr("runs in fp32"));
  EXPECT_EQ(policy.float32_storage, DataType::Float32);
  EXPECT_TRUE(policy.widen_short_floats);
}

TEST(Backend, RefusesTacticsThatAreNotItsOwn) {
  tune::Backend& backend = *backends().front();
  const fuse::Problem problem = problem_of(kProduct);
  for (const tune::Tactic& tactic :
       std::vector<tune::Tactic>{{"wgmma"},
                                 {"pool"},
                                 {"gemm"},
                                 {"gemm", {{"rows", 0}, {"depth", 64}, {"by_columns", 0}}},
                                 {"gemm", {{"rows", 8}, {"depth", 64}, {"by_columns", 0}, {"stages", 2}}},
                                 {"winograd", {{"large", 1}, {"tiles", 8}, {"by_columns", 0}}}}) {
    EXPECT_FALSE(backend.supports(problem, tactic)) << to_string(tactic);
    EXPECT_THROW(backend.instantiate(problem, tactic, operands_for(problem, {{"n", 1}}, 0)), Error);
  }
}

TEST(Backend, KeepsOnlyThePackedWeightsAndServesAnySize) {
  tune::Backend& backend = *backends().back();
  const fuse::Problem problem = problem_of(kProduct);
  const auto kernel =
      backend.instantiate(problem, backend.plain_tactic(problem), operands_for(problem, {{"n", 1}}, 2));
  EXPECT_EQ(kernel->weight_bytes(), sizeof(float) * 64 * 40);
  for (const std::int64_t rows : {300, 0, 1}) {
    std::vector<Tensor> operands = operands_for(problem, {{"n", rows}}, 3);
    std::vector<void*> addresses;
    addresses.reserve(operands.size());
    for (Tensor& operand : operands) addresses.push_back(operand.mutable_data());
    const auto launch = kernel->bind({{"n", rows}});
    const DeviceMemory scratch = backend.allocate(launch->scratch_bytes());
    EXPECT_GT(backend.time(*launch, {addresses, scratch.data()}), 0);
    EXPECT_THAT(kiln::test::values_of(operands[problem.epilogue.stores[0].access.operand]),
                ::testing::Each(64 * 2 * 3));
  }
}

TEST(Backend, LeavesSubnormalNumbersWorkingForItsCaller) {
  const fuse::Problem problem = problem_of(kProduct);
  for (const auto& backend : backends()) {
    std::vector<Tensor> operands = operands_for(problem, {{"n", 1}}, 1);
    run_tactic(*backend, problem, backend->plain_tactic(problem), operands, {{"n", 1}});
    const volatile float smallest = std::numeric_limits<float>::min();
    EXPECT_GT(smallest / 4, 0);
  }
}

TEST(Backend, ComparesSpecialValues) {
  constexpr float kInfinity = std::numeric_limits<float>::infinity();
  constexpr float kNan = std::numeric_limits<float>::quiet_NaN();
  const auto compare = [](const std::vector<float>& actual, const std::vector<float>& expected) {
    const tune::Difference found =
        backends().front()->compare(DataType::Float32, actual.data(), expected.data(), std::ssize(actual));
    return std::pair(found.squared_error, found.squared_norm);
  };
  EXPECT_EQ(compare({1, kInfinity, kNan}, {3, kInfinity, kNan}), std::pair(4.0, 9.0));
  EXPECT_EQ(compare({kNan}, {1}).first, kInfinity);
  EXPECT_EQ(compare({1}, {kNan}).first, kInfinity);
}

}  // namespace
}  // namespace kiln::cpu::test
