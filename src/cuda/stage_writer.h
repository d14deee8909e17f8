#pragma once

#include <string>
#include <string_view>

#include "cuda/plan.h"

namespace kiln::cuda {

/// The device type of an element: "float", "Half", "int64".
std::string_view device_type(DataType type);

/// Expressions with exactly these values, infinities and NaN included.
std::string float_literal(float value);
std::string double_literal(double value);

/// The widest power of two, up to `most`, that provably divides the last axis of the program's space.
/// Accesses that are not contiguous and aligned at that width still work, one element at a time.
int vector_width(const fuse::ScalarProgram& program, int most);

/// The guards under which every operand's size and every program's space fits a 32-bit index, with room to
/// round up to a tile, and no view of `inputs` has a negative stride.
Shape narrow_index_guards(const fuse::Problem& problem);

/// The scratch memory that the Internal ones among `operands` take, one after another.
Dim internal_bytes(std::span<const fuse::Operand> operands);

/// Writes the source of one stage: a short stub that describes the problem to a template in kernels/.
///
/// The stub is in namespace kiln and starts with `Index` and `Params`, followed by the headers that were
/// included, which may therefore use both. Each opens namespace kiln itself. kernels/common.cuh
/// comes before them all.
class StageWriter {
 public:
  /// Index is uint32 or int64. An offset with a term that may be negative must reach its pointer as a
  /// SignedIndex: NVRTC moves constant terms out of an offset before it widens the rest, which is wrong if
  /// the rest has wrapped.
  enum class IndexWidth { Narrow, Wide };

  StageWriter(const fuse::Problem& problem, IndexWidth width);

  const fuse::Problem& problem() const { return problem_; }

  /// A file of kernels/, such as "fold.cuh".
  void include(std::string_view header);
  void append(std::string_view code);

  /// An expression of type Index: a literal, or a read of `p.size`.
  std::string size(const Dim& dim);
  /// The same as an int64, whatever the width of Index.
  std::string wide_size(const Dim& dim);
  /// An expression of type Index for the offset of a point of `shape`, whose number is the variable `point`.
  std::string offset(std::string_view point, std::span<const Dim> shape, std::span<const Dim> strides);
  /// A typed pointer to the first element of an access, in terms of `p`. An Internal operand is in the
  /// scratch.
  std::string pointer(const fuse::Access& access);
  /// `static KILN_DEVICE Index <name>(const Params& p)`, for the inside of a struct.
  std::string size_function(std::string_view name, const Dim& dim);
  /// `static KILN_DEVICE Index <name>(const Params& p, Index i)`: the offset of the i-th point of `shape`.
  std::string offset_function(std::string_view name, std::span<const Dim> shape,
                              std::span<const Dim> strides);
  /// Gives its position in `p.map`.
  int add_tensor_map(TensorMap map);

  /// Defines a struct that runs `program` on `width` neighbouring points of the last axis, starting at
  /// `column`, a multiple of `width`. `row` numbers the points of the other axes in row-major order.
  ///
  ///     struct <name> {
  ///       static constexpr int kWidth;
  ///       using Value = T;  // The type of the anchor's result; for a prologue, of its own.
  ///       struct Columns;  // Loads of constants that do not depend on the row, such as a bias.
  ///       struct Loads;    // The other loads whose addresses need no other load, such as a residual.
  ///       static Columns load_columns(const Params& p, Index column);  // Legal before await_inputs().
  ///       static Loads load(const Params& p, Index row, Index column);
  ///       // Computes and stores. Without `anchor` if the program has no anchor. A program without
  ///       // stores returns its last value: a prologue as Vector<T, kWidth>, any other in that value's type.
  ///       static void finish(const Params& p, Index row, Index column, const Columns&, const Loads&,
  ///                          const Vector<T, kWidth>& anchor);
  ///     };
  ///
  /// The split lets a kernel hoist the first, and have many of the second in flight before it needs one.
  void define_program(std::string_view name, const fuse::ScalarProgram& program, int width);

  /// Ends the source with a kernel whose body is `body`. The caller sets the rest of the launch geometry.
  Stage finish(std::string_view entry, int threads, std::string_view body, int min_blocks_per_sm = 1) &&;

 private:
  const fuse::Problem& problem_;
  IndexWidth width_;
  std::string includes_;
  std::string code_;
  Shape sizes_;
  std::vector<TensorMap> tensor_maps_;
};

}  // namespace kiln::cuda
