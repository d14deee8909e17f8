#include <cmath>

#include "layers/table.h"

namespace kiln::trt {
namespace {

/// [images, classes, boxes], with minus infinity for all but the best `limit` of each image.
Name competing_scores(Writer& w, std::int64_t limit) {
  const Name scores = w.transpose(w.in_as(1, Element::Float32), {0, 2, 1});
  const Extents shape = w.facts(1).shape;
  if (shape.size() == 3 && shape[1] >= 0 && shape[2] >= 0 && shape[1] * shape[2] <= limit) return scores;
  const Name flat = w.op("Flatten", {scores});
  const Name count = w.op("Min", {w.sizes(flat, 1, 2), w.list({limit})});
  const Name least = w.op("ReduceMin", {w.add({"TopK", {flat, count}}, 2)[0], w.list({1})});
  const Name is_out = w.op("Less", {scores, w.unsqueeze(least, {2})});
  return w.op("Where", {is_out, w.scalar(Element::Float32, -HUGE_VAL), scores});
}

/// Rows of image, class and box.
Name surviving_rows(const INMSLayer& layer, Writer& w, const Name& scores) {
  const auto suppress = [&](const Name& boxes, const Name& their_scores) {
    const auto threshold = [&](int input) {
      return w.has(input) ? w.in(input) : w.scalar(Element::Float32, 0);
    };
    return w.op("NonMaxSuppression", {boxes, their_scores, w.in(2), threshold(3), threshold(4)},
                {{"center_point_box", layer.getBoundingBoxFormat() == BoundingBoxFormat::kCENTER_SIZES}});
  };
  if (w.rank(0) != 4) return suppress(w.in(0), scores);
  // Where each class has its own boxes, it counts as an image.
  const Name by_class =
      w.op("Expand", {w.transpose(w.in(0), {0, 2, 1, 3}), w.join({w.op("Shape", {scores}), w.list({4})})});
  const Name flat_scores = w.unsqueeze(w.op("Flatten", {scores}, {{"axis", 2}}), {1});
  const Name rows =
      suppress(w.reshape(by_class, w.join({w.sizes(flat_scores, 0, 1), w.sizes(scores, 2, 3), w.list({4})})),
               flat_scores);
  const auto column = [&](int index) { return w.op("Gather", {rows, w.list({index})}, {{"axis", 1}}); };
  const Name classes = w.size(scores, 1);
  return w.op("Concat", {w.op("Div", {column(0), classes}), w.op("Mod", {column(0), classes}), column(2)},
              {{"axis", 1}});
}

}  // namespace

NameList write_nms(const INMSLayer& layer, Writer& w) {
  const Name scores = competing_scores(w, layer.getTopKBoxLimit());
  Name rows = surviving_rows(layer, w, scores);
  const Name count = w.sizes(rows, 0, 1);
  // Two stable sorts order them by image, and then by falling score.
  const auto sort_by = [&](const Name& keys, bool is_falling) {
    rows = w.op("Gather", {rows, w.add({"TopK", {keys, count}, {}, {{"largest", is_falling}}}, 2)[1]});
  };
  sort_by(w.op("GatherND", {scores, rows}), true);
  sort_by(w.op("Gather", {rows, w.integer(0)}, {{"axis", 1}}), false);
  return {w.cast(rows, to_native(layer.getIndicesType())), w.cast(w.as_scalar(count), {Element::Int32})};
}

}  // namespace kiln::trt
