#pragma once

// A layer's tensors as TensorRT's inspector describes them. kilnexec writes the same, so this needs no
// library but the public one and JSON's.

#include <nlohmann/json.hpp>
#include <span>
#include <string>
#include <string_view>

#include "kiln/engine.h"

namespace kiln::trt {

inline std::string_view inspector_name_of(kiln::DataType type) {
  switch (type) {
    case kiln::DataType::Float32: return "Float";
    case kiln::DataType::Float16: return "Half";
    case kiln::DataType::BFloat16: return "BFloat16";
    case kiln::DataType::Float8: return "FP8";
    case kiln::DataType::Int8: return "Int8";
    case kiln::DataType::UInt8: return "UInt8";
    case kiln::DataType::Int32: return "Int32";
    case kiln::DataType::Int64: return "Int64";
    case kiln::DataType::Bool: return "Bool";
    default: return to_string(type);
  }
}

/// The tensors are named by `name_stem` and their positions.
inline nlohmann::ordered_json describe_tensors(std::span<const LayerTensor> tensors,
                                               const std::string& name_stem) {
  nlohmann::ordered_json list = nlohmann::ordered_json::array();
  for (const LayerTensor& tensor : tensors) {
    list.push_back({{"Name", name_stem + ' ' + std::to_string(list.size())},
                    {"Dimensions", tensor.shape},
                    {"Format/Datatype", inspector_name_of(tensor.type)}});
  }
  return list;
}

}  // namespace kiln::trt
