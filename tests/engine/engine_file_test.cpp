#include "engine/engine_file.h"

#include <unistd.h>

#include <algorithm>
#include <filesystem>

#include "engine/graphs.h"
#include "engine/helpers.h"
#include "engine/reseal.h"
#include "ir/text.h"

namespace kiln::engine {
namespace {

using enum ErrorKind;
using File = std::vector<std::byte>;

const LoadOptions kOnCpu = {.target = "cpu", .cpu_threads = 1};

/// An attribute of every type.
constexpr const char* kAttributes = R"(
  symbol "odd name" 3..99
  input %x: float16[1,"odd name",2]
  guard floor_mod("odd name",3) == 0 "a message" "a node"
  %w = constant float16[2,3,1] {1, 2, 3, 4, 5, 6}
  %nothing = constant int8[0] {}
  %a = conv(%x, %w) size=[3] stride=[2] dilation=[1] pad_before=[1] output=[floor_div("odd name"+1,2)] groups=2 from one, two
  %b = norm(%a) axes=[1,2] epsilon=1e-05 centred=false
  %c = scan(%b) kind=product axis=1 reverse=true
  %d = pool(%c) kind=average size=[1] stride=[1] dilation=[1] pad_before=[0] output=[2]
  %e = cast(%d) to=int32
  %f = scatter(%e, %e, %e) axis_of=[0,-1,2] combine=max
  %g = iota() size=2*"odd name"
  output %f
  output renamed = %g
  output %nothing
)";

File joined(std::span<const Bytes> pieces) {
  File file;
  for (const Bytes piece : pieces) file.insert(file.end(), piece.begin(), piece.end());
  return file;
}

Blueprint blueprint_of(std::string_view text, Bindings sizes = {}) {
  Blueprint blueprint;
  blueprint.profiles.push_back({ir::parse_graph(text), std::move(sizes)});
  return blueprint;
}

File file_of(const Blueprint& blueprint) {
  File file;
  write_engine(blueprint, blueprint.code, {}, [&](std::span<const Bytes> pieces) { file = joined(pieces); });
  return file;
}

TEST(EngineFile, HoldsTheWholeBlueprint) {
  for (const char* text : {kAttributes, kPositives, kBranch, kCountedLoop, kCollatz}) {
    Blueprint written = blueprint_of(kPerceptron, {{"batch", 3}});
    written.profiles.push_back({ir::parse_graph(text), {{"odd name", 6}, {"n", 2}}});
    written.precision = Precision::BFloat16;
    written.allow_tf32 = false;
    written.decisions.set("one device", "problem",
                          {{"tile", {{"m", 64}, {"n", -1}}}, {{"library", {{"id", 7}}}}});
    written.decisions.set("another", "problem", {{"plain", {}}});
    written.code = {{"digest", File(100, std::byte{7})}};
    const File file = file_of(written);
    const Blueprint read = read_engine(file);
    ASSERT_EQ(read.profiles.size(), 2);
    for (std::size_t i = 0; i < read.profiles.size(); ++i) {
      EXPECT_EQ(ir::to_text(read.profiles[i].graph), ir::to_text(written.profiles[i].graph));
      EXPECT_EQ(read.profiles[i].preferred_sizes, written.profiles[i].preferred_sizes);
    }
    EXPECT_EQ(read.precision, written.precision);
    EXPECT_FALSE(read.allow_tf32);
    EXPECT_EQ(read.decisions.by_device(), written.decisions.by_device());
    EXPECT_EQ(read.code, written.code);
    EXPECT_EQ(file_of(read), file);
  }
}

TEST(EngineFile, StoresEqualWeightsOnce) {
  const Blueprint blueprint = blueprint_of(R"(
    %a = constant float32[10000] {1}
    %b = constant float32[100,100] {1}
    output %a
    output %b
  )");
  EXPECT_LT(file_of(blueprint).size(), 42000);
}

TEST(EngineFile, ReloadsToTheSameTacticsAndBytesWithoutNeedingTheFile) {
  const auto path = std::filesystem::temp_directory_path() / ("kiln-" + std::to_string(getpid()) + ".engine");
  const Engine built = build_text(kPerceptron, {{"batch", 50}});
  built.save(path);
  LoadOptions options = kOnCpu;
  options.logger.sink = [](Severity, std::string_view warning) { ADD_FAILURE() << warning; };
  const Engine loaded = Engine::load(path, options);
  std::filesystem::resize_file(path, 0);
  expect_error(InvalidModel, path.string() + "': the engine file is empty",
               [&] { Engine::load(path, kOnCpu); });
  std::filesystem::remove(path);
  expect_error(InvalidArgument, "No such file", [&] { Engine::load(path, kOnCpu); });

  EXPECT_EQ(loaded.serialize(), built.serialize());
  EXPECT_EQ(loaded.layers().front().tactic, built.layers().front().tactic);
  const TensorMap inputs = {{"x", ramp({7, 4})}};
  expect_near(loaded.create_context().run(inputs), reference(kPerceptron, inputs));
}

TEST(EngineFile, RefusesEveryTruncationAndEveryChangedByte) {
  const File file = build_text(kPerceptron).serialize();
  for (std::size_t at = 1; at < file.size(); ++at) {
    expect_error(InvalidModel, "truncated", [&] { Engine::deserialize(Bytes(file).first(at), kOnCpu); });
  }
  for (std::size_t at = 0; at < file.size(); ++at) {
    File changed = file;
    changed[at] ^= std::byte{1} << (at % 8);
    expect_error(InvalidModel, at < 8 ? "not a TensorKiln engine" : "damaged",
                 [&] { Engine::deserialize(changed, kOnCpu); });
  }
  File longer = file;
  longer.resize(file.size() + 3);
  expect_error(InvalidModel, "3 bytes follow", [&] { Engine::deserialize(longer, kOnCpu); });
}

TEST(EngineFile, NamesWhatOnlyALaterReleaseCanRead) {
  const File file = build_text(kPerceptron).serialize();
  File later = file;
  later[8] = std::byte{kFormatVersion + 1};
  reseal(later);
  expect_error(Unsupported, "format version 2", [&] { read_engine(later); });

  later = file;
  const Bytes name = std::as_bytes(std::span(std::string_view("matmul")));
  std::ranges::search(later, name).front() = std::byte{'b'};
  reseal(later);
  expect_error(Unsupported, "primitive 'batmul'", [&] { read_engine(later); });
}

TEST(EngineFile, ChecksMetadataThatItsChecksumsCover) {
  const File file = file_of(blueprint_of(kAttributes, {{"odd name", 6}}));
  const std::size_t metadata_size = ContainerReader(file).metadata().size();
  std::size_t refused = 0;
  for (std::size_t at = 0; at < metadata_size; ++at) {
    File changed = file;
    changed[64 + at] ^= std::byte{1} << (at % 7);
    reseal(changed);
    try {
      read_engine(changed);
    } catch (const Error& error) {
      EXPECT_NE(error.kind(), Internal) << error.what();
      ++refused;
    }
  }
  EXPECT_GT(refused, metadata_size / 2);
}

TEST(Target, MustBeKnown) {
  const File file = build_text(kPerceptron).serialize();
  expect_error(InvalidArgument, "unknown target 'tpu'",
               [&] { Engine::deserialize(file, {.target = "tpu"}); });
  expect_error(InvalidArgument, "threads", [&] { Engine::deserialize(file, {.cpu_threads = -1}); });
}

}  // namespace
}  // namespace kiln::engine
