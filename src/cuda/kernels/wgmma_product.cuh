#pragma once

// MatMul, PackedMatMul, Conv and ConvTranspose with constant weights on Hopper.
//
// One thread fills a ring of stages through the copy engine. Teams of warpgroups multiply from it; two teams
// take turns, so that one's epilogue hides behind the other's products. A block works through tiles until
// none are left. A cluster either splits one tile's depth, or takes tiles above one another and shares their
// weights.

#include "attention_epilogue.cuh"
#include "later_products.cuh"
#include "norm_epilogue.cuh"
#include "split_epilogue.cuh"
#include "transposed_epilogue.cuh"
#include "wgmma_packed.cuh"
#include "wgmma_rows.cuh"
#include "wgmma_sparse.cuh"

namespace kiln {

/// The share of a tile that each warp of a team holds. A warpgroup has `kSlabs` slabs of 64 rows.
template <class Job>
struct WarpgroupTile {
  static constexpr int kWarps = 4 * Job::kGroups;
  static constexpr int kSlabs = Job::kSlabs;
  static constexpr int kPanels = Job::kTileColumns / kPanel;
  static constexpr int kRows = Job::kTileRows;

  static KILN_DEVICE uint32 row_in_tile(uint32 warp, uint32 r) {
    return (warp / 4 * kSlabs + r / 2) * 64 + warp % 4 * 16 + r % 2 * 8 + threadIdx.x % 32 / 4;
  }
};

/// `Rows` is from wgmma_rows.cuh, and `Instruction::run(sums, a, b, accumulate)` is the wgmma for one slab.
template <class Job, class Epilogue, class Rows, class Instruction>
class WgmmaProduct {
 public:
  KILN_DEVICE explicit WgmmaProduct(const Params& p) : p_(p) {}

  KILN_DEVICE void run() const {
    release_dependents();
    const int warp = tensor_core::warp_number();
    if (warp == kConsumerWarps && hopper::is_elected()) set_up();
    if constexpr (Job::kFeedsProduct) set_up_later_products<Job>(p_, warp);
    if constexpr (kCluster > 1) {
      hopper::sync_cluster();
    } else {
      __syncthreads();
    }
    if (warp >= kConsumerWarps) {
      if constexpr (Job::kMovesRegisters) hopper::give_up_registers<Job::kProducerRegisters>();
      if (warp == kConsumerWarps && hopper::is_elected()) produce();
    } else {
      if constexpr (Job::kMovesRegisters) hopper::claim_registers<Job::kConsumerRegisters>();
      consume(warp / Tile::kWarps, warp % Tile::kWarps);
    }
  }

 private:
  using Barrier = hopper::Barrier;
  using SharedAddress = hopper::SharedAddress;
  using Operand = hopper::Operand<Job::kRowBytes>;
  using Tile = WarpgroupTile<Job>;
  static constexpr bool kIsTransposed = Job::kIsSparse || Job::kIsPacked;
  using Split =
      Conditional<kIsTransposed, GatheringEpilogue<Job, Epilogue>, SplitEpilogue<Job, Epilogue, Tile>>;
  using Sums =
      SumType<typename Job::Element>[Tile::kSlabs][(kIsTransposed ? Tile::kRows : Job::kTileColumns) / 2];

  static constexpr int kConsumerWarps = Job::kTeams * Tile::kWarps;
  static constexpr int kCluster = Job::kSplit * Job::kSharers;
  /// Sharers learn from the releases when their partners are done with them.
  static constexpr bool kReleasesStages = Job::kReusesStages || Job::kSharers > 1;
  static constexpr int kActivationBytes = (Tile::kRows + Job::kHalo) * Job::kRowBytes;
  static constexpr int kTapBytes = Job::kTileColumns * Job::kWeightRowBytes;
  static constexpr int kWeightBytes = Job::kTapsPerStep * kTapBytes + Job::kTileColumns * Job::kScaleRowBytes;
  static constexpr int kActivationOffset = (kWeightBytes + 1023) / 1024 * 1024;
  static constexpr int kStageBytes = kActivationOffset + (kActivationBytes + 1023) / 1024 * 1024;
  static constexpr int kTilesPerPhase = (Job::kColumns + Job::kTileColumns - 1) / Job::kTileColumns;
  static constexpr int kColumnTiles = Job::kPhases * kTilesPerPhase;

  // ---- Shared memory: the stages, a split's inbox, and the barriers

  static constexpr int kInboxOffset = Job::kStages * kStageBytes;
  static constexpr int kBarrierOffset = kInboxOffset + (Job::kSplit > 1 ? Split::kInboxBytes : 0);
  static_assert(kBarrierOffset + 8 * (2 * Job::kStages + 1) <= Job::kSharedBytes);

  static KILN_DEVICE SharedAddress weights(uint32 stage) {
    return tensor_core::shared_base() + stage * kStageBytes;
  }
  static KILN_DEVICE SharedAddress activations(uint32 stage) { return weights(stage) + kActivationOffset; }
  static KILN_DEVICE Barrier barrier(uint32 index) {
    return {tensor_core::shared_base() + kBarrierOffset + 8 * index};
  }
  static KILN_DEVICE Barrier filled(uint32 stage) { return barrier(stage); }
  static KILN_DEVICE Barrier emptied(uint32 stage) { return barrier(Job::kStages + stage); }
  static KILN_DEVICE Barrier received() { return barrier(2 * Job::kStages); }

  /// The place in the ring of the block's `count`-th step.
  struct Slot {
    uint32 stage;
    uint32 lap;

    KILN_DEVICE explicit Slot(uint32 count) : stage(count % Job::kStages), lap(count / Job::kStages % 2) {}
    KILN_DEVICE void advance() {
      if (++stage == Job::kStages) {
        stage = 0;
        lap ^= 1;
      }
    }
  };

  KILN_DEVICE void set_up() const {
    hopper::prefetch_map(p_.map[0]);
    for (int stage = 0; stage < Job::kStages; ++stage) {
      filled(stage).initialise(1);
      emptied(stage).initialise(Tile::kWarps * Job::kSharers * (kIsTransposed ? 1 + 32 : 1));
    }
    if constexpr (Job::kSplit > 1) {
      received().initialise(1);
      received().arrive_expecting(Split::bytes_due(hopper::cluster_rank()));
    }
    hopper::publish_barriers();
  }

  // ---- The block's work

  static KILN_DEVICE Index first_tile() { return blockIdx.x / kCluster; }
  static KILN_DEVICE Index tile_stride() { return gridDim.x / kCluster; }
  KILN_DEVICE Index row_tiles() const { return divide_up(Job::rows(p_), Tile::kRows * Job::kSharers); }
  KILN_DEVICE Index tiles() const { return row_tiles() * kColumnTiles; }

  /// Tiles that run together share the larger operand, which then leaves memory only once.
  KILN_DEVICE TileCorner corner_of(Index tile) const {
    const Index down = Job::kRowsFirst ? tile % row_tiles() : tile / kColumnTiles;
    const Index across = Job::kRowsFirst ? tile / row_tiles() : tile % kColumnTiles;
    const Index rank = Job::kSharers > 1 ? hopper::cluster_rank() : 0;
    return {(down * Job::kSharers + rank) * Tile::kRows, across % kTilesPerPhase * Job::kTileColumns,
            Job::kPhases > 1 ? across / kTilesPerPhase : 0};
  }

  static KILN_DEVICE uint32 split_rank() { return Job::kSplit > 1 ? hopper::cluster_rank() : 0; }
  static KILN_DEVICE uint32 first_step() { return split_rank() * Job::kSteps / Job::kSplit; }
  static KILN_DEVICE uint32 step_count() {
    if constexpr (Job::kSteps % Job::kSplit == 0) return Job::kSteps / Job::kSplit;
    return (split_rank() + 1) * Job::kSteps / Job::kSplit - first_step();
  }

  // ---- The producer

  KILN_DEVICE const uint8* packed_weights() const { return reinterpret_cast<const uint8*>(Job::weights(p_)); }

  /// The weights are packed as [tap][step][column][kWeightRowBytes], already dealt and swizzled.
  KILN_DEVICE void copy_weights(uint32 stage, uint32 step, const TileCorner& corner) const {
    const Index column = corner.phase * (Job::kPackedColumns / Job::kPhases) + corner.column;
    constexpr int kShare = kTapBytes / Job::kSharers;
    const uint32 offset = Job::kSharers > 1 ? hopper::cluster_rank() * kShare : 0;
    filled(stage).arrive_expecting(kWeightBytes + kActivationBytes);
    _Pragma("unroll 1") for (uint32 tap = 0; tap < Job::kTapsPerStep; ++tap) {
      const SharedAddress to = weights(stage) + tap * kTapBytes + offset;
      const uint8* from =
          packed_weights() + offset +
          uint64{(tap * Job::kSteps + step) * Job::kPackedColumns + column} * Job::kWeightRowBytes;
      if constexpr (Job::kSharers == 1) {
        hopper::copy_bytes(to, from, kShare, filled(stage));
      } else {
        hopper::broadcast_bytes(to, from, kShare, filled(stage), Job::kSharers);
      }
    }
    if constexpr (Job::kIsPacked)
      CodeStage<Job>::copy_scales(p_, weights(stage), step, column, filled(stage));
  }

  /// A sharer below the last row still has to take part, so it repeats that row.
  KILN_DEVICE Rows rows_of(const TileCorner& corner) const {
    return Rows(p_, Job::kSharers > 1 ? at_most(corner.row, Job::rows(p_) - 1) : corner.row);
  }

  KILN_DEVICE void produce() const {
    // The weights of the first lap need not wait for the kernel before this one.
    const uint32 head_start = at_most(step_count(), Job::kStages);
    TileCorner corner = corner_of(first_tile());
    Rows rows = rows_of(corner);
    for (uint32 i = 0; i < head_start; ++i) copy_weights(i, first_step() + i, corner);
    if constexpr (Job::kPrefetchesWeights)
      hopper::prefetch_share(packed_weights(),
                             Job::kTapsPerStep * Job::kSteps * Job::kPackedColumns * Job::kWeightRowBytes);
    await_inputs();
    KILN_UNROLL
    for (uint32 i = 0; i < Job::kStages; ++i) {
      if (i < head_start) rows.copy(activations(i), first_step() + i, filled(i));
    }

    Slot slot(head_start);
    uint32 done = head_start;
    for (Index tile = first_tile(); tile < tiles(); tile += tile_stride(), done = 0) {
      const TileCorner next = corner_of(tile);
      const Rows next_rows = rows_of(next);
      _Pragma("unroll 1") for (uint32 step = first_step() + done; step < first_step() + step_count();
                               ++step) {
        emptied(slot.stage).wait(slot.lap ^ 1);
        copy_weights(slot.stage, step, next);
        next_rows.copy(activations(slot.stage), step, filled(slot.stage));
        slot.advance();
      }
    }
    // A block must outlive its partner's arrivals at its barriers.
    if constexpr (Job::kSharers > 1) {
      for (int i = 0; i < Job::kStages; ++i, slot.advance()) emptied(slot.stage).wait(slot.lap ^ 1);
    }
  }

  // ---- The consumers

  static KILN_DEVICE void release(uint32 stage) {
    const uint32 lane = threadIdx.x % 32;
    if constexpr (Job::kSharers > 1) {
      if (lane < Job::kSharers) emptied(stage).arrive_in_block(lane);
    } else if constexpr (kReleasesStages) {
      if (lane == 0) emptied(stage).arrive();
    }
  }

  /// Each lane has itself read a part of a sparse or packed stage, so each says that it is done with that
  /// part.
  static KILN_DEVICE void release_own_part(uint32 stage) {
    if constexpr (Job::kSharers > 1) {
      KILN_UNROLL
      for (int rank = 0; rank < Job::kSharers; ++rank) emptied(stage).arrive_in_block(rank);
    } else if constexpr (kReleasesStages) {
      emptied(stage).arrive();
    }
  }

  static KILN_DEVICE void multiply(Sums& sums, Operand a, Operand b, bool accumulate) {
    KILN_UNROLL
    for (int offset = 0; offset < Job::kRowBytes; offset += hopper::kInstructionDepthBytes) {
      KILN_UNROLL
      for (int slab = 0; slab < Tile::kSlabs; ++slab) {
        Instruction::run(sums[slab], a.after(slab * 64 * Job::kRowBytes + offset).descriptor(),
                         b.after(offset).descriptor(), accumulate || offset > 0);
      }
    }
  }

  /// Starts a tile's products, and gives the stage of the last, which is still in use.
  KILN_DEVICE uint32 start_products(Sums& sums, Slot slot, int warp) const {
    const uint32 first_slab = warp / 4 * Tile::kSlabs;
    uint32 previous = 0;
    _Pragma("unroll 1") for (uint32 step = 0; step < step_count(); ++step) {
      const Operand a(activations(slot.stage) + first_slab * 64 * Job::kRowBytes);
      const Operand b(weights(slot.stage));
      filled(slot.stage).wait(slot.lap);
      hopper::begin_products();
      multiply(sums, a, b, step > 0);
      hopper::commit_products();
      if constexpr (kReleasesStages) {
        hopper::await_products<1>();
        if (step > 0) release(previous);
      }
      // Issuing these takes nearly as long as running them, so they follow the release.
      if constexpr (Job::kTapsPerStep > 1) {
        hopper::begin_products();
        KILN_UNROLL
        for (int tap = 1; tap < Job::kTapsPerStep; ++tap) {
          multiply(sums, a.after(Rows::shift(p_, tap) * Job::kRowBytes), b.after(tap * kTapBytes), true);
        }
        hopper::commit_products();
      }
      previous = slot.stage;
      slot.advance();
    }
    return previous;
  }

  /// The same with sparse weights. Each step's products hold on to registers that the next step loads.
  KILN_DEVICE uint32 start_sparse_products(Sums& sums, Slot slot, int warp) const {
    _Pragma("unroll 1") for (uint32 step = 0;; slot.advance()) {
      filled(slot.stage).wait(slot.lap);
      multiply_sparse<Job, Instruction>(sums, activations(slot.stage), weights(slot.stage), warp, step > 0);
      release_own_part(slot.stage);
      hopper::await_products<0>();
      if (++step == step_count()) return slot.stage;
      release(slot.stage);
    }
  }

  /// The same with packed weights. A step's codes are expanded while the products of the step before run, so
  /// the loop takes two steps, with a set of registers for each.
  KILN_DEVICE uint32 start_packed_products(Sums& sums, Slot slot, int warp) const {
    uint32 step = 0;
    uint32 previous = 0;
    const auto take_step = [&] {
      filled(slot.stage).wait(slot.lap);
      const ExpandedWeights<Job> expanded(weights(slot.stage), warp);
      expanded.template multiply<Instruction>(sums[0], activations(slot.stage), step > 0);
      release_own_part(slot.stage);
      hopper::await_products<1>();
      if (step > 0) release(previous);
      previous = slot.stage;
      slot.advance();
      return ++step < step_count();
    };
    _Pragma("unroll 1") while (take_step() && take_step()) {}
    return previous;
  }

  KILN_DEVICE auto epilogue_of(Index tile, Index turn, int warp) const {
    const TileCorner corner = corner_of(tile);
    const auto row = [&p = p_, phase = corner.phase, first = corner.row + Tile::row_in_tile(warp, 0)](int r) {
      return result_row<Job>(p, first + r / 2 * 64 + r % 2 * 8, phase);
    };
    if constexpr (Job::kSplit > 1) {
      return Split(p_, corner, warp, tensor_core::shared_base() + kInboxOffset, received());
    } else if constexpr (kIsTransposed) {
      return TransposedEpilogue<Job, Epilogue>(p_, corner, warp);
    } else if constexpr (Job::kFeedsProduct) {
      return ChainEpilogue<Job, decltype(row)>(p_, row, {turn, tile + tile_stride() >= tiles()},
                                               turn % Job::kTeams * Tile::kWarps + warp);
    } else if constexpr (Job::kAttends) {
      return AttentionEpilogue<Job, Epilogue, Tile>(p_, corner, turn % Job::kTeams, warp);
    } else if constexpr (Job::kNormalises) {
      return NormEpilogue<Job, Epilogue, Tile, decltype(row)>(p_, row, corner, warp);
    } else {
      return tile_epilogue<Epilogue, Tile::kSlabs, Tile::kPanels, Job::kSpareRegisters>(
          p_, row, corner.column, Edge<Job::kRaggedColumns>{Job::kColumns});
    }
  }

  KILN_DEVICE void consume(int team, int warp) const {
    constexpr int kTwoTeams = 2 * 32 * Tile::kWarps;
    _Pragma("unroll 1") for (Index turn = team;; turn += Job::kTeams) {
      const Index tile = first_tile() + turn * tile_stride();
      if (tile >= tiles()) break;
      auto epilogue = epilogue_of(tile, turn, warp);
      epilogue.prefetch_constants();
      await_inputs();
      epilogue.prefetch_inputs();

      // Waiting for its turn also keeps a team from mistaking an earlier lap of the ring for its own.
      if (Job::kTeams > 1 && turn > 0) hopper::wait_at(1 + team, kTwoTeams);
      Sums sums;
      // Unless they are set, the assembler keeps them alive through the later products.
      if constexpr (Job::kFeedsProduct || Job::kAttends) {
        KILN_UNROLL
        for (auto& slab : sums) {
          KILN_UNROLL
          for (auto& sum : slab) sum = 0;
        }
      }
      uint32 last_stage;
      if constexpr (Job::kIsSparse) {
        last_stage = start_sparse_products(sums, Slot(turn * step_count()), warp);
      } else if constexpr (Job::kIsPacked) {
        last_stage = start_packed_products(sums, Slot(turn * step_count()), warp);
      } else {
        last_stage = start_products(sums, Slot(turn * step_count()), warp);
      }
      if (Job::kTeams > 1 && tile + tile_stride() < tiles())
        hopper::arrive_at(1 + (team + 1) % Job::kTeams, kTwoTeams);
      hopper::await_products<0>();
      KILN_UNROLL
      for (int slab = 0; slab < Tile::kSlabs; ++slab) hopper::pin(sums[slab]);
      release(last_stage);
      finish_as_floats(epilogue, sums);
      if constexpr (!Job::kPersistent) break;
    }
  }

  const Params& p_;
};

}  // namespace kiln
