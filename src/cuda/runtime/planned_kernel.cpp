#include "cuda/runtime/planned_kernel.h"

#include <algorithm>
#include <cstring>
#include <utility>

#include "cuda/runtime/tensor_map.h"
#include "support/arithmetic.h"
#include "support/error.h"

namespace kiln::cuda {
namespace {

/// One stage at concrete sizes, with the bytes of its `Params` (see Stage).
class StageLaunch {
 public:
  StageLaunch(const Stage& stage, CUfunction function, const Extents& grid, std::size_t operand_count,
              const Bindings& sizes)
      : function_(function), cluster_(stage.cluster) {
    config_.gridDimX = static_cast<unsigned>(grid[0]);
    config_.gridDimY = static_cast<unsigned>(grid[1]);
    config_.gridDimZ = static_cast<unsigned>(grid[2]);
    config_.blockDimX = static_cast<unsigned>(stage.threads);
    config_.blockDimY = config_.blockDimZ = 1;
    config_.sharedMemBytes = static_cast<unsigned>(stage.shared_bytes);

    for (const TensorMap& map : stage.tensor_maps) maps_.emplace_back(map, sizes);
    params_.resize(first_pointer() + operand_count + 1);
    for (const Dim& size : stage.sizes) params_.push_back(size.evaluate(sizes));
    // Leaves room for the unused size and the padding of the struct.
    params_.resize(params_.size() + kWordsPerMap);
  }

  void run(const Gpu& gpu, std::span<void* const> pointers, Stream stream) {
    const Driver& driver = gpu.driver();
    for (std::size_t i = 0; i < maps_.size(); ++i) {
      const CUtensorMap map = maps_[i].encode(driver, pointers[maps_[i].operand()]);
      std::memcpy(&params_[i * kWordsPerMap], &map, sizeof map);
    }
    std::memcpy(&params_[first_pointer()], static_cast<const void*>(pointers.data()), pointers.size_bytes());

    std::array<CUlaunchAttribute, 2> attributes = {};
    CUlaunchConfig config = config_;
    config.hStream = native(stream);
    config.attrs = attributes.data();
    if (gpu.info().capability >= 90) {
      CUlaunchAttribute& overlap = attributes[config.numAttrs++];
      overlap.id = CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION;
      overlap.value.programmaticStreamSerializationAllowed = 1;
    }
    if (cluster_ != std::array{1, 1, 1}) {
      CUlaunchAttribute& cluster = attributes[config.numAttrs++];
      cluster.id = CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION;
      cluster.value.clusterDim.x = static_cast<unsigned>(cluster_[0]);
      cluster.value.clusterDim.y = static_cast<unsigned>(cluster_[1]);
      cluster.value.clusterDim.z = static_cast<unsigned>(cluster_[2]);
    }
    void* argument = params_.data();
    driver.check(driver.cuLaunchKernelEx(&config, function_, &argument, nullptr), "launch a kernel");
  }

 private:
  static constexpr std::size_t kWordsPerMap = sizeof(CUtensorMap) / sizeof(std::int64_t);

  std::size_t first_pointer() const { return maps_.size() * kWordsPerMap; }

  CUfunction function_;
  std::array<int, 3> cluster_;
  CUlaunchConfig config_ = {};
  std::vector<BoundTensorMap> maps_;
  std::vector<std::int64_t> params_;
};

class PlannedLaunch final : public GpuLaunch {
 public:
  PlannedLaunch(const Gpu& gpu, std::span<const DeviceMemory> constants, std::vector<StageLaunch> stages,
                std::size_t scratch_bytes, bool keeps_scratch_blank)
      : gpu_(gpu),
        constants_(constants),
        stages_(std::move(stages)),
        scratch_bytes_(scratch_bytes),
        keeps_scratch_blank_(keeps_scratch_blank),
        pointers_(constants.size() + 1) {}

  std::size_t scratch_bytes() const override { return scratch_bytes_; }
  bool keeps_scratch_blank() const override { return keeps_scratch_blank_; }
  std::span<const DeviceMemory> constants() const override { return constants_; }

  void run_with(const tune::Arguments& arguments, std::span<const DeviceMemory> constants,
                Stream stream) override {
    for (std::size_t i = 0; i < constants.size(); ++i) {
      pointers_[i] = constants[i].data() != nullptr ? constants[i].data() : arguments.operands[i];
    }
    pointers_.back() = arguments.scratch;
    const Gpu::Scope scope(gpu_);
    for (StageLaunch& stage : stages_) stage.run(gpu_, pointers_, stream);
  }

 private:
  const Gpu& gpu_;
  std::span<const DeviceMemory> constants_;
  std::vector<StageLaunch> stages_;
  std::size_t scratch_bytes_;
  bool keeps_scratch_blank_;
  /// The operands, then the scratch memory.
  std::vector<void*> pointers_;
};

class PlannedKernel final : public tune::Kernel {
 public:
  PlannedKernel(std::shared_ptr<Gpu> gpu, Plan plan, std::vector<std::shared_ptr<const Function>> functions,
                std::vector<DeviceMemory> constants)
      : gpu_(std::move(gpu)),
        plan_(std::move(plan)),
        functions_(std::move(functions)),
        constants_(std::move(constants)) {}

  std::unique_ptr<tune::Launch> bind(const Bindings& sizes) const override {
    if (!can_launch(plan_, sizes)) return nullptr;
    std::vector<StageLaunch> stages;
    for (std::size_t i = 0; i < plan_.stages.size(); ++i) {
      const Extents grid = evaluate(plan_.stages[i].grid, sizes);
      if (std::ranges::min(grid) <= 0) continue;
      stages.emplace_back(plan_.stages[i], functions_[i]->handle(), grid, constants_.size(), sizes);
    }
    return std::make_unique<PlannedLaunch>(*gpu_, constants_, std::move(stages),
                                           static_cast<std::size_t>(plan_.scratch_bytes.evaluate(sizes)),
                                           plan_.keeps_scratch_blank);
  }

  std::size_t weight_bytes() const override {
    std::size_t bytes = 0;
    for (const DeviceMemory& constant : constants_) bytes += constant.size;
    return bytes;
  }

 private:
  std::shared_ptr<Gpu> gpu_;
  Plan plan_;
  std::vector<std::shared_ptr<const Function>> functions_;
  std::vector<DeviceMemory> constants_;
};

}  // namespace

bool can_launch(const Plan& plan, const Bindings& sizes) {
  static constexpr std::array<std::int64_t, 3> kLargestGrid = {0x7fffffff, 0xffff, 0xffff};
  const auto holds = [&](const Dim& guard) { return guard.evaluate(sizes) >= 0; };
  const auto fits = [&](const Stage& stage) {
    const Extents grid = evaluate(stage.grid, sizes);
    return std::ranges::min(grid) <= 0 || std::ranges::equal(grid, kLargestGrid, std::less_equal());
  };
  return std::ranges::all_of(plan.guards, holds) && std::ranges::all_of(plan.stages, fits);
}

std::unique_ptr<tune::Kernel> instantiate_plan(std::shared_ptr<Gpu> gpu, CodeStore& code,
                                               ConstantStore& store, const fuse::Problem& problem, Plan plan,
                                               std::span<const Tensor> constants) {
  std::vector<std::shared_ptr<const Function>> functions;
  for (Stage& stage : plan.stages) {
    functions.push_back(code.load(stage));
    stage.source = {};
  }
  std::vector<DeviceMemory> uploaded(problem.operands.size());
  for (std::size_t i = 0; i < uploaded.size(); ++i) {
    if (problem.operands[i].role != fuse::Operand::Role::Constant) continue;
    const auto packing = std::ranges::find(plan.packings, static_cast<int>(i), &Packing::operand);
    const Tensor packed = packing != plan.packings.end() ? packing->pack(constants[i]) : constants[i];
    uploaded[i] = store.upload(packed.bytes());
  }
  return std::make_unique<PlannedKernel>(std::move(gpu), std::move(plan), std::move(functions),
                                         std::move(uploaded));
}

}  // namespace kiln::cuda
