#include <gtest/gtest.h>

#include "fuse/checked_schedule.h"
#include "support/element.h"

namespace kiln::fuse::testing {
namespace {

// For each layer, a letter for each operand: h for 16-bit floats, f for float32 and i for the rest. Outputs
// are in capitals.
std::string operand_types(const Schedule& schedule) {
  std::string text;
  for (const Step& step : schedule.steps) {
    if (!text.empty()) text += ' ';
    for (const Operand& operand : std::get<Layer>(step).problem.operands) {
      const char* letters = operand.role == Operand::Role::Output ? "HFI" : "hfi";
      text += letters[is_short_float(operand.type) ? 0 : is_float(operand.type) ? 1 : 2];
    }
  }
  return text;
}

struct Case {
  const char* name;
  const char* outline;
  const char* types;
  const char* graph;
};

const Case kHalfCases[] = {
    {"Classifier", "conv pool reduce matmul", "fhfH hH hH hhF", R"(
      input %image: float32[n,3,4,4]
      %w = weights [8,3,3,3]
      %bias = weights [1,1,1,8]
      %classes = weights [8,5]
      %x = transpose(%image) permutation=[0,2,3,1]
      %a = conv(%x, %w) size=[3,3] stride=[1,1] dilation=[1,1] pad_before=[1,1] output=[4,4]
      %b = add(%a, %bias)
      %c = pool(%b) kind=max size=[2,2] stride=[2,2] dilation=[1,1] pad_before=[0,0] output=[2,2]
      %mean = reduce(%c) kind=mean axes=[1,2]
      %features = reshape(%mean) shape=[n,8]
      %y = matmul(%features, %classes)
      output %y)"},
    {"TransformerLayer", "norm map matmul attention matmul norm matmul matmul norm",
     "fH iF hhH hfH hhhH hfH hhH hhhH hF", R"(
      input %embedded: float32[n,s,16]
      input %keep: bool[n,1,1,s]
      %w_qkv = weights [16,48]
      %w_out = weights [16,16]
      %w_up = weights [16,32]
      %w_down = weights [32,16]
      %gamma = weights [1,1,16]
      %zero = constant float32[] {0}
      %lowest = constant float32[] {-3.4e38}
      %x = norm(%embedded) axes=[2] epsilon=0.1
      %qkv = matmul(%x, %w_qkv)
      %heads = reshape(%qkv) shape=[n,s,6,8]
      %q = slice(%heads) starts=[0,0,0,0] sizes=[n,s,2,8] steps=[1,1,1,1]
      %k = slice(%heads) starts=[0,0,2,0] sizes=[n,s,2,8] steps=[1,1,1,1]
      %v = slice(%heads) starts=[0,0,4,0] sizes=[n,s,2,8] steps=[1,1,1,1]
      %mask = select(%keep, %zero, %lowest)
      %expanded = broadcast(%mask) shape=[n,1,s,s]
      %attended = attention(%q, %k, %v, %expanded) scale=0.25
      %merged = reshape(%attended) shape=[n,s,16]
      %out = matmul(%merged, %w_out)
      %sum = add(%out, %x)
      %normal = norm(%sum) axes=[2] epsilon=0.1
      %h = mul(%normal, %gamma)
      %up = matmul(%h, %w_up)
      %active = gelu(%up)
      %down = matmul(%active, %w_down)
      %total = add(%down, %h)
      %y = norm(%total) axes=[2] epsilon=0.1
      output %y)"},
    {"OutputThatFeedsAMatrix", "map matmul matmul", "fH hhFH hhF", R"(
      input %x: float32[n,8]
      %w = weights [8,8]
      %a = matmul(%x, %w)
      %y = matmul(%a, %w)
      output %a
      output %y)"},
    {"MaskedScores", "map matmul softmax", "fH hhiF fF", R"(
      input %x: float32[n,8]
      input %keep: bool[n,1]
      %w = weights [8,8]
      %lowest = constant float32[] {-3.4e38}
      %scores = matmul(%x, %w)
      %masked = select(%keep, %scores, %lowest)
      %y = softmax(%masked) axis=1
      output %y)"},
    {"TheCallersMask", "map matmul softmax", "fH hhfF fF", R"(
      input %x: float32[n,8]
      input %mask: float32[n,8]
      %w = weights [8,8]
      %scores = matmul(%x, %w)
      %masked = add(%scores, %mask)
      %y = softmax(%masked) axis=1
      output %y)"},
    {"SquaresAreNotStored", "map matmul reduce map", "fH hhH hF hfF", R"(
      input %x: float32[n,8]
      %w = weights [8,8]
      %a = matmul(%x, %w)
      %square = mul(%a, %a)
      %sum = reduce(%square) kind=sum axes=[1]
      %length = sqrt(%sum)
      %y = div(%a, %length)
      output %y)"},
    {"AnglesFromPositions", "map matmul", "F ffF", R"(
      input %x: float32[n]
      %frequencies = weights [1,8]
      %positions = iota() size=n
      %real = cast(%positions) to=float32
      %column = reshape(%real) shape=[n,1]
      %angles = matmul(%column, %frequencies)
      %y = sin(%angles)
      output %y)"},
};

TEST(Precision, NarrowsOnlyWhatMeetsAProduct) {
  for (const Case& each : kHalfCases) {
    SCOPED_TRACE(each.name);
    const Schedule result = checked_schedule(graph_of(each.graph), kHalfPolicy, kHalfError);
    EXPECT_EQ(outline(result), each.outline);
    EXPECT_EQ(operand_types(result), each.types);
  }
}

TEST(Precision, KeepsTheOperandOfAFloat32LayerUnrounded) {
  Policy policy = kHalfPolicy;
  policy.float32_layers = {"kept"};
  for (const std::string reader :
       {"norm(%b) axes=[3] epsilon=0.1", "softmax(%b) axis=3",
        "pool(%b) kind=max size=[2,2] stride=[2,2] dilation=[1,1] pad_before=[0,0] output=[1,1]"}) {
    SCOPED_TRACE(reader);
    const ir::Graph graph = graph_of(R"(
      input %x: float32[4,8]
      %w = weights [8,8]
      %a = matmul(%x, %w)
      %b = reshape(%a) shape=[1,2,2,8]
      %y = )" + reader + " from kept\noutput %y");
    EXPECT_EQ(operand_types(schedule(graph, kHalfPolicy)), "fH hhH hF");
    const Schedule result = checked_schedule(graph, policy, kHalfError);
    EXPECT_EQ(operand_types(result), "fH hhF fF");
    EXPECT_EQ(std::get<Layer>(result.steps[1]).float32_reason,
              "a layer that is kept in float32 reads its result");
  }
}

TEST(Precision, WidensShortFloatsBetweenInputsAndOutputs) {
  const ir::Graph graph = graph_of(R"(
    input %x: float16[n,2]
    %w = constant float16[2,2] {1, 2, 3, 4}
    %a = matmul(%x, %w)
    %y = matmul(%a, %w)
    output %y)");
  EXPECT_EQ(operand_types(checked_schedule(graph, {.widen_short_floats = true}, kHalfError)), "hF ffF ffH");
  EXPECT_EQ(operand_types(checked_schedule(graph, {}, kHalfError)), "hhH hhH");
}

TEST(Precision, KeepsTheRoundingOfACast) {
  const ir::Graph graph = graph_of(R"(
    input %x: float32[16]
    %a = tanh(%x)
    %rounded = cast(%a) to=bfloat16
    %y = cast(%rounded) to=float32
    output %y)");
  EXPECT_EQ(outline(checked_schedule(graph, {.widen_short_floats = true}, 0)), "map");
}

TEST(Precision, AllowsTf32OnlyWhereItApplies) {
  const ir::Graph graph = graph_of(R"(
    input %x: float32[4,4]
    %a = softmax(%x) axis=1
    %y = matmul(%a, %a)
    output %y)");
  const Schedule single = schedule(graph, {.allow_tf32 = true});
  EXPECT_FALSE(problem_at(single, 0).allow_tf32);
  EXPECT_TRUE(problem_at(single, 1).allow_tf32);
  EXPECT_FALSE(
      problem_at(schedule(graph, {.float32_storage = DataType::BFloat16, .allow_tf32 = true}), 1).allow_tf32);
}

}  // namespace
}  // namespace kiln::fuse::testing
