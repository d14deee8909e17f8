#pragma once

#include "layers/writer.h"

namespace kiln::trt {

enum class Batch : std::uint8_t { Any, OnlyExplicit };

/// One row for each LayerType.
struct LayerKind {
  LayerType type;
  std::string_view title;
  /// Null for the boundary of a loop or a conditional, and for an assertion.
  NameList (*write)(const ILayer&, Writer&) = nullptr;
  /// With those that setInput may add.
  int most_inputs = 1;
  Batch batch = Batch::Any;
};

const LayerKind& kind_of(LayerType type);

/// Adapts a function of one class of layer to a row.
template <auto kWrite>
struct Writes;

template <class Class, class Result, Result (*kWrite)(const Class&, Writer&)>
struct Writes<kWrite> {
  static NameList layer(const ILayer& any, Writer& writer) {
    return {kWrite(static_cast<const Class&>(any), writer)};
  }
};

// The rows of each source file.
std::span<const LayerKind> elementwise_layers();
std::span<const LayerKind> foreign_layers();
std::span<const LayerKind> indexing_layers();
std::span<const LayerKind> product_layers();
std::span<const LayerKind> quantization_layers();
std::span<const LayerKind> reduction_layers();
std::span<const LayerKind> shape_layers();
std::span<const LayerKind> window_layers();

Name write_slice(const ISliceLayer& layer, Writer& w);
NameList write_nms(const INMSLayer& layer, Writer& w);

}  // namespace kiln::trt
