#pragma once

#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "io_formats.h"
#include "kiln/engine.h"

namespace kilnexec {

/// Whether a context's memory suffices for the largest shapes of all profiles, those of its own, or its
/// inputs.
enum class AllocationStrategy { Static, Profile, Runtime };
constexpr std::string_view kAllocationStrategies = "static|profile|runtime";

enum class Role { Input, Output, Debug };

/// A context with inputs and outputs in device memory, ready to run again and again.
class Inference {
 public:
  Inference(const kiln::Engine& engine, int profile, const std::vector<NamedTensor>& inputs);
  // The context calls back into this object.
  Inference(const Inference&) = delete;
  Inference& operator=(const Inference&) = delete;

  const kiln::Device& device() const { return device_; }
  kiln::Context& context() { return context_; }
  kiln::Stream upload_stream() const { return *upload_stream_; }
  kiln::Stream compute_stream() const { return *compute_stream_; }
  kiln::Stream download_stream() const { return *download_stream_; }

  /// Gives the context its memory, which it would otherwise allocate itself. Returns the size.
  std::size_t lend_memory(AllocationStrategy strategy);
  /// Other values, of the same shapes.
  void replace_inputs(const std::vector<NamedTensor>& inputs);
  void log_outputs() const;

  /// Each of these only queues its work, in its own stream. The caller orders the streams.
  void upload_inputs();
  void enqueue() { context_.enqueue(compute_stream()); }
  void download_outputs() { download(Role::Output); }

  /// Waits for those of the last run, which are valid until the next.
  std::vector<NamedTensor> tensors(Role role);

 private:
  /// On the CPU `host` and `device` are the same memory.
  struct Buffer {
    std::string name;
    Role role = Role::Input;
    kiln::DataType type = kiln::DataType::Float32;
    kiln::Layout layout;
    kiln::Extents shape;
    std::size_t bytes = 0;
    kiln::DeviceMemory host;
    kiln::DeviceMemory device;
  };

  void bind_output(const kiln::TensorInfo& output);
  void resize(Buffer& buffer, const kiln::Extents& shape);
  void download(Role role);
  void synchronize() const;

  kiln::Engine engine_;
  int profile_;
  kiln::Device device_;
  std::shared_ptr<const kiln::Stream> upload_stream_;
  std::shared_ptr<const kiln::Stream> compute_stream_;
  std::shared_ptr<const kiln::Stream> download_stream_;
  std::vector<Buffer> inputs_;
  std::vector<Buffer> outputs_;
  kiln::DeviceMemory lent_;
  kiln::Context context_;
};

}  // namespace kilnexec
