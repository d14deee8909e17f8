#include "ir/evaluate.h"

#include <algorithm>
#include <unordered_map>
#include <utility>

#include "ir/builder.h"
#include "ir/evaluation_cost.h"
#include "ir/reference/kernels.h"
#include "ir/type_rules.h"
#include "support/error.h"

namespace kiln::ir {
namespace {

using Tensors = std::vector<Tensor>;

TensorType type_of(const Tensor& tensor) { return {tensor.type(), to_shape(tensor.shape())}; }

// Gives `dim` the value if it is a new symbol. False if it cannot have that value.
bool bind_size(const Dim& dim, std::int64_t value, Bindings& bindings) {
  if (value < dim.bounds().min || value > dim.bounds().max) return false;
  if (const std::string* name = dim.symbol_name()) bindings.try_emplace(*name, value);
  return dim.try_evaluate(bindings).value_or(value) == value;
}

void bind_type(const TensorType& type, const Tensor& tensor, std::string_view what, Bindings& bindings) {
  if (type.element != tensor.type() || type.rank() != tensor.rank()) {
    fail(ErrorKind::InvalidArgument, "{} must be {}, but is {}", what, type, type_of(tensor));
  }
  for (int axis = 0; axis < type.rank(); ++axis) {
    if (bind_size(type.shape[axis], tensor.shape()[axis], bindings)) continue;
    fail(ErrorKind::InvalidArgument, "{} must be {}, but is {}: axis {} cannot have that size", what, type,
         type_of(tensor), axis);
  }
}

// Checks and drops the guards whose symbols are known.
void check_guards(std::vector<const Guard*>& pending, const Bindings& bindings) {
  std::erase_if(pending, [&](const Guard* guard) {
    const std::optional<std::int64_t> value = guard->expression.try_evaluate(bindings);
    if (value && !guard->holds(*value)) throw Error(ErrorKind::InvalidArgument, guard->message, guard->node);
    return value.has_value();
  });
}

Tensors run_graph(const Graph& graph, std::span<const Tensor> inputs, Bindings bindings,
                  const EvaluationHooks& hooks);

Tensor stacked(Tensors slices, const TensorType& type, const Bindings& bindings) {
  if (slices.empty()) {
    Extents shape;
    for (const Dim& dim : type.shape)
      shape.push_back(shape.empty() ? 0 : dim.try_evaluate(bindings).value_or(0));
    return {type.element, shape};
  }
  Extents shape = slices[0].shape();
  for (const Tensor& slice : slices) {
    if (slice.shape() == shape) continue;
    fail(ErrorKind::InvalidArgument, "a loop cannot stack slices of shapes {} and {}", shape, slice.shape());
  }
  shape.insert(shape.begin(), 1);
  for (Tensor& slice : slices) slice = slice.reshaped(shape);
  return evaluate(Concat{0}, slices)[0];
}

Tensors run_loop(const Loop& op, const Graph& body, const Tensors& operands, const Bindings& bindings,
                 const EvaluationHooks& hooks) {
  const auto state_count = static_cast<std::size_t>(op.state_count);
  const std::int64_t limit = operands[0].values<std::int64_t>()[0];
  bool goes_on = operands[1].values<bool>()[0];
  Tensors arguments(operands.begin() + 1, operands.end());
  std::vector<Tensors> slices(op.results.size());
  for (std::int64_t trip = 0; trip < limit && goes_on; ++trip) {
    arguments[0] = Tensor::copy_of(DataType::Int64, {}, Extents{trip});
    const Tensors outputs = run_graph(body, arguments, bindings, hooks);
    goes_on = outputs[0].values<bool>()[0];
    std::copy_n(outputs.begin() + 1, state_count, arguments.begin() + 1);
    for (std::size_t index = state_count; index < slices.size(); ++index)
      slices[index].push_back(outputs[index + 1]);
  }
  Tensors results(arguments.begin() + 1, arguments.begin() + 1 + op.state_count);
  for (std::size_t index = state_count; index < slices.size(); ++index) {
    results.push_back(stacked(std::move(slices[index]), op.results[index], bindings));
  }
  return results;
}

void read_dims(const ToDims& op, const Tensor& sizes, Bindings& bindings) {
  bind_type({DataType::Int64, {std::ssize(op.symbols)}}, sizes, "a list of sizes", bindings);
  for (std::size_t index = 0; index < op.symbols.size(); ++index) {
    const Dim& symbol = op.symbols[index];
    const std::int64_t value = sizes.values<std::int64_t>()[index];
    if (!bind_size(symbol, value, bindings))
      fail(ErrorKind::InvalidArgument, "the size {} cannot be {}", symbol, value);
  }
}

// Also binds the symbols that the node defines.
Tensors run_node(const Node& node, const Tensors& operands, Bindings& bindings,
                 const EvaluationHooks& hooks) {
  Tensors results;
  if (std::optional<Tensors> supplied = hooks.supply ? hooks.supply(node) : std::nullopt) {
    results = *std::move(supplied);
  } else if (const auto* read = node.as<ToDims>()) {
    read_dims(*read, operands[0], bindings);
  } else if (const auto* loop = node.as<Loop>()) {
    results = run_loop(*loop, node.regions()[0], operands, bindings, hooks);
  } else if (node.as<If>() != nullptr) {
    const Graph& taken = node.regions()[operands[0].values<bool>()[0] ? 0 : 1];
    results = run_graph(taken, std::span(operands).subspan(1), bindings, hooks);
  } else {
    return evaluate(node.op(), operands, bindings);
  }
  for (std::size_t index = 0; index < results.size(); ++index) {
    bind_type(node.result(index)->type(), results[index], "a result", bindings);
  }
  return results;
}

// The tensors of values, each kept until its last use.
class Frame {
 public:
  explicit Frame(EvaluationHooks hooks = {}) : hooks_(std::move(hooks)) {}

  void put(const Value* value, const Tensor& tensor) {
    if (hooks_.observe) hooks_.observe(value, tensor);
    if (value->use_count() > 0) live_[value] = {tensor, value->use_count()};
  }

  Tensor take(const Value* value) {
    const auto found = live_.find(value);
    ensure(found != live_.end(), "a value is used before it is computed");
    Tensor tensor = found->second.tensor;
    if (--found->second.uses_left == 0) live_.erase(found);
    return tensor;
  }

  Tensors run(const Node& node, Bindings& bindings) {
    Tensors operands;
    for (const Value* operand : node.operands()) operands.push_back(take(operand));
    Tensors results = blaming(node.sources.empty() ? std::string() : node.sources.front(),
                              [&] { return run_node(node, operands, bindings, hooks_); });
    for (std::size_t index = 0; index < results.size(); ++index) put(node.result(index), results[index]);
    return results;
  }

 private:
  struct Live {
    Tensor tensor;
    std::size_t uses_left = 0;
  };

  EvaluationHooks hooks_;
  std::unordered_map<const Value*, Live> live_;
};

Tensors run_graph(const Graph& graph, std::span<const Tensor> inputs, Bindings bindings,
                  const EvaluationHooks& hooks) {
  if (inputs.size() != graph.inputs().size()) {
    fail(ErrorKind::InvalidArgument, "expected {} inputs, but got {}", graph.inputs().size(), inputs.size());
  }
  Frame frame(hooks);
  for (const Value* input : graph.inputs()) {
    bind_type(input->type(), inputs[input->index()], kiln::format("input '{}'", input->name), bindings);
    frame.put(input, inputs[input->index()]);
  }
  std::vector<const Guard*> pending;
  for (const Guard& guard : graph.guards()) pending.push_back(&guard);
  check_guards(pending, bindings);

  for (const Node* node = graph.first(); node != nullptr; node = node->next()) {
    const std::size_t known = bindings.size();
    frame.run(*node, bindings);
    if (bindings.size() != known) check_guards(pending, bindings);
  }
  Tensors outputs;
  for (const Output& output : graph.outputs()) outputs.push_back(frame.take(output.value));
  return outputs;
}

// The nodes that `root` needs, ending with it, unless one of them depends on an input, a symbol or a refit,
// or they are too much work.
std::optional<std::vector<const Node*>> constant_ancestry(const Node* root) {
  constexpr std::size_t kMostNodes = 1024;
  double work_left = 0x1p30;
  std::vector<const Node*> order;
  std::unordered_set<const Node*> seen = {root};
  // Each node with the number of its operands that have been followed.
  std::vector<std::pair<const Node*, std::size_t>> path = {{root, 0}};
  while (!path.empty()) {
    const Node* node = path.back().first;
    const std::size_t followed = path.back().second++;
    if (node == nullptr || (followed == 0 && !mentioned_symbols(*node).empty())) return std::nullopt;
    if (const auto* constant = node->as<Constant>(); constant != nullptr && !constant->is_fixed())
      return std::nullopt;
    if (seen.size() > kMostNodes) return std::nullopt;
    if (followed == node->operands().size()) {
      work_left -= evaluation_cost(*node);
      if (work_left < 0) return std::nullopt;
      order.push_back(node);
      path.pop_back();
    } else if (const Node* producer = node->operand(followed)->producer(); seen.insert(producer).second) {
      path.emplace_back(producer, 0);
    }
  }
  return order;
}

}  // namespace

std::vector<Tensor> evaluate(const Op& op, std::span<const Tensor> operands, const Bindings& bindings) {
  Op concrete = op;
  for_each_dim(concrete, [&](Dim& dim) { dim = dim.evaluate(bindings); });
  // With every size known, the type rules leave nothing for the kernels to check.
  std::vector<TensorType> operand_types;
  for (const Tensor& operand : operands) operand_types.push_back(type_of(operand));
  const std::vector<TensorType> types = result_types(concrete, operand_types);

  Tensors empty_results;
  for (const TensorType& type : types) {
    if (product(type.shape) == 0) empty_results.emplace_back(type.element, kiln::evaluate(type.shape, {}));
  }
  if (empty_results.size() == types.size()) return empty_results;

  const Extents shape = kiln::evaluate(types[0].shape, {});
  const auto run = [&](const auto& primitive) -> Tensors {
    if constexpr (requires { reference::run(primitive, operands, shape); }) {
      return {reference::run(primitive, operands, shape)};
    } else if constexpr (std::is_same_v<decltype(primitive), const Custom&>) {
      fail(ErrorKind::Unsupported, "the plugin '{}' can only run in an engine", primitive.name);
    } else {
      fail_internal("control flow is evaluated outside its graph");
    }
  };
  return std::visit(run, concrete);
}

std::vector<Tensor> evaluate(const Graph& graph, std::span<const Tensor> inputs,
                             const EvaluationHooks& hooks) {
  return run_graph(graph, inputs, {}, hooks);
}

std::optional<Tensor> evaluate_constant(const Value* value) {
  if (const Tensor* constant = known_constant(value)) return *constant;
  const auto nodes = constant_ancestry(value->producer());
  if (!nodes) return std::nullopt;
  Frame frame;
  Bindings none;
  for (const Node* node : std::span(*nodes).first(nodes->size() - 1)) frame.run(*node, none);
  return frame.run(*nodes->back(), none)[value->index()];
}

}  // namespace kiln::ir
