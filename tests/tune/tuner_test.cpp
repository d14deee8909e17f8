#include "tune/tuner.h"

#include <gmock/gmock.h>

#include <set>
#include <stdexcept>
#include <utility>

#include "tune/difference.h"
#include "tune/fake_backend.h"
#include "tune/test_bench.h"
#include "tune/tolerance.h"
#include "tune/weight_budget.h"

namespace kiln::tune {
namespace {

using testing::AllOf;
using testing::Contains;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;
using Role = fuse::Operand::Role;

Tactic taking(std::string name, std::int64_t microseconds) {
  return {std::move(name), {{"us", microseconds}}};
}

fuse::Problem problem_of(const Dim& size, DataType input = DataType::Float32,
                         DataType output = DataType::Float32) {
  fuse::Problem problem;
  problem.operands = {{Role::Input, input, size}, {Role::Output, output, size}};
  problem.inputs = {{{0, 0, {1}}, {size}}};
  return problem;
}

struct KeptTimings final : Timings {
  std::vector<Timing> find(const std::string& key) override { return {kept[key].begin(), kept[key].end()}; }
  void add(const std::string& key, const Timing& timing) override { kept[key].insert(timing); }

  std::map<std::string, std::set<Timing>> kept;
};

class TunerTest : public testing::Test {
 protected:
  TunerTest() {
    backend.tactics = {taking("first", 30), taking("fast", 10), taking("slow", 20)};
    options.logger = {Severity::Verbose, [this](Severity severity, std::string_view message) {
                        (severity == Severity::Warning ? warnings : details).emplace_back(message);
                      }};
  }

  std::vector<std::string> choose(const std::vector<fuse::Problem>& problems, const Bindings& sizes = {}) {
    std::vector<Task> tasks;
    for (const fuse::Problem& problem : problems) tasks.push_back({"layer", &problem, {}, can_run});
    std::vector<std::string> names;
    const Choices choices = choose_tactics(backend, tasks, sizes, decisions, options);
    tally = choices.tally;
    for (const Decision& decision : choices.decisions) {
      names.push_back(decision.vendor ? decision.vendor->name + " or " + decision.own.name
                                      : decision.own.name);
    }
    return names;
  }

  FakeBackend backend;
  Decisions decisions;
  TuneOptions options;
  Tally tally;
  bool can_run = true;
  std::vector<std::string> warnings;
  std::vector<std::string> details;
};

TEST(Tactic, PrintsItsParametersInOrder) {
  EXPECT_EQ(to_string(Tactic{"plain", {}}), "plain");
  EXPECT_EQ(to_string(Tactic{"wgmma", {{"n", 64}, {"m", 128}}}), "wgmma(m=128,n=64)");
}

TEST_F(TunerTest, ChoosesTheFastestAndLogsEachTime) {
  EXPECT_THAT(choose({problem_of(100)}), ElementsAre("fast"));
  EXPECT_THAT(details, Contains(AllOf(HasSubstr("20.00 us"), HasSubstr("slow(us=20)"))));
  EXPECT_THAT(warnings, IsEmpty());
}

TEST_F(TunerTest, GivesAProblemBeyondAnyMemoryThePlainTactic) {
  const Dim n = Dim::symbol("n");
  EXPECT_THAT(choose({problem_of(n), problem_of(n * n)}, {{"n", std::int64_t{1} << 45}}),
              ElementsAre("plain", "plain"));
  EXPECT_THAT(backend.timed, IsEmpty());
}

TEST_F(TunerTest, ChoosesAVendorTacticOnlyIfItWinsByAMargin) {
  backend.tactics = {taking("own", 100)};
  backend.vendor_tactics = {taking("close", 98)};
  EXPECT_THAT(choose({problem_of(100)}), ElementsAre("own"));
  backend.vendor_tactics = {taking("ahead", 96), taking("further", 95), taking("wrong", 1),
                            taking("loses_nan", 2)};
  EXPECT_THAT(choose({problem_of(101)}), ElementsAre("further or own"));
  EXPECT_THAT(details, Contains(HasSubstr("loses NaN")));
  options.may_time = false;
  EXPECT_THAT(choose({problem_of(102)}), ElementsAre("own"));
}

TEST_F(TunerTest, KeepsAVendorTacticThatCannotBeUsedHere) {
  backend.vendor_tactics = {taking("library", 5)};
  EXPECT_THAT(choose({problem_of(100)}), ElementsAre("library or fast"));
  backend.timed.clear();
  const std::vector<Tactic> installed = std::exchange(backend.vendor_tactics, {});
  EXPECT_THAT(choose({problem_of(100)}), ElementsAre("fast"));
  backend.vendor_tactics = installed;
  EXPECT_THAT(choose({problem_of(100)}), ElementsAre("library or fast"));
  EXPECT_THAT(backend.timed, IsEmpty());
}

TEST_F(TunerTest, TimesEachDistinctProblemOnceAfterOneCompilation) {
  const Bindings sizes = {{"a", 8}, {"b", 8}, {"c", 9}};
  choose({problem_of(Dim::symbol("a")), problem_of(Dim::symbol("b")), problem_of(Dim::symbol("c"))}, sizes);
  EXPECT_EQ(backend.timed.size(), 2 * backend.tactics.size());
  EXPECT_THAT(backend.precompiled,
              ElementsAre(ElementsAre("plain", "first", "fast", "slow", "plain", "first", "fast", "slow")));
}

TEST_F(TunerTest, DropsAFailingTacticWithAWarning) {
  for (const char* fault : {"wrong", "rounding", "skips_last", "reads_scratch", "uncompilable"}) {
    decisions = {};
    warnings.clear();
    // The right one goes first, so that its output would hide an element that is not written.
    backend.tactics = {taking("right", 50), taking(fault, 1)};
    EXPECT_THAT(choose({problem_of(100000)}), ElementsAre("right")) << fault;
    EXPECT_THAT(warnings, ElementsAre(AllOf(HasSubstr(fault), HasSubstr("'layer'"))));
  }
}

TEST_F(TunerTest, AcceptsTheRoundingOfTf32WhereItIsAllowed) {
  backend.tactics = {taking("right", 50), taking("rounding", 2), taking("wrong", 1)};
  fuse::Problem problem = problem_of(100);
  problem.allow_tf32 = true;
  EXPECT_THAT(choose({problem}), ElementsAre("rounding"));
}

TEST_F(TunerTest, FallsBackToThePlainTactic) {
  backend.tactics = {taking("unbindable", 1), taking("wrong", 1)};
  EXPECT_THAT(choose({problem_of(100)}), ElementsAre("plain"));
  EXPECT_EQ(warnings.size(), 1);
}

TEST_F(TunerTest, TakesTheFirstWhereItCannotOrNeedNotTime) {
  options.may_time = false;
  EXPECT_THAT(choose({problem_of(1)}), ElementsAre("first"));
  options.may_time = true;
  can_run = false;
  EXPECT_THAT(choose({problem_of(2)}), ElementsAre("first"));
  can_run = true;
  backend.tactics = {taking("only", 1)};
  EXPECT_THAT(choose({problem_of(3)}), ElementsAre("only"));
  EXPECT_THAT(backend.timed, IsEmpty());
  EXPECT_EQ(backend.allocations, 0);
}

TEST_F(TunerTest, RecallsADecisionOnlyOnItsDeviceAndWhileItIsLegal) {
  choose({problem_of(100)});
  options.may_time = false;
  EXPECT_THAT(choose({problem_of(100)}), ElementsAre("fast"));
  backend.device = "fake:2";
  EXPECT_THAT(choose({problem_of(100)}), ElementsAre("first"));
  backend.device = "fake:1";
  backend.tactics = {taking("newer", 1), taking("slow", 20)};
  EXPECT_THAT(choose({problem_of(100)}), ElementsAre("newer"));
}

TEST_F(TunerTest, TakesAChainOnlyIfItBeatsItsLinks) {
  const fuse::Problem first = problem_of(1);
  const fuse::Problem second = problem_of(2);
  const auto choose_chain = [&](std::int64_t size, const std::vector<std::size_t>& links) {
    const fuse::Problem chain = problem_of(size);
    const Task tasks[] = {{"chain", &chain, {}, true, links}, {"first", &first}, {"second", &second}};
    return choose_tactics(backend, tasks, {}, decisions, options).decisions.front().own.name;
  };
  EXPECT_EQ(choose_chain(3, {1, 2}), "fast");
  EXPECT_EQ(backend.timed.size(), 3 * backend.tactics.size());

  // The links are recalled now, and timed with their decisions alone.
  backend.timed.clear();
  EXPECT_EQ(choose_chain(4, {1}), "plain");
  EXPECT_THAT(backend.timed, ElementsAre("fast", "first", "fast", "slow"));
}

TEST_F(TunerTest, HoldsALongChainAgainstTheLinksOfAShorterThatHasLost) {
  const fuse::Problem problems[] = {problem_of(1), problem_of(2), problem_of(3)};
  std::vector<Task> tasks = {{"link", &problems[0]}, {"short", &problems[1], {}, true, {0}}};
  ASSERT_EQ(choose_tactics(backend, tasks, {}, decisions, options).decisions.back().own.name, "plain");
  tasks.push_back({"long", &problems[2], {}, true, {1}});
  EXPECT_EQ(choose_tactics(backend, tasks, {}, decisions, options).decisions.back().own.name, "plain");
}

TEST_F(TunerTest, KeepsToAScratchLimitOrElseNeedsTheLeast) {
  backend.vendor_tactics = {taking("library", 1)};
  backend.scratch = {{"library", 400}, {"fast", 300}, {"slow", 200}, {"first", 100}, {"plain", 50}};
  const std::pair<std::size_t, const char*> expected[] = {
      {400, "library or fast"}, {399, "fast"}, {200, "slow"}, {100, "first"}, {99, "plain"}, {0, "plain"}};
  for (const auto& [limit, name] : expected) {
    decisions = {};
    options.scratch_limit = limit;
    EXPECT_THAT(choose({problem_of(100)}), ElementsAre(name)) << limit;
  }
}

TEST_F(TunerTest, SharesTimingsBetweenScratchLimitsOnlyWhereTheWinnerIsTheSame) {
  KeptTimings timings;
  options.timings = &timings;
  backend.scratch = {{"fast", 300}};
  const auto expect = [&](std::optional<std::size_t> limit, const char* name, std::size_t timed) {
    decisions = {};
    options.scratch_limit = limit;
    EXPECT_THAT(choose({problem_of(100)}), ElementsAre(name));
    EXPECT_EQ(tally.timed, timed) << name;
  };
  expect(200, "slow", 1);
  expect(std::nullopt, "fast", 1);
  expect(300, "fast", 0);
  expect(200, "slow", 0);
}

TEST_F(TunerTest, KeepsNoTimingForWhichATacticLackedMemory) {
  KeptTimings timings;
  options.timings = &timings;
  backend.tactics = {taking("too_large", 1), taking("small", 2)};
  EXPECT_THAT(choose({problem_of(100)}), ElementsAre("small"));
  EXPECT_THAT(timings.kept[problem_key(problem_of(100), {})], IsEmpty());
}

TEST_F(TunerTest, SpendsTheBudgetForWeightsOnTheLayersThatAddLeast) {
  backend.tactics = {taking("growing", 1), taking("lean", 2)};
  const fuse::Problem problems[] = {problem_of(50), problem_of(20), problem_of(30)};
  const Task tasks[] = {{"a", &problems[0]}, {"b", &problems[1]}, {"c", &problems[2]}};
  std::vector<Decision> chosen(3, {backend.tactics.front()});
  EXPECT_EQ(bound_weight_growth(backend, tasks, {}, chosen, 100), 0);
  EXPECT_EQ(bound_weight_growth(backend, tasks, {}, chosen, 99), 1);
  EXPECT_EQ(chosen,
            (std::vector<Decision>{{backend.tactics[1]}, {backend.tactics[0]}, {backend.tactics[0]}}));
}

TEST_F(TunerTest, TimesMoreAtEachLevel) {
  backend.tactics = {taking("a", 50), taking("b", 40), taking("c", 60), taking("d", 30), taking("e", 20)};
  backend.vendor_tactics = {taking("library", 18)};
  const std::pair<const char*, std::size_t> expected[] = {{"a", 0},
                                                          {"b", 2},
                                                          {"d", 4},
                                                          {"library or e", 6},
                                                          {"library or e", 6 + 2 * 2},
                                                          {"library or e", 6 + 6 * 2}};
  for (options.level = 0; options.level <= kHighestLevel; ++options.level) {
    backend.timed.clear();
    EXPECT_THAT(choose({problem_of(100 + options.level)}), ElementsAre(expected[options.level].first));
    EXPECT_EQ(backend.timed.size(), expected[options.level].second) << options.level;
    EXPECT_EQ(backend.precompiled.size(), options.level);
  }
}

TEST_F(TunerTest, StartsWithTheLargestProblemsAndNoneAfterTheDeadline) {
  options.deadline = TuneOptions::Clock::now() + std::chrono::hours(1);
  options.progress = [&](const BuildProgress& progress) {
    if (progress.phase == "Timing tactics") options.deadline = TuneOptions::Clock::now();
  };
  EXPECT_THAT(choose({problem_of(300), problem_of(200), problem_of(200)}),
              ElementsAre("first", "fast", "fast"));
  EXPECT_EQ(std::pair(tally.timed, tally.late), std::pair(1UL, 1UL));
  backend.precompiled.clear();
  EXPECT_THAT(choose({problem_of(400)}), ElementsAre("first"));
  EXPECT_THAT(backend.precompiled, IsEmpty());
}

class CachingTunerTest : public TunerTest {
 protected:
  CachingTunerTest() { options.timings = &timings; }

  /// The choice for one problem in a new build.
  std::string build() {
    decisions = {};
    backend.timed.clear();
    return choose({problem}).front();
  }
  void keep(const Timing& timing) { timings.add(problem_key(problem, {}), timing); }

  const fuse::Problem problem = problem_of(100);
  KeptTimings timings;
};

TEST_F(CachingTunerTest, KeepsWhatItTimedWhenProgressCancels) {
  options.progress = [](const BuildProgress& progress) {
    if (progress.phase == "Timing tactics" && progress.done == 1) throw std::runtime_error("cancelled");
  };
  EXPECT_THROW(choose({problem, problem_of(200)}), std::runtime_error);
  EXPECT_EQ(build(), "fast");
  EXPECT_THAT(backend.timed, IsEmpty());
}

TEST_F(CachingTunerTest, KeepsNoChoiceThatWasNotTimed) {
  options.level = 0;
  EXPECT_EQ(build(), "first");
  options.level = 3;
  options.deadline = TuneOptions::Clock::now();
  EXPECT_EQ(build(), "first");
  EXPECT_THAT(timings.find(problem_key(problem, {})), IsEmpty());
}

TEST_F(CachingTunerTest, TakesALowerLevelsTimingOnlyIfItCannotTime) {
  keep({"fake:1", 1, {taking("slow", 20)}});
  options.deadline = TuneOptions::Clock::now();
  EXPECT_EQ(build(), "slow");
  options.deadline.reset();
  EXPECT_EQ(build(), "fast");
  for (options.level = 0; options.level <= 3; ++options.level) {
    EXPECT_EQ(build(), "fast");
    EXPECT_THAT(backend.timed, IsEmpty());
  }
}

TEST_F(CachingTunerTest, BorrowsFromTheLikestDeviceWhoseTacticIsLegal) {
  keep({"another", 3, {taking("first", 30)}});
  keep({"fake:2", 3, {taking("slow", 20)}});
  keep({"fake:11", 3, {taking("unknown", 1)}});
  options.allow_other_devices = true;
  EXPECT_EQ(build(), "slow");
  EXPECT_EQ(std::pair(tally.borrowed, tally.timed), std::pair(1UL, 0UL));
  options.allow_other_devices = false;
  EXPECT_EQ(build(), "fast");
  options.allow_other_devices = true;
  EXPECT_EQ(build(), "fast");
  EXPECT_EQ(std::pair(tally.cached, tally.borrowed), std::pair(1UL, 0UL));
}

TEST_F(CachingTunerTest, TimesAgainForAnotherVersionOfALibraryButNotForItsAbsence) {
  keep({"fake:1", 3, {taking("slow", 20), taking("old_library", 5)}});
  EXPECT_EQ(build(), "slow");
  backend.vendor_tactics = {taking("updated_library", 6)};
  EXPECT_EQ(build(), "updated_library or fast");
  EXPECT_EQ(std::pair(tally.skipped, tally.timed), std::pair(1UL, 1UL));
  EXPECT_EQ(build(), "updated_library or fast");
  EXPECT_EQ(std::pair(tally.skipped, tally.timed), std::pair(0UL, 0UL));
}

TEST_F(CachingTunerTest, FailsOnAMissOnlyWhereThereIsAChoice) {
  options.error_on_miss = true;
  const auto fails_with = [](const char* cause) {
    return testing::ThrowsMessage<Error>(AllOf(HasSubstr(cause), HasSubstr("'layer'")));
  };
  EXPECT_THAT([&] { build(); }, fails_with("no entry"));
  keep({"fake:1", 2, {taking("slow", 20)}});
  EXPECT_THAT([&] { build(); }, fails_with("lower optimisation level"));
  keep({"fake:1", 3, {taking("unknown", 1)}});
  EXPECT_THAT([&] { build(); }, fails_with("not legal here"));
  backend.tactics = {taking("only", 1)};
  EXPECT_EQ(build(), "only");
}

TEST_F(TunerTest, ReusesItsMemory) {
  choose({problem_of(1000)});
  const int for_one = std::exchange(backend.allocations, 0);
  choose({problem_of(999), problem_of(500), problem_of(20)});
  EXPECT_EQ(backend.allocations, for_one);
}

TEST_F(TunerTest, MakesVariedInputsThatAreTheSameEveryTime) {
  choose({problem_of(200000)});
  const std::vector<float> input = backend.input;
  decisions = {};
  choose({problem_of(200000)});
  EXPECT_EQ(backend.input, input);
  double sum = 0;
  double squares = 0;
  for (const float value : input) {
    ASSERT_TRUE(value >= -1 && value < 1);
    sum += value;
    squares += value * value;
  }
  EXPECT_NEAR(sum / 200000, 0, 0.01);
  EXPECT_NEAR(squares / 200000, 1.0 / 3, 0.01);
}

TEST(Difference, IsTheSameAtEveryScaleOfFloat64) {
  for (const double scale : {1.0, 1e170, 1e300, 1e-170, 1e-310}) {
    const std::vector<double> expected = {3 * scale, 4 * scale, INFINITY};
    const std::vector<double> actual = {3 * scale, 5 * scale, INFINITY};
    EXPECT_NEAR(relative_error(compare_on_host(DataType::Float64, actual.data(), expected.data(), 3)), 0.2,
                1e-9)
        << scale;
  }
}

TEST(Tolerance, FollowsTheLeastPreciseType) {
  using enum DataType;
  EXPECT_EQ(tolerance(problem_of(1, Int32, Int64)), 0);
  EXPECT_LT(tolerance(problem_of(1, Float64, Float64)), 1e-9);
  EXPECT_EQ(tolerance(problem_of(1, Float32, Float32)), 1e-4);
  EXPECT_EQ(tolerance(problem_of(1, Float16, Float32)), 4e-3);
  EXPECT_GT(tolerance(problem_of(1, Float32, BFloat16)), 4e-3);
}

TEST(Tolerance, AllowsForStepsInTheAnchorsResultAlone) {
  using enum ir::ScalarFn;
  using Kind = fuse::Instruction::Kind;
  // Register 0 is the anchor's result, 1 a literal, and 2 their comparison.
  const auto tolerance_with = [](ir::ScalarFn fn, int a, int b = fuse::kNoRegister,
                                 int c = fuse::kNoRegister) {
    fuse::Problem problem = problem_of(1);
    problem.epilogue.instructions = {
        {.kind = Kind::AnchorResult},
        {.kind = Kind::Literal},
        {.kind = Kind::Apply, .type = DataType::Bool, .fn = Less, .arguments = {0, 1, fuse::kNoRegister}},
        {.kind = Kind::Apply, .fn = fn, .arguments = {a, b, c}}};
    return tolerance(problem);
  };
  EXPECT_DOUBLE_EQ(tolerance_with(Round, 0), 1e-2);
  EXPECT_DOUBLE_EQ(tolerance_with(Cast, 2), 1e-2);
  EXPECT_DOUBLE_EQ(tolerance_with(Select, 2, 1, 1), 1e-2);
  EXPECT_EQ(tolerance_with(Round, 1), 1e-4);
  EXPECT_EQ(tolerance_with(Select, 2, 0, 1), 1e-4);
}

}  // namespace
}  // namespace kiln::tune
