// Products, pooling and attention in any type, by plain loops over dense 64-bit copies of the inputs.

#include <limits>
#include <numeric>

#include "cpu/interpreter.h"
#include "cpu/programs.h"
#include "cpu/sliding_window.h"
#include "cpu/tactics/family.h"
#include "cpu/tactics/map.h"
#include "cpu/tactics/reduce.h"

namespace kiln::cpu {
namespace {

using ir::ScalarFn;

template <class T>
T multiply_add(T sum, T a, T b) {
  return ir::apply<ScalarFn::Add>(sum, ir::apply<ScalarFn::Mul>(a, b));
}

template <class T>
T dot(T sum, const T* a, const T* b, Index count) {
  for (Index i = 0; i < count; ++i) sum = multiply_add(sum, a[i], b[i]);
  return sum;
}

template <class T>
void add_scaled(T* sums, T factor, const T* x, Index count) {
  for (Index i = 0; i < count; ++i) sums[i] = multiply_add(sums[i], factor, x[i]);
}

/// Computes the result one row at a time.
template <class T>
class RowPass : public Pass {
 public:
  /// `inputs` are dense, and `depth` is the number of terms in each result.
  RowPass(Plan& plan, std::vector<fuse::View> inputs, Index depth)
      : inputs_(std::move(inputs)),
        result_(extents_of(fuse::anchor_shape(plan.problem()))),
        epilogue_(plan, fuse::coalesced(plan.problem().epilogue, true),
                  plan.problem().type_of(inputs_.front())),
        rows_(epilogue_.rows(), plan.tasks_for(epilogue_.cycles() * static_cast<double>(1 + 4 * depth))),
        row_(plan.reserve<T>(columns())) {}

  Index task_count() const final { return rows_.size(); }

  void run(const Frame& frame, Index task) const final {
    for (Index row = rows_[task].begin; row < rows_[task].end; ++row) {
      std::fill_n(frame[row_], columns(), T{0});
      compute(frame, row, frame[row_]);
      epilogue_.run(frame, Tile{row, 1, 0, columns()}, frame[row_]);
    }
  }

 protected:
  /// `result` holds zeros.
  virtual void compute(const Frame& frame, Index row, T* result) const = 0;

  Index columns() const { return result_.back(); }
  const T* input(const Frame& frame, int index) const { return frame.first_of<T>(inputs_[index]); }
  Index size(int input, int axis) const { return inputs_[input].shape[axis].constant(); }

  std::vector<fuse::View> inputs_;
  Extents result_;

 private:
  Interpreter epilogue_;
  Split rows_;
  Scratch<T> row_;
};

template <class T>
class MatMulPass final : public RowPass<T> {
 public:
  MatMulPass(Plan& plan, const std::vector<fuse::View>& inputs)
      : RowPass<T>(plan, inputs, inputs[0].shape.back().constant()),
        depth_(inputs[0].shape.back().constant()),
        rows_(this->result_.begin(), this->result_.end() - 1),
        a_strides_(broadcast_strides(inputs[0].shape)),
        b_strides_(broadcast_strides(inputs[1].shape)) {
    b_strides_.resize(b_strides_.size() - 2);
    b_strides_.resize(rows_.size());
  }

 private:
  void compute(const Frame& frame, Index row, T* result) const override {
    const T* const a = this->input(frame, 0) + offset_of(row, rows_, a_strides_);
    const T* const b = this->input(frame, 1) + offset_of(row, rows_, b_strides_);
    for (Index k = 0; k < depth_; ++k) add_scaled(result, a[k], b + k * this->columns(), this->columns());
  }

  Index depth_;
  Extents rows_;
  Extents a_strides_;
  Extents b_strides_;
};

template <class T>
class ConvPass final : public RowPass<T> {
 public:
  ConvPass(Plan& plan, const std::vector<fuse::View>& inputs, const ir::Window& window, Index groups)
      : RowPass<T>(plan, inputs, count_of(std::span(inputs[1].shape).subspan(1))),
        window_(window, inputs[0].shape),
        is_transposed_(plan.problem().anchor_as<ir::ConvTranspose>() != nullptr),
        groups_(groups),
        depth_(inputs[1].shape.back().constant()),
        taps_(plan.reserve<simd::Tap>(window_.tap_count())) {}

 private:
  void compute(const Frame& frame, Index row, T* result) const override {
    simd::Tap* const taps = frame[taps_];
    const Index count = is_transposed_ ? window_.transposed_taps(row, window_.axes().size(), taps)
                                       : window_.first_run({row, row + 1}, taps).tap_count;
    for (Index output = 0; output < this->columns(); ++output) {
      const T* const x = this->input(frame, 0) + output / (this->columns() / groups_) * depth_;
      const T* const weights = this->input(frame, 1) + output * window_.tap_count() * depth_;
      for (const simd::Tap& tap : std::span(taps, count)) {
        result[output] =
            dot(result[output], x + tap.pixel * groups_ * depth_, weights + tap.index * depth_, depth_);
      }
    }
  }

  SlidingWindow window_;
  bool is_transposed_;
  Index groups_;
  Index depth_;
  Scratch<simd::Tap> taps_;
};

template <class T>
class PoolPass final : public RowPass<T> {
 public:
  PoolPass(Plan& plan, const std::vector<fuse::View>& inputs, const ir::Pool& pool)
      : RowPass<T>(plan, inputs, element_count(pool.window.size)),
        window_(pool.window, inputs[0].shape),
        kind_(pool.kind),
        pad_after_(extents_of(pool.pad_after)),
        lowest_(identity_of<T>(ir::Reduction::Max, plan.problem().type_of(plan.problem().inputs[0]))),
        taps_(plan.reserve<simd::Tap>(window_.tap_count())) {}

 private:
  void compute(const Frame& frame, Index row, T* result) const override {
    const Index channels = this->columns();
    const Index count = window_.first_run({row, row + 1}, frame[taps_]).tap_count;
    const Index divisor = kind_ == ir::Pooling::Average         ? count
                          : kind_ == ir::Pooling::PaddedAverage ? window_.padded_tap_count(row, pad_after_)
                                                                : 1;
    const bool is_max = kind_ == ir::Pooling::Max;
    for (Index channel = 0; channel < channels; ++channel) {
      T total = is_max ? lowest_ : 0;
      for (const simd::Tap& tap : std::span(frame[taps_], count)) {
        const T x = this->input(frame, 0)[tap.pixel * channels + channel];
        total = is_max ? ir::apply<ScalarFn::Max>(total, x) : ir::apply<ScalarFn::Add>(total, x);
      }
      result[channel] = ir::apply<ScalarFn::Div>(total, static_cast<T>(divisor));
    }
  }

  SlidingWindow window_;
  ir::Pooling kind_;
  Extents pad_after_;
  T lowest_;
  Scratch<simd::Tap> taps_;
};

class AttentionPass final : public RowPass<double> {
 public:
  AttentionPass(Plan& plan, const std::vector<fuse::View>& inputs, const ir::Attention& attention)
      : RowPass(plan, inputs, 2 * inputs[1].shape[1].constant()),
        attention_(attention),
        scores_(plan.reserve<double>(size(1, 1))) {}

 private:
  void compute(const Frame& frame, Index row, double* result) const override {
    constexpr double kMasked = -std::numeric_limits<double>::infinity();
    const Index heads = size(0, 2);
    const Index queries = size(0, 1);
    const Index depth = size(0, 3);
    const Index keys = size(1, 1);
    const Index key_heads = size(1, 2);
    const Index head = row % heads;
    const Index query = row / heads % queries;
    const Index batch = row / heads / queries;
    const auto key_row = [&](Index key) {
      return (batch * keys + key) * key_heads + head / (heads / key_heads);
    };

    double* const scores = frame[scores_];
    double largest = kMasked;
    for (Index key = 0; key < keys; ++key) {
      double score = attention_.scale *
                     dot(0.0, input(frame, 0) + row * depth, input(frame, 1) + key_row(key) * depth, depth);
      if (inputs_.size() > 3)
        score += input(frame, 3)[((batch * heads + head) * queries + query) * keys + key];
      scores[key] = attention_.causal && key > query + attention_.causal_offset.constant() ? kMasked : score;
      largest = ir::apply<ScalarFn::Max>(largest, scores[key]);
    }
    if (largest == kMasked && attention_.zero_masked_rows) return;
    for (double& score : std::span(scores, keys)) score = std::exp(score - largest);
    const double sum = std::accumulate(scores, scores + keys, 0.0);
    for (Index key = 0; key < keys; ++key) {
      add_scaled(result, scores[key] / sum, input(frame, 2) + key_row(key) * columns(), columns());
    }
  }

  ir::Attention attention_;
  Scratch<double> scores_;
};

template <class T>
void add_passes(Plan& plan, const std::vector<fuse::View>& inputs) {
  const fuse::Problem& problem = plan.problem();
  if (const auto* conv = problem.anchor_as<ir::Conv>()) {
    plan.add<ConvPass<T>>(inputs, conv->window, conv->groups);
  } else if (const auto* transposed = problem.anchor_as<ir::ConvTranspose>()) {
    plan.add<ConvPass<T>>(inputs, transposed->window, transposed->groups);
  } else if (const auto* pool = problem.anchor_as<ir::Pool>()) {
    plan.add<PoolPass<T>>(inputs, *pool);
  } else if (const auto* attention = problem.anchor_as<ir::Attention>()) {
    plan.add<AttentionPass>(inputs, *attention);
  } else {
    plan.add<MatMulPass<T>>(inputs);
  }
}

template <class... Anchors>
bool has_anchor_among(const fuse::Problem& problem) {
  return (problem.anchor_as<Anchors>() || ...);
}

void plan_scalar(Plan& plan, const Request& /*request*/) {
  const DataType type = widest_of_kind(plan.problem().type_of(plan.problem().inputs.front()));
  std::vector<fuse::View> inputs;
  for (const fuse::View& input : plan.problem().inputs) inputs.push_back(densified(plan, input, type));
  switch (type) {
    case DataType::Float64: return add_passes<double>(plan, inputs);
    case DataType::UInt64: return add_passes<std::uint64_t>(plan, inputs);
    default: return add_passes<std::int64_t>(plan, inputs);
  }
}

}  // namespace

const Family kScalarFamily = {
    .name = "scalar",
    .accepts =
        [](const fuse::Problem& problem, const Target&) {
          return has_anchor_among<ir::MatMul, ir::Conv, ir::ConvTranspose, ir::Pool, ir::Attention>(problem);
        },
    .plan = plan_scalar,
};

}  // namespace kiln::cpu
