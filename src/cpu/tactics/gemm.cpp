// MatMul and Conv as products with packed weights.

#include "cpu/epilogue.h"
#include "cpu/tactics/panels.h"
#include "cpu/tactics/row_source.h"

namespace kiln::cpu {
namespace {

/// A stretch of the sum: some whole taps, or a part of one.
struct Chunk {
  Range taps;
  Range depth;
};

std::vector<Chunk> chunks_of(const Dimensions& size, Index max_depth) {
  const Index taps_together = std::max<Index>(max_depth / std::max<Index>(size.depth, 1), 1);
  const Split taps(size.taps, ceil_div(size.taps, taps_together));
  const Split depth(size.depth, ceil_div(size.depth, max_depth), 16);
  std::vector<Chunk> chunks;
  for (Index t = 0; t < taps.size(); ++t) {
    for (Index d = 0; d < depth.size(); ++d) chunks.push_back({taps[t], depth[d]});
  }
  return chunks;
}

/// A task multiplies a block of rows by some panels, one chunk at a time, so that the rows' part of the chunk
/// stays in the second-level cache while the weights stream through.
class GemmPass final : public Pass {
 public:
  GemmPass(Plan& plan, const Request& request)
      : simd_(plan.simd()),
        source_(row_source_of<float>(plan)),
        size_(source_->dimensions()),
        chunks_(chunks_of(size_, request.tactic.get("depth"))),
        weights_(request.packed_operand),
        epilogue_(plan) {
    const Panels panels(size_.columns, simd_);
    panels_ = panels.of_groups(size_.groups, size_.taps * size_.depth);
    matrix_size_ = panels.padded_columns() * size_.taps * size_.depth;
    partition_ = partition(plan, request.tactic, panels);
    table_ = plan.reserve<const float*>(size_.taps * partition_.max_rows());
    const Index tile_size = partition_.max_rows() * panels.widest();
    sums_step_ = chunks_.size() == 1 ? 0 : tile_size;
    sums_ = plan.reserve<float>(sums_step_ * partition_.max_panels());
    // The interpreter needs long rows, and many points, to make up for what each of its steps costs.
    constexpr Index kLongRow = 96;
    const Index wanted = std::max(ceil_div(kLongRow, panels.widest()), Interpreter::kBlockSize / tile_size);
    strip_panels_ = std::min(wanted, partition_.max_panels());
    buffer_ = epilogue_.reserve_buffer(plan, strip_panels_ * tile_size);
  }

  Index task_count() const override { return partition_.size(); }

  void run(const Frame& frame, Index index) const override {
    const Partition::Task task = partition_[index];
    source_->find_rows(frame, task.batch, task.rows, frame[table_]);
    const float* const matrix = matrix_of(frame, task);
    for (auto chunk = chunks_.begin(); chunk != chunks_.end(); ++chunk) {
      const bool is_last = chunk + 1 == chunks_.end();
      simd::Gemm gemm = {.a = frame[table_] + chunk->taps.begin * task.rows.size(),
                         .a_tap_stride = task.rows.size(),
                         .padding = source_->padding(),
                         .taps = chunk->taps.size(),
                         .depth = chunk->depth.size(),
                         .rows = task.rows.size()};
      Range strip = {task.panels.begin, task.panels.begin};
      for (Index number = task.panels.begin; number < task.panels.end; ++number) {
        const Panel& panel = panels_[number];
        const std::span<const float> upcoming = number + 1 < task.panels.end
                                                    ? piece(matrix, number + 1, *chunk)
                                                : !is_last ? piece(matrix, task.panels.begin, chunk[1])
                                                           : first_piece(frame, index + 1);
        float* const sums = frame[sums_] + (number - task.panels.begin) * sums_step_;
        gemm.a_offset = panel.group * size_.depth + chunk->depth.begin;
        gemm.b = piece(matrix, number, *chunk).data();
        gemm.partial = chunk != chunks_.begin() ? sums : nullptr;
        gemm.partial_stride = panel.width;
        gemm.upcoming = upcoming.data();
        gemm.upcoming_size = std::ssize(upcoming);
        if (is_last) {
          if (number == strip.end) strip = {number, std::min(number + strip_panels_, task.panels.end)};
          finish(frame, task, number, strip, gemm);
        } else {
          gemm.columns = panel.width;
          gemm.to = {sums, panel.width};
          simd_.gemm(gemm);
        }
      }
    }
  }

 private:
  Partition partition(const Plan& plan, const tune::Tactic& tactic, const Panels& panels) const {
    // With fewer rows, fetching the weights takes longer than using them.
    constexpr Index kRowsOfAFetch = 3;
    const Index max_rows = tactic.get("rows");
    const Index sums_per_panel = std::min(max_rows, size_.rows) * panels.widest();
    const Index room_for_sums = plan.target().cache_bytes / 4 / Index{sizeof(float)};
    const Index count = std::ssize(panels_);
    const double cycles = product_cycles(simd_, size_.batches * std::max(size_.rows, kRowsOfAFetch),
                                         size_.groups * panels.padded_columns(), size_.taps * size_.depth);
    return {size_.batches,
            size_.rows,
            count,
            {.max_rows = max_rows,
             .max_panels = chunks_.size() == 1 ? count : std::max<Index>(room_for_sums / sums_per_panel, 1),
             .row_unit = simd_.tile_rows(static_cast<int>(panels.widest()) / simd_.lanes),
             .by_columns = tactic.get("by_columns") != 0,
             .tasks = plan.tasks_for(cycles),
             .threads = plan.target().threads}};
  }

  const float* matrix_of(const Frame& frame, const Partition::Task& task) const {
    return frame.operand<float>(weights_) + source_->matrix_of(task.batch) * matrix_size_;
  }

  /// One chunk of one panel of the weights.
  std::span<const float> piece(const float* matrix, Index number, const Chunk& chunk) const {
    const Panel& panel = panels_[number];
    const float* const first =
        matrix + panel.weights_offset + (chunk.taps.begin * size_.depth + chunk.depth.begin) * panel.width;
    return {first, first + chunk.taps.size() * chunk.depth.size() * panel.width};
  }

  /// Of a task, if there is one. A thread mostly takes them in order.
  std::span<const float> first_piece(const Frame& frame, Index index) const {
    if (index == partition_.size()) return {};
    const Partition::Task task = partition_[index];
    return piece(matrix_of(frame, task), task.panels.begin, chunks_.front());
  }

  /// The last chunk of a panel. The panels of a `strip` go to the interpreter together.
  void finish(const Frame& frame, const Partition::Task& task, Index number, Range strip,
              simd::Gemm& gemm) const {
    const auto tile_of = [&](Range panels) {
      const Index first = panels_[panels.begin].columns.begin;
      return Tile{task.batch * size_.rows + task.rows.begin, task.rows.size(), first,
                  panels_[panels.end - 1].columns.end - first};
    };
    const Tile tile = tile_of({number, number + 1});
    const Tile whole = tile_of(strip);
    gemm.columns = tile.columns;
    gemm.to = epilogue_.begin(frame, tile, frame[buffer_] + (tile.column - whole.column), whole.columns);
    simd_.gemm(gemm);
    if (number + 1 == strip.end) epilogue_.end(frame, whole, {frame[buffer_], whole.columns});
  }

  const simd::Kernels& simd_;
  std::unique_ptr<RowSource<float>> source_;
  Dimensions size_;
  std::vector<Chunk> chunks_;
  int weights_;
  Epilogue epilogue_;
  std::vector<Panel> panels_;
  Index matrix_size_ = 0;
  Partition partition_;
  Scratch<const float*> table_;
  Scratch<float> sums_;
  /// From one panel's sums to the next's; 0 if each is finished before the next begins.
  Index sums_step_ = 0;
  Index strip_panels_ = 0;
  Scratch<float> buffer_;
};

constexpr Index kFewRows = 96;
constexpr Index kManyRows = 256;
constexpr Index kShallow = 384;
constexpr Index kDeep = 1024;

tune::Tactic gemm_tactic(Index rows, Index depth, bool by_columns) {
  return {"gemm", {{"rows", rows}, {"depth", depth}, {"by_columns", by_columns}}};
}

tune::Tactic default_gemm_tactic() { return gemm_tactic(kFewRows, kDeep, false); }

std::vector<tune::Tactic> propose_gemm(const fuse::Problem& problem, const Target& target) {
  const Matrices matrices(problem);
  const Shape result = fuse::anchor_shape(problem);
  const Index rows = count_of(std::span(result).first(result.size() - 1));
  const Index weights = element_count(matrices.batch_shape) * matrices.columns * matrices.depth;
  const bool is_small = product_cycles(*target.simd, rows, result.back().constant(), matrices.depth) < 20000;
  if (is_small) return {default_gemm_tactic()};

  // The threads should share whichever operand is smaller, and divide the other.
  const bool by_columns = weights / std::max<Index>(matrices.depth, 1) > rows;
  const auto tactic = [](bool divides_columns, Index depth) {
    return gemm_tactic(divides_columns ? kManyRows : kFewRows, depth, divides_columns);
  };
  std::vector<tune::Tactic> tactics = {tactic(by_columns, kDeep)};
  // Threads that divide the columns pass most activations from one core to another, which only pays if the
  // weights are of a like size.
  constexpr Index kManyActivations = 2;
  const Index activations = rows * (matrices.depth + result.back().constant());
  if (target.threads > 1 && (by_columns || activations < kManyActivations * weights))
    tactics.push_back(tactic(!by_columns, kDeep));
  if (matrices.depth > kShallow) tactics.push_back(tactic(by_columns, kShallow));
  if (!by_columns && rows > kFewRows * target.threads)
    tactics.push_back(gemm_tactic(kManyRows, kDeep, false));
  return tactics;
}

constexpr std::array<Parameter, 3> kParameters = {
    {{"rows", 1, 4096}, {"depth", 16, 65536}, {"by_columns", 0, 1}}};

}  // namespace

const Family kGemmFamily = {
    .name = "gemm",
    .parameters = kParameters,
    .accepts = [](const fuse::Problem& problem,
                  const Target&) { return is_float32<ir::MatMul>(problem) || is_float32<ir::Conv>(problem); },
    .plan = [](Plan& plan, const Request& request) { plan.add<GemmPass>(request); },
    .packer = panel_packer,
    .default_tactic = default_gemm_tactic,
    .propose = propose_gemm,
};

}  // namespace kiln::cpu
