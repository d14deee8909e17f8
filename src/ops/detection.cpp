// The end of a detector, as exporters write it for TensorRT.

#include <cmath>

#include "ops/table.h"

namespace kiln::ops {
namespace {

struct Halves {
  Expr first;
  Expr second;
};

Halves halves_of(Expr boxes) {
  const int last = boxes.rank() - 1;
  return {slice(boxes, last, 0, 2), slice(boxes, last, 2, 2)};
}

Halves ordered_corners(Expr boxes) {
  const auto [a, b] = halves_of(boxes);
  return {minimum(a, b), maximum(a, b)};
}

// [B, N, 1 or C, 4], as two corners.
Expr decoded_corners(const Call& call) {
  Expr boxes = cast(call.input(0), DataType::Float32);
  if (boxes.rank() == 3) boxes = unsqueeze(boxes, 2);
  call.emitter().require_equal(require_rank(boxes, 4, "the box tensor").dim(3), 4, "a box has four numbers");
  Expr anchors = call.optional_input(2);
  if (anchors) anchors = unsqueeze(cast(require_rank(anchors, 3, "the anchor tensor"), DataType::Float32), 2);

  if (call.integer("box_coding", 0) == 0) {
    if (!anchors) return boxes;
    const auto [low, high] = ordered_corners(boxes);
    const auto [anchor_low, anchor_high] = ordered_corners(anchors);
    return concat({low + anchor_low, high + anchor_high}, 3);
  }
  auto [centre, size] = halves_of(boxes);
  if (anchors) {
    const auto [anchor_centre, anchor_size] = halves_of(anchors);
    centre = centre * anchor_size + anchor_centre;
    size = anchor_size * map(Fn::Exp, size);
  }
  return concat({centre - size * 0.5, centre + size * 0.5}, 3);
}

// Suppress compares strictly, and this operator's thresholds are inclusive.
Expr just_below(Emitter& emitter, double threshold) {
  return emitter.scalar(DataType::Float32, std::nextafter(static_cast<float>(threshold), -INFINITY));
}

// [B, candidates]: the survivors as `box * C + class`, or -1.
Expr survivors(const Call& call, Expr boxes, Expr scores, std::int64_t most) {
  Emitter& emitter = call.emitter();
  const Dim& images = scores.dim(0);
  const Dim& count = scores.dim(1);
  const Dim& classes = scores.dim(2);
  const auto suppress = [&](Expr rivals, Expr their_scores) {
    const Expr kept = emitter.add(ir::Suppress{}, {rivals, their_scores, emitter.from_dim(most),
                                                   just_below(emitter, call.number("iou_threshold", 0.5)),
                                                   just_below(emitter, call.number("score_threshold", 0.5))});
    return slice(kept, 2, 0, min(kept.dim(2), most));
  };
  if (call.flag("class_agnostic")) {
    const Expr all = reshape(broadcast_to(boxes, {images, count, classes, 4}), {images, count * classes, 4});
    return squeeze(suppress(all, reshape(scores, {images, 1, count * classes})), 1);
  }
  const Expr by_class = transpose(scores, {0, 2, 1});
  Expr kept;
  if (boxes.dim(2) == 1) {
    kept = suppress(squeeze(boxes, 2), by_class);
  } else {
    const Expr own = transpose(broadcast_to(boxes, {images, count, classes, 4}), {0, 2, 1, 3});
    kept =
        suppress(reshape(own, {images * classes, count, 4}), reshape(by_class, {images * classes, 1, count}));
    kept = reshape(kept, {images, classes, kept.dim(2)});
  }
  const Expr numbered = select(less(kept, 0), -1, kept * classes + emitter.iota(classes, 1, 3));
  return reshape(numbered, {images, classes * kept.dim(2)});
}

Items efficient_nms(const Call& call) {
  Emitter& emitter = call.emitter();
  const std::int64_t most = call.integer("max_output_boxes", 100);
  if (most <= 0) invalid("max_output_boxes must be positive, not {}", most);
  Expr scores = cast(require_rank(call.input(1), 3, "the score tensor"), DataType::Float32);
  const Dim images = scores.dim(0);
  const Dim classes = scores.dim(2);
  if (call.flag("score_activation")) scores = map(Fn::Sigmoid, scores);
  if (const std::int64_t background = call.integer("background_class", -1); background >= 0)
    scores = select(equal(emitter.iota(classes, 2, 3), background), -kInfinity, scores);
  Expr boxes = decoded_corners(call);
  boxes = require_shape(boxes, {images, scores.dim(1), boxes.dim(2), 4}, "the boxes must match the scores");

  Expr candidates = survivors(call, boxes, scores, most);
  candidates = pad_axis(candidates, 1, 0, max(most - candidates.dim(1), 0), -1);
  const Expr flat_scores = reshape(scores, {images, scores.dim(1) * classes});
  const Expr ranked = select(less(candidates, 0), -kInfinity, take_along(flat_scores, candidates, 1));
  const Exprs best = emitter.add_node(ir::Sort{most, true}, {ranked});
  const Expr chosen = take_along(candidates, best[1], 1);
  const Expr is_found = less_equal(0, chosen);

  const Expr kind = select(is_found, chosen % classes, 0);
  const Expr box = unsqueeze(select(is_found, chosen / classes, 0), 2);
  const Expr corners = gather(boxes, {0, ir::kIndexed, ir::kIndexed, 2},
                              {box, unsqueeze(minimum(kind, boxes.dim(2) - 1), 2)}, {images, most, 4});
  const DataType type = call.input(0).type();
  return {reduce(Reduction::Sum, cast(is_found, DataType::Int32), {1}),
          cast(select(unsqueeze(is_found, 2), corners, 0), type), cast(select(is_found, best[0], 0), type),
          cast(kind, DataType::Int32)};
}

}  // namespace

Operators detection_operators() {
  static constexpr Operator kOperators[] = {
      {"EfficientNMS_TRT", efficient_nms, 3,
       "background_class box_coding class_agnostic iou_threshold max_output_boxes plugin_namespace "
       "plugin_version score_activation score_threshold"},
  };
  return kOperators;
}

}  // namespace kiln::ops
