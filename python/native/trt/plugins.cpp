// Plugins that are written in C++, as Python finds and creates them.

#include <deque>

#include "NvInferPlugin.h"
#include "bind.h"

namespace kiln::python {
namespace {

/// Python's PluginFields as a collection.
class FieldViews {
 public:
  explicit FieldViews(const nb::iterable& given) {
    for (const nb::handle field : given) {
      const char* name = names_.emplace_back(nb::cast<std::string>(field.attr("name"))).c_str();
      fields_.emplace_back(name, contents_.emplace_back(field.attr("data")).data(),
                           nb::cast<PluginFieldType>(field.attr("type")),
                           nb::cast<int32_t>(field.attr("size")));
    }
    collection = {static_cast<int32_t>(fields_.size()), fields_.data()};
  }

  PluginFieldCollection collection{};

 private:
  std::deque<std::string> names_;
  std::deque<Bytes> contents_;
  std::vector<PluginField> fields_;
};

nb::object field_names(IPluginCreatorInterface& creator) {
  nb::object fields = value_type("PluginFieldCollection")();
  const PluginFieldCollection* listed = creator.getFieldNames();
  for (int32_t i = 0; listed != nullptr && i < listed->nbFields; ++i)
    fields.attr("append")(
        value_type("PluginField")(listed->fields[i].name, nb::none(), listed->fields[i].type));
  return fields;
}

std::optional<PluginV2> own_plugin(IPluginV2* plugin) {
  if (plugin == nullptr) return std::nullopt;
  return PluginV2{{plugin, [](IPluginV2* finished) { finished->destroy(); }}};
}

/// As its own class, though Python does not know that of its library.
nb::object describe_creator(IPluginCreatorInterface* creator) {
  if (auto* v2 = dynamic_cast<IPluginCreator*>(creator)) return nb::cast(v2, nb::rv_policy::reference);
  return nb::cast(dynamic_cast<IPluginCreatorV3One*>(creator), nb::rv_policy::reference);
}

nb::list all_creators(const IPluginRegistry& registry) {
  int32_t count = 0;
  IPluginCreatorInterface* const* creators = registry.getAllCreators(&count);
  nb::list described;
  for (int32_t i = 0; i < count; ++i) described.append(describe_creator(creators[i]));
  return described;
}

void bind_creators(nb::module_& module) {
  using Creator = IPluginCreatorInterface;
  nb::class_<Creator>(module, "IPluginCreatorInterface")
      .def_prop_ro("name", &Creator::getPluginName)
      .def_prop_ro("plugin_version", &Creator::getPluginVersion)
      .def_prop_ro("plugin_namespace", &Creator::getPluginNamespace)
      .def_prop_ro("field_names", field_names);
  nb::class_<IPluginCreator, Creator>(module, "IPluginCreator")
      .def(
          "create_plugin",
          [](IPluginCreator& self, const char* name, const nb::iterable& given) {
            const FieldViews fields(given);
            return own_plugin(self.createPlugin(name, &fields.collection));
          },
          "name"_a, "field_collection"_a)
      .def(
          "deserialize_plugin",
          [](IPluginCreator& self, const char* name, nb::handle serialized) {
            const Bytes bytes(serialized);
            return own_plugin(self.deserializePlugin(name, bytes.data(), bytes.size()));
          },
          "name"_a, "serialized_plugin"_a);
  nb::class_<IPluginCreatorV3One, Creator>(module, "IPluginCreatorV3One")
      .def(
          "create_plugin",
          [](IPluginCreatorV3One& self, const char* name, const nb::iterable& given, TensorRTPhase phase) {
            const FieldViews fields(given);
            const std::shared_ptr<IPluginV3> plugin(self.createPlugin(name, &fields.collection, phase));
            return plugin ? std::optional(PluginV3{plugin}) : std::nullopt;
          },
          "name"_a, "field_collection"_a, "phase"_a);
}

}  // namespace

void bind_plugins(nb::module_& module) {
  nb::class_<PluginV2>(module, "IPluginV2")
      .def_prop_ro("num_outputs", [](const PluginV2& self) { return self.plugin->getNbOutputs(); })
      .def_prop_ro("plugin_type", [](const PluginV2& self) { return self.plugin->getPluginType(); })
      .def_prop_ro("plugin_version", [](const PluginV2& self) { return self.plugin->getPluginVersion(); })
      .def_prop_rw(
          "plugin_namespace", [](const PluginV2& self) { return self.plugin->getPluginNamespace(); },
          [](PluginV2& self, const char* space) { self.plugin->setPluginNamespace(space); });
  const nb::class_<PluginV3> opaque(module, "IPluginV3");
  bind_creators(module);

  using Registry = IPluginRegistry;
  nb::class_<Registry>(module, "IPluginRegistry")
      .def_prop_ro("all_creators", all_creators)
      .def_prop_ro(
          "plugin_creator_list",
          [](const Registry& self) {
            int32_t count = 0;
            IPluginCreator* const* creators = self.getPluginCreatorList(&count);
            return std::vector(creators, creators + count);
          },
          nb::rv_policy::reference)
      .def("get_plugin_creator", &Registry::getPluginCreator, "type"_a, "version"_a,
           "plugin_namespace"_a = "", nb::rv_policy::reference)
      .def(
          "get_creator",
          [](Registry& self, const char* type, const char* version, const char* space) {
            return describe_creator(self.getCreator(type, version, space));
          },
          "type"_a, "version"_a, "plugin_namespace"_a = "")
      .def("deregister_creator", &Registry::deregisterCreator, "creator"_a)
      .def(
          "load_library", [](Registry& self, const char* path) { return to_address(self.loadLibrary(path)); },
          "plugin_path"_a)
      .def(
          "deregister_library",
          [](Registry& self, Address library) { self.deregisterLibrary(from_address(library)); }, "handle"_a);

  module.def("get_plugin_registry", getPluginRegistry, nb::rv_policy::reference);
  module.def("get_builder_plugin_registry", getBuilderPluginRegistry, "capability"_a,
             nb::rv_policy::reference);
  module.def(
      "init_libnvinfer_plugins",
      [](ILogger* logger, const char* space) { return initLibNvInferPlugins(logger, space); },
      "logger"_a.none(), "namespace"_a);
}

}  // namespace kiln::python
