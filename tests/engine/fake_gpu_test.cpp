// Whole engines on the real CUDA back end, over a fake driver that describes invented GPUs. Kernels are
// compiled and launched, but compute nothing.

#include <algorithm>
#include <array>
#include <limits>
#include <numeric>
#include <optional>
#include <thread>

#include "cuda/backend.h"
#include "cuda/fake_driver.h"
#include "engine/engine_file.h"
#include "engine/engine_impl.h"
#include "engine/helpers.h"
#include "engine/target.h"
#include "ir/text.h"

namespace kiln::engine {
namespace {

using cuda::test::FakeDriver;
using testing::Each;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;
using testing::Not;
using testing::SizeIs;
using File = std::vector<std::byte>;

/// No NVRTC serves this driver, so with it any attempt to compile is an error.
constexpr int kDriverWithoutCompiler = 11080;

/// Two layers that compile quickly, with a constant each and a temporary between them.
constexpr const char* kCentred = R"(
  input %x: float32[rows,4]
  %scale = constant float32[1,4] {1, 2, 3, 4}
  %shift = constant float32[1,4] {4, 3, 2, 1}
  %scaled = mul(%x, %scale)
  %top = reduce(%scaled) kind=max axes=[0]
  %centred = sub(%x, %top)
  %y = add(%centred, %shift)
  output %y
)";

constexpr const char* kLinear = R"(
  input %x: float16[256,64]
  %w = constant float16[64,64] {1}
  %y = matmul(%x, %w)
  output %y
)";

constexpr const char* kInvertedResidual = R"(
  input %x: float16[n,16,16,16]
  %widening = constant float16[64,1,1,16] {1}
  %filters = constant float16[64,3,3,1] {1}
  %wide = conv(%x, %widening) size=[1,1] stride=[1,1] dilation=[1,1] pad_before=[0,0] output=[16,16]
  %y = conv(%wide, %filters) size=[3,3] stride=[1,1] dilation=[1,1] pad_before=[1,1] output=[16,16] groups=64
  output %y
)";

Engine build_for(const std::string& target, std::string_view graph, const Bindings& sizes = {}) {
  return build_text(graph, sizes, open_target({.target = target}));
}

class FakeGpu : public testing::Test {
 protected:
  void SetUp() override {
    if (!cuda::has_compiler()) GTEST_SKIP() << "NVRTC is not installed";
  }

  /// For the fake's own architecture and number of SMs.
  static const File& centred_file() {
    static const File file = build_for("cuda:sm_90", kCentred, {{"rows", 8}}).serialize();
    return file;
  }

  std::shared_ptr<tune::Backend> open() const { return cuda::open_backend(driver.table(), {false, false}); }

  Engine load(const File& file) {
    const Logger logger{
        .sink = [this](Severity, std::string_view message) { warnings.emplace_back(message); }};
    return restore(read_engine(file), open(), logger);
  }

  /// The launches of one inference.
  std::size_t run(Context& context, std::int64_t rows = 8) {
    driver.launches.clear();
    EXPECT_EQ(context.run({{"x", ramp({rows, 4})}}).at("y").shape(), (Extents{rows, 4}));
    return driver.launches.size();
  }

  /// Runs `action` with each of its requests to the driver out of memory in turn, and counts its failures.
  int exhaust_each(const std::function<void()>& action, const std::function<void()>& after_failure) {
    int failures = 0;
    for (int request = 0;; ++request) {
      driver.creations = 0;
      driver.failing_creation = request;
      try {
        action();
      } catch (const Error& error) {
        EXPECT_EQ(error.kind(), ErrorKind::OutOfMemory) << error.what();
        ++failures;
        after_failure();
      }
      if (driver.creations <= request) return failures;
    }
  }

  FakeDriver driver;
  std::vector<std::string> warnings;
};

TEST_F(FakeGpu, AnEngineForAnAbsentGpuIsDescribedAndSavedButDoesNotRun) {
  const Engine engine = Engine::deserialize(centred_file(), {.target = "cuda:sm_90"});
  EXPECT_TRUE(engine.device().is_gpu());
  EXPECT_FALSE(engine.device().is_present());
  EXPECT_THAT(engine.layers(), SizeIs(2));
  EXPECT_EQ(engine.memory_use().weights, 8 * sizeof(float));
  EXPECT_EQ(engine.serialize(), centred_file());
  expect_error(ErrorKind::Device, "only compiled for an absent GPU (sm_90", [&] { engine.create_context(); });
  expect_error(ErrorKind::Device, "only compiled for", [&] { engine.device().allocate(1); });

  const TensorMap inputs = {{"x", ramp({5, 4})}};
  const Engine on_cpu = Engine::deserialize(centred_file(), {.target = "cpu", .logger = {Severity::Error}});
  expect_near(on_cpu.create_context().run(inputs), reference(kCentred, inputs));
}

TEST_F(FakeGpu, RunsAtAnySizeWithoutACompilerWhereItWasBuiltFor) {
  driver.driver_version = kDriverWithoutCompiler;
  const Engine engine = load(centred_file());
  Context context = engine.create_context();
  for (const std::int64_t rows : {8, 1, 1001}) EXPECT_GE(run(context, rows), 2);
  EXPECT_EQ(engine.serialize(), centred_file());
  EXPECT_THAT(warnings, IsEmpty());
}

TEST_F(FakeGpu, KeepsAChainThroughASave) {
  const File file = build_for("cuda:sm_90", kInvertedResidual, {{"n", 2}}).serialize();
  driver.driver_version = kDriverWithoutCompiler;
  const std::vector<LayerInfo> layers = load(file).layers();
  ASSERT_THAT(layers, SizeIs(1));
  EXPECT_EQ(layers.front().kind, "conv+conv");
  EXPECT_THAT(layers.front().tactic, HasSubstr("window_chain"));
  EXPECT_THAT(warnings, IsEmpty());
}

TEST_F(FakeGpu, KeepsTheCodeOfItsArchitectureWhateverItsSms) {
  const File file = build_for("cuda:sm_86", kLinear).serialize();
  driver.capability = 86;
  driver.shared_bytes_per_block = 99 << 10;
  driver.driver_version = kDriverWithoutCompiler;
  for (const int sm_count : {1, 7, 133}) {
    driver.sm_count = sm_count;
    warnings.clear();
    const Engine engine = load(file);
    EXPECT_THAT(engine.layers().front().tactic, testing::StartsWith("mma"));
    load(engine.serialize());
    EXPECT_THAT(warnings, ElementsAre(HasSubstr("built for cuda:sm_86:64"))) << "and only the first time";
  }
}

TEST_F(FakeGpu, ChoosesAnewWhereTheStoredTacticNeedsMoreSharedMemory) {
  const Engine built = build_for("cuda:sm_90", kLinear);
  driver.shared_bytes_per_block = 4 << 10;
  const Engine engine = load(built.serialize());
  EXPECT_NE(engine.layers().front().tactic, built.layers().front().tactic);
  EXPECT_THAT(warnings, ElementsAre(HasSubstr("chosen anew")));
  engine.create_context().run({{"x", Tensor::zeros(DataType::Float16, {256, 64})}});
  EXPECT_THAT(driver.launches, Not(IsEmpty()));
}

TEST_F(FakeGpu, OfTheFutureGetsPtxAndIsSavedBesideTheFirst) {
  driver.capability = 170;
  driver.sm_count = 4001;
  const Engine engine = load(centred_file());
  EXPECT_THAT(warnings, ElementsAre(HasSubstr("chosen anew")));
  EXPECT_THAT(driver.loaded, testing::AllOf(Not(IsEmpty()), Each(testing::StartsWith("//"))));
  const File both = engine.serialize();

  warnings.clear();
  driver.driver_version = kDriverWithoutCompiler;
  Context context = load(both).create_context();
  EXPECT_EQ(run(context), 2);
  driver.capability = 90;
  driver.sm_count = 132;
  driver.loaded.clear();
  load(both);
  EXPECT_THAT(driver.loaded, Each("\x7f"
                                  "ELF"));
  EXPECT_THAT(warnings, IsEmpty());
}

TEST_F(FakeGpu, IsTunedWhenIntegratedWithOneSmAndLessMemoryThanCache) {
  driver.capability = 87;
  driver.sm_count = 1;
  driver.is_integrated = true;
  driver.l2_bytes = 64 << 20;
  driver.free_bytes = 48 << 20;
  const Engine engine =
      build_text("input %x: float32[4096,4]\n%y = softmax(%x) axis=0\noutput %y", {}, open(), &warnings);
  EXPECT_GT(driver.launches.size(), 16) << "candidates are timed";
  EXPECT_THAT(warnings, IsEmpty());
  Context context = engine.create_context();
  EXPECT_GE(run(context, 4096), 1);
  const DeviceMemory memory = engine.device().allocate(64, Stream());
  EXPECT_EQ(driver.alive("pool"), 0);
}

TEST_F(FakeGpu, ThatTheLibrariesCannotServeIsToldWhatToInstall) {
  const auto expect_advice = [&](std::string_view text) {
    expect_error(ErrorKind::Device, text, [&] { cuda::require_compiler(*open()); });
  };
  driver.capability = 35;
  expect_advice("sm_35 is too old for CUDA 12");
  driver.capability = 90;
  driver.driver_version = kDriverWithoutCompiler;
  expect_advice("install one for CUDA 12 or later");

  driver.failures["cuModuleLoadData"] = CUDA_ERROR_UNSUPPORTED_PTX_VERSION;
  driver.driver_version = 13000;
  expect_error(ErrorKind::Device, "update the NVIDIA driver", [&] { load(centred_file()); });
}

TEST_F(FakeGpu, OutOfMemoryAnywhereInALoadIsAnErrorThatLeaksNothing) {
  const auto expect_nothing_left = [&] { EXPECT_EQ(driver.alive("memory") + driver.alive("module"), 0); };
  EXPECT_GE(exhaust_each([&] { load(centred_file()); }, expect_nothing_left), 6);
  EXPECT_THAT(warnings, IsEmpty());
}

TEST_F(FakeGpu, OutOfMemoryAnywhereInARunLeavesTheContextUsable) {
  const Engine engine = load(centred_file());
  std::optional<Context> context;
  // Enough runs to record, to replay, and to grow.
  const auto run_all = [&] {
    for (const std::int64_t rows : {8, 8, 8, 200, 210, 8}) EXPECT_EQ(run(*context, rows), 2);
  };
  const auto run_afresh = [&] {
    context = engine.create_context();
    run_all();
  };
  EXPECT_GE(exhaust_each(run_afresh, run_all), 6);
}

TEST_F(FakeGpu, GrowsAContextIntoTheLastOfItsMemory) {
  Context context = load(centred_file()).create_context();
  context.set_graph_replay(false);
  run(context, 1000);
  // The input and the output each grow by one row.
  driver.free_bytes = 2 * 4 * sizeof(float);
  EXPECT_GE(run(context, 1001), 2);
  expect_error(ErrorKind::OutOfMemory, "on the GPU", [&] { run(context, 1002); });
  EXPECT_GE(run(context, 1001), 2);
}

TEST_F(FakeGpu, KeepsBranchesToTheStreamsThatTheBuildAllowed) {
  constexpr const char* kFourBranches = R"(
    input %x: float32[8,4]
    %a = reduce(%x) kind=max axes=[0]
    %b = reduce(%x) kind=min axes=[0]
    %c = reduce(%x) kind=max axes=[1]
    %d = reduce(%x) kind=min axes=[1]
    output %a
    output %b
    output %c
    output %d
  )";
  const auto streams_with = [&](std::optional<int> most) {
    const Engine built = compile(ir::parse_graph(kFourBranches), {}, open_target({.target = "cuda:sm_90"}),
                                 {.max_aux_streams = most});
    Context context = load(built.serialize()).create_context();
    for (int turn = 0; turn < 3; ++turn) context.run({{"x", ramp({8, 4})}});
    return driver.alive("stream");
  };
  const int without_any = streams_with(0);
  EXPECT_EQ(streams_with(2), without_any + 2);
  EXPECT_EQ(streams_with(std::nullopt), without_any + 3);
  EXPECT_EQ(streams_with(std::numeric_limits<int>::max()), without_any + 3);
}

TEST_F(FakeGpu, ContextsShareWeightsAndCodeAndRunAtOnce) {
  constexpr int kThreads = 8;
  constexpr int kRuns = 20;
  const Engine engine = load(centred_file());
  const std::pair shared(driver.alive("memory"), driver.alive("module"));
  std::vector<Context> contexts;
  for (int i = 0; i < kThreads; ++i) contexts.push_back(engine.create_context());
  EXPECT_EQ(std::pair(driver.alive("memory"), driver.alive("module")), shared);
  {
    std::vector<std::jthread> threads;
    for (Context& context : contexts) {
      threads.emplace_back([&context] {
        for (int i = 0; i < kRuns; ++i) context.run({{"x", ramp({7 + (i % 3), 4})}});
      });
    }
  }
  EXPECT_EQ(driver.launches.size(), 2 * kThreads * kRuns);
  // Each has an input, an output and an arena.
  EXPECT_EQ(driver.alive("memory"), shared.first + (3 * kThreads));
  EXPECT_EQ(driver.alive("module"), shared.second);
}

TEST_F(FakeGpu, ObjectsMayBeDestroyedInAnyOrder) {
  std::array<int, 5> order = {};
  std::iota(order.begin(), order.end(), 0);
  do {
    auto engine = std::make_shared<Engine>(load(centred_file()));
    auto context = std::make_shared<Context>(engine->create_context());
    const std::weak_ptr<Context> survivor = context;
    auto device = std::make_shared<Device>(engine->device());
    std::array<std::shared_ptr<const void>, 5> owners = {device->allocate(8, Stream()).address,
                                                         device->create_stream()};
    owners[2] = std::move(engine);
    owners[3] = std::move(context);
    owners[4] = std::move(device);
    for (const int index : order) {
      if (const auto alive = survivor.lock()) {
        EXPECT_EQ(run(*alive), 2);
      }
      owners[index].reset();
    }
    for (const char* kind : {"memory", "module", "executable", "stream", "pool"})
      ASSERT_EQ(driver.alive(kind), 0) << kind;
  } while (std::ranges::next_permutation(order).found);
}

}  // namespace
}  // namespace kiln::engine
