#pragma once

// A tactic applied to a problem, as plain data: what to compile and how to launch it. Plans are made without
// a GPU, so tests can compile them for any device, or run them on the host.

#include <array>
#include <functional>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "cuda/device_info.h"
#include "fuse/problem.h"
#include "tune/tactic.h"

namespace kiln::cuda {

/// A descriptor for the tensor memory accelerator. Axes are innermost first, as the driver wants them.
struct TensorMap {
  int operand = 0;
  DataType type = DataType::Float16;
  /// In elements. The innermost axis has stride 1, and no entry in `strides`.
  Dim offset;
  Shape extents;
  Shape strides;
  /// The box that one copy moves; for an im2col map, its channels and its pixels.
  std::vector<int> box;
  /// The width in bytes of the swizzled rows in shared memory: 32, 64 or 128.
  int swizzle = 128;
  /// Rounds float32 elements to TF32 on the way.
  bool rounds_to_tf32 = false;

  /// One entry for each spatial axis.
  struct Im2col {
    Shape lower_corner;
    Shape upper_corner;
    std::vector<int> steps;
  };
  std::optional<Im2col> im2col;
};

/// One kernel launch. The source defines `extern "C" __global__ void <entry>(const Params p)`, where
///
///     struct Params {
///       TensorMap map[tensor_maps.size()];  // 128 bytes each, aligned to 64; absent if there are none
///       void* operand[problem.operands.size()];
///       void* scratch;
///       int64 size[max(1, sizes.size())];
///     };
///
/// Every kernel is launched as a programmatic dependent of the one before. Each of its blocks must therefore
/// call `await_inputs()` before it ends, and each thread before it touches anything but constants.
struct Stage {
  std::string entry;
  std::string source;
  Shape sizes;
  std::vector<TensorMap> tensor_maps;
  /// In blocks. With none at all the launch is skipped.
  std::array<Dim, 3> grid = {1, 1, 1};
  std::array<int, 3> cluster = {1, 1, 1};
  int threads = 0;
  /// Dynamic shared memory.
  int shared_bytes = 0;
};

/// Replaces a constant operand's elements with the arrangement that a kernel wants.
struct Packing {
  int operand = 0;
  std::function<Tensor(const Tensor&)> pack;
};

struct Plan {
  std::vector<Stage> stages;
  std::vector<Packing> packings;
  Dim scratch_bytes;
  /// See tune::Launch.
  bool keeps_scratch_blank = false;
  /// The plan serves only sizes at which none of these is negative, and its grids are within CUDA's limits.
  Shape guards;
};

/// The tactics of one name.
struct Family {
  std::string_view name;
  /// Those worth timing at `sizes`, the likeliest winner first; none for a problem of another kind. Null if
  /// another family ranks them among its own.
  std::vector<tune::Tactic> (*shortlist)(const fuse::Problem& problem, const Bindings& sizes,
                                         const DeviceInfo& device);
  /// Nothing if the problem is of another kind, or the parameters are not legal for it on this device.
  std::optional<Plan> (*plan)(const fuse::Problem& problem, const tune::Tactic& tactic,
                              const DeviceInfo& device);
};

/// The best-ranked tactics of the families that suit the problem; the plain one if none does.
std::vector<tune::Tactic> shortlist(const fuse::Problem& problem, const Bindings& sizes,
                                    const DeviceInfo& device);
tune::Tactic plain_tactic();
std::optional<Plan> make_plan(const fuse::Problem& problem, const tune::Tactic& tactic,
                              const DeviceInfo& device);

}  // namespace kiln::cuda
