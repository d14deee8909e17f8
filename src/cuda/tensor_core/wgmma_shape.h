#pragma once

// The problems that kernels/wgmma_product.cuh takes, and the ways to tile them.

#include <array>
#include <cstdint>
#include <initializer_list>
#include <optional>
#include <span>
#include <string_view>
#include <vector>

#include "cuda/plan.h"

namespace kiln::cuda {

/// [rows, taps * channels] x [taps * channels, columns] with constant weights, and a way to step through its
/// depth.
struct WgmmaShape {
  /// Of the rows.
  DataType type = DataType::Float16;
  Dim rows;
  /// In each phase.
  std::int64_t columns = 0;
  /// A ConvTranspose is one convolution for each class of outputs that are a stride apart.
  std::int64_t phases = 1;
  std::int64_t channels = 0;
  std::int64_t taps = 1;
  /// The elements between rows, or between pixels.
  Dim row_stride;
  /// Its outputs are the rows. It has no axes for a MatMul.
  ir::Window window;
  /// Whether the rows can be copied as a plain matrix, as those of a 1x1 convolution can.
  bool is_matrix = true;
  /// The bytes of the channels that one step takes: 32, 64 or 128.
  int row_bytes = 128;
  /// The rows beyond a tile that a step needs in order to take all taps (see HaloRows); 0 if it takes one.
  int halo = 0;
  /// A norm follows, so blocks that run together hold whole rows.
  bool needs_whole_rows = false;
  /// The weights are packed for sparse tensor cores.
  bool is_sparse = false;
  /// The weights are those of a PackedMatMul: see code_packing.h.
  struct Codes {
    int bits = 0;
    /// At most one of these exceeds 1.
    int blocks_per_step = 1;
    std::int64_t steps_per_block = 1;
    bool has_zero_points = false;
  };
  std::optional<Codes> codes;
  /// The results stay in the SM, or the rows come from there: see kernels/later_products.cuh.
  bool feeds_product = false;
  bool has_held_rows = false;
  /// If not 0, the weights of each so many columns are packed together.
  int chunk_columns = 0;

  /// Attention follows: see kernels/attention_epilogue.cuh. `rows` then counts the padding too.
  struct Sequences {
    Dim count;
    int length = 0;
    /// The unpadded rows from one sequence to the next, and from one token to the next.
    std::array<Dim, 2> row_steps;
    int head_size = 0;
    /// The product's columns in the order in which tiles take them.
    std::vector<std::int64_t> columns;
    /// What the attention of one slab needs.
    int registers = 0;

    /// The length in whole slabs, and in whole steps of the tensor cores.
    int span() const { return (length + 63) / 64 * 64; }
    int keys() const { return (length + 15) / 16 * 16; }
  };
  std::optional<Sequences> sequences;

  /// See kernels/transposed_epilogue.cuh.
  bool is_transposed() const { return is_sparse || codes.has_value(); }
  /// The bytes that one column's weights take in a step, and those of their scales and zero points.
  int weight_row_bytes() const;
  int scale_row_bytes() const;
  int element_bytes() const { return static_cast<int>(size_of(type)); }
  int step_depth() const { return row_bytes / element_bytes(); }
  /// The neighbouring elements that a lane holds of such rows.
  int held_run() const { return element_bytes() == 1 ? 16 : 8; }
  std::int64_t padded_channels() const;
  std::int64_t packed_columns() const;
  std::int64_t steps_per_tap() const;
  std::int64_t taps_per_step() const { return halo > 0 ? taps : 1; }
  std::int64_t steps() const { return taps / taps_per_step() * steps_per_tap(); }
};

/// Each way to take the problem; none if it or the device does not suit the kernel.
std::vector<WgmmaShape> wgmma_shapes(const fuse::Problem& problem, const DeviceInfo& device);

/// The one way to take a PackedMatMul, which has no `wgmma_shapes`.
std::optional<WgmmaShape> packed_wgmma_shape(const fuse::Problem& problem, const DeviceInfo& device);

inline constexpr int kMostStages = 24;
/// In columns. Packed weights end in as many spare ones, since the last tile may reach beyond the last
/// column.
inline constexpr int kWidestTile = 256;

struct WgmmaTiling {
  /// A team is `groups` warpgroups above one another, each with `slabs` slabs of 64 rows by `columns`.
  int groups = 1;
  int slabs = 1;
  int columns = 64;
  int teams = 1;
  int stages = 2;
  /// The blocks of a cluster that split a tile's depth, or else that share weights.
  int split = 1;
  int sharers = 1;
  /// The blocks that an SM holds.
  int blocks = 1;
  /// Which of the problem's shapes it is for.
  int row_bytes = 128;
  int taps = 1;
  /// The slabs of a transposed tile are of 64 columns, by this many rows. Otherwise it is 0.
  int transposed_rows = 0;
  /// What the later products of a chain need.
  int later_registers = 0;
  int later_shared_bytes = 0;

  static WgmmaTiling from(const tune::Tactic& tactic);
  tune::Tactic tactic(std::string_view family = "wgmma") const;

  int rows() const { return transposed_rows > 0 ? transposed_rows : 64 * slabs * groups; }
  int instruction_width() const { return transposed_rows > 0 ? transposed_rows : columns; }
  int consumer_groups() const { return groups * teams; }
  int sum_registers() const { return slabs * instruction_width() / 2; }
  /// Whether the producer is a whole warpgroup, so that it can hand its registers to the consumers.
  bool moves_registers() const;
  int launch_registers() const;
  int producer_registers() const;
  int consumer_registers() const;
  /// What is left for the epilogue to read ahead into.
  int spare_registers() const;
  int threads() const;
  int usable_sms(const DeviceInfo& device) const;

  /// The blocks that hold a row between them.
  std::int64_t abreast(const WgmmaShape& shape) const {
    return shape.needs_whole_rows ? shape.columns / columns : 1;
  }
  /// What later products or an attention keep at the end of the shared memory.
  int ending_bytes(const WgmmaShape& shape) const;
  int shared_bytes(const WgmmaShape& shape) const;
  bool is_legal(const WgmmaShape& shape, const DeviceInfo& device) const;
};

// ---- The model of cycles

inline constexpr double kCyclesPerStep = 53;
inline constexpr double kCyclesPerWindowRow = 4.6;
double cycles_per_instruction(int columns);
/// The time of work that overlaps, though never perfectly.
double overlapped(std::initializer_list<double> cycles);

struct RankedTiling {
  double cycles = 0;
  WgmmaTiling tiling;
};

/// The sensible tilings of the problem's shapes, the likeliest winner first.
std::vector<RankedTiling> rank_wgmma_tilings(const fuse::Problem& problem, std::span<const WgmmaShape> shapes,
                                             const Bindings& sizes, const DeviceInfo& device);

}  // namespace kiln::cuda
