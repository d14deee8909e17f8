#include "cpu/tactics/integer_panels.h"

namespace kiln::cpu {

SumStrips::SumStrips(Plan& plan, std::vector<Panel> panels, Index max_rows)
    : simd_(plan.simd()),
      panels_(std::move(panels)),
      in_registers_(SumEpilogue::of(plan.problem())),
      stride_(std::min(kColumns, round_up(panels_.back().columns.begin + panels_.back().width, simd_.lanes))),
      sums_(plan.reserve<std::int32_t>(max_rows * stride_ + simd_.lanes)) {
  if (!in_registers_) buffer_ = interpreted_.emplace(plan).reserve_buffer(plan, Interpreter::kBlockSize);
}

void SumStrips::finish(const Frame& frame, const Tile& tile) const {
  if (in_registers_)
    return simd_.run_sum_ending(frame[sums_], stride_, tile.rows, tile.columns,
                                in_registers_->ending(frame, tile));
  const Index block_rows = Interpreter::kBlockSize / tile.columns;
  for (Index row = 0; row < tile.rows; row += block_rows) {
    const Tile block = {tile.row + row, std::min(block_rows, tile.rows - row), tile.column, tile.columns};
    const simd::Destination to = interpreted_->begin(frame, block, frame[buffer_], tile.columns);
    simd_.finish_sums(frame[sums_] + row * stride_, stride_, block.rows, block.columns, to);
    interpreted_->end(frame, block, to);
  }
}

}  // namespace kiln::cpu
