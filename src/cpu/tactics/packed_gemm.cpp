// PackedMatMul. A task expands one panel of the weights at a time, into the cache.

#include "cpu/epilogue.h"
#include "cpu/tactics/map.h"
#include "cpu/tactics/panels.h"

namespace kiln::cpu {
namespace {

class PackedGemmPass final : public Pass {
 public:
  PackedGemmPass(Plan& plan, fuse::View x)
      : simd_(plan.simd()),
        op_(*plan.problem().anchor_as<ir::PackedMatMul>()),
        x_(std::move(x)),
        weights_(plan.problem().inputs.begin() + 1, plan.problem().inputs.end()),
        rows_(count_of(std::span(x_.shape).first(x_.shape.size() - 1))),
        depth_(x_.shape.back().constant()),
        blocks_(ceil_div(depth_, op_.block)),
        panels_(weights_.front().shape.front().constant(), simd_),
        partition_(1, rows_, panels_.size(),
                   {.max_rows = kMostRows,
                    .max_panels = panels_.size(),
                    .by_columns = true,
                    .tasks = plan.tasks_for(
                        product_cycles(simd_, rows_ + kFewRows, panels_.padded_columns(), depth_)),
                    .threads = plan.target().threads}),
        epilogue_(plan),
        expanded_(plan.reserve<float>(panels_.widest() * blocks_ * op_.block)),
        panel_(plan.reserve<float>(rows_ > kFewRows ? panels_.widest() * depth_ : 0)),
        table_(plan.reserve<const float*>(partition_.max_rows())),
        buffer_(plan.reserve<float>(partition_.max_rows() * panels_.widest())) {}

  Index task_count() const override { return partition_.size(); }

  void run(const Frame& frame, Index index) const override {
    const Partition::Task task = partition_[index];
    for (Index row = 0; row < task.rows.size(); ++row)
      frame[table_][row] = frame.first_of<float>(x_) + (task.rows.begin + row) * depth_;
    for (Index number = task.panels.begin; number < task.panels.end; ++number) {
      const Tile tile = {task.rows.begin, task.rows.size(), panels_[number].begin, panels_[number].size()};
      rows_ > kFewRows ? multiply_panel(frame, tile) : multiply_columns(frame, tile);
    }
  }

 private:
  /// More are worth transposing the weights for.
  static constexpr Index kFewRows = 4;
  static constexpr Index kMostRows = 512;

  /// The weights of these columns, with a row for each.
  Block expand(const Frame& frame, Index first, Index count) const {
    const Index length = blocks_ * op_.block;
    for (Index column = first; column < first + count; ++column) {
      const auto per_block = [&](std::size_t input) {
        return input < weights_.size() ? frame.first_of<float>(weights_[input]) + column * blocks_ : nullptr;
      };
      simd_.expand_column({frame.first_of<std::uint8_t>(weights_[0]) + column * length * op_.bits / 8,
                           op_.bits, op_.block, blocks_, per_block(1), per_block(2)},
                          frame[expanded_] + (column - first) * length);
    }
    return {frame[expanded_], length, 1};
  }

  void multiply_columns(const Frame& frame, const Tile& tile) const {
    for (Index column = 0; column < tile.columns; ++column) {
      const Block weights = expand(frame, tile.column + column, 1);
      for (Index row = 0; row < tile.rows; ++row)
        simd_.dot_rows(weights, 1, depth_, frame[table_][row], frame[buffer_] + row * tile.columns + column);
    }
    epilogue_.apply(frame, tile, frame[buffer_], tile.columns);
  }

  void multiply_panel(const Frame& frame, const Tile& tile) const {
    const Block weights = expand(frame, tile.column, tile.columns);
    pack_panel(simd_, {weights.data, 1, weights.row_stride}, depth_, {0, tile.columns}, frame[panel_]);
    const simd::Destination to = epilogue_.begin(frame, tile, frame[buffer_], tile.columns);
    simd_.gemm({.a = frame[table_],
                .depth = depth_,
                .b = frame[panel_],
                .rows = tile.rows,
                .columns = tile.columns,
                .to = to});
    epilogue_.end(frame, tile, to);
  }

  const simd::Kernels& simd_;
  ir::PackedMatMul op_;
  fuse::View x_;
  /// The codes, the scales and any zero points.
  std::vector<fuse::View> weights_;
  Index rows_;
  Index depth_;
  Index blocks_;
  Panels panels_;
  Partition partition_;
  Epilogue epilogue_;
  Scratch<float> expanded_;
  Scratch<float> panel_;
  Scratch<const float*> table_;
  Scratch<float> buffer_;
};

}  // namespace

const Family kPackedGemmFamily = {
    .name = "packed_gemm",
    .accepts = [](const fuse::Problem& problem,
                  const Target&) { return problem.anchor_as<ir::PackedMatMul>() != nullptr; },
    .plan =
        [](Plan& plan, const Request&) {
          const fuse::View x = plan.problem().inputs.front();
          plan.add<PackedGemmPass>(densified(plan, x, DataType::Float32));
        },
};

}  // namespace kiln::cpu
