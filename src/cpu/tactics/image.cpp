#include "cpu/tactics/image.h"

#include "cpu/programs.h"
#include "cpu/sliding_window.h"
#include "cpu/tactics/map.h"

namespace kiln::cpu {
namespace {

fuse::View columns_of(fuse::View image, Range columns) {
  image.offset += columns.begin * image.strides.end()[-2];
  image.shape.end()[-2] = columns.size();
  return image;
}

void add_zeros(Plan& plan, const fuse::View& view) {
  fuse::ScalarProgram program{.space = view.shape};
  program.stores.push_back({append_literal(program, 0, DataType::Float32), view});
  add_map(plan, program);
}

}  // namespace

Image image_of(Plan& plan, DataType type) {
  const fuse::View& x = plan.problem().inputs.front();
  const std::optional<Index> pixel_stride = pixel_stride_of(x);
  if (pixel_stride && plan.problem().type_of(x) == type) return {x, *pixel_stride};
  return {densified(plan, x, type), x.shape.back().constant()};
}

Image padded_image_of(Plan& plan, Index before, Index width) {
  const fuse::View& x = plan.problem().inputs.front();
  Shape shape = x.shape;
  const Index input_width = std::exchange(shape.end()[-2], width).constant();
  const fuse::View padded = plan.add_temporary(DataType::Float32, shape);
  const Range filled = {std::clamp<Index>(before, 0, width),
                        std::clamp<Index>(before + input_width, 0, width)};
  add_zeros(plan, columns_of(padded, {0, filled.begin}));
  add_zeros(plan, columns_of(padded, {filled.end, width}));
  add_copy(plan, columns_of(x, {filled.begin - before, filled.end - before}), columns_of(padded, filled));
  return {padded, x.shape.back().constant()};
}

}  // namespace kiln::cpu
