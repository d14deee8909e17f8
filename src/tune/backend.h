#pragma once

#include <cstddef>
#include <functional>
#include <map>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "fuse/schedule.h"
#include "kiln/build.h"
#include "kiln/device.h"
#include "tune/tactic.h"

namespace kiln::tune {

/// The addresses for one run of a kernel.
struct Arguments {
  /// One for each operand of the problem. Those of constants are ignored: a kernel holds its own.
  std::span<void* const> operands;
  /// Aligned to 256 bytes. Unless the launch keeps it blank, it holds anything on entry and is not kept.
  void* scratch = nullptr;
  /// The size of `scratch`; 0 means just what the launch asks for.
  std::size_t scratch_room = 0;
};

/// A kernel at concrete sizes. It belongs to one context, and must not outlive its kernel.
class Launch {
 public:
  virtual ~Launch() = default;
  virtual std::size_t scratch_bytes() const = 0;
  /// Whether every bit of its scratch memory must be set on entry. It leaves them so, and its blocks can
  /// therefore signal to one another there.
  virtual bool keeps_scratch_blank() const { return false; }
  /// Allocates nothing. On a GPU it only enqueues, so it may be recorded.
  virtual void run(const Arguments& arguments, Stream stream) = 0;
};

/// A layer's code and its constants, packed as it wants them. Immutable, and shared between threads.
class Kernel {
 public:
  virtual ~Kernel() = default;
  /// Null if the tactic cannot serve these sizes, which never happens to the plain tactic.
  virtual std::unique_ptr<Launch> bind(const Bindings& sizes) const = 0;
  virtual std::size_t weight_bytes() const = 0;

  /// Whether it has a constant operand in host memory in a form of its own, from which `unpack` can write
  /// every byte of the original. Such a kernel serves every size.
  virtual bool can_unpack(int /*operand*/) const { return false; }
  virtual void unpack(int /*operand*/, void* /*original*/) const {}
};

/// Launches that can be repeated, on the same addresses, for the cost of one.
class Recording {
 public:
  virtual ~Recording() = default;
  virtual void replay(Stream stream) = 0;
};

struct Candidate {
  const fuse::Problem* problem = nullptr;
  Tactic tactic;
};

/// Machine code, by a digest of its source, options and architecture.
using CodeCache = std::map<std::string, std::vector<std::byte>>;

/// Keeps machine code for later builds. Safe across threads.
class CodeArchive {
 public:
  virtual ~CodeArchive() = default;
  /// `key` must stand for the compiler and all that it is given.
  virtual std::vector<std::byte> find_or_compile(const std::string& key,
                                                 const std::function<std::vector<std::byte>()>& compile) = 0;
};

/// How far an output is from the expected one. Equal infinities agree, and so do two NaNs. Both
/// sums may have one factor in common, which keeps them in range.
struct Difference {
  double squared_error = 0;
  /// Of the finite expected elements.
  double squared_norm = 0;
};

/// One device, and the kernels for it. Safe to use from several threads. Each engine has its own.
class Backend : public std::enable_shared_from_this<Backend> {
 public:
  virtual ~Backend() = default;

  // ---- The device

  /// As the public API shows it.
  Device as_device() { return Device(shared_from_this()); }
  virtual bool is_gpu() const = 0;
  /// False for a GPU that is only compiled for. It has no memory, and its kernels neither run nor are timed.
  virtual bool is_present() const { return true; }
  virtual int ordinal() const = 0;
  /// For people: "NVIDIA H100 80GB HBM3 (sm_90, 132 SMs)".
  virtual std::string description() const = 0;
  /// Equal for devices on which the same tactics win: "cuda:sm_90:132".
  virtual std::string fingerprint() const = 0;
  /// Logs a line if the device cannot use the precision.
  virtual fuse::Policy policy(Precision precision, bool allow_tf32, const Logger& logger) const = 0;

  // ---- Tactics

  /// Accepts every legal problem at every size.
  virtual Tactic plain_tactic(const fuse::Problem& problem) const = 0;
  /// The tactics worth timing at `sizes`, the likeliest winner first. Never empty. The problem must not be
  /// beyond memory (tune/size_limit.h).
  virtual std::vector<Tactic> shortlist(const fuse::Problem& problem, const Bindings& sizes) const = 0;
  /// More that are worth timing, from libraries that the machine which loads an engine may lack.
  virtual std::vector<Tactic> vendor_shortlist(const fuse::Problem& /*problem*/,
                                               const Bindings& /*sizes*/) const {
    return {};
  }
  /// Whether a tactic from anywhere, such as a file, is legal for the problem here.
  virtual bool supports(const fuse::Problem& problem, const Tactic& tactic) const = 0;
  /// What a launch of a supported tactic would need, found without compiling or packing anything.
  virtual std::size_t scratch_bytes(const fuse::Problem& /*problem*/, const Tactic& /*tactic*/,
                                    const Bindings& /*sizes*/) const {
    return 0;
  }
  /// The bytes by which a supported tactic enlarges the weights, padding aside.
  virtual std::size_t weight_growth(const fuse::Problem& /*problem*/, const Tactic& /*tactic*/) const {
    return 0;
  }

  /// Compiles in parallel what `instantiate` would compile one by one, and leaves errors for it to report.
  /// `progress` gets the numbers done and due, on the calling thread.
  virtual void precompile(std::span<const Candidate> /*candidates*/,
                          const std::function<void(std::size_t, std::size_t)>& /*progress*/) {}
  /// `constants` has an entry for each operand, which is read only for Constant ones.
  virtual std::unique_ptr<Kernel> instantiate(const fuse::Problem& problem, const Tactic& tactic,
                                              std::span<const Tensor> constants) = 0;
  /// The code of these candidates, for storing; and stored code, which then needs no compiler.
  virtual CodeCache export_code(std::span<const Candidate> /*candidates*/) { return {}; }
  virtual void import_code(const CodeCache& /*code*/) {}
  /// Has all later compilation go through `archive`.
  virtual void use_archive(const std::shared_ptr<CodeArchive>& /*archive*/) {}

  // ---- Tuning

  /// The seconds that one run takes in the conditions of a real inference.
  virtual double time(Launch& launch, const Arguments& arguments) = 0;
  /// Compares two arrays in device memory, after the work in the default stream.
  virtual Difference compare(DataType type, const void* actual, const void* expected, std::int64_t count) = 0;
  /// Frees the device memory that `time` and `compare` keep between calls.
  virtual void end_tuning() {}

  // ---- Memory and streams, as in kiln::Device. Memory is aligned to 256 bytes on a GPU and 64 on the CPU.

  virtual DeviceMemory allocate(std::size_t bytes) = 0;
  virtual DeviceMemory allocate(std::size_t bytes, Stream stream) = 0;
  virtual DeviceMemory allocate_pinned(std::size_t bytes) = 0;
  virtual void copy(void* to, const void* from, std::size_t bytes, Stream stream) = 0;
  virtual void synchronize(Stream stream) = 0;
  virtual std::shared_ptr<const Stream> create_stream() = 0;
  virtual std::unique_ptr<Device::Event> create_event() = 0;
  virtual void record_event(void* /*event*/, Stream /*stream*/) {}

  /// Records, without running them, the launches that `enqueue` makes in the stream that it is given. Null,
  /// without calling it, where recording gains nothing.
  virtual std::unique_ptr<Recording> record(const std::function<void(Stream)>& /*enqueue*/) {
    return nullptr;
  }
  /// Whether launches that are recorded in several streams run side by side.
  virtual bool overlaps_streams() const { return false; }
  /// Whether the caller is capturing `stream` into a graph of their own, so that it must get plain launches.
  virtual bool is_capturing(Stream /*stream*/) { return false; }
};

}  // namespace kiln::tune
