#pragma once

// A layer at concrete sizes is a Plan: a few parallel loops, and the scratch memory that they need.

#include <algorithm>
#include <cstddef>
#include <memory>
#include <utility>
#include <vector>

#include "cpu/simd/kernels.h"
#include "fuse/problem.h"
#include "support/arithmetic.h"

namespace kiln::cpu {

/// What kernels are planned for.
struct Target {
  const simd::Kernels* simd = nullptr;
  int threads = 1;
  /// One core's second-level cache.
  Index cache_bytes = 0;
  /// See InstructionSet.
  const simd::IntegerKernels* vnni = nullptr;

  const simd::IntegerKernels& integers() const { return vnni != nullptr ? *vnni : simd->integers; }
};

/// An array in each thread's scratch memory.
template <class T>
struct Scratch {
  std::size_t offset = 0;
};

/// The memory of one thread in one run.
struct Frame {
  /// The problem's operands, then the plan's temporaries.
  void* const* operands = nullptr;
  std::byte* scratch = nullptr;

  template <class T>
  T* operand(int index) const {
    return static_cast<T*>(operands[index]);
  }
  /// The first element of a view whose offset is a constant.
  template <class T>
  T* first_of(const fuse::Access& access) const {
    return operand<T>(access.operand) + access.offset.constant();
  }
  template <class T>
  T* operator[](Scratch<T> array) const {
    return reinterpret_cast<T*>(scratch + array.offset);
  }
};

/// One parallel loop. Its tasks are independent, and neither allocate nor throw.
class Pass {
 public:
  virtual ~Pass() = default;
  virtual Index task_count() const = 0;
  virtual void run(const Frame& frame, Index task) const = 0;
};

class Plan {
 public:
  /// The problem has no symbols left.
  Plan(const Target& target, fuse::Problem problem) : target_(target), problem_(std::move(problem)) {}

  const Target& target() const { return target_; }
  const simd::Kernels& simd() const { return *target_.simd; }
  const fuse::Problem& problem() const { return problem_; }
  const std::vector<std::unique_ptr<Pass>>& passes() const { return passes_; }
  std::size_t thread_bytes() const { return thread_bytes_; }

  /// Appends a pass, whose constructor takes this plan first.
  template <class PassT, class... Arguments>
  void add(Arguments&&... arguments) {
    auto pass = std::make_unique<PassT>(*this, std::forward<Arguments>(arguments)...);
    passes_.push_back(std::move(pass));
  }

  /// Makes one link of the chain the problem that later passes are for.
  void enter(fuse::Problem link);
  /// Says that no pass touches an Internal operand, which then gets no memory.
  void drop(int operand) { problem_.operands[operand].size = 0; }

  /// A dense tensor through which passes talk to each other, as a further operand of the problem.
  fuse::View add_temporary(DataType type, Shape shape);

  template <class T>
  Scratch<T> reserve(Index count) {
    return {std::exchange(thread_bytes_, thread_bytes_ + round_up(count * Index{sizeof(T)}, kAlignment))};
  }

  /// Into how many tasks to divide work worth `cycles`: enough to even out the threads' loads, but none so
  /// short that handing it over would cost more than it saves.
  Index tasks_for(double cycles) const;

  static constexpr Index kAlignment = 64;

 private:
  Target target_;
  fuse::Problem problem_;
  std::vector<std::unique_ptr<Pass>> passes_;
  std::size_t thread_bytes_ = 0;
};

struct Range {
  Index begin = 0;
  Index end = 0;

  Index size() const { return end - begin; }
};

/// Divides `total` items into nearly equal, non-empty parts that begin at multiples of `unit`.
class Split {
 public:
  Split() = default;
  /// Gives fewer than `parts` if there are too few units, but at least one.
  Split(Index total, Index parts, Index unit = 1)
      : total_(total),
        unit_(unit),
        units_(ceil_div(total, unit)),
        parts_(std::max<Index>(std::min(parts, units_), 1)) {}

  Index size() const { return parts_; }
  Range operator[](Index part) const { return {boundary(part), boundary(part + 1)}; }
  /// No part is longer. A multiple of the unit.
  Index longest() const { return ceil_div(units_, parts_) * unit_; }

 private:
  Index boundary(Index part) const { return std::min(part * units_ / parts_ * unit_, total_); }

  Index total_ = 0;
  Index unit_ = 1;
  Index units_ = 0;
  Index parts_ = 1;
};

/// The values of dimensions that are all constants.
inline Extents extents_of(std::span<const Dim> dims) { return evaluate(dims, {}); }
inline Index count_of(std::span<const Dim> dims) { return product(dims).constant(); }

/// The strides of a dense tensor, with 0 on axes of size 1 so that those may be broadcast.
Extents broadcast_strides(const Shape& shape);

/// The offset of point number `point` of `shape`, in row-major order.
Index offset_of(Index point, std::span<const Index> shape, std::span<const Index> strides);

}  // namespace kiln::cpu
