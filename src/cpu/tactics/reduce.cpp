#include "cpu/tactics/reduce.h"

#include "cpu/interpreter.h"
#include "cpu/programs.h"
#include "cpu/tactics/family.h"
#include "cpu/tactics/hand_over.h"
#include "fuse/program_walks.h"

namespace kiln::cpu {
namespace {

using ir::Reduction;

/// The prologue's points as [outer, depth, inner], to be reduced along the depth.
struct Geometry {
  Index outer = 1;
  Index depth = 1;
  Index inner = 1;
  /// The prologue's axes in that order.
  ir::Axes order;
};

Geometry geometry_of(const Extents& space, const ir::Axes& reduced) {
  // Kept axes stay innermost, where they are dense, unless they are too short to make up for a longer depth.
  constexpr Index kShortInner = 4;
  const auto rank = static_cast<int>(space.size());
  int first_inner = reduced.empty() ? 0 : reduced.back() + 1;
  if (element_count(std::span(space).subspan(first_inner)) < kShortInner) first_inner = rank;

  Geometry geometry;
  const auto take = [&](int axis, Index& size) {
    geometry.order.push_back(axis);
    size *= space[axis];
  };
  for (int axis = 0; axis < first_inner; ++axis) {
    if (!std::ranges::binary_search(reduced, axis)) take(axis, geometry.outer);
  }
  for (const int axis : reduced) take(axis, geometry.depth);
  for (int axis = first_inner; axis < rank; ++axis) take(axis, geometry.inner);
  return geometry;
}

bool finds_index(Reduction kind) { return kind == Reduction::ArgMax || kind == Reduction::ArgMin; }

template <class T>
struct Rows {
  const T* first = nullptr;
  Index stride = 0;
};

/// `Value` is float or a 64-bit type. Floats are totalled in double.
template <class Value>
class ReducePass final : public Pass {
  using Total = std::conditional_t<std::is_same_v<Value, float>, double, Value>;
  static constexpr Index kValues = 4096;
  static constexpr Index kResults = 512;
  static constexpr Index kInnerUnit = 64;
  static constexpr Index kLeastDenseStep = 32;

 public:
  ReducePass(Plan& plan, Reduction kind, const Geometry& geometry, DataType value_type,
             const fuse::ScalarProgram& prologue, const fuse::ScalarProgram& epilogue)
      : simd_(plan.simd()),
        kind_(kind),
        geometry_(geometry),
        identity_(identity_of<Total>(kind, prologue.instructions.back().type)),
        epilogue_(plan, fuse::coalesced(epilogue, false),
                  finds_index(kind) ? DataType::Int64 : widest_of_kind(value_type)),
        values_(plan.reserve<Value>(kValues)),
        totals_(plan.reserve<Total>(kResults)),
        indices_(plan.reserve<Index>(kResults)) {
    double cycles = epilogue_.cycles();
    if (geometry.depth > 0) {
      // Tasks may take parts of a long inner range, which are tiles if it is the last axis.
      const fuse::ScalarProgram ordered = fuse::permuted(prologue, geometry.order);
      prologue_.emplace(plan,
                        geometry.inner > kInnerUnit ? coalesced_to_rows(ordered, geometry.inner)
                                                    : fuse::coalesced(ordered, false),
                        value_type);
      cycles += prologue_->cycles();
    }
    const Index tasks = plan.tasks_for(cycles);
    outer_ = Split(geometry.outer, tasks);
    inner_ = Split(geometry.inner,
                   std::max(ceil_div(tasks, outer_.size()), ceil_div(geometry.inner, kResults)), kInnerUnit);
  }

  Index task_count() const override { return outer_.size() * inner_.size(); }

  void run(const Frame& frame, Index task) const override {
    const Range outer = outer_[task / inner_.size()];
    const Range inner = inner_[task % inner_.size()];
    // Whole slices are consecutive, so several can be fetched, and their results stored, at once.
    const Index slice = std::max<Index>(geometry_.depth * geometry_.inner, 1);
    const Index together =
        inner_.size() > 1 ? 1 : std::max<Index>(std::min(kValues / slice, kResults / geometry_.inner), 1);
    for (Index first = outer.begin; first < outer.end; first += together) {
      reduce(frame, {first, std::min(first + together, outer.end)}, inner);
    }
  }

 private:
  void reduce(const Frame& frame, Range outer, Range inner) const {
    const Index width = inner.size();
    const Index count = outer.size() * width;
    Total* const totals = frame[totals_];
    Index* const indices = frame[indices_];
    std::fill_n(totals, count, identity_);
    if (finds_index(kind_)) std::fill_n(indices, count, 0);

    // Values that are in memory already need no buffer, and each step costs a pass over the totals.
    const bool is_in_memory = geometry_.depth > 0 && prologue_->dense_values(frame) != nullptr;
    const Index step = std::max(kValues / width, is_in_memory ? kLeastDenseStep : 1);
    for (Index done = 0; done < geometry_.depth; done += step) {
      const Range depth = {done, std::min(done + step, geometry_.depth)};
      const Rows<Value> rows = fetch(frame, outer, depth, inner);
      for (Index i = 0; i < outer.size(); ++i) {
        accumulate({rows.first + i * depth.size() * rows.stride, rows.stride}, depth, width,
                   totals + i * width, indices + i * width);
      }
    }

    if (kind_ == Reduction::Mean) divide(totals, count);
    const Index first = outer.begin * geometry_.inner + inner.begin;
    epilogue_.run(frame, Range{first, first + count},
                  finds_index(kind_) ? static_cast<void*>(indices) : totals);
  }

  /// A row for each outer position and depth. With several outer positions, the other ranges are whole.
  Rows<Value> fetch(const Frame& frame, Range outer, Range depth, Range inner) const {
    const Tile tile = {outer.begin * geometry_.depth + depth.begin, outer.size() * depth.size(), inner.begin,
                       inner.size()};
    const Index first = tile.row * geometry_.inner + tile.column;
    if (const void* dense = prologue_->dense_values(frame)) {
      return {static_cast<const Value*>(dense) + first, geometry_.inner};
    }
    Value* const buffer = frame[values_];
    if (tile.columns == geometry_.inner) {
      prologue_->run(frame, Range{first, first + tile.rows * tile.columns}, buffer);
    } else if (prologue_->columns() == geometry_.inner) {
      prologue_->run(frame, tile, buffer, tile.columns);
    } else {
      for (Index r = 0; r < tile.rows; ++r) {
        const Index point = first + r * geometry_.inner;
        prologue_->run(frame, Range{point, point + tile.columns}, buffer + r * tile.columns);
      }
    }
    return {buffer, tile.columns};
  }

  void accumulate(Rows<Value> rows, Range depth, Index width, Total* totals, Index* indices) const {
    if constexpr (std::is_same_v<Value, float>) {
      if (kind_ != Reduction::Product && depth.size() > 1 && depth.size() * width >= simd_.lanes) {
        return finds_index(kind_) ? find_extremes(rows, depth, width, totals, indices)
                                  : fold_vectors(rows, depth, width, totals);
      }
    }
    fold_into(rows, depth, width, totals, indices);
  }

  simd::Fold vector_fold() const {
    if (kind_ == Reduction::Max || kind_ == Reduction::ArgMax) return simd::Fold::Max;
    return kind_ == Reduction::Min || kind_ == Reduction::ArgMin ? simd::Fold::Min : simd::Fold::Sum;
  }

  void fold_vectors(Rows<float> rows, Range depth, Index width, Total* totals) const {
    if (rows.stride == 1) {
      const double folded = simd_.fold_row(vector_fold(), rows.first, depth.size());
      return fold_into(Rows<double>{&folded}, {0, 1}, 1, totals, nullptr);
    }
    std::array<float, kResults> folded;
    simd_.fold_columns(vector_fold(), rows.first, rows.stride, depth.size(), width, folded.data());
    fold_into(Rows<float>{folded.data()}, {0, 1}, width, totals, nullptr);
  }

  void find_extremes(Rows<float> rows, Range depth, Index width, Total* totals, Index* indices) const {
    if (rows.stride == 1) {
      const auto extreme = static_cast<float>(simd_.fold_row(vector_fold(), rows.first, depth.size()));
      if (!beats(extreme, *totals)) return;
      const auto is_extreme = [&](float x) { return x == extreme || std::isnan(x); };
      *totals = extreme;
      *indices = depth.begin + (std::find_if(rows.first, rows.first + depth.size(), is_extreme) - rows.first);
      return;
    }
    std::array<float, kResults> found;
    simd_.find_in_columns(vector_fold(), rows.first, rows.stride, depth.size(), width, found.data());
    for (Index c = 0; c < width; ++c) {
      const auto row = static_cast<Index>(found[c]);
      offer(rows.first[row * rows.stride + c], depth.begin + row, totals[c], indices[c]);
    }
  }

  bool beats(Total x, Total best) const {
    return !(kind_ == Reduction::ArgMax ? x <= best : x >= best) && !std::isnan(best);
  }

  void offer(Total x, Index position, Total& best, Index& best_position) const {
    if (!beats(x, best)) return;
    best = x;
    best_position = position;
  }

  template <class T>
  void fold_into(Rows<T> rows, Range depth, Index width, Total* totals, Index* indices) const {
    const auto for_each_value = [&](const auto& visit) {
      for (Index d = depth.begin; d < depth.end; ++d, rows.first += rows.stride) {
        for (Index c = 0; c < width; ++c) visit(static_cast<Total>(rows.first[c]), d, c);
      }
    };
    const auto fold_by = [&]<ir::ScalarFn Fn>() {
      for_each_value([&](Total x, Index, Index c) { totals[c] = ir::apply<Fn>(totals[c], x); });
    };
    switch (kind_) {
      case Reduction::Sum:
      case Reduction::Mean: return fold_by.template operator()<ir::ScalarFn::Add>();
      case Reduction::Product: return fold_by.template operator()<ir::ScalarFn::Mul>();
      case Reduction::Max: return fold_by.template operator()<ir::ScalarFn::Max>();
      case Reduction::Min: return fold_by.template operator()<ir::ScalarFn::Min>();
      case Reduction::ArgMax:
      case Reduction::ArgMin: break;
    }
    for_each_value([&](Total x, Index d, Index c) { offer(x, d, totals[c], indices[c]); });
  }

  void divide(Total* totals, Index count) const {
    const auto depth = static_cast<Total>(geometry_.depth);
    for (Index i = 0; i < count; ++i) totals[i] = ir::apply<ir::ScalarFn::Div>(totals[i], depth);
  }

  const simd::Kernels& simd_;
  Reduction kind_;
  Geometry geometry_;
  Total identity_;
  std::optional<Interpreter> prologue_;
  Interpreter epilogue_;
  Scratch<Value> values_;
  Scratch<Total> totals_;
  Scratch<Index> indices_;
  Split outer_;
  Split inner_;
};

/// Whether the last axis is reduced but too short for vectors, and a long stretch of earlier axes is reduced
/// too, as in a group norm. It is then quicker to reduce those first.
bool is_best_in_two_steps(const ir::Reduce& reduce, const fuse::ScalarProgram& prologue) {
  constexpr Index kLongAxis = 64;
  const int last = prologue.rank() - 1;
  if (reduce.axes.size() < 2 || reduce.axes.back() != last || reduce.axes.end()[-2] == last - 1) return false;
  Index earlier = 1;
  for (const int axis : std::span(reduce.axes).first(reduce.axes.size() - 1))
    earlier *= prologue.space[axis].constant();
  const Index length = prologue.space.back().constant();
  return is_float(prologue.instructions.back().type) && length > 0 && length < kLongAxis && earlier > length;
}

void add_two_steps(Plan& plan, const ir::Reduce& reduce, const fuse::ScalarProgram& prologue,
                   const fuse::ScalarProgram& epilogue) {
  const ir::Axes earlier(reduce.axes.begin(), reduce.axes.end() - 1);
  fuse::ScalarProgram keep{.space = prologue.space};
  for (const int axis : earlier) keep.space[axis] = 1;
  const fuse::View partial = plan.add_temporary(DataType::Float64, keep.space);
  keep.stores.push_back({append_anchor_result(keep, DataType::Float64), partial});
  add_reduce(plan, {reduce.kind, earlier}, prologue, keep);

  fuse::ScalarProgram resume{.space = keep.space};
  append_load(resume, partial, DataType::Float64);
  add_reduce(plan, {reduce.kind, {reduce.axes.back()}}, resume, epilogue);
}

/// A few terms cost less as one formula than as totals in memory. Nothing if there are more.
std::optional<fuse::ScalarProgram> unrolled(const ir::Reduce& reduce, fuse::ScalarProgram program) {
  constexpr Index kMostTerms = 8;
  constexpr Index kMostInstructions = 128;
  Index terms = 1;
  for (const int axis : reduce.axes) terms *= program.space[axis].constant();
  if (terms == 0 || terms > kMostTerms || terms * std::ssize(program.instructions) > kMostInstructions ||
      program.instructions.back().type != DataType::Float32 || finds_index(reduce.kind))
    return std::nullopt;
  // Its partial results need the range of a double.
  if (reduce.kind == Reduction::Product) return std::nullopt;
  const ir::ScalarFn fn = reduce.kind == Reduction::Max   ? ir::ScalarFn::Max
                          : reduce.kind == Reduction::Min ? ir::ScalarFn::Min
                                                          : ir::ScalarFn::Add;
  fuse::Register total = fuse::kNoRegister;
  for (const int axis : reduce.axes) {
    const fuse::ScalarProgram term = std::move(program);
    Region region = whole_region(term);
    region[axis] = {0, 1};
    program = restricted_to(term, region);
    total = last_of(program);
    for (Index position = 1; position < term.space[axis].constant(); ++position) {
      region[axis] = {position, position + 1};
      total = append_apply(program, fn, total, append_instructions(program, restricted_to(term, region)));
    }
  }
  if (reduce.kind == Reduction::Mean) {
    const fuse::Register count = append_literal(program, static_cast<double>(terms), DataType::Float32);
    append_apply(program, ir::ScalarFn::Div, total, count);
  }
  return program;
}

}  // namespace

void add_reduce(Plan& plan, const ir::Reduce& reduce, const fuse::ScalarProgram& prologue,
                const fuse::ScalarProgram& epilogue) {
  if (const auto formula = unrolled(reduce, prologue)) return add_hand_over(plan, *formula, epilogue);
  if (is_best_in_two_steps(reduce, prologue)) return add_two_steps(plan, reduce, prologue, epilogue);
  const Geometry geometry = geometry_of(extents_of(prologue.space), reduce.axes);
  const DataType declared = compute_type(prologue.instructions.back().type);
  const DataType type = declared == DataType::Float32 ? declared : widest_of_kind(declared);
  const auto add = [&]<class Value>() {
    plan.add<ReducePass<Value>>(reduce.kind, geometry, type, prologue, epilogue);
  };
  switch (type) {
    case DataType::Float32: return add.operator()<float>();
    case DataType::Float64: return add.operator()<double>();
    case DataType::UInt64: return add.operator()<std::uint64_t>();
    default: return add.operator()<std::int64_t>();
  }
}

const Family kReduceFamily = {
    .name = "reduce",
    .accepts = [](const fuse::Problem& problem,
                  const Target&) { return problem.anchor_as<ir::Reduce>() != nullptr; },
    .plan =
        [](Plan& plan, const Request&) {
          const fuse::Problem& problem = plan.problem();
          add_reduce(plan, *problem.anchor_as<ir::Reduce>(), problem.prologue, problem.epilogue);
        },
};

}  // namespace kiln::cpu
