#include "cpu/tactics/scatter.h"

#include "cpu/tactics/family.h"
#include "cpu/tactics/map.h"
#include "ir/scalar_eval.h"
#include "support/element.h"

namespace kiln::cpu {
namespace {

using ir::ScalarFn;

/// The type in which arithmetic on T is done here.
template <class T>
using Arithmetic =
    std::conditional_t<kIsShortFloat<T>, float, std::conditional_t<std::is_same_v<T, bool>, int, T>>;

/// Combines the updates into a copy of the data, in order and on one thread, as they may collide.
class ScatterPass final : public Pass {
 public:
  ScatterPass(Plan& plan, const ir::Scatter& scatter)
      : combine_(scatter.combine),
        updates_(plan.problem().inputs[1]),
        result_(plan.problem().outputs[0]),
        type_(plan.problem().type_of(result_)),
        shape_(extents_of(updates_.shape)) {
    if (shape_.empty()) shape_ = {1};
    strides_.resize(shape_.size());
    const Extents data_strides = extents_of(dense_strides(result_.shape));
    for (std::size_t axis = 0; axis < scatter.axis_of.size(); ++axis) {
      if (scatter.axis_of[axis] != ir::kIndexed) {
        strides_[scatter.axis_of[axis]] += data_strides[axis];
        continue;
      }
      const fuse::View view = densified(plan, plan.problem().inputs[2 + indices_.size()], DataType::Int64);
      Extents strides = broadcast_strides(view.shape);
      strides.resize(shape_.size());
      indices_.push_back({view, std::move(strides), result_.shape[axis].constant(), data_strides[axis]});
    }
    targets_ = plan.reserve<Index>(shape_.back());
    const auto varies_within_rows = [](const Indices& axis) { return axis.strides.back() != 0; };
    if (combine_ == ir::Combine::Add) add_rows_ = plan.simd().function(ScalarFn::Add, type_);
    moves_rows_ = strides_.back() == 1 && std::ranges::none_of(indices_, varies_within_rows) &&
                  (combine_ == ir::Combine::Replace || add_rows_ != nullptr);
  }

  Index task_count() const override { return 1; }

  void run(const Frame& frame, Index /*task*/) const override {
    const Index columns = shape_.back();
    const Index count = element_count(shape_);
    Index* const targets = frame[targets_];
    for (Index first = 0; first < count; first += columns) {
      find_targets(frame, first, moves_rows_ ? 1 : columns, targets);
      dispatch(type_, [&]<class T>() {
        const T* const updates = frame.first_of<T>(updates_) + first;
        T* const result = frame.first_of<T>(result_);
        if (moves_rows_) return combine_row(result + targets[0], updates, columns);
        for (Index c = 0; c < columns; ++c) result[targets[c]] = combined(result[targets[c]], updates[c]);
      });
    }
  }

 private:
  struct Indices {
    fuse::Access access;
    Extents strides;
    /// Of the data's axis.
    Index size = 0;
    Index stride = 0;
  };

  void find_targets(const Frame& frame, Index first, Index columns, Index* targets) const {
    const Index base = offset_of(first, shape_, strides_);
    for (Index c = 0; c < columns; ++c) targets[c] = base + c * strides_.back();
    for (const Indices& axis : indices_) {
      const Index* const row = frame.first_of<Index>(axis.access) + offset_of(first, shape_, axis.strides);
      for (Index c = 0; c < columns; ++c) {
        const Index index = row[c * axis.strides.back()];
        targets[c] +=
            std::clamp<Index>(index < 0 ? index + axis.size : index, 0, axis.size - 1) * axis.stride;
      }
    }
  }

  template <class T>
  void combine_row(T* row, const T* updates, Index columns) const {
    if (add_rows_ == nullptr) return void(std::copy_n(updates, columns, row));
    const std::array<Block, 2> terms = {{{row, 0, 1}, {const_cast<T*>(updates), 0, 1}}};
    add_rows_(terms.data(), terms[0], 1, columns);
  }

  template <class T>
  T combined(T old, T update) const {
    const auto a = convert<Arithmetic<T>>(old);
    const auto b = convert<Arithmetic<T>>(update);
    switch (combine_) {
      case ir::Combine::Add: return convert<T>(ir::apply<ScalarFn::Add>(a, b));
      case ir::Combine::Mul: return convert<T>(ir::apply<ScalarFn::Mul>(a, b));
      case ir::Combine::Min: return convert<T>(ir::apply<ScalarFn::Min>(a, b));
      case ir::Combine::Max: return convert<T>(ir::apply<ScalarFn::Max>(a, b));
      case ir::Combine::Replace: break;
    }
    return update;
  }

  ir::Combine combine_;
  fuse::View updates_;
  fuse::View result_;
  DataType type_;
  Extents shape_;
  /// Through the data, for each axis of the updates.
  Extents strides_;
  std::vector<Indices> indices_;
  Scratch<Index> targets_;
  /// Whether each row of the updates goes to one stretch of the data, by a copy or by `add_rows_`.
  bool moves_rows_ = false;
  simd::BlockFunction add_rows_ = nullptr;
};

fuse::View flattened(fuse::View view) {
  view.shape = {product(view.shape)};
  view.strides = {1};
  return view;
}

}  // namespace

void add_scatter(Plan& plan, const ir::Scatter& scatter) {
  add_copy(plan, flattened(plan.problem().inputs[0]), flattened(plan.problem().outputs[0]));
  plan.add<ScatterPass>(scatter);
}

}  // namespace kiln::cpu
