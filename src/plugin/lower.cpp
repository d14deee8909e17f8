#include "plugin/lower.h"

#include <map>

#include "ops/sizes.h"
#include "plugin/attributes.h"
#include "plugin/registry.h"

class __attribute__((visibility("hidden"))) kiln::Size::Impl {
 public:
  static Size make(const Dim& dim) { return Size(dim); }
  static const Dim& of(const Size& size) { return *size.dim_; }
};

namespace kiln::plugin {
namespace {

using ops::Expr;
using ops::Exprs;

Sizes to_sizes(const Shape& shape) {
  Sizes sizes;
  for (const Dim& dim : shape) sizes.push_back(Size::Impl::make(dim));
  return sizes;
}

Shape to_dims(const Sizes& sizes) {
  Shape shape;
  for (const Size& size : sizes) shape.push_back(Size::Impl::of(size));
  return shape;
}

PluginType describe(Expr x) {
  PluginType type{x.type(), to_sizes(x.shape())};
  if (const std::optional<Shape> values = ops::known_sizes(x)) type.values = to_sizes(*values);
  return type;
}

/// Cuts outputs that were allocated for their bounds to the shapes that the kernel found.
void trim(const Plugin& instance, std::span<const PluginType> inputs, Exprs& outputs) {
  std::map<int, Dim> found;
  const auto read = [&](int output) {
    if (output < 0 || output >= std::ssize(outputs) || !is_integer(outputs[output].type()))
      ops::invalid("the plugin takes a size from output {}, which is not an integer", output);
    if (!found.contains(output)) found[output] = ops::read_size(outputs[output]);
    return Size::Impl::make(found[output]);
  };
  const std::vector<Sizes> shapes = instance.exact_shapes(inputs, read);
  if (!shapes.empty() && shapes.size() != outputs.size())
    ops::invalid("the plugin has {} outputs, but gives {} shapes", outputs.size(), shapes.size());
  for (std::size_t i = 0; i < shapes.size(); ++i) {
    const Shape shape = to_dims(shapes[i]);
    Expr& output = outputs[i];
    if (shape == output.shape()) continue;
    output.emitter().require_less_equal(product(shape), output.count(), "the plugin exceeded its own bound");
    output = reshape(slice(flattened(output), 0, 0, product(shape)), shape);
  }
}

}  // namespace

ops::Items lower(const Layer& layer, const ops::Call& call) {
  ir::Custom op{.name = layer.op, .attributes = encode_attributes(layer.attributes)};
  op.instance = layer.plugin ? layer.plugin : create_plugin(layer.op, layer.attributes);
  if (!op.instance) ops::unsupported("there is no operator or plugin named {}", layer.op);

  Exprs operands = call.inputs();
  std::vector<PluginType> inputs;
  for (const Expr operand : operands) inputs.push_back(describe(operand));
  return calling(layer.op, ErrorKind::InvalidModel, [&] {
    for (const PluginType& type : op.instance->output_types(inputs)) {
      op.results.push_back({type.type, to_dims(type.shape)});
      for (const Dim& size : op.results.back().shape)
        call.emitter().require_less_equal(0, size, "the plugin's output must not have a negative size");
    }
    std::map<DataType, DataType> original_types;
    for (std::size_t i = 0; i < operands.size(); ++i) {
      const bool is_between_floats = is_float(inputs[i].type) && is_float(operands[i].type());
      if (is_between_floats) original_types.emplace(inputs[i].type, operands[i].type());
      operands[i] = cast(operands[i], inputs[i].type);
    }
    Exprs outputs = call.emitter().add_node(op, operands);
    trim(*op.instance, inputs, outputs);
    ops::Items items;
    for (const Expr output : outputs) {
      const auto original = original_types.find(output.type());
      items.emplace_back(original != original_types.end() ? cast(output, original->second) : output);
    }
    return items;
  });
}

}  // namespace kiln::plugin
