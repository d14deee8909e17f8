#pragma once

// The instructions of sm_90a: barriers in shared memory, the copy engine, clusters and warpgroup products.

#include "tensor_core.cuh"

namespace kiln::hopper {

using tensor_core::SharedAddress;

inline constexpr int kWarpgroupThreads = 128;

// ---- Clusters

KILN_DEVICE uint32 cluster_rank() {
  uint32 rank;
  asm("mov.u32 %0, %%cluster_ctarank;" : "=r"(rank));
  return rank;
}

/// The same place in another block of the cluster.
KILN_DEVICE SharedAddress in_block(uint32 rank, SharedAddress address) {
  asm("mapa.shared::cluster.u32 %0, %0, %1;" : "+r"(address) : "r"(rank));
  return address;
}

/// Waits for the cluster's threads that have not ended. It orders no memory but barriers that were published.
KILN_DEVICE void sync_cluster() {
  asm volatile("barrier.cluster.arrive.relaxed;\nbarrier.cluster.wait;" ::: "memory");
}

// ---- Barriers

/// A phase ends when its arrivals, and the bytes that they announced, have all come.
struct Barrier {
  SharedAddress address;

  KILN_DEVICE void initialise(int arrivals) const {
    asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(address), "r"(arrivals) : "memory");
  }
  KILN_DEVICE void arrive() const {
    asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" ::"r"(address) : "memory");
  }
  KILN_DEVICE void arrive_in_block(uint32 rank) const {
    asm volatile("mbarrier.arrive.shared::cluster.b64 _, [%0];" ::"r"(in_block(rank, address)) : "memory");
  }
  KILN_DEVICE void arrive_expecting(uint32 bytes) const {
    asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(address), "r"(bytes)
                 : "memory");
  }
  /// Waits for the end of the phase with this parity. A new barrier has just ended an odd one.
  KILN_DEVICE void wait(uint32 parity) const {
    asm volatile(
        "{.reg .pred ended;\n"
        "again: mbarrier.try_wait.parity.shared::cta.b64 ended, [%0], %1;\n"
        "@!ended bra again;}" ::"r"(address),
        "r"(parity)
        : "memory");
  }
};

/// Makes initialised barriers visible to the copy engine and to the cluster.
KILN_DEVICE void publish_barriers() {
  asm volatile("fence.mbarrier_init.release.cluster;\nfence.proxy.async.shared::cta;" ::: "memory");
}

/// Hardware barrier `id` (1 to 15) of the block, for `threads` that either arrive or wait.
KILN_DEVICE void arrive_at(int id, int threads) {
  asm volatile("bar.arrive %0, %1;" ::"r"(id), "r"(threads) : "memory");
}
KILN_DEVICE void wait_at(int id, int threads) {
  asm volatile("bar.sync %0, %1;" ::"r"(id), "r"(threads) : "memory");
}

/// True in one lane of a converged warp. The compiler then keeps a copy's operands in uniform registers.
KILN_DEVICE bool is_elected() {
  uint32 elected;
  asm volatile("{.reg .pred p; elect.sync _|p, 0xffffffff; selp.u32 %0, 1, 0, p;}" : "=r"(elected));
  return elected != 0;
}

// ---- Copies, each of which reports its bytes to a barrier

KILN_DEVICE void copy_bytes(SharedAddress to, const void* from, uint32 bytes, Barrier done) {
  asm volatile(
      "cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1], %2, [%3];" ::"r"(to),
      "l"(from), "r"(bytes), "r"(done.address)
      : "memory");
}

/// To the same place, and the same barrier, in each of the cluster's first `blocks`.
KILN_DEVICE void broadcast_bytes(SharedAddress to, const void* from, uint32 bytes, Barrier done, int blocks) {
  asm volatile(
      "cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes.multicast::cluster [%0], [%1], %2, "
      "[%3], "
      "%4;" ::"r"(to),
      "l"(from), "r"(bytes), "r"(done.address), "h"(uint16((1 << blocks) - 1))
      : "memory");
}

#define KILN_TENSOR_COPY(rank, mode) \
  "cp.async.bulk.tensor." rank ".shared::cluster.global" mode ".mbarrier::complete_tx::bytes [%0], "

KILN_DEVICE void copy_box(SharedAddress to, const TensorMap& map, int column, int row, Barrier done) {
  asm volatile(KILN_TENSOR_COPY("2d", "") "[%1, {%3, %4}], [%2];" ::"r"(to), "l"(&map), "r"(done.address),
               "r"(column), "r"(row)
               : "memory");
}

/// The same for data that is not needed again, which the L2 cache then gives up first.
KILN_DEVICE void drain_box(SharedAddress to, const TensorMap& map, int column, int row, Barrier done) {
  uint64 policy;
  asm("createpolicy.fractional.L2::evict_first.b64 %0, 1.0;" : "=l"(policy));
  asm volatile(
      "cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes.L2::cache_hint "
      "[%0], [%1, {%3, %4}], [%2], %5;" ::"r"(to),
      "l"(&map), "r"(done.address), "r"(column), "r"(row), "l"(policy)
      : "memory");
}

KILN_DEVICE void copy_box(SharedAddress to, const TensorMap& map, int column, int row, int batch,
                          Barrier done) {
  asm volatile(KILN_TENSOR_COPY("3d", "") "[%1, {%3, %4, %5}], [%2];" ::"r"(to), "l"(&map), "r"(done.address),
               "r"(column), "r"(row), "r"(batch)
               : "memory");
}

KILN_DEVICE void copy_box(SharedAddress to, const TensorMap& map, int column, int row, int head, int batch,
                          Barrier done) {
  asm volatile(KILN_TENSOR_COPY("4d", "") "[%1, {%3, %4, %5, %6}], [%2];" ::"r"(to), "l"(&map),
               "r"(done.address), "r"(column), "r"(row), "r"(head), "r"(batch)
               : "memory");
}

/// One tap of the windows from `corner` on. The spatial axes are outermost first.
template <int kRank>
KILN_DEVICE void copy_taps(SharedAddress to, const TensorMap& map, int image, const int (&corner)[kRank],
                           const uint16 (&tap)[kRank], int channel, Barrier done) {
  if constexpr (kRank == 1) {
    asm volatile(KILN_TENSOR_COPY("3d", ".im2col") "[%1, {%3, %4, %5}], [%2], {%6};" ::"r"(to), "l"(&map),
                 "r"(done.address), "r"(channel), "r"(corner[0]), "r"(image), "h"(tap[0])
                 : "memory");
  } else if constexpr (kRank == 2) {
    asm volatile(KILN_TENSOR_COPY("4d", ".im2col") "[%1, {%3, %4, %5, %6}], [%2], {%7, %8};" ::"r"(to),
                 "l"(&map), "r"(done.address), "r"(channel), "r"(corner[1]), "r"(corner[0]), "r"(image),
                 "h"(tap[1]), "h"(tap[0])
                 : "memory");
  } else {
    asm volatile(
        KILN_TENSOR_COPY("5d", ".im2col") "[%1, {%3, %4, %5, %6, %7}], [%2], {%8, %9, %10};" ::"r"(to),
        "l"(&map), "r"(done.address), "r"(channel), "r"(corner[2]), "r"(corner[1]), "r"(corner[0]),
        "r"(image), "h"(tap[2]), "h"(tap[1]), "h"(tap[0])
        : "memory");
  }
}

#undef KILN_TENSOR_COPY

/// Four floats into the shared memory of block `rank`, whose barrier counts them.
KILN_DEVICE void send(uint32 rank, SharedAddress to, const float* values, Barrier done) {
  asm volatile(
      "st.async.weak.shared::cluster.mbarrier::complete_tx::bytes.v4.f32 [%0], {%2,%3,%4,%5}, [%1];" ::"r"(
          in_block(rank, to)),
      "r"(in_block(rank, done.address)), "f"(values[0]), "f"(values[1]), "f"(values[2]), "f"(values[3])
      : "memory");
}

// Two words of global memory, each of which other blocks see whole and at once. Nothing else is ordered.

KILN_DEVICE void store_words(uint64* to, uint64 first, uint64 second) {
  asm volatile("st.relaxed.gpu.global.v2.b64 [%0], {%1, %2};" ::"l"(to), "l"(first), "l"(second));
}

KILN_DEVICE void load_words(const uint64* from, uint64 (&words)[2]) {
  asm volatile("ld.relaxed.gpu.global.v2.b64 {%0, %1}, [%2];" : "=l"(words[0]), "=l"(words[1]) : "l"(from));
}

KILN_DEVICE void prefetch_map(const TensorMap& map) {
  asm volatile("prefetch.tensormap [%0];" ::"l"(&map) : "memory");
}

/// Both the address and the size are multiples of 16.
KILN_DEVICE void prefetch_to_l2(const void* from, uint32 bytes) {
  asm volatile("cp.async.bulk.prefetch.L2.global [%0], %1;" ::"l"(from), "r"(bytes) : "memory");
}

/// Between them, the blocks draw a constant into the L2 cache. Its size is a multiple of 128.
KILN_DEVICE void prefetch_share(const void* constant, uint32 bytes) {
  const uint32 share = (bytes / 128 + gridDim.x - 1) / gridDim.x * 128;
  if (const uint32 first = blockIdx.x * share; first < bytes)
    prefetch_to_l2(static_cast<const uint8*>(constant) + first, min(share, bytes - first));
}

// ---- Warpgroup products

/// The bytes of each row's depth that one instruction takes.
inline constexpr int kInstructionDepthBytes = 32;

/// A matrix in shared memory whose rows are `kRowBytes` long and swizzled at that width. The swizzle follows
/// the address, so the matrix may start at any row, and at any instruction's depth within it.
template <int kRowBytes>
class Operand {
 public:
  KILN_DEVICE explicit Operand(SharedAddress first) : place_((first & 0x3ffff) >> 4 | 1 << 16) {}

  KILN_DEVICE Operand after(uint32 bytes) const {
    Operand moved = *this;
    moved.place_ += bytes >> 4;
    return moved;
  }

  KILN_DEVICE uint64 descriptor() const {
    constexpr uint64 kSwizzle = kRowBytes == 128 ? 1 : kRowBytes == 64 ? 2 : 3;
    constexpr uint64 kEightRows = 8 * kRowBytes >> 4;
    return kSwizzle << 62 | kEightRows << 32 | place_;
  }

 private:
  uint32 place_;
};

/// The opposite of tensor_core::load_matrices.
KILN_DEVICE void store_matrices(SharedAddress row, const tensor_core::Fragment& f) {
  asm volatile("stmatrix.sync.aligned.m8n8.x4.shared.b16 [%0], {%1,%2,%3,%4};" ::"r"(row), "r"(f[0]),
               "r"(f[1]), "r"(f[2]), "r"(f[3])
               : "memory");
}

/// Makes this thread's stores to shared memory visible to the products that follow a barrier.
KILN_DEVICE void publish_operands() { asm volatile("fence.proxy.async.shared::cta;" ::: "memory"); }

KILN_DEVICE void begin_products() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }
KILN_DEVICE void commit_products() { asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory"); }

template <int kPending>
KILN_DEVICE void await_products() {
  asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(kPending) : "memory");
}

/// The compiler does not know that products write their sums late. This keeps it from reading them early.
template <int kCount>
KILN_DEVICE void pin(float (&sums)[kCount]) {
  KILN_UNROLL
  for (int i = 0; i < kCount; ++i) asm volatile("" : "+f"(sums[i])::"memory");
}

template <int kCount>
KILN_DEVICE void pin(int32 (&sums)[kCount]) {
  KILN_UNROLL
  for (int i = 0; i < kCount; ++i) asm volatile("" : "+r"(sums[i])::"memory");
}

/// Runs the products that `start()` issues, and waits for their sums.
template <class Sums, class Start>
KILN_DEVICE void multiply_now(Sums& sums, Start start) {
  begin_products();
  start();
  commit_products();
  await_products<0>();
  pin(sums);
}

template <int kRegisters>
KILN_DEVICE void give_up_registers() {
  asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(kRegisters));
}

template <int kRegisters>
KILN_DEVICE void claim_registers() {
  asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(kRegisters));
}

}  // namespace kiln::hopper
