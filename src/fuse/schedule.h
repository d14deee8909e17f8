#pragma once

#include <set>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "fuse/problem.h"
#include "ir/graph.h"

namespace kiln::fuse {

/// How a target wants tensors stored.
struct Policy {
  /// The storage of float32 matrix operands, and of the float32 activations that follow from matrix products.
  /// Graph inputs and outputs, results of reductions, and what never meets a product (masks, coordinates,
  /// biases) keep their type.
  DataType float32_storage = DataType::Float32;
  /// Stores 16-bit floats as float32, graph inputs and outputs aside, for a target with no arithmetic on
  /// them.
  bool widen_short_floats = false;
  bool allow_tf32 = false;
  /// The storage of Float8 matrix operands. Any wider float holds them exactly.
  DataType float8_operands = DataType::Float8;
  /// Looks for 16-bit weights that are Operand::is_sparse.
  bool uses_sparsity = false;
  /// A Conv with at most this many input channels takes x with any strides and any float type, which spares
  /// an image its own reformatting layer.
  int in_place_conv_channels = 0;
  /// The target accepts the problems of fuse/chain.h with up to this many links.
  int most_links = 1;
  /// The network's layers that `float32_storage` does not apply to.
  std::set<std::string> float32_layers;
};

using BufferId = int;

/// Memory that holds one dense tensor. Several layers may each write a part of it.
struct Buffer {
  enum class Kind : std::uint8_t { Input, Output, Constant, Intermediate };

  Kind kind = Kind::Intermediate;
  ir::TensorType type;
  /// Only for a Constant.
  Tensor value;
  /// The value of the graph whose elements it holds, perhaps in another type or shape.
  const ir::Value* holds = nullptr;
};

/// One kernel's worth of work.
struct Layer {
  Problem problem;
  /// One for each operand of the problem.
  std::vector<BufferId> buffers;
  std::vector<std::string> sources;
  /// The node that is its anchor, or its first link's; else null.
  const ir::Node* anchor = nullptr;
  /// As in LayerInfo.
  std::string_view float32_reason;
  std::string_view unfused_reason;
  std::string_view unchained_reason;
};

/// ir::ToDims: the host reads an int64 buffer.
struct ReadDims {
  BufferId buffer = 0;
  Shape symbols;
  std::vector<std::string> sources;
};

struct Schedule;

/// ir::If, ir::Loop or ir::Custom. Each buffer holds exactly the node's operand or result, in its declared
/// type.
struct ControlFlow {
  ir::Op op;
  std::vector<BufferId> operands;
  std::vector<BufferId> results;
  std::vector<Schedule> regions;
  std::vector<std::string> sources;
};

using Step = std::variant<Layer, ReadDims, ControlFlow>;

/// A graph as steps over buffers, in the order in which they run.
struct Schedule {
  std::vector<Buffer> buffers;
  std::vector<Step> steps;
  /// In the graph's order. Each has a buffer of its own, of exactly its declared type, and steps write every
  /// output. Steps may read an output after it is written.
  std::vector<BufferId> inputs;
  std::vector<BufferId> outputs;
  std::vector<ir::Guard> guards;
};

/// Fuses any valid graph into layers. The same graph and policy always give the same schedule.
Schedule schedule(const ir::Graph& graph, const Policy& policy);

}  // namespace kiln::fuse
