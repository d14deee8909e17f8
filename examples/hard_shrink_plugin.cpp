// A custom operator in a shared library. It serves ONNX nodes named HardShrink:
//
//     kilnexec --onnx=model.onnx --target=cpu --staticPlugins=libhard_shrink_plugin.so

#include <kiln/plugin.h>

#include <algorithm>
#include <cmath>
#include <stdexcept>

namespace {

/// Sets to zero what is no further from zero than a threshold.
class HardShrink final : public kiln::Plugin {
 public:
  explicit HardShrink(const kiln::Attributes& attributes) {
    if (const auto given = attributes.find("threshold"); given != attributes.end())
      threshold_ = static_cast<float>(std::get<double>(given->second.value));
  }

  std::vector<kiln::PluginType> output_types(std::span<kiln::PluginType> inputs) const override {
    if (inputs.size() != 1) throw std::invalid_argument("it takes one input");
    inputs[0].type = kiln::DataType::Float32;
    return {{kiln::DataType::Float32, inputs[0].shape}};
  }

  // For a GPU, the kernel would launch CUDA code in `call.stream`.
  bool runs_on(const kiln::Device& device) const override { return !device.is_gpu(); }

  kiln::PluginKernel create_kernel(const kiln::Device& /*device*/) const override {
    return [threshold = threshold_](const kiln::PluginCall& call) {
      const auto* x = static_cast<const float*>(call.inputs[0].data);
      std::transform(x, x + kiln::element_count(call.inputs[0].shape),
                     static_cast<float*>(call.outputs[0].data),
                     [&](float value) { return std::abs(value) <= threshold ? 0 : value; });
    };
  }

 private:
  float threshold_ = 0.5F;
};

const kiln::PluginRegistration<HardShrink> kRegistration("HardShrink");

}  // namespace
