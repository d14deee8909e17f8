#include "cuda/tensor_core/code_packing.h"

#include <algorithm>

#include "cuda/families/geometry.h"
#include "support/arithmetic.h"

namespace kiln::cuda {
namespace {

constexpr std::int64_t kBandColumns = 16;

/// The elements between one column and the next.
std::int64_t pitch_of(const fuse::View& view) { return view.shape.back().constant(); }

/// Moves pairs of codes that are neighbours along the depth.
template <std::int64_t kPairBytes>
Tensor arranged_codes(const Tensor& codes, std::int64_t pitch, const WgmmaShape& shape) {
  constexpr std::int64_t kPairsPerStep = 32;
  constexpr std::int64_t kPairsPerVector = kVectorBytes / kPairBytes;
  Tensor packed = Tensor::zeros(
      DataType::UInt8, {(shape.steps() * shape.packed_columns()) + kWidestTile, shape.weight_row_bytes()});
  const std::span<const std::uint8_t> from = codes.values<std::uint8_t>();
  const std::span<std::uint8_t> to = packed.mutable_values<std::uint8_t>();
  // The depth is padded with its last weights. Others might overflow, and zero times infinity is not zero.
  const std::int64_t last_pair = (shape.channels / 2) - 1;
  for (std::int64_t column = 0; column < shape.columns; ++column) {
    const std::int64_t band = column / kBandColumns;
    const std::int64_t quad = column % kBandColumns / 2;
    for (std::int64_t step = 0; step < shape.steps(); ++step) {
      const std::int64_t first = ((step * shape.packed_columns()) + (band * kBandColumns)) * kPairsPerStep;
      for (std::int64_t pair = 0; pair < kPairsPerStep; ++pair) {
        const std::int64_t lane = (quad * 4) + (pair % 4);
        const std::int64_t own = (pair / 4 * 2) + (column % 2);
        const std::int64_t vector = (own / kPairsPerVector * kWarpThreads) + lane;
        const std::int64_t source = std::min((step * kPairsPerStep) + pair, last_pair);
        const std::int64_t place = first + (vector * kPairsPerVector) + (own % kPairsPerVector);
        std::copy_n(&from[(column * pitch) + (source * kPairBytes)], kPairBytes, &to[place * kPairBytes]);
      }
    }
  }
  return packed;
}

Tensor arranged_blocks(const Tensor& values, std::int64_t pitch, const WgmmaShape& shape,
                       const WgmmaShape::Codes& codes, std::int64_t last_block) {
  const std::int64_t groups = ceil_div(shape.steps(), codes.steps_per_block);
  const std::int64_t width = codes.blocks_per_step;
  Tensor packed = Tensor::zeros(DataType::Float32, {(groups * shape.packed_columns()) + kWidestTile, width});
  const std::span<const float> from = values.values<float>();
  const std::span<float> to = packed.mutable_values<float>();
  for (std::int64_t column = 0; column < shape.columns; ++column) {
    for (std::int64_t block = 0; block < groups * width; ++block) {
      to[(((block / width * shape.packed_columns()) + column) * width) + (block % width)] =
          from[(column * pitch) + std::min(block, last_block)];
    }
  }
  return packed;
}

}  // namespace

std::vector<Packing> code_packings(const fuse::Problem& problem, const WgmmaShape& shape) {
  const ir::PackedMatMul& op = *problem.anchor_as<ir::PackedMatMul>();
  const auto arrange = op.bits == 4 ? arranged_codes<1> : arranged_codes<2>;
  std::vector<Packing> packings = {
      {problem.inputs[1].operand, [=, pitch = pitch_of(problem.inputs[1])](const Tensor& codes) {
         return arrange(codes, pitch, shape);
       }}};
  for (const fuse::View& view : std::span(problem.inputs).subspan(2)) {
    packings.push_back({view.operand, [shape, pitch = pitch_of(view),
                                       last_block = (shape.channels - 1) / op.block](const Tensor& values) {
                          return arranged_blocks(values, pitch, shape, shape.codes.value(), last_block);
                        }});
  }
  return packings;
}

}  // namespace kiln::cuda
