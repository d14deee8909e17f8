#include "kiln/data_type.h"

#include <array>

namespace kiln {
namespace {

struct Traits {
  std::string_view name;
  std::size_t size;
};

constexpr std::array<Traits, 14> kTraits = {{
    {"float32", 4},
    {"float16", 2},
    {"bfloat16", 2},
    {"float64", 8},
    {"float8_e4m3fn", 1},
    {"int8", 1},
    {"int16", 2},
    {"int32", 4},
    {"int64", 8},
    {"uint8", 1},
    {"uint16", 2},
    {"uint32", 4},
    {"uint64", 8},
    {"bool", 1},
}};

}  // namespace

std::size_t size_of(DataType type) { return kTraits[static_cast<std::size_t>(type)].size; }

std::string_view to_string(DataType type) { return kTraits[static_cast<std::size_t>(type)].name; }

std::optional<DataType> parse_data_type(std::string_view name) {
  for (std::size_t index = 0; index < kTraits.size(); ++index) {
    if (kTraits[index].name == name) return static_cast<DataType>(index);
  }
  return std::nullopt;
}

}  // namespace kiln
