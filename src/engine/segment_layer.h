#pragma once

#include <cstddef>
#include <map>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "fuse/schedule.h"
#include "kiln/plugin.h"
#include "tune/backend.h"

namespace kiln::engine {

/// One context's kernels, by the numbers of their layers. They serve every shape.
using PluginKernels = std::map<std::size_t, PluginKernel>;

/// A step that is enqueued without the host reading data: a fused layer or a plugin.
class SegmentLayer {
 public:
  SegmentLayer(std::size_t number, std::string name, std::vector<fuse::BufferId> buffers, Shape symbols)
      : number_(number), name_(std::move(name)), buffers_(std::move(buffers)), symbols_(std::move(symbols)) {}
  virtual ~SegmentLayer() = default;

  /// Its position in Engine::layers.
  std::size_t number() const { return number_; }
  const std::string& name() const { return name_; }
  /// One for each operand of its launches.
  const std::vector<fuse::BufferId>& buffers() const { return buffers_; }
  const Shape& symbols() const { return symbols_; }

  /// Null if it has no work at these sizes. Any thread may call it. `plugins` must outlive the result.
  virtual std::unique_ptr<tune::Launch> bind(tune::Backend& backend, const Bindings& sizes,
                                             PluginKernels& plugins) const = 0;
  virtual bool may_be_recorded() const { return true; }

 private:
  std::size_t number_;
  std::string name_;
  std::vector<fuse::BufferId> buffers_;
  Shape symbols_;
};

}  // namespace kiln::engine
