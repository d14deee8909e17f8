#pragma once

// MatMul, PackedMatMul, Conv and ConvTranspose as `batches` of products [rows, depth] x [depth, columns], for
// simt_product.cuh.
//
// An object stands for one batch. `row` prepares what `a` needs to read `kWidthA` elements along the depth;
// `b` reads `kWidthB`, along the depth if `kDepthMajorB` and else along the columns. `result_row` is false
// for a row that only pads the product.

#include "packed_weights.cuh"
#include "window.cuh"

namespace kiln {

template <class Job>
class MatMulOperands {
 public:
  using Row = Index;

  KILN_DEVICE MatMulOperands(const Params& p, Index batch) : p_(p), batch_(batch) {}

  KILN_DEVICE Row row(Index m) const { return Job::a_batch(p_, batch_) + Job::a_row(p_, m); }
  KILN_DEVICE auto a(Row offset, Index k) const {
    return load_vector<Job::kWidthA>(Job::a(p_) + (offset + k * Job::a_step(p_)));
  }
  KILN_DEVICE auto b(Index k, Index n) const {
    const Index offset = Job::b_batch(p_, batch_) + k * Job::b_depth_step(p_) + n * Job::b_column_step(p_);
    return load_vector<Job::kWidthB>(Job::b(p_) + offset);
  }
  KILN_DEVICE bool result_row(Index m, Index& result) const {
    result = batch_ * Job::rows(p_) + m;
    return true;
  }
  KILN_DEVICE Index first_column() const { return 0; }

 private:
  const Params& p_;
  Index batch_;
};

template <class Job>
class PackedOperands {
 public:
  using Row = Index;

  KILN_DEVICE PackedOperands(const Params& p, Index) : p_(p) {}

  KILN_DEVICE Row row(Index m) const { return Job::a_row(p_, m); }
  KILN_DEVICE auto a(Row offset, Index k) const {
    return load_vector<Job::kWidthA>(Job::a(p_) + (offset + k));
  }
  KILN_DEVICE auto b(Index k, Index n) const {
    return convert<typename Job::B>(PackedRun<Job, Job::kWidthB>(p_, n, k).weights());
  }
  KILN_DEVICE bool result_row(Index m, Index& result) const {
    result = m;
    return true;
  }
  KILN_DEVICE Index first_column() const { return 0; }

 private:
  const Params& p_;
};

/// A batch is a group, a row is an output pixel, and the depth runs over taps and then the group's channels.
template <class Job>
class ConvOperands {
 public:
  using Row = typename Window<Job::kRank>::Corner;

  KILN_DEVICE ConvOperands(const Params& p, Index batch) : p_(p), group_(batch) {}

  KILN_DEVICE Row row(Index m) const { return Job::window(p_).corner(m); }
  KILN_DEVICE auto a(const Row& corner, Index k) const {
    const Index channels = Job::group_channels(p_);
    Vector<typename Job::A, Job::kWidthA> values = {};
    Index offset;
    if (Job::window(p_).locate(corner, k / channels, offset)) {
      values = load_vector<Job::kWidthA>(
          Job::a(p_) + SignedIndex(offset + (group_ * channels + k % channels) * Job::a_step(p_)));
    }
    return values;
  }
  KILN_DEVICE auto b(Index k, Index n) const {
    return load_vector<Job::kWidthB>(Job::b(p_) + ((first_column() + n) * Job::depth(p_) + k));
  }
  KILN_DEVICE bool result_row(Index m, Index& result) const {
    result = m;
    return true;
  }
  KILN_DEVICE Index first_column() const { return group_ * Job::columns(p_); }

 private:
  const Params& p_;
  Index group_;
};

/// Outputs that are a stride apart meet the same taps, and no others. Each such phase is a batch of its own,
/// so no work goes into the zeros between inputs. An axis with a dilation has one phase.
template <class Job>
class ConvTransposeOperands {
 public:
  static constexpr int kRank = Job::kRank;

  struct Row {
    Index image;
    Index output[kRank];
  };

  KILN_DEVICE ConvTransposeOperands(const Params& p, Index batch) : p_(p), window_(Job::window(p)) {
    KILN_UNROLL
    for (int a = kRank - 1; a >= 0; --a) {
      const Index phases = Job::phases(p, a);
      phase_[a] = batch % phases;
      first_tap_[a] = (phase_[a] + Job::pad_phase(p, a)) % phases;
      batch /= phases;
    }
    group_ = batch;
  }

  KILN_DEVICE Row row(Index m) const {
    Row result;
    KILN_UNROLL
    for (int a = kRank - 1; a >= 0; --a) {
      const Index positions = divide_up(window_.axis[a].output, Job::phases(p_, a));
      result.output[a] = m % positions * Job::phases(p_, a) + phase_[a];
      m /= positions;
    }
    result.image = m;
    return result;
  }

  KILN_DEVICE auto a(const Row& at, Index k) const {
    const Index channels = Job::group_channels(p_);
    const Tap tap = tap_of(k / channels);
    bool inside = tap.exists;
    Index offset = at.image * window_.image_step + (group_ * channels + k % channels) * Job::a_step(p_);
    KILN_UNROLL
    for (int a = 0; a < kRank; ++a) {
      const WindowAxis& axis = window_.axis[a];
      const Index spread = at.output[a] + axis.pad - tap.position[a] * axis.dilation;
      inside &= within(spread, axis.input * axis.stride) && spread % axis.stride == 0;
      offset += spread / axis.stride * axis.step;
    }
    Vector<typename Job::A, Job::kWidthA> values = {};
    if (inside) values = load_vector<Job::kWidthA>(Job::a(p_) + SignedIndex(offset));
    return values;
  }

  KILN_DEVICE auto b(Index k, Index n) const {
    const Index channels = Job::group_channels(p_);
    const Tap tap = tap_of(k / channels);
    Index offset = first_column() + n;
    KILN_UNROLL
    for (int a = 0; a < kRank; ++a) offset = offset * window_.axis[a].size + tap.position[a];
    Vector<typename Job::B, Job::kWidthB> values = {};
    if (tap.exists) values = load_vector<Job::kWidthB>(Job::b(p_) + (offset * channels + k % channels));
    return values;
  }

  KILN_DEVICE bool result_row(Index m, Index& result) const {
    const Row at = row(m);
    bool exists = true;
    result = at.image;
    KILN_UNROLL
    for (int a = 0; a < kRank; ++a) {
      exists &= at.output[a] < window_.axis[a].output;
      result = result * window_.axis[a].output + at.output[a];
    }
    return exists;
  }
  KILN_DEVICE Index first_column() const { return group_ * Job::columns(p_); }

 private:
  struct Tap {
    bool exists;
    Index position[kRank];
  };

  /// The phase's `number`-th tap.
  KILN_DEVICE Tap tap_of(Index number) const {
    Tap tap = {true};
    KILN_UNROLL
    for (int a = kRank - 1; a >= 0; --a) {
      const Index taps = divide_up(window_.axis[a].size, Job::phases(p_, a));
      tap.position[a] = number % taps * Job::phases(p_, a) + first_tap_[a];
      tap.exists &= tap.position[a] < window_.axis[a].size;
      number /= taps;
    }
    return tap;
  }

  const Params& p_;
  Window<kRank> window_;
  Index group_;
  Index phase_[kRank];
  Index first_tap_[kRank];
};

}  // namespace kiln
