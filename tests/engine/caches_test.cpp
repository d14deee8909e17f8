#include <unistd.h>

#include <cstring>
#include <filesystem>
#include <fstream>
#include <thread>

#include "engine/disk_cache.h"
#include "engine/engine_impl.h"
#include "engine/helpers.h"
#include "engine/timing_cache.h"
#include "kiln/network.h"
#include "support/format.h"
#include "support/hash.h"

namespace kiln::engine {
namespace {

namespace fs = std::filesystem;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using File = std::vector<std::byte>;

TimingCache cache_of(const TimingTable& table) {
  TimingCache cache;
  TimingCache::Impl::of(cache).add_all(table);
  return cache;
}

Logger collecting(std::vector<std::string>& messages, Severity threshold = Severity::Warning) {
  return {threshold, [&](Severity, std::string_view message) { messages.emplace_back(message); }};
}

const TimingTable kTimings = {
    {"one", {{"cuda:sm_90:132", 3, {{"wgmma", {{"m", 128}}}, tune::Tactic{"cudnn", {{"version", 9}}}}}}},
    {"two", {{"cpu:avx2", 1, {{"gemm"}}}, {"cuda:sm_90:132", 5, {{"plain"}}}}}};

TEST(TimingCaches, KeepEveryFieldAtAnyAddress) {
  File file = cache_of(kTimings).serialize();
  file.insert(file.begin(), std::byte{});
  const TimingCache cache = TimingCache::deserialize(Bytes(file).subspan(1));
  EXPECT_EQ(TimingCache::Impl::of(cache).snapshot(), kTimings);
  EXPECT_EQ(cache.size(), 3);
  EXPECT_THAT(cache.devices(), ElementsAre("cpu:avx2", "cuda:sm_90:132"));
}

TEST(TimingCaches, CombineToTheSameBytesInAnyOrderEvenWhereTheyDisagree) {
  const TimingTable parts[] = {
      kTimings,
      {{"two", {{"cpu:avx2", 1, {{"winograd"}}}}}},
      {{"two", {{"cpu:avx2", 1, {{"gemm"}}}}}, {"three", {{"cpu:avx2", 3, {{"gemm"}}}}}}};
  std::set<File> results;
  std::array order = {0, 1, 2};
  do {
    TimingCache all;
    for (const int part : order) all.combine(cache_of(parts[part]));
    all.combine(all);
    EXPECT_EQ(all.size(), 5);
    results.insert(all.serialize());
  } while (std::ranges::next_permutation(order).found);
  EXPECT_EQ(results.size(), 1);
}

TEST(TimingCaches, AreEmptyWithAWarningAfterAnyDamage) {
  const File good = cache_of(kTimings).serialize();
  std::vector<std::string> warnings;
  for (std::size_t i = 0; i < good.size(); ++i) {
    File flipped = good;
    flipped[i] ^= std::byte{1} << (i % 8);
    EXPECT_EQ(TimingCache::deserialize(flipped, collecting(warnings)).size(), 0);
    EXPECT_EQ(TimingCache::deserialize(Bytes(good).first(i), collecting(warnings)).size(), 0);
  }
  // No bytes at all are no damage.
  EXPECT_EQ(warnings.size(), 2 * good.size() - 1);
}

TEST(TimingCaches, TellALaterVersionAndMalformedEntriesFromDamage) {
  const auto with_byte = [](std::size_t offset, int value) {
    File file = cache_of(kTimings).serialize();
    file[offset] = static_cast<std::byte>(value);
    const std::uint64_t checksum = hash_bytes(Bytes(file).subspan(16));
    std::memcpy(&file[8], &checksum, sizeof checksum);
    return file;
  };
  expect_error(ErrorKind::Unsupported, "format version 2", [&] { read_timings(with_byte(16, 2)); });
  expect_error(ErrorKind::InvalidModel, "malformed", [&] { read_timings(with_byte(35, 0x7f)); });
}

/// A dense, a grouped and a depthwise convolution.
/// Of -1, 0 and 1, so that the order of a sum does not matter.
Tensor signs(const Extents& shape) {
  Tensor tensor(DataType::Float32, shape);
  auto* values = static_cast<float*>(tensor.mutable_data());
  for (std::int64_t i = 0; i < tensor.size(); ++i) values[i] = static_cast<float>(i * i % 11 % 3 - 1);
  return tensor;
}

Network convolutions() {
  Network network;
  std::string x = network.add_input("x", DataType::Float32, {1, 128, 14, 14});
  for (const int groups : {1, 2, 128}) {
    const auto weights = network.add_constant(signs({128, 128 / groups, 3, 3}));
    x = network.add("Conv", {x, weights}, {{"group", groups}, {"pads", {2, 2, 2, 2}}, {"dilations", {2, 2}}});
  }
  network.mark_output(x, "y");
  return network;
}

TEST(TimingCaches, FromSeveralDevicesServeWhereTheirTacticsAreLegal) {
  BuildOptions options{.target = "cpu", .cpu_threads = 1, .timing_cache = TimingCache()};
  const TensorMap inputs = {{"x", signs({1, 128, 14, 14})}};
  const TensorMap expected = build(convolutions(), options).create_context().run(inputs);
  const TimingTable timed = TimingCache::Impl::of(*options.timing_cache).snapshot();
  ASSERT_GE(timed.size(), 2);

  // Another release, a GPU, and a CPU with a tactic that exists here but does not suit these layers.
  TimingTable foreign;
  TimingTable legal;
  for (const auto& [key, timings] : timed) {
    const tune::Timing& own = *timings.begin();
    foreign[key] = {{own.device, 3, {{own.decision.own.name, {{"unheard_of", 1}}}}},
                    {"cuda:sm_90:132", 3, {{"wgmma", {{"m", 128}, {"n", 64}}}}},
                    {"cpu:neon:1024k:8", 3, {{"pool"}}}};
    legal[key] = {{"cpu:sve:512k:4", 3, own.decision}};
  }
  const auto expect_report = [&](std::size_t borrowed, std::size_t skipped, std::size_t fresh) {
    options.timing_cache = TimingCache::deserialize(cache_of(foreign).serialize());
    if (borrowed > 0) options.timing_cache->combine(cache_of(legal));
    std::vector<std::string> messages;
    options.logger = collecting(messages, Severity::Info);
    expect_near(build(convolutions(), options).create_context().run(inputs), expected);
    EXPECT_THAT(messages,
                ElementsAre(HasSubstr("Device"),
                            kiln::format("Timing cache: {0} entries used ({0} from other devices), {1} "
                                         "skipped as unknown or illegal here; {2} layers timed",
                                         borrowed, skipped, fresh)));
    options.logger = {};
  };
  expect_report(0, timed.size(), timed.size());
  options.allow_device_mismatch = true;
  expect_report(0, 3 * timed.size(), timed.size());
  options.error_on_timing_cache_miss = true;
  expect_report(timed.size(), 0, 0);
  options.timing_cache = cache_of(foreign);
  expect_error(ErrorKind::InvalidArgument, "not legal here", [&] { build(convolutions(), options); });
}

class OnDisk : public ::testing::Test {
 protected:
  static constexpr std::size_t kBlock = 4096;

  ~OnDisk() override { fs::remove_all(folder); }

  std::vector<fs::path> files() const {
    std::vector<fs::path> paths;
    for (const auto& entry : fs::recursive_directory_iterator(folder)) {
      if (entry.is_regular_file()) paths.push_back(entry.path());
    }
    return paths;
  }

  const fs::path folder = fs::temp_directory_path() / kiln::format("kiln-caches-{}", getpid());
};

TEST_F(OnDisk, CodeIsCompiledOnceAndAgainAfterDamage) {
  int compiled = 0;
  const auto get = [&] {
    return DiskCache(folder, 1 << 20, "").find_or_compile("key", [&] {
      ++compiled;
      return File(100, std::byte{7});
    });
  };
  EXPECT_EQ(get(), get());
  EXPECT_EQ(compiled, 1);
  for (const std::size_t size : {107, 109, 3, 0}) {
    fs::resize_file(files().at(0), size);
    EXPECT_EQ(get(), File(100, std::byte{7}));
  }
  get();
  EXPECT_EQ(compiled, 5);
}

TEST_F(OnDisk, TheEntriesThatWereUsedLongestAgoMakeRoom) {
  DiskStore store(folder, 3 * kBlock);
  std::ofstream(folder / "not_ours") << "text";
  const auto pass_time = [&] {
    for (const fs::path& file : files())
      fs::last_write_time(file, fs::last_write_time(file) - std::chrono::hours(1));
  };
  for (const char* key : {"a", "b", "c"}) {
    store.add(key, File(10));
    pass_time();
  }
  EXPECT_TRUE(store.find("a"));
  store.add("d", File(10));
  store.add("too large", File(3 * kBlock));
  EXPECT_FALSE(store.find("b") || store.find("too large"));
  EXPECT_TRUE(store.find("a") && store.find("c") && store.find("d"));
  EXPECT_EQ(files().size(), 4);
}

TEST_F(OnDisk, StoresThatShareAFolderSeeWholeEntriesOrNone) {
  std::vector<std::jthread> users;
  for (int user = 0; user < 4; ++user) {
    users.emplace_back([&, user] {
      DiskStore store(folder, 6 * kBlock);
      for (int i = 0; i < 100; ++i) {
        const int number = (i + user) % 5;
        const File value(2000 * number, static_cast<std::byte>(number));
        EXPECT_EQ(store.find(std::to_string(number)).value_or(value), value);
        store.add(std::to_string(number), value);
      }
    });
  }
  users.clear();
  EXPECT_LE(files().size(), 6);
}

TEST_F(OnDisk, AFolderThatOthersCanWriteIsNotUsed) {
  DiskStore(folder, 1 << 20).add("key", File(10));
  for (const fs::path& open : {files().at(0).parent_path(), folder}) {
    fs::permissions(open, fs::perms::others_write, fs::perm_options::add);
    DiskStore store(folder, 1 << 20);
    EXPECT_FALSE(store.find("key"));
    EXPECT_THAT(store.fault(), HasSubstr("another user"));
    fs::permissions(open, fs::perms::others_write, fs::perm_options::remove);
  }
}

TEST_F(OnDisk, TimingsServeOnlyBuildsWithTheSameRivalsAndNoCacheOfTheirOwn) {
  BuildOptions options{
      .target = "cpu", .cpu_threads = 1, .disk_cache = {.folder = folder, .max_bytes = 1 << 20}};
  const File cold = build(convolutions(), options).serialize();
  options.error_on_timing_cache_miss = true;
  EXPECT_EQ(build(convolutions(), options).serialize(), cold);

  std::vector<BuildOptions> others(4, options);
  others[0].tactic_sources.cudnn = false;
  others[1].cpu_threads = 2;
  others[2].timing_cache.emplace();
  others[3].disk_cache.timings = false;
  for (const BuildOptions& other : others)
    expect_error(ErrorKind::InvalidArgument, "no entry", [&] { build(convolutions(), other); });
}

TEST_F(OnDisk, CachesThatAreMergedIntoOneFileAtOnceAllArrive) {
  fs::create_directories(folder);
  std::vector<std::jthread> users;
  for (int user = 0; user < 8; ++user) {
    users.emplace_back(
        [&, user] { cache_of({{std::to_string(user), kTimings.at("one")}}).merge_into(folder / "all"); });
  }
  users.clear();
  EXPECT_EQ(TimingCache::load(folder / "all").size(), 8);
  EXPECT_EQ(files().size(), 1);
}

}  // namespace
}  // namespace kiln::engine
