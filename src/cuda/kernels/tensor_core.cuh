#pragma once

// The instructions of sm_80 and later that feed and drive the tensor cores one warp at a time.

#include "common.cuh"

namespace kiln::tensor_core {

/// Shared memory is addressed by 32-bit numbers, as the instructions want it.
using SharedAddress = uint32;

/// Swizzled tiles need the alignment.
KILN_DEVICE SharedAddress shared_base() {
  extern __shared__ __align__(1024) uint8 kiln_tile_memory[];
  return static_cast<SharedAddress>(__cvta_generic_to_shared(kiln_tile_memory));
}

template <class T>
KILN_DEVICE T& shared_at(SharedAddress address) {
  return *static_cast<T*>(__cvta_shared_to_generic(address));
}

/// The warp's number, in a form that the compiler knows to be the same in all its lanes.
KILN_DEVICE int warp_number() { return __shfl_sync(~0U, threadIdx.x / 32, 0); }

/// Starts to copy 4, 8 or 16 bytes; writes zeros and reads nothing if not `exists`.
template <int kBytes>
KILN_DEVICE void copy_async(SharedAddress to, const void* from, bool exists = true) {
  const int bytes_read = exists ? kBytes : 0;
  if constexpr (kBytes == 16) {
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(to), "l"(from), "r"(bytes_read)
                 : "memory");
  } else {
    asm volatile("cp.async.ca.shared.global [%0], [%1], %3, %2;" ::"r"(to), "l"(from), "r"(bytes_read),
                 "n"(kBytes)
                 : "memory");
  }
}

KILN_DEVICE void commit_copies() { asm volatile("cp.async.commit_group;" ::: "memory"); }

/// Waits for all but the latest `kPending` groups of this thread's copies.
template <int kPending>
KILN_DEVICE void await_copies() {
  asm volatile("cp.async.wait_group %0;" ::"n"(kPending) : "memory");
}

using Fragment = Vector<uint32, 4>;

/// Four matrices of 8 rows by 16 bytes. Lane 8m + r gives the address of row r of matrix m.
template <bool kTransposed = false>
KILN_DEVICE Fragment load_matrices(SharedAddress row) {
  Fragment f;
  if constexpr (kTransposed) {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0,%1,%2,%3}, [%4];"
                 : "=r"(f[0]), "=r"(f[1]), "=r"(f[2]), "=r"(f[3])
                 : "r"(row)
                 : "memory");
  } else {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0,%1,%2,%3}, [%4];"
                 : "=r"(f[0]), "=r"(f[1]), "=r"(f[2]), "=r"(f[3])
                 : "r"(row)
                 : "memory");
  }
  return f;
}

/// The tensor cores would truncate a float32, which biases sums. Other types stay as they are.
template <class T>
KILN_DEVICE Fragment rounded(Fragment f) {
  if constexpr (kSame<T, float>) {
    KILN_UNROLL
    for (int i = 0; i < 4; ++i) asm("cvt.rna.tf32.f32 %0, %1;" : "=r"(f[i]) : "f"(__uint_as_float(f[i])));
  }
  return f;
}

/// Adds [16, 32 bytes] x [32 bytes, 8] to `sums`. Lane 4g + q holds columns 2q and 2q + 1 of rows g and g
/// + 8.
/// `T` is the type of A, and that of B unless it is uint8.
template <class T>
KILN_DEVICE void multiply_add(SumType<T>* sums, const Fragment& a, uint32 b0, uint32 b1) {
#define KILN_MMA(form, sum)                                                             \
  asm("mma.sync.aligned." form " {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};" \
      : sum(sums[0]), sum(sums[1]), sum(sums[2]), sum(sums[3])                          \
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1))
  if constexpr (kSame<T, Half>) {
    KILN_MMA("m16n8k16.row.col.f32.f16.f16.f32", "+f");
  } else if constexpr (kSame<T, BFloat16>) {
    KILN_MMA("m16n8k16.row.col.f32.bf16.bf16.f32", "+f");
  } else if constexpr (kSame<T, int8>) {
    KILN_MMA("m16n8k32.row.col.s32.s8.s8.s32", "+r");
  } else if constexpr (kSame<T, uint8>) {
    KILN_MMA("m16n8k32.row.col.s32.u8.s8.s32", "+r");
  } else if constexpr (kSame<T, Float8>) {
    KILN_MMA("m16n8k32.row.col.f32.e4m3.e4m3.f32", "+f");
  } else {
    KILN_MMA("m16n8k8.row.col.f32.tf32.tf32.f32", "+f");
  }
#undef KILN_MMA
}

}  // namespace kiln::tensor_core
