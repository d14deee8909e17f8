#pragma once

#include "engine/segment_layer.h"

namespace kiln::engine {

class PluginLayer final : public SegmentLayer {
 public:
  /// `buffers` and `types` are of the inputs and then the outputs. A plugin that is missing, or does not run
  /// on the device, is an error that names it.
  PluginLayer(std::size_t number, std::string name, const ir::Custom& op, std::vector<fuse::BufferId> buffers,
              std::vector<ir::TensorType> types, tune::Backend& backend);

  std::unique_ptr<tune::Launch> bind(tune::Backend& backend, const Bindings& sizes,
                                     PluginKernels& plugins) const override;
  bool may_be_recorded() const override { return plugin_->may_be_recorded(); }

 private:
  class Launch;

  std::string plugin_name_;
  std::shared_ptr<const Plugin> plugin_;
  std::vector<ir::TensorType> types_;
  std::size_t output_count_;
};

}  // namespace kiln::engine
