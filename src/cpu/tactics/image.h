#pragma once

#include "cpu/plan.h"

namespace kiln::cpu {

/// The x of a windowed anchor as pixels, which are evenly spaced and have dense channels.
struct Image {
  fuse::View view;
  Index pixel_stride = 0;

  Index channels() const { return view.shape.back().constant(); }
};

/// The plan's x: where it lies if that has the form of an Image, else a copy.
Image image_of(Plan& plan, DataType type = DataType::Float32);

/// A dense float32 copy of the plan's x whose last spatial axis starts with `before` zeros, and is cut or
/// filled with zeros to `width`.
Image padded_image_of(Plan& plan, Index before, Index width);

}  // namespace kiln::cpu
