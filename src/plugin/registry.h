#pragma once

#include <exception>
#include <new>
#include <string_view>

#include "ir/op.h"
#include "kiln/plugin.h"
#include "support/error.h"

namespace kiln::plugin {

bool is_registered(std::string_view name);

/// The plugin that `op` was built with, or else a new one from its stored attributes.
std::shared_ptr<const Plugin> instance_of(const ir::Custom& op);

/// Runs a plugin's code. What that throws becomes an Error of this kind, unless it is one.
template <class Action>
decltype(auto) calling(std::string_view name, ErrorKind kind, Action&& action) {
  try {
    return action();
  } catch (const Error&) {
    throw;
  } catch (const std::bad_alloc&) {
    throw;
  } catch (const std::exception& error) {
    fail(kind, "the plugin '{}' failed: {}", name, error.what());
  }
}

}  // namespace kiln::plugin
