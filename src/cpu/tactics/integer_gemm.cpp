// MatMul and Conv of bytes, as products with packed weights.

#include "cpu/tactics/integer_panels.h"
#include "cpu/tactics/row_source.h"

namespace kiln::cpu {
namespace {

/// A packed panel has a row of what its sums start from, and then one for each word of the depth.
class IntegerPacker final : public Packer {
 public:
  IntegerPacker(const fuse::Problem& problem, const Target& target)
      : matrices_(problem),
        panels_(matrices_.columns, target.simd->lanes, target.integers().max_panel_vectors),
        word_depth_(target.integers().word_depth),
        rows_(1 + ceil_div(matrices_.depth, word_depth_)),
        offset_of_rows_(word_depth_ == 4 && has_signed_rows(problem) ? 128 : 0) {}

  Index packed_size() const override {
    return element_count(matrices_.batch_shape) * rows_ * panels_.padded_columns();
  }
  Index task_count() const override { return element_count(matrices_.batch_shape) * panels_.size(); }

  void pack(const void* weights, float* packed, Index task) const override {
    const Index matrix = task / panels_.size();
    const Range columns = panels_[task % panels_.size()];
    const Index width = panels_.width_of(columns);
    const auto* const first = static_cast<const std::int8_t*>(weights) +
                              offset_of(matrix, matrices_.batch_shape, matrices_.batch_strides);
    auto* const panel = reinterpret_cast<std::uint32_t*>(packed) +
                        (matrix * panels_.padded_columns() + columns.begin) * rows_;
    std::fill_n(panel, rows_ * width, 0);
    const Index bits = 32 / word_depth_;
    for (Index k = 0; k < matrices_.depth; ++k) {
      std::uint32_t* const words = panel + (1 + k / word_depth_) * width;
      const Index shift = k % word_depth_ * bits;
      for (Index c = 0; c < columns.size(); ++c) {
        const auto weight = static_cast<std::uint32_t>(
            int{first[k * matrices_.depth_stride + (columns.begin + c) * matrices_.column_stride]});
        words[c] |= (weight & ((1U << bits) - 1)) << shift;
        panel[c] -= offset_of_rows_ * weight;
      }
    }
  }

 private:
  Matrices matrices_;
  Panels panels_;
  Index word_depth_;
  Index rows_;
  std::uint32_t offset_of_rows_;
};

/// A task multiplies a block of rows by some panels. Unless the kernel can read the rows as they are, it
/// first stages them, with their taps end to end.
class IntegerGemmPass final : public Pass {
 public:
  IntegerGemmPass(Plan& plan, const Request& request)
      : kernels_(plan.target().integers()),
        source_(row_source_of<std::uint8_t>(plan)),
        size_(source_->dimensions()),
        is_signed_(has_signed_rows(plan.problem())),
        words_(ceil_div(size_.taps * size_.depth, kernels_.word_depth)),
        reads_in_place_(kernels_.word_depth == 4 && !is_signed_ && size_.depth % 4 == 0),
        row_stride_(skewed_words(size_.groups * words_)),
        panels_(size_.columns, plan.simd().lanes, kernels_.max_panel_vectors),
        weights_(request.packed_operand),
        partition_(partition(plan, request.tactic)),
        strips_(plan, panels_.of_groups(size_.groups, 1 + words_), partition_.max_rows()),
        table_(plan.reserve<const std::uint8_t*>(size_.taps * partition_.max_rows())),
        staged_(plan.reserve<std::uint32_t>(reads_in_place_ ? 0 : partition_.max_rows() * row_stride_)) {}

  Index task_count() const override { return partition_.size(); }

  void run(const Frame& frame, Index index) const override {
    const Partition::Task task = partition_[index];
    source_->find_rows(frame, task.batch, task.rows, frame[table_]);
    if (!reads_in_place_) stage_rows(frame, task);
    const Index taps = reads_in_place_ ? size_.taps : 1;
    const Index words = words_ / taps;
    const std::uint32_t* const matrix =
        frame.operand<std::uint32_t>(weights_) +
        source_->matrix_of(task.batch) * panels_.padded_columns() * (1 + words_);
    const Index first_row = task.batch * size_.rows + task.rows.begin;
    strips_.run(frame, {first_row, first_row + task.rows.size()}, task.panels,
                [&](Index number, std::int32_t* sums) {
                  const Panel& panel = strips_[number];
                  const std::uint32_t* const packed = matrix + panel.weights_offset;
                  kernels_.gemm({.a = frame[table_],
                                 .a_offset = panel.group * words * kWordBytes,
                                 .taps = taps,
                                 .words = words,
                                 .b = packed + panel.width,
                                 .rows = task.rows.size(),
                                 .columns = panel.width,
                                 .initial = packed,
                                 .sums = sums,
                                 .sums_stride = strips_.stride(),
                                 .upcoming = packed + panel.width * (1 + words_)});
                });
  }

 private:
  Partition partition(const Plan& plan, const tune::Tactic& tactic) const {
    const Index count = size_.groups * panels_.size();
    const Index rows_in_cache = plan.target().cache_bytes / 2 / (row_stride_ * kWordBytes);
    const bool by_columns = tactic.get("by_columns") != 0;
    const Index threads = plan.target().threads;
    const Index tasks =
        plan.tasks_for(product_cycles(plan.simd(), size_.batches * std::max<Index>(size_.rows, 3),
                                      size_.groups * panels_.padded_columns(), words_));
    return {size_.batches,
            size_.rows,
            count,
            {.max_rows = std::min(tactic.get("rows"), std::max<Index>(rows_in_cache, 64)),
             .max_panels = count,
             .row_unit = kernels_.tile_rows,
             .by_columns = by_columns,
             // Each task finds and stages its own rows, so dividing the panels repeats work.
             .tasks = by_columns ? std::min(tasks, 2 * threads) : tasks,
             .threads = threads}};
  }

  /// Points the table's first tap at the staged rows.
  void stage_rows(const Frame& frame, const Partition::Task& task) const {
    const Index rows = task.rows.size();
    const std::uint8_t** const table = frame[table_];
    const Index tap_bytes = size_.depth * kWordBytes / kernels_.word_depth;
    for (Index row = 0; row < rows; ++row) {
      auto* const staged = reinterpret_cast<std::uint8_t*>(frame[staged_] + row * row_stride_);
      for (Index group = strips_[task.panels.begin].group; group <= strips_[task.panels.end - 1].group;
           ++group) {
        std::uint8_t* const to = staged + group * words_ * kWordBytes;
        for (Index tap = 0; tap < size_.taps; ++tap)
          kernels_.stage(table[tap * rows + row] + group * size_.depth, is_signed_, size_.depth,
                         to + tap * tap_bytes);
      }
      table[row] = staged;
    }
  }

  const simd::IntegerKernels& kernels_;
  std::unique_ptr<RowSource<std::uint8_t>> source_;
  Dimensions size_;
  bool is_signed_;
  /// Of one group's part of a row.
  Index words_;
  bool reads_in_place_;
  Index row_stride_;
  Panels panels_;
  int weights_;
  Partition partition_;
  SumStrips strips_;
  Scratch<const std::uint8_t*> table_;
  Scratch<std::uint32_t> staged_;
};

constexpr Index kFewRows = 48;
constexpr Index kManyRows = 216;

tune::Tactic integer_gemm_tactic(Index rows, bool by_columns) {
  return {"integer_gemm", {{"rows", rows}, {"by_columns", by_columns}}};
}

std::vector<tune::Tactic> propose_integer_gemm(const fuse::Problem& problem, const Target& target) {
  const Shape result = fuse::anchor_shape(problem);
  const Index rows = count_of(std::span(result).first(result.size() - 1));
  // The threads should share whichever operand is smaller, and divide the other.
  const bool by_columns = result.back().constant() > rows;
  std::vector<tune::Tactic> tactics = {integer_gemm_tactic(by_columns ? kManyRows : kFewRows, by_columns)};
  if (rows > kFewRows) tactics.push_back(integer_gemm_tactic(kManyRows, false));
  if (target.threads > 1 && !by_columns && rows < 8 * result.back().constant())
    tactics.push_back(integer_gemm_tactic(kManyRows, true));
  return tactics;
}

constexpr std::array<Parameter, 2> kParameters = {{{"rows", 1, 4096}, {"by_columns", 0, 1}}};

}  // namespace

const Family kIntegerGemmFamily = {
    .name = "integer_gemm",
    .parameters = kParameters,
    .accepts =
        [](const fuse::Problem& problem, const Target&) {
          return is_of_bytes<ir::MatMul>(problem) || is_of_bytes<ir::Conv>(problem);
        },
    .plan = [](Plan& plan, const Request& request) { plan.add<IntegerGemmPass>(request); },
    .packer = [](const fuse::Problem& problem, const tune::Tactic&, const Target& target)
        -> std::unique_ptr<Packer> { return std::make_unique<IntegerPacker>(problem, target); },
    .default_tactic = [] { return integer_gemm_tactic(kFewRows, false); },
    .propose = propose_integer_gemm,
};

}  // namespace kiln::cpu
