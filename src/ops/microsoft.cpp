// The fused operators that ONNX Runtime's transformer optimiser and its quantiser write.

#include "ops/activation.h"
#include "ops/attention.h"
#include "ops/normalization.h"
#include "ops/slicing.h"
#include "ops/table.h"

namespace kiln::ops {
namespace {

constexpr double kTransformerEpsilon = 1e-12F;

template <Fn kGelu>
Items biased_gelu(const Call& call) {
  return {map(kGelu, plus_optional(call.input(0), call.optional_input(1)))};
}

Items quick_gelu(const Call& call) { return {swish(call.input(0), call.number("alpha", 1.702F))}; }

Items fused_matmul(const Call& call) {
  const auto factor = [&](int index, std::string_view transposed, std::string_view batch_transposed) {
    Expr x = call.input(index);
    if (x.rank() < 2) return x;
    if (call.flag(batch_transposed)) x = move_axis(x, 0, x.rank() - 2);
    return call.flag(transposed) ? move_axis(x, x.rank() - 1, x.rank() - 2) : x;
  };
  const Expr a = factor(0, "transA", "transBatchA");
  return {scaled(matmul(a, factor(1, "transB", "transBatchB")), call.number("alpha", 1))};
}

// Zero points are floats, or else packed like the codes, with each column's in whole bytes.
Expr block_zero_points(Expr given, int bits, const Dim& columns, const Dim& blocks) {
  if (given.type() != DataType::UInt8 || bits == 8)
    return cast(reshape(given, {columns, blocks}), DataType::Float32);
  const Expr bytes = reshape(given, {columns, ceil_div(blocks, 2)});
  const Expr pairs = stack({map(Fn::And, bytes, 15), map(Fn::ShiftRight, bytes, 4)}, 2);
  return cast(slice(reshape(pairs, {columns, 2 * bytes.dim(1)}), 1, 0, blocks), DataType::Float32);
}

Items matmul_n_bits(const Call& call) {
  const std::int64_t bits = call.integer("bits", 4);
  const std::int64_t block = call.integer("block_size");
  if (bits != 4 && bits != 8) unsupported("MatMulNBits takes codes of 4 or 8 bits, not {}", bits);
  if (call.optional_input(4)) unsupported("MatMulNBits with a g_idx is not supported");
  if (block < 2 || block % 2 != 0) invalid("the block_size cannot be {}", block);
  const ir::PackedMatMul op = {static_cast<int>(bits), block};
  const Dim depth = call.integer("K");
  const Dim columns = call.integer("N");
  const Dim blocks = ceil_div(depth, block);
  const Expr x = call.input(0);
  const Shape rows = x.dims(0, x.axis(-1));
  call.emitter().require_equal(x.dim(-1), depth, "the input's last size must be K");
  Exprs operands = {reshape(x, joined({rows.empty() ? Shape{1} : rows, {depth}})),
                    reshape(call.input(1), {columns, floor_div(blocks * block * bits, 8)}),
                    cast(reshape(call.input(2), {columns, blocks}), DataType::Float32)};
  if (const Expr given = call.optional_input(3))
    operands.push_back(block_zero_points(given, op.bits, columns, blocks));
  const Expr y = reshape(call.emitter().add(op, operands), joined({rows, {columns}}));
  return {plus_optional(y, call.optional_input(5))};
}

template <bool kCentred>
Items skip_layer_normalization(const Call& call) {
  const Expr sum = plus_optional(call.input(0), call.optional_input(kCentred ? 4 : 3)) + call.input(1);
  const int axis = sum.axis(-1);
  const double epsilon = call.number("epsilon", kTransformerEpsilon);
  const Expr y =
      layer_norm(sum, axis, epsilon, kCentred, call.input(2), kCentred ? call.optional_input(3) : Expr());
  const Moments moments = layer_moments(sum, axis, epsilon, kCentred);
  return {y, kCentred ? moments.mean : Expr(), moments.inverse_deviation, sum};
}

Items embed_layer_normalization(const Call& call) {
  Emitter& emitter = call.emitter();
  const Expr tokens = require_rank(call.input(0), 2, "the token tensor");
  Expr positions = call.optional_input(8);
  if (!positions) {
    emitter.require_less_equal(tokens.dim(1), call.input(3).dim(0), "each position must have an embedding");
    positions = emitter.iota(tokens.dim(1));
  }
  Expr sum = take(call.input(2), tokens, 0);
  sum = sum + take(call.input(3), positions, 0);
  if (const Expr segments = call.optional_input(1)) sum = sum + take(call.input(4), segments, 0);
  const Expr y =
      layer_norm(sum, 2, call.number("epsilon", kTransformerEpsilon), true, call.input(5), call.input(6));
  const Expr mask = call.optional_input(7);
  const Expr lengths = mask ? squeeze(reduce(Reduction::Sum, cast(equal(mask, 1), DataType::Int32), {1}), 1)
                            : emitter.filled(DataType::Int32, {tokens.dim(0)}, 0);
  return {y, lengths, sum};
}

// A mask is the length of each sequence, those followed by the starts, or one flag for each key or score.
Expr unpadded_keys(Expr mask, const Dim& batch, const Dim& keys) {
  if (mask.rank() == 2) return reshape(less(0, mask), {mask.dim(0), 1, 1, mask.dim(1)});
  if (mask.rank() == 3) return unsqueeze(less(0, mask), 1);
  if (mask.rank() != 1) unsupported("an attention mask of shape {} is not supported", mask.shape());
  const Expr key = cast(mask.emitter().iota(keys, 3, 4), mask.type());
  if (mask.dim(0) != 2 * batch) {
    return less(key, along(require_shape(mask, {batch}, "there must be one length a sequence"), 0, 4));
  }
  const Expr before_end = less(key, along(slice(mask, 0, 0, batch), 0, 4));
  return before_end & less_equal(along(slice(mask, 0, batch, batch), 0, 4), key);
}

// The operands are [B, S, H, D].
Expr masked_attention(const Call& call, const Exprs& qkv, const Dim& cached, Expr mask, Expr bias) {
  const Expr q = qkv[0];
  if (mask) {
    const Expr allowed = unpadded_keys(mask, q.dim(0), qkv[1].dim(1));
    bias = plus_optional(mask_bias(allowed, q.type(), call.number("mask_filter_value", -10000)), bias);
  }
  ir::Attention op;
  op.scale = call.number("scale", 0) != 0 ? call.number("scale") : default_attention_scale(q);
  op.causal = call.flag("unidirectional");
  op.causal_offset = op.causal ? cached : 0;
  return merge_heads(attend(op, q, qkv[1], qkv[2], bias));
}

Items projected_attention(const Call& call) {
  if (call.flag("do_rotary") || call.flag("past_present_share_buffer")) {
    unsupported("Attention with do_rotary or past_present_share_buffer is not supported");
  }
  const Expr projected = plus_optional(matmul(call.input(0), call.input(1)), call.optional_input(2));
  const Shape widths = call.integers("qkv_hidden_sizes").empty()
                           ? Shape(3, floor_div(projected.dim(2), 3))
                           : to_shape(call.integers("qkv_hidden_sizes", 3, 0));
  Exprs qkv = split(projected, projected.axis(2), widths);
  for (Expr& part : qkv) part = split_heads(part, call.integer("num_heads"));
  const Expr past = call.optional_input(4);
  if (past) {
    for (const int i : {0, 1}) qkv[i + 1] = after_cache(pick(past, 0, i), qkv[i + 1]);
  }
  const Expr y =
      masked_attention(call, qkv, past ? past.dim(3) : 0, call.optional_input(3), call.optional_input(5));
  return {y, call.wants_output(1) ? stack({swap_heads(qkv[1]), swap_heads(qkv[2])}, 0) : Expr()};
}

Items multi_head_attention(const Call& call) {
  if (call.input(0).rank() != 3 || !call.optional_input(2)) {
    unsupported("MultiHeadAttention with packed queries, keys or values is not supported");
  }
  Exprs qkv;
  Dim offset = 0;
  for (const int i : {0, 1, 2}) {
    Expr x = call.input(i);
    if (x.rank() == 4) {
      // Keys and values that are already split into heads have their bias too.
      qkv.push_back(swap_heads(x));
      offset += x.dim(1) * x.dim(3);
      continue;
    }
    if (const Expr bias = call.optional_input(3)) x = x + slice(bias, 0, offset, x.dim(2));
    offset += x.dim(2);
    qkv.push_back(split_heads(x, call.integer("num_heads")));
  }
  const Expr past_keys = call.optional_input(6);
  qkv[1] = after_cache(past_keys, qkv[1]);
  qkv[2] = after_cache(call.optional_input(7), qkv[2]);
  const Dim cached = past_keys ? past_keys.dim(2) : 0;
  return {masked_attention(call, qkv, cached, call.optional_input(4), call.optional_input(5)),
          swap_heads(qkv[1]), swap_heads(qkv[2])};
}

}  // namespace

Operators microsoft_operators() {
  static constexpr Operator kOperators[] = {
      {"Attention", projected_attention, 6,
       "do_rotary mask_filter_value num_heads past_present_share_buffer qkv_hidden_sizes scale "
       "unidirectional"},
      {"BiasGelu", biased_gelu<Fn::Gelu>, 2},
      {"EmbedLayerNormalization", embed_layer_normalization, 9, "epsilon mask_index_type"},
      {"FastGelu", biased_gelu<Fn::GeluTanh>, 2},
      {"FusedMatMul", fused_matmul, 2, "alpha transA transB transBatchA transBatchB"},
      {"Gelu", biased_gelu<Fn::Gelu>},
      {"MatMulNBits", matmul_n_bits, 6, "K N accuracy_level bits block_size"},
      {"MultiHeadAttention", multi_head_attention, 8, "mask_filter_value num_heads scale unidirectional"},
      {"QuickGelu", quick_gelu, 1, "alpha"},
      {"SkipLayerNormalization", skip_layer_normalization<true>, 5, "epsilon"},
      {"SkipSimplifiedLayerNormalization", skip_layer_normalization<false>, 4, "epsilon"},
  };
  return kOperators;
}

}  // namespace kiln::ops
