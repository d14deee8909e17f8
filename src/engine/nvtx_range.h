#pragma once

namespace kiln::engine {

/// Names what this thread does during its life, for a profiler such as Nsight Systems. With none attached it
/// costs a test and a branch.
class NvtxRange {
 public:
  explicit NvtxRange(const char* name) {
    if (is_profiled()) [[unlikely]]
      push(name);
  }
  NvtxRange(const NvtxRange&) = delete;
  NvtxRange& operator=(const NvtxRange&) = delete;
  ~NvtxRange() {
    if (is_profiled()) [[unlikely]]
      pop();
  }

 private:
  static bool is_profiled() {
    static const bool has_profiler = attach();
    return has_profiler;
  }
  static bool attach();
  static void push(const char* name);
  static void pop();
};

}  // namespace kiln::engine
