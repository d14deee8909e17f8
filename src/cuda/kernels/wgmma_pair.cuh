#pragma once

// Two products of which the first is shallow, such as a narrow MLP. Each warpgroup loads its own rows, and
// later_products.cuh does the rest. A block works through tiles until none are left.

#include "later_products.cuh"

namespace kiln {

template <class Job>
class WgmmaPair {
 public:
  KILN_DEVICE explicit WgmmaPair(const Params& p) : p_(p) {}

  KILN_DEVICE void run() const {
    release_dependents();
    const int warp = tensor_core::warp_number();
    set_up_later_products<Job>(p_, warp);
    __syncthreads();
    await_inputs();
    const Edge<true> edge = {Job::result_rows(p_)};
    const Index tiles = divide_up(edge.end, kTileRows);
    _Pragma("unroll 1") for (Index tile = blockIdx.x, turn = 0; tile < tiles; tile += gridDim.x, ++turn) {
      const auto row = [edge, first = tile * kTileRows + warp * 16 + threadIdx.x % 32 / 4](int lower) {
        return edge.at(first + 8 * lower);
      };
      using Products = LaterProducts<Job, decltype(row)>;
      const Products products(p_, row, ChunkRing<Job>(turn, tile + gridDim.x >= tiles), warp);
      typename Products::Rows rows;
      load(rows, row);
      products.prefetch_residuals();
      rows.seal();
      products.run(rows);
    }
  }

 private:
  static constexpr int kTileRows = 64 * Job::kGroups;

  template <class Rows, class Row>
  KILN_DEVICE void load(Rows& rows, Row row) const {
    constexpr int kPanelDepth = 4 * Job::kRun;
    KILN_UNROLL
    for (int panel = 0; panel < Job::Body::kDepth / kPanelDepth; ++panel) {
      const Line channel = Edge<Job::kChannels % kPanelDepth != 0>{Job::kChannels}.at(
          panel * kPanelDepth + threadIdx.x % 4 * Job::kRun);
      KILN_UNROLL
      for (int lower = 0; lower < 2; ++lower) {
        if (const Line line = row(lower); line.exists && channel.exists)
          rows.put(panel, lower,
                   load_vector<Job::kRun>(Job::x(p_) + Job::row_offset(p_, line.index) + channel.index));
      }
    }
  }

  const Params& p_;
};

}  // namespace kiln
