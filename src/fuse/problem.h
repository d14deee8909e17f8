#pragma once

#include <optional>
#include <span>
#include <string>
#include <vector>

#include "fuse/scalar_program.h"
#include "ir/op.h"

namespace kiln::fuse {

/// A buffer that a kernel is given. On a GPU its address is a multiple of 16 bytes. No buffer is both read
/// and written, and a kernel leaves alone the elements of an output that it does not store.
struct Operand {
  enum class Role : std::uint8_t {
    Input,
    Constant,
    Output,
    Internal,  // What one link of a chain hands to the next. It has no buffer.
  };

  Role role = Role::Input;
  DataType type = DataType::Float32;
  /// The number of elements in the whole buffer.
  Dim size;
  /// Weights of which, along the depth, each aligned four have at most two non-zeros. See
  /// Policy::uses_sparsity.
  bool is_sparse = false;
};

/// A tensor within an operand.
struct View : Access {
  Shape shape;

  int rank() const { return static_cast<int>(shape.size()); }
};

/// What one layer computes, with no names or values, so that equal layers share their tuning and their code.
///
///     anchor                     reads                          writes
///     none                       loads of `epilogue`            stores of `epilogue`
///     Reduce, Norm, Softmax      `prologue`                     stores of `epilogue`
///     MatMul, Conv,              `inputs`                       stores of `epilogue`
///       PackedMatMul, ConvTranspose,
///       Pool, Attention
///     Scan, Scatter, Sort,       `inputs`, dense at offset 0    `outputs`, dense at offset 0
///       Compact, Suppress
///
/// A chain has only `operands` and `links`.
///
/// A prologue's space is the shape of the anchor's operand. An epilogue's space has the last axis of the
/// anchor's result and as many points, which correspond in row-major order; its other axes may be split or
/// merged. AnchorResult is in the compute type, not rounded. A problem may be empty at run time.
///
/// The matrix operands of an anchor (all `inputs` but an attention bias) have one type, or are uint8 by int8,
/// and unless an axis has size 1:
/// - MatMul: A has stride 1 along K, and B along K or N. If B has rank 2, A's rows have a merged_stride.
/// - PackedMatMul: x is like that A, and the other inputs are dense and of their declared types.
/// - Conv, ConvTranspose, Pool: x has stride 1 along its channels and its pixels have a merged_stride;
///   weights are dense. But see Policy::in_place_conv_channels.
/// - Attention: q, k and v have stride 1 along their last axis. The bias has the full shape [B, H, Sq, Sk],
///   with strides of 0 where it repeats.
struct Problem {
  std::vector<Operand> operands;
  std::optional<ir::Op> anchor;
  std::vector<View> inputs;
  std::vector<View> outputs;
  ScalarProgram prologue;
  ScalarProgram epilogue;
  /// float32 matrix operands may be rounded to TF32.
  bool allow_tf32 = false;
  /// Problems that run in order, each with the chain's operands. The one store of each but the last writes
  /// what the next one's anchor reads: an Internal operand, or an Output if other layers read it too.
  std::vector<Problem> links;

  template <class T>
  const T* anchor_as() const {
    return anchor ? std::get_if<T>(&*anchor) : nullptr;
  }
  DataType type_of(const Access& access) const { return operands[access.operand].type; }
  bool is_constant(const Access& access) const {
    return operands[access.operand].role == Operand::Role::Constant;
  }
};

/// The type of the weights or other second operand of a product, such as "int4"; empty for any other problem.
std::string_view precision_of(const Problem& problem);

/// The shape of the anchor's first result.
Shape anchor_shape(const Problem& problem);

/// Every symbol in the problem, in order of first appearance.
std::vector<Dim> symbols_of(const Problem& problem);

/// The problem with the bound symbols replaced by their values.
Problem specialised(Problem problem, const Bindings& sizes);

/// A complete description. Symbols are numbered, so problems that differ only in their names read the same.
std::string to_string(const Problem& problem);

/// The meaning of a problem, through the reference evaluator: reads and writes one vector for each operand.
/// The caller allocates them all, with the operands' types and sizes.
void evaluate(const Problem& problem, std::span<Tensor> operands, const Bindings& sizes);

/// The positions in an output that the problem writes.
std::vector<std::int64_t> stored_positions(const Problem& problem, int operand, const Bindings& sizes);

}  // namespace kiln::fuse
