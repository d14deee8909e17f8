#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "kiln/data_type.h"

namespace kiln::cuda {

enum class WgmmaOperands : std::uint8_t {
  /// Both in shared memory, with the depth contiguous.
  Shared,
  /// The same, with the left in registers.
  Registers,
  /// As Registers, with the right's columns contiguous. Only for 16-bit floats.
  RegistersByColumns,
  /// As Shared, with a 2:4 sparse left of twice the depth. `run<kPair>` then also takes the places of its
  /// non-zeros, of which those of the first or second pair of each quad's lanes count. Only for 16-bit
  /// floats.
  Sparse,
};

/// The source of `struct <name>` with `static void run(sums, a, uint64 b, int accumulate)`: one wgmma
/// of 64 rows of `type` by `columns`. The instruction names each of its sums, so no template can spell it.
std::string wgmma_instruction(std::string_view name, DataType type, int columns,
                              WgmmaOperands operands = WgmmaOperands::Shared);

}  // namespace kiln::cuda
