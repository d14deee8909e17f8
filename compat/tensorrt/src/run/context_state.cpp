#include "run/context_state.h"

#include <algorithm>

namespace nvinfer1 {

using namespace kiln::trt;
using kiln::Extents;

namespace {

constexpr std::size_t kOutputAlignment = 256;

bool is_fixed(const Extents& shape) { return std::ranges::count(shape, -1) == 0; }

}  // namespace

IExecutionContext::State::State(std::shared_ptr<ICudaEngine::State> owner,
                                ExecutionContextAllocationStrategy strategy)
    : engine(std::move(owner)), log(engine->log), engine_handle(engine), slots_(engine->bindings.size()) {
  config.setExecutionContextAllocationStrategy(strategy);
  for (const Binding& tensor : engine->bindings) own(tensor).is_watched = tensor.is_debug;
  set_profile(0);
}

IExecutionContext::State::Slot& IExecutionContext::State::edit(const Binding& tensor) {
  own(tensor).is_bound = false;
  return own(tensor);
}

void IExecutionContext::State::set_profile(int index) {
  const std::vector<kiln::TensorInfo>& inputs = item_at(engine->native_inputs, index, "profile");
  if (index != profile_) native_.reset();
  profile_ = index;
  for (const Binding& tensor : engine->bindings) {
    if (tensor.mode != TensorIOMode::kINPUT || tensor.is_shape_input()) continue;
    const kiln::TensorInfo& input = inputs[tensor.position];
    edit(tensor).shape =
        is_fixed(input.shape) || engine->max_batch > 0 ? std::optional(input.min) : std::nullopt;
  }
  is_memory_checked_ = false;
}

void IExecutionContext::State::set_shape(const Binding& input, const Extents& shape) {
  if (input.mode != TensorIOMode::kINPUT) reject("'{}' is not an input", input.name);
  if (input.is_shape_input()) {
    if (shape != input.shape)
      reject("the shape tensor '{}' has the shape {}", input.name, shape_text(input.shape));
    return;
  }
  Extents stored = input.layout.stored_shape(shape);
  if (slot(input).shape == stored) return;
  // The native context checks it, and changes nothing if it is wrong.
  native().set_input(input.name, input.element, stored, this);
  edit(input).shape = std::move(stored);
  is_memory_checked_ = false;
}

void IExecutionContext::State::set_batch(int size) {
  if (size < 1 || size > engine->max_batch)
    reject("the batch must have 1 to {} items, not {}", engine->max_batch, size);
  for (const Binding& tensor : engine->bindings) {
    if (tensor.mode != TensorIOMode::kINPUT || tensor.shape.front() != -1 ||
        slot(tensor).shape->front() == size)
      continue;
    edit(tensor).shape->front() = size;
    is_memory_checked_ = false;
  }
}

void IExecutionContext::State::set_memory(void* data, std::size_t size) {
  if (data == memory_ && size == memory_size_) return;
  memory_ = data;
  memory_size_ = size;
  is_memory_checked_ = false;
}

std::vector<const Binding*> IExecutionContext::State::unspecified() const {
  std::vector<const Binding*> missing;
  for (const Binding& tensor : engine->bindings) {
    const Slot& given = slot(tensor);
    const bool is_known =
        tensor.is_shape_input() ? given.address != nullptr || !given.values.empty() : given.shape.has_value();
    if (tensor.mode == TensorIOMode::kINPUT && !is_known) missing.push_back(&tensor);
  }
  return missing;
}

Extents IExecutionContext::State::shape_of(const Binding& tensor) {
  if (tensor.mode == TensorIOMode::kINPUT)
    return slot(tensor).shape ? tensor.layout.logical_shape(*slot(tensor).shape) : tensor.shape;
  if (is_fixed(tensor.shape) || !unspecified().empty()) return tensor.shape;
  // A caller with an allocator goes by -1 to know that it is needed. One without can learn the size only
  // here.
  if (slot(tensor).allocator == nullptr) return written_shape(tensor);
  return tensor.layout.logical_shape(shaped().predicted_output_shape(tensor.name));
}

Extents IExecutionContext::State::written_shape(const Binding& output) {
  return output.layout.logical_shape(shaped().output_shape(output.name));
}

kiln::Context& IExecutionContext::State::native() {
  if (native_ && generation_ == engine->generation) return *native_;
  generation_ = engine->generation;
  native_.reset();
  native_.emplace(engine->native().create_context(profile_));
  native_->set_output_allocator([this](const kiln::TensorInfo& output, const Extents&, std::size_t bytes) {
    return allocate(engine->binding(output.name.c_str()), bytes);
  });
  for (Slot& each : slots_) each.is_bound = false;
  is_memory_checked_ = false;
  return *native_;
}

// The values are read each time, since the caller may change them in place.
void IExecutionContext::State::bind_shape_input(const Binding& input) {
  Slot& given = own(input);
  Extents values = given.values;
  if (given.address != nullptr) {
    const kiln::Tensor held(input.element, {std::ssize(input.elements)}, given.address, nullptr);
    const kiln::Tensor wide = held.converted(Element::Int64);
    values.assign(wide.values<std::int64_t>().begin(), wide.values<std::int64_t>().end());
  }
  if (given.is_bound && values == given.values) return;
  given.is_bound = is_memory_checked_ = false;
  const Extents& least = engine->shape_values.at({input.name, profile_, OptProfileSelector::kMIN}).first;
  const Extents& most = engine->shape_values.at({input.name, profile_, OptProfileSelector::kMAX}).first;
  if (!std::ranges::equal(least, values, std::less_equal()) ||
      !std::ranges::equal(values, most, std::less_equal())) {
    reject("the shape tensor '{}' is {}, but its profile is {} to {}", input.name, shape_text(values),
           shape_text(least), shape_text(most));
  }
  for (std::size_t i = 0; i < values.size(); ++i) {
    const kiln::TensorInfo& carrier = engine->native_inputs[profile_][input.elements[i].input];
    native_->set_input(carrier.name, carrier.type, {values[i] - input.elements[i].offset, 0}, nullptr);
  }
  given.values = std::move(values);
}

kiln::Context& IExecutionContext::State::shaped() {
  if (const auto missing = unspecified(); !missing.empty())
    reject("the {} of the input '{}' must be set first",
           missing.front()->is_shape_input() ? "values" : "shape", missing.front()->name);
  kiln::Context& context = native();
  for (const Binding& tensor : engine->bindings) {
    if (tensor.mode != TensorIOMode::kINPUT) continue;
    Slot& given = own(tensor);
    if (tensor.is_shape_input()) {
      bind_shape_input(tensor);
    } else if (!given.is_bound) {
      // Any address will do for questions about shapes.
      context.set_input(tensor.name, tensor.element, *given.shape,
                        given.address != nullptr ? given.address : this);
    }
    given.is_bound = true;
  }
  return context;
}

void IExecutionContext::State::bind_output(const Binding& output) {
  Slot& given = own(output);
  // An allocator that stands beside an address is asked only where the data decides the size.
  const bool is_allocated =
      given.allocator != nullptr &&
      (given.address == nullptr || !is_fixed(native_->predicted_output_shape(output.name)));
  given.written = is_allocated ? nullptr : given.address;
  native_->set_output(output.name, given.written, SIZE_MAX);
  given.is_bound = true;
}

void* IExecutionContext::State::allocate(const Binding& output, std::size_t bytes) {
  Slot& given = own(output);
  if (given.allocator != nullptr) {
    return given.written = given.allocator->reallocateOutputAsync(
               output.name.c_str(), given.address, std::max<std::size_t>(bytes, 1), kOutputAlignment,
               static_cast<cudaStream_t>(stream_.handle));
  }
  if (output.mode == TensorIOMode::kOUTPUT && bytes > 0)
    reject("the output '{}' has neither an address nor an allocator", output.name);
  if (bytes > given.own_memory.size) given.own_memory = engine->device.allocate(bytes);
  return given.written = given.own_memory.data();
}

std::vector<kiln::LayerTime> IExecutionContext::State::run(kiln::Stream stream, bool is_timed) {
  kiln::Context& context = shaped();
  for (const Binding& tensor : engine->bindings) {
    const Slot& given = slot(tensor);
    if (tensor.mode != TensorIOMode::kINPUT) {
      if (!given.is_bound) bind_output(tensor);
    } else if (given.address == nullptr && given.shape && kiln::element_count(*given.shape) > 0) {
      reject("the input '{}' has no address", tensor.name);
    }
  }
  if (!std::exchange(is_memory_checked_, true)) {
    context.set_memory(nullptr, 0);
    if (memory_ != nullptr && memory_size_ >= context.memory_needed())
      context.set_memory(memory_, memory_size_);
  }
  stream_ = stream;
  if (is_timed) return context.time_layers(stream);
  context.enqueue(stream);
  return {};
}

}  // namespace nvinfer1
