// Two or three products that each feed the next.

#include "cuda/tensor_core/later_products.h"
#include "cuda/tensor_core_cases.h"
#include "support/element.h"
#include "support/format.h"

namespace kiln::cuda::test {
namespace {

struct Link {
  int columns = 0;
  bool has_residual = false;
  bool is_output = false;
};

/// The rows of the result, in which m is 333, and the window of a first link that is a convolution.
struct Geometry {
  std::string_view input;
  std::string_view result;
  std::string_view size;
  std::string_view window;
};

constexpr Geometry kMatrix = {"m", "m"};
constexpr Geometry kImages = {"3,11,13", "3,11,13", "3,3", "stride=[1,1] pad_before=[1,1] output=[11,13]"};
constexpr Geometry kSmaller = {"2,21,30", "2,11,15", "3,3", "stride=[2,2] pad_before=[1,1] output=[11,15]"};
constexpr Geometry kSampled = {"2,21,30", "2,11,15", "1,1", "stride=[2,2] pad_before=[0,0] output=[11,15]"};

/// Each link has a bias and a ReLU. Bytes are scaled by a power of two, so that they come out exactly.
Case products(DataType type, const Geometry& geometry, int depth, std::initializer_list<Link> links) {
  const bool is_quantized = is_byte_integer(type);
  const DataType sum_type = size_of(type) == 1 ? DataType::Float32 : type;
  const bool is_conv = !geometry.window.empty();
  std::string name = kiln::format("{}[{},{}] by [{}]", type, geometry.input, depth, geometry.size);
  std::string graph =
      kiln::format("input %y0: {}[{},{}]\n%scale = constant {}[] {{{}}}\n%zero = constant {}[] {{0}}\n", type,
                   geometry.input, depth, sum_type, is_quantized ? 0x1p-10 : 0x1p-3, sum_type);
  int number = 0;
  for (const Link& link : links) {
    const int n = ++number;
    const std::string_view size = n == 1 ? geometry.size : "1,1";
    const std::string window = n == 1 || !is_conv ? std::string(geometry.window)
                                                  : kiln::format("stride=[1,1] pad_before=[0,0] output=[{}]",
                                                                 geometry.result.substr(2));
    graph += kiln::format("%w{} = constant {}[{}] {{random}}\n", n, is_quantized ? DataType::Int8 : type,
                          is_conv ? kiln::format("{},{},{}", link.columns, size, depth)
                                  : kiln::format("{},{}", depth, link.columns));
    graph += is_conv ? kiln::format("%p{0} = conv(%y{1}, %w{0}) size=[{2}] dilation=[1,1] {3}\n", n, n - 1,
                                    size, window)
                     : kiln::format("%p{0} = matmul(%y{1}, %w{0})\n", n, n - 1);
    graph += kiln::format(
        "%bias{0} = constant {1}[{2}{3}] {{random}}\n%s{0} = mul(%p{0}, %scale)\n%b{0} = add(%s{0}, "
        "%bias{0})\n",
        n, sum_type, is_conv ? "1,1,1," : "1,", link.columns);
    if (link.has_residual) {
      graph +=
          kiln::format("input %r{0}: {1}[{2},{3}]\n%c{0} = cast(%r{0}) to={4}\n%a{0} = add(%b{0}, %c{0})\n",
                       n, type, geometry.result, link.columns, sum_type);
    }
    graph += kiln::format("%m{0} = max(%{1}{0}, %zero)\n%y{0} = {2}(%m{0}) to={3}\n", n,
                          link.has_residual ? "a" : "b", is_quantized ? "quantize" : "cast", type);
    if (link.is_output || &link == links.end() - 1) graph += kiln::format("output %y{}\n", n);
    name += kiln::format(" to {}", link.columns);
    depth = link.columns;
  }
  return {
      .name = name, .graph = graph, .sizes = {{"m", 333}}, .policy = {.allow_tf32 = true, .most_links = 3}};
}

}  // namespace

std::vector<Case> product_chain_cases() {
  using enum DataType;
  return {
      products(Float16, kImages, 32, {{64}, {256, true, true}, {64}}),
      products(Float16, kSmaller, 24, {{40}, {200, true}, {37, true}}),
      products(BFloat16, kImages, 32, {{64, false, true}, {101, true}}),
      products(Float16, kSampled, 72, {{256, true, true}, {128}}),
      products(Float16, kMatrix, 40, {{152}, {40, true}}),
      products(Float32, kMatrix, 40, {{40}, {128, true, true}, {24}}),
      products(Float32, kMatrix, 24, {{128}, {32}}),
      products(UInt8, kImages, 64, {{64}, {256, true, true}, {64}}),
      products(Int8, kMatrix, 80, {{256, true}, {40}}),
      products(Float8, kMatrix, 64, {{64}, {64}}),
  };
}

std::vector<tune::Tactic> product_chain_tactics() {
  std::vector<tune::Tactic> tactics;
  for (const Chunking& chunking : {Chunking{32, 3}, {32, 4}, {64, 1}, {64, 3}, {64, 4}, {128, 1}}) {
    const auto add = [&](tune::Tactic tactic) {
      chunking.add_to(tactic);
      tactics.push_back(std::move(tactic));
    };
    for (const WgmmaTiling& tiling : {WgmmaTiling{.groups = 2, .stages = 3},
                                      {.teams = 2, .row_bytes = 64, .taps = 9},
                                      {.groups = 3, .row_bytes = 64}})
      add(tiling.tactic("wgmma_chain"));
    add({"wgmma_pair", {{"groups", chunking.stages == 3 ? 2 : 1}, {"blocks", 1}}});
  }
  for (const auto& [tiling, chunking] :
       {std::pair<WgmmaTiling, Chunking>{{.groups = 2, .teams = 2, .row_bytes = 64}, {32, 8}},
        {{.groups = 4, .row_bytes = 64}, {32, 3}},
        {{.groups = 2, .columns = 128}, {32, 1}},
        {{.columns = 160, .teams = 2}, {32, 2}},
        {{.groups = 2, .columns = 256}, {64, 2}}}) {
    chunking.add_to(tactics.emplace_back(tiling.tactic("wgmma_chain")));
  }
  tactics.push_back({"wgmma_pair", {{"groups", 4}, {"blocks", 1}, {"chunk", 32}, {"chunks", 4}}});
  tactics.push_back({"wgmma_pair", {{"groups", 1}, {"blocks", 3}, {"chunk", 64}, {"chunks", 3}}});
  return tactics;
}

}  // namespace kiln::cuda::test
