#include "inference.h"

#include <algorithm>
#include <limits>

#include "console.h"
#include "debug_tensors.h"
#include "shapes.h"

namespace kilnexec {
namespace {

/// A dimension with no limit counts at its tuned size.
std::size_t memory_for_largest_shapes(const kiln::Engine& engine, int profile) {
  kiln::Context context = engine.create_context(profile);
  const std::max_align_t never_read{};
  for (const kiln::TensorInfo& input : engine.inputs(profile)) {
    kiln::Extents shape;
    for (std::size_t axis = 0; axis < input.max.size(); ++axis)
      shape.push_back(std::max(input.max[axis], input.opt[axis]));
    context.set_input(input.name, input.type, shape, &never_read);
  }
  return context.memory_needed();
}

}  // namespace

Inference::Inference(const kiln::Engine& engine, int profile, const std::vector<NamedTensor>& inputs)
    : engine_(engine),
      profile_(profile),
      device_(engine.device()),
      upload_stream_(device_.create_stream()),
      compute_stream_(device_.create_stream()),
      download_stream_(device_.create_stream()),
      context_(engine.create_context(profile)) {
  for (const auto& [name, values, layout] : inputs) {
    Buffer& buffer = inputs_.emplace_back(Buffer{name, Role::Input, values.type(), layout});
    resize(buffer, values.shape());
    context_.set_input(name, buffer.type, buffer.shape, buffer.device.data());
  }
  replace_inputs(inputs);

  for (const kiln::TensorInfo& output : engine.outputs(profile)) bind_output(output);
  context_.set_output_allocator([this](const kiln::TensorInfo& output, const kiln::Extents& shape, auto) {
    Buffer& buffer = *std::ranges::find(outputs_, output.name, &Buffer::name);
    resize(buffer, shape);
    return buffer.device.data();
  });
}

void Inference::bind_output(const kiln::TensorInfo& output) {
  const kiln::Metadata& metadata = engine_.metadata();
  const Role role = is_only_for_debugging(metadata, output.name) ? Role::Debug : Role::Output;
  const kiln::Extents shape = context_.output_shape(output.name);
  Buffer& buffer = outputs_.emplace_back(
      Buffer{output.name, role, output.type, kiln::Layout::of(metadata, output.name), shape});
  if (std::ranges::count(shape, -1) > 0) return;
  resize(buffer, shape);
  context_.set_output(output.name, buffer.device.data(), buffer.bytes);
}

std::size_t Inference::lend_memory(AllocationStrategy strategy) {
  std::size_t bytes = context_.memory_needed();
  for (int profile = 0; profile < engine_.profile_count(); ++profile) {
    if (strategy == AllocationStrategy::Static ||
        (strategy == AllocationStrategy::Profile && profile == profile_))
      bytes = std::max(bytes, memory_for_largest_shapes(engine_, profile));
  }
  lent_ = device_.allocate(bytes);
  context_.set_memory(lent_.data(), bytes);
  return bytes;
}

void Inference::replace_inputs(const std::vector<NamedTensor>& inputs) {
  synchronize();
  for (std::size_t i = 0; i < inputs_.size(); ++i)
    std::ranges::copy(inputs[i].stored.bytes(), static_cast<std::byte*>(inputs_[i].host.data()));
  upload_inputs();
  synchronize();
}

void Inference::log_outputs() const {
  for (const Buffer& output : outputs_) {
    info("{} {}: {}", output.role == Role::Debug ? "Debug tensor" : "Output", output.name,
         describe_tensor(output.type, output.shape, output.layout));
  }
}

void Inference::resize(Buffer& buffer, const kiln::Extents& shape) {
  const auto count = static_cast<std::size_t>(kiln::element_count(shape));
  if (count > std::numeric_limits<std::size_t>::max() / kiln::size_of(buffer.type)) {
    reject("'{}' is too large with shape {}", buffer.name, shape_text(shape));
  }
  buffer.shape = shape;
  buffer.bytes = count * kiln::size_of(buffer.type);
  if (buffer.device.data() && buffer.bytes <= buffer.device.size) return;

  // Queued work may still use the old memory. An empty tensor gets a byte, since null would unbind it.
  synchronize();
  const std::size_t capacity = std::max<std::size_t>(buffer.bytes, 1);
  buffer.device = device_.allocate(capacity);
  buffer.host = device_.is_gpu() ? device_.allocate_pinned(capacity) : buffer.device;
}

void Inference::upload_inputs() {
  if (!device_.is_gpu()) return;
  for (const Buffer& input : inputs_) {
    if (input.bytes > 0) device_.copy(input.device.data(), input.host.data(), input.bytes, upload_stream());
  }
}

void Inference::download(Role role) {
  if (!device_.is_gpu()) return;
  for (const Buffer& output : outputs_) {
    if (output.role == role && output.bytes > 0)
      device_.copy(output.host.data(), output.device.data(), output.bytes, download_stream());
  }
}

void Inference::synchronize() const {
  for (const kiln::Stream stream : {upload_stream(), compute_stream(), download_stream()})
    device_.synchronize(stream);
}

std::vector<NamedTensor> Inference::tensors(Role role) {
  synchronize();
  download(role);
  synchronize();
  std::vector<NamedTensor> found;
  for (const Buffer& buffer : role == Role::Input ? inputs_ : outputs_) {
    if (buffer.role != role) continue;
    found.push_back(
        {buffer.name, {buffer.type, buffer.shape, buffer.host.data(), buffer.host.address}, buffer.layout});
  }
  return found;
}

}  // namespace kilnexec
