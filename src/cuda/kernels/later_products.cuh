#pragma once

// The products of a chain whose rows are already in the SM: `Job::Body`, and `Job::Tail` if there is one.
//
// A warpgroup holds 64 rows, and takes the body's columns a chunk at a time. The results of a chunk are in
// turn a part of the tail's depth, so the body may have any width. A lane's run of results becomes a part of
// the next left operand as it is, and the next weights have their depth dealt to match.

#include "chunk_ring.cuh"
#include "tile_epilogue.cuh"

namespace kiln {

/// A lane's share of 64 rows of `kDepth` elements. Word w of a run of lane q is word 4w + q of its panel.
template <class T, int kDepth>
class HeldRows {
 public:
  static constexpr int kSteps = kDepth * sizeof(T) / hopper::kInstructionDepthBytes;

  template <int kLength>
  KILN_DEVICE void put(int panel, int lower, const Vector<T, kLength>& run) {
    constexpr int kWords = kLength * sizeof(T) / 4;
    const auto words = bit_cast<Vector<uint32, kWords>>(run);
    KILN_UNROLL
    for (int w = 0; w < kWords; ++w) steps_[(panel * kWords + w) / 2][w % 2 * 2 + lower] = words[w];
  }

  /// Must follow the last put(), and come before the products begin.
  KILN_DEVICE void seal() {
    KILN_UNROLL
    for (int step = 0; step < kSteps; ++step) {
      steps_[step] = tensor_core::rounded<T>(steps_[step]);
      KILN_UNROLL
      for (int i = 0; i < 4; ++i) asm volatile("" : "+r"(steps_[step][i]));
    }
  }

  KILN_DEVICE const tensor_core::Fragment& operator[](int step) const { return steps_[step]; }

 private:
  // Columns beyond the last stay zero.
  tensor_core::Fragment steps_[kSteps] = {};
};

/// Runs the epilogue of `Link` into `rows`, and stores the results too if other layers read them.
template <class Link, class Epilogue, class Sums, class Held>
KILN_DEVICE void hand_over(const Params& p, Epilogue& epilogue, const Sums& sums, Held& rows) {
  epilogue.evaluate(sums, [&](int panel, int lower, Index row, Index column, const auto& results) {
    if constexpr (Link::kKeepsHandover)
      store_vector(Link::handover(p) + row * Link::kColumns + column, results);
    rows.put(panel, lower, results);
  });
  rows.seal();
}

/// The epilogue of `Link` with its biases and scales in shared memory, so that they need no reading ahead.
template <class Link>
struct WithSharedColumns : Link::Epilogue {
  using Program = typename Link::Epilogue;
  using Columns = typename Program::Columns;

  static constexpr bool kLoadsColumnsLate = true;
  /// The four lanes of a quad must read different banks.
  static constexpr int kEntryBytes = sizeof(Columns) + (sizeof(Columns) % 64 == 0 ? 16 : 0);

  /// For all threads, before the block meets.
  static KILN_DEVICE void fill(const Params& p) {
    if constexpr (!__is_empty(Columns)) {
      static_assert(Link::kColumns / Program::kWidth * kEntryBytes <= Link::kTableBytes);
      for (Index column = threadIdx.x * Program::kWidth; column < Link::kColumns;
           column += blockDim.x * Program::kWidth)
        entry(column) = Program::load_columns(p, column);
    }
  }

  static KILN_DEVICE Columns load_columns(const Params&, Index column) {
    if constexpr (__is_empty(Columns)) {
      return {};
    } else {
      return entry(column);
    }
  }

  static KILN_DEVICE Columns& entry(Index column) {
    return tensor_core::shared_at<Columns>(tensor_core::shared_base() + Link::kTableOffset +
                                           column / Program::kWidth * kEntryBytes);
  }
};

/// For all threads, before the block meets. Legal before await_inputs().
template <class Job>
KILN_DEVICE void set_up_later_products(const Params& p, int warp) {
  if (warp == 0 && hopper::is_elected()) ChunkRing<Job>::set_up(p);
  WithSharedColumns<typename Job::Body>::fill(p);
  if constexpr (Job::kTailBytes > 0) WithSharedColumns<typename Job::Tail>::fill(p);
}

/// One tile. `Row` is as for TileEpilogue.
template <class Job, class Row>
class LaterProducts {
 public:
  using Body = typename Job::Body;
  using Rows = HeldRows<typename Body::Element, Body::kDepth>;

  /// `warp` counts within the block.
  KILN_DEVICE LaterProducts(const Params& p, Row row, ChunkRing<Job> ring, int warp)
      : p_(p), row_(row), ring_(ring), warp_(warp) {}

  /// Registers hold too few residuals to keep the memory busy.
  KILN_DEVICE void prefetch_residuals() const {
    prefetch_residual<Body>();
    if constexpr (kHasTail) prefetch_residual<typename Job::Tail>();
  }

  KILN_DEVICE void run(const Rows& rows) const {
    if constexpr (kHasTail) {
      using Tail = typename Job::Tail;
      SumType<typename Tail::Element> totals[1][Tail::kPackedColumns / 2] = {};
      for_each_chunk(rows, [&](uint32 chunk, auto& epilogue, const auto& sums) {
        HeldRows<typename Tail::Element, Job::kChunk> results;
        hand_over<Body>(p_, epilogue, sums, results);
        read_ahead(epilogue, chunk);
        multiply<Tail, Job::kChunk>(
            totals[0], [&](int step) { return results[step]; }, ring_.tail_weights(chunk), true);
        ring_.release(p_, chunk, warp_);
      });
      auto epilogue = epilogue_of<Tail, Tail::kPackedColumns, Job::kTailSpareRegisters>(0);
      finish_as_floats(epilogue, totals);
    } else {
      for_each_chunk(rows, [&](uint32 chunk, auto& epilogue, const auto& sums) {
        ring_.release(p_, chunk, warp_);
        epilogue.finish(sums);
        read_ahead(epilogue, chunk);
      });
    }
  }

 private:
  static constexpr bool kHasTail = Job::kTailBytes > 0;
  static constexpr int kChunks = ChunkRing<Job>::kChunks;
  static constexpr int kRowBytes = 64;
  /// Teams take turns through the barriers before it.
  static constexpr int kFirstBarrier = 3;

  /// Operands lie in slabs of `kRowBytes` of each of their `lines`.
  static KILN_DEVICE uint64 operand(hopper::SharedAddress first, int lines, int step) {
    const int depth = step * hopper::kInstructionDepthBytes;
    return hopper::Operand<kRowBytes>(first)
        .after(depth / kRowBytes * kRowBytes * lines + depth % kRowBytes)
        .descriptor();
  }

  KILN_DEVICE hopper::SharedAddress shared_rows() const {
    return tensor_core::shared_base() + Job::kRowsOffset +
           warp_ / 4 * 64 * Rows::kSteps * hopper::kInstructionDepthBytes;
  }

  /// They cannot stay in registers: the assembler of CUDA 13.0 overwrites left operands that a loop uses
  /// again.
  KILN_DEVICE void share(const Rows& rows) const {
    const uint32 row = warp_ % 4 * 16 + threadIdx.x % 16;
    hopper::wait_at(kFirstBarrier + warp_ / 4, hopper::kWarpgroupThreads);
    KILN_UNROLL
    for (int step = 0; step < Rows::kSteps; ++step) {
      const uint32 piece = (step % 2 * 2 + threadIdx.x % 32 / 16) ^ (row / 2 % 4);
      hopper::store_matrices(shared_rows() + (step / 2 * 64 + row) * kRowBytes + 16 * piece, rows[step]);
    }
    hopper::publish_operands();
    hopper::wait_at(kFirstBarrier + warp_ / 4, hopper::kWarpgroupThreads);
  }

  template <class Link>
  KILN_DEVICE void prefetch_residual() const {
    if constexpr (Link::kHasResidual) {
      constexpr Index kWarpRows = 16;
      const Index first = __shfl_sync(~0U, row_(0).index, 0);
      const Index rows = Job::result_rows(p_);
      if (first < rows && hopper::is_elected()) {
        const auto* residual = Link::residual(p_) + first * Link::kColumns;
        hopper::prefetch_to_l2(residual,
                               at_most(kWarpRows, rows - first) * Link::kColumns * sizeof(*residual));
      }
      __syncwarp();
    }
  }

  template <class Link, int kColumns, int kSpareRegisters>
  KILN_DEVICE auto epilogue_of(Index first_column) const {
    constexpr bool kIsRagged = Link::kColumns != Link::kPackedColumns;
    auto epilogue = tile_epilogue<WithSharedColumns<Link>, 1, kColumns / kPanel, kSpareRegisters>(
        p_, row_, first_column, Edge<kIsRagged>{Link::kColumns});
    epilogue.prefetch_inputs();
    return epilogue;
  }

  /// Moves an epilogue that is done with `chunk` on to its next.
  template <class Epilogue>
  static KILN_DEVICE void read_ahead(Epilogue& epilogue, uint32 chunk) {
    if (chunk + Job::kChunksAhead >= kChunks) return;
    epilogue.advance(Job::kChunksAhead * Job::kChunk);
    epilogue.prefetch_inputs();
  }

  /// `finish(chunk, epilogue, sums)`. Two epilogues may take turns, so that each reads further ahead.
  template <class Finish>
  KILN_DEVICE void for_each_chunk(const Rows& rows, Finish finish) const {
    constexpr int kAllRegisters = 255;
    const auto take = [&](uint32 chunk, auto& epilogue) {
      SumType<typename Body::Element> sums[1][Job::kChunk / 2];
      ring_.await(chunk);
      multiply<Body, Body::kDepth>(
          sums[0], [&](int step) { return operand(shared_rows(), 64, step); }, ring_.body_weights(chunk),
          false);
      use_as_floats(sums, [&](const auto& floats) { finish(chunk, epilogue, floats); });
    };
    auto even = epilogue_of<Body, Job::kChunk, kAllRegisters>(0);
    share(rows);
    if constexpr (Job::kChunksAhead == 1) {
      _Pragma("unroll 1") for (uint32 chunk = 0; chunk < kChunks; ++chunk) take(chunk, even);
    } else {
      auto odd = epilogue_of<Body, Job::kChunk, kAllRegisters>(Job::kChunk);
      _Pragma("unroll 1") for (uint32 chunk = 0; chunk < kChunks; chunk += 2) {
        take(chunk, even);
        take(chunk + 1, odd);
      }
    }
  }

  /// `left(step)` gives the rows.
  template <class Link, int kDepth, class Sum, int kCount, class Left>
  static KILN_DEVICE void multiply(Sum (&sums)[kCount], Left left, hopper::SharedAddress weights,
                                   bool accumulate) {
    hopper::multiply_now(sums, [&] {
      KILN_UNROLL
      for (int step = 0; step < HeldRows<typename Link::Element, kDepth>::kSteps; ++step)
        Link::Instruction::run(sums, left(step), operand(weights, 2 * kCount, step), accumulate || step > 0);
    });
  }

  const Params& p_;
  Row row_;
  ChunkRing<Job> ring_;
  int warp_;
};

/// The end of a wgmma product, `Job::Head`, whose tiles hold whole rows for later ones.
template <class Job, class Row>
class ChainEpilogue {
 public:
  KILN_DEVICE ChainEpilogue(const Params& p, Row row, ChunkRing<Job> ring, int warp)
      : p_(p), handover_(p, row, 0, {Job::kColumns}), later_(p, row, ring, warp) {}

  KILN_DEVICE void prefetch_constants() { handover_.prefetch_constants(); }
  KILN_DEVICE void prefetch_inputs() {
    handover_.prefetch_inputs();
    later_.prefetch_residuals();
  }

  KILN_DEVICE void finish(const float (&sums)[1][Job::kTileColumns / 2]) {
    typename LaterProducts<Job, Row>::Rows rows;
    hand_over<Head>(p_, handover_, sums, rows);
    later_.run(rows);
  }

 private:
  using Head = typename Job::Head;

  const Params& p_;
  TileEpilogue<typename Head::Epilogue, 1, Job::kTileColumns / kPanel, Job::kSpareRegisters, Row,
               Edge<Job::kRaggedColumns>>
      handover_;
  LaterProducts<Job, Row> later_;
};

}  // namespace kiln
