#include "cuda/backend.h"

#include <optional>
#include <utility>

#include "cuda/planning_backend.h"
#include "cuda/runtime/compiler.h"
#include "cuda/runtime/test_bench.h"
#include "cuda/vendor/vendors.h"

namespace kiln::cuda {
namespace {

class GpuBackend final : public PlanningBackend {
 public:
  GpuBackend(const Driver& driver, TacticSources sources)
      : gpu_(std::make_shared<Gpu>(driver)), code_(gpu_), constants_(gpu_), vendors_(gpu_, sources) {}

  int ordinal() const override { return gpu_->ordinal(); }

  std::vector<tune::Tactic> vendor_shortlist(const fuse::Problem& problem,
                                             const Bindings& sizes) const override {
    return vendors_.shortlist(problem, sizes);
  }
  std::size_t scratch_bytes(const fuse::Problem& problem, const tune::Tactic& tactic,
                            const Bindings& sizes) const override {
    const std::optional<vendor::Recipe> recipe = vendors_.recipe(problem, tactic);
    return recipe ? vendor::scratch_bytes_of(*gpu_, problem, *recipe, sizes)
                  : PlanningBackend::scratch_bytes(problem, tactic, sizes);
  }

  std::unique_ptr<tune::Kernel> instantiate(const fuse::Problem& problem, const tune::Tactic& tactic,
                                            std::span<const Tensor> constants) override {
    if (std::optional<vendor::Recipe> recipe = vendors_.recipe(problem, tactic))
      return vendor::instantiate_recipe(gpu_, code_, constants_, problem, *std::move(recipe), constants);
    return instantiate_plan(gpu_, code_, constants_, problem, checked_plan_of(problem, tactic), constants);
  }

  double time(tune::Launch& launch, const tune::Arguments& arguments) override {
    const std::scoped_lock lock(bench_mutex_);
    return bench().seconds(dynamic_cast<GpuLaunch&>(launch), arguments);
  }
  tune::Difference compare(DataType type, const void* actual, const void* expected,
                           std::int64_t count) override {
    const std::scoped_lock lock(bench_mutex_);
    return bench().compare(type, actual, expected, count);
  }
  void end_tuning() override {
    const std::scoped_lock lock(bench_mutex_);
    bench_.reset();
  }

  DeviceMemory allocate(std::size_t bytes) override { return gpu_->allocate(bytes); }
  DeviceMemory allocate(std::size_t bytes, Stream stream) override { return gpu_->allocate(bytes, stream); }
  DeviceMemory allocate_pinned(std::size_t bytes) override { return gpu_->allocate_pinned(bytes); }
  void copy(void* to, const void* from, std::size_t bytes, Stream stream) override {
    gpu_->copy(to, from, bytes, stream);
  }
  void synchronize(Stream stream) override { gpu_->synchronize(stream); }
  std::shared_ptr<const Stream> create_stream() override { return gpu_->create_stream(); }
  std::unique_ptr<Device::Event> create_event() override { return gpu_->create_event(); }
  void record_event(void* event, Stream stream) override { gpu_->record_event(event, stream); }
  std::unique_ptr<tune::Recording> record(const std::function<void(Stream)>& enqueue) override {
    return gpu_->record(enqueue);
  }
  bool is_capturing(Stream stream) override { return gpu_->is_capturing(stream); }

  void require_compiler() const { cuda::require_compiler(device().capability, gpu_->driver_version()); }

 private:
  const DeviceInfo& device() const override { return gpu_->info(); }
  CompiledCode& compiled_code() override { return code_; }
  TestBench& bench() { return bench_ ? *bench_ : bench_.emplace(gpu_, code_); }

  /// For a vendor tactic, the plan of what its library leaves to us.
  std::optional<Plan> plan_of(const fuse::Problem& problem, const tune::Tactic& tactic) const override {
    if (std::optional<vendor::Recipe> recipe = vendors_.recipe(problem, tactic))
      return std::move(recipe->plan);
    return PlanningBackend::plan_of(problem, tactic);
  }

  std::shared_ptr<Gpu> gpu_;
  CodeStore code_;
  ConstantStore constants_;
  vendor::Vendors vendors_;
  std::mutex bench_mutex_;
  std::optional<TestBench> bench_;
};

}  // namespace

void require_compiler(const tune::Backend& gpu) { dynamic_cast<const GpuBackend&>(gpu).require_compiler(); }

std::shared_ptr<tune::Backend> open_backend(TacticSources sources) {
  return open_backend(system_driver(), sources);
}

std::shared_ptr<tune::Backend> open_backend(const Driver& driver, TacticSources sources) {
  return std::make_shared<GpuBackend>(driver, sources);
}

}  // namespace kiln::cuda
