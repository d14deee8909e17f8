#pragma once

// What the tensor-core families share: which operands they take, and how they are arranged.

#include <cstdint>
#include <optional>

#include "cuda/families/job_writer.h"

namespace kiln::cuda {

/// The columns of a panel, as in kernels/tile_epilogue.cuh.
inline constexpr int kPanel = 32;
/// The 16-bit elements of a 16-byte access.
inline constexpr int kRun = 8;

/// The type of the anchor's matrices, if the device's tensor cores may multiply them.
std::optional<DataType> tensor_core_type(const fuse::Problem& problem, const DeviceInfo& device);

/// The column of the result that the tensor cores see at `position`, as in kernels/tile_epilogue.cuh.
constexpr std::int64_t dealt_column(std::int64_t position) {
  return (position & ~31) | (position & 6) << 2 | (position & 24) >> 2 | (position & 1);
}

/// Whether a view is a constant of static shape that nothing else reads, and so may be packed.
bool is_packable(const fuse::Problem& problem, const fuse::View& view);

/// A float32 tensor rounded to nearest at TF32's precision; any other as it is.
Tensor rounded_to_tf32(const Tensor& tensor);

/// Defines `Epilogue`, as wide as a run and `columns` allow.
void define_tile_epilogue(JobWriter& job, const Dim& columns);

/// A rough count of the instructions that the epilogue spends on an element, and of the bytes that it moves.
struct EpilogueCost {
  double instructions = 0;
  double bytes_read = 0;
  double bytes_written = 0;
};
EpilogueCost epilogue_cost(const fuse::Problem& problem);

/// The registers that a thread may have if an SM is to hold this many warps.
int registers_per_thread(int resident_warps);

/// The shared memory that a block may have if an SM is to hold this many.
int shared_bytes_per_block(const DeviceInfo& device, int resident_blocks);

}  // namespace kiln::cuda
