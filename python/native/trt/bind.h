#pragma once

#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <cstdint>
#include <span>
#include <vector>

#include "casters.h"

namespace kiln::python {

using namespace nb::literals;

using WithoutGil = nb::call_guard<nb::gil_scoped_release>;

/// For a result that belongs to the object.
inline constexpr auto kPart = nb::rv_policy::reference_internal;
/// For a result that Python owns. With KeepsSelf it keeps the object, and so its logger.
inline constexpr auto kNew = nb::rv_policy::take_ownership;
using KeepsSelf = nb::keep_alive<0, 1>;

template <class Pointer = void*>
Pointer from_address(Address address) {
  return reinterpret_cast<Pointer>(address.value);
}

inline Address to_address(const void* pointer) { return {reinterpret_cast<std::uintptr_t>(pointer)}; }

/// The bytes of anything with the buffer protocol.
class Bytes {
 public:
  explicit Bytes(nb::handle source) {
    if (PyObject_GetBuffer(source.ptr(), &view_, PyBUF_SIMPLE) != 0) throw nb::python_error();
  }
  Bytes(const Bytes&) = delete;
  Bytes& operator=(const Bytes&) = delete;
  ~Bytes() { PyBuffer_Release(&view_); }

  const void* data() const { return view_.buf; }
  std::size_t size() const { return static_cast<std::size_t>(view_.len); }

 private:
  Py_buffer view_{};
};

/// A class of which Python owns the objects. A `with` block on one changes nothing.
template <class T, class... Extra>
nb::class_<T> owned_class(nb::module_& module, const char* name, const Extra&... extra) {
  nb::class_<T> type(module, name, extra...);
  type.def("__enter__", [](nb::handle self) { return self; }, nb::sig("def __enter__(self) -> typing.Self"));
  type.def(
      "__exit__", [](nb::handle, const nb::args&) {}, nb::sig("def __exit__(self, *args: object) -> None"));
  return type;
}

/// The same for an IReporting.
template <class T, class... Extra>
nb::class_<T> reporting_class(nb::module_& module, const char* name, const Extra&... extra) {
  nb::class_<T> type = owned_class<T>(module, name, extra...);
  type.def_prop_rw("error_recorder", &T::getErrorRecorder, &T::setErrorRecorder,
                   nb::for_setter(nb::arg().none()), nb::for_setter(nb::keep_alive<1, 2>()));
  type.def_prop_ro("logger", &T::getLogger, nb::rv_policy::reference);
  return type;
}

/// `flags`, `set_flag`, `clear_flag` and `get_flag`.
template <class T>
void def_flags(nb::class_<T>& type) {
  type.def_prop_rw("flags", &T::getFlags, &T::setFlags)
      .def("set_flag", &T::setFlag, "flag"_a)
      .def("clear_flag", &T::clearFlag, "flag"_a)
      .def("get_flag", &T::getFlag, "flag"_a);
}

// In the order in which they are called.
void bind_enums(nb::module_& module);
void bind_callbacks(nb::module_& module);
void bind_plugins(nb::module_& module);
void bind_layers(nb::module_& module);
void bind_network(nb::module_& module);
void bind_runtime(nb::module_& module);
void bind_builder(nb::module_& module);
void bind_parser(nb::module_& module);

/// Python's plugins, which it destroys.
struct PluginV2 {
  std::shared_ptr<IPluginV2> plugin;
};

struct PluginV3 {
  std::shared_ptr<IPluginV3> plugin;
};

/// A copy as an array, or Weights where there are no values.
nb::object to_python(const Weights& weights);

}  // namespace kiln::python
