#include "fuse/chain.h"

#include <gtest/gtest.h>

#include "fuse/checked_schedule.h"
#include "support/format.h"

namespace kiln::fuse::testing {
namespace {

constexpr std::string_view kThreeProducts = R"(
  input %x: float32[n,4]
  %u = weights [4,6]
  %v = weights [6,5]
  %w = weights [5,4]
  %a = matmul(%x, %u)
  %t = tanh(%a)
  %b = matmul(%t, %v)
  %c = matmul(%b, %w)
  %y = add(%c, %x)
  output %y)";

std::vector<std::size_t> chained_steps(std::string_view text) {
  std::vector<std::size_t> steps;
  for (const Chain& chain : find_chains(schedule(graph_of(text), {}), 2)) steps.push_back(chain.step);
  return steps;
}

TEST(Chains, AreEachPairWhoseFirstStoresOneTensor) {
  using Steps = std::vector<std::size_t>;
  EXPECT_EQ(chained_steps(kThreeProducts), (Steps{0, 1}));
  EXPECT_EQ(chained_steps(kiln::format("{}\noutput %t", kThreeProducts)), (Steps{0, 1}));
  EXPECT_EQ(chained_steps(kiln::format("{}\noutput %a", kThreeProducts)), Steps{1});
}

TEST(Chains, WithAWindowNeedAHandoverThatNothingElseReads) {
  const std::string text = R"(
    input %x: float32[1,8,4]
    %w = weights [4,6]
    %p = matmul(%x, %w)
    %y = pool(%p) kind=max size=[2] stride=[2] dilation=[1] pad_before=[0] output=[4]
    output %y)";
  EXPECT_EQ(chained_steps(text).size(), 1);
  EXPECT_EQ(chained_steps(text + "\noutput %p").size(), 0);
}

TEST(Chains, WithAnAttentionLetItsBiasGoFirst) {
  const std::string text = R"(
    input %x: float32[1,4,4,6]
    input %mask: float32[1,4,4,4]
    %w = weights [6,4]
    %p = matmul(%x, %w)
    %bias = neg(%mask)
    %y = attention(%p, %p, %p, %bias)
    output %y)";
  EXPECT_EQ(chained_steps(text), std::vector<std::size_t>{1});
  EXPECT_EQ(chained_steps(text + "\noutput %p").size(), 0);
}

TEST(Chains, AreNotPartedByTheBiasOfALaterAttention) {
  const std::vector<std::size_t> steps = chained_steps(R"(
    input %x: float32[1,4,4,6]
    input %mask: float32[1,4,4,4]
    %v = weights [6,5]
    %w = weights [5,4]
    %a = matmul(%x, %v)
    %p = matmul(%a, %w)
    %bias = neg(%mask)
    %y = attention(%p, %p, %p, %bias)
    output %y)");
  EXPECT_EQ(steps, std::vector<std::size_t>{0});
}

TEST(Chains, EndBeforeALinkThatWouldReadTheirOwnStore) {
  const Schedule steps = schedule(graph_of(R"(
    input %x: float32[n,4]
    %u = weights [4,6]
    %v = weights [6,5]
    %w = weights [5,6]
    %a = matmul(%x, %u)
    %b = matmul(%a, %v)
    %c = matmul(%b, %w)
    %y = add(%c, %a)
    output %y)"),
                                  {});
  const std::vector<Chain> chains = find_chains(steps, 3);
  EXPECT_EQ(chains.size(), 2);
  for (const Chain& chain : chains) EXPECT_EQ(chain.layer.problem.links.size(), 2);
}

TEST(Chains, WithANormKeepAHandoverThatOthersRead) {
  const std::string text = R"(
    input %x: float32[n,4]
    %w = weights [4,6]
    %p = matmul(%x, %w)
    %y = norm(%p) axes=[1] epsilon=1e-5
    output %y)";
  const auto role_of_handover = [](const std::string& graph) {
    const Problem chain = find_chains(schedule(graph_of(graph), {}), 2).at(0).layer.problem;
    return chain.operands[chain.links.back().prologue.instructions.back().access.operand].role;
  };
  EXPECT_EQ(role_of_handover(text), Operand::Role::Internal);
  EXPECT_EQ(role_of_handover(text + "\noutput %p"), Operand::Role::Output);
}

TEST(Chains, ThatOverlapGiveWayToThoseThatSaveMore) {
  const auto links_of_first_step = [](std::string_view text) {
    Schedule steps = schedule(graph_of(text), {});
    apply_chains(steps, find_chains(steps, 2), {{"n", 3}});
    EXPECT_EQ(steps.steps.size(), 2);
    return problem_at(steps, 0).links.size();
  };
  EXPECT_EQ(links_of_first_step(kThreeProducts), 2);
  EXPECT_EQ(links_of_first_step(kiln::format("{}\noutput %t", kThreeProducts)), 0);
}

TEST(Chains, ThatBeginTogetherGiveWayToTheLongest) {
  Schedule steps = schedule(graph_of(kThreeProducts), {});
  EXPECT_TRUE(find_chains(steps, 1).empty());
  EXPECT_EQ(find_chains(steps, 3).size(), 3);
  apply_chains(steps, find_chains(steps, 3), {});
  ASSERT_EQ(steps.steps.size(), 1);
  const Problem& chain = problem_at(steps, 0);
  ASSERT_EQ(chain.links.size(), 3);
  for (const int link : {0, 1}) {
    const int handover = handover_of(chain.links[link]).operand;
    EXPECT_EQ(chain.operands[handover].role, Operand::Role::Internal);
    EXPECT_EQ(chain.links[link + 1].inputs.front().operand, handover);
  }
}

TEST(Chains, ShareOneTableOfOperands) {
  const Schedule steps = schedule(graph_of(kThreeProducts), {});
  const Layer chain = find_chains(steps, 2).back().layer;
  const Problem& second = chain.problem.links.back();
  const int handover = second.inputs.front().operand;
  EXPECT_EQ(chain.problem.operands[handover].role, Operand::Role::Internal);
  EXPECT_EQ(chain.problem.links.front().epilogue.stores.front().access.operand, handover);
  EXPECT_EQ(chain.buffers[second.epilogue.stores.front().access.operand], steps.outputs.front());
}

TEST(Chains, DifferInTheirTextIfALinkDoes) {
  const Problem chain = find_chains(schedule(graph_of(kThreeProducts), {}), 2).front().layer.problem;
  Problem other = chain;
  other.links.front().epilogue.instructions.back().fn = ir::ScalarFn::Sigmoid;
  EXPECT_NE(to_string(chain), to_string(other));
  EXPECT_TRUE(symbols_of(specialised(chain, {{"n", 3}})).empty());
}

}  // namespace
}  // namespace kiln::fuse::testing
