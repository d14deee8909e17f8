#include <algorithm>
#include <bitset>
#include <random>
#include <utility>

#include "engine/helpers.h"
#include "engine/lanes.h"
#include "engine/memory_plan.h"
#include "engine/size_guess.h"
#include "ir/text.h"

namespace kiln::engine {
namespace {

using testing::AllOf;
using testing::ElementsAre;
using testing::HasSubstr;

TEST(MemoryPlan, KeepsLiveBlocksApartInLittleMoreThanTheLargestLiveSet) {
  constexpr std::size_t kSteps = 120;
  std::mt19937 random(1);
  for (int trial = 0; trial < 200; ++trial) {
    // A chain with skip connections.
    std::vector<Block> blocks;
    std::vector<std::size_t> live(2 * kSteps);
    for (std::size_t step = 0; step < kSteps; ++step) {
      const std::size_t life = random() % 4 == 0 ? 1 + random() % 12 : 1;
      blocks.push_back({(1 + random() % 64) * 4096 - random() % 3, step, step + life});
      for (std::size_t at = step; at <= step + life; ++at) live[at] += blocks.back().bytes;
    }
    const MemoryPlan plan = plan_memory(blocks);
    EXPECT_LE(plan.bytes, std::ranges::max(live) * 6 / 5) << "trial " << trial;
    for (std::size_t i = 0; i < kSteps; ++i) {
      ASSERT_EQ(plan.offsets[i] % kArenaAlignment, 0);
      ASSERT_LE(plan.offsets[i] + blocks[i].bytes, plan.bytes);
      for (std::size_t j = i + 1; j < kSteps && j <= blocks[i].last_step; ++j) {
        ASSERT_TRUE(plan.offsets[i] + blocks[i].bytes <= plan.offsets[j] ||
                    plan.offsets[j] + blocks[j].bytes <= plan.offsets[i]);
      }
    }
  }
  EXPECT_EQ(plan_memory({}).bytes, 0);
}

TEST(Lanes, AreForBranchesThatMayLeave) {
  // 1 and 2 branch off beside 3, 4 and 5.
  std::vector<LaneStep> steps = {{{}}, {{0}, true}, {{1}, true}, {{0}}, {{3}}, {{4}}, {{2, 5}}};
  std::vector<int> lanes;
  for (const LanePlace& place : plan_lanes(steps)) lanes.push_back(place.lane);
  EXPECT_THAT(lanes, ElementsAre(0, 1, 1, 0, 0, 0, 0));
  EXPECT_THAT(plan_lanes(steps)[6].awaits, ElementsAre(2));
  EXPECT_TRUE(plan_lanes(steps, 1).empty());
  steps[2].may_leave_lane_zero = false;
  EXPECT_TRUE(plan_lanes(steps).empty());
  EXPECT_TRUE(plan_lanes({}).empty());
}

TEST(Lanes, OrderEachStepAfterItsNeedsAndAfterAllWhoseMemoryItMayTake) {
  constexpr std::size_t kSteps = 80;
  std::mt19937 random(1);
  for (int trial = 0; trial < 200; ++trial) {
    std::vector<LaneStep> steps(kSteps);
    for (std::size_t step = 1; step < kSteps; ++step) {
      steps[step].may_leave_lane_zero = random() % 8 != 0;
      for (auto count = random() % 3; count > 0; --count)
        steps[step].needs.push_back(step - 1 - random() % std::min<std::size_t>(step, 9));
    }
    const int most_lanes = 2 + trial % (kMostLanes - 1);
    const std::vector<LanePlace> places = plan_lanes(steps, most_lanes);
    ASSERT_EQ(places.size(), kSteps);
    std::vector<std::bitset<kSteps>> ended_before(kSteps);
    for (std::size_t step = 0; step < kSteps; ++step) {
      const LanePlace& place = places[step];
      for (std::size_t other = 0; other < step; ++other) {
        if (places[other].lane == place.lane || std::ranges::count(place.awaits, other) > 0)
          (ended_before[step] |= ended_before[other]).set(other);
      }
      for (const std::size_t need : steps[step].needs) ASSERT_TRUE(ended_before[step][need]);
      for (std::size_t other = 0; other < step; ++other)
        ASSERT_TRUE(ended_before[step][other] || places[other].latest >= place.earliest);
      ASSERT_TRUE(place.earliest <= step && step <= place.latest);
      ASSERT_LT(place.lane, most_lanes);
      ASSERT_TRUE(place.lane == 0 || steps[step].may_leave_lane_zero);
    }
  }
}

TEST(MemoryPlan, ReusesMemoryAmongThousandsOfLiveBlocks) {
  constexpr std::size_t kSteps = 6000;
  std::mt19937 random(1);
  std::vector<Block> blocks;
  std::vector<std::size_t> live(2 * kSteps);
  for (std::size_t step = 0; step < kSteps; ++step) {
    blocks.push_back({random() % 16 * kArenaAlignment, step, step + random() % 1500});
    for (std::size_t at = step; at <= blocks.back().last_step; ++at) live[at] += blocks.back().bytes;
  }
  const MemoryPlan plan = plan_memory(blocks);
  EXPECT_LE(plan.bytes, std::ranges::max(live) * 6 / 5);
  // The first step at which each aligned piece of the arena is free.
  std::vector<std::size_t> free_from(plan.bytes / kArenaAlignment);
  for (std::size_t i = 0; i < kSteps; ++i) {
    for (std::size_t at = plan.offsets[i]; at < plan.offsets[i] + blocks[i].bytes; at += kArenaAlignment)
      ASSERT_LE(std::exchange(free_from.at(at / kArenaAlignment), blocks[i].last_step + 1), i);
  }
}

Bindings guess(const std::string& text, const Bindings& given, std::vector<std::string>& warnings) {
  const Logger logger{.sink = [&](Severity, std::string_view message) { warnings.emplace_back(message); }};
  return guess_sizes(ir::parse_graph(text + "\noutput %x"), given, logger);
}

TEST(SizeGuess, IsTypicalAndSatisfiesTheGraph) {
  const std::vector<std::pair<std::string, Bindings>> cases = {
      {"input %x: float32[n,c,h,w]", {{"n", 1}, {"c", 3}, {"h", 224}, {"w", 224}}},
      {"input %x: float32[n,h,w,3]", {{"n", 1}, {"h", 224}, {"w", 224}}},
      {"input %x: float32[3,h,w]", {{"h", 224}, {"w", 224}}},
      {"input %x: int64[n,s]", {{"n", 1}, {"s", 128}}},
      {"input %x: float32[s,batch_size,8]", {{"s", 1}, {"batch_size", 1}}},
      {"input %x: float32[seq,batch_size,8]", {{"seq", 128}, {"batch_size", 1}}},
      {"symbol s 1..77\ninput %x: int64[1,s]", {{"s", 77}}},
      {"input %x: float32[n,8]\nguard floor_mod(n,4) == 0", {{"n", 4}}},
      {"input %x: float32[1,3,h,w]\nguard floor_mod(h,64) == 0\nguard floor_mod(w,64) == 0",
       {{"h", 256}, {"w", 256}}},
      {"input %x: float32[1,3,h,w]\nguard h*w-784 == 0", {{"h", 28}, {"w", 28}}},
      {"input %x: float32[1,t]\nguard t-48000 == 0", {{"t", 48000}}},
      {"input %x: float32[1,t]\n%frames = iota() size=floor_div(t,400)", {{"t", 400}}},
      {"input %x: float32[1,a]\ninput %y: float32[1,b]\nguard a-2*b == 0", {{"a", 256}, {"b", 128}}},
  };
  for (const auto& [text, expected] : cases) {
    std::vector<std::string> warnings;
    EXPECT_EQ(guess(text, {}, warnings), expected) << text;
    EXPECT_EQ(warnings.size(), 1);
  }
}

TEST(SizeGuess, WarnsOnlyOfWhatItGuessed) {
  std::vector<std::string> warnings;
  guess("input %x: int64[n,s]", {{"n", 4}, {"s", 16}}, warnings);
  guess("input %x: int64[n,s]", {{"n", 4}}, warnings);
  EXPECT_THAT(warnings, ElementsAre(AllOf(HasSubstr(": s = 128."), HasSubstr("--shapes=x:4x128"))));
}

TEST(SizeGuess, RefusesGivenSizesThatBreakAGuard) {
  std::vector<std::string> warnings;
  expect_error(ErrorKind::InvalidArgument, "n = 3: too few",
               [&] { guess("input %x: float32[n]\nguard n-4 >= 0 \"too few\"", {{"n", 3}}, warnings); });
}

}  // namespace
}  // namespace kiln::engine
