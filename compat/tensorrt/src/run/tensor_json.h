#pragma once

// A layer's tensors as TensorRT's inspector describes them. kilnexec writes the same, so this needs no
// library but JSON's.

#include <charconv>
#include <cstdint>
#include <nlohmann/json.hpp>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace kiln::trt {

inline std::string_view inspector_name_of(std::string_view type) {
  constexpr std::pair<std::string_view, std::string_view> kNames[] = {
      {"float32", "Float"}, {"float16", "Half"},      {"bfloat16", "BFloat16"},
      {"int8", "Int8"},     {"float8_e4m3fn", "FP8"}, {"uint8", "UInt8"},
      {"int32", "Int32"},   {"int64", "Int64"},       {"bool", "Bool"}};
  for (const auto& [ours, theirs] : kNames) {
    if (type == ours) return theirs;
  }
  return type;
}

/// Of a list such as "min(batch,8),64", in which a formula becomes -1. A name in quotes may hold anything.
inline std::vector<std::int64_t> dimensions_of(std::string_view list) {
  std::vector<std::int64_t> dimensions;
  int depth = 0;
  bool is_quoted = false;
  std::size_t start = 0;
  for (std::size_t end = 1; end <= list.size(); ++end) {
    const char letter = list[end - 1];
    if (letter == '\\' && end < list.size()) ++end;
    is_quoted = is_quoted != (letter == '"');
    if (!is_quoted) depth += (letter == '(') - (letter == ')');
    if (end < list.size() && (list[end] != ',' || depth > 0 || is_quoted)) continue;
    std::int64_t size = -1;
    const bool is_number =
        std::from_chars(list.data() + start, list.data() + end, size).ptr == list.data() + end;
    dimensions.push_back(is_number ? size : -1);
    start = end + 1;
  }
  return dimensions;
}

/// `types` are as in LayerInfo. The tensors are named by `name_stem` and their positions.
inline nlohmann::ordered_json describe_tensors(const std::vector<std::string>& types,
                                               const std::string& name_stem) {
  nlohmann::ordered_json tensors = nlohmann::ordered_json::array();
  for (const std::string_view type : types) {
    const std::size_t bracket = type.find('[');
    tensors.push_back({{"Name", name_stem + ' ' + std::to_string(tensors.size())},
                       {"Dimensions", dimensions_of(type.substr(bracket + 1, type.size() - bracket - 2))},
                       {"Format/Datatype", inspector_name_of(type.substr(0, bracket))}});
  }
  return tensors;
}

}  // namespace kiln::trt
