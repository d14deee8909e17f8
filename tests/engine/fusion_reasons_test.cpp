// What an engine says of the fusions that it has not made.

#include "cpu/backend.h"
#include "engine/engine_impl.h"
#include "engine/helpers.h"
#include "ir/text.h"
#include "passes/optimize.h"
#include "support/format.h"

namespace kiln::engine {
namespace {

using ::testing::HasSubstr;

const std::string kProduct = R"(
  input %x: float32[8,8]
  input %w: float32[8,8]
  %p = matmul(%x, %w) from product
)";

/// The layer of the node "it".
LayerInfo layer_of(const std::string& text, bool optimises = false) {
  ir::Graph graph = ir::parse_graph(text + "\noutput %y");
  if (optimises) passes::optimize(graph);
  for (const LayerInfo& layer :
       compile(graph, {}, cpu::open_backend(1), {.logger = {Severity::Error}, .optimization_level = 0})
           .layers()) {
    if (std::ranges::count(layer.source_nodes, "it") > 0) return layer;
  }
  ADD_FAILURE() << "no layer has the node";
  return {};
}

std::string unfused(const std::string& text) { return layer_of(text).unfused_reason; }
std::string unchained(const std::string& text) { return layer_of(text).unchained_reason; }

TEST(FusionReasons, SayWhyAMapHasALayerOfItsOwn) {
  EXPECT_EQ(unfused(kProduct + "%y = tanh(%p) from it"), "");
  EXPECT_THAT(unfused(kProduct + "%y = tanh(%x) from it"), HasSubstr("only inputs and constants"));
  EXPECT_THAT(unfused(kProduct + "%s = scan(%p) kind=sum axis=0\n%y = tanh(%s) from it"),
              HasSubstr("no epilogue"));
  EXPECT_THAT(
      unfused(kProduct + "%s = slice(%p) starts=[0,1] sizes=[8,4] steps=[1,1]\n%y = tanh(%s) from it"),
      HasSubstr("it slices"));
  EXPECT_THAT(
      unfused(kProduct + "input %count: int64[1]\nto_dims(%count) symbols=[m]\n%y = tanh(%p) from it"),
      HasSubstr("a data-dependent size"));

  std::string outputs = kProduct + "%v0 = tanh(%p)\n";
  for (int i = 1; i < 40; ++i) outputs += kiln::format("%v{} = tanh(%v{})\noutput %v{}\n", i, i - 1, i);
  EXPECT_THAT(layer_of(outputs + "%y = tanh(%v39) from it").unfused_reason, HasSubstr("size limit"));
}

TEST(FusionReasons, SayWhyAPartOfAConcatenationIsCopied) {
  const Engine engine = build_text(kProduct + "%y = concat(%p, %x) axis=0\noutput %y");
  ASSERT_EQ(engine.layers().size(), 2);
  EXPECT_EQ(engine.layers().front().unfused_reason, "");
  EXPECT_THAT(engine.layers().back().unfused_reason, HasSubstr("only inputs and constants"));
}

TEST(FusionReasons, SayWhyTwoProductsAreNoChain) {
  const std::string second = "%y = matmul(%p, %w) from it\n";
  EXPECT_EQ(unchained(kProduct + "%y = matmul(%x, %w) from it"), "");
  EXPECT_THAT(unchained(kProduct + second), HasSubstr("no kernel for the two"));
  EXPECT_THAT(unchained(kProduct + "%image = reshape(%p) shape=[1,8,8]\n%y = pool(%image) kind=max size=[2] "
                                   "stride=[2] dilation=[1] pad_before=[0] output=[4] from it\noutput %p"),
              HasSubstr("other readers"));
  EXPECT_THAT(unchained(kProduct + "%t = tanh(%p)\n" + second + "output %t"), HasSubstr("stores several"));
  EXPECT_THAT(unchained(kProduct + "%q = matmul(%w, %x)\n" + second + "output %q"), HasSubstr("run between"));
}

TEST(FusionReasons, SayWhyAnAttentionRunsInParts) {
  const auto reason = [](const std::string& scores, const std::string& more = "") {
    return layer_of(R"(
      input %q: float32[2,8,4]
      input %k: float32[2,4,8]
      input %v: float32[2,8,4]
      %s = matmul(%q, %k)
      %t = )" + scores + R"(
      %weights = softmax(%t) axis=2 from it
      %y = matmul(%weights, %v)
      )" + more,
                    true)
        .unfused_reason;
  };
  const std::string plain = "reshape(%s) shape=[2,8,8]";
  EXPECT_EQ(reason(plain), "");
  EXPECT_THAT(reason(plain, "output %weights"), HasSubstr("the result of its softmax has other readers"));
  EXPECT_THAT(reason("tanh(%s)"), HasSubstr("more than a product of floats with scales, biases and masks"));
}

TEST(FusionReasons, AreNotLentToANodeOfTheSameName) {
  const Engine engine = build_text(R"(
    input %x: float32[2,4,4]
    %s = matmul(%x, %x)
    %t = tanh(%s)
    %weights = softmax(%t) axis=2 from it
    %mixed = matmul(%weights, %x)
    %y = softmax(%mixed) axis=2 from it
    output %y)");
  ASSERT_EQ(engine.layers().size(), 4);
  EXPECT_THAT(engine.layers()[1].unfused_reason, HasSubstr("runs in parts"));
  EXPECT_EQ(engine.layers()[3].unfused_reason, "");
}

}  // namespace
}  // namespace kiln::engine
