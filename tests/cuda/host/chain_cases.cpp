#include "cuda/host/cases.h"
#include "support/format.h"

namespace kiln::cuda::test {
namespace {

/// A 1x1 convolution with a bias, then a depthwise one with a residual. Sizes are in the text form.
struct Expansion {
  std::string_view type = "float16";
  /// Of two images. The convolution reads the last `depth` channels.
  std::string_view input;
  std::int64_t input_channels = 0;
  std::int64_t depth = 0;
  std::int64_t channels = 0;
  /// Turns %biased into %wide.
  std::string_view activation = "%wide = tanh(%biased)";
  Extents size = {3, 3};
  Extents stride = {1, 1};
  Extents pad = {1, 1};
  std::string_view output;
  std::vector<tune::Tactic> tactics;
};

tune::Tactic tile(int rows, int down, int across, int teams = 1) {
  return {"window_chain", {{"rows", rows}, {"down", down}, {"across", across}, {"teams", teams}}};
}

Case expansion(const Expansion& e) {
  const std::size_t rank = e.size.size();
  const auto repeated = [](std::size_t count, std::int64_t value) {
    return join(Extents(count, value), ",");
  };
  const std::string ones = repeated(rank, 1);
  const std::string window = kiln::format("size={} stride={} dilation=[{}] pad_before={} output=[{}]", e.size,
                                          e.stride, ones, e.pad, e.output);
  std::string graph = kiln::format("input %x: {}[n,{},{}]\n", e.type, e.input, e.input_channels);
  graph += kiln::format("input %r: {}[n,{},{}]\n", e.type, e.output, e.channels);
  graph += kiln::format("%w = constant {}[{},{},{}] {{random}}\n", e.type, e.channels, ones, e.depth);
  graph += kiln::format("%bias = constant {}[1,{},{}] {{random}}\n", e.type, ones, e.channels);
  graph += kiln::format("%taps = constant {}[{},{},1] {{random}}\n", e.type, e.channels, join(e.size, ","));
  graph += kiln::format("%part = slice(%x) starts=[{},{}] sizes=[n,{},{}] steps=[1,{},1]\n",
                        repeated(rank + 1, 0), e.input_channels - e.depth, e.input, e.depth, ones);
  graph += kiln::format(
      "%c = conv(%part, %w) size=[{0}] stride=[{0}] dilation=[{0}] pad_before=[{1}] output=[{2}]\n", ones,
      repeated(rank, 0), e.input);
  graph += kiln::format("%biased = add(%c, %bias)\n{}\n", e.activation);
  graph +=
      kiln::format("%d = conv(%wide, %taps) {} groups={}\n%y = add(%d, %r)\noutput %y", window, e.channels);
  return {kiln::format("chain/{} {} to {}, {}", e.type, e.depth, e.channels, window),
          graph,
          {{"n", 2}, {"h", 5}, {"w", 11}},
          e.tactics,
          {.most_links = 2}};
}

/// A convolution of two planar images, with a bias, and the lines that turn its result %wide into %y.
Case stem(std::string_view image, std::int64_t channels, std::string_view filters, std::string_view window,
          std::string_view second, std::vector<tune::Tactic> tactics) {
  return {
      kiln::format("chain/stem {} of {}", window, image),
      kiln::format("input %planes: float32{}\n%x = transpose(%planes) permutation=[0,2,3,1]\n"
                   "%w = constant float32[{},{}] {{random}}\n%bias = constant float32[1,1,1,{}] {{random}}\n"
                   "%c = conv(%x, %w) {}\n%wide = add(%c, %bias)\n{}\noutput %y",
                   image, channels, filters, channels, window, second),
      {{"n", 2}, {"h", 7}},
      std::move(tactics),
      {.float32_storage = DataType::Float16, .in_place_conv_channels = 4, .most_links = 2}};
}

}  // namespace

std::vector<Case> chain_cases() {
  return {
      expansion({.input = "9,7",
                 .input_channels = 24,
                 .depth = 24,
                 .channels = 40,
                 .activation = "%zero = constant float16[] {0}\n%six = constant float16[] {6}\n"
                               "%positive = max(%biased, %zero)\n%wide = min(%positive, %six)",
                 .output = "9,7",
                 .tactics = {tile(7, 2, 7), tile(1, 1, 1, 2)}}),
      expansion({.input = "13,10",
                 .input_channels = 24,
                 .depth = 8,
                 .channels = 72,
                 .stride = {2, 2},
                 .pad = {0, 1},
                 .output = "6,5",
                 .tactics = {tile(2, 2, 3, 2)}}),
      expansion({.type = "bfloat16",
                 .input = "h,w",
                 .input_channels = 80,
                 .depth = 80,
                 .channels = 8,
                 .activation = "input %gate: bfloat16[n,h,w,8]\n%wide = mul(%biased, %gate)",
                 .size = {5, 4},
                 .pad = {2, 3},
                 .output = "h,w",
                 .tactics = {tile(3, 1, 4)}}),
      expansion({.input = "21",
                 .input_channels = 40,
                 .depth = 40,
                 .channels = 16,
                 .size = {5},
                 .stride = {2},
                 .pad = {2},
                 .output = "11",
                 .tactics = {tile(1, 1, 16)}}),
      stem("[n,3,13,18]", 40, "7,7,3", "size=[7,7] stride=[2,2] dilation=[1,1] pad_before=[3,3] output=[7,9]",
           "%y = pool(%wide) kind=max size=[3,3] stride=[2,2] dilation=[1,1] pad_before=[1,1] output=[4,5]",
           {tile(2, 1, 3, 2)}),
      stem("[n,1,h,9]", 8, "2,3,1", "size=[2,3] stride=[1,1] dilation=[2,1] pad_before=[1,1] output=[h,9]",
           "%y = pool(%wide) kind=max size=[2,2] stride=[1,2] dilation=[1,1] pad_before=[2,0] output=[h,5]",
           {tile(3, 2, 4)}),
      stem("[n,4,11,11]", 16, "3,3,4", "size=[3,3] stride=[2,2] dilation=[1,1] pad_before=[1,1] output=[6,6]",
           "%taps = constant float32[16,3,3,1] {random}\n"
           "%y = conv(%wide, %taps) size=[3,3] stride=[1,1] dilation=[1,1] pad_before=[1,1] output=[6,6] "
           "groups=16",
           {tile(4, 2, 2)}),
      stem("[n,2,h,12]", 24, "9,3,2", "size=[9,3] stride=[1,1] dilation=[1,1] pad_before=[4,1] output=[h,12]",
           "%y = pool(%wide) kind=max size=[2,2] stride=[1,2] dilation=[1,1] pad_before=[1,0] output=[h,6]",
           {tile(2, 1, 6)}),
      // Only the plain tactic serves this one.
      {"chain/a product that is pooled",
       "input %x: float32[2,6,5,3]\n%w = constant float32[3,7] {random}\n%p = matmul(%x, %w)\n"
       "%y = pool(%p) kind=max size=[2,2] stride=[2,2] dilation=[1,1] pad_before=[0,0] output=[3,2]\noutput "
       "%y",
       {},
       {},
       {.most_links = 2}},
  };
}

}  // namespace kiln::cuda::test
