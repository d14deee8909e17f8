#include "dumps.h"

#include <algorithm>

#include "console.h"
#include "exports.h"
#include "option_checks.h"
#include "tensor_files.h"

namespace kilnexec {

void dump_raw_bindings(Inference& inference, const Options& options) {
  std::set<std::string> written;
  for (const auto& [role, name_of_role] : {std::pair(Role::Input, "input"), {Role::Output, "output"}}) {
    for (const auto& [name, stored, layout] : inference.tensors(role)) {
      std::string path =
          text("{}.{}.{}.{}.raw", as_file_name(name), name_of_role,
               joined_sizes(layout.logical_shape(stored.shape()), "."), short_name_of(stored.type()));
      // Names may differ only in what a file's name cannot hold.
      while (!written.insert(path).second) path.insert(0, "_");
      check_destination("--dumpRawBindingsToFile", path, options);
      write_raw(path, stored);
      info("Wrote {} {} to {}", name_of_role, name, path);
    }
  }
}

std::map<std::string, std::string> debug_files(const kiln::Engine& engine, const Options& options) {
  const std::vector<std::string> names = debug_tensors_of(engine);
  for (const char* flag : {"--saveDebugTensors", "--saveAllDebugTensors"}) {
    if (options.has(flag) && names.empty()) reject("{} needs an engine that is built with --markDebug", flag);
  }
  std::map<std::string, std::string> files = options.debug.files.resolve(names, "debug tensor");
  std::set<std::string> paths;
  for (const auto& [name, path] : files) {
    if (!paths.insert(path).second) reject("--saveDebugTensors: '{}' is the file of several tensors", path);
  }
  return files;
}

void dump_debug_tensors(const kiln::Engine& engine, Inference& inference, const Options& options) {
  const std::set<DebugFormat>& formats = options.debug.formats;
  const std::map<std::string, std::string> files = debug_files(engine, options);
  if (files.empty() && formats.empty()) return;

  const std::vector<std::string> names = debug_tensors_of(engine);
  std::vector<NamedTensor> tensors;
  for (const Role role : {Role::Input, Role::Debug, Role::Output}) {
    for (const NamedTensor& tensor : inference.tensors(role)) {
      if (std::ranges::count(names, tensor.name) > 0) tensors.push_back(tensor);
    }
  }
  const auto checked = [&](std::string path) {
    check_destination("--saveAllDebugTensors", path, options);
    info("Writing {}", path);
    return path;
  };
  for (std::size_t i = 0; i < tensors.size(); ++i) {
    const NamedTensor& tensor = tensors[i];
    const std::string stem = text("{:04}_{}", i, as_file_name(tensor.name));
    if (files.contains(tensor.name)) write_raw(files.at(tensor.name), tensor.stored);
    if (formats.contains(DebugFormat::Raw)) write_raw(checked(stem + ".raw"), tensor.stored);
    if (formats.contains(DebugFormat::NumPy)) write_numpy(checked(stem + ".npy"), tensor.logical());
    if (formats.contains(DebugFormat::Text)) write_text(checked(stem + ".str"), tensor.logical());
  }
  if (formats.contains(DebugFormat::Summary)) export_tensor_summary(tensors, checked("tensor_summary.json"));
}

}  // namespace kilnexec
