// Norm and Softmax. "rows" does them in one pass where each slice is a stretch of float32 values;
// "statistics" does all others, as reductions into temporaries and then a pass that applies those.

#include "cpu/epilogue.h"
#include "cpu/programs.h"
#include "cpu/tactics/family.h"
#include "cpu/tactics/hand_over.h"
#include "cpu/tactics/map.h"
#include "cpu/tactics/reduce.h"

namespace kiln::cpu {
namespace {

using fuse::Register;
using fuse::ScalarProgram;
using ir::ScalarFn;

bool normalises(const fuse::Problem& problem, const Target& /*target*/) {
  return problem.anchor_as<ir::Norm>() != nullptr || problem.anchor_as<ir::Softmax>() != nullptr;
}

ir::Axes axes_of(const fuse::Problem& problem) {
  if (const auto* norm = problem.anchor_as<ir::Norm>()) return norm->axes;
  return {problem.anchor_as<ir::Softmax>()->axis};
}

bool has_float32_rows(const fuse::Problem& problem, const Target& /*target*/) {
  if (!is_float32<ir::Norm>(problem) && !is_float32<ir::Softmax>(problem)) return false;
  const ir::Axes axes = axes_of(problem);
  if (axes.empty()) return false;
  for (int axis = axes.front(); axis < problem.prologue.rank(); ++axis) {
    if (problem.prologue.space[axis] != 1 && !std::ranges::binary_search(axes, axis)) return false;
  }
  return true;
}

class RowsPass final : public Pass {
 public:
  explicit RowsPass(Plan& plan)
      : simd_(plan.simd()),
        anchor_(*plan.problem().anchor),
        prologue_(plan, fuse::coalesced(plan.problem().prologue, false)),
        epilogue_(plan) {
    const Shape& space = plan.problem().prologue.space;
    const int first_axis = axes_of(plan.problem()).front();
    length_ = count_of(std::span(space).subspan(first_axis));
    result_columns_ = space.back().constant();
    const Index slices = count_of(space) / length_;
    together_ = std::clamp<Index>(Interpreter::kBlockSize / length_, 1, slices);
    slices_ =
        Split(slices, plan.tasks_for(prologue_.cycles() + static_cast<double>(slices * (length_ + 100)) / 2));
    values_ = plan.reserve<float>(together_ * length_);
    results_ = plan.reserve<float>(together_ * length_);
    work_ = plan.reserve<float>(length_);
  }

  Index task_count() const override { return slices_.size(); }

  void run(const Frame& frame, Index task) const override {
    const Range slices = slices_[task];
    float* const results = frame[results_];
    const auto* const dense = static_cast<const float*>(prologue_.dense_values(frame));
    for (Index first = slices.begin; first < slices.end; first += together_) {
      const Index count = std::min(together_, slices.end - first);
      const Range points = {first * length_, (first + count) * length_};
      if (dense == nullptr) prologue_.run(frame, points, frame[values_]);
      const float* const x = dense != nullptr ? dense + points.begin : frame[values_];
      const Tile tile = {points.begin / result_columns_, points.size() / result_columns_, 0, result_columns_};
      if (length_ == result_columns_) {
        const simd::Destination to = epilogue_.begin(frame, tile, results, length_);
        normalise(frame, x, count, to);
        epilogue_.end(frame, tile, to);
      } else {
        normalise(frame, x, count, {results, length_});
        epilogue_.apply(frame, tile, results, result_columns_);
      }
    }
  }

 private:
  void normalise(const Frame& frame, const float* x, Index count, const simd::Destination& to) const {
    if (const auto* norm = std::get_if<ir::Norm>(&anchor_)) {
      simd_.norm(x, count, length_, static_cast<float>(norm->epsilon), norm->centred, to);
    } else {
      simd_.softmax(x, count, length_, std::get<ir::Softmax>(anchor_).log, frame[work_], to);
    }
  }

  const simd::Kernels& simd_;
  ir::Op anchor_;
  Interpreter prologue_;
  Epilogue epilogue_;
  Index length_ = 0;
  Index result_columns_ = 0;
  Index together_ = 0;
  Split slices_;
  Scratch<float> values_;
  Scratch<float> results_;
  Scratch<float> work_;
};

/// A prologue that grows by one operation at a time, with statistics of what it computed so far as operands.
class Normaliser {
 public:
  explicit Normaliser(Plan& plan)
      : plan_(plan),
        axes_(axes_of(plan.problem())),
        program_(plan.problem().prologue),
        type_(program_.instructions.back().type) {}

  void add_norm(const ir::Norm& norm) {
    if (norm.centred) combine(ScalarFn::Sub, statistic(ir::Reduction::Mean, program_));
    ScalarProgram squares = program_;
    append_apply(squares, ScalarFn::Mul, last_of(squares), last_of(squares));
    combine(ScalarFn::Mul, statistic(ir::Reduction::Mean, squares, [&](ScalarProgram& p, Register variance) {
              const Register sum =
                  append_apply(p, ScalarFn::Add, variance, append_literal(p, norm.epsilon, type_));
              const Register deviation = append_apply(p, ScalarFn::Sqrt, sum);
              return append_apply(p, ScalarFn::Div, append_literal(p, 1, type_), deviation);
            }));
    add_hand_over(plan_, program_, plan_.problem().epilogue);
  }

  void add_softmax(const ir::Softmax& softmax) {
    combine(ScalarFn::Sub, statistic(ir::Reduction::Max, program_));
    ScalarProgram exponentials = program_;
    append_apply(exponentials, ScalarFn::Exp, last_of(exponentials));
    if (softmax.log) {
      combine(ScalarFn::Sub, statistic(ir::Reduction::Sum, exponentials, [](ScalarProgram& p, Register sum) {
                return append_apply(p, ScalarFn::Log, sum);
              }));
    } else {
      program_ = std::move(exponentials);
      combine(ScalarFn::Div, statistic(ir::Reduction::Sum, program_));
    }
    add_hand_over(plan_, program_, plan_.problem().epilogue);
  }

 private:
  using Finish = std::function<Register(ScalarProgram&, Register)>;

  /// Reduces into a temporary, and gives the access that repeats it over the prologue's space.
  fuse::Access statistic(ir::Reduction kind, const ScalarProgram& values, const Finish& finish = {}) {
    ScalarProgram epilogue{.space = values.space};
    for (const int axis : axes_) epilogue.space[axis] = 1;
    const fuse::View view = plan_.add_temporary(type_, epilogue.space);
    const Register reduced = append_anchor_result(epilogue, type_);
    epilogue.stores.push_back({finish ? finish(epilogue, reduced) : reduced, view});
    add_reduce(plan_, {kind, axes_}, values, epilogue);
    return axes_.size() > 1 && axes_.back() == values.rank() - 1 ? repeated_along_last_axis(view) : view;
  }

  /// This lets a short last axis merge with the one before it in the programs that read the statistic.
  fuse::View repeated_along_last_axis(fuse::View view) {
    view.shape.back() = program_.space.back();
    fuse::View repeated = plan_.add_temporary(type_, view.shape);
    add_copy(plan_, view, repeated);
    return repeated;
  }

  void combine(ScalarFn fn, const fuse::Access& access) {
    const Register value = last_of(program_);
    append_apply(program_, fn, value, append_load(program_, access, type_));
  }

  Plan& plan_;
  ir::Axes axes_;
  ScalarProgram program_;
  DataType type_;
};

void plan_statistics(Plan& plan, const Request& /*request*/) {
  if (const auto* norm = plan.problem().anchor_as<ir::Norm>()) return Normaliser(plan).add_norm(*norm);
  Normaliser(plan).add_softmax(*plan.problem().anchor_as<ir::Softmax>());
}

}  // namespace

const Family kRowsFamily = {
    .name = "rows",
    .accepts = has_float32_rows,
    .plan = [](Plan& plan, const Request&) { plan.add<RowsPass>(); },
};

const Family kStatisticsFamily = {.name = "statistics", .accepts = normalises, .plan = plan_statistics};

}  // namespace kiln::cpu
