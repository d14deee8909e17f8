#pragma once

#include <optional>
#include <string>
#include <vector>

#include "ir/graph.h"

namespace kiln::ir {

/// Adds nodes with the conveniences that operators and rewrites want: NumPy broadcasting, guards for what
/// cannot be proved, no node for an identity, and arithmetic on shapes done at once. For the last, a
/// primitive over small integer or bool tensors of known contents becomes a Constant or a FromDims wherever
/// its result can be written as Dims. Axes are never negative.
class Builder {
 public:
  /// Inserts in front of `before`, or at the end.
  explicit Builder(Graph& graph, Node* before = nullptr) : graph_(&graph), before_(before) {}

  Graph& graph() const { return *graph_; }
  /// The network nodes that new nodes and guards are attributed to.
  void set_sources(std::vector<std::string> sources) { sources_ = std::move(sources); }
  const std::vector<std::string>& sources() const { return sources_; }

  /// Any primitive with one result. Guards that its sizes are not negative.
  Value* add(Op op, std::vector<Value*> operands);
  /// Any primitive, exactly as given.
  Node* add_node(Op op, std::vector<Value*> operands, std::vector<Graph> regions = {});

  Value* constant(Tensor value);
  /// Rank 0.
  Value* scalar(DataType type, double value);
  Value* integer(DataType type, std::int64_t value);
  Value* from_dim(const Dim& value, DataType type = DataType::Int64);
  /// An int64 vector.
  Value* from_dims(Shape values);
  /// int64 coordinates 0..size-1 along `axis` of a tensor of `rank` whose other dimensions are 1.
  Value* iota(const Dim& size, int axis = 0, int rank = 1);

  /// Broadcasts as NumPy does.
  Value* map(ScalarFn fn, std::vector<Value*> operands);
  /// With a scalar of x's type as the second operand.
  Value* map(ScalarFn fn, Value* x, double scalar);
  Value* cast(Value* x, DataType to);
  /// The nearest int8, uint8 or Float8.
  Value* quantize(Value* x, DataType to);

  /// Guards the element count.
  Value* reshape(Value* x, Shape shape);
  /// Adds leading axes of size 1.
  Value* with_rank(Value* x, int rank);
  Value* transpose(Value* x, Axes permutation);
  /// Adds leading axes as needed, and guards each dimension.
  Value* broadcast_to(Value* x, const Shape& shape);
  Value* slice(Value* x, int axis, const Dim& start, const Dim& size, std::int64_t step = 1);
  /// Guards the other dimensions.
  Value* concat(std::vector<Value*> parts, int axis);
  /// ONNX's Gather: `axis` is replaced by the axes of `indices`.
  Value* take(Value* x, Value* indices, int axis);
  /// Sorts the axes; with none, gives x.
  Value* reduce(Reduction kind, Value* x, Axes axes);
  /// NumPy's matmul, vectors and batch broadcasting included, so never a quantised product. Guards the inner
  /// dimension.
  Value* matmul(Value* a, Value* b);

  /// The NumPy broadcast of two shapes, guarded.
  Shape broadcast_shapes(const Shape& a, const Shape& b);
  /// Guards that the two are equal, and gives the simpler.
  Dim require_equal(const Dim& a, const Dim& b, std::string_view what);
  void require_less_equal(const Dim& a, const Dim& b, std::string_view what);
  /// Guards that x has this shape, and gives it that type, so that primitives accept it.
  Value* require_shape(Value* x, const Shape& shape, std::string_view what);

 private:
  Value* fold(const Op& op, const std::vector<Value*>& operands, const TensorType& type);
  Value* listed(DataType type, Extents shape, Shape values);
  /// Gives x a shape of its rank that it has been guarded to broadcast to.
  Value* spread(Value* x, const Shape& shape);
  /// Gives x a shape whose every size has been guarded to equal its own.
  Value* renamed(Value* x, const Shape& shape);
  void require_broadcasts(const Shape& own, const Shape& full, const Shape& other);
  void guard(const Dim& expression, Guard::Relation relation, std::string message);

  Graph* graph_;
  Node* before_;
  std::vector<std::string> sources_;
};

/// The elements of a small integer or bool Constant, or of a FromDims.
std::optional<Shape> known_dims(const Value* value);
/// The elements of a Constant that no refit can change, else null.
const Tensor* known_constant(const Value* value);
/// The value of a Constant whose elements are all equal, and at least one.
std::optional<double> known_splat(const Value* value);
/// Whether there are elements, and all have the same bits.
bool is_splat(const Tensor& tensor);

/// The permutation that undoes `permutation`.
Axes inverse(const Axes& permutation);

}  // namespace kiln::ir
