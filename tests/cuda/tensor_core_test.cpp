// Which tensor-core tactics are offered, and that they compile. host/ and gpu/ run them.

#include <gtest/gtest.h>

#include <algorithm>
#include <array>
#include <utility>

#include "cuda/backend.h"
#include "cuda/plan.h"
#include "cuda/runtime/compiler.h"
#include "cuda/tensor_core/wgmma_shape.h"
#include "cuda/tensor_core_cases.h"
#include "fuse/chain.h"
#include "ir/text.h"
#include "support/format.h"

namespace kiln::cuda::test {
namespace {

const DeviceInfo kHopper = {.capability = 90,
                            .sm_count = 132,
                            .shared_bytes_per_block = 227 << 10,
                            .shared_bytes_per_sm = 228 << 10,
                            .l2_bytes = 50 << 20};
const DeviceInfo kAmpere = {.capability = 86,
                            .sm_count = 28,
                            .shared_bytes_per_block = 99 << 10,
                            .shared_bytes_per_sm = 100 << 10,
                            .l2_bytes = 3 << 20};

constexpr std::string_view kLinear = "%w = constant float32[64,768] {1}\n%y = matmul(%x, %w)";
constexpr std::string_view kConv =
    "%w = constant float32[64,3,3,64] {1}\n"
    "%y = conv(%x, %w) size=[3,3] stride=[1,1] dilation=[1,1] pad_before=[1,1] output=[14,14]";
constexpr std::string_view kNarrowConv =
    "%w = constant float32[96,1,1,16] {1}\n%part = slice(%x) starts=[0,0,0,0] sizes=[n,14,14,16] "
    "steps=[1,1,1,1]\n"
    "%y = conv(%part, %w) size=[1,1] stride=[1,1] dilation=[1,1] pad_before=[0,0] output=[14,14]";
constexpr std::string_view kStem =
    "%w = constant float32[32,3,3,3] {1}\n%rgb = slice(%x) starts=[0,0,0,0] sizes=[n,14,14,3] "
    "steps=[1,1,1,1]\n"
    "%y = conv(%rgb, %w) size=[3,3] stride=[2,2] dilation=[1,1] pad_before=[1,1] output=[7,7]";
constexpr std::string_view kAttention = "%y = attention(%x, %x, %x)";

fuse::Problem last_problem(std::string_view nodes, DataType storage = DataType::Float16,
                           bool allow_tf32 = false) {
  const fuse::Schedule schedule =
      fuse::schedule(ir::parse_graph(kiln::format("input %x: float32[n,14,14,64]\n{}\noutput %y", nodes)),
                     {.float32_storage = storage, .allow_tf32 = allow_tf32, .in_place_conv_channels = 4});
  return std::get<fuse::Layer>(schedule.steps.back()).problem;
}

TEST(TensorCores, ServeEachProductOnEachGpuThatHasThem) {
  const std::array<std::string_view, 3> rows[] = {{kLinear, "wgmma", "mma"},
                                                  {kConv, "wgmma", "mma"},
                                                  {kStem, "stem", "stem"},
                                                  {kAttention, "wgmma_attention", "flash"}};
  for (const auto& [nodes, on_hopper, on_ampere] : rows) {
    for (const std::int64_t batch : {1, 7, 512}) {
      EXPECT_EQ(shortlist(last_problem(nodes), {{"n", batch}}, kHopper).front().name, on_hopper);
      EXPECT_EQ(shortlist(last_problem(nodes), {{"n", batch}}, kAmpere).front().name, on_ampere);
    }
  }
}

TEST(TensorCores, LeaveTinyAttentionToTheKernelThatRoundsNoWeight) {
  const fuse::Problem problem = last_problem(
      "%few = slice(%x) starts=[0,0,0,0] sizes=[n,2,2,64] steps=[1,1,1,1]\n%y = attention(%few, %few, %few)");
  EXPECT_EQ(shortlist(problem, {{"n", 1}}, kHopper).front().name, "simt_attention");
  EXPECT_EQ(shortlist(problem, {{"n", 512}}, kHopper).front().name, "wgmma_attention");
}

TEST(TensorCores, TakeFloat32OnlyWhereTf32IsAllowed) {
  EXPECT_EQ(shortlist(last_problem(kConv, DataType::Float32, true), {{"n", 1}}, kHopper).front().name,
            "wgmma");
  EXPECT_EQ(shortlist(last_problem(kConv, DataType::Float32, false), {{"n", 1}}, kHopper).front().name,
            "simt_product");
}

TEST(TensorCores, RefuseAPlanThatNoSizeCouldUse) {
  // The copy engine cannot repeat the queries for each batch.
  const fuse::Problem problem = last_problem(R"(
    input %learnt: float16[1,4,14,64]
    %keys = cast(%x) to=float16
    %queries = broadcast(%learnt) shape=[n,4,14,64]
    %y = attention(%queries, %keys, %keys))");
  const tune::Tactic for_one = shortlist(specialised(problem, {{"n", 1}}), {}, kHopper).front();
  ASSERT_EQ(for_one.name, "wgmma_attention");
  EXPECT_FALSE(make_plan(problem, for_one, kHopper));
  EXPECT_EQ(shortlist(problem, {{"n", 1}}, kHopper).front().name, "flash");
}

void expect_damage_refused(const fuse::Problem& problem, const Bindings& sizes) {
  for (const tune::Tactic& legal : shortlist(problem, sizes, kHopper)) {
    for (const auto& [parameter, value] : legal.parameters) {
      for (const std::int64_t damaged :
           {std::int64_t{0}, -value, value + 1000, value + (std::int64_t{1} << 32)}) {
        tune::Tactic tactic = legal;
        tactic.parameters[parameter] = damaged;
        EXPECT_FALSE(make_plan(problem, tactic, kHopper)) << to_string(tactic);
      }
    }
  }
}

TEST(TensorCores, RefuseParametersThatADamagedFileMightHold) {
  for (const std::string_view nodes : {kLinear, kConv, kStem, kAttention})
    expect_damage_refused(last_problem(nodes), {{"n", 8}});
}

fuse::Problem product_with_norm(int depth, int columns) {
  const fuse::Schedule schedule = fuse::schedule(
      ir::parse_graph(kiln::format("input %x: float16[n,{0}]\n%w = constant float16[{0},{1}] {{1}}\n"
                                   "%p = matmul(%x, %w)\n%y = norm(%p) axes=[1] epsilon=1e-5\noutput %y",
                                   depth, columns)),
      {});
  return fuse::find_chains(schedule, 2).at(0).layer.problem;
}

TEST(TensorCores, TakeANormWhereWholeRowsFillTheGpu) {
  const auto first_choice = [](int columns, std::int64_t rows, const DeviceInfo& device) {
    return shortlist(product_with_norm(2048, columns), {{"n", rows}}, device).front().name;
  };
  EXPECT_EQ(first_choice(512, 8192, kHopper), "wgmma_norm");
  EXPECT_EQ(first_choice(1024, 8, kHopper), "plain");
  EXPECT_EQ(first_choice(520, 8192, kHopper), "plain");
  EXPECT_EQ(first_choice(8192, 8192, kHopper), "plain");
  EXPECT_EQ(first_choice(512, 8192, kAmpere), "plain");
}

TEST(TensorCores, AProductWithANormCompiles) {
  if (!has_compiler()) GTEST_SKIP() << "NVRTC is not installed";
  for (const int columns : {32, 96}) {
    const tune::Tactic tactic = WgmmaTiling{.columns = 32}.tactic("wgmma_norm");
    const Plan plan = make_plan(product_with_norm(128, columns), tactic, kHopper).value();
    EXPECT_EQ(plan.keeps_scratch_blank, columns > 32);
    EXPECT_FALSE(compile_cubin(plan.stages.front().source, kHopper.capability).empty());
  }
}

/// The chain of all `links` products, each with a ReLU, from rows of `depth` through `wide` columns and back.
fuse::Problem narrow_products(int depth, int wide, int links) {
  std::string text = kiln::format("input %y0: float16[n,{}]\n%zero = constant float16[] {{0}}\n", depth);
  for (int i = 1, from = depth; i <= links; ++i) {
    const int to = i == links - 1 ? wide : depth;
    text += kiln::format(
        "%w{0} = constant float16[{2},{3}] {{1}}\n%p{0} = matmul(%y{1}, %w{0})\n%y{0} = max(%p{0}, %zero)\n",
        i, i - 1, std::exchange(from, to), to);
  }
  const fuse::Schedule schedule =
      fuse::schedule(ir::parse_graph(kiln::format("{}output %y{}", text, links)), {});
  return fuse::find_chains(schedule, links).at(links - 2).layer.problem;
}

TEST(TensorCores, ChainProductsWhereTheTensorBetweenThemIsCostly) {
  const auto first_choice = [](const fuse::Problem& chain, std::int64_t rows, const DeviceInfo& device) {
    return shortlist(chain, {{"n", rows}}, device).front().name;
  };
  EXPECT_EQ(first_choice(narrow_products(96, 384, 2), 100'000, kHopper), "wgmma_pair");
  EXPECT_EQ(first_choice(narrow_products(64, 256, 3), 100'000, kHopper), "wgmma_chain");
  EXPECT_EQ(first_choice(narrow_products(256, 1024, 2), 64, kHopper), "plain");
  EXPECT_EQ(first_choice(narrow_products(768, 3072, 2), 100'000, kHopper), "plain");
  EXPECT_EQ(first_choice(narrow_products(96, 384, 2), 100'000, kAmpere), "plain");
}

TEST(TensorCores, RefuseDamagedParametersOfChains) {
  for (const fuse::Problem& chain : {narrow_products(96, 384, 2), narrow_products(64, 256, 3)})
    expect_damage_refused(chain, {{"n", 100'000}});
}

void expect_each_chain_compiles(const std::vector<Case>& cases, const std::vector<tune::Tactic>& tactics) {
  for (const Case& test_case : cases) {
    SCOPED_TRACE(test_case.name);
    const fuse::Problem chain = trials_of(test_case).back().problem;
    std::optional<Plan> plan;
    for (const tune::Tactic& tactic : tactics) {
      if (!plan) plan = make_plan(chain, tactic, kHopper);
    }
    EXPECT_FALSE(compile_cubin(plan.value().stages.front().source, kHopper.capability).empty());
  }
}

TEST(TensorCores, EachChainOfProductsCompiles) {
  if (!has_compiler()) GTEST_SKIP() << "NVRTC is not installed";
  for (const Case& test_case : product_chain_cases()) ASSERT_EQ(trials_of(test_case).size(), 1);
  expect_each_chain_compiles(product_chain_cases(), product_chain_tactics());
}

TEST(TensorCores, EachChainOfAttentionCompiles) {
  if (!has_compiler()) GTEST_SKIP() << "NVRTC is not installed";
  expect_each_chain_compiles(attention_chain_cases(), attention_chain_tactics());
}

/// A product's 768 columns as four heads, with `taken` for the keys and values that follow the queries.
fuse::Problem projected_attention(std::string_view length, std::string_view taken) {
  const std::string text = kiln::format(R"(
    input %x: float16[n,{0},256]
    %w = constant float16[256,768] {{1}}
    %p = matmul(%x, %w)
    %all = reshape(%p) shape=[n,{0},12,64]
    %q = slice(%all) starts=[0,0,0,0] sizes=[n,{0},4,64] steps=[1,1,1,1]
    %k = slice(%all) starts=[0,0,4,0] sizes=[n,{1},64] steps=[1,1,1,1]
    %v = slice(%all) starts=[0,0,8,0] sizes=[n,{1},64] steps=[1,1,1,1]
    %y = attention(%q, %k, %v)
    output %y)",
                                        length, taken);
  return fuse::find_chains(fuse::schedule(ir::parse_graph(text), {}), 2).at(0).layer.problem;
}

TEST(TensorCores, TakeAttentionWhereManyShortSequencesAttendToThemselves) {
  const auto first_choice = [](const fuse::Problem& chain, std::int64_t sequences, const DeviceInfo& device) {
    return shortlist(chain, {{"n", sequences}, {"s", 128}}, device).front().name;
  };
  EXPECT_EQ(first_choice(projected_attention("128", "128,4"), 256, kHopper), "wgmma_heads");
  EXPECT_EQ(first_choice(projected_attention("128", "128,4"), 256, kAmpere), "plain");
  EXPECT_EQ(first_choice(projected_attention("128", "128,4"), 1, kHopper), "plain");
  EXPECT_EQ(first_choice(projected_attention("128", "120,4"), 256, kHopper), "plain");
  EXPECT_EQ(first_choice(projected_attention("128", "128,2"), 256, kHopper), "plain");
  EXPECT_EQ(first_choice(projected_attention("257", "257,4"), 256, kHopper), "plain");
  // Nearly half of each tile would be padding.
  EXPECT_EQ(first_choice(projected_attention("66", "66,4"), 256, kHopper), "plain");
  EXPECT_EQ(first_choice(projected_attention("s", "s,4"), 256, kHopper), "plain");
  expect_damage_refused(projected_attention("128", "128,4"), {{"n", 256}});
}

TEST(TensorCores, ServeBytesAndPackedAndSparseWeights) {
  if (!has_compiler()) GTEST_SKIP() << "NVRTC is not installed";
  const auto check = [](const Case& test_case, std::string_view family, const DeviceInfo& device) {
    SCOPED_TRACE(kiln::format("{} with {}", test_case.name, family));
    const Trial trial = trials_of(test_case).back();
    const std::vector<tune::Tactic> tactics = shortlist(trial.problem, trial.sizes, device);
    const auto tactic = std::ranges::find(tactics, family, &tune::Tactic::name);
    ASSERT_NE(tactic, tactics.end());
    const Plan plan = make_plan(trial.problem, *tactic, device).value();
    EXPECT_FALSE(compile_cubin(plan.stages.front().source, device.capability).empty());
  };
  const std::vector<Case> bytes = byte_product_cases();
  check(bytes.front(), "wgmma", kHopper);
  check(bytes[3], "mma", kAmpere);
  check(bytes.back(), "wgmma", kHopper);
  check(bytes.back(), "mma", kHopper);
  check(bytes.back(), "simt_product", kAmpere);
  check(packed_product_cases().front(), "packed_rows", kAmpere);
  check(packed_product_cases().front(), "packed_fragments", kAmpere);
  check(packed_product_cases()[1], "packed_fragments", kHopper);
  check(packed_product_cases().back(), "mma", kAmpere);
  check(packed_product_cases()[1], "wgmma_packed", kHopper);
  check(packed_product_cases().back(), "wgmma_packed", kHopper);
  check(sparse_product_cases().back(), "wgmma_sparse", kHopper);
}

fuse::Problem packed_problem(std::string_view type, int block) {
  return trials_of(packed_case(type, 100, 192, 8, 4, block, true)).back().problem;
}

TEST(TensorCores, ExpandPackedWeightsWhereAnInstructionLiesInOneBlock) {
  const auto first_choice = [](const fuse::Problem& problem, const DeviceInfo& device) {
    return shortlist(problem, {}, device).front().name;
  };
  for (const int block : {16, 32, 64, 128, 192, 200})
    EXPECT_EQ(first_choice(packed_problem("float16", block), kHopper), "wgmma_packed") << block;
  for (const int block : {8, 48, 96})
    EXPECT_EQ(first_choice(packed_problem("float16", block), kHopper), "mma") << block;
  EXPECT_EQ(first_choice(packed_problem("float16", 32), kAmpere), "mma");
  EXPECT_EQ(first_choice(packed_problem("float32", 32), kHopper), "simt_product");
  expect_damage_refused(packed_problem("bfloat16", 32), {});
}

TEST(TensorCores, LeaveBroadcastRowsToMma) {
  for (const std::string_view product : {"%w = constant float16[1024,64] {1}\n%y = matmul(%x, %w)",
                                         "%c = constant uint8[64,512] {1}\n%s = constant float32[64,8] "
                                         "{1}\n%y = packed_matmul(%x, %c, %s) bits=4 block=128"}) {
    const fuse::Schedule schedule = fuse::schedule(
        ir::parse_graph(kiln::format(
            "input %v: float16[1,1024]\n%x = broadcast(%v) shape=[200,1024]\n{}\noutput %y", product)),
        {});
    EXPECT_EQ(shortlist(std::get<fuse::Layer>(schedule.steps.back()).problem, {}, kHopper).front().name,
              "mma");
  }
}

int code_at(const Tensor& codes, std::int64_t index, int bits) {
  return (codes.values<std::uint8_t>()[index * bits / 8] >> (index * bits % 8)) & ((1 << bits) - 1);
}

// Walks the packed constants as a kernel does, and takes each place's meaning from the layout of wgmma's
// operand.
TEST(TensorCores, PackEachCodeBesideItsScale) {
  constexpr std::int64_t kDepth = 200;
  constexpr std::int64_t kColumns = 37;
  for (const auto& [bits, block] : {std::pair{4, 16}, {8, 32}, {4, 128}, {8, 200}}) {
    SCOPED_TRACE(kiln::format("{} bits in {}s", bits, block));
    const Trial trial = trials_of(packed_case("float16", 9, kDepth, kColumns, bits, block, true)).back();
    const Plan plan = make_plan(trial.problem, packed_tactics().front(), kHopper).value();
    std::vector<Tensor> given;
    std::vector<Tensor> packed;
    for (const Packing& packing : plan.packings)
      packed.push_back(packing.pack(given.emplace_back(trial.operands[packing.operand])));
    ASSERT_EQ(packed.size(), 3);
    const WgmmaShape shape = packed_wgmma_shape(trial.problem, kHopper).value();
    const WgmmaShape::Codes codes = shape.codes.value();
    const std::int64_t blocks = given[1].size() / kColumns;
    const std::int64_t per_vector = 128 / bits;
    for (std::int64_t place = 0; place < shape.steps() * shape.packed_columns() * 64; ++place) {
      const std::int64_t step = place / 64 / shape.packed_columns();
      const std::int64_t lane = place / per_vector % 32;
      const std::int64_t own = (place % 1024 / per_vector / 32 * per_vector) + (place % per_vector);
      const std::int64_t column =
          (place / 1024 * 16 % shape.packed_columns()) + (lane / 4 * 2) + (own / 2 % 2);
      if (column >= kColumns) continue;
      const std::int64_t in_step = (own / 4 * 8) + (lane % 4 * 2) + (own % 2);
      const std::int64_t k = std::min((step * 64) + in_step, kDepth - 2 + (own % 2));
      ASSERT_EQ(code_at(packed[0], place, bits), code_at(given[0], (column * blocks * block) + k, bits));
      const std::int64_t line = (step / codes.steps_per_block * shape.packed_columns()) + column;
      for (const int operand : {1, 2}) {
        ASSERT_EQ(packed[operand].values<float>()[((line * 64) + in_step) * codes.blocks_per_step / 64],
                  given[operand].values<float>()[(column * blocks) + (k / block)]);
      }
    }
  }
}

TEST(TensorCores, EachTacticCompiles) {
  if (!has_compiler()) GTEST_SKIP() << "NVRTC is not installed";
  const std::array problems = {last_problem(kConv), last_problem(kNarrowConv),
                               last_problem(kNarrowConv, DataType::Float32, true), last_problem(kStem),
                               last_problem(kAttention)};
  for (const tune::Tactic& tactic : tensor_core_tactics()) {
    SCOPED_TRACE(to_string(tactic));
    const DeviceInfo& device = tactic.name.starts_with("wgmma") ? kHopper : kAmpere;
    const auto* problem = std::ranges::find_if(problems, [&](const fuse::Problem& candidate) {
      return make_plan(candidate, tactic, device).has_value();
    });
    ASSERT_NE(problem, problems.end());
    const Plan plan = make_plan(*problem, tactic, device).value();
    EXPECT_FALSE(compile_cubin(plan.stages.front().source, device.capability).empty());
  }
}

}  // namespace
}  // namespace kiln::cuda::test
