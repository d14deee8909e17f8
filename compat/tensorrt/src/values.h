#pragma once

// Between TensorRT's small value types and TensorKiln's.

#include <optional>
#include <span>
#include <string_view>

#include "kiln/io_format.h"
#include "kiln/tensor.h"
#include "log.h"

namespace kiln::trt {

inline constexpr Dims kNoDims = {-1, {}};

Extents to_extents(const Dims& dims);
Dims to_dims(std::span<const std::int64_t> extents);
/// "[1,3,224,224]".
std::string shape_text(std::span<const std::int64_t> extents);

/// A type as a network holds it: one of 8 bits or fewer that has no Element is uint8 codes and a name.
struct NativeType {
  Element element = Element::Float32;
  std::string narrow;

  /// As a Cast takes it.
  std::string name() const { return narrow.empty() ? std::string(to_string(element)) : narrow; }
  bool operator==(const NativeType&) const = default;
};

NativeType to_native(TrtType type);
/// For a type that TensorRT lacks, the one that stands for it.
TrtType from_native(const NativeType& type);
bool is_packed(TrtType type);

/// Refers to the weights' memory, unless they are packed.
Tensor to_tensor(const Weights& weights, const Extents& shape);

/// Nothing for a format of the DLA.
std::optional<Layout> to_layout(TensorFormat format);
TensorFormat to_format(const Layout& layout);

IHostMemory* to_host_memory(std::vector<std::byte> bytes);
std::span<const std::byte> to_bytes(const void* data, std::size_t size);

/// The entry of a list that is in the order of an enumeration.
template <class Enum>
std::string pick(Enum value, std::initializer_list<const char*> names) {
  if (static_cast<std::size_t>(value) >= names.size())
    reject("the enumerator {} is not valid here", static_cast<int>(value));
  return names.begin()[static_cast<std::size_t>(value)];
}

inline std::string role_name(WeightsRole role) {
  return pick(role, {"KERNEL", "BIAS", "SHIFT", "SCALE", "CONSTANT", "ANY"});
}

/// `items[index]`, or an error that calls them `what`.
template <class Items>
auto& item_at(Items& items, std::int64_t index, std::string_view what) {
  if (index < 0 || index >= std::ssize(items))
    reject("there is no {} {}; there are {}", what, index, items.size());
  return items[index];
}

}  // namespace kiln::trt
