#include "engine/plugin_layer.h"

#include <algorithm>

#include "plugin/registry.h"

namespace kiln::engine {
namespace {

Shape symbols_in(const std::vector<ir::TensorType>& types) {
  Shape symbols;
  for (const ir::TensorType& type : types) {
    for (const Dim& dim : type.shape) dim.collect_symbols(symbols);
  }
  return symbols;
}

}  // namespace

class PluginLayer::Launch final : public tune::Launch {
 public:
  Launch(const PluginLayer& layer, tune::Backend& backend, const Bindings& sizes, PluginKernel& kernel)
      : layer_(layer), backend_(backend), kernel_(kernel) {
    for (const ir::TensorType& type : layer.types_)
      tensors_.push_back({type.element, kiln::evaluate(type.shape, sizes)});
    if (!has_work()) return;
    scratch_bytes_ = plugin::calling(layer.plugin_name_, ErrorKind::InvalidArgument,
                                     [&] { return layer.plugin_->scratch_bytes(inputs(), outputs()); });
  }

  bool has_work() const {
    return std::ranges::any_of(outputs(), [](const PluginTensor& x) { return element_count(x.shape) > 0; });
  }

  std::size_t scratch_bytes() const override { return scratch_bytes_; }

  void run(const tune::Arguments& arguments, Stream stream) override {
    for (std::size_t i = 0; i < tensors_.size(); ++i) tensors_[i].data = arguments.operands[i];
    plugin::calling(layer_.plugin_name_, ErrorKind::Device, [&] {
      if (!kernel_) kernel_ = layer_.plugin_->create_kernel(backend_.as_device());
      kernel_({inputs(), outputs(), arguments.scratch, stream});
    });
  }

 private:
  std::span<const PluginTensor> outputs() const { return std::span(tensors_).last(layer_.output_count_); }
  std::span<const PluginTensor> inputs() const {
    return std::span(tensors_).first(tensors_.size() - layer_.output_count_);
  }

  const PluginLayer& layer_;
  tune::Backend& backend_;
  PluginKernel& kernel_;
  std::vector<PluginTensor> tensors_;
  std::size_t scratch_bytes_ = 0;
};

PluginLayer::PluginLayer(std::size_t number, std::string name, const ir::Custom& op,
                         std::vector<fuse::BufferId> buffers, std::vector<ir::TensorType> types,
                         tune::Backend& backend)
    : SegmentLayer(number, std::move(name), std::move(buffers), symbols_in(types)),
      plugin_name_(op.name),
      types_(std::move(types)),
      output_count_(op.results.size()) {
  blaming(this->name(), [&] {
    plugin_ = plugin::instance_of(op);
    if (plugin_->runs_on(backend.as_device())) return;
    fail(ErrorKind::Unsupported, "the plugin '{}' has no kernel for {}", op.name, backend.description());
  });
}

std::unique_ptr<tune::Launch> PluginLayer::bind(tune::Backend& backend, const Bindings& sizes,
                                                PluginKernels& plugins) const {
  auto launch =
      blaming(name(), [&] { return std::make_unique<Launch>(*this, backend, sizes, plugins[number()]); });
  return launch->has_work() ? std::move(launch) : nullptr;
}

}  // namespace kiln::engine
