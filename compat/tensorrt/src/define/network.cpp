// INetworkDefinition, other than adding layers.

#include <algorithm>

#include "define/definition.h"

namespace nvinfer1 {

using namespace kiln::trt;

IReporting::Log& INetworkDefinition::log() const noexcept { return mState->log; }
IBuilder& INetworkDefinition::getBuilder() const noexcept { return mState->builder; }

void INetworkDefinition::setName(const char* name) noexcept {
  log().attempt("setName", [&] { mState->name = required(name, "the name"); });
}

const char* INetworkDefinition::getName() const noexcept { return mState->name.c_str(); }
NetworkDefinitionCreationFlags INetworkDefinition::getFlags() const noexcept { return mState->flags; }
bool INetworkDefinition::hasImplicitBatchDimension() const noexcept { return mState->has_implicit_batch(); }

int32_t INetworkDefinition::getNbLayers() const noexcept {
  return static_cast<int32_t>(mState->layers.size());
}
int32_t INetworkDefinition::getNbInputs() const noexcept {
  return static_cast<int32_t>(mState->inputs.size());
}
int32_t INetworkDefinition::getNbOutputs() const noexcept {
  return static_cast<int32_t>(mState->outputs.size());
}

ILayer* INetworkDefinition::getLayer(int32_t index) const noexcept {
  return log().guard("getLayer", [&] { return item_at(mState->layers, index, "layer").get(); });
}

ITensor* INetworkDefinition::getInput(int32_t index) const noexcept {
  return log().guard("getInput", [&] { return item_at(mState->inputs, index, "input"); });
}

ITensor* INetworkDefinition::getOutput(int32_t index) const noexcept {
  return log().guard("getOutput", [&] { return item_at(mState->outputs, index, "output"); });
}

ITensor* INetworkDefinition::addInput(const char* name, DataType type, const Dims& dimensions) noexcept {
  return log().guard("addInput", [&] {
    const kiln::Extents sizes = to_extents(dimensions);
    if (std::ranges::any_of(sizes, [](std::int64_t size) { return size < -1; }))
      reject("the shape {} has a size below -1", shape_text(sizes));
    return &mState->add_input(required(name, "the name"), to_native(type), {sizes.begin(), sizes.end()});
  });
}

void INetworkDefinition::removeTensor(ITensor& tensor) noexcept {
  log().attempt("removeTensor", [&] {
    ITensor::State& state = mState->own(tensor);
    const auto reads_it = [&](const ILayer* user) {
      return std::ranges::count(user->state().inputs, &tensor) > 0;
    };
    if (!state.is_input || state.is_output || std::ranges::any_of(state.users, reads_it))
      reject("'{}' is in use, or is not an input", state.name);
    std::erase(mState->inputs, &tensor);
    state.is_input = state.is_debug = false;
    mState->changed(tensor);
  });
}

void INetworkDefinition::markOutput(ITensor& tensor) noexcept {
  log().attempt("markOutput", [&] { mState->mark_output(tensor); });
}
void INetworkDefinition::unmarkOutput(ITensor& tensor) noexcept { unmarkOutputForShapes(tensor); }

bool INetworkDefinition::markOutputForShapes(ITensor& /*tensor*/) noexcept {
  return log().attempt("markOutputForShapes",
                       [] { refuse("no output can be in host memory; use markOutput"); });
}

bool INetworkDefinition::unmarkOutputForShapes(ITensor& tensor) noexcept {
  return log().guard("unmarkOutput", [&] {
    mState->own(tensor).is_output = false;
    return std::erase(mState->outputs, &tensor) > 0;
  });
}

bool INetworkDefinition::markDebug(ITensor& tensor) noexcept {
  return log().attempt("markDebug", [&] { mState->own(tensor).is_debug = true; });
}

bool INetworkDefinition::unmarkDebug(ITensor& tensor) noexcept {
  return log().attempt("unmarkDebug", [&] { mState->own(tensor).is_debug = false; });
}

bool INetworkDefinition::isDebugTensor(const ITensor& tensor) const noexcept {
  return tensor.state().is_debug;
}

bool INetworkDefinition::markUnfusedTensorsAsDebugTensors() noexcept {
  mState->debugs_every_tensor = true;
  return true;
}

bool INetworkDefinition::unmarkUnfusedTensorsAsDebugTensors() noexcept {
  mState->debugs_every_tensor = false;
  return true;
}

bool INetworkDefinition::setWeightsName(Weights weights, const char* name) noexcept {
  return log().attempt("setWeightsName", [&] {
    required(weights.values, "the address of the weights");
    if (*required(name, "the name") == '\0') reject("the name is empty");
    for (const auto& [values, taken] : mState->weights_names) {
      if (taken == name && values != weights.values) reject("other weights are named '{}'", taken);
    }
    mState->weights_names[weights.values] = name;
  });
}

bool INetworkDefinition::markWeightsRefittable(const char* name) noexcept {
  return log().attempt("markWeightsRefittable",
                       [&] { mState->refittable_weights.insert(required(name, "the name")); });
}

bool INetworkDefinition::unmarkWeightsRefittable(const char* name) noexcept {
  return name != nullptr && mState->refittable_weights.erase(name) > 0;
}

bool INetworkDefinition::areWeightsMarkedRefittable(const char* name) const noexcept {
  return name != nullptr && mState->refittable_weights.contains(name);
}

}  // namespace nvinfer1
