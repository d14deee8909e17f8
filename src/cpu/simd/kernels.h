#pragma once

// The interface of the vector kernels, which are compiled once for each instruction set. It holds plain data
// only: the linker may pick any one copy of an inline function, including one that this processor cannot run.

#include <cstdint>

#include "ir/scalar_fn.h"
#include "kiln/data_type.h"

namespace kiln::cpu {

using Index = std::int64_t;

/// A matrix of any element type. Strides are in elements, and 0 along an axis on which it repeats.
struct Block {
  void* data;
  Index row_stride;
  Index column_stride;
};

namespace simd {

/// The most rows and columns that one register tile has in any instruction set.
inline constexpr int kMaxTileRows = 8;
inline constexpr int kMaxTileColumns = 64;

/// Where a kernel writes its rows, and what it first does to each value while that is in a register:
/// `clamp(value * scale[column] + bias[column] + residual[row, column], low, high)`. Each part is optional.
struct Destination {
  float* data = nullptr;
  Index stride = 0;
  const float* scale = nullptr;
  const float* bias = nullptr;
  const float* residual = nullptr;
  Index residual_stride = 0;
  bool clamps = false;
  float low = 0;
  float high = 0;
};

/// Rows of A times one panel of B. The sum runs over `taps` segments, which lie anywhere in memory.
struct Gemm {
  /// The segment of row r for tap t starts at `a[t * a_tap_stride + r] + a_offset`, and has `depth` elements.
  const float* const* a = nullptr;
  Index a_tap_stride = 0;
  Index a_offset = 0;
  /// The entry for a segment of zeros. A tile skips a tap for which all its rows have that.
  const float* padding = nullptr;
  Index taps = 1;
  Index depth = 0;
  /// [taps * depth, columns rounded up to whole vectors].
  const float* b = nullptr;
  Index rows = 0;
  /// At most `Kernels::max_panel_vectors` vectors.
  Index columns = 0;
  /// Earlier sums to add, if not null. They may be at the destination.
  const float* partial = nullptr;
  Index partial_stride = 0;
  /// The part of B that is needed next, which is fetched into the cache meanwhile.
  const float* upcoming = nullptr;
  Index upcoming_size = 0;
  Destination to;
};

/// Rows of A times one panel of B, in integers. Both are words, each of which holds neighbours along the
/// depth.
struct IntegerGemm {
  /// The segment of row r for tap t starts `a_offset` bytes after `a[t * rows + r]`.
  const std::uint8_t* const* a = nullptr;
  Index a_offset = 0;
  Index taps = 1;
  /// Of one segment.
  Index words = 0;
  /// [taps * words, columns].
  const std::uint32_t* b = nullptr;
  Index rows = 0;
  /// Whole vectors, at most `IntegerKernels::max_panel_vectors`.
  Index columns = 0;
  /// What each column's sums start from, if not null.
  const std::uint32_t* initial = nullptr;
  std::int32_t* sums = nullptr;
  Index sums_stride = 0;
  /// As for a Gemm, and of the size of `b`.
  const std::uint32_t* upcoming = nullptr;
};

struct IntegerKernels {
  /// With 2, words hold int16s. With 4, those of A hold uint8s, which are an int8 plus 128, and those of B
  /// int8s.
  int word_depth;
  int max_panel_vectors;
  int tile_rows;
  void (*gemm)(const IntegerGemm& gemm);
  /// Writes `count` bytes as elements of A.
  void (*stage)(const std::uint8_t* bytes, bool are_signed, Index count, void* to);
};

/// One step on the way from a product's integer sums to its output.
struct SumStep {
  enum class Kind : std::uint8_t {
    MultiplyAdd,  // x * first + second
    Round,
    Clamp,        // Between `first` and `second`.
    Requantize,   // Both of those, and a NaN gives 0.
    AddFloats,    // x + operand
    AddUnsigned,  // x + (operand + first) * second, for an operand of uint8s.
    AddSigned,
  };

  Kind kind = Kind::Round;
  float first = 0;
  float second = 0;
  /// Its rows are dense.
  Block operand = {};
};

/// `sum * scale[column] + bias[column]`, and then steps, all in registers.
struct SumEnding {
  enum class Stored : std::uint8_t { Floats, Unsigned, Signed };
  static constexpr int kMostSteps = 10;

  const float* scale = nullptr;
  /// Optional.
  const float* bias = nullptr;
  SumStep steps[kMostSteps];
  int step_count = 0;
  /// Bytes are quantised.
  Stored stored = Stored::Floats;
  Block output = {};
};

/// One column of a PackedMatMul's weights.
struct PackedColumn {
  const std::uint8_t* codes = nullptr;
  int bits = 0;
  Index block = 0;
  Index blocks = 0;
  const float* scales = nullptr;
  /// Null for the middle code.
  const float* zero_points = nullptr;
};

/// One tap of a sliding window that lies inside the input.
struct Tap {
  /// Its position in the window, in row-major order.
  Index index;
  /// The input pixel that it reads for the first output pixel of a run.
  Index pixel;
};

/// Neighbouring output pixels that have the same taps inside the input.
struct WindowRun {
  const float* input = nullptr;
  Index pixel_stride = 0;
  /// The input pixels from one output pixel to the next.
  Index step = 0;
  const Tap* taps = nullptr;
  Index tap_count = 0;
  Index pixels = 0;
  Index channels = 0;
  Destination to;
};

/// Weights [window * group_size, channels] for a convolution in which each group of channels gives as many
/// outputs. Rows are padded to whole vectors.
struct ChannelWeights {
  const float* data = nullptr;
  Index stride = 0;
  /// A divisor of the number of lanes. In row s of a tap, channel c has the weight that takes it to output c
  /// ^ s.
  Index group_size = 1;
};

/// A stretch of one output line of a depthwise convolution that is not dilated along the line. At most half
/// of a window, rounded down, lies beyond either end of the input line.
struct DepthwiseLine {
  static constexpr Index kMinPixels = 7;

  const float* input = nullptr;
  Index pixel_stride = 0;
  Index input_width = 0;
  /// The window's lines inside the input: each one's number in the window, and among the input's lines.
  const Tap* lines = nullptr;
  Index line_count = 0;
  /// Where in an input line the first pixel's window starts.
  Index start = 0;
  Index pixels = 0;
  /// At least a vector.
  Index channels = 0;
  ChannelWeights weights;
  Destination to;
};

using DepthwiseLineFunction = void (*)(const DepthwiseLine& line);

/// Turns one row of attention scores into probabilities, in place.
struct AttentionRow {
  float* scores = nullptr;
  const float* bias = nullptr;
  float scale = 1;
  /// The scores from `visible` to `count` count as minus infinity.
  Index visible = 0;
  Index count = 0;
  bool zero_if_masked = false;
};

/// One block of keys in a running softmax. Matrices have a row for each key or channel, and a lane for each
/// query.
struct SoftmaxStep {
  /// They become weights, which are relative to `largest`.
  float* scores = nullptr;
  Index keys = 0;
  /// Whole vectors, at most `Kernels::max_panel_vectors`.
  Index width = 0;
  float scale = 1;
  /// Its column stride is 0 or 1.
  Block bias = {};
  /// Query q sees the keys before `visible + q`.
  Index visible = 0;
  /// One row each: the largest score so far, and the total weight.
  float* largest = nullptr;
  float* total = nullptr;
  /// Values that were weighted in earlier steps, and are made relative to the new `largest`.
  float* mixed = nullptr;
  Index mixed_rows = 0;
};

/// Interpolation points of F(4, 3). These lose fewer bits to cancellation than the usual 1 and 2.
inline constexpr float kWinogradNear = 0.625F;
inline constexpr float kWinogradFar = 1.5F;

/// The Winograd transforms F(size x size, 3 x 3). Point p of a transformed tile is at `p * point_stride`.
struct WinogradTransforms {
  /// `pixels` has the (size + 2)^2 pixels of an input tile. Writes whole vectors.
  void (*input)(const float* const* pixels, Index channels, float* points, Index point_stride);
  /// Reads whole vectors, and writes the first `height` x `width` pixels of an output tile. The destination
  /// has a row for each pixel, and `line` of them from one line of the tile to the next.
  void (*output)(const float* points, Index point_stride, Index channels, Index height, Index width,
                 Index line, const Destination& to);
};

/// F(2 x 2, 3 x 3) on bytes, whose transformed tiles are int16s, and on weights that are four times their
/// size.
struct IntegerWinogradTransforms {
  /// `pixels` has the 16 pixels of an input tile.
  void (*input)(const std::uint8_t* const* pixels, bool are_signed, Index channels, std::int16_t* points,
                Index point_stride);
  /// Writes whole vectors to the four `pixels` of an output tile.
  void (*output)(const std::int32_t* points, Index point_stride, Index channels, std::int32_t* const* pixels);
};

/// One element-wise function. Arguments have a column stride of 0 or 1, and the result of 1 unless it has one
/// column, as it has if all arguments repeat.
using BlockFunction = void (*)(const Block* arguments, const Block& result, Index rows, Index columns);

enum class Fold : std::uint8_t { Sum, Max, Min };

struct Kernels {
  /// The floats in a vector.
  int lanes;
  int max_panel_vectors;
  /// The rows in a register tile of that many vectors.
  int (*tile_rows)(int vectors);

  /// These treat subnormal numbers as zero, which would otherwise slow them many times over.
  void (*gemm)(const Gemm& gemm);
  void (*channel_conv)(const WindowRun& run, const ChannelWeights& weights);
  /// The kernel for that size and stride along the line, or null.
  DepthwiseLineFunction (*depthwise_line)(Index size, Index stride);
  void (*attention_row)(const AttentionRow& row);
  void (*softmax_step)(const SoftmaxStep& step);
  /// A matrix with dense rows times a vector, and a vector times such a matrix.
  void (*dot_rows)(const Block& matrix, Index rows, Index columns, const float* x, float* result);
  void (*mix_rows)(const Block& matrix, Index rows, Index columns, const float* x, float* result);

  WinogradTransforms winograd2;
  WinogradTransforms winograd4;

  /// With words of two, which are exact on any processor.
  IntegerKernels integers;
  IntegerWinogradTransforms integer_winograd;
  /// `finish`, for integers.
  void (*finish_sums)(const std::int32_t* sums, Index stride, Index rows, Index columns,
                      const Destination& to);
  void (*run_sum_ending)(const std::int32_t* sums, Index stride, Index rows, Index columns,
                         const SumEnding& ending);
  /// Writes all its blocks.
  void (*expand_column)(const PackedColumn& column, float* weights);

  void (*max_pool)(const WindowRun& run);
  void (*sum_pool)(const WindowRun& run, float divisor);

  /// These two read dense rows.
  void (*norm)(const float* x, Index rows, Index columns, float epsilon, bool centred, const Destination& to);
  /// `work` has room for one row.
  void (*softmax)(const float* x, Index rows, Index columns, bool log, float* work, const Destination& to);

  double (*fold_row)(Fold fold, const float* x, Index count);
  void (*fold_columns)(Fold fold, const float* x, Index stride, Index rows, Index columns, float* result);
  /// For Max or Min: the first row in which each column has that extreme, or a NaN.
  void (*find_in_columns)(Fold fold, const float* x, Index stride, Index rows, Index columns, float* found);

  /// Sends rows to a destination, which may be where they are.
  void (*finish)(const float* x, Index stride, Index rows, Index columns, const Destination& to);
  /// Copies 4-byte elements between any strides.
  void (*copy)(const Block& from, const Block& to, Index rows, Index columns);
  /// These two give null for what has no vector form. The operands of a Select are its values.
  BlockFunction (*function)(ir::ScalarFn fn, DataType operands);
  BlockFunction (*cast)(DataType from, DataType to);
  /// From float32 to int8 or else uint8.
  BlockFunction (*quantize_bytes)(bool are_signed);
};

extern const Kernels kBaseline;
/// Only on x86-64.
extern const Kernels kAvx2;
extern const Kernels kAvx512;
/// With words of four, for the same vectors.
extern const IntegerKernels kAvx2Vnni;
extern const IntegerKernels kAvx512Vnni;

}  // namespace simd
}  // namespace kiln::cpu
