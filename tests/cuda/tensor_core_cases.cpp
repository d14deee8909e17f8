#include "cuda/tensor_core_cases.h"

#include "cuda/tensor_core/families.h"
#include "support/format.h"

namespace kiln::cuda::test {
namespace {

const fuse::Policy kTf32 = {.allow_tf32 = true};

/// Constant weights, a bias, a residual and a ReLU. `rows` may be the symbol m, which is 333.
Case linear(std::string_view type, std::string_view rows, int depth, int columns) {
  return {.name = kiln::format("linear {}[{},{}] to {}", type, rows, depth, columns),
          .graph = kiln::format(R"(
            input %x: {0}[{1},{2}]
            input %r: {0}[{1},{3}]
            %w = constant {0}[{2},{3}] {{random}}
            %bias = constant {0}[1,{3}] {{random}}
            %zero = constant {0}[] {{0}}
            %p = matmul(%x, %w)
            %b = add(%p, %bias)
            %s = add(%b, %r)
            %y = max(%s, %zero)
            output %y)",
                                type, rows, depth, columns),
          .sizes = {{"m", 333}},
          .policy = kTf32};
}

/// A product with a bias and a residual, then a norm with a scale. `outputs` may also name their sum, %s.
Case normalised(std::string_view type, std::string_view rows, int depth, int columns,
                std::string_view attributes, std::string_view outputs) {
  return {
      .name = kiln::format("norm {} of {}[{},{}] to {}, {}", attributes, type, rows, depth, columns, outputs),
      .graph = kiln::format(R"(
            input %x: {0}[2,{1},{2}]
            input %r: {0}[2,{1},{3}]
            %w = constant {0}[{2},{3}] {{random}}
            %bias = constant {0}[1,1,{3}] {{random}}
            %scale = constant {0}[1,1,{3}] {{random}}
            %p = matmul(%x, %w)
            %b = add(%p, %bias)
            %s = add(%b, %r)
            %n = norm(%s) axes=[2] epsilon=1e-3 {4}
            %y = mul(%n, %scale)
            {5})",
                            type, rows, depth, columns, attributes, outputs),
      .sizes = {{"m", 167}},
      .policy = {.allow_tf32 = true, .most_links = 2}};
}

Case matmul(std::string_view a, std::string_view b) {
  return {.name = kiln::format("{} x {}", a, b),
          .graph = kiln::format("input %a: {}\ninput %b: {}\n%y = matmul(%a, %b)\noutput %y", a, b),
          .sizes = {{"k", 75}, {"n", 41}},
          .policy = kTf32};
}

/// The batch may be the symbol n, which is 3, and a size the symbol h, which is 11.
Case conv(std::string_view type, std::string_view input, std::string_view weights,
          std::string_view attributes, std::string_view primitive = "conv") {
  return {.name = kiln::format("{} {}{} by {} {}", primitive, type, input, weights, attributes),
          .graph = kiln::format(
              "input %x: {0}{1}\n%w = constant {0}{2} {{random}}\n%y = {4}(%x, %w) {3}\noutput %y", type,
              input, weights, attributes, primitive),
          .sizes = {{"n", 3}, {"h", 11}},
          .policy = kTf32};
}

/// A channels-first float32 image, read in place.
Case stem(DataType storage, std::string_view image, int filters, std::string_view window,
          std::string_view attributes) {
  return {.name = kiln::format("stem {} {} {}", storage, image, attributes),
          .graph = kiln::format(R"(
            input %image: float32{0}
            %w = constant float32[{1},{2}] {{random}}
            %bias = constant float32[1,1,1,{1}] {{random}}
            %x = transpose(%image) permutation=[0,2,3,1]
            %c = conv(%x, %w) {3}
            %y = add(%c, %bias)
            output %y)",
                                image, filters, window, attributes),
          .sizes = {{"n", 3}, {"h", 37}},
          .policy = {
              .float32_storage = storage, .allow_tf32 = true, .in_place_conv_channels = kMostStemChannels}};
}

/// A length may be the symbol s, which is 150.
Case attention(std::string_view type, std::string_view q, std::string_view k, std::string_view v,
               std::string_view bias, std::string_view attributes) {
  std::string graph = kiln::format("input %q: {0}{1}\ninput %k: {0}{2}\ninput %v: {0}{3}\n", type, q, k, v);
  if (!bias.empty()) graph += kiln::format("input %bias: {}\n", bias);
  graph +=
      kiln::format("%y = attention(%q, %k, %v{}) {}\noutput %y", bias.empty() ? "" : ", %bias", attributes);
  return {.name = kiln::format("attention {}{} {} {} {} {}", type, q, k, v, bias, attributes),
          .graph = graph,
          .sizes = {{"s", 150}}};
}

/// Of 700 keys, those from `first` to `end` have no bias, and the rest have `hidden`. The scores grow by up
/// to `growth` times along the keys, so that later ones dwarf earlier ones.
Case padded_attention(int first, int end, std::string_view hidden, int growth, double scale = 0.2) {
  constexpr int kKeys = 700;
  std::vector<std::string_view> bias;
  std::vector<int> gains;
  for (int key = 0; key < kKeys; ++key) {
    bias.push_back(first <= key && key < end ? "0" : hidden);
    gains.push_back(1 + (key / 150 * 150 * (growth - 1) / kKeys));
  }
  return {.name = kiln::format("attention to keys {} to {}, else {}, growing {} times", first, end, hidden,
                               growth),
          .graph = kiln::format(R"(
            input %q: float16[1,40,1,32]
            input %plain: float16[1,700,1,32]
            input %v: float16[1,700,1,32]
            %bias = constant float32[1,1,1,700] {{{}}}
            %gains = constant float16[1,700,1,1] {{{}}}
            %k = mul(%plain, %gains)
            %y = attention(%q, %k, %v, %bias) scale={}
            output %y)",
                                join(bias, ", "), join(gains, ", "), scale)};
}

/// A mask that hides about half the keys with `hidden`, and every key from some queries.
Case masked_attention(std::string_view hidden, std::string_view attributes) {
  return {.name = kiln::format("attention masked with {} {}", hidden, attributes),
          .graph = kiln::format(R"(
            input %qkv: float16[2,70,6,32]
            input %key_kept: bool[2,1,1,70]
            input %query_kept: bool[2,1,70,1]
            %zero = constant float32[] {{0}}
            %hidden = constant float32[] {{{}}}
            %kept = and(%key_kept, %query_kept)
            %bias = select(%kept, %zero, %hidden)
            %q = slice(%qkv) starts=[0,0,0,0] sizes=[2,70,2,32] steps=[1,1,1,1]
            %k = slice(%qkv) starts=[0,0,2,0] sizes=[2,70,2,32] steps=[1,1,1,1]
            %v = slice(%qkv) starts=[0,0,4,0] sizes=[2,70,2,32] steps=[1,1,1,1]
            %y = attention(%q, %k, %v, %bias) scale=0.2 {}
            output %y)",
                                hidden, attributes)};
}

}  // namespace

std::vector<Case> tensor_core_matmul_cases() {
  return {
      linear("float16", "m", 520, 296),
      linear("float16", "512", 64, 256),
      linear("float16", "m", 192, 128),
      linear("float16", "1", 1024, 101),
      linear("float16", "700", 16, 24),
      linear("bfloat16", "m", 24, 144),
      linear("float32", "m", 100, 70),
      linear("float16", "67", 45, 38),
      matmul("float16[2,3,70,k]", "float16[1,3,k,n]"),
      matmul("bfloat16[3,130,64]", "bfloat16[3,64,72]"),
      matmul("float32[2,50,36]", "float32[2,36,n]"),
      {.name = "sliced rows, a transposed operand and a transposed result", .graph = R"(
        input %wide: float16[2,90,200]
        input %b: float16[2,56,128]
        %w = constant float16[56,40] {random}
        %a = slice(%wide) starts=[0,0,24] sizes=[2,90,128] steps=[1,1,1]
        %t = transpose(%b) permutation=[0,2,1]
        %p = matmul(%a, %t)
        %narrow = slice(%wide) starts=[0,0,136] sizes=[2,90,56] steps=[1,1,1]
        %q = matmul(%narrow, %w)
        %y = transpose(%q) permutation=[2,0,1]
        output %p
        output %y)"},
  };
}

std::vector<Case> tensor_core_conv_cases() {
  return {
      conv("float16", "[n,14,13,72]", "[104,3,3,72]",
           "size=[3,3] stride=[1,1] dilation=[1,1] pad_before=[1,1] output=[14,13]"),
      conv("float16", "[n,15,18,64]", "[64,3,2,64]",
           "size=[3,2] stride=[2,3] dilation=[2,1] pad_before=[2,0] output=[8,6]"),
      conv("float16", "[2,14,14,128]", "[40,1,1,128]",
           "size=[1,1] stride=[2,2] dilation=[1,1] pad_before=[0,0] output=[7,7]"),
      conv("bfloat16", "[1,h,20,16]", "[32,5,5,16]",
           "size=[5,5] stride=[1,1] dilation=[1,1] pad_before=[2,1] output=[h,18]"),
      conv("float32", "[n,9,9,24]", "[50,3,3,24]",
           "size=[3,3] stride=[1,1] dilation=[1,1] pad_before=[0,1] output=[7,9]"),
      conv("float16", "[n,100,32]", "[48,5,32]",
           "size=[5] stride=[2] dilation=[3] pad_before=[6] output=[50]"),
      conv("float16", "[2,5,6,7,32]", "[32,2,3,3,32]",
           "size=[2,3,3] stride=[1,2,1] dilation=[1,1,1] pad_before=[0,1,2] output=[4,3,8]"),
      conv("float16", "[2,4,6,5,16]", "[24,3,2,2,16]",
           "size=[3,2,2] stride=[1,1,1] dilation=[1,2,1] pad_before=[1,0,1] output=[4,5,6]"),
      conv("float16", "[n,90,64]", "[40,9,64]",
           "size=[9] stride=[1] dilation=[2] pad_before=[16] output=[90]"),
      conv("float16", "[n,9,10,36]", "[60,3,3,12]",
           "size=[3,3] stride=[1,1] dilation=[1,1] pad_before=[1,1] output=[9,10] groups=3"),
      conv("float16", "[n,9,10,7]", "[19,3,3,7]",
           "size=[3,3] stride=[1,1] dilation=[1,1] pad_before=[1,1] output=[9,10]"),
  };
}

std::vector<Case> tensor_core_conv_transpose_cases() {
  const auto transposed = [](std::string_view type, std::string_view input, std::string_view weights,
                             std::string_view attributes) {
    return conv(type, input, weights, attributes, "conv_transpose");
  };
  return {
      transposed("float16", "[n,h,9,128]", "[72,2,2,128]",
                 "size=[2,2] stride=[2,2] dilation=[1,1] pad_before=[0,0] output=[2*h,18]"),
      transposed("float16", "[n,7,8,64]", "[40,4,3,64]",
                 "size=[4,3] stride=[2,2] dilation=[1,1] pad_before=[1,1] output=[14,16]"),
      transposed("bfloat16", "[2,6,5,32]", "[3,2,5,32]",
                 "size=[2,5] stride=[3,2] dilation=[1,1] pad_before=[-2,7] output=[21,5]"),
      transposed("float32", "[n,40,48]", "[32,16,48]",
                 "size=[16] stride=[8] dilation=[1] pad_before=[4] output=[320]"),
  };
}

std::vector<Case> normalised_product_cases() {
  constexpr std::string_view kBoth = "output %y\noutput %s";
  Case of_channels = conv("float16", "[n,9,h,32]", "[64,3,3,32]",
                          "size=[3,3] stride=[1,1] dilation=[1,1] pad_before=[1,1] output=[9,h]");
  of_channels.graph += "\n%z = norm(%y) axes=[3] epsilon=1e-5\noutput %z";
  of_channels.policy.most_links = 2;
  return {
      normalised("float16", "m", 200, 768, "", "output %y"),
      normalised("float16", "128", 64, 384, "", kBoth),
      normalised("float16", "m", 520, 64, "centred=false", kBoth),
      normalised("bfloat16", "1", 72, 320, "centred=false", "output %y"),
      normalised("float32", "m", 36, 256, "", kBoth),
      of_channels,
  };
}

std::vector<tune::Tactic> tactics_of(std::string_view family, std::initializer_list<WgmmaTiling> tilings) {
  std::vector<tune::Tactic> tactics;
  for (const WgmmaTiling& tiling : tilings) tactics.push_back(tiling.tactic(family));
  return tactics;
}

std::vector<tune::Tactic> normalised_product_tactics() {
  return tactics_of("wgmma_norm", {{.columns = 32, .stages = 3},
                                   {.columns = 64, .teams = 2},
                                   {.groups = 2, .columns = 64, .sharers = 2},
                                   {.columns = 96, .blocks = 2},
                                   {.groups = 2, .slabs = 2, .columns = 128},
                                   {.groups = 3, .columns = 160},
                                   {.groups = 2, .columns = 192, .stages = 4},
                                   {.columns = 192, .teams = 2, .stages = 3, .sharers = 2},
                                   {.groups = 2, .columns = 256},
                                   {.columns = 32, .row_bytes = 64},
                                   {.columns = 32, .row_bytes = 64, .taps = 9}});
}

std::vector<Case> stem_cases() {
  return {
      stem(DataType::Float16, "[n,3,70,45]", 64, "7,7,3",
           "size=[7,7] stride=[2,2] dilation=[1,1] pad_before=[3,3] output=[35,23]"),
      stem(DataType::BFloat16, "[2,1,h,40]", 20, "3,5,1",
           "size=[3,5] stride=[1,2] dilation=[2,1] pad_before=[2,1] output=[h,19]"),
      stem(DataType::Float32, "[1,4,33,33]", 96, "3,3,4",
           "size=[3,3] stride=[2,2] dilation=[1,1] pad_before=[0,0] output=[16,16]"),
  };
}

std::vector<Case> flash_attention_cases() {
  return {
      attention("float16", "[2,197,3,64]", "[2,197,3,64]", "[2,197,3,64]", "", "scale=0.125"),
      attention("float16", "[2,128,2,64]", "[2,128,2,64]", "[2,128,2,64]", "float32[2,1,1,128]",
                "scale=0.125"),
      attention("bfloat16", "[1,s,4,128]", "[1,s,2,128]", "[1,s,2,128]", "", "scale=0.09 causal=true"),
      attention("float16", "[1,33,2,40]", "[1,s,2,40]", "[1,s,2,24]", "float16[1,2,33,s]",
                "scale=0.15 causal=true causal_offset=s-33"),
      attention("float16", "[1,40,1,8]", "[1,20,1,8]", "[1,20,1,8]", "",
                "scale=0.3 causal=true causal_offset=-20 zero_masked_rows=true"),
      attention("float16", "[3,1,2,256]", "[3,s,1,256]", "[3,s,1,256]", "", "scale=0.06"),
      attention("float16", "[1,70,2,64]", "[1,70,2,64]", "[1,70,2,64]", "", "scale=1e9"),
      masked_attention("-3.4028234e38", ""),
      masked_attention("-inf", "zero_masked_rows=true"),
      masked_attention("-inf", ""),
      padded_attention(0, 333, "-3.4028234e38", 1),
      padded_attention(290, 700, "-3.4028234e38", 1),
      padded_attention(290, 699, "-inf", 4),
      padded_attention(130, 700, "-200", 1),
      padded_attention(130, 520, "-2", 8),
      padded_attention(130, 700, "-inf", 1, -0.2),
      padded_attention(0, 0, "-3.4028234e38", 1),
      attention("float16", "[2,300,2,64]", "[2,300,2,64]", "[2,300,2,64]", "", "scale=0.125 causal=true"),
  };
}

std::vector<tune::Tactic> tensor_core_tactics() {
  std::vector<tune::Tactic> tactics =
      tactics_of("wgmma", {{.columns = 32, .stages = 2, .blocks = 3},
                           {.slabs = 2, .columns = 128, .teams = 2, .stages = 5},
                           {.columns = 96, .teams = 2, .stages = 3, .sharers = 2},
                           {.groups = 2, .columns = 256, .stages = 3, .sharers = 2},
                           {.groups = 2, .slabs = 2, .columns = 128, .stages = 4, .sharers = 2},
                           {.groups = 3, .columns = 192, .stages = 4},
                           {.groups = 2, .slabs = 2, .columns = 64, .teams = 2, .stages = 4},
                           {.columns = 32, .stages = 2, .split = 3, .blocks = 2},
                           {.groups = 2, .columns = 96, .stages = 4, .split = 8},
                           {.slabs = 2, .columns = 64, .stages = 6, .split = 2},
                           {.columns = 32, .stages = 2, .split = 2, .row_bytes = 64, .taps = 9},
                           {.groups = 2, .slabs = 2, .columns = 64, .stages = 2, .sharers = 2, .taps = 9},
                           {.columns = 96, .teams = 2, .stages = 3, .row_bytes = 32, .taps = 9}});
  // Narrow layers take shorter steps.
  for (const int row_bytes : {32, 64}) {
    const WgmmaTiling tiling = {.slabs = 2, .columns = 96, .teams = 2, .stages = 4, .row_bytes = row_bytes};
    tactics.push_back(tiling.tactic());
  }
  tactics.insert(tactics.end(), {{"mma", {{"rows", 256}, {"columns", 128}, {"stages", 2}}},
                                 {"mma", {{"rows", 128}, {"columns", 64}, {"stages", 3}}},
                                 {"mma", {{"rows", 32}, {"columns", 32}, {"stages", 6}}},
                                 {"stem", {{"warps", 4}, {"rows", 4}, {"blocks", 1}}},
                                 {"wgmma_attention", {{"groups", 1}, {"turns", 4}, {"keys", 208}}},
                                 {"wgmma_attention", {{"groups", 2}, {"turns", 1}, {"keys", 48}}},
                                 {"wgmma_attention", {{"groups", 3}, {"turns", 1}, {"keys", 32}}},
                                 {"flash", {{"warps", 3}, {"blocks", 2}, {"keys", 48}}},
                                 {"flash", {{"warps", 8}, {"blocks", 1}, {"keys", 16}}}});
  return tactics;
}

}  // namespace kiln::cuda::test
