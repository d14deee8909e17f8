#pragma once

#include <cstddef>
#include <filesystem>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "kiln/device.h"
#include "kiln/export.h"
#include "kiln/logger.h"
#include "kiln/network.h"
#include "kiln/tensor.h"

namespace kiln {

/// An input or output of an engine.
struct TensorInfo {
  std::string name;
  DataType type = DataType::Float32;
  /// -1 marks a dynamic dimension.
  Extents shape;
  /// For inputs: the least sizes accepted, and those that the engine was tuned for.
  Extents min;
  Extents opt;
  /// The most that an input accepts, or an upper bound on an output, with -1 for no limit.
  Extents max;
};

/// A tensor that a layer reads or writes, as it is stored.
struct LayerTensor {
  DataType type = DataType::Float32;
  /// -1 marks a dynamic dimension.
  Extents shape;
  /// Both, with the formulas of dynamic dimensions, such as "float16[batch,56,56,64]".
  std::string description;
};

/// One step of an engine: usually one kernel that stands for several nodes of the network.
struct LayerInfo {
  std::string name;
  std::string kind;
  std::string tactic;
  std::vector<std::string> source_nodes;
  std::vector<LayerTensor> inputs;
  std::vector<LayerTensor> outputs;
  /// Why it reads or writes float32 where the engine's precision would allow less. Empty if it does not.
  std::string float32_reason;
  /// Why a product of a quantised engine has float operands. Empty if it has not.
  std::string unquantized_reason;
  /// The type of the weights, keys or other second operand of its first product, such as "int8" or "int4".
  /// Empty if it has no product.
  std::string precision;
  /// Why a map is not part of the layer before it, or why an attention runs in parts. Empty for other layers.
  std::string unfused_reason;
  /// Why it does not share a kernel with the product or pool that feeds it. Empty if there is none.
  std::string unchained_reason;
};

struct LayerTime {
  std::string name;
  double milliseconds = 0;
};

/// Bytes of device memory; activations and scratch are for one context at the tuned shapes.
struct MemoryUse {
  std::size_t weights = 0;
  std::size_t activations = 0;
  std::size_t scratch = 0;
};

/// The NVIDIA libraries whose kernels may compete with TensorKiln's own. One that is off is never opened, and
/// no engine needs either.
struct TacticSources {
  bool cublas_lt = true;
  bool cudnn = true;
};

struct LoadOptions {
  /// As BuildOptions::target. On another device than the one it was built for, an engine is specialised anew.
  std::string target = "auto";
  int cpu_threads = 0;
  TacticSources tactic_sources;
  Logger logger;
};

struct SaveOptions {
  /// Leaves out the weights of a refittable engine. Once loaded, it runs only after a refit of them all.
  bool strip_weights = false;
};

using TensorMap = std::map<std::string, Tensor>;

/// The state of one inference at a time: activation memory and recorded launches. Use one for each thread.
/// It keeps its engine alive.
class KILN_API Context {
 public:
  class Impl;
  Context(Context&&) noexcept;
  Context& operator=(Context&&) noexcept;
  ~Context();

  /// Runs on host tensors, on any device, and waits for the outputs.
  TensorMap run(const TensorMap& inputs);

  /// Binds an input to dense, row-major device memory, which is read in place.
  void set_input(std::string_view name, DataType type, const Extents& shape, const void* data);
  /// Binds an output to `capacity` bytes of device memory. Null unbinds it.
  void set_output(std::string_view name, void* data, std::size_t capacity);
  /// Supplies device memory, during `enqueue`, for each output that is not bound.
  using OutputAllocator =
      std::function<void*(const TensorInfo& output, const Extents& shape, std::size_t bytes)>;
  void set_output_allocator(OutputAllocator allocator);
  /// The shape for the bound inputs. Dimensions that depend on data are -1 until `enqueue` has returned.
  Extents output_shape(std::string_view name) const;
  /// The same, with those dimensions -1 after an inference too.
  Extents predicted_output_shape(std::string_view name) const;
  /// An upper bound on that shape, whatever the data: memory of this size can be bound to the output. It is
  /// -1 where nothing limits a dimension, which then needs the allocator.
  Extents max_output_shape(std::string_view name) const;

  /// Has inferences keep their activations and scratch in the caller's device memory, which holds nothing
  /// between them, so contexts that take turns may share it. Too little is an error, except for what follows
  /// a size or a branch that depends on data: that goes to the context's own. Null returns to its own.
  void set_memory(void* data, std::size_t capacity);
  /// A capacity that suffices for the bound inputs, at any address.
  std::size_t memory_needed() const;

  /// Queues one inference on the bound memory. On the CPU it has finished when this returns. Inferences of
  /// one context share its memory: order or await this one before the next in another stream, or `run`.
  void enqueue(Stream stream = {});
  /// As `enqueue`, but waits, and gives the time of each layer.
  std::vector<LayerTime> time_layers(Stream stream = {});
  /// Whether repeated inferences replay a CUDA graph (the default) or launch each kernel.
  void set_graph_replay(bool enabled);

 private:
  explicit Context(std::unique_ptr<Impl> impl);

  std::unique_ptr<Impl> impl_;
};

/// An optimised network, ready to run on one device. Immutable; copies share it, across threads too.
class KILN_API Engine {
 public:
  class Impl;

  static Engine load(const std::filesystem::path& path, const LoadOptions& options = {});
  static Engine deserialize(std::span<const std::byte> bytes, const LoadOptions& options = {});
  /// Replaces the file whole or not at all.
  void save(const std::filesystem::path& path, const SaveOptions& options = {}) const;
  std::vector<std::byte> serialize(const SaveOptions& options = {}) const;
  /// The size of that, found without making it.
  std::size_t serialized_size(const SaveOptions& options = {}) const;

  /// Optimisation profiles are counted from 0, in the order that the build was given them.
  int profile_count() const;
  const std::vector<TensorInfo>& inputs(int profile = 0) const;
  const std::vector<TensorInfo>& outputs(int profile = 0) const;
  std::vector<LayerInfo> layers(int profile = 0) const;
  MemoryUse memory_use(int profile = 0) const;
  Device device() const;
  /// That of the network.
  const Metadata& metadata() const;

  /// Any number of contexts may use one profile.
  Context create_context(int profile = 0) const;

  /// Whether it was built with BuildOptions::refit. Otherwise the last three are errors.
  bool is_refittable() const;
  /// Whether it was saved without its weights, which read as zeros until it is refitted.
  bool lacks_weights() const;
  /// The weights that may be replaced, by their names in the network. Their elements must not be changed.
  TensorMap weights() const;
  /// An engine with these weights in place of its own, made without timing or compiling. Each must keep its
  /// type and shape, and is copied. This engine and its contexts go on with the old weights.
  [[nodiscard]] Engine refitted(const TensorMap& weights, const Logger& logger = {}) const;
  /// The same with all the weights of `network`, which must differ from the original in nothing else.
  [[nodiscard]] Engine refitted_from(const Network& network, const Logger& logger = {}) const;

 private:
  explicit Engine(std::shared_ptr<const Impl> impl);

  std::shared_ptr<const Impl> impl_;
};

/// The library's version, such as "0.1.0".
KILN_API std::string_view version();

}  // namespace kiln
