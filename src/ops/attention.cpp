#include "ops/attention.h"

#include <cmath>

#include "ops/linear_attention.h"
#include "ops/table.h"

namespace kiln::ops {

Expr split_heads(Expr x, std::int64_t heads) {
  require_rank(x, 3, "a tensor whose heads are merged");
  if (heads < 1) invalid("the number of heads is {}, but must be positive", heads);
  return reshape(x, {x.dim(0), x.dim(1), heads, floor_div(x.dim(2), heads)});
}

Expr merge_heads(Expr x) { return reshape(x, {x.dim(0), x.dim(1), x.dim(2) * x.dim(3)}); }

Expr swap_heads(Expr x) {
  return transpose(require_rank(x, 4, "a tensor with an axis of heads"), {0, 2, 1, 3});
}

Expr after_cache(Expr cache, Expr x) { return cache ? swap_heads(concat({cache, swap_heads(x)}, 2)) : x; }

Expr mask_bias(Expr allowed, DataType type, double penalty) {
  return select(allowed, allowed.emitter().scalar(type, 0), penalty);
}

double default_attention_scale(Expr q) { return 1 / std::sqrt(static_cast<double>(q.static_dim(-1))); }

Expr attend(const ir::Attention& op, Expr q, Expr k, Expr v, Expr bias) {
  k = require_shape(k, {q.dim(0), k.dim(1), k.dim(2), q.dim(3)}, "the keys must match the queries");
  v = require_shape(cast(v, q.type()), joined({k.dims(0, 3), {v.dim(3)}}), "the values must match the keys");
  q.emitter().require_equal(floor_mod(q.dim(2), k.dim(2)), 0, "the key heads must divide the query heads");
  Exprs operands = {q, k, v};
  if (bias) operands.push_back(broadcastable_to(bias, {q.dim(0), q.dim(2), q.dim(1), k.dim(1)}));
  return q.emitter().add(op, operands);
}

Expr rotate_pairs(Expr x, Expr cosines, Expr sines, bool interleaved) {
  const Dim pairs = cosines.dim(-1);
  x.emitter().require_less_equal(2 * pairs, x.dim(3), "the rotated features must fit in a head");
  const Shape angles = {x.dim(0), x.dim(1), pairs};
  cosines = unsqueeze(broadcastable_to(cosines, angles), 2);
  sines = unsqueeze(broadcastable_to(sines, angles), 2);
  const Expr first = slice(x, 3, 0, pairs, interleaved ? 2 : 1);
  const Expr second = interleaved ? slice(x, 3, 1, pairs, 2) : slice(x, 3, pairs, pairs);
  const Exprs terms = {first * cosines, second * sines, first * sines, second * cosines};
  const Expr turned = stack({terms[0] - terms[1], terms[2] + terms[3]}, interleaved ? 4 : 3);
  const Expr rotated = reshape(turned, joined({x.dims(0, 3), {2 * pairs}}));
  if (2 * pairs == x.dim(3)) return rotated;
  return concat({rotated, slice(x, 3, 2 * pairs, x.dim(3) - 2 * pairs)}, 3);
}

namespace {

// The mask input as a bias. Since opset 24 it may leave out the last keys, which hides them.
Expr given_bias(const Call& call, DataType type, const Dim& keys) {
  const Expr mask = call.optional_input(3);
  if (!mask) return {};
  const Expr bias =
      with_rank(mask.type() == DataType::Bool ? mask_bias(mask, type, -kInfinity) : cast(mask, type), 4);
  if (call.opset() < 24) return bias;
  call.emitter().require_less_equal(bias.dim(3), keys, "the mask must not be longer than the keys");
  return pad_axis(bias, 3, 0, keys - bias.dim(3), -kInfinity);
}

// Which keys the positions let each query see, or nothing if they all may be.
Expr visible_keys(const Call& call, const Dim& queries, const Dim& keys, const Dim& cached, bool causal) {
  Emitter& emitter = call.emitter();
  const Expr key = emitter.iota(keys, 3, 4);
  Expr offset = emitter.from_dim(cached);
  Expr visible;
  const auto narrow = [&](Expr condition) { visible = visible ? visible & condition : condition; };
  if (const Expr given = call.optional_input(6)) {
    const Expr lengths = along(given, 0, 4);
    narrow(less(key, lengths));
    offset = lengths - queries;
  }
  const Expr lag = emitter.iota(queries, 2, 4) + offset - key;
  if (causal) narrow(less_equal(0, lag));
  if (const std::int64_t left = call.integer("left_window_size", -1); left >= 0)
    narrow(less_equal(lag, left));
  if (const std::int64_t right = call.integer("right_window_size", -1); right >= 0)
    narrow(less_equal(-right, lag));
  return visible;
}

// For soft caps and for the output of scores, which the primitive lacks. Gives [B, S, H, D] and those scores.
std::pair<Expr, Expr> attend_in_steps(const Call& call, double scale, Expr q, Expr k, Expr v, Expr bias) {
  const Dim& heads = q.dim(2);
  const auto for_each_head = [&](Expr x) {
    const Expr shared = unsqueeze(swap_heads(widened(x)), 2);
    const Shape repeated = {x.dim(0), x.dim(2), floor_div(heads, x.dim(2)), x.dim(1), x.dim(3)};
    return reshape(broadcast_to(shared, repeated), {x.dim(0), heads, x.dim(1), x.dim(3)});
  };
  const Expr queries = swap_heads(widened(q));
  const Expr raw = matmul(queries, transpose(for_each_head(k), {0, 1, 3, 2})) * scale;
  const double cap = call.number("softcap", 0);
  const Expr capped = cap > 0 ? map(Fn::Tanh, raw / cap) * cap : raw;
  const Expr biased = bias ? capped + broadcastable_to(widened(bias), raw.shape()) : capped;
  const Expr all_hidden = equal(reduce(Reduction::Max, biased, {3}), -kInfinity);
  const Expr weights = select(all_hidden, 0, call.emitter().add(ir::Softmax{3}, {biased}));

  const Exprs stages = {raw, capped, biased, weights};
  const std::int64_t mode = call.integer("qk_matmul_output_mode", 0);
  if (mode < 0 || mode >= std::ssize(stages))
    invalid("the qk_matmul_output_mode {} is not within 0 to 3", mode);
  const Expr y = swap_heads(matmul(weights, cast(for_each_head(v), weights.type())));
  return {cast(y, q.type()), cast(stages[mode], q.type())};
}

Items attention(const Call& call) {
  const bool merged = call.input(0).rank() == 3;
  const auto by_head = [&](int index, std::string_view count) {
    return merged ? split_heads(call.input(index), call.integer(count)) : swap_heads(call.input(index));
  };
  const Expr q = by_head(0, "q_num_heads");
  const Expr past_keys = call.optional_input(4);
  const Expr k = after_cache(past_keys, by_head(1, "kv_num_heads"));
  const Expr v = after_cache(call.optional_input(5), by_head(2, "kv_num_heads"));
  const Dim cached = past_keys ? past_keys.dim(2) : 0;

  const bool in_steps = call.number("softcap", 0) > 0 || call.wants_output(3);
  const bool causal = call.flag("is_causal");
  ir::Attention op;
  op.scale = call.has("scale") ? call.number("scale") : default_attention_scale(q);
  op.causal = causal && !in_steps && !call.optional_input(6);
  op.causal_offset = op.causal ? cached : 0;
  Expr bias = given_bias(call, q.type(), k.dim(1));
  if (const Expr visible = visible_keys(call, q.dim(1), k.dim(1), cached, causal && !op.causal)) {
    bias = plus_optional(mask_bias(visible, q.type(), -kInfinity), bias);
  }
  op.zero_masked_rows = static_cast<bool>(bias);

  const auto [y, scores] = in_steps ? attend_in_steps(call, op.scale, q, k, v, bias)
                                    : std::pair(attend(op, q, k, v, bias), Expr());
  return {merged ? merge_heads(y) : swap_heads(y), swap_heads(k), swap_heads(v), scores};
}

Items rotary_embedding(const Call& call) {
  const bool merged = call.input(0).rank() == 3;
  const Expr x = merged ? split_heads(call.input(0), call.integer("num_heads")) : swap_heads(call.input(0));
  const std::int64_t rotated = call.integer("rotary_embedding_dim", 0);
  const Dim pairs = floor_div(rotated != 0 ? rotated : x.dim(3), 2);
  const auto table = [&](int index) {
    const Expr positions = call.optional_input(3);
    const Expr rows = positions ? take(call.input(index), positions, 0) : call.input(index);
    call.emitter().require_less_equal(pairs, rows.dim(-1), "there must be an angle for each rotated pair");
    return slice(rows, rows.rank() - 1, 0, pairs);
  };
  const Expr cosines = table(1);
  const Expr y = rotate_pairs(x, cosines, table(2), call.flag("interleaved"));
  return {merged ? merge_heads(y) : swap_heads(y)};
}

}  // namespace

Operators attention_operators() {
  static constexpr Operator kOperators[] = {
      {"Attention", attention, 7,
       "is_causal kv_num_heads left_window_size q_num_heads qk_matmul_output_mode right_window_size scale "
       "softcap softmax_precision"},
      {"LinearAttention", linear_attention, 6,
       "chunk_size kv_num_heads q_num_heads scale update_rule v_num_heads"},
      {"RotaryEmbedding", rotary_embedding, 4, "interleaved num_heads rotary_embedding_dim"},
  };
  return kOperators;
}

}  // namespace kiln::ops
