// A product that feeds a self-attention.

#include "cuda/tensor_core/wgmma_shape.h"
#include "cuda/tensor_core_cases.h"
#include "support/element.h"
#include "support/format.h"

namespace kiln::cuda::test {
namespace {

struct SelfAttention {
  DataType rows = DataType::Float16;
  DataType type = DataType::Float16;
  std::string_view sequences = "n";
  int length = 0;
  int depth = 72;
  int heads = 2;
  int head_size = 64;
  /// Each head has its queries, keys and values side by side.
  bool is_interleaved = false;
  bool has_tokens_first = false;
  std::string_view bias;
  std::string_view attributes;
  /// The product's epilogue then gives NaN in a tile's padding.
  bool divides_by_product = false;
};

std::string projection_of(const SelfAttention& a) {
  const DataType sum_type = is_short_float(a.rows) ? a.rows : DataType::Float32;
  const std::string rows = a.has_tokens_first ? kiln::format("{},{}", a.length, a.sequences)
                                              : kiln::format("{},{}", a.sequences, a.length);
  return kiln::format(
      R"(
      input %x: {0}[{1},{2}]
      input %r: {3}[{1},{4}]
      %w = constant {0}[{2},{4}] {{random}}
      %offsets = constant {3}[1,1,{4}] {{random}}
      %scale = constant {3}[] {{{5}}}
      %p = matmul(%x, %w)
      %s = mul(%p, %scale)
      {6}
      %qkv = cast(%b) to={7}
      %heads = reshape(%qkv) shape=[{1},{8},{9}]
      %all = transpose(%heads) permutation=[{10},2,3]
      )",
      a.rows, rows, a.depth, sum_type, 3 * a.heads * a.head_size, is_byte_integer(a.rows) ? 0x1p-16 : 0x1p-4,
      a.divides_by_product ? "%unit = div(%s, %p)\n%b = mul(%unit, %r)" : "%b = add(%s, %offsets)", a.type,
      3 * a.heads, a.head_size, a.has_tokens_first ? "1,0" : "0,1");
}

Case self_attention(const SelfAttention& a) {
  std::string graph = projection_of(a);
  for (int part = 0; const char name : {'q', 'k', 'v'}) {
    graph += kiln::format("%{} = slice(%all) starts=[0,0,{},0] sizes=[{},{},{},{}] steps=[1,1,{},1]\n", name,
                          part++ * (a.is_interleaved ? 1 : a.heads), a.sequences, a.length, a.heads,
                          a.head_size, a.is_interleaved ? 3 : 1);
  }
  // The layer that makes the bias must not come between the two.
  if (!a.bias.empty()) graph += kiln::format("input %mask: {}\n%bias = neg(%mask)\n", a.bias);
  graph += kiln::format("%y = attention(%q, %k, %v{}) scale=0.125 {}\noutput %y",
                        a.bias.empty() ? "" : ", %bias", a.attributes);
  return {.name = kiln::format("self-attention of {}[{},{},{}] in {} heads of {}", a.rows, a.sequences,
                               a.length, a.depth, a.heads, a.head_size),
          .graph = graph,
          .sizes = {{"n", 5}},
          .policy = {.allow_tf32 = true, .most_links = 2}};
}

/// A 1x1 convolution whose queries are its keys too, with rows that see no key, and an epilogue that stores
/// head by head.
Case attention_of_pixels() {
  return {.name = "self-attention of pixels",
          .graph = R"(
            input %x: float16[7,4,5,40]
            input %gate: float16[7,20,2,32]
            input %kept: bool[7,1,1,20]
            %w = constant float16[192,1,1,40] {random}
            %scale = constant float16[] {0.125}
            %zero = constant float32[] {0}
            %hidden = constant float32[] {-inf}
            %p = conv(%x, %w) size=[1,1] stride=[1,1] dilation=[1,1] pad_before=[0,0] output=[4,5]
            %s = mul(%p, %scale)
            %all = reshape(%s) shape=[7,20,6,32]
            %q = slice(%all) starts=[0,0,4,0] sizes=[7,20,2,32] steps=[1,1,1,1]
            %v = slice(%all) starts=[0,0,1,0] sizes=[7,20,2,32] steps=[1,1,1,1]
            %bias = select(%kept, %zero, %hidden)
            %a = attention(%q, %q, %v, %bias) scale=0.1 causal=true causal_offset=-2 zero_masked_rows=true
            %g = mul(%a, %gate)
            %y = transpose(%g) permutation=[0,2,1,3]
            output %y)",
          .policy = {.most_links = 2}};
}

}  // namespace

std::vector<Case> attention_chain_cases() {
  using enum DataType;
  return {
      self_attention({.length = 128, .depth = 328, .bias = "float32[n,1,1,128]"}),
      self_attention({.sequences = "3", .length = 197, .divides_by_product = true}),
      self_attention({.length = 49, .heads = 3, .head_size = 32, .bias = "float16[1,3,49,49]"}),
      self_attention({.rows = BFloat16,
                      .type = BFloat16,
                      .length = 77,
                      .is_interleaved = true,
                      .attributes = "causal=true"}),
      self_attention({.length = 150, .head_size = 32, .has_tokens_first = true}),
      self_attention({.sequences = "1", .length = 64, .heads = 1}),
      self_attention({.rows = Int8, .length = 100, .depth = 144}),
      self_attention({.rows = Float8, .length = 60, .depth = 144}),
      self_attention({.rows = Float32, .length = 33}),
      attention_of_pixels(),
  };
}

std::vector<tune::Tactic> attention_chain_tactics() {
  std::vector<tune::Tactic> tactics;
  for (const int columns : {96, 192}) {
    for (WgmmaTiling tiling : {WgmmaTiling{.teams = 2, .stages = 3},
                               {.slabs = 2, .teams = 2, .stages = 4, .sharers = 2},
                               {.groups = 2, .stages = 3},
                               {.groups = 3},
                               {.groups = 2, .slabs = 2, .sharers = 2}}) {
      tiling.columns = columns;
      tactics.push_back(tiling.tactic("wgmma_heads"));
    }
  }
  return tactics;
}

}  // namespace kiln::cuda::test
