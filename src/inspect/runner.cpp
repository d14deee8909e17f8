#include "inspect/runner.h"

#include <chrono>
#include <utility>

#include "engine/layer_timer.h"
#include "support/hash.h"

namespace kiln::inspect {
namespace {

Engine runnable(const Engine& engine) {
  Engine::Impl::of(engine).require_runnable();
  return engine;
}

/// 0 and 1 are safe as an index, and right for a mask.
Tensor made_up(const TensorInfo& input, std::uint64_t seed) {
  Tensor values = random_floats(input.opt, seed);
  if (!is_float(input.type)) {
    for (float& value : values.mutable_values<float>()) value = value < 0 ? 0 : 1;
  }
  return values.converted(input.type);
}

}  // namespace

Tensor random_floats(const Extents& shape, std::uint64_t seed, float scale) {
  // A linear congruence, as the probes of a device want tens of millions.
  std::uint64_t state = hash_combine(1, seed);
  Tensor values(DataType::Float32, shape);
  for (float& value : values.mutable_values<float>()) {
    state = state * 6364136223846793005ULL + 1442695040888963407ULL;
    value = (static_cast<float>(state >> 40) * 0x1p-23F - 1) * scale;
  }
  return values;
}

Tensor download(engine::Workspace& workspace, DataType type, Extents shape, const void* address) {
  Tensor tensor(type, std::move(shape));
  workspace.copy(tensor.mutable_data(), address, tensor.byte_size());
  workspace.backend.synchronize(workspace.stream);
  return tensor;
}

Runner::Runner(const Engine& engine, int profile, TensorMap inputs)
    : engine_(runnable(engine)),
      profile_(Engine::Impl::of(engine).profile(profile)),
      stream_(engine.device().create_stream()),
      inputs_(profile_.signature.inputs().size()),
      device_inputs_(inputs_.size()),
      arguments_(inputs_.size()),
      outputs_(profile_.signature.outputs().size()),
      executor_(profile_.program, profile_.signature, *Engine::Impl::of(engine).backend) {
  const engine::Signature& signature = profile_.signature;
  if (inputs.empty()) {
    for (const TensorInfo& input : signature.inputs())
      inputs.emplace(input.name, made_up(input, inputs.size()));
  }
  engine::Workspace& workspace = executor_.workspace();
  workspace.stream = *stream_;
  for (const auto& [name, tensor] : inputs) {
    const std::size_t input = signature.input_index(name);
    inputs_[input] = tensor;
    signature.set_argument(input, tensor.type(), tensor.shape(), tensor.data(), arguments_[input]);
    if (!workspace.backend.is_gpu()) continue;
    void* uploaded = workspace.reserve(device_inputs_[input], tensor.byte_size());
    workspace.copy(uploaded, tensor.data(), tensor.byte_size());
    arguments_[input].data = uploaded;
  }
  workspace.backend.synchronize(*stream_);
}

void Runner::run(engine::Observer* observer) { executor_.run(arguments_, *this, *stream_, observer); }

void Runner::warm_up() {
  constexpr int kRunsUntilReplay = 3;
  for (int count = 0; count < kRunsUntilReplay; ++count) run();
}

Runner::Samples Runner::time(double seconds) {
  using Clock = std::chrono::steady_clock;
  constexpr std::size_t kLeastRounds = 3;
  constexpr std::size_t kMostRounds = 100;
  tune::Backend& backend = executor_.workspace().backend;
  const auto before = backend.create_event();
  const auto after = backend.create_event();
  engine::LayerTimer timer;
  Samples samples{.steps = std::vector<std::vector<double>>(profile_.steps.size())};

  warm_up();
  const auto deadline = Clock::now() + std::chrono::duration<double>(seconds);
  for (std::size_t round = 0; round < kMostRounds && (round < kLeastRounds || Clock::now() < deadline);
       ++round) {
    // While a GPU is busy with one run the host queues the next, whose times then hold no wait for the host.
    if (backend.is_gpu()) run();
    before->record(*stream_);
    run();
    after->record(*stream_);
    run(&timer);
    samples.inferences.push_back(after->milliseconds_since(*before));
    for (std::vector<double>& times : samples.steps) times.push_back(0);
    for (const engine::StepTime& time : timer.take()) samples.steps[time.step].back() += time.milliseconds;
  }
  backend.synchronize(*stream_);
  return samples;
}

std::vector<Tensor> Runner::outputs() {
  std::vector<Tensor> tensors;
  for (std::size_t i = 0; i < outputs_.size(); ++i) {
    tensors.push_back(download(executor_.workspace(), profile_.signature.outputs()[i].type, outputs_[i].shape,
                               outputs_[i].memory.data()));
  }
  return tensors;
}

void* Runner::place(std::size_t output, const Extents& shape, std::size_t bytes) {
  outputs_[output].shape = shape;
  return executor_.workspace().reserve(outputs_[output].memory, bytes);
}

}  // namespace kiln::inspect
