// The extension behind tensorkiln.trt: TensorRT's Python names for the C++ interface. Its stub is generated.

#include "bind.h"

NB_MODULE(_trt, module) {
  using namespace kiln::python;
  nb::set_leak_warnings(false);
  module.attr("version") =
      nb::str("{}.{}.{}").format(NV_TENSORRT_MAJOR, NV_TENSORRT_MINOR, NV_TENSORRT_PATCH);
  for (const auto bind : {bind_enums, bind_callbacks, bind_plugins, bind_layers, bind_network, bind_runtime,
                          bind_builder, bind_parser}) {
    bind(module);
  }
}
