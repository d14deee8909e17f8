#include "inspect/workload.h"

#include <gtest/gtest.h>

#include "fuse/chain.h"
#include "inspect/layout.h"
#include "ir/text.h"

namespace kiln::inspect {
namespace {

const Bindings kSizes = {{"n", 10}};

fuse::Problem last_problem(const std::string& text, const fuse::Policy& policy = {}) {
  return std::get<fuse::Layer>(fuse::schedule(ir::parse_graph(text + "\noutput %y"), policy).steps.back())
      .problem;
}

void expect_work(const fuse::Problem& problem, double multiplications, double floats) {
  EXPECT_EQ(operations_of(problem, kSizes), 2 * multiplications);
  EXPECT_EQ(bytes_of(problem, kSizes), 4 * floats);
}

TEST(Workload, OfAProductCountsItsBiasOnce) {
  const fuse::Problem problem = last_problem(R"(
    input %x: float32[n,4]
    input %w: float32[4,6]
    input %b: float32[1,6]
    %p = matmul(%x, %w)
    %y = add(%p, %b))");
  expect_work(problem, 10 * 4 * 6, 40 + 24 + 6 + 60);
  EXPECT_EQ(layout_of(problem), "row major");
  EXPECT_EQ(access_to(problem, 0), "dense");
  EXPECT_EQ(access_to(problem, 2), "broadcast");
}

TEST(Workload, OfConvolutionsFollowsGroupsAndStrides) {
  const std::string operands = "input %x: float32[1,n,8]\ninput %w: float32[6,3,4]\n";
  expect_work(
      last_problem(operands +
                   "%y = conv(%x, %w) size=[3] stride=[1] dilation=[1] pad_before=[1] output=[n] groups=2"),
      10 * 6 * 3 * 4, 80 + 72 + 60);
  // Two windows of three read six of the ten pixels.
  expect_work(
      last_problem(operands +
                   "%y = conv(%x, %w) size=[3] stride=[5] dilation=[1] pad_before=[0] output=[2] groups=2"),
      2 * 6 * 3 * 4, 48 + 72 + 12);
  expect_work(
      last_problem(operands + "%y = conv_transpose(%x, %w) size=[3] stride=[2] dilation=[1] pad_before=[0] "
                              "output=[2*n+1] groups=2"),
      10 * 6 * 3 * 4, 80 + 72 + 21 * 6);
}

TEST(Workload, OfCausalAttentionLeavesOutTheHiddenKeys) {
  const std::string text = R"(
    input %q: float32[1,n,4,8]
    input %k: float32[1,n,2,8]
    input %v: float32[1,n,2,16]
    %y = attention(%q, %k, %v))";
  expect_work(last_problem(text), 4 * 100 * (8 + 16), 320 + 160 + 320 + 640);
  EXPECT_EQ(operations_of(last_problem(text + " causal=true"), kSizes), 2 * 4 * 55 * (8 + 16));
}

TEST(Workload, OfAGatherCountsOnlyTheRowsThatItTakes) {
  const fuse::Problem problem = last_problem(R"(
    input %table: float32[1000,8]
    input %i: int32[n,1]
    %y = gather(%table, %i) axis_of=[-1,1] shape=[n,8])");
  expect_work(problem, 0, 80 + 10 + 80);
  EXPECT_EQ(arithmetic_of(problem), std::nullopt);
  EXPECT_EQ(access_to(problem, 1), "gathered");
}

TEST(Workload, OfAChainLeavesOutWhatItsLinksHandOver) {
  const ir::Graph graph = ir::parse_graph(R"(
    input %x: float32[n,4]
    input %u: float32[4,6]
    input %v: float32[6,5]
    %a = matmul(%x, %u)
    %y = matmul(%a, %v)
    output %y)");
  expect_work(fuse::find_chains(fuse::schedule(graph, {}), 2).at(0).layer.problem, 240 + 300,
              40 + 24 + 30 + 50);
}

TEST(Workload, HasTheArithmeticOfTheStoredOperands) {
  const std::string text = "input %x: float32[n,4]\ninput %w: float32[4,6]\n%y = matmul(%x, %w)";
  const auto name_under = [&](const fuse::Policy& policy) {
    return to_string(arithmetic_of(last_problem(text, policy)).value());
  };
  EXPECT_EQ(name_under({}), "float32");
  EXPECT_EQ(name_under({.allow_tf32 = true}), "tf32");
  EXPECT_EQ(name_under({.float32_storage = DataType::Float16, .allow_tf32 = true}), "float16");
}

TEST(Layout, ShowsWhatIsReadInPlace) {
  const fuse::Problem stem = last_problem(R"(
    input %image: float32[1,3,n]
    input %w: float32[6,1,3]
    %x = transpose(%image) permutation=[0,2,1]
    %y = conv(%x, %w) size=[1] stride=[1] dilation=[1] pad_before=[0] output=[n])",
                                          {.in_place_conv_channels = 4});
  EXPECT_EQ(layout_of(stem), "planar to channels last");
  EXPECT_EQ(access_to(stem, 0), "strided");
  const fuse::Problem slice =
      last_problem("input %x: float32[9]\n%y = slice(%x) starts=[2] sizes=[4] steps=[1]");
  EXPECT_EQ(access_to(slice, 0), "partial");
}

}  // namespace
}  // namespace kiln::inspect
