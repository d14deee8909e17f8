#include "cuda/tensor_core/wgmma_packing.h"

#include <algorithm>
#include <array>

#include "cuda/families/geometry.h"
#include "cuda/tensor_core/operands.h"

namespace kiln::cuda {
namespace {

/// Marks a tap that a phase lacks.
constexpr std::int64_t kNoTap = -1;

/// The tap of a transposed convolution that is tap `tap` of its phase's convolution, whose window runs
/// backwards.
std::int64_t transposed_tap(const ir::Window& transposed, const ir::Window& window, std::int64_t phase,
                            std::int64_t tap) {
  std::int64_t source = 0;
  std::int64_t pitch = 1;
  for (int axis = window.rank() - 1; axis >= 0; --axis) {
    const std::int64_t stride = transposed.stride[axis];
    const std::int64_t position =
        (phase % stride) + ((window.size[axis] - 1 - (tap % window.size[axis])) * stride);
    if (position >= transposed.size[axis]) return kNoTap;
    source += position * pitch;
    pitch *= transposed.size[axis];
    phase /= stride;
    tap /= window.size[axis];
  }
  return source;
}

constexpr std::int64_t kSparseDepth = 64;

/// Keeps two of each four, with their places as two bits each. Lane 4g + q of a warp gets the places of
/// depths 16q to 16q + 15, for its line g in the low half of its word and line g + 8 in the high.
void write_sparse_line(std::span<const std::uint16_t, kSparseDepth> dense, std::int64_t line,
                       std::span<std::uint16_t> slab) {
  constexpr std::int64_t kKept = kSparseDepth / 2;
  const std::span<std::uint16_t> places = slab.subspan(64 * kKept);
  for (std::int64_t four = 0; four < kSparseDepth / 4; ++four) {
    const auto is_zero = [&](int place) { return (dense[(4 * four) + place] & 0x7fff) == 0; };
    int first = 0;
    while (first < 2 && is_zero(first)) ++first;
    int second = first + 1;
    while (second < 3 && is_zero(second)) ++second;
    const std::int64_t chunk = (line * 4) + (four / 4);
    const std::int64_t kept = ((chunk ^ ((chunk >> 3) & 3)) * 8) + (four % 4 * 2);
    slab[kept] = dense[(4 * four) + first];
    slab[kept + 1] = dense[(4 * four) + second];
    const std::int64_t thread = (line / 16 * 32) + (line % 8 * 4) + (four / 4);
    places[(2 * thread) + (line / 8 % 2)] |=
        static_cast<std::uint16_t>((first | second << 2) << (four % 4 * 4));
  }
}

class Packer {
 public:
  Packer(const fuse::Problem& problem, const WgmmaShape& shape, int run) : shape_(shape), run_(run) {
    const Shape& strides = problem.inputs[1].strides;
    const bool is_matmul = shape.window.rank() == 0;
    column_stride_ = strides[is_matmul ? 1 : 0].constant();
    depth_stride_ = is_matmul ? strides[0].constant() : 1;
    if (const auto* conv = problem.anchor_as<ir::ConvTranspose>()) transposed_ = conv->window;
  }

  Tensor operator()(const Tensor& weights) const {
    const std::int64_t lines = (shape_.taps * shape_.steps_per_tap() * shape_.packed_columns()) + kWidestTile;
    Tensor packed = Tensor::zeros(shape_.type, {lines, shape_.weight_row_bytes() / shape_.element_bytes()});
    if (shape_.is_sparse) {
      compress(weights.values<std::uint16_t>(), packed.mutable_values<std::uint16_t>());
    } else if (shape_.element_bytes() == 1) {
      arrange(weights.values<std::uint8_t>(), packed.mutable_values<std::uint8_t>());
    } else if (shape_.type == DataType::Float32) {
      arrange(rounded_to_tf32(weights).values<std::uint32_t>(), packed.mutable_values<std::uint32_t>());
    } else {
      arrange(weights.values<std::uint16_t>(), packed.mutable_values<std::uint16_t>());
    }
    return packed;
  }

 private:
  template <class Word>
  void arrange(std::span<const Word> from, std::span<Word> to) const {
    const std::int64_t positions = shape_.packed_columns() / shape_.phases;
    for (std::int64_t run = 0; run < shape_.taps * shape_.steps_per_tap() * shape_.phases; ++run) {
      const std::int64_t step = run / shape_.phases;
      const std::int64_t channel = step % shape_.steps_per_tap() * shape_.step_depth();
      std::int64_t tap = step / shape_.steps_per_tap();
      if (transposed_) tap = transposed_tap(*transposed_, shape_.window, run % shape_.phases, tap);
      for (std::int64_t position = 0; tap != kNoTap && position < positions; ++position) {
        std::int64_t column = dealt_column(position, run_);
        if (column >= shape_.columns) continue;
        if (shape_.sequences) column = shape_.sequences->columns[column];
        if (shape_.has_held_rows) {
          const std::int64_t width = shape_.chunk_columns > 0 ? shape_.chunk_columns : positions;
          const std::int64_t line =
              (((position / width * shape_.steps()) + step) * width) + (position % width);
          write_dealt_line(&from[column * column_stride_], channel, to, line);
        } else {
          write_line(&from[column * column_stride_ + (((tap * shape_.channels) + channel) * depth_stride_)],
                     shape_.channels - channel, to, (run * positions) + position);
        }
      }
    }
  }

  std::int64_t swizzled_chunk(std::int64_t line, std::int64_t chunk) const {
    const std::int64_t chunks = shape_.row_bytes / kVectorBytes;
    const std::int64_t plain = (line * chunks) + chunk;
    return plain ^ ((plain >> 3) & (chunks - 1));
  }

  template <class Word>
  void write_line(const Word* source, std::int64_t available, std::span<Word> to, std::int64_t line) const {
    constexpr std::int64_t kChunk = kVectorBytes / sizeof(Word);
    const std::int64_t chunks = shape_.row_bytes / kVectorBytes;
    for (std::int64_t chunk = 0; chunk < std::min(chunks, available / kChunk); ++chunk) {
      Word* swizzled = &to[swizzled_chunk(line, chunk) * kChunk];
      for (std::int64_t i = 0; i < kChunk; ++i) swizzled[i] = source[((chunk * kChunk) + i) * depth_stride_];
    }
  }

  /// The depth from `first` on, in the order of HeldRows: a chunk has one 32-bit word of each lane's run.
  template <class Word>
  void write_dealt_line(const Word* source, std::int64_t first, std::span<Word> to, std::int64_t line) const {
    constexpr std::int64_t kChunk = kVectorBytes / sizeof(Word);
    constexpr std::int64_t kPerLane = kChunk / 4;
    const std::int64_t run = shape_.held_run();
    for (std::int64_t i = 0; i < shape_.step_depth(); ++i) {
      const std::int64_t in_panel = (first + i) % (4 * run);
      const std::int64_t channel = first + i - in_panel + (i % kChunk / kPerLane * run) +
                                   (in_panel / kChunk * kPerLane) + (i % kPerLane);
      if (channel < shape_.channels)
        to[(swizzled_chunk(line, i / kChunk) * kChunk) + (i % kChunk)] = source[channel * depth_stride_];
    }
  }

  /// As kernels/wgmma_sparse.cuh reads them. Even columns beyond the last need legal places.
  void compress(std::span<const std::uint16_t> from, std::span<std::uint16_t> to) const {
    constexpr std::int64_t kSlab = 64;
    const std::int64_t slab_size = kSlab * shape_.weight_row_bytes() / 2;
    const std::int64_t slabs = shape_.packed_columns() / kSlab;
    for (std::int64_t number = 0; number < std::ssize(to) / slab_size; ++number) {
      const std::int64_t step = number / slabs;
      const std::int64_t slab = number % slabs;
      const std::int64_t tap = step / shape_.steps_per_tap();
      const std::int64_t channel = step % shape_.steps_per_tap() * shape_.step_depth();
      for (std::int64_t line = 0; line < kSlab; ++line) {
        const std::int64_t quad = (slab / (run_ / 2) * 32) + (line / 16 * 8) + (line % 8);
        const std::int64_t column = (quad * run_) + (slab % (run_ / 2) * 2) + (line / 8 % 2);
        std::array<std::uint16_t, kSparseDepth> dense = {};
        const std::int64_t count = column < shape_.columns && tap < shape_.taps
                                       ? std::min(kSparseDepth, shape_.channels - channel)
                                       : 0;
        for (std::int64_t k = 0; k < count; ++k)
          dense[k] =
              from[(column * column_stride_) + (((tap * shape_.channels) + channel + k) * depth_stride_)];
        write_sparse_line(dense, line, to.subspan(number * slab_size, slab_size));
      }
    }
  }

  WgmmaShape shape_;
  int run_;
  std::optional<ir::Window> transposed_;
  /// In elements of the source.
  std::int64_t column_stride_;
  std::int64_t depth_stride_;
};

}  // namespace

Packing wgmma_packing(const fuse::Problem& problem, const WgmmaShape& shape, int run) {
  return {problem.inputs[1].operand, Packer(problem, shape, run)};
}

}  // namespace kiln::cuda
