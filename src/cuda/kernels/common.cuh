#pragma once

// What every kernel needs: the element types, conversions between them, and vector accesses.

#include "hardware.cuh"
#include "types.cuh"

namespace kiln {

/// The meaning of a cast, as in support/element.h.
template <class To, class From>
KILN_DEVICE To convert(From value) {
  if constexpr (kSame<To, From>) {
    return value;
  } else if constexpr (kSame<From, Float8>) {
    // Within a float16, its bits stand for a number 256 times smaller.
    const uint16 magnitude = (value.bits & 0x7f) == 0x7f ? 0x7e00 : (value.bits & 0x7f) << 7;
    return convert<To>(256 * hardware::widen(Half{uint16(magnitude | (value.bits & 0x80) << 8)}));
  } else if constexpr (kIsShortFloat<From>) {
    return convert<To>(hardware::widen(value));
  } else if constexpr (kSame<To, Float8>) {
    return {uint8(hardware::narrow_to_float8s(static_cast<float>(value), 0))};
  } else if constexpr (kIsShortFloat<To>) {
    return hardware::narrow<To>(static_cast<float>(value));
  } else if constexpr (kIsFloat<From> && kSame<To, uint64>) {
    return value >= From(0x1p64) ? ~0ULL : value > 0 ? static_cast<uint64>(value) : 0;
  } else if constexpr (kIsFloat<From> && !kIsFloat<To> && !kSame<To, bool>) {
    constexpr int64 kLargest = 0x7fffffffffffffffLL;
    if (value >= From(0x1p63)) return static_cast<To>(kLargest);
    if (value <= From(-0x1p63)) return static_cast<To>(-kLargest - 1);
    return value == value ? static_cast<To>(static_cast<int64>(value)) : To{0};
  } else {
    return static_cast<To>(value);
  }
}

/// Rounds to 16-bit floats in pairs. With `kRectify`, negative values become zero.
template <class To, bool kRectify = false, int N>
KILN_DEVICE Vector<To, N> narrow_pairs(const Vector<float, N>& values) {
  Vector<uint32, N / 2> words;
  KILN_UNROLL
  for (int i = 0; i < N / 2; ++i)
    words[i] = hardware::narrow_pair<To, kRectify>(values[2 * i], values[2 * i + 1]);
  return bit_cast<Vector<To, N>>(words);
}

template <class To, class From, int N>
KILN_DEVICE Vector<To, N> convert(Vector<From, N> values) {
  if constexpr (kSame<To, From>) {
    return values;
  } else if constexpr (N > 1 && kIsShortFloat<To> && kSame<From, float>) {
    return narrow_pairs<To>(values);
  } else if constexpr (N > 1 && kIsShortFloat<From> && kSame<To, float>) {
    const auto words = bit_cast<Vector<uint32, N / 2>>(values);
    Vector<float, N> result;
    KILN_UNROLL
    for (int i = 0; i < N / 2; ++i) hardware::widen_pair<From>(words[i], result[2 * i], result[2 * i + 1]);
    return result;
  } else if constexpr (N > 1 && kSame<To, Float8> && kSame<From, float>) {
    Vector<uint16, N / 2> pairs;
    KILN_UNROLL
    for (int i = 0; i < N / 2; ++i) pairs[i] = hardware::narrow_to_float8s(values[2 * i], values[2 * i + 1]);
    return bit_cast<Vector<To, N>>(pairs);
  } else if constexpr (N >= 4 && kIsByteInteger<From> && kSame<To, float>) {
    // A byte becomes the low bits of 2^23, which is several times faster than a conversion.
    constexpr uint32 kOffsets = kSame<From, int8> ? 0x80808080 : 0;
    const auto words = bit_cast<Vector<uint32, N / 4>>(values);
    Vector<float, N> result;
    KILN_UNROLL
    for (int i = 0; i < N; ++i) {
      result[i] = bit_cast<float>(__byte_perm(words[i / 4] ^ kOffsets, 0x4b000000, 0x7440 + i % 4)) -
                  (0x1p23F + uint8(kOffsets));
    }
    return result;
  } else {
    Vector<To, N> result;
    KILN_UNROLL
    for (int i = 0; i < N; ++i) result[i] = convert<To>(values[i]);
    return result;
  }
}

// The other conversions of ir/scalar_fn.h, for scalars and for vectors.

/// Goes between a ReLU and its quantisation to uint8. The assembler of CUDA 13.0 merges those two into an
/// instruction that the GPU refuses as illegal.
KILN_DEVICE float plus_zero(float value) { return value + 0.0F; }

template <int N>
KILN_DEVICE Vector<float, N> plus_zero(Vector<float, N> values) {
  KILN_UNROLL
  for (int i = 0; i < N; ++i) values[i] = plus_zero(values[i]);
  return values;
}

template <class To, class From>
KILN_DEVICE To quantize(From value) {
  // A double is rounded before it is narrowed, so that it is rounded only once.
  const float values[4] = {kSame<From, float> ? float(value) : float(::rint(value))};
  return To(hardware::quantize_four<To>(values));
}

template <class To, class From, int N>
KILN_DEVICE Vector<To, N> quantize(Vector<From, N> values) {
  if constexpr (N >= 4 && kSame<From, float>) {
    Vector<uint32, N / 4> words;
    KILN_UNROLL
    for (int i = 0; i < N / 4; ++i) words[i] = hardware::quantize_four<To>(&values[4 * i]);
    return bit_cast<Vector<To, N>>(words);
  } else {
    Vector<To, N> result;
    KILN_UNROLL
    for (int i = 0; i < N; ++i) result[i] = quantize<To>(values[i]);
    return result;
  }
}

template <class To, class From>
KILN_DEVICE To encode_float8(From value) {
  return convert<Float8>(value).bits;
}

template <class To, class From, int N>
KILN_DEVICE Vector<To, N> encode_float8(Vector<From, N> values) {
  return bit_cast<Vector<To, N>>(convert<Float8>(values));
}

template <class To>
KILN_DEVICE To decode_float8(uint8 bits) {
  return convert<To>(Float8{bits});
}

template <class To, int N>
KILN_DEVICE Vector<To, N> decode_float8(Vector<uint8, N> bits) {
  return convert<To>(bit_cast<Vector<Float8, N>>(bits));
}

/// The larger, or else the smaller, of 16-bit floats, two at a time; NaN if either is.
template <bool kMax, class T, int N>
KILN_DEVICE Vector<T, N> extreme_pairs(const Vector<T, N>& a, const Vector<T, N>& b) {
  auto words = bit_cast<Vector<uint32, N / 2>>(a);
  const auto others = bit_cast<Vector<uint32, N / 2>>(b);
  KILN_UNROLL
  for (int i = 0; i < N / 2; ++i) words[i] = hardware::extreme_pair<T, kMax>(words[i], others[i]);
  return bit_cast<Vector<T, N>>(words);
}

template <int N, class T>
KILN_DEVICE Vector<T, N> splat(T value) {
  Vector<T, N> result;
  KILN_UNROLL
  for (int i = 0; i < N; ++i) result[i] = value;
  return result;
}

/// How `N` elements move when their address is a multiple of `kAligned` elements. Small elements move as
/// whole words, or else the compiler may give each a register and an access of its own.
template <class T, int N, int kAligned>
struct Transfer {
  static constexpr int kBytes = sizeof(T) * kAligned < 16 ? sizeof(T) * kAligned : 16;
  static constexpr int kWordBytes = kBytes < 4 ? kBytes : 4;
  static constexpr int kPieces = sizeof(T) * N / kBytes;
  using Piece = Vector<UnsignedOfSize<kWordBytes>, kBytes / kWordBytes>;
};

/// `N` neighbouring elements, from an address that is a multiple of `kAligned` elements or of 16 bytes.
template <int N, int kAligned = N, class T>
KILN_DEVICE Vector<T, N> load_vector(const T* from) {
  if constexpr (kAligned == 1) {
    Vector<T, N> values;
    KILN_UNROLL
    for (int i = 0; i < N; ++i) values[i] = from[i];
    return values;
  } else {
    using Move = Transfer<T, N, kAligned>;
    Vector<typename Move::Piece, Move::kPieces> pieces;
    KILN_UNROLL
    for (int i = 0; i < Move::kPieces; ++i)
      pieces[i] = reinterpret_cast<const typename Move::Piece*>(from)[i];
    return bit_cast<Vector<T, N>>(pieces);
  }
}

template <int N, int kAligned = N, class T>
KILN_DEVICE void store_vector(T* to, const Vector<T, N>& values) {
  if constexpr (kAligned == 1) {
    KILN_UNROLL
    for (int i = 0; i < N; ++i) to[i] = values[i];
  } else {
    using Move = Transfer<T, N, kAligned>;
    const auto pieces = bit_cast<Vector<typename Move::Piece, Move::kPieces>>(values);
    KILN_UNROLL
    for (int i = 0; i < Move::kPieces; ++i) reinterpret_cast<typename Move::Piece*>(to)[i] = pieces[i];
  }
}

}  // namespace kiln
