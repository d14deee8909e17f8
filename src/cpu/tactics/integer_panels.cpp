#include "cpu/tactics/integer_panels.h"

namespace kiln::cpu {

SumStrips::SumStrips(Plan& plan, std::vector<Panel> panels, Index max_rows)
    : simd_(plan.simd()),
      panels_(std::move(panels)),
      epilogue_(plan),
      stride_(std::min(kColumns, round_up(panels_.back().columns.begin + panels_.back().width, simd_.lanes))),
      sums_(plan.reserve<std::int32_t>(max_rows * stride_ + simd_.lanes)),
      buffer_(epilogue_.reserve_buffer(plan, Interpreter::kBlockSize)) {}

void SumStrips::finish(const Frame& frame, const Tile& tile) const {
  const Index block_rows = Interpreter::kBlockSize / tile.columns;
  for (Index row = 0; row < tile.rows; row += block_rows) {
    const Tile block = {tile.row + row, std::min(block_rows, tile.rows - row), tile.column, tile.columns};
    const simd::Destination to = epilogue_.begin(frame, block, frame[buffer_], tile.columns);
    simd_.finish_sums(frame[sums_] + row * stride_, stride_, block.rows, block.columns, to);
    epilogue_.end(frame, block, to);
  }
}

}  // namespace kiln::cpu
