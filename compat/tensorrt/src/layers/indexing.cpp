#include <algorithm>

#include "layers/table.h"

namespace kiln::trt {
namespace {

/// The first axes of the data and of the indices go together, and either may have size 1.
Name gather_within_rows(Writer& w, int axis) {
  const int rank = w.rank();
  const int index_rank = w.rank(1);
  if (axis == 0 || index_rank == 0) reject("its first axis cannot be both element-wise and gathered");
  if (w.facts(1).shape.front() == 1)
    return w.op("Gather", {w.in(0), w.squeeze(w.in(1), {0})}, {{"axis", axis}});
  const auto with_rows_of = [&](const Name& x, int own_rank, const Name& other) {
    return w.op("Expand", {x, w.join({w.sizes(other, 0, 1), w.list(Extents(own_rank - 1, 1))})});
  };
  const Name data = w.move_axis(with_rows_of(w.in(0), rank, w.in(1)), rank, axis, 1);
  const Name indices = with_rows_of(w.in_as(1, Element::Int64), index_rank, w.in(0));
  const Name y = w.op("GatherND", {data, w.unsqueeze(indices, {-1})}, {{"batch_dims", 1}});
  // [rows, indices..., before..., after...] -> [rows, before..., indices..., after...]
  Extents order = Writer::counting(0, rank + index_rank - 2);
  std::rotate(order.begin() + 1, order.begin() + index_rank, order.begin() + index_rank + axis - 1);
  return w.transpose(y, order);
}

Name gather(const IGatherLayer& layer, Writer& w) {
  const int shared = w.batch() + layer.getNbElementWiseDims();
  if (layer.getMode() == GatherMode::kND)
    return w.op("GatherND", {w.batched(0, w.in(0)), w.batched(1, w.in_as(1, Element::Int64))},
                {{"batch_dims", shared}});
  const int axis = w.axis(layer.getGatherAxis(), w.rank());
  if (layer.getMode() == GatherMode::kELEMENT)
    return w.op("GatherElements", {w.batched(0, w.in(0)), w.batched(1, w.in(1))}, {{"axis", axis}});
  if (shared != 0 && shared != 1) reject("it can have one element-wise axis, not {}", shared);
  return shared == 1 ? gather_within_rows(w, axis) : w.op("Gather", {w.in(0), w.in(1)}, {{"axis", axis}});
}

Name scatter(const IScatterLayer& layer, Writer& w) {
  const NameList operands = {w.in(0), w.in_as(1, Element::Int64), w.in_as(2, w.type())};
  if (layer.getMode() == ScatterMode::kND) return w.op("ScatterND", operands);
  return w.op("ScatterElements", operands, {{"axis", layer.getAxis()}});
}

Name cache_update(const IKVCacheUpdateLayer& layer, Writer& w) {
  return w.op("TensorScatter", {w.in(0), w.in_as(1, w.type()), w.in_as(2, Element::Int64)},
              {{"axis", 2}, {"mode", pick(layer.getCacheMode(), {"linear"})}});
}

Name one_hot(const IOneHotLayer& layer, Writer& w) {
  return w.op("OneHot", {w.in(0), w.in(2), w.in(1)}, {{"axis", layer.getAxis()}});
}

Name reverse_sequence(const IReverseSequenceLayer& layer, Writer& w) {
  const int rank = w.rank();
  const int batch = checked_axis(layer.getBatchAxis(), rank);
  const int sequence = checked_axis(layer.getSequenceAxis(), rank);
  if (batch == sequence) reject("its batch axis and its sequence axis are both {}", batch);
  const int then_at = sequence < batch ? sequence + 1 : sequence;
  const Name x = w.move_axis(w.move_axis(w.in(0), rank, batch, 0), rank, then_at, 1);
  const Name y =
      w.op("ReverseSequence", {x, w.in_as(1, Element::Int64)}, {{"batch_axis", 0}, {"time_axis", 1}});
  return w.move_axis(w.move_axis(y, rank, 1, then_at), rank, 0, batch);
}

Name non_zero(const INonZeroLayer& layer, Writer& w) {
  return w.cast(w.op("NonZero", {w.in(0)}), to_native(layer.getIndicesType()));
}

}  // namespace

std::span<const LayerKind> indexing_layers() {
  using enum LayerType;
  static constexpr LayerKind kKinds[] = {
      {kGATHER, "Gather", Writes<gather>::layer, 2},
      {kKVCACHE_UPDATE, "KVCacheUpdate", Writes<cache_update>::layer, 3, Batch::OnlyExplicit},
      {kNMS, "NMS", Writes<write_nms>::layer, 5, Batch::OnlyExplicit},
      {kNON_ZERO, "NonZero", Writes<non_zero>::layer, 1, Batch::OnlyExplicit},
      {kONE_HOT, "OneHot", Writes<one_hot>::layer, 3, Batch::OnlyExplicit},
      {kREVERSE_SEQUENCE, "ReverseSequence", Writes<reverse_sequence>::layer, 2, Batch::OnlyExplicit},
      {kSCATTER, "Scatter", Writes<scatter>::layer, 3, Batch::OnlyExplicit},
  };
  return kKinds;
}

}  // namespace kiln::trt
