#pragma once

// Element types. NVRTC has no standard headers, so nothing in this folder includes one.

#define KILN_DEVICE __device__ __forceinline__
#define KILN_UNROLL _Pragma("unroll")

namespace kiln {

using int8 = signed char;
using int16 = short;
using int32 = int;
using int64 = long long;
using uint8 = unsigned char;
using uint16 = unsigned short;
using uint32 = unsigned int;
using uint64 = unsigned long long;

struct Half {
  uint16 bits;
};

struct BFloat16 {
  uint16 bits;
};

struct Float8 {
  uint8 bits;
};

struct alignas(64) TensorMap {
  uint64 opaque[16];
};

template <class A, class B>
constexpr bool kSame = false;
template <class A>
constexpr bool kSame<A, A> = true;

template <class T>
constexpr bool kIsShortFloat = kSame<T, Half> || kSame<T, BFloat16>;
template <class T>
constexpr bool kIsByteInteger = kSame<T, int8> || kSame<T, uint8>;
template <class T>
constexpr bool kIsFloat = kSame<T, float> || kSame<T, double>;

template <bool kCondition, class IfTrue, class IfFalse>
struct Choice {
  using Type = IfTrue;
};
template <class IfTrue, class IfFalse>
struct Choice<false, IfTrue, IfFalse> {
  using Type = IfFalse;
};
template <bool kCondition, class IfTrue, class IfFalse>
using Conditional = typename Choice<kCondition, IfTrue, IfFalse>::Type;

/// The type in which arithmetic on `T` is done.
template <class T>
using ComputeType = Conditional<kIsShortFloat<T> || kSame<T, Float8>, float, T>;

/// The type in which products of `T` are added.
template <class T>
using SumType = Conditional<kIsByteInteger<T>, int32, ComputeType<T>>;

/// The unsigned integer of that many bytes.
template <int kBytes>
using UnsignedOfSize =
    Conditional<kBytes == 1, uint8,
                Conditional<kBytes == 2, uint16, Conditional<kBytes == 4, uint32, uint64>>>;

/// `N` elements that move in as few accesses as possible; `N` is a power of two.
template <class T, int N>
struct alignas(sizeof(T) * N < 16 ? sizeof(T) * N : 16) Vector {
  union {
    T element[N];
    // Never read. It makes the compiler keep small elements packed across branches, not one to a register.
    Conditional<sizeof(T) < 4 && sizeof(T) * N >= 4, uint32[(sizeof(T) * N + 3) / 4], uint8> words;
  };

  KILN_DEVICE T& operator[](int index) { return element[index]; }
  KILN_DEVICE const T& operator[](int index) const { return element[index]; }
};

template <class To, class From>
KILN_DEVICE To bit_cast(const From& value) {
  static_assert(sizeof(To) == sizeof(From));
  To result;
  memcpy(&result, &value, sizeof(To));
  return result;
}

}  // namespace kiln
