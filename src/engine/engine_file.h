#pragma once

#include <functional>
#include <span>

#include "engine/blueprint.h"
#include "engine/container.h"

namespace kiln::engine {

/// Gives `write` the file as consecutive pieces, with `code` in place of the blueprint's own. Equal arguments
/// give equal bytes.
void write_engine(const Blueprint& blueprint, const tune::CodeCache& code, const SaveOptions& options,
                  const std::function<void(std::span<const Bytes>)>& write, const Restore& restore = {});

/// Checks everything. The result does not refer to `file`; `owner` is as for ContainerReader.
Blueprint read_engine(Bytes file, std::shared_ptr<const void> owner = nullptr);

}  // namespace kiln::engine
