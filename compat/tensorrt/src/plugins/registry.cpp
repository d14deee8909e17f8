#include <dlfcn.h>

#include <algorithm>
#include <mutex>

#include "plugins/adapters.h"

namespace nvinfer1 {

using namespace kiln::trt;

namespace {

struct Entry {
  IPluginCreatorInterface* creator = nullptr;
  std::string name;
  std::string version;
  std::string space;
  /// The library that `loadLibrary` took it from, if any.
  void* library = nullptr;
};

struct Resource {
  std::unique_ptr<IPluginResource> value;
  int users = 0;
};

class LoggerFinder final : public ILoggerFinder {
  ILogger* findLogger() override { return ::getLogger(); }
};

struct Registry {
  IPluginRegistry handle;
  std::recursive_mutex mutex;
  std::vector<Entry> entries;
  std::map<std::string, Resource> resources;
  IErrorRecorder* recorder = nullptr;
  LoggerFinder finder;
};

/// Never destroyed, since creators deregister themselves as the process ends.
Registry& registry() {
  static auto* const instance = new Registry;
  return *instance;
}

/// Runs `action` under the lock, with TensorRT's convention for errors.
template <class Action>
auto locked(std::string_view call, const Action& action) {
  const std::scoped_lock lock(registry().mutex);
  Log log(*::getLogger());
  log.set_recorder(registry().recorder);
  return log.guard(call, action);
}

IPluginCreatorInterface* find_creator(std::string_view name, std::string_view version,
                                      std::string_view space) {
  const std::scoped_lock lock(registry().mutex);
  const auto found = std::ranges::find_if(registry().entries, [&](const Entry& entry) {
    return entry.name == name && entry.version == version && entry.space == space;
  });
  return found != registry().entries.end() ? found->creator : nullptr;
}

/// Has the native registry know `name` for as long as any creator here does.
void publish(const std::string& name) {
  if (std::ranges::count(registry().entries, name, &Entry::name) == 0) return kiln::register_plugin(name, {});
  kiln::register_plugin(name, [name](const kiln::Attributes& attributes) {
    const auto version = attribute_or<std::string>(attributes, kPluginVersion, "1");
    const auto space = attribute_or<std::string>(attributes, kPluginNamespace, "");
    IPluginCreatorInterface* creator = find_creator(name, version, space);
    if (auto* v2 = dynamic_cast<IPluginCreator*>(creator)) return restore(*v2, attributes);
    if (auto* v3 = dynamic_cast<IPluginCreatorV3One*>(creator)) return restore(*v3, attributes);
    refuse("the plugin '{}' is not registered with the version '{}' and the namespace '{}'", name, version,
           space);
  });
}

bool add_entry(IPluginCreatorInterface& creator, const char* space, void* library) {
  Entry entry{&creator, or_empty(creator.getPluginName()), or_empty(creator.getPluginVersion()),
              or_empty(space), library};
  // The macro registers a creator once for each source file that includes its header.
  if (find_creator(entry.name, entry.version, entry.space) != nullptr) return false;
  if (auto* v2 = dynamic_cast<IPluginCreator*>(&creator))
    v2->setPluginNamespace(space != nullptr ? space : "");
  publish(registry().entries.emplace_back(std::move(entry)).name);
  return true;
}

template <class Predicate>
bool remove_entries(const Predicate& is_removed) {
  std::vector<std::string> names;
  for (const Entry& entry : registry().entries) {
    if (is_removed(entry)) names.push_back(entry.name);
  }
  std::erase_if(registry().entries, is_removed);
  std::ranges::for_each(names, publish);
  return !names.empty();
}

template <class Creator>
Creator* const* list_creators(int32_t* count) {
  thread_local std::vector<Creator*> creators;
  const std::scoped_lock lock(registry().mutex);
  creators.clear();
  for (const Entry& entry : registry().entries) {
    if (auto* creator = dynamic_cast<Creator*>(entry.creator)) creators.push_back(creator);
  }
  if (count != nullptr) *count = static_cast<int32_t>(creators.size());
  return creators.data();
}

/// Gives whether the library has the function.
template <class Creator>
bool add_creators_of(void* library, const char* function) {
  const auto list = reinterpret_cast<Creator* const* (*)(int32_t&)>(dlsym(library, function));
  int32_t count = 0;
  Creator* const* creators = list != nullptr ? list(count) : nullptr;
  for (int32_t i = 0; creators != nullptr && i < count; ++i)
    add_entry(*creators[i], creators[i]->getPluginNamespace(), library);
  return list != nullptr;
}

}  // namespace

bool IPluginRegistry::registerCreator(IPluginCreatorInterface& creator,
                                      const char* pluginNamespace) noexcept {
  return locked("registerCreator", [&] { return add_entry(creator, pluginNamespace, nullptr); });
}

bool IPluginRegistry::deregisterCreator(const IPluginCreatorInterface& creator) noexcept {
  const std::scoped_lock lock(registry().mutex);
  return remove_entries([&](const Entry& entry) { return entry.creator == &creator; });
}

IPluginCreatorInterface* IPluginRegistry::getCreator(const char* pluginName, const char* pluginVersion,
                                                     const char* pluginNamespace) noexcept {
  return find_creator(or_empty(pluginName), or_empty(pluginVersion), or_empty(pluginNamespace));
}

IPluginCreator* IPluginRegistry::getPluginCreator(const char* pluginName, const char* pluginVersion,
                                                  const char* pluginNamespace) noexcept {
  return dynamic_cast<IPluginCreator*>(getCreator(pluginName, pluginVersion, pluginNamespace));
}

IPluginCreatorInterface* const* IPluginRegistry::getAllCreators(int32_t* numCreators) const noexcept {
  return list_creators<IPluginCreatorInterface>(numCreators);
}

IPluginCreator* const* IPluginRegistry::getPluginCreatorList(int32_t* numCreators) const noexcept {
  return list_creators<IPluginCreator>(numCreators);
}

IPluginRegistry::PluginLibraryHandle IPluginRegistry::loadLibrary(const char* pluginPath) noexcept {
  return locked("loadLibrary", [&] {
    void* library = dlopen(required(pluginPath, "the path"), RTLD_NOW | RTLD_LOCAL | RTLD_NODELETE);
    if (library == nullptr) reject("cannot load '{}': {}", pluginPath, dlerror());
    if (void* function = dlsym(library, "setLoggerFinder"))
      reinterpret_cast<void (*)(ILoggerFinder*)>(function)(&registry().finder);
    if (!add_creators_of<IPluginCreatorInterface>(library, "getCreators"))
      add_creators_of<IPluginCreator>(library, "getPluginCreators");
    return library;
  });
}

void IPluginRegistry::deregisterLibrary(PluginLibraryHandle handle) noexcept {
  const std::scoped_lock lock(registry().mutex);
  remove_entries([&](const Entry& entry) { return handle != nullptr && entry.library == handle; });
}

IPluginResource* IPluginRegistry::acquirePluginResource(const char* key, IPluginResource* resource) noexcept {
  return locked("acquirePluginResource", [&] {
    Resource& shared = registry().resources[required(key, "the key")];
    if (!shared.value) shared.value.reset(required(required(resource, "the resource")->clone(), "its clone"));
    ++shared.users;
    return shared.value.get();
  });
}

int32_t IPluginRegistry::releasePluginResource(const char* key) noexcept {
  const bool is_released = locked("releasePluginResource", [&] {
    const auto found = registry().resources.find(required(key, "the key"));
    if (found == registry().resources.end() || !found->second.value)
      reject("no resource has the key '{}'", key);
    return --found->second.users > 0 || registry().resources.extract(found).mapped().value->release() == 0;
  });
  return is_released ? 0 : -1;
}

void IPluginRegistry::setErrorRecorder(IErrorRecorder* recorder) noexcept {
  const std::scoped_lock lock(registry().mutex);
  if (recorder != nullptr) recorder->incRefCount();
  if (IErrorRecorder* earlier = std::exchange(registry().recorder, recorder)) earlier->decRefCount();
}

IErrorRecorder* IPluginRegistry::getErrorRecorder() const noexcept { return registry().recorder; }

}  // namespace nvinfer1

nvinfer1::IPluginRegistry* getPluginRegistry() noexcept { return &nvinfer1::registry().handle; }

/// For kiln::load_plugin_library, which finds it among the dependencies of a library that lists its creators.
extern "C" __attribute__((visibility("default"))) void kiln_adopt_creators(const char* path) noexcept {
  getPluginRegistry()->loadLibrary(path);
}
