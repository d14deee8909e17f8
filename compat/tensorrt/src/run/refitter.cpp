#include <algorithm>

#include "notes.h"
#include "run/refitter_state.h"

namespace nvinfer1 {

using namespace kiln::trt;

namespace {

int32_t list_names(const IRefitter::State& state, bool only_missing, int32_t size, const char** names) {
  int32_t count = 0;
  for (const auto& [name, value] : state.prototypes) {
    if (only_missing && !state.is_missing(name)) continue;
    if (names != nullptr && count < size) names[count] = name.c_str();
    ++count;
  }
  return count;
}

int32_t list_roles(const IRefitter::State& state, bool only_missing, int32_t size, const char** layers,
                   WeightsRole* roles) {
  int32_t count = 0;
  for (const IRefitter::State::Role& each : state.roles) {
    if (only_missing && !state.is_missing(each.weights)) continue;
    if (layers != nullptr && count < size) layers[count] = each.layer.c_str();
    if (roles != nullptr && count < size) roles[count] = each.role;
    ++count;
  }
  return count;
}

const IRefitter::State::Replacement& replacement(const IRefitter::State& state, const char* name) {
  const auto found = state.given.find(required(name, "the name"));
  if (found == state.given.end()) reject("no weights have been set for '{}'", name);
  return found->second;
}

}  // namespace

IRefitter::State::State(std::shared_ptr<ICudaEngine::State> owner, ILogger& logger)
    : engine(std::move(owner)), log(logger) {
  for (const auto& [name, value] : engine->native().weights())
    prototypes.emplace(name, kiln::Tensor(value.type(), value.shape(), nullptr, nullptr));
  for (int number = 0; number < EnumMax<WeightsRole>(); ++number) {
    const auto role = static_cast<WeightsRole>(number);
    const std::string prefix = notes::kWeights + role_name(role) + ' ';
    for (const auto& [key, name] : engine->metadata) {
      if (key.starts_with(prefix) && prototypes.contains(name))
        roles.push_back({key.substr(prefix.size()), role, name});
    }
  }
}

const kiln::Tensor& IRefitter::State::prototype(const char* name) const {
  const auto found = prototypes.find(required(name, "the name"));
  if (found == prototypes.end()) reject("the engine has no weights named '{}' that can be refitted", name);
  return found->second;
}

IRefitter* createInferRefitter(ICudaEngine& engine, ILogger& logger) noexcept {
  return Log(logger).guard("createInferRefitter", [&] {
    if (!engine.isRefittable()) reject("the engine was not built with kREFIT");
    return new IRefitter(engine, logger);
  });
}

IRefitter::IRefitter(ICudaEngine& engine, ILogger& logger)
    : mState(std::make_shared<State>(engine.state(), logger)) {}
IRefitter::~IRefitter() = default;

IReporting::Log& IRefitter::log() const noexcept { return mState->log; }

bool IRefitter::setNamedWeights(const char* name, Weights weights, TensorLocation location) noexcept {
  return log().attempt("setNamedWeights", [&] {
    const kiln::Tensor& prototype = mState->prototype(name);
    if (to_native(weights.type).element != prototype.type())
      reject("'{}' must be {}, not {}", name, to_string(prototype.type()), to_native(weights.type).name());
    if (is_packed(weights.type) && location != TensorLocation::kHOST)
      refuse("packed weights must be in host memory");
    mState->given[name] = {to_tensor(weights, prototype.shape()), location};
  });
}

bool IRefitter::setWeights(const char* layerName, WeightsRole role, Weights weights) noexcept {
  const char* name = log().guard("setWeights", [&] {
    const auto found = std::ranges::find_if(mState->roles, [&](const State::Role& each) {
      return each.layer == required(layerName, "the layer's name") && each.role == role;
    });
    if (found == mState->roles.end())
      reject("'{}' has no {} that can be refitted", required(layerName, "the layer's name"), role_name(role));
    return found->weights.c_str();
  });
  return name != nullptr && setNamedWeights(name, weights);
}

bool IRefitter::unsetNamedWeights(const char* name) noexcept {
  return name != nullptr && mState->given.erase(name) > 0;
}

Weights IRefitter::getNamedWeights(const char* name) const noexcept {
  return log().guard("getNamedWeights", [&] {
    const kiln::Tensor& value = replacement(*mState, name).value;
    return Weights{from_native({value.type()}), value.data(), value.size()};
  });
}

TensorLocation IRefitter::getWeightsLocation(const char* name) const noexcept {
  return log().guard(
      "getWeightsLocation", [&] { return replacement(*mState, name).location; }, TensorLocation::kHOST);
}

Weights IRefitter::getWeightsPrototype(const char* name) const noexcept {
  const auto find = [&] {
    const kiln::Tensor& value = mState->prototype(name);
    return Weights{from_native({value.type()}), nullptr, value.size()};
  };
  return log().guard("getWeightsPrototype", find, Weights{DataType::kFLOAT, nullptr, -1});
}

int32_t IRefitter::getAllWeights(int32_t size, const char** names) noexcept {
  return list_names(*mState, false, size, names);
}
int32_t IRefitter::getMissingWeights(int32_t size, const char** names) noexcept {
  return list_names(*mState, true, size, names);
}

int32_t IRefitter::getAll(int32_t size, const char** layerNames, WeightsRole* roles) noexcept {
  return list_roles(*mState, false, size, layerNames, roles);
}

int32_t IRefitter::getMissing(int32_t size, const char** layerNames, WeightsRole* roles) noexcept {
  return list_roles(*mState, true, size, layerNames, roles);
}

bool IRefitter::refitCudaEngineAsync(cudaStream_t stream) noexcept {
  return log().attempt("refitCudaEngine", [&] {
    if (getMaxThreads() != 1) log().note_idle("setMaxThreads", "a refit uses the cores that the process may");
    if (getWeightsValidation())
      log().note_idle("setWeightsValidation", "a refit chooses the types of its new weights as a build does");
    ICudaEngine::State& engine = *mState->engine;
    kiln::TensorMap weights;
    for (const auto& [name, given] : mState->given) {
      kiln::Tensor& value = weights[name] = given.value;
      if (given.location == TensorLocation::kHOST) continue;
      value = kiln::Tensor(value.type(), value.shape());
      engine.device.copy(value.mutable_data(), given.value.data(), value.byte_size(), {stream});
    }
    engine.device.synchronize({stream});
    engine.replace(engine.native().refitted(weights, log().native()));
  });
}

bool IRefitter::setDynamicRange(const char* /*tensorName*/, float /*min*/, float /*max*/) noexcept {
  return log().attempt("setDynamicRange",
                       [] { reject("the ranges of an engine are fixed when it is built"); });
}

}  // namespace nvinfer1
