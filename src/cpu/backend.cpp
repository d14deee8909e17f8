#include "cpu/backend.h"

#include <chrono>
#include <cstring>
#include <limits>

#include "cpu/kernel.h"
#include "cpu/machine.h"
#include "cpu/tactics/catalogue.h"
#include "support/error.h"
#include "support/log.h"
#include "support/memory.h"
#include "tune/difference.h"

namespace kiln::cpu {
namespace {

using Clock = std::chrono::steady_clock;

double seconds_since(Clock::time_point start) {
  return std::chrono::duration<double>(Clock::now() - start).count();
}

/// All work on the CPU is done by the time that its call returns, so an event is just a moment.
class Event final : public Device::Event {
 public:
  void record(Stream /*stream*/) override { moment_ = Clock::now(); }
  void block(Stream /*stream*/) override {}
  double milliseconds_since(const Device::Event& earlier) override {
    const auto* const other = dynamic_cast<const Event*>(&earlier);
    if (other == nullptr) fail(ErrorKind::InvalidArgument, "the two events belong to different devices");
    return std::chrono::duration<double, std::milli>(moment_ - other->moment_).count();
  }

 private:
  Clock::time_point moment_ = Clock::now();
};

class Backend final : public tune::Backend {
 public:
  Backend(int threads, const InstructionSet& instructions)
      : instructions_(kiln::format("{}{}", instructions.name, instructions.vnni != nullptr ? "+vnni" : "")),
        target_{instructions.kernels, threads, static_cast<Index>(core_cache_bytes()), instructions.vnni},
        pool_(std::make_shared<ThreadPool>(threads)) {}

  bool is_gpu() const override { return false; }
  int ordinal() const override { return 0; }

  std::string description() const override {
    return kiln::format("{} ({}, {} thread{})", processor_name(), instructions_, target_.threads,
                        target_.threads == 1 ? "" : "s");
  }

  std::string fingerprint() const override {
    return kiln::format("cpu:{}:{}k:{}", instructions_, target_.cache_bytes / 1024, target_.threads);
  }

  fuse::Policy policy(Precision precision, bool /*allow_tf32*/, const Logger& logger) const override {
    if (precision != Precision::Float32) {
      log(logger, Severity::Warning, "the CPU back end has no {} arithmetic, so this engine runs in fp32",
          precision == Precision::Float16 ? "fp16" : "bf16");
    }
    return {.widen_short_floats = true,
            .float8_operands = DataType::Float32,
            .in_place_conv_channels = 4,
            .most_links = 3};
  }

  tune::Tactic plain_tactic(const fuse::Problem& problem) const override {
    return plain_tactic_of(problem, target_);
  }

  std::vector<tune::Tactic> shortlist(const fuse::Problem& problem, const Bindings& sizes) const override {
    return shortlist_of(problem, sizes, target_);
  }

  bool supports(const fuse::Problem& problem, const tune::Tactic& tactic) const override {
    return family_of(problem, tactic, target_) != nullptr;
  }

  std::size_t scratch_bytes(const fuse::Problem& problem, const tune::Tactic& tactic,
                            const Bindings& sizes) const override {
    return scratch_bytes_of(target_, *pool_, problem, checked_family_of(problem, tactic), tactic, sizes);
  }

  std::size_t weight_growth(const fuse::Problem& problem, const tune::Tactic& tactic) const override {
    const Family& family = checked_family_of(problem, tactic);
    return family.weight_growth != nullptr ? family.weight_growth(problem, tactic) : 0;
  }

  std::unique_ptr<tune::Kernel> instantiate(const fuse::Problem& problem, const tune::Tactic& tactic,
                                            std::span<const Tensor> constants) override {
    return make_kernel(target_, pool_, problem, checked_family_of(problem, tactic), tactic, constants);
  }

  /// The least of a few runs, since noise only ever adds.
  double time(tune::Launch& launch, const tune::Arguments& arguments) override {
    constexpr int kMinRuns = 3;
    constexpr int kMaxRuns = 25;
    constexpr double kEnoughSeconds = 0.012;
    constexpr double kTooManySeconds = 0.2;
    double least = std::numeric_limits<double>::infinity();
    const Clock::time_point start = Clock::now();
    for (int run = 0; run < kMaxRuns; ++run) {
      if (seconds_since(start) > (run < kMinRuns ? kTooManySeconds : kEnoughSeconds) && run > 0) break;
      set_caches_as_in_inference(launch, arguments);
      const Clock::time_point before = Clock::now();
      launch.run(arguments, {});
      least = std::min(least, seconds_since(before));
    }
    return least;
  }

  void end_tuning() override { return_freed_memory(); }

  tune::Difference compare(DataType type, const void* actual, const void* expected,
                           std::int64_t count) override {
    return tune::compare_on_host(type, actual, expected, count);
  }

  DeviceMemory allocate(std::size_t bytes) override { return {allocate_aligned(bytes), bytes}; }
  DeviceMemory allocate(std::size_t bytes, Stream /*stream*/) override { return allocate(bytes); }
  DeviceMemory allocate_pinned(std::size_t bytes) override { return allocate(bytes); }

  void copy(void* to, const void* from, std::size_t bytes, Stream /*stream*/) override {
    if (bytes > 0) std::memmove(to, from, bytes);
  }

  void synchronize(Stream /*stream*/) override {}
  std::shared_ptr<const Stream> create_stream() override { return std::make_shared<const Stream>(); }
  std::unique_ptr<Device::Event> create_event() override { return std::make_unique<Event>(); }

 private:
  const Family& checked_family_of(const fuse::Problem& problem, const tune::Tactic& tactic) const {
    const Family* const family = family_of(problem, tactic, target_);
    if (family == nullptr) fail(ErrorKind::Unsupported, "the CPU has no tactic {} for this layer", tactic);
    return *family;
  }

  std::string instructions_;
  Target target_;
  std::shared_ptr<ThreadPool> pool_;
};

}  // namespace

std::shared_ptr<tune::Backend> open_backend(int threads) {
  return open_backend(threads, usable_instruction_sets().front());
}

std::shared_ptr<tune::Backend> open_backend(int threads, const InstructionSet& instructions) {
  constexpr int kMaxThreads = 1024;
  if (threads < 0 || threads > kMaxThreads) {
    fail(ErrorKind::InvalidArgument, "cannot use {} CPU threads; give 1 to {}, or 0 for one on each core",
         threads, kMaxThreads);
  }
  return std::make_shared<Backend>(threads == 0 ? usable_cores() : threads, instructions);
}

}  // namespace kiln::cpu
