#include "translate/probe.h"

#include "layers/writer.h"

namespace kiln::trt {
namespace {

const Dimension kBatchDimension = "implicit batch";

}  // namespace

NativeType type_for_layers(const ITensor& input) {
  const ITensor::State& state = input.state();
  const bool is_scaled = state.declared_type == NativeType{Element::Int8} && input.dynamicRangeIsSet() &&
                         !state.network->is_strongly_typed();
  return is_scaled ? NativeType{Element::Float32} : state.declared_type;
}

Network::Input declare_input(const ITensor& input, std::string name, int batch_axes) {
  const ITensor::State& state = input.state();
  std::vector<Dimension> shape(batch_axes, state.is_broadcast ? Dimension(1) : kBatchDimension);
  shape.insert(shape.end(), state.shape.begin(), state.shape.end());
  return {std::move(name), type_for_layers(input).element, std::move(shape)};
}

Probe::Probe(const Definition& network, InputShapes ranges)
    : network_(network), ranges_(std::move(ranges)), batch_axes_(network.batch_axes()) {
  if (batch_axes_ == 0) return;
  batch_source_ = names_.unique("batch");
  std::optional<ShapeRange> range;
  if (!ranges_.empty()) {
    const std::int64_t most = network.builder.getMaxBatchSize();
    range = {{1}, {most}, {most}};
  }
  types_.add_input({batch_source_, Element::Float32, {{kBatchDimension}}}, range);
}

Facts Probe::facts(const ITensor& tensor) {
  const std::string name = name_of(tensor);
  const std::optional<TensorInfo> info = types_.describe(name);
  if (!info) reject("'{}' is a sequence or an optional, not a tensor", tensor.getName());
  return {*info, types_.narrow_type(name)};
}

bool Probe::decides_sizes(const ITensor& tensor) {
  if (!is_integer(facts(tensor).type)) return false;
  for (const ITensor* output : network_.outputs) name_of(*output);
  return types_.decides_sizes(name_of(tensor));
}

void Probe::forget(const ITensor& tensor) {
  for (std::vector<const ITensor*> stale = {&tensor}; !stale.empty();) {
    const ITensor* next = stale.back();
    stale.pop_back();
    if (translated_.erase(next) == 0) continue;
    for (const ILayer* user : next->state().users)
      stale.insert(stale.end(), user->state().outputs.begin(), user->state().outputs.end());
  }
}

std::vector<ITensor*> Probe::needs_of(const ILayer& layer) const {
  if (layer.getType() == LayerType::kRECURRENCE) return {layer.state().inputs.front()};
  return layer.state().inputs;
}

std::optional<Facts> Probe::facts_across(const ILayer& layer) {
  const LayerType type = layer.getType();
  if (type != LayerType::kRECURRENCE && type != LayerType::kITERATOR && type != LayerType::kLOOP_OUTPUT &&
      type != LayerType::kCONDITIONAL_INPUT && type != LayerType::kCONDITIONAL_OUTPUT) {
    return std::nullopt;
  }
  if (batch_axes_ > 0) refuse("loops and conditionals need an explicit batch");
  const std::vector<ITensor*>& inputs = layer.state().inputs;
  Facts result = facts(*inputs.front());
  Extents& shape = result.shape;
  if (type == LayerType::kITERATOR) {
    shape.erase(shape.begin() +
                checked_axis(static_cast<const IIteratorLayer&>(layer).getAxis(), result.rank()));
  } else if (type == LayerType::kCONDITIONAL_OUTPUT) {
    const Extents other = facts(*inputs[1]).shape;
    if (other.size() != shape.size())
      reject("the branches give the shapes {} and {}", shape_text(shape), shape_text(other));
    for (std::size_t axis = 0; axis < shape.size(); ++axis)
      shape[axis] = shape[axis] == other[axis] ? shape[axis] : -1;
  } else if (const auto* output = dynamic_cast<const ILoopOutputLayer*>(&layer);
             output != nullptr && output->getLoopOutput() != LoopOutput::kLAST_VALUE) {
    const Extents length = inputs.size() > 1 ? integers(*inputs[1]).value_or(Extents()) : Extents();
    shape.insert(shape.begin() + checked_axis(output->getAxis(), result.rank() + 1),
                 length.size() == 1 ? length.front() : -1);
  }
  return result;
}

void Probe::visit_layer(const ILayer& layer) {
  const std::vector<ITensor*>& outputs = layer.state().outputs;
  if (layer.getType() == LayerType::kCONDITIONAL_INPUT && facts_across(layer)) {
    translated_[outputs.front()] = name_of(*layer.state().inputs.front());
  } else if (const std::optional<Facts> crossing = facts_across(layer)) {
    const std::string name = names_.unique(outputs.front()->getName());
    types_.add_input({name, crossing->type, {{crossing->shape.begin(), crossing->shape.end()}}}, {},
                     crossing->narrow_type);
    translated_[outputs.front()] = name;
  } else {
    Writer writer(layer, {network_, *this, *this, names_, batch_source_});
    const Fragment fragment = writer.write();
    for (const auto& [name, value, narrow_type] : fragment.constants)
      types_.add_constant(name, value, narrow_type);
    for (const Layer& part : fragment.layers) types_.add_layer(part);
    for (std::size_t i = 0; i < outputs.size(); ++i) translated_[outputs[i]] = fragment.outputs[i];
  }
}

void Probe::visit_input(const ITensor& input) {
  const std::string name = names_.unique(input.getName());
  const auto range = ranges_.find(input.getName());
  types_.add_input(declare_input(input, name, batch_axes_),
                   range != ranges_.end() ? std::optional(range->second) : std::nullopt,
                   input.state().declared_type.narrow);
  translated_[&input] = name;
}

}  // namespace kiln::trt
