#include <algorithm>
#include <cmath>

#include "translate/probe.h"

namespace nvinfer1 {

using namespace kiln::trt;

namespace {

/// Changes the shape of an input.
template <class Edit>
void edit_input(const ITensor& tensor, std::string_view call, const Edit& edit) {
  ITensor::State& state = tensor.state();
  state.network->log.attempt(call, [&] {
    if (!state.is_input) reject("'{}' is not an input", state.name);
    edit(state);
    state.network->changed(tensor);
  });
}

}  // namespace

ITensor::ITensor() : mState(std::make_unique<State>()) {}
ITensor::~ITensor() = default;

void ITensor::setName(const char* name) noexcept {
  mState->network->log.attempt("ITensor::setName", [&] { mState->name = required(name, "the name"); });
}

const char* ITensor::getName() const noexcept { return mState->name.c_str(); }
bool ITensor::isNetworkInput() const noexcept { return mState->is_input; }
bool ITensor::isNetworkOutput() const noexcept { return mState->is_output; }

void ITensor::setDimensions(const Dims& dimensions) noexcept {
  edit_input(*this, "ITensor::setDimensions", [&](State& input) {
    const kiln::Extents sizes = to_extents(dimensions);
    if (std::ranges::any_of(sizes, [](std::int64_t size) { return size < -1; }))
      reject("the shape {} has a size below -1", shape_text(sizes));
    input.shape.resize(sizes.size());
    for (std::size_t axis = 0; axis < sizes.size(); ++axis) input.shape[axis].size = sizes[axis];
  });
}

Dims ITensor::getDimensions() const noexcept {
  const Definition& network = *mState->network;
  const auto find = [&] {
    const Facts facts = network.probe().facts(*this);
    return to_dims(std::span(facts.shape).subspan(network.batch_axes()));
  };
  return network.log.guard("ITensor::getDimensions", find, kNoDims);
}

void ITensor::setDimensionName(int32_t index, const char* name) noexcept {
  edit_input(*this, "ITensor::setDimensionName",
             [&](State& input) { item_at(input.shape, index, "axis").name = name != nullptr ? name : ""; });
}

const char* ITensor::getDimensionName(int32_t index) const noexcept {
  const bool has_name = index >= 0 && index < std::ssize(mState->shape) && !mState->shape[index].name.empty();
  return has_name ? mState->shape[index].name.c_str() : nullptr;
}

void ITensor::setBroadcastAcrossBatch(bool broadcast) noexcept {
  edit_input(*this, "ITensor::setBroadcastAcrossBatch",
             [&](State& input) { input.is_broadcast = broadcast; });
}

bool ITensor::getBroadcastAcrossBatch() const noexcept { return mState->is_broadcast; }

void ITensor::setType(DataType type) noexcept {
  mState->network->log.attempt("ITensor::setType", [&] {
    const NativeType native = to_native(type);
    mState->io_type = type;
    // Layers go on reading the type that they were added to.
    if (!mState->is_input || !mState->users.empty()) return;
    mState->declared_type = native;
    mState->network->changed(*this);
  });
}

DataType ITensor::getType() const noexcept {
  if (mState->io_type && (mState->is_input || mState->is_output)) return *mState->io_type;
  if (mState->is_input) return from_native(mState->declared_type);
  const Definition& network = *mState->network;
  return network.log.guard("ITensor::getType",
                           [&] { return from_native(network.probe().facts(*this).native()); });
}

bool ITensor::isShapeTensor() const noexcept {
  const Definition& network = *mState->network;
  return network.log.guard("ITensor::isShapeTensor", [&] { return network.probe().decides_sizes(*this); });
}

bool ITensor::setDynamicRange(float min, float max) noexcept {
  return mState->network->log.attempt("ITensor::setDynamicRange", [&] {
    if (!std::isfinite(min) || !std::isfinite(max) || min > max) reject("{} to {} is not a range", min, max);
    mMin = min;
    mMax = max;
    if (mState->is_input) mState->network->changed(*this);
  });
}

}  // namespace nvinfer1
