// Element i of a slice is element `start + i * stride` of its input, and the mode says what lies outside.

#include <algorithm>

#include "layers/table.h"

namespace kiln::trt {
namespace {

/// The starts, sizes or strides.
struct SliceList {
  Name name;
  std::optional<Extents> known;
};

class SliceWriter {
 public:
  SliceWriter(const ISliceLayer& layer, Writer& writer)
      : mode_(layer.getMode()),
        w_(writer),
        whole_(writer.facts(0).shape),
        axes_(read_axes(layer)),
        start_(read_list(1, layer.getStart())),
        size_(read_list(2, layer.getSize())),
        stride_(read_list(3, layer.getStride())) {}

  Name write() {
    const bool is_inside = is_surely_inside();
    const bool has_steps = stride_.known && std::ranges::count(*stride_.known, 0) == 0;
    if (has_steps && (is_inside || mode_ == SampleMode::kSTRICT_BOUNDS)) return as_view(is_inside);
    Name x = w_.in(0);
    for (int i = 0; i < std::ssize(axes_); ++i) x = sampled(x, i);
    return x;
  }

 private:
  int rank() const { return static_cast<int>(whole_.size()); }

  Extents read_axes(const ISliceLayer& layer) const {
    const std::optional<Extents> given = w_.has(5) ? w_.known(5) : to_extents(layer.getAxes());
    if (!given) refuse("its axes must be constants");
    if (given->empty()) return Writer::counting(w_.batch(), rank());
    Extents axes;
    for (const std::int64_t axis : *given) axes.push_back(w_.axis(axis, rank()));
    return axes;
  }

  SliceList read_list(int input, const Dims& setting) const {
    const std::optional<Extents> known = w_.has(input) ? w_.known(input) : to_extents(setting);
    const std::int64_t count = known ? std::ssize(*known) : element_count(w_.facts(input).shape);
    if (count != std::ssize(axes_))
      reject("it has {} starts, sizes or strides for {} axes", count, axes_.size());
    return {known ? w_.list(*known) : w_.as_list(w_.in_as(input, Element::Int64)), known};
  }

  /// In the strict mode, what is surely outside is an error.
  bool is_surely_inside() const {
    if (!start_.known || !size_.known || !stride_.known) return false;
    bool is_inside = true;
    for (std::size_t i = 0; i < axes_.size(); ++i) {
      const std::int64_t first = (*start_.known)[i];
      const std::int64_t count = (*size_.known)[i];
      if (count < 0) reject("its size {} is negative", count);
      std::int64_t last = 0;
      const bool overflows = __builtin_mul_overflow(count - 1, (*stride_.known)[i], &last) ||
                             __builtin_add_overflow(last, first, &last);
      const std::int64_t room = whole_[axes_[i]];
      const bool is_outside = count > 0 && (overflows || std::min(first, last) < 0 ||
                                            (room >= 0 && std::max(first, last) >= room));
      if (is_outside && mode_ == SampleMode::kSTRICT_BOUNDS)
        reject("it reads outside axis {} of the shape {}", axes_[i], shape_text(whole_));
      is_inside = is_inside && !is_outside && room >= 0;
    }
    return is_inside;
  }

  Name as_view(bool is_inside) {
    const Name x = w_.in(0);
    const Name shape = w_.op("Shape", {x});
    // Going backwards, an end is counted from the back, so that it can lie before the first element.
    Extents is_backwards;
    for (const std::int64_t step : *stride_.known) is_backwards.push_back(step < 0 ? 1 : 0);
    const Name shift = w_.op("Mul", {w_.op("Gather", {shape, w_.list(axes_)}), w_.list(is_backwards)});
    const Name end =
        w_.op("Sub", {w_.op("Add", {start_.name, w_.op("Mul", {size_.name, stride_.name})}), shift});
    const Name part = w_.op("Slice", {x, start_.name, end, w_.list(axes_), stride_.name});
    if (is_inside) return part;
    // ONNX would shorten a slice that runs outside, which this makes an error.
    Extents sources = Writer::counting(0, rank());
    for (std::size_t i = 0; i < axes_.size(); ++i) sources[axes_[i]] = rank() + static_cast<std::int64_t>(i);
    return w_.reshape(part, w_.op("Gather", {w_.join({shape, size_.name}), w_.list(sources)}));
  }

  Name sampled(const Name& x, int i) {
    const auto axis = static_cast<int>(axes_[i]);
    const auto is = [&](const SliceList& list, std::int64_t value) {
      return list.known && (*list.known)[i] == value;
    };
    if (is(start_, 0) && is(stride_, 1) && is(size_, whole_[axis])) return x;
    const Name steps = w_.op("Mul", {w_.range(w_.entry(size_.name, i)), w_.entry(stride_.name, i)});
    const Name wanted = w_.op("Add", {steps, w_.entry(start_.name, i)});
    const Name room = w_.size(x, axis);
    const Name last = w_.op("Sub", {room, w_.integer(1)});
    Name index;
    if (mode_ == SampleMode::kWRAP) {
      index = w_.op("Mod", {wanted, room});
    } else if (mode_ == SampleMode::kREFLECT) {
      const Name period = w_.op("Mul", {last, w_.integer(2)});
      const Name phase = w_.op("Mod", {wanted, w_.op("Max", {period, w_.integer(1)})});
      index = w_.op("Min", {phase, w_.op("Sub", {period, phase})});
    } else {
      index = w_.op("Clip", {wanted, w_.integer(0), last});
    }
    const Name y = w_.op("Gather", {x, index}, {{"axis", axis}});
    if (mode_ != SampleMode::kFILL) return y;
    const Name is_inside =
        w_.op("And", {w_.op("GreaterOrEqual", {wanted, w_.integer(0)}), w_.op("Less", {wanted, room})});
    const Name filler = w_.has(4) ? w_.as_scalar(w_.in_as(4, w_.type())) : w_.scalar(w_.type(), 0);
    return w_.op("Where", {w_.along(is_inside, axis, rank()), y, filler});
  }

  const SampleMode mode_;
  Writer& w_;
  const Extents whole_;
  const Extents axes_;
  const SliceList start_;
  const SliceList size_;
  const SliceList stride_;
};

}  // namespace

Name write_slice(const ISliceLayer& layer, Writer& w) { return SliceWriter(layer, w).write(); }

}  // namespace kiln::trt
