#pragma once

// What the families of chains ask of their links, and the chains that kernels/window_chain.cuh serves.

#include <cstdint>
#include <optional>

#include "cuda/families/job_writer.h"
#include "fuse/chain.h"

namespace kiln::cuda {

struct ChainLinks {
  /// Of both links' operands, but for a stem's image.
  DataType type = DataType::Float16;

  /// The first link's window if it is a stem; else it is a 1x1 convolution, with this step between pixels.
  std::optional<ir::Window> stem;
  Dim pixel_step;
  /// The elements of a filter, once it is packed.
  std::int64_t depth = 0;
  std::int64_t channels = 0;

  /// The second link, over two axes: a max pool, or else a depthwise convolution.
  bool is_pool = false;
  ir::Window window;
  fuse::View x;

  std::int64_t steps() const { return (depth + 15) / 16; }
};

std::optional<ChainLinks> as_chain_links(const fuse::Problem& chain, const DeviceInfo& device);

/// The first link's epilogue, with a rounding in place of its store.
fuse::ScalarProgram handover_program(const fuse::Problem& first);

/// Defines that program as `name`, and says whether and where its results are also to be stored.
void write_handover(JobWriter& job, const fuse::Problem& link, std::string_view name, int run);

/// Arranges a stem's filters as kernels/chain_sources.cuh reads its taps.
Packing pack_stem_filters(const fuse::Problem& stem, const ChainLinks& links);

}  // namespace kiln::cuda
