// Every tactic against the reference, on shapes that leave remainders in every loop.

#include <gtest/gtest.h>

#include <algorithm>
#include <array>
#include <limits>
#include <numeric>
#include <random>

#include "cpu/check.h"
#include "fuse/random_graph.h"
#include "ir/text.h"
#include "support/format.h"
#include "testing/tensors.h"

namespace kiln::cpu::test {
namespace {

constexpr double kInfinity = std::numeric_limits<double>::infinity();
constexpr double kNan = std::numeric_limits<double>::quiet_NaN();

/// Statements are separated by semicolons, and `%y` is an output.
ir::Graph graph_of(std::string text) {
  std::ranges::replace(text, ';', '\n');
  return ir::parse_graph(text + "\noutput %y\n");
}

/// Checks a graph on random inputs, with the symbol `n` as 3, and that a layer of it has that plain tactic.
void check(const std::string& family, const std::string& text, int most_links = 1) {
  SCOPED_TRACE(text);
  const ir::Graph graph = graph_of(text);
  const auto names = check_layers(graph, kiln::test::random_inputs(graph, {{"n", 3}}), most_links);
  EXPECT_TRUE(names.contains(family)) << "its tactics are " << join(names, ", ");
}

/// The same with some elements of the first input replaced.
void check_with(const std::string& text, const std::vector<std::pair<int, double>>& elements) {
  SCOPED_TRACE(text);
  const ir::Graph graph = graph_of(text);
  std::vector<Tensor> inputs = kiln::test::random_inputs(graph);
  std::vector<double> values = kiln::test::values_of(inputs[0]);
  for (const auto& [position, value] : elements) values.at(position) = value;
  inputs[0] = kiln::test::tensor_of(inputs[0].type(), inputs[0].shape(), values);
  check_layers(graph, inputs);
}

/// Ways to go on from `%r`, which has this shape, to `%y`.
std::vector<std::string> epilogues(const Extents& shape) {
  Extents row(shape.size(), 1);
  row.back() = shape.back();
  Extents column = shape;
  column.back() = 1;
  Extents reversed(shape.size());
  std::iota(reversed.rbegin(), reversed.rend(), 0);
  const std::string biased = kiln::format("input %bias: float32{}; %s = add(%r, %bias);", row);
  const std::string bounds = "%low = constant float32[] {-0.25}; %high = constant float32[] {0.5};";
  return {
      biased + kiln::format("input %z: float32{}; %t = add(%z, %s);", shape) + bounds +
          "%u = max(%t, %low); %y = min(%u, %high)",
      kiln::format("input %g: float32{0}; input %h: float32{0}; %s = mul(%r, %g); %y = add(%s, %h)", row),
      bounds + "%s = min(%r, %low); %y = max(%s, %high)",
      biased + "%y = gelu(%s)",
      biased + "%t = sigmoid(%s); %y = mul(%s, %t); output %s",
      kiln::format("input %z: float32{}; %y = sub(%z, %r)", column),
      biased + kiln::format("%y = transpose(%s) permutation={}", reversed),
      "%y = cast(%r) to=float16",
  };
}

std::string matmul(const Extents& a, const Extents& b, const char* type = "float32") {
  return kiln::format("input %a: {0}{1}; input %b: {0}{2}; %r = matmul(%a, %b);", type, a, b);
}

const std::string kAsIs = "%y = neg(%r)";

struct Windowed {
  Extents x;
  Extents size;
  Extents stride;
  Extents dilation;
  Extents pad;
  Extents output;

  std::string attributes() const {
    return kiln::format("size={} stride={} dilation={} pad_before={} output={}", size, stride, dilation, pad,
                        output);
  }

  std::string conv(std::int64_t outputs, std::int64_t groups = 1, const char* op = "conv",
                   const char* type = "float32") const {
    Extents weights = size;
    weights.insert(weights.begin(), outputs);
    weights.push_back(x.back() / groups);
    return kiln::format("input %x: {0}{1}; input %w: {0}{2}; %r = {3}(%x, %w) {4} groups={5};", type, x,
                        weights, op, attributes(), groups);
  }

  std::string pool(const std::string& kind, const char* type = "float32") const {
    const std::string pad_after = kind == "padded_average" ? kiln::format("pad_after={}", pad) : "";
    return kiln::format("input %x: {}{}; %r = pool(%x) kind={} {} {};", type, x, kind, attributes(),
                        pad_after);
  }
};

/// Some of these have pixels whose taps are all in the padding.
Windowed random_window(std::mt19937& random, std::int64_t channels, bool transposed) {
  const auto between = [&](int low, int high) {
    return static_cast<std::int64_t>(low + random() % (high - low + 1));
  };
  const std::int64_t rank = between(1, 3);
  Windowed window{.x = {between(1, 2)}};
  for (int axis = 0; axis < rank; ++axis) {
    const std::int64_t input = between(1, rank == 1 ? 90 : rank == 2 ? 11 : 4);
    window.x.push_back(input);
    window.size.push_back(between(1, rank == 3 ? 2 : 4));
    window.stride.push_back(between(1, rank == 3 ? 2 : 3));
    window.dilation.push_back(between(0, 2) == 0 ? 2 : 1);
    window.pad.push_back(between(transposed ? -1 : 0, 2));
    window.output.push_back((transposed ? input * window.stride.back() : input / window.stride.back()) +
                            between(1, 2));
  }
  window.x.push_back(channels);
  return window;
}

const Windowed kSame3x3 = {{2, 9, 7, 19}, {3, 3}, {1, 1}, {1, 1}, {1, 1}, {9, 7}};

/// Makes a graph of floats multiply `type` by int8.
std::string of_bytes(std::string text, const std::string& type) {
  constexpr std::string_view kFloat = "float32";
  text.replace(text.find(kFloat), kFloat.size(), type);
  return text.replace(text.find(kFloat), kFloat.size(), "int8");
}

TEST(Tactics, ProductsOfBytes) {
  const std::string requantized =
      "%gain = constant float32[] {0.00390625}; %s = mul(%r, %gain); %y = quantize(%s) to=uint8";
  std::mt19937 random(5);
  for (const std::string type : {"int8", "uint8"}) {
    for (const std::int64_t rows : {1, 5, 6, 53}) {
      for (const std::int64_t columns : {3, 16, 40, 93})
        check("integer_gemm", of_bytes(matmul({rows, 67}, {67, columns}), type) + kAsIs);
    }
    for (const std::string& epilogue : epilogues({2, 9, 37}))
      check("integer_gemm", of_bytes(matmul({2, 9, 18}, {2, 18, 37}), type) + epilogue);
    for (int trial = 0; trial < 12; ++trial) {
      const Windowed window = random_window(random, trial < 6 ? 14 : 24, false);
      check("integer_gemm", of_bytes(window.conv(22, 1 + trial % 2), type) + requantized);
    }
    for (const std::int64_t pad : {0, 1}) {
      const Windowed window = {{2, 9, 8, 32}, {3, 3}, {1, 1}, {1, 1}, {pad, pad}, {7 + 2 * pad, 6 + 2 * pad}};
      for (const std::string& epilogue : {kAsIs, requantized})
        check("integer_gemm", of_bytes(window.conv(43), type) + epilogue);
    }
  }
}

// Every factor is a power of two or a whole number, so nothing depends on which steps are fused.
TEST(Tactics, RequantisingEpilogues) {
  const char* const twice =
      "%t = round(%s); %u = add(%t, %zero); %q = quantize(%u) to=uint8; %v = cast(%q) to=float32;"
      "%w = sub(%v, %zero); %x = mul(%w, %half); %c = cast(%unsigned) to=float32; %d = sub(%c, %zero);"
      "%e = mul(%d, %half); %f = add(%x, %e); %y = quantize(%f) to=int8";
  for (const int columns : {7, 64, 150}) {
    const std::string head =
        of_bytes(matmul({11, 12}, {12, columns}), "uint8") +
        kiln::format(
            "input %signed: int8[11,{0}]; input %unsigned: uint8[11,{0}]; input %z: float32[11,{0}];"
            "%scale = constant float32[1,{0}] {{0.0078125}}; %bias = constant float32[1,{0}] {{3}};",
            columns) +
        "%half = constant float32[] {0.5}; %zero = constant float32[] {19}; %nan = constant float32[] {nan};"
        "%scaled = mul(%r, %scale); %s = add(%scaled, %bias);";
    for (const char* rest :
         {"%y = quantize(%s) to=int8", "%y = quantize(%scaled) to=uint8",
          "%t = add(%z, %s); %u = max(%t, %half); %y = min(%u, %zero)", "%y = sub(%zero, %s)",
          "%t = mul(%s, %nan); %y = quantize(%t) to=int8",
          "%q = quantize(%s) to=int8; %y = cast(%q) to=float32",
          "%c = cast(%signed) to=float32; %d = mul(%c, %half); %t = add(%d, %s); %y = quantize(%t) to=uint8",
          twice})
      check("integer_gemm", head + rest);
  }
}

TEST(Tactics, PackedWeights) {
  for (const int rows : {1, 4, 29}) {
    for (const auto [bits, depth, block] : {std::array{4, 96, 32}, {4, 45, 6}, {8, 70, 16}}) {
      const int blocks = (depth + block - 1) / block;
      for (const char* zeros : {"", ", %zeros"}) {
        check("packed_gemm",
              kiln::format(
                  "input %x: float32[{0},{1}]; input %codes: uint8[37,{2}]; input %scales: float32[37,{3}];"
                  "input %zeros: float32[37,{3}]; %y = packed_matmul(%x, %codes, %scales{4}) bits={5} "
                  "block={6}",
                  rows, depth, blocks * block * bits / 8, blocks, zeros, bits, block));
      }
    }
  }
}

TEST(Tactics, MatMulOfEveryTileShape) {
  for (const std::int64_t rows : {1, 2, 3, 4, 5, 6, 7, 8, 13}) {
    for (const std::int64_t columns : {4, 8, 12, 16, 24, 32, 48, 61, 64}) {
      check("gemm", matmul({rows, 17}, {17, columns}) + "%y = reshape(%r) shape=[" +
                        std::to_string(rows * columns) + "]");
    }
  }
}

TEST(Tactics, MatMul) {
  for (const auto& [a, b] : std::vector<std::pair<Extents, Extents>>{{{1, 1}, {1, 1}},
                                                                     {{1, 900}, {900, 257}},
                                                                     {{300, 70}, {70, 1}},
                                                                     {{101, 410}, {410, 147}},
                                                                     {{5, 0}, {0, 9}},
                                                                     {{2, 3, 5, 20}, {20, 33}},
                                                                     {{2, 1, 9, 20}, {1, 3, 20, 33}},
                                                                     {{2, 3, 9, 20}, {2, 1, 20, 5}},
                                                                     {{2, 3, 9, 20}, {1, 1, 20, 5}},
                                                                     {{7, 1, 40}, {7, 40, 70}}}) {
    check("gemm", matmul(a, b) + kAsIs);
  }
  check("gemm",
        "input %a: float32[n,9,4,21]; input %b: float32[n,37,4,21];"
        "%p = transpose(%a) permutation=[0,2,1,3]; %q = transpose(%b) permutation=[0,2,3,1];"
        "%y = matmul(%p, %q)");
  check("gemm",
        "input %a: float32[n,30]; input %b: float32[40,50];"
        "%p = slice(%a) starts=[0,3] sizes=[n,20] steps=[1,1];"
        "%q = slice(%b) starts=[39,5] sizes=[20,n+30] steps=[-2,1]; %y = matmul(%p, %q)");
  check("gemm", "input %a: float32[20,20]; %r = matmul(%a, %a); %y = add(%r, %a)");
}

TEST(Tactics, Conv) {
  std::mt19937 random(1);
  for (int round = 0; round < 60; ++round) {
    const std::int64_t groups = std::array{1, 1, 2, 3}[random() % 4];
    const std::int64_t channels = groups * std::array{3, 5, 6, 17}[random() % 4];
    check("gemm", random_window(random, channels, false).conv(groups * (1 + random() % 70), groups) + kAsIs);
  }
  check("gemm", Windowed{{1, 5, 5, 4}, {3, 3}, {1, 1}, {1, 1}, {1, 1}, {5, 5}}.conv(8, 4) + kAsIs);
  check("gemm", Windowed{{1, 0, 5, 3}, {3, 3}, {1, 1}, {1, 1}, {2, 1}, {2, 5}}.conv(8) + kAsIs);
  check("gemm", Windowed{{1, 5, 5, 0}, {3, 3}, {1, 1}, {1, 1}, {1, 1}, {5, 5}}.conv(8) + kAsIs);
}

TEST(Tactics, ConvWithTapsThatAreMostlyPadding) {
  for (const std::int64_t gap : {12, 24}) {
    check("gemm",
          Windowed{{2, 14, 14, 20}, {3, 3}, {1, 1}, {gap, gap}, {gap, gap}, {14, 14}}.conv(70) + kAsIs);
  }
}

TEST(Tactics, ConvThreeByThree) {
  check("gemm", Windowed{{1, 1, 1, 1}, {3, 3}, {1, 1}, {1, 1}, {1, 1}, {1, 1}}.conv(1) + kAsIs);
  check("gemm", Windowed{{3, 14, 14, 32}, {3, 3}, {1, 1}, {1, 1}, {1, 1}, {14, 14}}.conv(80) + kAsIs);
  check("gemm", Windowed{{1, 13, 23, 18}, {3, 3}, {1, 1}, {1, 1}, {0, 2}, {11, 25}}.conv(70) + kAsIs);
}

TEST(Tactics, ConvReadsImagesInPlace) {
  for (const char* type : {"float32", "float16"}) {
    for (const char* rest :
         {"[20,7,7,3]; %y = conv(%x, %w) size=[7,7] stride=[2,2] dilation=[1,1] pad_before=[3,3]",
          "[20,2,2,3]; %y = conv(%x, %w) size=[2,2] stride=[2,2] dilation=[1,2] pad_before=[0,0]",
          "[20,1,1,3]; %y = conv(%x, %w) size=[1,1] stride=[2,2] dilation=[1,1] pad_before=[0,0]"}) {
      check("gemm",
            kiln::format("input %image: {}[n,3,21,30]; %wide = cast(%image) to=float32;"
                         "%x = transpose(%wide) permutation=[0,2,3,1]; input %w: float32{} output=[11,14]",
                         type, rest));
    }
  }
  check("gemm",
        "input %all: float32[2,6,5,40]; input %w: float32[9,3,3,20];"
        "%x = slice(%all) starts=[0,0,0,7] sizes=[2,6,5,20] steps=[1,1,1,1];"
        "%y = conv(%x, %w) size=[3,3] stride=[1,1] dilation=[1,1] pad_before=[1,1] output=[6,5]");
}

TEST(Tactics, Depthwise) {
  std::mt19937 random(2);
  for (int round = 0; round < 30; ++round) {
    const std::int64_t channels = std::array{2, 3, 16, 37, 115}[random() % 5];
    check("depthwise", random_window(random, channels, false).conv(channels, channels) + kAsIs);
  }
  check("depthwise", Windowed{{1, 7, 7, 900}, {7, 7}, {1, 1}, {1, 1}, {0, 0}, {1, 1}}.conv(900, 900) + kAsIs);
}

TEST(Tactics, DepthwiseAlongLines) {
  for (const std::int64_t size : {3, 5, 7}) {
    for (const std::int64_t stride : {1, 2}) {
      for (const std::int64_t width : {7, 8, 13, 16, 117}) {
        const Windowed window = {
            {2, 3, width * stride - 1, 21}, {3, size}, {1, stride}, {2, 1}, {1, size / 2}, {2, width}};
        check("depthwise", window.conv(21, 21) + epilogues({2, 2, width, 21})[width % 2 * 3]);
      }
    }
  }
  check("depthwise", Windowed{{1, 2, 32}, {3}, {1}, {1}, {12}, {30}}.conv(32, 32) + kAsIs);
  for (const std::int64_t pad : {0, 2, 3, 4})
    check("depthwise", Windowed{{1, 20, 17}, {5}, {1}, {1}, {pad}, {20}}.conv(17, 17) + kAsIs);
}

TEST(Tactics, ConvInSmallGroups) {
  std::mt19937 random(5);
  for (int round = 0; round < 24; ++round) {
    const std::int64_t groups = 2 + random() % 20;
    const std::int64_t channels = groups * (2 << round % 3);
    const ir::Graph graph = graph_of(random_window(random, channels, false).conv(channels, groups) + kAsIs);
    check_layers(graph, kiln::test::random_inputs(graph));
  }
}

TEST(Tactics, ConvTranspose) {
  std::mt19937 random(3);
  for (int round = 0; round < 40; ++round) {
    const std::int64_t groups = 1 + random() % 2;
    const Windowed window = random_window(random, groups * (1 + random() % 9), true);
    check("conv_transpose", window.conv(groups * (10 + random() % 60), groups, "conv_transpose") + kAsIs);
  }
  for (const std::int64_t groups : {2, 19, 38, 70}) {
    for (const std::int64_t channels : {groups, 2 * groups}) {
      check("depthwise",
            random_window(random, channels, true).conv(channels, groups, "conv_transpose") + kAsIs);
    }
  }
}

TEST(Tactics, Pool) {
  std::mt19937 random(4);
  for (const char* kind : {"max", "sum", "average", "padded_average"}) {
    for (int round = 0; round < 12; ++round)
      check("pool", random_window(random, 1 + random() % 80, false).pool(kind) + kAsIs);
  }
  check_with(kSame3x3.pool("max") + kAsIs, {{0, kNan}, {200, kNan}, {500, kInfinity}, {700, -kInfinity}});
}

std::string attention(const Extents& q, const Extents& v, const std::string& attributes,
                      const std::string& bias = "") {
  const Extents k = {v[0], v[1], v[2], q[3]};
  return (bias.empty() ? "" : "input %m: " + bias + ";") +
         kiln::format(
             "input %q: float32{}; input %k: float32{}; input %v: float32{};"
             "%r = attention(%q, %k, %v{}) scale=0.4 {};",
             q, k, v, bias.empty() ? "" : ", %m", attributes);
}

TEST(Tactics, Attention) {
  check("attention", attention({2, 53, 4, 19}, {2, 83, 2, 70}, "") + kAsIs);
  check("attention", attention({1, 1, 1, 1}, {1, 1, 1, 1}, "") + kAsIs);
  check("attention", attention({1, 3, 2, 8}, {1, 0, 2, 8}, "") + kAsIs);
  for (const char* bias :
       {"float32[2,1,1,37]", "float32[1,3,29,37]", "float16[2,3,29,1]", "float64[1,1,29,37]"}) {
    check("attention", attention({2, 29, 3, 16}, {2, 37, 1, 16}, "", bias) + kAsIs);
  }
  for (const int offset : {-60, -30, -1, 0, 20, 200}) {
    for (const bool zero : {false, true}) {
      const auto attributes = kiln::format("causal=true causal_offset={} zero_masked_rows={}", offset, zero);
      check("attention", attention({1, 55, 2, 8}, {1, 75, 2, 8}, attributes, "float32[1,1,55,75]") + kAsIs);
    }
  }
  check("attention", attention({1, 9, 2, 8}, {1, 0, 2, 8}, "") + kAsIs);
  // Several blocks of keys, and queries that go one by one.
  for (const std::int64_t queries : {2, 70}) {
    const std::string bias = kiln::format("float32[1,1,{},777]", queries);
    check("attention", attention({1, queries, 2, 9}, {1, 777, 1, 75}, "", "float32[1,2,1,777]") + kAsIs);
    for (const int offset : {-1, 380, 707}) {
      const auto attributes = kiln::format("causal=true causal_offset={}", offset);
      check("attention", attention({1, queries, 1, 9}, {1, 777, 1, 5}, attributes, bias) + kAsIs);
    }
  }
  for (const char* attributes : {"", "zero_masked_rows=true"}) {
    // Query 0 sees no key, query 1 only the last, and query 2 meets a NaN.
    std::vector<std::pair<int, double>> biases(1799);
    for (int i = 0; i < std::ssize(biases); ++i) biases[i] = {i, -kInfinity};
    biases.emplace_back(1805, kNan);
    check_with(attention({1, 9, 1, 8}, {1, 900, 1, 8}, attributes, "float32[1,1,9,900]") + kAsIs, biases);
    check_with(attention({1, 3, 1, 8}, {1, 2, 1, 8}, attributes, "float32[1,1,3,2]") + kAsIs,
               {{0, -kInfinity}, {1, -kInfinity}, {2, -kInfinity}, {4, kNan}, {5, -kInfinity}});
  }
}

/// `%name` from `%from`, with a bias and one of three activations.
std::string link(const std::string& name, const std::string& from, const Windowed& window,
                 std::int64_t outputs, std::int64_t groups, int activation) {
  const Extents weights = {outputs, window.size[0], window.size[1], window.x.back() / groups};
  const std::array endings = {
      kiln::format("%{0}l = constant float32[] {{-0.5}}; %{0} = max(%{0}s, %{0}l);", name),
      kiln::format("%{0}g = sigmoid(%{0}s); %{0} = mul(%{0}s, %{0}g);", name),
      kiln::format("%{0} = neg(%{0}s);", name)};
  return kiln::format("input %{0}w: float32{1}; %{0}c = conv(%{2}, %{0}w) {3} groups={4};", name, weights,
                      from, window.attributes(), groups) +
         kiln::format("input %{0}b: float32[1,1,1,{1}]; %{0}s = add(%{0}c, %{0}b);", name, outputs) +
         endings.at(activation % endings.size());
}

Windowed square(const Extents& x, std::int64_t size, std::int64_t stride, std::int64_t pad) {
  const auto output = [&](int axis) { return (x[axis] + 2 * pad - size) / stride + 1; };
  return {x, {size, size}, {stride, stride}, {1, 1}, {pad, pad}, {output(1), output(2)}};
}

TEST(Tactics, DepthFirst) {
  struct Case {
    Extents x;
    std::int64_t feeder_size, channels, size, stride, pad;
    const char* tactic = "depth_first";
  };
  int activation = 0;
  for (const auto& [x, feeder_size, channels, size, stride, pad, tactic] :
       std::vector<Case>{{{2, 13, 9, 5}, 1, 77, 3, 1, 1},
                         {{1, 40, 17, 3}, 3, 28, 3, 2, 1},
                         {{3, 7, 15, 17}, 1, 17, 5, 2, 2},
                         {{1, 9, 14, 6}, 2, 140, 7, 1, 0},
                         {{2, 2, 7, 6}, 1, 33, 5, 1, 2},
                         {{1, 9, 4, 6}, 1, 33, 3, 1, 1, "links"},
                         {{1, 9, 9, 6}, 1, 33, 3, 1, 3, "links"}}) {
    const Windowed feeder = square(x, feeder_size, 1, feeder_size / 2);
    const Windowed filter = square({x[0], feeder.output[0], feeder.output[1], channels}, size, stride, pad);
    const Windowed reader = square({x[0], filter.output[0], filter.output[1], channels}, 1, 1, 0);
    const std::string fed =
        kiln::format("input %x: float32{};", x) + link("f", "x", feeder, channels, 1, ++activation);
    const std::string given = kiln::format("input %f: float32{};", filter.x);
    const std::string read = link("d", "f", filter, channels, channels, activation / 2) +
                             link("y", "d", reader, 31, 1, activation / 3);
    check(tactic, fed + read, 3);
    check(tactic, given + read, 3);
    check(tactic, fed + link("y", "f", filter, channels, channels, activation), 3);
  }
}

TEST(Tactics, DepthFirstBetweenMatMulsAndIntoAnyEpilogue) {
  const std::string filtered = "input %x: float32[2,9,7,10]; input %m: float32[10,19]; %f = matmul(%x, %m);" +
                               link("r", "f", kSame3x3, 19, 19, 0);
  check("depth_first", filtered + "input %v: float32[19,5]; %y = matmul(%r, %v)", 3);
  check("links", filtered + "input %v: float32[19,5]; %y = matmul(%r, %v); output %r", 3);
  for (const std::string& epilogue : epilogues({2, 9, 7, 19})) {
    check("depth_first", filtered + epilogue, 3);
    check("depth_first",
          kiln::format("input %x: float32{};", kSame3x3.x) + link("d", "x", kSame3x3, 19, 19, 0) +
              link("r", "d", square(kSame3x3.x, 1, 1, 0), 19, 1, 0) + epilogue,
          3);
  }
}

TEST(Tactics, LinksWhoseWeightsAreHandedOver) {
  check("links", matmul({9, 5}, {5, 9}) + "%y = matmul(%r, %r)", 3);
}

TEST(Tactics, Epilogues) {
  const std::string norm = "input %x: float32[9,7,37]; %r = norm(%x) epsilon=1e-05 axes=";
  for (const auto& [family, anchor, shape] : std::vector<std::tuple<std::string, std::string, Extents>>{
           {"gemm", matmul({2, 25, 40}, {40, 83}), {2, 25, 83}},
           {"gemm", matmul({1, 3, 400}, {400, 1501}), {1, 3, 1501}},
           {"gemm", kSame3x3.conv(35), {2, 9, 7, 35}},
           {"depthwise", kSame3x3.conv(19, 19), {2, 9, 7, 19}},
           {"conv_transpose", kSame3x3.conv(21, 1, "conv_transpose"), {2, 9, 7, 21}},
           {"pool", kSame3x3.pool("average"), {2, 9, 7, 19}},
           {"attention", attention({2, 9, 3, 8}, {2, 5, 3, 20}, ""), {2, 9, 3, 20}},
           {"rows", norm + "[2];", {9, 7, 37}},
           {"rows", norm + "[1,2];", {9, 7, 37}},
           {"statistics", norm + "[1];", {9, 7, 37}},
           {"reduce", "input %x: float32[9,7,37]; %r = reduce(%x) kind=sum axes=[1];", {9, 1, 37}}}) {
    for (const std::string& epilogue : epilogues(shape)) check(family, anchor + epilogue);
  }
}

TEST(Tactics, ClampKeepsNan) {
  check_with(matmul({7, 5}, {5, 40}) + epilogues({7, 40}).front(), {{0, kNan}, {11, kInfinity}});
}

TEST(Tactics, NormAndSoftmax) {
  for (const char* shape : {"[n,1]", "[70,5]", "[33,129]", "[2,9001]"}) {
    for (const char* op : {"norm(%p) axes=[1] epsilon=1e-05", "norm(%p) axes=[1] epsilon=0.1 centred=false",
                           "softmax(%p) axis=1", "softmax(%p) axis=1 log=true"}) {
      check("rows", kiln::format("input %p: float32{}; %y = {}", shape, op));
      check("rows", kiln::format("input %a: float32{0}; input %b: float32{0}; %p = add(%a, %b); %y = {1}",
                                 shape, op));
      check("statistics", kiln::format("input %p: float64{}; %y = {}", shape, op));
    }
  }
  check("statistics", "input %x: float32[2,150,33,6]; %y = norm(%x) axes=[1,3] epsilon=1e-05");
  check("statistics", "input %x: float32[n,21,700]; %y = softmax(%x) axis=1");
  for (const char* op :
       {"softmax(%x) axis=1", "softmax(%x) axis=1 log=true", "norm(%x) axes=[1] epsilon=1e-05"}) {
    check_with(kiln::format("input %x: float32[6,2]; %y = {}", op),
               {{0, kNan}, {2, kInfinity}, {4, -kInfinity}, {6, -kInfinity}, {7, -kInfinity}, {8, 1e4}});
  }
}

TEST(Tactics, Reduce) {
  for (const auto& [shape, axes] : std::vector<std::pair<std::string, Extents>>{{"[700,3]", {1}},
                                                                                {"[3,9001]", {1}},
                                                                                {"[n,49,600]", {1}},
                                                                                {"[2,300,40]", {1}},
                                                                                {"[5,20,2]", {1}},
                                                                                {"[2,4,700]", {1}},
                                                                                {"[2,5,3,90]", {0, 2}},
                                                                                {"[70,600]", {0}},
                                                                                {"[3,0,5]", {1}},
                                                                                {"[6,5,4,7]", {0, 2}},
                                                                                {"[2,90,40,3]", {1, 3}},
                                                                                {"[6,5,4,7]", {0, 2, 3}}}) {
    for (const std::string kind : {"sum", "mean", "product", "max", "min", "arg_max", "arg_min"}) {
      if (kind.starts_with("arg") && axes.size() > 1) continue;
      check("reduce",
            kiln::format("input %x: float32{}; %y = reduce(%x) kind={} axes={}", shape, kind, axes));
    }
  }
  for (const std::string kind : {"sum", "mean", "product", "max", "min", "arg_max", "arg_min"}) {
    for (const char* type : {"float16", "float64", "int8", "int64", "uint8", "uint64"}) {
      for (const int depth : {0, 5, 90}) {
        check("reduce",
              kiln::format("input %x: {}[4,{},6]; %y = reduce(%x) kind={} axes=[1]", type, depth, kind));
      }
    }
    for (const int axis : {0, 1}) {
      check_with(kiln::format("input %x: float32[20,40]; %y = reduce(%x) kind={} axes=[{}]", kind, axis),
                 {{0, kNan}, {57, kNan}, {79, kNan}, {130, kInfinity}, {299, -kInfinity}});
    }
  }
  check_with("input %x: float32[1,4]; %y = reduce(%x) kind=product axes=[1]",
             {{0, 1e30}, {1, 1e30}, {2, 1e-30}, {3, 1e-30}});
  check("reduce", "input %x: float32[2,50,600]; %p = abs(%x); %y = reduce(%p) kind=sum axes=[1]");
  check("reduce",
        "input %x: float32[9,20,31]; input %z: float32[9,1,31]; %p = mul(%x, %z); %y = reduce(%p) kind=max "
        "axes=[0]");
  check("reduce", "input %x: bool[40,3]; %y = reduce(%x) kind=min axes=[1]");
}

TEST(Tactics, OtherTypes) {
  check("scalar", kSame3x3.pool("max", "uint8") + kAsIs);
  for (const char* type : {"float16", "float64", "int32", "uint16", "uint64"}) {
    check("scalar", matmul({2, 1, 3, 9}, {1, 4, 9, 5}, type) + kAsIs);
    check("scalar", kSame3x3.conv(4, 1, "conv", type) + kAsIs);
    check("scalar", kSame3x3.pool("max", type) + kAsIs);
  }
}

TEST(Tactics, Movement) {
  for (const char* type : {"float32", "uint8", "float16", "int64"}) {
    for (const char* rest :
         {"[n,70,131]; %y = transpose(%x) permutation=[0,2,1]",
          "[2,3,33,47]; %y = transpose(%x) permutation=[0,2,3,1]",
          "[2,33,47,3]; %y = transpose(%x) permutation=[0,3,1,2]",
          "[5,2,2,9,13]; %y = transpose(%x) permutation=[0,3,1,4,2]",
          "[9,5000]; %y = slice(%x) starts=[8,4999] sizes=[4,2500] steps=[-2,-2]",
          "[7,1]; %y = broadcast(%x) shape=[7,3000]",
          "[9,70]; input %i: int32[40,1]; %y = gather(%x, %i) axis_of=[-1,1] shape=[40,70]",
          "[9,7]; input %i: int64[9,70]; %y = gather(%x, %i) axis_of=[0,-1] shape=[9,70]"}) {
      check("map", kiln::format("input %x: {}{}", type, rest));
    }
    check("map", kiln::format("input %x: {0}[n,20,33]; input %fill: {0}[];"
                              "%y = pad(%x, %fill) before=[0,2,1] after=[1,0,3]",
                              type));
  }
}

TEST(Tactics, MapsInPieces) {
  const std::string parts =
      "input %a: float32[n,40,30]; input %b: float32[n,40,1]; input %c: float32[n,40,9];"
      "%fill = constant float32[] {2}; %e = exp(%a); %r = concat(%e, %b, %c) axis=2;";
  for (const char* rest : {
           "%y = tanh(%r)",
           "%p = pad(%r, %fill) before=[1,2,3] after=[2,1,4]; %y = neg(%p)",
           "%t = transpose(%r) permutation=[0,2,1]; %y = sub(%r, %t)",
           "%s = slice(%r) starts=[0,0,39] sizes=[n,40,20] steps=[1,1,-2]; %y = neg(%s)",
           // Coordinates and gathered positions count from the start of the whole.
           "%i = iota() size=40; %f = cast(%i) to=float32; %g = reshape(%f) shape=[1,1,40]; %y = mul(%r, %g)",
           "input %i: int32[1,50,1]; %y = gather(%r, %i) axis_of=[0,-1,2] shape=[n,50,40]",
       }) {
    check("map", parts + rest);
  }
}

TEST(Tactics, IndicesThatRepeat) {
  check("map",
        "input %x: float32[5,7,9]; input %i: int32[1,90,1]; input %j: int64[1,1,80]; %fill = constant "
        "float32[] {2};"
        "%g = gather(%x, %i, %j) axis_of=[0,-1,-1] shape=[5,90,80];"
        "%y = pad(%g, %fill) before=[0,1,2] after=[0,3,1]");
}

TEST(Tactics, Irregular) {
  for (const char* type : {"float32", "float16", "int8", "uint64"}) {
    for (const char* rest :
         {"[3,9,150]; %y = scan(%x) kind=sum axis=1 exclusive=true",
          "[70,5]; %y = scan(%x) kind=product axis=1 reverse=true",
          "[9,300]; %y, %i = sort(%x) count=300; output %i", "[2,9000]; %y, %i = sort(%x) count=1; output %i",
          "[n,300]; %y, %i = sort(%x) count=7 descending=true; output %i"}) {
      check("irregular", kiln::format("input %x: {}{}", type, rest));
    }
    for (const char* combine : {"add", "mul", "min", "max"}) {
      check("irregular", kiln::format("input %x: {0}[6,5]; input %u: {0}[4,5]; input %i: int32[4,1];"
                                      "%y = scatter(%x, %u, %i) axis_of=[-1,1] combine={1}",
                                      type, combine));
    }
  }
  check("irregular",
        "input %x: float32[6,37]; input %u: float32[2,37]; %i = constant int32[2,1] {-1, 2};"
        "%y = scatter(%x, %u, %i) axis_of=[-1,1]");
  check_with("input %x: float32[2,4]; %y, %i = sort(%x) count=4 descending=true; output %i",
             {{0, 0.0}, {1, -0.0}, {2, kNan}, {4, -kInfinity}, {5, -kNan}, {7, kNan}});
  check("irregular", "input %x: bool[100]; %y, %count = compact(%x); output %count");
  check("irregular", "input %x: bool[0]; %y, %count = compact(%x); output %count");
  for (const int limit : {0, 3, 100}) {
    check("irregular",
          "input %boxes: float32[2,60,4]; input %scores: float32[2,3,60];"
          "%overlap = constant float32[] {0.3}; %least = constant float32[] {-0.5};"
          "%limit = constant int64[] {" +
              std::to_string(limit) +
              "};"
              "%y = suppress(%boxes, %scores, %limit, %overlap, %least)");
  }
}

TEST(Tactics, RandomGraphs) {
  for (std::uint64_t seed = 0; seed < 300 && !HasFailure(); ++seed) {
    SCOPED_TRACE(seed);
    const ir::Graph graph = fuse::testing::random_graph(seed);
    check_layers(graph, fuse::testing::random_inputs(graph, fuse::testing::random_sizes(graph, seed), seed));
  }
}

}  // namespace
}  // namespace kiln::cpu::test
