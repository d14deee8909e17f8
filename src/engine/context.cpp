#include <algorithm>
#include <optional>
#include <utility>

#include "engine/engine_impl.h"
#include "engine/executor.h"
#include "engine/layer_timer.h"
#include "engine/memory_plan.h"
#include "support/error.h"
#include "support/memory.h"

namespace kiln {
namespace engine {
namespace {

/// Inputs and outputs in the caller's device memory.
class BoundCall final : public Destination {
 public:
  explicit BoundCall(const CompiledProfile& profile)
      : profile_(profile), inputs_(signature().inputs().size()), outputs_(signature().outputs().size()) {}

  void set_input(std::string_view name, DataType type, const Extents& shape, const void* data) {
    const std::size_t input = signature().input_index(name);
    signature().set_argument(input, type, shape, data, inputs_[input]);
    has_run_ = false;
  }

  void set_output(std::string_view name, void* data, std::size_t capacity) {
    Output& output = outputs_[signature().output_index(name)];
    output.data = data;
    output.capacity = capacity;
  }

  void set_allocator(Context::OutputAllocator allocator) { allocator_ = std::move(allocator); }

  Extents output_shape(std::string_view name) const {
    return has_run_ ? outputs_[signature().output_index(name)].shape : predicted_output_shape(name);
  }

  Extents predicted_output_shape(std::string_view name) const {
    const Shape& declared = signature().output_shape(signature().output_index(name));
    const Bindings sizes = sizes_for(declared);
    Extents shape;
    for (const Dim& dim : declared) shape.push_back(dim.try_evaluate(sizes).value_or(-1));
    return shape;
  }

  Extents max_output_shape(std::string_view name) const {
    const Shape& declared = signature().output_shape(signature().output_index(name));
    return signature().limits().largest(declared, sizes_for(declared));
  }

  std::size_t memory_needed() const {
    Bindings sizes;
    const auto is_dynamic = [](const TensorInfo& input) { return std::ranges::count(input.shape, -1) > 0; };
    if (std::ranges::any_of(signature().inputs(), is_dynamic)) sizes = checked_sizes();
    const MemoryUse use = profile_.memory_use(sizes);
    return use.activations + use.scratch + kArenaAlignment;
  }

  void run(Executor& executor, Stream stream, Observer* observer) {
    has_run_ = false;
    executor.run(inputs_, *this, stream, observer);
    has_run_ = true;
  }

 private:
  struct Output {
    void* data = nullptr;
    std::size_t capacity = 0;
    Extents shape;
  };

  const Signature& signature() const { return profile_.signature; }

  /// Those of the bound inputs, which a fixed shape does not need.
  Bindings sizes_for(const Shape& shape) const { return is_static(shape) ? Bindings() : checked_sizes(); }

  Bindings checked_sizes() const {
    Bindings sizes;
    signature().bind_sizes(inputs_, sizes);
    check_guards(profile_.program.segments.front().guards, sizes);
    return sizes;
  }

  void* place(std::size_t index, const Extents& shape, std::size_t bytes) override {
    const TensorInfo& info = signature().outputs()[index];
    Output& output = outputs_[index];
    output.shape = shape;
    if (output.data != nullptr) {
      if (bytes <= output.capacity) return output.data;
      fail(ErrorKind::InvalidArgument, "output '{}' is {}{} and needs {} bytes, but is bound to {}",
           info.name, info.type, shape, bytes, output.capacity);
    }
    void* allocated = allocator_ ? allocator_(info, shape, bytes) : nullptr;
    if (allocated != nullptr || bytes == 0) return allocated;
    if (allocator_) {
      fail(ErrorKind::OutOfMemory, "the output allocator gave no memory for the {} of '{}'",
           format_bytes(bytes), info.name);
    }
    fail(ErrorKind::InvalidArgument, "output '{}' is not bound, and there is no output allocator", info.name);
  }

  const CompiledProfile& profile_;
  std::vector<Argument> inputs_;
  std::vector<Output> outputs_;
  Context::OutputAllocator allocator_;
  bool has_run_ = false;
};

/// Inputs and outputs in host tensors. A GPU gets them through memory that is kept, so that recordings
/// replay.
class HostCall final : public Destination {
 public:
  HostCall(const Signature& signature, Executor& executor)
      : signature_(signature),
        executor_(executor),
        workspace_(executor.workspace()),
        is_gpu_(workspace_.backend.is_gpu()),
        inputs_(signature_.inputs().size()),
        outputs_(signature_.outputs().size()),
        device_inputs_(inputs_.size()),
        device_outputs_(outputs_.size()),
        stream_(workspace_.backend.create_stream()) {}

  TensorMap run(const TensorMap& inputs) {
    for (Argument& argument : inputs_) argument.is_set = false;
    for (const auto& [name, tensor] : inputs) {
      const std::size_t input = signature_.input_index(name);
      signature_.set_argument(input, tensor.type(), tensor.shape(), tensor.data(), inputs_[input]);
    }
    signature_.bind_sizes(inputs_, workspace_.sizes);

    if (is_gpu_) {
      run_through_device_memory();
    } else {
      executor_.run(inputs_, *this, *stream_);
    }
    TensorMap outputs;
    for (std::size_t i = 0; i < outputs_.size(); ++i) {
      outputs.emplace(signature_.outputs()[i].name, std::move(outputs_[i]));
    }
    return outputs;
  }

 private:
  void run_through_device_memory() {
    workspace_.stream = *stream_;
    workspace_.is_captured = false;
    for (std::size_t i = 0; i < inputs_.size(); ++i) {
      void* uploaded = workspace_.reserve(device_inputs_[i], inputs_[i].bytes);
      workspace_.copy(uploaded, inputs_[i].data, inputs_[i].bytes);
      inputs_[i].data = uploaded;
    }
    executor_.run(inputs_, *this, *stream_);
    for (std::size_t i = 0; i < outputs_.size(); ++i) {
      workspace_.copy(outputs_[i].mutable_data(), device_outputs_[i].data(), outputs_[i].byte_size());
    }
    workspace_.backend.synchronize(*stream_);
  }

  void* place(std::size_t output, const Extents& shape, std::size_t bytes) override {
    outputs_[output] = Tensor(signature_.outputs()[output].type, shape);
    return is_gpu_ ? workspace_.reserve(device_outputs_[output], bytes) : outputs_[output].mutable_data();
  }

  const Signature& signature_;
  Executor& executor_;
  Workspace& workspace_;
  bool is_gpu_;
  std::vector<Argument> inputs_;
  std::vector<Tensor> outputs_;
  std::vector<DeviceMemory> device_inputs_;
  std::vector<DeviceMemory> device_outputs_;
  std::shared_ptr<const Stream> stream_;
};

}  // namespace
}  // namespace engine

class __attribute__((visibility("hidden"))) Context::Impl {
 public:
  Impl(std::shared_ptr<const Engine::Impl> shared, int index)
      : owner(std::move(shared)),
        profile(owner->profile(index)),
        executor(profile.program, profile.signature, *owner->backend),
        bound(profile) {}

  static Context make(std::shared_ptr<const Engine::Impl> shared, int index) {
    return Context(std::make_unique<Impl>(std::move(shared), index));
  }

  /// First, so that the kernels outlive their launches.
  std::shared_ptr<const Engine::Impl> owner;
  const engine::CompiledProfile& profile;
  engine::Executor executor;
  engine::BoundCall bound;
  std::optional<engine::HostCall> host;
};

Context engine::make_context(std::shared_ptr<const Engine::Impl> engine, int profile) {
  engine->require_runnable();
  return Context::Impl::make(std::move(engine), profile);
}

Context::Context(std::unique_ptr<Impl> impl) : impl_(std::move(impl)) {}
Context::Context(Context&&) noexcept = default;
Context& Context::operator=(Context&&) noexcept = default;
Context::~Context() = default;

TensorMap Context::run(const TensorMap& inputs) {
  return reporting_lack_of_memory([&] {
    if (!impl_->host) impl_->host.emplace(impl_->profile.signature, impl_->executor);
    return impl_->host->run(inputs);
  });
}

void Context::set_input(std::string_view name, DataType type, const Extents& shape, const void* data) {
  impl_->bound.set_input(name, type, shape, data);
}

void Context::set_output(std::string_view name, void* data, std::size_t capacity) {
  impl_->bound.set_output(name, data, capacity);
}

void Context::set_output_allocator(OutputAllocator allocator) {
  impl_->bound.set_allocator(std::move(allocator));
}

Extents Context::output_shape(std::string_view name) const { return impl_->bound.output_shape(name); }

Extents Context::predicted_output_shape(std::string_view name) const {
  return impl_->bound.predicted_output_shape(name);
}

Extents Context::max_output_shape(std::string_view name) const { return impl_->bound.max_output_shape(name); }

void Context::set_memory(void* data, std::size_t capacity) {
  impl_->executor.workspace().lent = {static_cast<std::byte*>(data), data != nullptr ? capacity : 0};
}

std::size_t Context::memory_needed() const { return impl_->bound.memory_needed(); }

void Context::enqueue(Stream stream) {
  reporting_lack_of_memory([&] { impl_->bound.run(impl_->executor, stream, nullptr); });
}

std::vector<LayerTime> Context::time_layers(Stream stream) {
  return reporting_lack_of_memory([&] {
    engine::LayerTimer timer;
    impl_->bound.run(impl_->executor, stream, &timer);
    impl_->owner->backend->synchronize(stream);
    std::vector<LayerTime> times;
    for (const LayerInfo& step : impl_->profile.steps) times.push_back({step.name, 0});
    for (const engine::StepTime& time : timer.take()) times[time.step].milliseconds += time.milliseconds;
    return times;
  });
}

void Context::set_graph_replay(bool enabled) { impl_->executor.set_graph_replay(enabled); }

}  // namespace kiln
