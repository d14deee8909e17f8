#pragma once

// The primitives. Every tensor is dense and row-major, so a layout is a Transpose like any other, and the
// spatial primitives are channels-last. Axes are never negative. Arithmetic on 16-bit floats is done in
// float32, and a target may skip the rounding between two such operations, though never that of a Cast.

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "ir/scalar_fn.h"
#include "kiln/tensor.h"
#include "shape/dim.h"

namespace kiln {
class Plugin;
}

namespace kiln::ir {

struct TensorType {
  DataType element = DataType::Float32;
  Shape shape;

  int rank() const { return static_cast<int>(shape.size()); }
  bool operator==(const TensorType&) const = default;
};

/// "float32[batch,3]".
std::string to_string(const TensorType& type);

using Axes = std::vector<int>;

// ---- Map

struct Constant {
  static constexpr int kFixed = -1;

  Tensor value;
  /// Its number among the Recipes if a refit may replace the elements, on which nothing may then depend.
  int recipe = kFixed;

  bool is_fixed() const { return recipe == kFixed; }
};

/// () -> int64[size]: 0, 1, 2, ...
struct Iota {
  Dim size;
};

/// Applies `fn` to each element. An operand has rank 0, or the result's rank with each dimension either the
/// result's or the constant 1.
struct Map {
  ScalarFn fn = ScalarFn::Add;
  /// The target of a conversion; left at its default otherwise.
  DataType to = DataType::Float32;

  DataType result_type(DataType operands) const {
    return is_conversion(fn) ? to : is_predicate(fn) ? DataType::Bool : operands;
  }
};

// ---- Index

struct Reshape {
  Shape shape;
};

/// Result axis i is operand axis `permutation[i]`.
struct Transpose {
  Axes permutation;
};

/// Keeps the rank. Each operand dimension is the result's or 1, which may be known only at run time.
struct Broadcast {
  Shape shape;
};

/// One entry for each axis: index i reads `start + i * step`, always within the operand. Steps may be
/// negative.
struct Slice {
  Shape starts;
  Shape sizes;
  Extents steps;
};

/// (x, rank-0 fill). One amount for each axis, none negative.
struct Pad {
  Shape before;
  Shape after;
};

struct Concat {
  int axis = 0;
};

/// In Gather and Scatter, marks an axis of the data whose coordinate comes from the next index operand.
inline constexpr int kIndexed = -1;

/// (data, indices...) -> `shape`. Along data axis d, an element reads its own coordinate on result axis
/// `axis_of[d]`, or an index if that is kIndexed. Indices are int32 or int64 and shaped like the operands of
/// a Map. A negative index counts from the end, and what is then out of range is clamped. From empty data it
/// gathers zeros.
struct Gather {
  Axes axis_of;
  Shape shape;
};

// ---- Fold

/// Max and Min propagate NaN and serve as any and all for bools. ArgMax and ArgMin take one axis and give the
/// first such index as int64, with NaN as the extreme. Over no elements the result is the identity (infinite
/// or the type's limit for Max and Min; 0/0 for Mean; index 0).
enum class Reduction : std::uint8_t { Sum, Mean, Product, Max, Min, ArgMax, ArgMin };

/// `axes` are sorted and not empty, and stay in the result with size 1.
struct Reduce {
  Reduction kind = Reduction::Sum;
  Axes axes;
};

/// A sliding window, with one entry for each spatial axis (one or more). Tap t of output position o is at
/// input position `o * stride + t * dilation - pad_before`. Taps outside the input are skipped.
struct Window {
  Extents size;
  Extents stride;
  Extents dilation;
  Shape pad_before;
  /// The spatial sizes of the result.
  Shape output;

  int rank() const { return static_cast<int>(size.size()); }
  /// Whether each position of the result reads just the same position of `image`, which is channels-last.
  bool is_pointwise(const Shape& image) const {
    return element_count(size) == 1 && element_count(stride) == 1 &&
           pad_before == Shape(pad_before.size(), 0) && output == Shape(image.begin() + 1, image.end() - 1);
  }
  bool operator==(const Window&) const = default;
};

enum class Pooling : std::uint8_t {
  Max,
  Sum,
  Average,        // Divides by the number of taps inside the input.
  PaddedAverage,  // Divides by the number of taps before the input's size plus `pad_after`.
};

/// [N, spatial..., C] -> [N, output..., C].
struct Pool {
  Pooling kind = Pooling::Max;
  Window window;
  /// Only for PaddedAverage; empty otherwise.
  Shape pad_after;
};

/// A running Sum or Product.
struct Scan {
  Reduction kind = Reduction::Sum;
  int axis = 0;
  bool exclusive = false;
  bool reverse = false;
};

// ---- Anchors. Biases, scales and activations are Maps, which fusion folds in.

// A MatMul or Conv is quantised if it takes int8 or uint8 by int8, or Float8 by Float8. Its result is then
// float32. Integers are added exactly, so long as the sum fits in an int32.

/// [batch..., M, K] x [batch..., K, N], where the ranks are equal and each batch dimension is the result's or
/// the constant 1; or [rows..., K] x [K, N], where the first has rank 2 or more.
struct MatMul {};

/// A product with weights that stay small in memory: float x [rows..., K], uint8 codes [N, blocks * block *
/// bits / 8], float32 scales [N, blocks] and optional float32 zero points of that shape -> [rows..., N]. The
/// blocks cover K, and the first of a byte's codes is in its low bits. A weight is (code - zero point) *
/// scale, where the zero point is 2^(bits - 1) unless it is given.
struct PackedMatMul {
  /// 4 or 8.
  int bits = 4;
  /// A whole number of bytes.
  std::int64_t block = 0;

  int default_zero_point() const { return 1 << (bits - 1); }
};

/// x [N, spatial..., C], weights [O, window..., C / groups] -> [N, output..., O].
struct Conv {
  Window window;
  std::int64_t groups = 1;
};

/// Operands as for Conv. Input position i adds through tap t to output position
/// `i * stride + t * dilation - pad_before`, if that exists. `pad_before` may be negative.
struct ConvTranspose {
  Window window;
  std::int64_t groups = 1;
};

/// softmax(scale * q k^T + bias) v, for floats: q [B, Sq, H, D], k [B, Sk, G, D], v [B, Sk, G, Dv], and an
/// optional bias [B, H, Sq, Sk] of any float type in which any dimension may be the constant 1
/// -> [B, Sq, H, Dv]. Head h uses key head h / (H / G).
struct Attention {
  double scale = 1;
  /// Query i sees only the keys j <= i + causal_offset.
  bool causal = false;
  Dim causal_offset;
  /// A query whose scores are all minus infinity gives zeros rather than NaN.
  bool zero_masked_rows = false;
};

/// (x - mean) / sqrt(variance + epsilon) over the sorted `axes`; x / sqrt(mean(x^2) + epsilon) if not
/// `centred`.
struct Norm {
  Axes axes;
  double epsilon = 0;
  bool centred = true;
};

struct Softmax {
  int axis = 0;
  bool log = false;
};

// ---- Irregular

enum class Combine : std::uint8_t { Replace, Add, Mul, Min, Max };

/// (data, updates, indices...) -> data, with each update combined into the element that a Gather of the
/// updates' shape would read. Which of several updates to one element a Replace keeps is unspecified.
struct Scatter {
  Axes axis_of;
  Combine combine = Combine::Replace;
};

/// x -> (values, int64 indices): the first `count` along the last axis after a stable sort, with NaN largest.
struct Sort {
  Dim count;
  bool descending = false;
};

/// bool[n] -> (int64[n], int64[1]): the positions that are true, in order and followed by zeros, and their
/// count.
struct Compact {};

/// Greedy non-maximum suppression. float32 boxes [B, n, 4] as two opposite corners, float32 scores [B, C, n],
/// and rank-0 int64 limit, float32 overlap threshold and float32 score threshold -> int64[B, C, n]. For each
/// image and class: at most `limit` boxes that score above the threshold, best first and lowest index first,
/// none with an intersection over union above the threshold with an earlier one; then -1.
struct Suppress {};

// ---- Structure. Only ToDims, If and Loop define symbols. Nodes stay after those whose symbols they use.

/// () -> an integer or bool tensor with these elements.
struct FromDims {
  DataType element = DataType::Int64;
  Extents shape;
  Shape values;
};

/// (int64[n]) -> (): gives n new symbols the values of the elements. One outside its bounds is an error.
struct ToDims {
  Shape symbols;
};

/// (rank-0 bool, arguments...). Two regions, for true and false, take the arguments as their inputs. A region
/// sees the symbols around it but no values. Where the regions' results differ in a dimension, or it is known
/// only inside them, `results` has a new symbol.
struct If {
  std::vector<TensorType> results;
};

/// (rank-0 int64 trip limit, rank-0 bool condition, state..., invariants...) -> (state..., stacked...).
/// One region: (rank-0 int64 trip, state..., invariants...) -> (rank-0 bool condition, state..., slices...).
/// A state dimension that changes is one new symbol in the region's input and another in `results`. Slices
/// are stacked on a new first axis, which has a new symbol unless the trip count is known; after no trips,
/// the other new symbols of a stacked result are 0.
struct Loop {
  int state_count = 0;
  std::vector<TensorType> results;
};

/// A plugin, of which nothing is known but its results. It is never evaluated, fused or merged.
struct Custom {
  std::string name;
  /// See plugin::encode_attributes.
  Tensor attributes;
  std::vector<TensorType> results;
  /// Not an attribute: a graph that was read has none.
  std::shared_ptr<const Plugin> instance;
};

using Op = std::variant<Constant, Iota, Map, Reshape, Transpose, Broadcast, Slice, Pad, Concat, Gather,
                        Reduce, Pool, Scan, MatMul, PackedMatMul, Conv, ConvTranspose, Attention, Norm,
                        Softmax, Scatter, Sort, Compact, Suppress, FromDims, ToDims, If, Loop, Custom>;

/// Lower case with underscores: "conv_transpose". Engine files store these names.
std::string_view name_of(const Op& op);
/// The name and the attributes, as in the text form.
std::string describe(const Op& op);
/// Constants compare by their bits.
bool same_op(const Op& a, const Op& b);
/// Reads only the ends of a large constant, so it is no substitute for `same_op`.
std::uint64_t hash_op(const Op& op);
/// Visits every Dim among the attributes.
void for_each_dim(Op& op, const std::function<void(Dim&)>& visit);
void for_each_dim(const Op& op, const std::function<void(const Dim&)>& visit);

}  // namespace kiln::ir
