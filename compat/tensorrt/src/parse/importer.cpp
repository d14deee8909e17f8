#include "parse/importer.h"

#include "parse/constants.h"

namespace kiln::trt {
namespace {

NativeType type_in(const Network& model, const std::string& name, Element element) {
  const auto narrow = model.narrow_types().find(name);
  return {element, narrow != model.narrow_types().end() ? narrow->second : ""};
}

bool has_trt_type(const NativeType& type) {
  return to_native(from_native(type)) == type && !is_packed(from_native(type));
}

}  // namespace

Importer::Importer(const Network& model, const std::shared_ptr<Definition>& definition)
    : model_(model), definition_(*definition), network_(definition) {
  for (const auto& [name, value] : constants_of(model))
    constants_.emplace(name, Constant{value, type_in(model, name, value.type())});
}

void Importer::run() {
  definition_.is_parsed = true;
  add_inputs();
  for (const Layer* node : needed_layers(model_)) add_node(*node);
  add_outputs();
  definition_.parsed_constants.merge(possibly_fixed_constants(model_));
}

const Tensor* Importer::constant(const std::string& name) const {
  const auto found = constants_.find(name);
  return found != constants_.end() && has_trt_type(found->second.type) ? &found->second.value : nullptr;
}

Weights Importer::weights(const std::string& name) {
  const auto& [value, type] = constants_.at(name);
  if (value.size() > 0 && definition_.weights_names.emplace(value.data(), name).second)
    definition_.weights_owners.push_back(std::make_shared<Tensor>(value));
  return {from_native(type), value.size() > 0 ? value.data() : nullptr, value.size()};
}

ITensor& Importer::tensor(const std::string& name) {
  if (const auto known = tensors_.find(name); known != tensors_.end()) return *known->second;
  const auto found = constants_.find(name);
  if (found == constants_.end())
    throw Error(ErrorKind::InvalidModel, text("the tensor '{}' is not defined", name));
  const auto& [value, type] = found->second;
  const Weights described = weights(name);
  const bool is_plain = has_trt_type(type) && value.rank() <= Dims::MAX_DIMS;
  IConstantLayer& layer =
      *network_.addConstant(is_plain ? to_dims(value.shape()) : Dims{}, is_plain ? described : Weights{});
  if (!is_plain) layer.state().foreign_constant = {value, type};
  layer.state().name = name;
  layer.getOutput(0)->state().name = name;
  return *(tensors_[name] = layer.getOutput(0));
}

void Importer::add_inputs() {
  for (const Network::Input& input : model_.inputs()) {
    if (!input.shape) refuse("the model does not say the rank of the input '{}'", input.name);
    if (input.shape->size() > Dims::MAX_DIMS)
      refuse("the input '{}' has more axes than Dims holds", input.name);
    const NativeType type = type_in(model_, input.name, input.type);
    tensors_[input.name] = &definition_.add_input(input.name, type, *input.shape);
    if (!has_trt_type(type))
      definition_.log.warn(text("The input '{}' is {}, and must be given as {}", input.name, type.name(),
                                to_native(from_native(type)).name()));
  }
}

void Importer::add_node(const Layer& node) {
  if (value_of_constant(node) != nullptr) return;
  ILayer* layer = nullptr;
  try {
    layer = node.domain.empty() && !node.plugin ? convert(node, *this) : nullptr;
    if (layer == nullptr) layer = &add_plain(node);
  } catch (const Error& error) {
    throw Error(error.kind(), error.what(), node.name);
  }
  ILayer::State& state = layer->state();
  state.name = node.name;
  state.metadata = text("[ONNX Layer: {}] [{}]", node.name, node.op);
  for (std::size_t i = 0; i < node.outputs.size(); ++i) {
    ITensor& output = *state.outputs[i];
    if (model_.narrow_types().contains(node.outputs[i]))
      refuse("'{}' cannot be filled with a narrow type", node.outputs[i]);
    if (!node.outputs[i].empty()) tensors_[output.state().name = node.outputs[i]] = &output;
    output.state().is_hidden = node.outputs[i].empty() || !definition_.probe().is_tensor(output);
  }
}

ILayer& Importer::add_plain(const Layer& node) {
  std::vector<ITensor*> inputs;
  for (const std::string& name : node.inputs) inputs.push_back(name.empty() ? nullptr : &tensor(name));
  for (const std::string_view name : node.captured_names()) inputs.push_back(&tensor(std::string(name)));
  auto layer = std::make_unique<ILayer>(LayerType::kPLUGIN);
  layer->state().onnx = node;
  definition_.adopt(std::move(layer), std::move(inputs), static_cast<int>(node.outputs.size()));
  return *definition_.layers.back();
}

void Importer::add_outputs() {
  for (const auto& [name, source] : model_.outputs()) {
    ITensor* output = &tensor(source);
    ITensor::State& state = output->state();
    if (state.is_hidden) refuse("the output '{}' is a sequence or an optional, not a tensor", name);
    // As in TensorRT, an input gives way to an output of its name.
    if (state.is_input && state.name == name) state.name = "__" + name;
    if (state.is_input || state.is_output || state.name != name)
      output = network_.addIdentity(*output)->getOutput(0);
    output->state().name = name;
    definition_.mark_output(*output);
  }
}

}  // namespace kiln::trt
