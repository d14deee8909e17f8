// Scan, Scatter, Sort, Compact and Suppress, whose operands are all dense.

#include "cpu/tactics/family.h"
#include "cpu/tactics/ranking.h"
#include "cpu/tactics/scatter.h"
#include "ir/scalar_eval.h"
#include "support/element.h"

namespace kiln::cpu {
namespace {

using ir::ScalarFn;

class ScanPass final : public Pass {
  static constexpr Index kColumns = 64;

 public:
  ScanPass(Plan& plan, const ir::Scan& scan)
      : scan_(scan),
        x_(plan.problem().inputs[0]),
        y_(plan.problem().outputs[0]),
        type_(plan.problem().type_of(x_)),
        length_(x_.shape[scan.axis].constant()),
        inner_(count_of(std::span(x_.shape).subspan(scan.axis + 1))),
        strips_(inner_, ceil_div(inner_, kColumns)),
        all_strips_(count_of(std::span(x_.shape).first(scan.axis)) * strips_.size(),
                    plan.tasks_for(2 * static_cast<double>(count_of(x_.shape)))) {}

  Index task_count() const override { return all_strips_.size(); }

  void run(const Frame& frame, Index task) const override {
    dispatch(type_, [&]<class T>() {
      for (Index strip = all_strips_[task].begin; strip < all_strips_[task].end; ++strip) {
        const Range columns = strips_[strip % strips_.size()];
        const Index first = strip / strips_.size() * length_ * inner_ + columns.begin;
        scan(frame.first_of<T>(x_) + first, frame.first_of<T>(y_) + first, columns.size());
      }
    });
  }

 private:
  template <class T>
  void scan(const T* x, T* y, Index columns) const {
    using Total = std::conditional_t<std::is_integral_v<T>, std::int64_t, double>;
    const bool is_sum = scan_.kind == ir::Reduction::Sum;
    std::array<Total, kColumns> totals;
    std::fill_n(totals.begin(), columns, is_sum ? 0 : 1);
    for (Index step = 0; step < length_; ++step) {
      const Index at = (scan_.reverse ? length_ - 1 - step : step) * inner_;
      for (Index c = 0; c < columns; ++c) {
        const Total before = totals[c];
        const auto term = convert<Total>(x[at + c]);
        totals[c] = is_sum ? ir::apply<ScalarFn::Add>(before, term) : ir::apply<ScalarFn::Mul>(before, term);
        y[at + c] = convert<T>(scan_.exclusive ? before : totals[c]);
      }
    }
  }

  ir::Scan scan_;
  fuse::View x_;
  fuse::View y_;
  DataType type_;
  Index length_;
  Index inner_;
  Split strips_;
  Split all_strips_;
};

class CompactPass final : public Pass {
 public:
  explicit CompactPass(Plan& plan)
      : flags_(plan.problem().inputs[0]),
        positions_(plan.problem().outputs[0]),
        count_(plan.problem().outputs[1]) {}

  Index task_count() const override { return 1; }

  void run(const Frame& frame, Index /*task*/) const override {
    const Index length = flags_.shape.front().constant();
    const auto* const flags = frame.first_of<std::uint8_t>(flags_);
    Index* const positions = frame.first_of<Index>(positions_);
    Index count = 0;
    for (Index i = 0; i < length; ++i) {
      positions[count] = i;
      count += flags[i] != 0 ? 1 : 0;
    }
    std::fill(positions + count, positions + length, 0);
    *frame.first_of<Index>(count_) = count;
  }

 private:
  fuse::View flags_;
  fuse::Access positions_;
  fuse::Access count_;
};

void plan_irregular(Plan& plan, const Request& /*request*/) {
  const fuse::Problem& problem = plan.problem();
  if (const auto* scan = problem.anchor_as<ir::Scan>()) {
    plan.add<ScanPass>(*scan);
  } else if (const auto* scatter = problem.anchor_as<ir::Scatter>()) {
    add_scatter(plan, *scatter);
  } else if (const auto* sort = problem.anchor_as<ir::Sort>()) {
    add_sort(plan, *sort);
  } else if (problem.anchor_as<ir::Compact>() != nullptr) {
    plan.add<CompactPass>();
  } else {
    add_suppress(plan);
  }
}

}  // namespace

const Family kIrregularFamily = {
    .name = "irregular",
    .accepts = [](const fuse::Problem& problem, const Target&) { return !problem.outputs.empty(); },
    .plan = plan_irregular,
};

}  // namespace kiln::cpu
