#pragma once

// The products of a chain whose rows are already in the SM: kernels/later_products.cuh.

#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "cuda/families/job_writer.h"
#include "cuda/tensor_core/wgmma_shape.h"

namespace kiln::cuda {

/// The body's columns are taken `columns` at a time, through a ring of `stages` chunks of weights.
struct Chunking {
  /// Unless it holds all chunks: a stage is refilled only after the next one has been used.
  static constexpr int kLeastStages = 3;
  static constexpr int kMostStages = 32;

  int columns = 0;
  int stages = 0;

  static Chunking from(const tune::Tactic& tactic);
  void add_to(tune::Tactic& tactic) const;
};

/// Whether `next` is a product of just the rows that `link` makes, and these suit registers.
bool hands_over_rows(const fuse::Problem& link, const WgmmaShape& shape, const fuse::Problem& next,
                     const WgmmaShape& next_shape);

/// A body, and perhaps a tail.
class LaterProducts {
 public:
  struct Link {
    const fuse::Problem* problem;
    WgmmaShape shape;
  };

  static std::optional<LaterProducts> of(std::span<const fuse::Problem> links, const DeviceInfo& device);

  std::span<const Link> links() const { return links_; }
  const WgmmaShape& body() const { return links_.front().shape; }

  /// The widths that divide the body.
  std::vector<int> chunk_widths() const;
  int chunks(int width) const { return static_cast<int>(body().packed_columns() / width); }
  bool is_resident(const Chunking& chunking) const { return chunking.stages == chunks(chunking.columns); }
  bool is_legal(const Chunking& chunking) const;
  int chunk_bytes(int width) const;
  /// For a block with this many warpgroups.
  int shared_bytes(const Chunking& chunking, int groups) const;
  /// The least that a thread needs.
  int registers(int width) const;

  /// For threads that have `registers`, and shared memory from `offset` on.
  void write(JobWriter& job, const Chunking& chunking, int groups, int registers, int offset) const;
  void add_packings(Plan& plan, int width) const;

 private:
  explicit LaterProducts(std::vector<Link> links) : links_(std::move(links)) {}

  bool has_tail() const { return links_.size() > 1; }
  int tail_columns() const { return has_tail() ? static_cast<int>(links_.back().shape.packed_columns()) : 0; }
  int rows_bytes(int groups) const;
  int table_bytes(const Link& link) const;
  /// For what the body's epilogue reads of a chunk.
  int input_registers(int width) const;
  int run_of(const Link& link) const;
  void write_link(JobWriter& job, const Link& link, std::string_view name, int width, int table_offset) const;

  std::vector<Link> links_;
};

}  // namespace kiln::cuda
