#include "ir/op.h"

#include <algorithm>
#include <bit>
#include <cstring>

#include "ir/op_fields.h"
#include "support/format.h"
#include "support/hash.h"

namespace kiln::ir {
namespace {

template <class T>
bool same(const T& a, const T& b) {
  return a == b;
}

bool same(double a, double b) { return std::bit_cast<std::uint64_t>(a) == std::bit_cast<std::uint64_t>(b); }

bool same(const Tensor& a, const Tensor& b) {
  if (a.type() != b.type() || a.shape() != b.shape()) return false;
  return a.size() == 0 || a.data() == b.data() || std::memcmp(a.data(), b.data(), a.byte_size()) == 0;
}

class Hasher {
 public:
  std::uint64_t result() const { return hash_; }

  template <class T>
    requires std::is_integral_v<T> || std::is_enum_v<T>
  void add(T value) {
    hash_ = hash_combine(hash_, static_cast<std::uint64_t>(value));
  }

  template <class T>
  void add(const std::vector<T>& items) {
    add(items.size());
    for (const T& item : items) add(item);
  }

  void add(double value) { add(std::bit_cast<std::uint64_t>(value)); }
  void add(const std::string& text) { add(hash_bytes(std::as_bytes(std::span(text)))); }
  void add(const Dim& dim) { add(dim.hash()); }

  void add(const TensorType& type) {
    add(type.element);
    add(type.shape);
  }

  void add(const Tensor& tensor) {
    const std::size_t sampled = std::min<std::size_t>(tensor.byte_size(), 1024);
    add(tensor.type());
    add(tensor.shape());
    add(hash_bytes(tensor.bytes().first(sampled)));
    add(hash_bytes(tensor.bytes().last(sampled)));
  }

 private:
  std::uint64_t hash_ = 1;
};

}  // namespace

std::string to_string(const TensorType& type) { return kiln::format("{}{}", type.element, type.shape); }

bool same_value(const ConstField& a, const ConstField& b) {
  return std::visit([&](auto* value) { return same(*value, *std::get<decltype(value)>(b.value)); }, a.value);
}

bool same_op(const Op& a, const Op& b) {
  return a.index() == b.index() && std::ranges::equal(fields_of(a), fields_of(b), same_value);
}

std::uint64_t hash_op(const Op& op) {
  Hasher hasher;
  hasher.add(op.index());
  for (const ConstField& field : fields_of(op)) {
    std::visit([&](const auto* value) { hasher.add(*value); }, field.value);
  }
  return hasher.result();
}

void for_each_dim(Op& op, const std::function<void(Dim&)>& visit) {
  for (const Field& field : fields_of(op)) {
    if (const auto* dim = std::get_if<Dim*>(&field.value)) {
      visit(**dim);
    } else if (const auto* shape = std::get_if<Shape*>(&field.value)) {
      std::ranges::for_each(**shape, std::cref(visit));
    } else if (const auto* types = std::get_if<std::vector<TensorType>*>(&field.value)) {
      for (TensorType& type : **types) std::ranges::for_each(type.shape, std::cref(visit));
    }
  }
}

void for_each_dim(const Op& op, const std::function<void(const Dim&)>& visit) {
  for_each_dim(const_cast<Op&>(op), std::function<void(Dim&)>(std::cref(visit)));
}

}  // namespace kiln::ir
