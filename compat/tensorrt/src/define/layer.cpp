#include <algorithm>

#include "layers/table.h"
#include "translate/probe.h"

namespace nvinfer1 {

using namespace kiln::trt;

namespace {

ITensor* visible_at(const std::vector<ITensor*>& tensors, int32_t index) {
  ITensor* tensor = index >= 0 && index < std::ssize(tensors) ? tensors[index] : nullptr;
  return tensor != nullptr && !tensor->state().is_hidden ? tensor : nullptr;
}

}  // namespace

ILayer::ILayer(LayerType type) : mState(std::make_unique<State>()) { mState->type = type; }
ILayer::~ILayer() = default;

LayerType ILayer::getType() const noexcept { return mState->type; }

void ILayer::setName(const char* name) noexcept {
  mState->network->log.attempt("ILayer::setName", [&] { mState->name = required(name, "the name"); });
}

const char* ILayer::getName() const noexcept { return mState->name.c_str(); }
void ILayer::setMetadata(const char* metadata) noexcept {
  mState->metadata = metadata != nullptr ? metadata : "";
}
const char* ILayer::getMetadata() const noexcept { return mState->metadata.c_str(); }

int32_t ILayer::getNbInputs() const noexcept { return static_cast<int32_t>(mState->inputs.size()); }
ITensor* ILayer::getInput(int32_t index) const noexcept { return visible_at(mState->inputs, index); }
int32_t ILayer::getNbOutputs() const noexcept { return static_cast<int32_t>(mState->outputs.size()); }
ITensor* ILayer::getOutput(int32_t index) const noexcept { return visible_at(mState->outputs, index); }

void ILayer::setInput(int32_t index, ITensor& tensor) noexcept {
  mState->network->log.attempt("ILayer::setInput", [&] {
    const int count = std::max(getNbInputs(), kind_of(getType()).most_inputs);
    if (index < 0 || index >= count) reject("'{}' has no input {}", mState->name, index);
    mState->network->own(tensor).users.push_back(this);
    mState->inputs.resize(std::max(getNbInputs(), index + 1));
    mState->inputs[index] = &tensor;
    changed();
  });
}

bool ILayer::State::asks_for_float32() const {
  const auto is_float32 = [](const auto& entry) { return entry.second == DataType::kFLOAT; };
  return precision == DataType::kFLOAT || std::ranges::any_of(output_types, is_float32);
}

void ILayer::setPrecision(DataType type) noexcept {
  mState->precision = type;
  changed();
}
DataType ILayer::getPrecision() const noexcept { return mState->precision.value_or(DataType::kFLOAT); }
bool ILayer::precisionIsSet() const noexcept { return mState->precision.has_value(); }
void ILayer::resetPrecision() noexcept {
  mState->precision.reset();
  changed();
}

void ILayer::setOutputType(int32_t index, DataType type) noexcept {
  mState->network->log.attempt("ILayer::setOutputType", [&] {
    item_at(mState->outputs, index, "output");
    to_native(type);
    mState->output_types[index] = type;
    changed();
  });
}

DataType ILayer::getOutputType(int32_t index) const noexcept {
  if (outputTypeIsSet(index)) return mState->output_types.at(index);
  const ITensor* output = getOutput(index);
  return output != nullptr ? output->getType() : DataType::kFLOAT;
}

bool ILayer::outputTypeIsSet(int32_t index) const noexcept { return mState->output_types.contains(index); }

void ILayer::resetOutputType(int32_t index) noexcept {
  mState->output_types.erase(index);
  changed();
}

bool ILayer::setNbRanks(int32_t nbRanks) noexcept {
  return mState->network->log.attempt("ILayer::setNbRanks", [&] {
    if (nbRanks != 1) refuse("an engine runs on one device, not {}", nbRanks);
  });
}

void ILayer::keepAlive(std::shared_ptr<const void> owner) noexcept {
  mState->network->weights_owners.push_back(std::move(owner));
}

void ILayer::changed() noexcept {
  for (const ITensor* output : mState->outputs) mState->network->changed(*output);
}

void ILayer::clearInput(int32_t index) noexcept {
  std::vector<ITensor*>& inputs = mState->inputs;
  if (index < getNbInputs()) inputs[index] = nullptr;
  while (!inputs.empty() && inputs.back() == nullptr) inputs.pop_back();
  changed();
}

int32_t ILayer::defaultAxis() const noexcept {
  const Definition& network = *mState->network;
  return network.log.guard(mState->name, [&] {
    return std::max(network.probe().facts(*mState->inputs.front()).rank() - network.batch_axes() - 3, 0);
  });
}

}  // namespace nvinfer1
