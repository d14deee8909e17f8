#include <nanobind/stl/filesystem.h>

#include "NvOnnxParser.h"
#include "bind.h"

namespace kiln::python {
namespace {

using nvonnxparser::IModelReader;
using nvonnxparser::IParser;
using nvonnxparser::IParserError;
using nvonnxparser::IParserRefitter;
using Path = std::filesystem::path;

/// Binds a function that takes a model's bytes and its path.
template <auto kRead, class Reader>
void def_reading(nb::class_<Reader>& type, const char* name) {
  const auto read = [](Reader& self, nb::handle model, const std::optional<Path>& path) {
    const Bytes bytes(model);
    const nb::gil_scoped_release released;
    return (self.*kRead)(bytes.data(), bytes.size(), path ? path->c_str() : nullptr);
  };
  type.def(name, read, "model"_a, "path"_a = nb::none());
}

template <class Reader>
nb::class_<Reader> reader_class(nb::module_& module, const char* name) {
  nb::class_<Reader> type = owned_class<Reader>(module, name);
  def_reading<&IModelReader::loadModelProto>(type, "load_model_proto");
  return type.def_prop_ro("num_errors", &Reader::getNbErrors)
      .def("get_error", &Reader::getError, "index"_a, nb::rv_policy::copy)
      .def("clear_errors", &Reader::clearErrors)
      .def(
          "load_initializer",
          [](Reader& self, const char* initializer, Address data, std::size_t size) {
            return self.loadInitializer(initializer, from_address(data), size);
          },
          "name"_a, "data"_a, "size"_a);
}

std::vector<int64_t> subgraph_nodes(IParser& self, int64_t index) {
  int64_t length = 0;
  const int64_t* nodes = self.getSubgraphNodes(index, length);
  return {nodes, nodes + length};
}

std::pair<bool, SubGraphCollection_t> supports_model(IParser& self, nb::handle model,
                                                     const std::optional<Path>& path) {
  const Bytes bytes(model);
  SubGraphCollection_t subgraphs;
  const bool is_supported =
      self.supportsModel(bytes.data(), bytes.size(), subgraphs, path ? path->c_str() : nullptr);
  return {is_supported, subgraphs};
}

}  // namespace

void bind_parser(nb::module_& module) {
  using E = IParserError;
  nb::class_<E>(module, "ParserError")
      .def("code", &E::code)
      .def("desc", &E::desc)
      .def("file", &E::file)
      .def("line", &E::line)
      .def("func", &E::func)
      .def("node", &E::node)
      .def("node_name", &E::nodeName)
      .def("node_operator", &E::nodeOperator)
      .def("__str__", &E::desc)
      .def("__repr__", &E::desc);

  auto parser = reader_class<IParser>(module, "OnnxParser");
  def_flags(parser);
  def_reading<&IParser::parse>(parser, "parse");
  def_reading<&IParser::supportsModelV2>(parser, "supports_model_v2");
  parser
      .def(nb::init<INetworkDefinition&, ILogger&>(), "network"_a, "logger"_a, nb::keep_alive<1, 2>(),
           nb::keep_alive<1, 3>())
      .def(
          "parse_from_file",
          [](IParser& self, const Path& path) { return self.parseFromFile(path.c_str(), 0); }, "model"_a,
          WithoutGil())
      .def("parse_model_proto", &IParser::parseModelProto, WithoutGil())
      .def("supports_operator", &IParser::supportsOperator, "op_name"_a)
      .def("supports_model", supports_model, "model"_a, "path"_a = nb::none())
      .def_prop_ro("num_subgraphs", &IParser::getNbSubgraphs)
      .def("is_subgraph_supported", &IParser::isSubgraphSupported, "index"_a)
      .def("get_subgraph_nodes", subgraph_nodes, "index"_a)
      .def("get_layer_output_tensor", &IParser::getLayerOutputTensor, "name"_a, "i"_a, kPart)
      .def("get_used_vc_plugin_libraries", [](const IParser&) { return std::vector<std::string>(); })
      .def("set_builder_config", &IParser::setBuilderConfig, "builder_config"_a);

  auto refitter = reader_class<IParserRefitter>(module, "OnnxParserRefitter");
  def_reading<&IParserRefitter::refitFromBytes>(refitter, "refit_from_bytes");
  refitter
      .def(nb::init<IRefitter&, ILogger&>(), "refitter"_a, "logger"_a, nb::keep_alive<1, 2>(),
           nb::keep_alive<1, 3>())
      .def(
          "refit_from_file",
          [](IParserRefitter& self, const Path& path) { return self.refitFromFile(path.c_str()); }, "model"_a,
          WithoutGil())
      .def("refit_model_proto", &IParserRefitter::refitModelProto, WithoutGil());
  module.def("get_nv_onnx_parser_version", getNvOnnxParserVersion);
}

}  // namespace kiln::python
