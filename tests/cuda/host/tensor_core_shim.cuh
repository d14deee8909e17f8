// kernels/tensor_core.cuh for the host compiler. It follows device_shim.cuh.

namespace device::tensor_core {

using SharedAddress = uint32;
using Fragment = Vector<uint32, 4>;

inline constexpr int kMostThreads = 1024;

inline SharedAddress shared_base() { return 0; }
inline int warp_number() { return threadIdx.x / 32; }

inline uint8* shared_bytes(SharedAddress address, uint64 count, uint64 alignment) {
  if (address + count > machine->dynamic_shared_bytes || address % alignment != 0) __builtin_trap();
  return machine->dynamic_shared + address;
}

template <class T>
T& shared_at(SharedAddress address) {
  return *reinterpret_cast<T*>(shared_bytes(address, sizeof(T), alignof(T)));
}

// ---- Asynchronous copies. Each spoils its destination at once, and lands only when it is awaited, so a read
// that comes too early or too late finds NaNs.

struct Copy {
  uint8* to;
  uint8 bytes[16];
  int count;
  int group;
};

/// One thread's.
struct CopyQueue {
  static constexpr int kCapacity = 512;

  Copy copies[kCapacity];
  int started;
  int landed;
  int groups;
};

inline CopyQueue& own_copies() {
  static CopyQueue queues[kMostThreads];
  return queues[threadIdx.x];
}

template <int kBytes>
void copy_async(SharedAddress to, const void* from, bool exists = true) {
  CopyQueue& queue = own_copies();
  if (reinterpret_cast<uint64>(from) % kBytes != 0 || queue.started - queue.landed == CopyQueue::kCapacity)
    __builtin_trap();
  Copy& copy = queue.copies[queue.started++ % CopyQueue::kCapacity];
  copy = {shared_bytes(to, kBytes, kBytes), {}, kBytes, queue.groups};
  if (exists) memcpy(copy.bytes, from, kBytes);
  memset(copy.to, 0xff, kBytes);
}

inline void commit_copies() { ++own_copies().groups; }

template <int kPending>
void await_copies() {
  for (CopyQueue& queue = own_copies(); queue.landed < queue.started; ++queue.landed) {
    const Copy& copy = queue.copies[queue.landed % CopyQueue::kCapacity];
    if (copy.group >= queue.groups - kPending) break;
    memcpy(copy.to, copy.bytes, copy.count);
  }
}

// ---- Instructions of a whole warp

/// Calls `read` with the values that the warp's 32 lanes bring.
template <class T, class Read>
void share_in_warp(const T& value, Read read) {
  static T values[kMostThreads];
  values[threadIdx.x] = value;
  __syncwarp();
  read(values + threadIdx.x / 32 * 32);
  __syncwarp();
}

template <bool kTransposed = false>
Fragment load_matrices(SharedAddress row) {
  const int g = threadIdx.x % 32 / 4;
  const int q = threadIdx.x % 4;
  using Row = Vector<uint16, 8>;
  Fragment fragment;
  share_in_warp(shared_at<Row>(row), [&](const Row* rows) {
    for (int m = 0; m < 4; ++m, rows += 8) {
      fragment[m] = kTransposed ? rows[2 * q][g] | uint32{rows[2 * q + 1][g]} << 16
                                : rows[g][2 * q] | uint32{rows[g][2 * q + 1]} << 16;
    }
  });
  return fragment;
}

template <class T>
Fragment rounded(Fragment fragment) {
  for (int i = 0; kSame<T, float> && i < 4; ++i) fragment[i] = (fragment[i] + 0x1000) & ~0x1fffU;
  return fragment;
}

template <class T>
void unpack(uint32 word, SumType<T>* values) {
  for (const T element : bit_cast<Vector<T, 4 / sizeof(T)>>(word).element) {
    if constexpr (kSame<T, Float8>) {
      *values++ = static_cast<float>(bit_cast<host::Float8>(element));
    } else if constexpr (kIsShortFloat<T>) {
      *values++ = hardware::widen(element);
    } else {
      *values++ = element;
    }
  }
}

/// Lane 4g + q brings two words of the depth: of rows g and g + 8 of A, and of column g of B.
template <class T>
void multiply_add(SumType<T>* sums, const Fragment& a, uint32 b0, uint32 b1) {
  constexpr int kInWord = 4 / sizeof(T);
  struct Share {
    SumType<T> rows[2][2 * kInWord];
    SumType<T> column[2 * kInWord];
  } own;
  for (int half = 0; half < 2; ++half) {
    for (int row = 0; row < 2; ++row) unpack<T>(a[2 * half + row], own.rows[row] + half * kInWord);
    unpack<Conditional<kSame<T, uint8>, int8, T>>(half == 0 ? b0 : b1, own.column + half * kInWord);
  }
  const int g = threadIdx.x % 32 / 4;
  const int q = threadIdx.x % 4;
  share_in_warp(own, [&](const Share* lanes) {
    for (int i = 0; i < 4; ++i) {
      for (int from = 0; from < 4; ++from) {
        const auto* row = lanes[4 * g + from].rows[i / 2];
        const auto* column = lanes[4 * (2 * q + i % 2) + from].column;
        for (int k = 0; k < 2 * kInWord; ++k) sums[i] += row[k] * column[k];
      }
    }
  });
}

}  // namespace device::tensor_core
