// Faults are put into the kernels of a pretend GPU, and verification must find them.

#include <gmock/gmock.h>

#include "engine/engine_impl.h"
#include "engine/graphs.h"
#include "engine/pretend_gpu.h"
#include "ir/text.h"
#include "kiln/inspect.h"

namespace kiln::inspect {
namespace {

using ::testing::HasSubstr;

constexpr const char* kThreeProducts = R"(
  input %x: float32[2,2]
  %w = constant float32[2,2] {1, -2, 3, 0.5}
  %a = matmul(%x, %w) from first
  %b = matmul(%a, %w) from second
  %y = matmul(%b, %w) from third
  output %y
)";

class Drift : public ::testing::Test {
 protected:
  Engine compiled(std::string_view text, Precision precision = {}) {
    return engine::compile(ir::parse_graph(text), {}, gpu_,
                           {.precision = precision, .logger = {Severity::Error}});
  }

  /// Scales an element of the float32 result of one in every `period` launches.
  void break_launch(std::size_t launch, std::size_t period, float factor, std::size_t element = 0) {
    gpu_->ran.clear();
    gpu_->after_launch = [=, this](std::span<void* const> operands) {
      if ((gpu_->ran.size() - 1) % period == launch) static_cast<float*>(operands.back())[element] *= factor;
    };
  }

  static std::string culprit(const Verification& result) {
    return result.first_drift ? result.layers[*result.first_drift].name : "";
  }

  std::shared_ptr<engine::PretendGpu> gpu_ = std::make_shared<engine::PretendGpu>();
};

TEST_F(Drift, BeginsAtTheWrongKernelAndNotAtThoseAfterIt) {
  const Engine engine = compiled(kThreeProducts);
  EXPECT_TRUE(verify(engine).passed);
  for (const float factor : {1.1F, NAN}) {
    break_launch(1, 3, factor);
    const Verification result = verify(engine);
    EXPECT_FALSE(result.passed);
    EXPECT_EQ(culprit(result), "second");
    EXPECT_THAT(result.explanation, HasSubstr("'second': on the same inputs, its kernel differs"));
    EXPECT_LT(result.layers[0].drift, 1e-6);
    EXPECT_GT(result.layers[2].drift, result.tolerance);
    EXPECT_FALSE(result.layers[2].has_wrong_kernel());
  }
}

TEST_F(Drift, WithinAGivenTolerancePassesButShowsTheKernel) {
  const Engine engine = compiled(kThreeProducts);
  break_launch(0, 3, 1.01F);
  const Verification result = verify(engine, {.tolerance = 0.5});
  EXPECT_TRUE(result.passed);
  EXPECT_EQ(result.first_drift, std::nullopt);
  EXPECT_TRUE(result.layers[0].has_wrong_kernel());
}

TEST_F(Drift, IsOfTheWriterOfTheWrongPartOfABuffer) {
  const Engine engine = compiled(R"(
    input %x: float32[2,2]
    %w = constant float32[2,2] {1, -2, 3, 0.5}
    %v = constant float32[2,2] {2, 1, -1, 4}
    %a = matmul(%x, %w) from upper
    %b = matmul(%x, %v) from lower
    %y = concat(%a, %b) axis=0
    output %y)");
  break_launch(1, 2, 2, 4);
  const Verification result = verify(engine);
  EXPECT_EQ(culprit(result), "lower");
  EXPECT_LT(result.layers[0].drift, 1e-6);
}

TEST_F(Drift, IsFoundWithinALoop) {
  const Engine engine = compiled(R"(
    input %x: float32[2,2]
    %trips = constant int64[] {1}
    %yes = constant bool[] {1}
    %y = loop(%trips, %yes, %x) state_count=1 results=[float32[2,2]] {
      input %trip: int64[]
      input %x: float32[2,2]
      %yes = constant bool[] {1}
      %next = matmul(%x, %x) from square
      output %yes
      output %next
    }
    output %y)");
  const std::vector<LayerInfo> layers = engine.layers();
  ASSERT_EQ(layers.at(1).name, "square");
  break_launch(0, layers.size() - 1, 2);
  EXPECT_EQ(culprit(verify(engine)), "square");
}

TEST_F(Drift, OfReplaysAloneFailsWithoutBlamingALayer) {
  const Engine engine = compiled(kThreeProducts);
  gpu_->after_launch = [&](std::span<void* const> operands) {
    if (gpu_->replayed > 0) *static_cast<float*>(operands.back()) += 1;
  };
  const Verification result = verify(engine);
  EXPECT_FALSE(result.passed);
  EXPECT_EQ(culprit(result), "");
  EXPECT_THAT(result.explanation, HasSubstr("no layer drifts when they run one at a time"));
}

TEST_F(Drift, NamesAnOverflowOfFloat16) {
  const Verification result = verify(compiled(engine::kOverflowing, Precision::Float16));
  EXPECT_THAT(result.explanation, HasSubstr("the first layer that drifts is 'large': it overflows float16"));
  EXPECT_FALSE(result.layers[result.first_drift.value()].has_wrong_kernel());
}

TEST_F(Drift, ThatDiesOutIsNotBlamed) {
  const std::string text = R"(
    input %x: float32[2,2]
    %w = constant float32[2,2] {1, -2, 3, 0.5}
    %zero = constant float32[] {0}
    %a = matmul(%x, %w) from ignored
    %b = matmul(%a, %w) from masked
    %c = mul(%b, %zero)
    %d = add(%c, %x)
    %y = matmul(%d, %w) from last
    output %y)";
  const Engine engine = compiled(text);
  gpu_->after_launch = [&](std::span<void* const> operands) {
    if (gpu_->ran.size() % 3 != 2) *static_cast<float*>(operands.back()) *= 2;
  };
  gpu_->ran.clear();
  const Verification result = verify(engine);
  EXPECT_GT(result.layers[0].drift, result.tolerance);
  EXPECT_EQ(culprit(result), "last");
}

TEST_F(Drift, OfASumThatCancelsIsNoFaultOfItsKernel) {
  const Engine engine = compiled("input %x: float32[3]\n%y = reduce(%x) kind=sum axes=[0]\noutput %y");
  const auto verify_with = [&](float first) {
    break_launch(0, 1, 1.5F);
    return verify(engine,
                  {{{"x", Tensor::copy_of(DataType::Float32, {3}, std::vector{first, -1.0F, 1e-7F})}}});
  };
  const Verification cancelling = verify_with(1);
  EXPECT_FALSE(cancelling.layers[0].has_wrong_kernel());
  EXPECT_TRUE(cancelling.layers[0].is_ill_conditioned);
  EXPECT_THAT(cancelling.explanation, HasSubstr("as where a sum cancels"));
  EXPECT_TRUE(verify_with(2).layers[0].has_wrong_kernel());
  EXPECT_FALSE(verify_with(2).layers[0].is_ill_conditioned);
}

constexpr const char* kDifference =
    "input %a: float32[64]\ninput %b: float32[64]\n%y = sub(%a, %b)\noutput %y";

TEST_F(Drift, IsSeenBetweenMadeUpInputsOfOneShape) {
  const Engine engine = compiled(kDifference);
  break_launch(0, 1, -1);
  EXPECT_FALSE(verify(engine).passed);
}

TEST_F(Drift, OfTwoOperandsThatCancelIsNoFaultOfItsKernel) {
  const Engine engine = compiled(kDifference);
  const auto filled = [](float value) {
    return Tensor::copy_of(DataType::Float32, {64}, std::vector(64, value));
  };
  break_launch(0, 1, 1.5F);
  EXPECT_FALSE(verify(engine, {{{"a", filled(1)}, {"b", filled(1.00001F)}}}).layers[0].has_wrong_kernel());
}

TEST_F(Drift, IsAllowedByTheLeastPreciseType) {
  EXPECT_EQ(verify(compiled(kThreeProducts)).tolerance, 1e-4);
  const Verification half = verify(compiled(kThreeProducts, Precision::Float16));
  EXPECT_TRUE(half.passed);
  EXPECT_EQ(half.tolerance, 2e-2);
  EXPECT_EQ(verify(compiled("input %x: int32[2]\n%y = neg(%x)\noutput %y")).tolerance, 0);
  EXPECT_THAT(verify(compiled(kThreeProducts, Precision::Float16), {.tolerance = 1e-6}).explanation,
              HasSubstr("with no kernel at fault"));
}

}  // namespace
}  // namespace kiln::inspect
