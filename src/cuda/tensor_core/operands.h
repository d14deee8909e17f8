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

/// The float type of the anchor's weights or keys, if the device's tensor cores may multiply them.
std::optional<DataType> tensor_core_type(const fuse::Problem& problem, const DeviceInfo& device);

/// The type of a product's rows, if the tensor cores take them as they are. This covers quantised and packed
/// products too.
std::optional<DataType> row_type(const fuse::Problem& problem, const DeviceInfo& device);

/// The column of the result that the tensor cores see at `position`, as in kernels/tile_epilogue.cuh.
constexpr std::int64_t dealt_column(std::int64_t position, std::int64_t run = kRun) {
  const std::int64_t in_panel = position % (4 * run);
  return position - in_panel + (in_panel % 8 / 2 * run) + (in_panel / 8 * 2) + (in_panel % 2);
}

/// Whether a view is a constant of static shape that nothing else reads, and so may be packed.
bool is_packable(const fuse::Problem& problem, const fuse::View& view);

/// A float32 tensor rounded to nearest at TF32's precision; any other as it is.
Tensor rounded_to_tf32(const Tensor& tensor);

/// Defines a program that is as wide as a run and its rows allow.
void define_tile_epilogue(JobWriter& job, std::string_view name, const fuse::ScalarProgram& epilogue,
                          int run);
/// The same for the job's own, as `Epilogue`, with rows that `columns` divide.
void define_tile_epilogue(JobWriter& job, const Dim& columns, int run = kRun);

/// The longest run worth having in rows of `columns`. An epilogue that stores only bytes, and loads only
/// bytes for each row, needs twice the usual run to fill an access.
int longest_run(const fuse::Problem& problem, std::int64_t columns);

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
