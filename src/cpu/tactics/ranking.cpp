#include "cpu/tactics/ranking.h"

#include <algorithm>
#include <bit>
#include <cmath>

#include "cpu/tactics/family.h"
#include "support/element.h"

namespace kiln::cpu {
namespace {

/// An element's rank among the values of its type, and its position, which breaks ties.
using SortEntry = std::pair<std::uint64_t, Index>;

/// Orders as the values do, with NaN last and the two zeros equal.
template <class T>
std::uint64_t sort_key(T value) {
  constexpr std::uint64_t kSign = std::uint64_t{1} << 63;
  if constexpr (std::is_integral_v<T>) {
    return static_cast<std::uint64_t>(value) ^ (std::is_signed_v<T> ? kSign : 0);
  } else {
    const auto real = convert<double>(value);
    if (std::isnan(real)) return ~std::uint64_t{0};
    const auto bits = std::bit_cast<std::uint64_t>(real == 0 ? 0.0 : real);
    return bits ^ (kSign | (0 - (bits >> 63)));
  }
}

class SortPass final : public Pass {
  static constexpr Index kSpareEntries = 8;

 public:
  SortPass(Plan& plan, const ir::Sort& sort)
      : x_(plan.problem().inputs[0]),
        values_(plan.problem().outputs[0]),
        indices_(plan.problem().outputs[1]),
        type_(plan.problem().type_of(x_)),
        length_(x_.shape.back().constant()),
        count_(sort.count.constant()),
        flip_(sort.descending ? ~std::uint64_t{0} : 0),
        rows_(count_of(x_.shape) / length_, plan.tasks_for(20 * static_cast<double>(count_of(x_.shape)))),
        capacity_(std::min(length_, 2 * count_ + kSpareEntries)),
        entries_(plan.reserve<SortEntry>(capacity_)) {}

  Index task_count() const override { return rows_.size(); }

  void run(const Frame& frame, Index task) const override {
    SortEntry* const entries = frame[entries_];
    for (Index row = rows_[task].begin; row < rows_[task].end; ++row) {
      dispatch(type_, [&]<class T>() {
        const T* const x = frame.first_of<T>(x_) + row * length_;
        select_first(x, entries);
        std::sort(entries, entries + count_);
        T* const values = frame.first_of<T>(values_) + row * count_;
        for (Index i = 0; i < count_; ++i) values[i] = x[entries[i].second];
      });
      Index* const indices = frame.first_of<Index>(indices_) + row * count_;
      for (Index i = 0; i < count_; ++i) indices[i] = entries[i].second;
    }
  }

 private:
  /// Leaves the row's first `count_` at the front, in any order. Whenever the entries are full, the worse
  /// half goes, and sets a bar that most later elements fail.
  template <class T>
  void select_first(const T* x, SortEntry* entries) const {
    Index size = 0;
    for (; size < capacity_; ++size) entries[size] = {sort_key(x[size]) ^ flip_, size};
    for (Index next = size;;) {
      std::nth_element(entries, entries + count_, entries + size);
      if (next == length_) return;
      const std::uint64_t bar = entries[count_].first;
      for (size = count_; next < length_ && size < capacity_; ++next) {
        if (const std::uint64_t key = sort_key(x[next]) ^ flip_; key < bar) entries[size++] = {key, next};
      }
    }
  }

  fuse::View x_;
  fuse::Access values_;
  fuse::Access indices_;
  DataType type_;
  Index length_;
  Index count_;
  std::uint64_t flip_;
  Split rows_;
  Index capacity_;
  Scratch<SortEntry> entries_;
};

struct Box {
  float top, left, bottom, right;

  static Box with_corners(const float* corners) {
    return {std::min(corners[0], corners[2]), std::min(corners[1], corners[3]),
            std::max(corners[0], corners[2]), std::max(corners[1], corners[3])};
  }

  float area() const { return (bottom - top) * (right - left); }

  float intersection_over_union(const Box& other) const {
    const float height = std::min(bottom, other.bottom) - std::max(top, other.top);
    const float width = std::min(right, other.right) - std::max(left, other.left);
    if (height <= 0 || width <= 0) return 0;
    return height * width / (area() + other.area() - height * width);
  }
};

/// One task for each image and class.
class SuppressPass final : public Pass {
 public:
  explicit SuppressPass(Plan& plan)
      : inputs_(plan.problem().inputs),
        result_(plan.problem().outputs[0]),
        shape_(extents_of(result_.shape)),
        candidates_(plan.reserve<SortEntry>(shape_[2])),
        kept_(plan.reserve<Box>(shape_[2])) {}

  Index task_count() const override { return shape_[0] * shape_[1]; }

  void run(const Frame& frame, Index task) const override {
    const Index length = shape_[2];
    const float* const boxes = frame.first_of<float>(inputs_[0]) + task / shape_[1] * length * 4;
    const float* const scores = frame.first_of<float>(inputs_[1]) + task * length;
    const Index limit = *frame.first_of<Index>(inputs_[2]);
    const float max_overlap = *frame.first_of<float>(inputs_[3]);
    const float min_score = *frame.first_of<float>(inputs_[4]);

    SortEntry* const first = frame[candidates_];
    SortEntry* last = first;
    for (Index i = 0; i < length; ++i) {
      if (scores[i] > min_score) *last++ = {~sort_key(scores[i]), i};
    }
    std::sort(first, last);

    Index* const result = frame.first_of<Index>(result_) + task * length;
    Box* const kept = frame[kept_];
    Index count = 0;
    for (const SortEntry* candidate = first; candidate != last && count < limit; ++candidate) {
      const Box box = Box::with_corners(boxes + candidate->second * 4);
      const auto overlaps = [&](const Box& other) {
        return box.intersection_over_union(other) > max_overlap;
      };
      if (std::any_of(kept, kept + count, overlaps)) continue;
      kept[count] = box;
      result[count++] = candidate->second;
    }
    std::fill(result + count, result + length, -1);
  }

 private:
  std::vector<fuse::View> inputs_;
  fuse::View result_;
  Extents shape_;
  Scratch<SortEntry> candidates_;
  Scratch<Box> kept_;
};

}  // namespace

void add_sort(Plan& plan, const ir::Sort& sort) { plan.add<SortPass>(sort); }

void add_suppress(Plan& plan) { plan.add<SuppressPass>(); }

}  // namespace kiln::cpu
