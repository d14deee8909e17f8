#include "kiln/engine.h"

#include <utility>

#include "engine/engine_file.h"
#include "engine/engine_impl.h"
#include "engine/layer_reasons.h"
#include "engine/target.h"
#include "support/error.h"
#include "support/files.h"
#include "support/memory.h"

namespace kiln {
namespace {

Engine restore_on_target(engine::Blueprint blueprint, const LoadOptions& options) {
  auto backend = engine::open_target(options, blueprint.decisions);
  return engine::restore(std::move(blueprint), std::move(backend), options.logger);
}

engine::Blueprint read_file(const std::filesystem::path& path) {
  const SharedBytes file = map_file(path);
  try {
    return engine::read_engine(file.bytes, file.owner);
  } catch (const Error& error) {
    fail(error.kind(), "cannot load '{}': {}", path, error.what());
  }
}

std::size_t total_size(std::span<const engine::Bytes> pieces) {
  std::size_t size = 0;
  for (const engine::Bytes piece : pieces) size += piece.size();
  return size;
}

}  // namespace

Engine engine::restore(Blueprint blueprint, std::shared_ptr<tune::Backend> backend, const Logger& logger) {
  borrow_decisions(blueprint.decisions, *backend, logger);
  const tune::TuneOptions options{.may_time = false, .logger = logger};
  return Engine::Impl::make(std::move(blueprint), std::move(backend), options);
}

Engine::Engine(std::shared_ptr<const Impl> impl) : impl_(std::move(impl)) {}

Engine Engine::load(const std::filesystem::path& path, const LoadOptions& options) {
  return reporting_lack_of_memory([&] { return restore_on_target(read_file(path), options); });
}

Engine Engine::deserialize(std::span<const std::byte> bytes, const LoadOptions& options) {
  return reporting_lack_of_memory([&] { return restore_on_target(engine::read_engine(bytes), options); });
}

void Engine::save(const std::filesystem::path& path, const SaveOptions& options) const {
  reporting_lack_of_memory([&] {
    impl_->write(options,
                 [&](std::span<const engine::Bytes> pieces) { write_file_atomically(path, pieces); });
  });
}

std::vector<std::byte> Engine::serialize(const SaveOptions& options) const {
  return reporting_lack_of_memory([&] {
    std::vector<std::byte> bytes;
    impl_->write(options, [&](std::span<const engine::Bytes> pieces) {
      bytes.reserve(total_size(pieces));
      for (const engine::Bytes piece : pieces) bytes.insert(bytes.end(), piece.begin(), piece.end());
    });
    return bytes;
  });
}

std::size_t Engine::serialized_size(const SaveOptions& options) const {
  std::size_t size = 0;
  reporting_lack_of_memory([&] {
    impl_->write(options, [&](std::span<const engine::Bytes> pieces) { size = total_size(pieces); });
  });
  return size;
}

int Engine::profile_count() const { return static_cast<int>(impl_->blueprint.profiles.size()); }

const std::vector<TensorInfo>& Engine::inputs(int profile) const {
  return impl_->profile(profile).signature.inputs();
}

const std::vector<TensorInfo>& Engine::outputs(int profile) const {
  return impl_->profile(profile).signature.outputs();
}

std::vector<LayerInfo> Engine::layers(int profile) const {
  return reporting_lack_of_memory([&] { return engine::explained_steps(*impl_, profile); });
}

MemoryUse Engine::memory_use(int profile) const { return impl_->profile(profile).memory_use(); }

Device Engine::device() const { return impl_->backend->as_device(); }

const Metadata& Engine::metadata() const { return impl_->blueprint.metadata; }

Context Engine::create_context(int profile) const {
  return reporting_lack_of_memory([&] { return engine::make_context(impl_, profile); });
}

std::string_view version() { return KILN_VERSION; }

}  // namespace kiln
