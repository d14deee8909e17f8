#pragma once

// These headers are C++11, as many of TensorRT's clients are. docs/tensorrt.md says what each call does here.

#include <cstddef>
#include <cstdint>

#include "NvInferVersion.h"

#define KILN_NVINFER_API __attribute__((visibility("default")))
#ifndef TENSORRTAPI
#define TENSORRTAPI
#endif
#ifndef TRT_DEPRECATED
#define TRT_DEPRECATED __attribute__((deprecated))
#endif

/// An enumeration, with its size for EnumMax and its text for the Python module. An alias must follow the
/// enumerator that it stands for.
#define KILN_ENUM(Name, ...)                                     \
  enum class Name : int32_t { __VA_ARGS__ };                     \
  struct KilnEnum##Name {                                        \
    enum { __VA_ARGS__, kKilnCount };                            \
    static constexpr const char* text() { return #__VA_ARGS__; } \
  };                                                             \
  KilnEnum##Name kilnEnumOf(Name)

/// `set<Name>` and `get<Name>` over a member. The rest is its first value.
#define KILN_SETTING_WITH(Result, Type, Name, afterwards, ...) \
 private:                                                      \
  Type m##Name = __VA_ARGS__;                                  \
                                                               \
 public:                                                       \
  Result set##Name(Type value) noexcept {                      \
    m##Name = value;                                           \
    afterwards;                                                \
    return static_cast<Result>(true);                          \
  }                                                            \
  Type get##Name() const noexcept { return m##Name; }          \
  static_assert(true, "")

#define KILN_SETTING(Type, Name, ...) KILN_SETTING_WITH(void, Type, Name, (void)0, __VA_ARGS__)
#define KILN_BOOL_SETTING(Type, Name, ...) KILN_SETTING_WITH(bool, Type, Name, (void)0, __VA_ARGS__)

/// The five functions over a set of `Flag`s, such as `setFlag` and `getFlags`.
#define KILN_FLAGS(Result, Flag, Name, initial)                                                            \
  KILN_SETTING_WITH(Result, uint32_t, Name##s, (void)0, initial);                                          \
  Result set##Name(Flag flag) noexcept { return set##Name##s(m##Name##s | ::nvinfer1::kilnBit(flag)); }    \
  Result clear##Name(Flag flag) noexcept { return set##Name##s(m##Name##s & ~::nvinfer1::kilnBit(flag)); } \
  bool get##Name(Flag flag) const noexcept { return (m##Name##s & ::nvinfer1::kilnBit(flag)) != 0; }       \
  static_assert(true, "")

namespace nvinfer1 {

template <class Flag>
constexpr uint32_t kilnBit(Flag flag) noexcept {
  return static_cast<uint32_t>(flag) < 32 ? 1U << static_cast<uint32_t>(flag) : 0;
}

template <class Enum>
constexpr int32_t EnumMax() noexcept {
  return decltype(kilnEnumOf(Enum()))::kKilnCount;
}

}  // namespace nvinfer1
