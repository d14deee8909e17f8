#include "engine/executor.h"

#include <algorithm>
#include <cstdint>

#include "engine/nvtx_range.h"
#include "support/error.h"

namespace kiln::engine {
namespace {

bool suits_kernels(const void* address) {
  constexpr std::uintptr_t kOperandAlignment = 16;
  return address != nullptr && reinterpret_cast<std::uintptr_t>(address) % kOperandAlignment == 0;
}

bool overlap(const void* a, std::size_t a_bytes, const void* b, std::size_t b_bytes) {
  const auto a_begin = reinterpret_cast<std::uintptr_t>(a);
  const auto b_begin = reinterpret_cast<std::uintptr_t>(b);
  return std::max(a_begin, b_begin) < std::min(a_begin + a_bytes, b_begin + b_bytes);
}

}  // namespace

Executor::Executor(const Program& program, const Signature& signature, tune::Backend& backend)
    : signature_(signature),
      workspace_(backend),
      frame_(program, workspace_),
      input_addresses_(program.inputs.size()),
      input_copies_(program.inputs.size()),
      outputs_(program.outputs.size()) {
  set_graph_replay(true);
}

void Executor::run(std::span<const Argument> inputs, Destination& outputs, Stream stream,
                   Observer* observer) {
  const NvtxRange range("Inference");
  signature_.bind_sizes(inputs, workspace_.sizes);
  workspace_.stream = stream;
  workspace_.observer = observer;
  workspace_.has_read_data = false;
  workspace_.is_captured = workspace_.backend.is_capturing(stream);
  if (workspace_.is_captured) {
    if (observer != nullptr)
      fail(ErrorKind::InvalidArgument, "cannot profile a stream that is being captured");
    if (const std::optional<HostStep>& step = frame_.program().segments.front().host_step) {
      throw Error(ErrorKind::Unsupported,
                  "the host must read data here, so the engine cannot be captured into a CUDA graph",
                  step->name);
    }
  }

  for (std::size_t i = 0; i < inputs.size(); ++i) {
    input_addresses_[i] = const_cast<void*>(inputs[i].data);
    if (suits_kernels(inputs[i].data)) continue;
    input_addresses_[i] = workspace_.reserve(input_copies_[i], inputs[i].bytes);
    workspace_.copy(input_addresses_[i], inputs[i].data, inputs[i].bytes);
  }
  inputs_ = inputs;
  destination_ = &outputs;
  for (Output& output : outputs_) output.bytes = 0;

  frame_.run(input_addresses_, *this);

  for (const Output& output : outputs_) {
    if (output.is_copied) workspace_.copy(output.address, output.copy.data(), output.bytes);
  }
}

void* Executor::place(std::size_t output, const Extents& shape, std::size_t bytes) {
  void* address = destination_->place(output, shape, bytes);
  for (std::size_t other = 0; other < outputs_.size(); ++other) {
    if (!overlap(address, bytes, outputs_[other].address, outputs_[other].bytes)) continue;
    fail(ErrorKind::InvalidArgument, "the outputs '{}' and '{}' overlap in memory",
         signature_.outputs()[other].name, signature_.outputs()[output].name);
  }
  Output& placed = outputs_[output];
  placed.address = address;
  placed.bytes = bytes;
  placed.is_copied = !suits_kernels(address) || std::ranges::any_of(inputs_, [&](const Argument& input) {
    return overlap(address, bytes, input.data, input.bytes);
  });
  return placed.is_copied ? workspace_.reserve(placed.copy, bytes) : address;
}

}  // namespace kiln::engine
