#include "define/definition.h"

#include <algorithm>

#include "layers/table.h"
#include "translate/probe.h"

namespace kiln::trt {

Definition::Definition(std::shared_ptr<IBuilder::State> owner, NetworkDefinitionCreationFlags creation_flags)
    : log(owner->log), builder_state(owner), builder(std::move(owner)), flags(creation_flags) {}

Definition::~Definition() = default;

ITensor& Definition::add_tensor(std::string tensor_name) {
  ITensor& tensor = *tensors.emplace_back(std::make_unique<ITensor>());
  tensor.state().network = this;
  tensor.state().name = std::move(tensor_name);
  return tensor;
}

ITensor& Definition::add_input(const std::string& input_name, NativeType type, std::vector<Dimension> shape) {
  if (input_name.empty()) reject("an input needs a name");
  if (std::ranges::any_of(inputs, [&](const ITensor* input) { return input->state().name == input_name; }))
    reject("the network already has an input named '{}'", input_name);
  ITensor::State& state = inputs.emplace_back(&add_tensor(input_name))->state();
  state.is_input = true;
  state.declared_type = std::move(type);
  state.shape = std::move(shape);
  return *inputs.back();
}

void Definition::adopt(std::unique_ptr<ILayer> layer, std::vector<ITensor*> layer_inputs, int output_count) {
  for (const ITensor* input : layer_inputs) {
    if (input != nullptr) own(*input);
  }
  ILayer::State& state = layer->state();
  state.network = this;
  state.name = text("(Unnamed Layer* {}) [{}]", layers.size(), kind_of(state.type).title);
  state.inputs = std::move(layer_inputs);
  for (const ITensor* input : state.inputs) {
    if (input != nullptr) input->state().users.push_back(layer.get());
  }
  for (int i = 0; i < output_count; ++i) {
    ITensor& output =
        add_tensor(output_count > 1 ? text("{}_output_{}", state.name, i + 1) : state.name + "_output");
    output.state().producer = layer.get();
    state.outputs.push_back(&output);
  }
  layers.push_back(std::move(layer));
}

void Definition::mark_output(ITensor& tensor) {
  if (!std::exchange(own(tensor).is_output, true)) outputs.push_back(&tensor);
}

ITensor::State& Definition::own(const ITensor& tensor) const {
  ITensor::State& state = tensor.state();
  if (state.network != this) reject("the tensor '{}' is of another network", state.name);
  return state;
}

bool Definition::is_strongly_typed() const {
  return (flags & kilnBit(NetworkDefinitionCreationFlag::kSTRONGLY_TYPED)) != 0;
}

// No flags mean an implicit batch in TensorRT 8 and an explicit one in 10, so the other calls decide.
// Programs call setMaxBatchSize last, but only a plugin's shapes differ before that.
bool Definition::has_implicit_batch() const {
  if (flags != 0 || is_parsed) return false;
  const auto lacks_batch = [](const ITensor* input) {
    const std::vector<Dimension>& shape = input->state().shape;
    return shape.size() <= 3 && std::ranges::none_of(shape, &Dimension::is_dynamic);
  };
  return builder_state->max_batch_size || (has_legacy_plugin && std::ranges::all_of(inputs, lacks_batch));
}

Probe& Definition::probe() const {
  if (!probe_ || probe_->batch_axes() != batch_axes()) probe_ = std::make_unique<Probe>(*this);
  return *probe_;
}

void Definition::changed(const ITensor& tensor) const {
  if (probe_) probe_->forget(tensor);
}

}  // namespace kiln::trt
