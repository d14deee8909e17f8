#include "plugin/registry.h"

#include <dlfcn.h>

#include <map>
#include <mutex>

#include "plugin/attributes.h"

namespace kiln {
namespace {

struct Registry {
  std::mutex mutex;
  std::map<std::string, PluginFactory, std::less<>> factories;
};

/// Never destroyed, since the libraries that its factories come from may end first.
Registry& registry() {
  static auto* const instance = new Registry;
  return *instance;
}

PluginFactory find_factory(std::string_view name) {
  const std::scoped_lock lock(registry().mutex);
  const auto found = registry().factories.find(name);
  return found != registry().factories.end() ? found->second : nullptr;
}

}  // namespace

void register_plugin(const std::string& name, PluginFactory factory) {
  const std::scoped_lock lock(registry().mutex);
  registry().factories[name] = std::move(factory);
}

std::shared_ptr<const Plugin> create_plugin(std::string_view name, const Attributes& attributes) {
  const PluginFactory factory = find_factory(name);
  if (!factory) return nullptr;
  auto created = plugin::calling(name, ErrorKind::InvalidModel, [&] { return factory(attributes); });
  if (!created) fail(ErrorKind::InvalidModel, "the plugin '{}' does not accept these attributes", name);
  return created;
}

void load_plugin_library(const std::filesystem::path& path) {
  // A bare name would only be looked for among the system's libraries.
  std::error_code ignored;
  const std::filesystem::path file = exists(path, ignored) ? absolute(path, ignored) : path;
  void* library = path.empty() ? nullptr : dlopen(file.c_str(), RTLD_NOW | RTLD_LOCAL | RTLD_NODELETE);
  if (library == nullptr) {
    fail(ErrorKind::InvalidArgument, "cannot load the plugin library '{}': {}", path,
         path.empty() ? "it has no name" : dlerror());
  }
  if (dlsym(library, "getCreators") == nullptr && dlsym(library, "getPluginCreators") == nullptr) return;
  void* adopt = dlsym(library, "kiln_adopt_creators");
  if (adopt == nullptr) {
    fail(ErrorKind::InvalidArgument,
         "the library '{}' lists TensorRT plugins, but was not compiled and linked with kiln::nvinfer", path);
  }
  reinterpret_cast<void (*)(const char*)>(adopt)(file.c_str());
}

bool plugin::is_registered(std::string_view name) { return find_factory(name) != nullptr; }

std::shared_ptr<const Plugin> plugin::instance_of(const ir::Custom& op) {
  if (op.instance) return op.instance;
  if (auto created = create_plugin(op.name, decode_attributes(op.attributes))) return created;
  fail(ErrorKind::Unsupported,
       "the engine needs the plugin '{}', which is not registered; load its library first", op.name);
}

}  // namespace kiln
