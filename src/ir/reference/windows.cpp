#include <algorithm>
#include <utility>

#include "ir/reference/kernels.h"
#include "ir/reference/strided.h"
#include "ir/reference/wide.h"
#include "support/arithmetic.h"

namespace kiln::ir::reference {
namespace {

Extents spatial(const Extents& shape) { return {shape.begin() + 1, shape.end() - 1}; }

// Row-major positions in the window and in one input image.
struct Tap {
  std::int64_t weight = 0;
  std::int64_t pixel = 0;
};

// Finds the taps of an output position that lie inside the input.
class TapFinder {
 public:
  TapFinder(const Window& window, const Extents& input, bool is_transposed)
      : window_(window), input_(spatial(input)), is_transposed_(is_transposed) {}

  const std::vector<Tap>& at(const Extents& output) {
    taps_.assign(1, Tap{});
    for (int axis = 0; axis < window_.rank(); ++axis) {
      find_along(axis, output[axis]);
      outer_.swap(taps_);
      taps_.clear();
      for (const Tap& outer : outer_) {
        for (const Tap& tap : along_) {
          taps_.push_back(
              {outer.weight * window_.size[axis] + tap.weight, outer.pixel * input_[axis] + tap.pixel});
        }
      }
    }
    return taps_;
  }

  /// How many taps come before the input's size plus `pad_after`.
  double padded_count(const Extents& output, const Shape& pad_after) const {
    double count = 1;
    for (int axis = 0; axis < window_.rank(); ++axis) {
      count *=
          static_cast<double>(taps_before(axis, output[axis], input_[axis] + pad_after[axis].constant()));
    }
    return count;
  }

 private:
  std::int64_t origin(int axis, std::int64_t output) const {
    return output * window_.stride[axis] - window_.pad_before[axis].constant();
  }

  std::int64_t taps_before(int axis, std::int64_t output, std::int64_t limit) const {
    const std::int64_t room = std::max<std::int64_t>(limit - origin(axis, output), 0);
    return std::min(window_.size[axis], ceil_div(room, window_.dilation[axis]));
  }

  void find_along(int axis, std::int64_t output) {
    const std::int64_t stride = window_.stride[axis];
    const std::int64_t dilation = window_.dilation[axis];
    along_.clear();
    if (is_transposed_) {
      for (std::int64_t tap = 0; tap < window_.size[axis]; ++tap) {
        const std::int64_t spread = output + window_.pad_before[axis].constant() - tap * dilation;
        if (spread >= 0 && spread % stride == 0 && spread / stride < input_[axis]) {
          along_.push_back({tap, spread / stride});
        }
      }
      return;
    }
    const std::int64_t end = taps_before(axis, output, input_[axis]);
    for (std::int64_t tap = taps_before(axis, output, 0); tap < end; ++tap) {
      along_.push_back({tap, origin(axis, output) + tap * dilation});
    }
  }

  const Window& window_;
  Extents input_;
  bool is_transposed_;
  std::vector<Tap> taps_;
  std::vector<Tap> outer_;
  std::vector<Tap> along_;
};

template <class T>
void pool(const Pool& op, DataType type, const Tensor& x, Tensor& result) {
  const std::int64_t channels = x.shape().back();
  const std::int64_t image_size = x.size() / x.shape().front();
  const T identity = op.kind == Pooling::Max ? extreme_identity<T>(type, true) : T{0};
  TapFinder finder(op.window, x.shape(), false);
  T* out = result.mutable_values<T>().data();
  for (std::int64_t image = 0; image < x.shape().front(); ++image) {
    const T* in = x.values<T>().data() + image * image_size;
    for (Walk walk(spatial(result.shape()), {}); !walk.done(); walk.next(), out += channels) {
      const std::vector<Tap>& taps = finder.at(walk.point());
      std::fill_n(out, channels, identity);
      for (const Tap& tap : taps) {
        std::transform(out, out + channels, in + tap.pixel * channels, out, [&](T total, T value) {
          return op.kind == Pooling::Max ? apply<ScalarFn::Max>(total, value)
                                         : apply<ScalarFn::Add>(total, value);
        });
      }
      if (op.kind != Pooling::Average && op.kind != Pooling::PaddedAverage) continue;
      const T count = op.kind == Pooling::Average
                          ? static_cast<T>(taps.size())
                          : static_cast<T>(finder.padded_count(walk.point(), op.pad_after));
      std::transform(out, out + channels, out, [&](T total) { return apply<ScalarFn::Div>(total, count); });
    }
  }
}

template <class T>
void convolve(TapFinder& finder, std::int64_t groups, const Tensor& x, const Tensor& weights,
              Tensor& result) {
  const std::int64_t channels = x.shape().back();
  const std::int64_t image_size = x.size() / x.shape().front();
  const std::int64_t filters = weights.shape().front();
  const std::int64_t filter_size = weights.size() / filters;
  const std::int64_t depth = weights.shape().back();
  const T* all_weights = weights.values<T>().data();
  for (std::int64_t first = 0; first < filters; first += kColumnBlock) {
    T* out = result.mutable_values<T>().data();
    for (std::int64_t image = 0; image < x.shape().front(); ++image) {
      const T* in = x.values<T>().data() + image * image_size;
      for (Walk walk(spatial(result.shape()), {}); !walk.done(); walk.next(), out += filters) {
        const std::vector<Tap>& taps = finder.at(walk.point());
        for (std::int64_t filter = first; filter < std::min(first + kColumnBlock, filters); ++filter) {
          const T* group = in + filter / (filters / groups) * depth;
          const T* kernel = all_weights + filter * filter_size;
          T sum = 0;
          for (const Tap& tap : taps) {
            sum = apply<ScalarFn::Add>(sum,
                                       dot(group + tap.pixel * channels, kernel + tap.weight * depth, depth));
          }
          out[filter] = sum;
        }
      }
    }
  }
}

Tensor convolution(TapFinder finder, std::int64_t groups, Operands operands, const Extents& shape) {
  const DataType type = operands[0].type();
  const DataType wide = wide_type(type);
  Tensor result(wide, shape);
  dispatch_wide(type, [&]<class T>() {
    convolve<T>(finder, groups, operands[0].converted(wide), operands[1].converted(wide), result);
  });
  return result.converted(product_type(type));
}

}  // namespace

Tensor run(const Pool& op, Operands operands, const Extents& shape) {
  const DataType type = operands[0].type();
  Tensor result(wide_type(type), shape);
  dispatch_wide(type, [&]<class T>() { pool<T>(op, type, operands[0].converted(result.type()), result); });
  return result.converted(type);
}

Tensor run(const Conv& op, Operands operands, const Extents& shape) {
  return convolution(TapFinder(op.window, operands[0].shape(), false), op.groups, operands, shape);
}

Tensor run(const ConvTranspose& op, Operands operands, const Extents& shape) {
  return convolution(TapFinder(op.window, operands[0].shape(), true), op.groups, operands, shape);
}

}  // namespace kiln::ir::reference
