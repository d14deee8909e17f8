// Fused attention. Queries go a panel at a time, one in each lane, through blocks of keys under a running
// softmax: so the scores stay in the first-level cache, and nothing is summed across lanes. A few queries, as
// in decoding, go one by one and read the keys and values where they lie.

#include <limits>

#include "cpu/epilogue.h"
#include "cpu/tactics/map.h"
#include "cpu/tactics/panels.h"

namespace kiln::cpu {
namespace {

/// One matrix for each batch and head.
class Heads {
 public:
  /// The rows lie along `row_axis`, which is 1 or 2, and the heads along the other.
  Heads(const fuse::View& view, std::size_t row_axis) : view_(view), strides_(extents_of(view.strides)) {
    if (row_axis == 1) std::swap(strides_[1], strides_[2]);
    if (view.shape.back() == 1 && row_axis == 1) strides_[3] = 1;
  }

  /// The matrix from that row and column on.
  Block at(const Frame& frame, Index batch, Index head, Index row, Index column = 0) const {
    return {frame.first_of<float>(view_) + batch * strides_[0] + head * strides_[1] + row * strides_[2] +
                column * strides_[3],
            strides_[2], strides_[3]};
  }

 private:
  fuse::Access view_;
  Extents strides_;
};

Block transposed(const Block& block) { return {block.data, block.column_stride, block.row_stride}; }

/// The bias in float32. A copy has no more elements than differ.
std::optional<Heads> bias_of(Plan& plan) {
  if (plan.problem().inputs.size() <= 3 || count_of(plan.problem().inputs[3].shape) == 0) return std::nullopt;
  fuse::View bias = plan.problem().inputs[3];
  if (plan.problem().type_of(bias) != DataType::Float32) {
    for (int axis = 0; axis < bias.rank(); ++axis) {
      if (bias.strides[axis] == 0) bias.shape[axis] = 1;
    }
    bias = densified(plan, bias, DataType::Float32);
  }
  return Heads(bias, 2);
}

class AttentionPass : public Pass {
 public:
  explicit AttentionPass(Plan& plan)
      : simd_(plan.simd()),
        attention_(*plan.problem().anchor_as<ir::Attention>()),
        q_(plan.problem().inputs[0], 1),
        k_(plan.problem().inputs[1], 1),
        v_(plan.problem().inputs[2], 1),
        bias_(bias_of(plan)),
        size_(sizes_of(plan.problem())),
        epilogue_(plan) {}

 protected:
  struct Sizes {
    Index batches, queries, heads, depth, keys, key_heads, value_depth;
  };

  struct Head {
    Index batch = 0;
    Index own = 0;
    /// Among those of the keys and values.
    Index shared = 0;
  };

  static Sizes sizes_of(const fuse::Problem& problem) {
    const Extents q = extents_of(problem.inputs[0].shape);
    const Extents v = extents_of(problem.inputs[2].shape);
    return {q[0], q[1], q[2], q[3], v[1], v[2], v[3]};
  }

  Index head_count() const { return size_.batches * size_.heads; }
  Head head_of(Index number) const {
    const Index own = number % size_.heads;
    return {number / size_.heads, own, own / (size_.heads / size_.key_heads)};
  }

  /// A query sees the keys before this one, which may lie beyond either end.
  Index horizon(Index query) const {
    return attention_.causal ? query + attention_.causal_offset.constant() + 1 : size_.keys;
  }
  Index visible_keys(Index query) const { return std::clamp<Index>(horizon(query), 0, size_.keys); }

  /// `results` has dense rows.
  void store(const Frame& frame, const Head& head, Range queries, float* results) const {
    const Index row = (head.batch * size_.queries + queries.begin) * size_.heads + head.own;
    epilogue_.apply(frame, {row, queries.size(), 0, size_.value_depth}, results, size_.value_depth,
                    size_.heads);
  }

  const simd::Kernels& simd_;
  ir::Attention attention_;
  Heads q_;
  Heads k_;
  Heads v_;
  std::optional<Heads> bias_;
  Sizes size_;
  Epilogue epilogue_;
};

class PanelsPass final : public AttentionPass {
  /// Of one panel and one block.
  static constexpr Index kMostScores = 6144;

 public:
  explicit PanelsPass(Plan& plan)
      : AttentionPass(plan),
        panels_(size_.queries, simd_),
        blocks_(size_.keys, ceil_div(size_.keys * panels_.widest(), kMostScores), 4),
        keys_(plan.reserve<float>(size_.keys * size_.depth)),
        values_(plan.reserve<float>(size_.keys * size_.value_depth)),
        queries_(plan.reserve<float>(size_.depth * panels_.widest())),
        scores_(plan.reserve<float>(blocks_.longest() * panels_.widest())),
        biases_(plan.reserve<float>(bias_ ? blocks_.longest() * panels_.widest() : 0)),
        mixed_(plan.reserve<float>(size_.value_depth * panels_.widest())),
        results_(plan.reserve<float>(size_.value_depth * panels_.widest())),
        table_(plan.reserve<const float*>(std::max(blocks_.longest(), size_.value_depth))) {
    const double cycles = product_cycles(simd_, head_count() * size_.keys, panels_.padded_columns(),
                                         size_.depth + size_.value_depth);
    // Each task copies its head's keys and values, so a head is divided only to give every thread its share.
    const Index threads = std::min<Index>(plan.tasks_for(cycles), plan.target().threads);
    const bool is_even = head_count() % threads == 0 || head_count() >= plan.tasks_for(cycles);
    parts_ = Split(panels_.size(), is_even ? 1 : ceil_div(plan.tasks_for(cycles), head_count()));
  }

  Index task_count() const override { return head_count() * parts_.size(); }

  void run(const Frame& frame, Index task) const override {
    const Head head = head_of(task / parts_.size());
    const Range part = parts_[task % parts_.size()];
    gather(frame, head, visible_keys(panels_[part.end - 1].end - 1));
    for (Index panel = part.begin; panel < part.end; ++panel) attend(frame, head, panels_[panel]);
  }

 private:
  using Lanes = std::array<float, simd::kMaxTileColumns>;

  /// Makes the first keys dense, and each block of their values a dense matrix with a row for each channel.
  void gather(const Frame& frame, const Head& head, Index keys) const {
    simd_.copy(k_.at(frame, head.batch, head.shared, 0), {frame[keys_], size_.depth, 1}, keys, size_.depth);
    for (Index index = 0; index < blocks_.size() && blocks_[index].begin < keys; ++index) {
      const Range block = blocks_[index];
      simd_.copy(transposed(v_.at(frame, head.batch, head.shared, block.begin)),
                 {frame[values_] + block.begin * size_.value_depth, block.size(), 1}, size_.value_depth,
                 block.size());
    }
  }

  void attend(const Frame& frame, const Head& head, Range queries) const {
    const Index width = panels_.width_of(queries);
    const Index keys = visible_keys(queries.end - 1);
    pack_panel(simd_, transposed(q_.at(frame, head.batch, head.own, 0)), size_.depth, queries,
               frame[queries_]);
    Lanes largest;
    largest.fill(-std::numeric_limits<float>::infinity());
    Lanes total = {};
    float no_bias = 0;
    // Without keys there is still one empty block, which gives each query its zero or NaN.
    for (Index index = 0; index == 0 || (index < blocks_.size() && blocks_[index].begin < keys); ++index) {
      const Range block = blocks_[index];
      const Range seen = {block.begin, std::min(block.end, keys)};
      score(frame, block, seen.size(), width);
      simd_.softmax_step({.scores = frame[scores_],
                          .keys = seen.size(),
                          .width = width,
                          .scale = static_cast<float>(attention_.scale),
                          .bias = bias_ ? bias_by_keys(frame, head, queries, seen) : Block{&no_bias, 0, 0},
                          .visible = horizon(queries.begin) - block.begin,
                          .largest = largest.data(),
                          .total = total.data(),
                          .mixed = frame[mixed_],
                          .mixed_rows = index > 0 ? size_.value_depth : 0});
      const bool is_last = seen.end == keys;
      if (is_last) invert(std::span(total).first(width));
      mix(frame, block, seen.size(), width, is_last ? total.data() : nullptr);
    }
    simd_.copy({frame[mixed_], 1, width}, {frame[results_], size_.value_depth, 1}, queries.size(),
               size_.value_depth);
    store(frame, head, queries, frame[results_]);
  }

  const float* const* table_of(const Frame& frame, const float* first, Index stride, Index rows) const {
    for (Index row = 0; row < rows; ++row) frame[table_][row] = first + row * stride;
    return frame[table_];
  }

  void score(const Frame& frame, Range block, Index keys, Index width) const {
    simd_.gemm({.a = table_of(frame, frame[keys_] + block.begin * size_.depth, size_.depth, keys),
                .depth = size_.depth,
                .b = frame[queries_],
                .rows = keys,
                .columns = width,
                .upcoming = frame[values_] + block.begin * size_.value_depth,
                .upcoming_size = block.size() * size_.value_depth,
                .to = {frame[scores_], width}});
  }

  Block bias_by_keys(const Frame& frame, const Head& head, Range queries, Range keys) const {
    const Block bias = transposed(bias_->at(frame, head.batch, head.own, 0, keys.begin));
    if (bias.column_stride == 0) return bias;
    pack_panel(simd_, bias, keys.size(), queries, frame[biases_]);
    return {frame[biases_], panels_.width_of(queries), 1};
  }

  void invert(std::span<float> totals) const {
    const bool may_be_zero = attention_.zero_masked_rows || size_.keys == 0;
    for (float& total : totals) total = may_be_zero && total == 0 ? 0 : 1 / total;
  }

  void mix(const Frame& frame, Range block, Index keys, Index width, const float* scale) const {
    const Index next = block.end < size_.keys ? block.end : 0;
    simd_.gemm({.a = table_of(frame, frame[values_] + block.begin * size_.value_depth, block.size(),
                              size_.value_depth),
                .depth = keys,
                .b = frame[scores_],
                .rows = size_.value_depth,
                .columns = width,
                .partial = block.begin > 0 ? frame[mixed_] : nullptr,
                .partial_stride = width,
                .upcoming = frame[keys_] + next * size_.depth,
                .upcoming_size = block.size() * size_.depth,
                .to = {.data = frame[mixed_], .stride = width, .scale = scale}});
  }

  /// Of the queries.
  Panels panels_;
  /// Of the keys.
  Split blocks_;
  /// Of a head's panels.
  Split parts_;
  Scratch<float> keys_;
  Scratch<float> values_;
  Scratch<float> queries_;
  Scratch<float> scores_;
  Scratch<float> biases_;
  Scratch<float> mixed_;
  Scratch<float> results_;
  Scratch<const float*> table_;
};

class SingleQueriesPass final : public AttentionPass {
 public:
  explicit SingleQueriesPass(Plan& plan)
      : AttentionPass(plan),
        scores_(plan.reserve<float>(size_.keys)),
        biases_(plan.reserve<float>(size_.keys)),
        results_(plan.reserve<float>(size_.value_depth)) {
    const Index products = head_count() * size_.queries * size_.keys * (size_.depth + size_.value_depth);
    heads_ = Split(head_count(), plan.tasks_for(2.0 * static_cast<double>(products) / simd_.lanes));
  }

  Index task_count() const override { return heads_.size(); }

  void run(const Frame& frame, Index task) const override {
    for (Index head = heads_[task].begin; head < heads_[task].end; ++head) {
      for (Index query = 0; query < size_.queries; ++query) attend(frame, head_of(head), query);
    }
  }

 private:
  void attend(const Frame& frame, const Head& head, Index query) const {
    const Index visible = visible_keys(query);
    // A query that sees no key still needs one weight, to carry its zero or NaN to the result.
    const Index keys = std::max(visible, std::min<Index>(size_.keys, 1));
    const auto* const q = static_cast<const float*>(q_.at(frame, head.batch, head.own, query).data);
    simd_.dot_rows(k_.at(frame, head.batch, head.shared, 0), visible, size_.depth, q, frame[scores_]);
    if (bias_) simd_.copy(bias_->at(frame, head.batch, head.own, query), {frame[biases_], 0, 1}, 1, visible);
    simd_.attention_row({.scores = frame[scores_],
                         .bias = bias_ ? frame[biases_] : nullptr,
                         .scale = static_cast<float>(attention_.scale),
                         .visible = visible,
                         .count = keys,
                         .zero_if_masked = attention_.zero_masked_rows});
    simd_.mix_rows(v_.at(frame, head.batch, head.shared, 0), keys, size_.value_depth, frame[scores_],
                   frame[results_]);
    store(frame, head, {query, query + 1}, frame[results_]);
  }

  Scratch<float> scores_;
  Scratch<float> biases_;
  Scratch<float> results_;
  Split heads_;
};

void plan_attention(Plan& plan, const Request& /*request*/) {
  constexpr Index kFewQueries = 4;
  if (plan.problem().inputs[0].shape[1].constant() <= kFewQueries) return plan.add<SingleQueriesPass>();
  plan.add<PanelsPass>();
}

}  // namespace

const Family kAttentionFamily = {
    .name = "attention",
    .accepts = [](const fuse::Problem& problem, const Target&) { return is_float32<ir::Attention>(problem); },
    .plan = plan_attention,
};

}  // namespace kiln::cpu
