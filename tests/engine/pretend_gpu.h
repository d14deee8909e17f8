#pragma once

#include <algorithm>
#include <functional>
#include <mutex>
#include <string>
#include <vector>

#include "cpu/backend.h"
#include "support/error.h"
#include "support/hash.h"

namespace kiln::engine {

/// A GPU as the engine sees one, computed by the CPU's plain kernels. A recording keeps the addresses that it
/// was made with. The tactic "even" wins all timing but serves only even sizes; "exact" needs constant sizes.
/// The vendor's "library" is faster still, and serves multiples of four.
class PretendGpu final : public tune::Backend {
 public:
  std::string device = "pretend:1";
  std::vector<tune::Tactic> tactics = {{"any", {}}, {"even", {}}};
  bool has_library = false;
  bool is_captured = false;
  bool breaks_recordings = false;
  /// May spoil a kernel's results.
  std::function<void(std::span<void* const> operands)> after_launch;

  /// Each kernel that has run, as its tactic, with "!" if it is specialised.
  std::vector<std::string> ran;
  int recorded = 0;
  int replayed = 0;
  int waited = 0;
  int timed = 0;
  int compiled = 0;
  std::vector<std::weak_ptr<void>> allocated;

  bool is_gpu() const override { return true; }
  int ordinal() const override { return 0; }
  std::string description() const override { return device; }
  std::string fingerprint() const override { return device; }
  fuse::Policy policy(Precision precision, bool allow_tf32, const Logger& logger) const override {
    fuse::Policy policy = cpu_->policy(Precision::Float32, allow_tf32, logger);
    policy.most_links = 1;
    if (precision == Precision::Float16) policy = {.float32_storage = DataType::Float16};
    return policy;
  }

  tune::Tactic plain_tactic(const fuse::Problem&) const override { return {"plain", {}}; }
  std::vector<tune::Tactic> shortlist(const fuse::Problem& problem, const Bindings&) const override {
    std::vector<tune::Tactic> legal = tactics;
    std::erase_if(legal, [&](const tune::Tactic& tactic) { return !supports(problem, tactic); });
    return legal;
  }
  std::vector<tune::Tactic> vendor_shortlist(const fuse::Problem&, const Bindings&) const override {
    return std::vector(has_library ? 1 : 0, tune::Tactic{"library", {}});
  }
  bool supports(const fuse::Problem& problem, const tune::Tactic& tactic) const override {
    if (tactic.name == "library") return has_library;
    return tactic.name != "exact" || fuse::symbols_of(problem).empty();
  }
  std::unique_ptr<tune::Kernel> instantiate(const fuse::Problem& problem, const tune::Tactic& tactic,
                                            std::span<const Tensor> constants) override {
    if (tactic.name == "uncompilable") fail(ErrorKind::Device, "the compiler refused it");
    compile({&problem, tactic});
    const Shape symbols = fuse::symbols_of(problem);
    return std::make_unique<Kernel>(*this, tactic.name + (symbols.empty() ? "!" : ""), symbols,
                                    cpu_->instantiate(problem, cpu_->plain_tactic(problem), constants));
  }
  tune::CodeCache export_code(std::span<const tune::Candidate> candidates) override {
    tune::CodeCache code;
    for (const tune::Candidate& candidate : candidates) code[compile(candidate)] = {std::byte{1}};
    return code;
  }
  void import_code(const tune::CodeCache& code) override { code_.insert(code.begin(), code.end()); }

  double time(tune::Launch& launch, const tune::Arguments&) override {
    ++timed;
    const std::string& name = dynamic_cast<Launch&>(launch).name;
    return name.starts_with("any") ? 2 : name.starts_with("library") ? 0.5 : 1;
  }
  tune::Difference compare(DataType type, const void* actual, const void* expected,
                           std::int64_t count) override {
    return cpu_->compare(type, actual, expected, count);
  }

  DeviceMemory allocate(std::size_t bytes) override {
    DeviceMemory memory = cpu_->allocate(bytes);
    allocated.push_back(memory.address);
    return memory;
  }
  DeviceMemory allocate(std::size_t bytes, Stream) override { return allocate(bytes); }
  DeviceMemory allocate_pinned(std::size_t bytes) override { return allocate(bytes); }
  void copy(void* to, const void* from, std::size_t bytes, Stream stream) override {
    cpu_->copy(to, from, bytes, stream);
  }
  void synchronize(Stream) override {
    ensure(!is_captured, "a captured stream is never waited for");
    ++waited;
  }
  std::shared_ptr<const Stream> create_stream() override { return cpu_->create_stream(); }
  std::unique_ptr<Device::Event> create_event() override { return cpu_->create_event(); }

  std::unique_ptr<tune::Recording> record(const std::function<void(Stream)>& enqueue) override {
    ++recorded;
    auto recording = std::make_unique<Recording>(*this);
    enqueue({recording.get()});
    if (breaks_recordings) fail(ErrorKind::Device, "the capture was invalidated");
    return recording;
  }
  bool is_capturing(Stream) override { return is_captured; }

 private:
  struct Recording final : tune::Recording {
    explicit Recording(PretendGpu& owner) : gpu(owner) {}
    void replay(Stream) override {
      ++gpu.replayed;
      for (const auto& launch : launches) launch();
    }

    PretendGpu& gpu;
    std::vector<std::function<void()>> launches;
  };

  struct Launch final : tune::Launch {
    Launch(PretendGpu& owner, std::string label, std::unique_ptr<tune::Launch> real)
        : gpu(owner), name(std::move(label)), inner(std::move(real)) {}
    std::size_t scratch_bytes() const override { return inner->scratch_bytes(); }
    void run(const tune::Arguments& arguments, Stream stream) override {
      const std::vector<void*> operands(arguments.operands.begin(), arguments.operands.end());
      for (void* operand : operands) ensure(reinterpret_cast<std::uintptr_t>(operand) % 16 == 0, "alignment");
      const auto launch = [this, operands, scratch = arguments.scratch] {
        gpu.ran.push_back(name);
        inner->run({operands, scratch}, {});
        if (gpu.after_launch) gpu.after_launch(operands);
      };
      if (stream.handle == nullptr) return launch();
      static_cast<Recording*>(stream.handle)->launches.emplace_back(launch);
    }

    PretendGpu& gpu;
    std::string name;
    std::unique_ptr<tune::Launch> inner;
  };

  struct Kernel final : tune::Kernel {
    Kernel(PretendGpu& owner, std::string label, Shape used, std::unique_ptr<tune::Kernel> real)
        : gpu(owner), name(std::move(label)), symbols(std::move(used)), inner(std::move(real)) {}
    std::unique_ptr<tune::Launch> bind(const Bindings& sizes) const override {
      if (name == "even" && product(symbols).evaluate(sizes) % 2 != 0) return nullptr;
      if (name == "library" && product(symbols).evaluate(sizes) % 4 != 0) return nullptr;
      return std::make_unique<Launch>(gpu, name, inner->bind(sizes));
    }
    std::size_t weight_bytes() const override { return inner->weight_bytes(); }

    PretendGpu& gpu;
    std::string name;
    Shape symbols;
    std::unique_ptr<tune::Kernel> inner;
  };

  /// Gives the digest of the code.
  std::string compile(const tune::Candidate& candidate) {
    std::string key = digest(candidate.tactic.name + fuse::to_string(*candidate.problem));
    const std::scoped_lock lock(mutex_);
    if (code_.try_emplace(key).second) ++compiled;
    return key;
  }

  std::shared_ptr<tune::Backend> cpu_ = cpu::open_backend(1);
  std::mutex mutex_;
  tune::CodeCache code_;
};

}  // namespace kiln::engine
