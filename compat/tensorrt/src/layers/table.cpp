#include "layers/table.h"

#include <array>

namespace kiln::trt {
namespace {

std::span<const LayerKind> boundary_layers() {
  using enum LayerType;
  static constexpr LayerKind kKinds[] = {
      {kASSERTION, "Assertion"},
      {kCONDITION, "Condition"},
      {kCONDITIONAL_INPUT, "ConditionalInput"},
      {kCONDITIONAL_OUTPUT, "ConditionalOutput", nullptr, 2},
      {kITERATOR, "Iterator"},
      {kLOOP_OUTPUT, "LoopOutput", nullptr, 2},
      {kRECURRENCE, "Recurrence", nullptr, 2},
      {kTRIP_LIMIT, "TripLimit"},
  };
  return kKinds;
}

}  // namespace

const LayerKind& kind_of(LayerType type) {
  static const auto kByType = [] {
    std::array<const LayerKind*, EnumMax<LayerType>()> rows{};
    for (const auto family :
         {boundary_layers, elementwise_layers, foreign_layers, indexing_layers, product_layers,
          quantization_layers, reduction_layers, shape_layers, window_layers}) {
      for (const LayerKind& row : family()) rows.at(static_cast<std::size_t>(row.type)) = &row;
    }
    return rows;
  }();
  return *required(item_at(kByType, static_cast<int>(type), "layer type"), "the kind of layer");
}

}  // namespace kiln::trt
