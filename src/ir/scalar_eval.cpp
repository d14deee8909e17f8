#include "ir/scalar_eval.h"

#include <array>
#include <utility>

#include "support/element.h"
#include "support/error.h"

namespace kiln::ir {
namespace {

template <class From, class To, To (*Convert)(From) = convert<To, From>>
void cast_loop(void* result, const void* const* operands, std::int64_t count) {
  const auto* x = static_cast<const From*>(operands[0]);
  for (std::int64_t i = 0; i < count; ++i) static_cast<To*>(result)[i] = Convert(x[i]);
}

template <class From>
ScalarLoop quantize_loop(DataType to) {
  return to == DataType::Int8 ? cast_loop<From, std::int8_t, quantize<std::int8_t, From>>
                              : cast_loop<From, std::uint8_t, quantize<std::uint8_t, From>>;
}

template <ScalarFn Fn, class T>
void loop(void* result, const void* const* operands, std::int64_t count) {
  auto* out = static_cast<std::conditional_t<is_predicate(Fn), bool, T>*>(result);
  if constexpr (arity(Fn) == 1) {
    const auto* x = static_cast<const T*>(operands[0]);
    for (std::int64_t i = 0; i < count; ++i) out[i] = apply<Fn>(x[i]);
  } else if constexpr (arity(Fn) == 2) {
    const auto* a = static_cast<const T*>(operands[0]);
    const auto* b = static_cast<const T*>(operands[1]);
    for (std::int64_t i = 0; i < count; ++i) out[i] = apply<Fn>(a[i], b[i]);
  } else {
    const auto* condition = static_cast<const bool*>(operands[0]);
    const auto* a = static_cast<const T*>(operands[1]);
    const auto* b = static_cast<const T*>(operands[2]);
    for (std::int64_t i = 0; i < count; ++i) out[i] = condition[i] ? a[i] : b[i];
  }
}

template <ScalarFn Fn, class T>
constexpr ScalarLoop loop_or_null() {
  // `accepts` tells only these three classes apart.
  constexpr DataType kClass = std::is_same_v<T, bool> ? DataType::Bool
                              : std::is_integral_v<T> ? DataType::Int64
                                                      : DataType::Float32;
  if constexpr (Fn == ScalarFn::Select || (!is_conversion(Fn) && !kIsShortFloat<T> && accepts(Fn, kClass))) {
    return loop<Fn, T>;
  } else {
    return nullptr;
  }
}

template <class T, std::size_t... Fns>
constexpr std::array<ScalarLoop, kScalarFnCount> loops_for(std::index_sequence<Fns...> /*all*/) {
  return {loop_or_null<static_cast<ScalarFn>(Fns), T>()...};
}

template <class T>
constexpr std::array<ScalarLoop, kScalarFnCount> kLoops =
    loops_for<T>(std::make_index_sequence<kScalarFnCount>());

}  // namespace

ScalarLoop scalar_loop(ScalarFn fn, DataType type, DataType to) {
  if (fn == ScalarFn::EncodeFloat8) return scalar_loop(ScalarFn::Cast, type, DataType::Float8);
  if (fn == ScalarFn::DecodeFloat8) return scalar_loop(ScalarFn::Cast, DataType::Float8, to);
  if (fn == ScalarFn::Quantize)
    return type == DataType::Float64 ? quantize_loop<double>(to) : quantize_loop<float>(to);
  const ScalarLoop found = dispatch(type, [&]<class T>() {
    if (fn != ScalarFn::Cast) return kLoops<T>[static_cast<std::size_t>(fn)];
    return dispatch(to, []<class To>() -> ScalarLoop { return cast_loop<T, To>; });
  });
  if (found == nullptr) fail_internal(kiln::format("there is no {} of {} scalars", fn, type));
  return found;
}

}  // namespace kiln::ir
