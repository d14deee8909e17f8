#pragma once

#include <optional>

#include "run/engine_state.h"

/// Holds what the caller has set, which may be in any order, and hands it to a native context when it is
/// needed.
class nvinfer1::IExecutionContext::State {
 public:
  using Binding = kiln::trt::Binding;

  struct Slot {
    /// Of an input: the stored shape, once it is known.
    std::optional<kiln::Extents> shape;
    /// Of a shape tensor, where they were given by value.
    kiln::Extents values;
    void* address = nullptr;
    IOutputAllocator* allocator = nullptr;
    bool is_watched = false;

    /// Where the last inference wrote an output.
    void* written = nullptr;
    kiln::DeviceMemory own_memory;
    /// Whether the native context has the above.
    bool is_bound = false;
  };

  State(std::shared_ptr<ICudaEngine::State> owner, ExecutionContextAllocationStrategy strategy);

  const Slot& slot(const Binding& tensor) const { return slots_[&tensor - engine->bindings.data()]; }
  /// To change it.
  Slot& edit(const Binding& tensor);

  int profile() const { return profile_; }
  void set_profile(int index);
  /// `shape` is the logical one, with an implicit batch.
  void set_shape(const Binding& input, const kiln::Extents& shape);
  void set_batch(int size);
  void set_memory(void* data, std::size_t size);

  /// The inputs whose shapes or values are not known yet.
  std::vector<const Binding*> unspecified() const;
  kiln::Extents shape_of(const Binding& tensor);
  /// With the sizes that the data decided in the last inference.
  kiln::Extents written_shape(const Binding& output);
  /// A native context that knows the inputs' shapes, which must all be specified.
  kiln::Context& shaped();
  /// Gives the layers' times if `is_timed`.
  std::vector<kiln::LayerTime> run(kiln::Stream stream, bool is_timed);

  const std::shared_ptr<ICudaEngine::State> engine;
  Log log;
  /// For getEngine, once the caller's is gone.
  ICudaEngine engine_handle;
  IRuntimeConfig config;
  std::string name;
  std::vector<kiln::LayerTime> last_times;

 private:
  Slot& own(const Binding& tensor) { return slots_[&tensor - engine->bindings.data()]; }
  kiln::Context& native();
  void bind_shape_input(const Binding& input);
  void bind_output(const Binding& output);
  void* allocate(const Binding& output, std::size_t bytes);

  int profile_ = 0;
  std::vector<Slot> slots_;
  void* memory_ = nullptr;
  std::size_t memory_size_ = 0;
  std::optional<kiln::Context> native_;
  int generation_ = 0;
  /// Whether `memory_` was compared with the need of the present shapes.
  bool is_memory_checked_ = false;
  kiln::Stream stream_;
};
