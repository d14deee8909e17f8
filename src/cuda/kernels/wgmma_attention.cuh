#pragma once

// Flash attention on Hopper. Each warpgroup takes 64 of a head's queries at a time, and the warpgroups that
// share an SM hide one another's softmax. Where all keys fit one stage, a block keeps them for `kTurns` tiles
// of queries.

#include "hopper.cuh"
#include "running_softmax.cuh"

namespace kiln {

/// `ByKeys` is the wgmma of queries by a tile of keys, and `ByValues` that of weights by one band of values.
template <class Job, class Epilogue, class ByKeys, class ByValues>
class WgmmaAttention {
 public:
  KILN_DEVICE explicit WgmmaAttention(const Params& p)
      : p_(p), tile_(p, kTurnQueries * Job::kTurns), warp_(tensor_core::warp_number()) {}

  KILN_DEVICE void run() const {
    release_dependents();
    if (is_copier()) {
      for (int i = 0; i < 3; ++i) hopper::prefetch_map(p_.map[i]);
      for (int i = 0; i < kBarriers; ++i) barrier(i).initialise(1);
      for (int stage = 0; stage < Job::kStages; ++stage) leavers(stage) = 0;
      hopper::publish_barriers();
    }
    __syncthreads();
    const Index keys = visible_keys<Job>(p_, tile_.first + kTurnQueries * Job::kTurns);
    await_inputs();
    // Even queries that see no key get one tile, all masked.
    const Index key_tiles = Job::kStages == 1 ? 1 : max(divide_up(keys, Job::kKeys), 1U);
    if (is_copier()) {
      copy_queries(0);
      for (Index i = 0; i < at_most(key_tiles, Job::kStages); ++i) copy_keys(i);
    }
    _Pragma("unroll 1") for (uint32 turn = 0; turn < Job::kTurns && has_queries(turn); ++turn) {
      if (turn + 1 < Job::kTurns && has_queries(turn + 1)) {
        __syncthreads();
        if (is_copier()) copy_queries(turn + 1);
      }
      attend(turn, key_tiles);
    }
  }

 private:
  // A matrix lies in bands of 64 columns, the widest that the swizzle allows.
  static constexpr int kBand = 64;
  static constexpr int kRowBytes = 128;
  static constexpr int kHeadBands = (Job::kHeadSize + kBand - 1) / kBand;
  static constexpr int kValueBands = (Job::kValueSize + kBand - 1) / kBand;
  static constexpr int kTurnQueries = Job::kThreads / 2;
  static constexpr int kQueryBytes = kHeadBands * kTurnQueries * kRowBytes;
  static constexpr int kBandBytes = Job::kKeys * kRowBytes;
  static constexpr int kStageBytes = (kHeadBands + kValueBands) * kBandBytes;
  static constexpr int kBarrierOffset = Job::kStages * kStageBytes + (Job::kTurns > 1 ? 2 : 1) * kQueryBytes;
  static constexpr int kBarriers = 2 + 2 * Job::kStages;
  static_assert(kBarrierOffset + 8 * kBarriers + 4 * Job::kStages <= Job::kSharedBytes &&
                (Job::kTurns == 1 || Job::kStages == 1));

  using Barrier = hopper::Barrier;
  using Operand = hopper::Operand<kRowBytes>;
  using SharedAddress = hopper::SharedAddress;
  using Softmax = RunningSoftmax<Job, Epilogue, 1, kValueBands * kBand / kPanel>;

  static KILN_DEVICE SharedAddress keys_of(Index tile) {
    return tensor_core::shared_base() + tile % Job::kStages * kStageBytes;
  }
  static KILN_DEVICE SharedAddress values_of(Index tile) { return keys_of(tile) + kHeadBands * kBandBytes; }
  static KILN_DEVICE SharedAddress queries_of(uint32 turn) {
    return tensor_core::shared_base() + Job::kStages * kStageBytes + turn % 2 * kQueryBytes;
  }
  static KILN_DEVICE Barrier barrier(uint32 index) {
    return {tensor_core::shared_base() + kBarrierOffset + 8 * index};
  }
  static KILN_DEVICE Barrier queries_arrived(uint32 turn) { return barrier(turn % 2); }
  static KILN_DEVICE Barrier keys_arrived(Index tile) { return barrier(2 + tile % Job::kStages * 2); }
  static KILN_DEVICE Barrier values_arrived(Index tile) { return barrier(3 + tile % Job::kStages * 2); }
  /// Counts the warps that are done with a stage.
  static KILN_DEVICE uint32& leavers(Index tile) {
    return tensor_core::shared_at<uint32>(barrier(kBarriers).address + tile % Job::kStages * 4);
  }

  KILN_DEVICE bool is_copier() const { return warp_ == 0 && hopper::is_elected(); }
  KILN_DEVICE bool has_queries(uint32 turn) const {
    return tile_.first + turn * kTurnQueries < Job::queries(p_);
  }

  template <int kBands, int kRows>
  KILN_DEVICE void copy(SharedAddress to, const TensorMap& map, Index row, Index head, Barrier done) const {
    done.arrive_expecting(kBands * kRows * kRowBytes);
    KILN_UNROLL
    for (int band = 0; band < kBands; ++band) {
      hopper::copy_box(to + band * kRows * kRowBytes, map, band * kBand, row, head, tile_.batch, done);
    }
  }

  KILN_DEVICE void copy_queries(uint32 turn) const {
    copy<kHeadBands, kTurnQueries>(queries_of(turn), p_.map[0], tile_.first + turn * kTurnQueries, tile_.head,
                                   queries_arrived(turn));
  }

  KILN_DEVICE void copy_keys(Index tile) const {
    const Index group = tile_.head / Job::heads_per_key(p_);
    copy<kHeadBands, Job::kKeys>(keys_of(tile), p_.map[1], tile * Job::kKeys, group, keys_arrived(tile));
    copy<kValueBands, Job::kKeys>(values_of(tile), p_.map[2], tile * Job::kKeys, group, values_arrived(tile));
  }

  /// The last warp to leave a stage refills it, so that none waits for another.
  KILN_DEVICE void leave(Index tile) const {
    constexpr uint32 kLastWarp = Job::kThreads / 32 - 1;
    if (hopper::is_elected() && atomicInc(&leavers(tile), kLastWarp) == kLastWarp)
      copy_keys(tile + Job::kStages);
    __syncwarp();
  }

  KILN_DEVICE void attend(uint32 turn, Index key_tiles) const {
    const Index first_query = tile_.first + turn * kTurnQueries;
    Softmax softmax(p_, tile_.batch, tile_.head, first_query + warp_ * 16);
    const Operand queries(queries_of(turn) + warp_ / 4 * 64 * kRowBytes);
    const Index own_keys = visible_keys<Job>(p_, first_query + (warp_ / 4 + 1) * 64);
    _Pragma("unroll 1") for (Index tile = 0; tile < key_tiles; ++tile) {
      const bool is_refilled = tile + Job::kStages < key_tiles;
      if (Job::kCausal && kTurnQueries > 64 && tile > 0 && !is_refilled && tile * Job::kKeys >= own_keys)
        break;
      typename Softmax::Bias bias = softmax.bias_of(tile * Job::kKeys);
      typename Softmax::Scores scores;
      typename Softmax::Weights weights;
      if (tile == 0) queries_arrived(turn).wait(turn / 2 % 2);
      multiply_keys(scores[0], queries, tile);
      softmax.weigh(scores, bias, tile * Job::kKeys, weights);
      multiply_values(softmax.sums[0], weights, tile);
      if (is_refilled) leave(tile);
    }
    softmax.store();
  }

  static KILN_DEVICE void multiply_keys(float (&scores)[Job::kKeys / 2], Operand queries, Index tile) {
    const Operand keys(keys_of(tile));
    keys_arrived(tile).wait(tile / Job::kStages % 2);
    hopper::multiply_now(scores, [&] {
      KILN_UNROLL
      for (int column = 0; column < Job::kHeadSize; column += 16) {
        const int band = column / kBand;
        const int offset = column % kBand * 2;
        ByKeys::run(scores, queries.after(band * kTurnQueries * kRowBytes + offset).descriptor(),
                    keys.after(band * kBandBytes + offset).descriptor(), column > 0);
      }
    });
  }

  static KILN_DEVICE void multiply_values(float (&sums)[kValueBands * kBand / 2],
                                          const typename Softmax::Weights& weights, Index tile) {
    const Operand values(values_of(tile));
    values_arrived(tile).wait(tile / Job::kStages % 2);
    hopper::pin(sums);
    hopper::multiply_now(sums, [&] {
      KILN_UNROLL
      for (int step = 0; step < Job::kKeys / 16; ++step) {
        KILN_UNROLL
        for (int band = 0; band < kValueBands; ++band) {
          ByValues::run(sums + band * kBand / 2, weights[0][step],
                        values.after(band * kBandBytes + step * 16 * kRowBytes).descriptor(), true);
        }
      }
    });
  }

  const Params& p_;
  QueryTile<Job> tile_;
  int warp_;
};

}  // namespace kiln
