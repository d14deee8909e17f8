// What the engine does only on GPUs: specialised kernels, stored code, recordings and capture.

#include "engine/bound_segment.h"
#include "engine/engine_file.h"
#include "engine/engine_impl.h"
#include "engine/graphs.h"
#include "engine/helpers.h"
#include "engine/pretend_gpu.h"

namespace kiln::engine {
namespace {

using testing::Contains;
using testing::Each;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;

class GpuLogic : public testing::Test {
 protected:
  Engine build() { return build_text(kPerceptron, {{"batch", 4}}, gpu, &warnings); }

  /// Loads on a new device of this kind.
  Engine reload(const Engine& engine, const std::string& device, bool has_library = false) {
    gpu = std::make_shared<PretendGpu>();
    gpu->device = device;
    gpu->has_library = has_library;
    const Logger logger{
        .sink = [this](Severity, std::string_view message) { warnings.emplace_back(message); }};
    return restore(read_engine(engine.serialize()), gpu, logger);
  }

  /// Checks a run on host tensors, and gives the kernels that made it.
  std::vector<std::string> run(Context& context, std::int64_t batch) {
    gpu->ran.clear();
    const TensorMap inputs = {{"x", ramp({batch, 4})}};
    expect_near(context.run(inputs), reference(kPerceptron, inputs));
    return gpu->ran;
  }

  /// Checks a run on the caller's memory.
  static void enqueue(Context& context, const Tensor& x, Tensor& y) {
    std::ranges::fill(y.mutable_values<float>(), 0);
    context.set_input("x", x.type(), x.shape(), x.data());
    context.set_output("y", y.mutable_data(), y.byte_size());
    context.enqueue();
    expect_near({{"y", y}}, reference(kPerceptron, {{"x", x}}));
  }

  std::pair<int, int> recorded_and_replayed() const { return {gpu->recorded, gpu->replayed}; }

  std::shared_ptr<PretendGpu> gpu = std::make_shared<PretendGpu>();
  std::vector<std::string> warnings;
  const Tensor input = ramp({4, 4});
  Tensor output{DataType::Float32, {4, 4}};
};

TEST_F(GpuLogic, UsesTheSpecialisedThenTheGeneralThenThePlainKernel) {
  Context context = build().create_context();
  EXPECT_THAT(run(context, 4), ElementsAre("even!", "even!"));
  EXPECT_THAT(run(context, 6), ElementsAre("even", "even"));
  EXPECT_THAT(run(context, 5), ElementsAre("plain", "plain"));
  EXPECT_THAT(run(context, 0), IsEmpty());
}

TEST_F(GpuLogic, FindsAGeneralTacticWhenTheWinnerNeedsConstantSizes) {
  gpu->tactics = {{"any", {}}, {"exact", {}}};
  Context context = build().create_context();
  EXPECT_THAT(run(context, 4), ElementsAre("exact!", "exact!"));
  EXPECT_THAT(run(context, 5), ElementsAre("any", "any"));
}

TEST_F(GpuLogic, ReplacesAnUntimedTacticThatFails) {
  gpu->tactics = {{"uncompilable", {}}};
  const Engine engine = build();
  Context context = engine.create_context();
  EXPECT_THAT(run(context, 4), ElementsAre("plain!", "plain!"));
  EXPECT_EQ(engine.layers().front().tactic, "plain");
  EXPECT_THAT(warnings, Contains(HasSubstr("the compiler refused it")));
}

TEST_F(GpuLogic, TimesAndCompilesNothingWhereItWasBuilt) {
  Context context = reload(build(), "pretend:1").create_context();
  EXPECT_THAT(run(context, 4), Each("even!"));
  run(context, 6);
  run(context, 5);
  EXPECT_EQ(gpu->timed + gpu->compiled, 0);
  EXPECT_THAT(warnings, IsEmpty());
}

TEST_F(GpuLogic, KeepsItsOwnKernelsBehindAVendors) {
  gpu->has_library = true;
  const Engine built = build();
  Context context = built.create_context();
  EXPECT_THAT(run(context, 4), ElementsAre("library!", "library!"));
  EXPECT_THAT(run(context, 8), ElementsAre("library", "library"));
  EXPECT_THAT(run(context, 6), ElementsAre("even", "even"));

  const Engine without = reload(built, "pretend:1");
  context = without.create_context();
  EXPECT_THAT(run(context, 4), ElementsAre("even!", "even!"));
  EXPECT_THAT(run(context, 8), ElementsAre("even", "even"));
  EXPECT_EQ(gpu->timed + gpu->compiled, 0);
  EXPECT_EQ(reload(without, "pretend:1", true).layers().front().tactic, "library");
  EXPECT_EQ(gpu->timed + gpu->compiled, 0);
}

TEST_F(GpuLogic, ChoosesAnewOnAnotherDeviceAndThenServesBoth) {
  const Engine moved = reload(build(), "pretend:2");
  EXPECT_EQ(gpu->timed, 0);
  EXPECT_EQ(moved.layers().front().tactic, "any");
  EXPECT_THAT(warnings, ElementsAre(HasSubstr("another device")));
  EXPECT_EQ(reload(moved, "pretend:1").layers().front().tactic, "even");
  EXPECT_EQ(gpu->compiled, 0);
  reload(moved, "pretend:2");
  EXPECT_EQ(gpu->compiled, 0);
  EXPECT_EQ(warnings.size(), 1);
}

TEST_F(GpuLogic, RecordsAtTheSecondSightingOfShapesAndAddresses) {
  Context context = build().create_context();
  Tensor other(DataType::Float32, {4, 4});
  enqueue(context, input, output);
  enqueue(context, input, other);
  EXPECT_EQ(recorded_and_replayed(), std::pair(0, 0));
  for (int i = 0; i < 3; ++i) {
    enqueue(context, input, output);
    enqueue(context, input, other);
  }
  EXPECT_EQ(recorded_and_replayed(), std::pair(2, 6));

  Tensor fewer_rows(DataType::Float32, {2, 4}, output.data(), nullptr);
  enqueue(context, Tensor(DataType::Float32, {2, 4}, input.data(), nullptr), fewer_rows);
  context.set_graph_replay(false);
  enqueue(context, input, output);
  EXPECT_EQ(recorded_and_replayed(), std::pair(2, 6));
}

TEST_F(GpuLogic, LaunchesDirectlyWhenARecordingBreaksAndRecordsLater) {
  Context context = build().create_context();
  gpu->breaks_recordings = true;
  run(context, 4);
  EXPECT_THAT(run(context, 4), ElementsAre("even!", "even!"));
  EXPECT_EQ(recorded_and_replayed(), std::pair(1, 0));
  gpu->breaks_recordings = false;
  run(context, 4);
  EXPECT_EQ(recorded_and_replayed(), std::pair(2, 1));
}

TEST_F(GpuLogic, ForgetsTheLeastRecentRecording) {
  Context context = build().create_context();
  std::vector<Tensor> outputs;
  for (std::size_t i = 0; i <= BoundSegment::kMostRecordings; ++i) {
    outputs.emplace_back(DataType::Float32, Extents{4, 4});
    enqueue(context, input, outputs.back());
    enqueue(context, input, outputs.back());
  }
  const auto [recorded, replayed] = recorded_and_replayed();
  enqueue(context, input, outputs[1]);
  enqueue(context, input, outputs[0]);
  EXPECT_EQ(recorded_and_replayed(), std::pair(recorded, replayed + 1));
}

TEST_F(GpuLogic, ReplaysHostRunsAndNeverARecordingOfFreedMemory) {
  Context context = build().create_context();
  for (int i = 0; i < 3; ++i) run(context, 4);
  EXPECT_EQ(recorded_and_replayed(), std::pair(1, 2));
  run(context, 5000);
  for (int i = 0; i < 3; ++i) run(context, 4);
  EXPECT_EQ(recorded_and_replayed(), std::pair(2, 4));
}

TEST_F(GpuLogic, GivesACallersCapturePlainLaunchesAndKeepsItsMemory) {
  Context context = build().create_context();
  gpu->allocated.clear();
  gpu->is_captured = true;
  for (int i = 0; i < 3; ++i) enqueue(context, input, output);
  EXPECT_EQ(recorded_and_replayed(), std::pair(0, 0));
  expect_error(ErrorKind::InvalidArgument, "captured", [&] { context.time_layers(); });
  gpu->is_captured = false;
  run(context, 5000);
  EXPECT_FALSE(gpu->allocated.front().expired());
}

TEST_F(GpuLogic, RefusesToBeCapturedIfTheHostMustReadData) {
  Context context = build_text(kPositives, {}, gpu).create_context();
  gpu->is_captured = true;
  context.set_input("x", DataType::Float32, {16}, input.data());
  expect_error(ErrorKind::Unsupported, "cannot be captured", [&] { context.enqueue(); });
}

TEST_F(GpuLogic, DoesNotWaitWithinACountedLoop) {
  Context context = build_text(kCountedLoop, {}, gpu).create_context();
  const TensorMap inputs = {{"trips", integer(20)}, {"x", ramp({3})}};
  context.run(inputs);
  gpu->waited = 0;
  context.run(inputs);
  EXPECT_EQ(gpu->waited, 2) << "once for the trip count, and once for the outputs";
}

TEST_F(GpuLogic, ReplaysBetweenHostSteps) {
  const std::vector<std::pair<const char*, TensorMap>> cases = {
      {kPositives, {{"x", ramp({128})}}},
      {kBranch, {{"choice", flag(true)}, {"x", ramp({5})}}},
      {kCountedLoop, {{"trips", integer(7)}, {"x", ramp({3})}}},
      {kCollatz, {{"start", integer(27)}}},
  };
  for (const auto& [text, inputs] : cases) {
    SCOPED_TRACE(text);
    Context context = build_text(text, {}, gpu).create_context();
    gpu->replayed = 0;
    for (int i = 0; i < 4; ++i) expect_near(context.run(inputs), reference(text, inputs));
    EXPECT_GT(gpu->replayed, 0);
  }
}

}  // namespace
}  // namespace kiln::engine
