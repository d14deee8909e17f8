#pragma once

#include <cstddef>
#include <map>
#include <optional>
#include <span>
#include <vector>

#include "tune/backend.h"

namespace kiln::tune {

/// Runs tactics on made-up inputs, and checks and times them. Its device memory serves problem after problem.
class TestBench {
 public:
  struct Trial {
    /// False if the tactic cannot serve the sizes.
    bool has_run = false;
    /// Of the worst output, against the plain tactic.
    double relative_error = 0;
    /// Only if the error is within tolerance.
    std::optional<double> seconds;
  };

  TestBench(Backend& backend, const Bindings& sizes) : backend_(backend), sizes_(sizes) {}

  /// Lays out the operands and runs the plain tactic. The arguments must outlive the trials.
  void set_problem(const fuse::Problem& problem, std::span<const Tensor> constants);
  Trial try_tactic(const Tactic& tactic);
  /// Whether a tactic that has passed its trial also agrees with the plain one when an input is all NaN.
  bool propagates_nan(const Tactic& tactic);

 private:
  /// At least `bytes` of seeded random elements.
  std::byte* random_elements(DataType type, std::size_t bytes);
  /// Fills with bytes that read as NaN, which shows up what a kernel fails to write or reads too early.
  void poison(DeviceMemory& memory, std::size_t bytes);
  /// Runs once on poisoned outputs and scratch, and gives the arguments.
  Arguments run(Launch& launch, DeviceMemory& outputs);
  /// Runs a tactic that is known to serve the sizes.
  void run(const Tactic& tactic, DeviceMemory& outputs);
  double worst_relative_error(const DeviceMemory& expected);

  Backend& backend_;
  const Bindings& sizes_;
  std::map<DataType, DeviceMemory> random_;
  DeviceMemory poison_;
  DeviceMemory expected_;
  DeviceMemory actual_;
  DeviceMemory scratch_;

  const fuse::Problem* problem_ = nullptr;
  std::span<const Tensor> constants_;
  /// Of each input among the random elements of its type, and of each output among the outputs.
  std::vector<std::size_t> offsets_;
  std::size_t output_bytes_ = 0;
  std::vector<void*> addresses_;
};

}  // namespace kiln::tune
