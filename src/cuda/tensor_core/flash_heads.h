#pragma once

// What the two flash attention families share: kernels/running_softmax.cuh.

#include <cstdint>

#include "cuda/families/job_writer.h"

namespace kiln::cuda {

inline constexpr int kMostTileKeys = 256;

/// Whether the problem is attention over 16-bit floats, with aligned heads of a static size.
bool suits_flash(const fuse::Problem& problem, const DeviceInfo& device);

/// Whether it takes no longer than a launch on any kernel. Rounding the softmax weights to 16 bits, as tensor
/// cores need, would then cost accuracy for nothing.
bool is_tiny_attention(const fuse::Problem& problem, const Bindings& sizes);

/// One stage if all keys fit a tile, else two.
int flash_stages(const fuse::Problem& problem, int keys);

/// An estimate for a warp with `blocks` blocks of 16 queries and `value_columns` sums in each row.
int flash_registers(const fuse::Problem& problem, int blocks, int keys, std::int64_t value_columns);

/// The blocks that an SM holds.
int resident_blocks(const DeviceInfo& device, int warps, int registers, std::int64_t shared_bytes);

/// Describes the problem and its tiles of keys, and defines the epilogue. Gives the guards.
Shape write_flash_heads(JobWriter& job, const fuse::Problem& problem, int keys);

/// The size of each of the fewest equal parts, of at most `most`, that cover `total`.
int even_part(std::int64_t total, int most);

}  // namespace kiln::cuda
