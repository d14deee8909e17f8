#pragma once

#include <atomic>
#include <mutex>
#include <unordered_map>

#include "kiln/engine.h"
#include "values.h"

namespace kiln::trt {

/// An input, an output or a debug tensor, as TensorRT's callers see it.
struct Binding {
  /// One element of a shape tensor: `offset` plus the first size of the native input `input`.
  struct ShapeElement {
    std::size_t input = 0;
    std::int64_t offset = 0;
  };

  bool is_shape_input() const { return !elements.empty(); }

  std::string name;
  TensorIOMode mode = TensorIOMode::kNONE;
  /// Among the native inputs or outputs.
  std::size_t position = 0;
  TrtType type{};
  Element element{};
  Layout layout;
  std::string format_description;
  /// With an implicit batch, and -1 where profiles differ.
  Extents shape;
  bool is_debug = false;
  std::vector<ShapeElement> elements;
};

}  // namespace kiln::trt

/// What an engine shares with its contexts, inspectors and refitters.
struct nvinfer1::ICudaEngine::State {
  State(kiln::Engine built, const Log& origin);

  const kiln::trt::Binding& binding(const char* name) const;
  /// Without the implicit batch.
  Dims to_caller(const kiln::Extents& shape) const;
  /// The number that the metadata has under `key`.
  std::int64_t number(const std::string& key, std::int64_t fallback) const;
  /// What a context needs for the largest shapes of a profile.
  std::size_t memory_needed(int profile) const;

  kiln::Engine native() const;
  void replace(kiln::Engine refitted);

  Log log;
  const kiln::Device device;
  const kiln::Metadata metadata;
  /// By profile.
  std::vector<std::vector<kiln::TensorInfo>> native_inputs;
  /// Inputs, outputs, and then tensors that are only for debugging.
  std::vector<kiln::trt::Binding> bindings;
  int io_count = 0;
  /// 0 for an explicit batch.
  int max_batch = 0;
  /// In TensorRT 8's order.
  std::vector<std::string> binding_names;
  /// By the name, the profile and the selector.
  std::map<std::tuple<std::string, int, OptProfileSelector>, std::pair<kiln::Extents, std::vector<int32_t>>>
      shape_values;
  bool strips_weights = false;
  /// The caller's handle, while it is alive.
  std::atomic<const ICudaEngine*> handle = nullptr;
  /// The number of refits.
  std::atomic<int> generation = 0;

 private:
  void add_inputs();
  void add_outputs();
  void add_binding(const kiln::TensorInfo& info, TensorIOMode mode, std::size_t position);

  std::unordered_map<std::string_view, std::size_t> positions_;
  mutable std::mutex mutex_;
  kiln::Engine native_;
};
