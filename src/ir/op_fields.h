#pragma once

// The one list of each primitive's attributes. The text form, hashing, equality and engine files derive from
// it, so a new attribute is one line in op_fields.cpp.

#include <optional>
#include <string_view>
#include <variant>
#include <vector>

#include "ir/op.h"

namespace kiln::ir {

template <class... Types>
struct FieldTypeList {
  using Pointer = std::variant<Types*...>;
  using ConstPointer = std::variant<const Types*...>;
};

/// Every type that an attribute has. The members of a Window are attributes of their own.
using FieldTypes =
    FieldTypeList<bool, int, std::int64_t, double, Dim, Axes, Extents, Shape, Tensor, std::string,
                  std::vector<TensorType>, DataType, ScalarFn, Reduction, Pooling, Combine>;

/// An attribute, within the primitive that it was taken from. Engine files store the names.
struct Field {
  std::string_view name;
  FieldTypes::Pointer value;
};

struct ConstField {
  std::string_view name;
  FieldTypes::ConstPointer value;
};

/// In the order of their declaration.
std::vector<Field> fields_of(Op& op);
std::vector<ConstField> fields_of(const Op& op);
std::vector<ConstField> fields_of(const Op&& op) = delete;

/// For two fields of one type. Tensors and floats compare by their bits.
bool same_value(const ConstField& a, const ConstField& b);

/// The primitive that `name_of` calls `name`, with default attributes.
std::optional<Op> make_op(std::string_view name);

/// Lower case with underscores: "arg_max". Engine files store these names.
std::string_view to_string(Reduction kind);
std::string_view to_string(Pooling kind);
std::string_view to_string(Combine combine);

/// Undoes `to_string`, for each enumeration among the FieldTypes.
template <class Enum>
std::optional<Enum> parse_enum(std::string_view name);

}  // namespace kiln::ir
