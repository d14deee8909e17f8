#include "run/engine_state.h"

#include <algorithm>
#include <sstream>

#include "notes.h"

namespace nvinfer1 {

using namespace kiln::trt;
using kiln::Extents;
using kiln::TensorInfo;

ICudaEngine::State::State(kiln::Engine built, const Log& origin)
    : log(origin), device(built.device()), metadata(built.metadata()), native_(std::move(built)) {
  max_batch = static_cast<int>(number(notes::kMaxBatch, 0));
  for (int profile = 0; profile < native_.profile_count(); ++profile)
    native_inputs.push_back(native_.inputs(profile));
  add_inputs();
  add_outputs();
  const auto is_io = [](const Binding& each) { return each.mode != TensorIOMode::kNONE; };
  io_count =
      static_cast<int>(std::stable_partition(bindings.begin(), bindings.end(), is_io) - bindings.begin());
  for (std::size_t i = 0; i < bindings.size(); ++i) {
    if (!positions_.emplace(bindings[i].name, i).second)
      refuse("'{}' is both an input and an output", bindings[i].name);
  }
  for (int profile = 0; profile < native_.profile_count(); ++profile) {
    for (const Binding& each : std::span(bindings).first(io_count))
      binding_names.push_back(profile == 0 ? each.name : text("{} [profile {}]", each.name, profile));
  }
}

void ICudaEngine::State::add_binding(const TensorInfo& info, TensorIOMode mode, std::size_t position) {
  Binding added{.name = info.name, .mode = mode, .position = position, .element = info.type};
  added.type = static_cast<DataType>(
      number(notes::kNarrowType + info.name, static_cast<int>(from_native({info.type}))));
  if (to_native(added.type).element != info.type)
    refuse("'{}' has the type {}, which TensorRT's interface lacks", info.name, to_string(info.type));
  added.is_debug = mode == TensorIOMode::kNONE || metadata.contains(notes::kDebugBinding + info.name);
  added.layout = kiln::Layout::of(metadata, info.name);
  added.format_description = text("{} in the layout {}", to_native(added.type).name(), added.layout.name());
  Extents shape = info.shape;
  for (int profile = 1; profile < native_.profile_count(); ++profile) {
    const Extents& other = (mode == TensorIOMode::kINPUT ? native_.inputs(profile) : native_.outputs(profile))
                               .at(position)
                               .shape;
    if (other.size() != shape.size()) refuse("the rank of '{}' differs between the profiles", info.name);
    for (std::size_t axis = 0; axis < shape.size(); ++axis)
      shape[axis] = shape[axis] == other[axis] ? shape[axis] : -1;
  }
  added.shape = added.layout.logical_shape(std::move(shape));
  to_caller(added.shape);
  bindings.push_back(std::move(added));
}

void ICudaEngine::State::add_inputs() {
  for (std::size_t position = 0; position < native_inputs.front().size(); ++position) {
    const TensorInfo& info = native_inputs.front()[position];
    const auto note = metadata.find(notes::kShapeElement + info.name);
    if (note == metadata.end()) {
      add_binding(info, TensorIOMode::kINPUT, position);
      continue;
    }
    std::istringstream fields(note->second);
    std::int64_t offset = 0;
    int type = 0;
    int rank = 0;
    if (!(fields >> offset >> type >> rank) || fields.get() != ' ')
      reject("the note on '{}' is damaged", info.name);
    const std::string name(std::istreambuf_iterator<char>(fields), {});
    if (bindings.empty() || bindings.back().name != name) {
      bindings.push_back({.name = name, .mode = TensorIOMode::kINPUT, .type = static_cast<DataType>(type)});
      bindings.back().element = to_native(bindings.back().type).element;
      bindings.back().format_description = "a shape tensor";
    }
    Binding& tensor = bindings.back();
    tensor.elements.push_back({position, offset});
    tensor.shape = Extents(rank > 0 ? 1 : 0, std::ssize(tensor.elements));
    for (int profile = 0; profile < std::ssize(native_inputs); ++profile) {
      const TensorInfo& range = native_inputs[profile].at(position);
      int select = 0;
      for (const Extents* sizes : {&range.min, &range.opt, &range.max}) {
        auto& [wide, narrow] = shape_values[{name, profile, static_cast<OptProfileSelector>(select++)}];
        narrow.push_back(static_cast<int32_t>(wide.emplace_back(sizes->at(0) + offset)));
      }
    }
  }
}

void ICudaEngine::State::add_outputs() {
  for (std::size_t position = 0; position < native_.outputs().size(); ++position) {
    const TensorInfo& info = native_.outputs()[position];
    const bool is_hidden = metadata.contains(notes::kDebugTensor + info.name);
    add_binding(info, is_hidden ? TensorIOMode::kNONE : TensorIOMode::kOUTPUT, position);
  }
}

const Binding& ICudaEngine::State::binding(const char* name) const {
  const auto found = positions_.find(required(name, "the tensor's name"));
  if (found == positions_.end()) reject("the engine has no tensor named '{}'", name);
  return bindings[found->second];
}

Dims ICudaEngine::State::to_caller(const Extents& shape) const {
  return to_dims(std::span(shape).subspan(max_batch > 0 && !shape.empty() ? 1 : 0));
}

std::int64_t ICudaEngine::State::number(const std::string& key, std::int64_t fallback) const {
  const auto found = metadata.find(key);
  return found != metadata.end() ? std::strtoll(found->second.c_str(), nullptr, 10) : fallback;
}

std::size_t ICudaEngine::State::memory_needed(int profile) const {
  const std::vector<TensorInfo>& inputs = item_at(native_inputs, profile, "profile");
  const kiln::Engine engine = native();
  const kiln::MemoryUse tuned = engine.memory_use(profile);
  constexpr std::size_t kAlignment = 256;
  const std::size_t at_least = tuned.activations + tuned.scratch + kAlignment;
  if (engine.lacks_weights()) return at_least;
  kiln::Context context = engine.create_context(profile);
  try {
    for (const TensorInfo& input : inputs) {
      Extents shape = input.max;
      for (std::size_t axis = 0; axis < shape.size(); ++axis)
        shape[axis] = shape[axis] < 0 ? input.opt[axis] : shape[axis];
      context.set_input(input.name, input.type, shape, &context);
    }
    return std::max(at_least, context.memory_needed());
  } catch (const kiln::Error& error) {
    // The model need not accept the largest size of each input at once.
    if (error.kind() != kiln::ErrorKind::InvalidArgument) throw;
    return at_least;
  }
}

kiln::Engine ICudaEngine::State::native() const {
  const std::scoped_lock lock(mutex_);
  return native_;
}

void ICudaEngine::State::replace(kiln::Engine refitted) {
  const std::scoped_lock lock(mutex_);
  native_ = std::move(refitted);
  ++generation;
}

}  // namespace nvinfer1
