#pragma once

// How TensorRT's value types and layers cross into Python.

#include <nanobind/nanobind.h>

#include <algorithm>
#include <concepts>
#include <memory>

#include "NvInfer.h"

namespace kiln::python {

namespace nb = nanobind;
using namespace nvinfer1;

/// A function or class of tensorkiln/_trt_values.py.
inline nb::object value_type(const char* name) {
  return nb::module_::import_("tensorkiln._trt_values").attr(name);
}

/// Reads a sequence of at most `most` integers, and gives how many, or -1.
template <class Integer>
int read_integers(nb::handle sequence, Integer* integers, int most) noexcept {
  try {
    if (nb::isinstance<nb::str>(sequence) || nb::len(sequence) > static_cast<std::size_t>(most)) return -1;
    int count = 0;
    for (const nb::handle item : nb::tuple(sequence))
      integers[count++] = nb::cast<Integer>(item.attr("__index__")());
    return count;
  } catch (const std::exception&) {
    return -1;
  }
}

template <class Integer>
nb::handle make_sequence(const char* type, const Integer* integers, int count) noexcept {
  try {
    nb::list items;
    std::for_each_n(integers, count, [&](Integer item) { items.append(item); });
    return value_type(type)(items).release();
  } catch (nb::python_error& error) {
    error.restore();
    return {};
  }
}

/// Weights, and the array that they lie in.
struct HeldWeights {
  Weights weights{};
  std::shared_ptr<const void> owner;
};

/// Python holds a layer through one of these. All have one size, because clients get a layer's own methods by
/// assigning to `__class__`.
template <class Layer = ILayer>
struct LayerRef;

template <>
struct LayerRef<ILayer> {
  ILayer* layer = nullptr;
  /// What it was got from, and so in the end its network.
  nb::object owner;
};

template <class Layer>
struct LayerRef : LayerRef<ILayer> {};

}  // namespace kiln::python

namespace nanobind::detail {

/// Dims that are not valid become None.
template <>
struct type_caster<nvinfer1::Dims> {
  NB_TYPE_CASTER(nvinfer1::Dims, io_name("collections.abc.Sequence[int]", "tensorkiln._trt_values.Dims"))

  bool from_python(handle source, uint32_t /*flags*/, cleanup_list* /*cleanup*/) noexcept {
    value = {};
    value.nbDims = kiln::python::read_integers(source, value.d, Value::MAX_DIMS);
    return value.nbDims >= 0;
  }

  static handle from_cpp(const Value& dims, rv_policy /*policy*/, cleanup_list* /*cleanup*/) noexcept {
    return dims.nbDims < 0 ? none().release() : kiln::python::make_sequence("Dims", dims.d, dims.nbDims);
  }
};

template <>
struct type_caster<nvinfer1::Permutation> {
  NB_TYPE_CASTER(nvinfer1::Permutation,
                 io_name("collections.abc.Sequence[int]", "tensorkiln._trt_values.Permutation"))

  bool from_python(handle source, uint32_t /*flags*/, cleanup_list* /*cleanup*/) noexcept {
    value = {{0, 1, 2, 3, 4, 5, 6, 7}};
    return kiln::python::read_integers(source, value.order, nvinfer1::Dims::MAX_DIMS) >= 0;
  }

  static handle from_cpp(const Value& order, rv_policy /*policy*/, cleanup_list* /*cleanup*/) noexcept {
    return kiln::python::make_sequence("Permutation", order.order, nvinfer1::Dims::MAX_DIMS);
  }
};

template <>
struct type_caster<kiln::python::HeldWeights> {
  NB_TYPE_CASTER(kiln::python::HeldWeights, const_name("tensorkiln._trt_values.WeightsLike"))

  bool from_python(handle source, uint32_t /*flags*/, cleanup_list* /*cleanup*/) noexcept {
    try {
      object held = kiln::python::value_type("Weights")(source);
      value.weights = {cast<nvinfer1::DataType>(held.attr("dtype")),
                       reinterpret_cast<const void*>(cast<uintptr_t>(held.attr("address"))),
                       cast<int64_t>(held.attr("size"))};
      value.owner = std::shared_ptr<PyObject>(held.release().ptr(), [](PyObject* finished) {
        const gil_scoped_acquire gil;
        Py_DECREF(finished);
      });
      return true;
    } catch (const std::exception&) {
      return false;
    }
  }
};

template <std::derived_from<nvinfer1::ILayer> Layer>
struct type_caster<Layer> {
  using Ref = kiln::python::LayerRef<Layer>;
  static constexpr auto Name = const_name<Ref>();
  template <class T>
  using Cast = precise_cast_t<T>;
  template <class T>
  bool can_cast() const noexcept {
    return true;
  }

  bool from_python(handle source, uint32_t flags, cleanup_list* cleanup) noexcept {
    make_caster<kiln::python::LayerRef<>> ref;
    if (source.is_none() || !ref.from_python(source, flags, cleanup)) return false;
    layer = dynamic_cast<Layer*>(static_cast<kiln::python::LayerRef<>*>(ref)->layer);
    return layer != nullptr;
  }

  static handle from_cpp(Layer* layer, rv_policy /*policy*/, cleanup_list* cleanup) noexcept {
    if (layer == nullptr) return none().release();
    Ref ref;
    ref.layer = layer;
    ref.owner = borrow(cleanup->self());
    return make_caster<Ref>::from_cpp(std::move(ref), rv_policy::move, cleanup);
  }

  operator Layer*() { return layer; }
  operator Layer&() { return *layer; }

  Layer* layer = nullptr;
};

}  // namespace nanobind::detail

namespace kiln::python {

/// An address, a stream or an event: an integer, or a handle that converts to one, as CUDA's bindings have.
struct Address {
  std::uintptr_t value = 0;
};

}  // namespace kiln::python

template <>
struct nanobind::detail::type_caster<kiln::python::Address> {
  NB_TYPE_CASTER(kiln::python::Address, io_name("typing.SupportsInt", "int"))

  bool from_python(handle source, uint8_t /*flags*/, cleanup_list* /*cleanup*/) noexcept {
    if (PyFloat_Check(source.ptr()) || PyNumber_Check(source.ptr()) == 0) return false;
    const object number = steal(PyNumber_Long(source.ptr()));
    if (number.is_valid()) return try_cast(number, value.value);
    PyErr_Clear();
    return false;
  }

  static handle from_cpp(Value address, rv_policy /*policy*/, cleanup_list* /*cleanup*/) noexcept {
    return PyLong_FromUnsignedLongLong(address.value);
  }
};
