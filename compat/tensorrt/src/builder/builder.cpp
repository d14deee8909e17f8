#include "builder/calibration.h"
#include "builder/options.h"
#include "kiln/type_inference.h"
#include "run/engine_state.h"
#include "translate/translate.h"

namespace nvinfer1 {

using namespace kiln::trt;

namespace {

/// Tells a monitor of the phases of one build.
class Phases {
 public:
  explicit Phases(IProgressMonitor& monitor) : monitor_(monitor) {}
  Phases(const Phases&) = delete;
  Phases& operator=(const Phases&) = delete;
  ~Phases() { finish(); }

  void report(const kiln::BuildProgress& progress) {
    if (progress.phase != phase_ || progress.total != total_ || progress.done < done_) {
      finish();
      phase_ = progress.phase;
      total_ = progress.total;
      monitor_.phaseStart(phase_.c_str(), nullptr, static_cast<int32_t>(total_));
    }
    for (; done_ < progress.done; ++done_) {
      if (!monitor_.stepComplete(phase_.c_str(), static_cast<int32_t>(done_)))
        reject("the progress monitor cancelled the build");
    }
  }

 private:
  void finish() {
    if (!phase_.empty()) monitor_.phaseFinish(phase_.c_str());
    phase_.clear();
    done_ = 0;
  }

  IProgressMonitor& monitor_;
  std::string phase_;
  std::size_t done_ = 0;
  std::size_t total_ = 0;
};

kiln::Engine build(const Definition& definition, const BuilderSettings& settings, const Log& log) {
  kiln::BuildOptions options = to_options(settings, definition, log);
  kiln::Network network = translate(definition, settings, options);
  options.target = choose_target(log);
  std::optional<Phases> phases;
  if (IProgressMonitor* monitor = settings.getProgressMonitor()) {
    phases.emplace(*monitor);
    options.progress = [&](const kiln::BuildProgress& progress) { phases->report(progress); };
  }
  add_calibrated_ranges(definition, settings, network, log, options);
  return kiln::build(std::move(network), options);
}

}  // namespace

IBuilder* createInferBuilder(ILogger& logger) noexcept { return new IBuilder(logger); }

IBuilder::IBuilder(ILogger& logger) : IBuilder(std::make_shared<State>(logger)) {}
IBuilder::IBuilder(std::shared_ptr<State> state) : mState(std::move(state)) {}
IBuilder::~IBuilder() = default;

IReporting::Log& IBuilder::log() const noexcept { return mState->log; }

INetworkDefinition* IBuilder::createNetworkV2(NetworkDefinitionCreationFlags flags) noexcept {
  return log().guard("createNetworkV2", [&] {
    if (flags >> EnumMax<NetworkDefinitionCreationFlag>() != 0) reject("the flags {} are not valid", flags);
    return new INetworkDefinition(std::make_shared<Definition>(mState, flags));
  });
}

IBuilderConfig* IBuilder::createBuilderConfig() noexcept { return new IBuilderConfig(mState); }

IOptimizationProfile* IBuilder::createOptimizationProfile() noexcept {
  return mState->profiles.emplace_back(std::make_shared<IOptimizationProfile>()).get();
}

void IBuilder::reset() noexcept {
  mState->max_batch_size.reset();
  mState->max_threads = 1;
}

ICudaEngine* IBuilder::buildEngineWithConfig(INetworkDefinition& network, IBuilderConfig& config) noexcept {
  return log().guard("buildEngineWithConfig", [&] {
    auto state = std::make_shared<ICudaEngine::State>(build(*network.state(), config, log()), log());
    state->strips_weights = config.getFlag(BuilderFlag::kSTRIP_PLAN);
    return new ICudaEngine(std::move(state));
  });
}

IHostMemory* IBuilder::buildSerializedNetwork(INetworkDefinition& network, IBuilderConfig& config) noexcept {
  return log().guard("buildSerializedNetwork", [&] {
    const kiln::SaveOptions options{.strip_weights = config.getFlag(BuilderFlag::kSTRIP_PLAN)};
    return to_host_memory(build(*network.state(), config, log()).serialize(options));
  });
}

bool IBuilder::buildSerializedNetworkToStream(INetworkDefinition& network, IBuilderConfig& config,
                                              IStreamWriter& writer) noexcept {
  const std::unique_ptr<IHostMemory> plan(buildSerializedNetwork(network, config));
  return plan && log().attempt("buildSerializedNetworkToStream", [&] {
    const auto size = static_cast<int64_t>(plan->size());
    for (int64_t done = 0; done < size;) {
      const int64_t written = writer.write(static_cast<const char*>(plan->data()) + done, size - done);
      if (written <= 0) reject("the writer took only {} of {} bytes", done, size);
      done += written;
    }
  });
}

bool IBuilder::isNetworkSupported(const INetworkDefinition& network,
                                  const IBuilderConfig& config) const noexcept {
  return log().attempt("isNetworkSupported", [&] {
    kiln::BuildOptions options = to_options(config, *network.state(), log());
    const kiln::Network native = translate(*network.state(), config, options);
    for (const kiln::InputShapes& shapes : options.profiles)
      const kiln::TypeInference checked(native, shapes);
  });
}

void IBuilder::setMaxBatchSize(int32_t batchSize) noexcept {
  log().attempt("setMaxBatchSize", [&] {
    if (batchSize < 1) reject("a batch cannot have the size {}", batchSize);
    mState->max_batch_size = batchSize;
  });
}

int32_t IBuilder::getMaxBatchSize() const noexcept { return mState->max_batch_size.value_or(1); }

bool IBuilder::platformHasFastFp16() const noexcept { return kiln::has_gpu(); }
bool IBuilder::platformHasFastInt8() const noexcept { return true; }

void IBuilder::setGpuAllocator(IGpuAllocator* allocator) noexcept { warn_of_allocator(allocator, log()); }

bool IBuilder::setMaxThreads(int32_t maxThreads) noexcept {
  log().note_idle("setMaxThreads", "a build uses the cores that the process may");
  mState->max_threads = maxThreads;
  return maxThreads > 0;
}

int32_t IBuilder::getMaxThreads() const noexcept { return mState->max_threads; }

}  // namespace nvinfer1
