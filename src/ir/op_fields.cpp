#include "ir/op_fields.h"

#include <algorithm>
#include <array>
#include <utility>

namespace kiln::ir {
namespace {

// In the order of Op's alternatives.
constexpr auto kOpNames = std::to_array<std::string_view>({
    "constant",       "iota",      "map",    "reshape", "transpose", "broadcast", "slice",         "pad",
    "concat",         "gather",    "reduce", "pool",    "scan",      "matmul",    "packed_matmul", "conv",
    "conv_transpose", "attention", "norm",   "softmax", "scatter",   "sort",      "compact",       "suppress",
    "from_dims",      "to_dims",   "if",     "loop",    "custom",
});
static_assert(kOpNames.size() == std::variant_size_v<Op>);

constexpr auto kReductionNames =
    std::to_array<std::string_view>({"sum", "mean", "product", "max", "min", "arg_max", "arg_min"});
constexpr auto kPoolingNames = std::to_array<std::string_view>({"max", "sum", "average", "padded_average"});
constexpr auto kCombineNames = std::to_array<std::string_view>({"replace", "add", "mul", "min", "max"});

template <class Enum>
std::optional<Enum> find_name(std::span<const std::string_view> names, std::string_view name) {
  const auto found = std::find(names.begin(), names.end(), name);
  return found == names.end() ? std::nullopt : std::optional(static_cast<Enum>(found - names.begin()));
}

using Fields = std::vector<Field>;

Fields around_window(Fields before, Window& window, const Field& after) {
  before.insert(before.end(), {{"size", &window.size},
                               {"stride", &window.stride},
                               {"dilation", &window.dilation},
                               {"pad_before", &window.pad_before},
                               {"output", &window.output},
                               after});
  return before;
}

Fields fields(Constant& op) { return {{"value", &op.value}, {"recipe", &op.recipe}}; }
Fields fields(Iota& op) { return {{"size", &op.size}}; }
Fields fields(Map& op) { return {{"fn", &op.fn}, {"to", &op.to}}; }
Fields fields(Reshape& op) { return {{"shape", &op.shape}}; }
Fields fields(Transpose& op) { return {{"permutation", &op.permutation}}; }
Fields fields(Broadcast& op) { return {{"shape", &op.shape}}; }
Fields fields(Slice& op) { return {{"starts", &op.starts}, {"sizes", &op.sizes}, {"steps", &op.steps}}; }
Fields fields(Pad& op) { return {{"before", &op.before}, {"after", &op.after}}; }
Fields fields(Concat& op) { return {{"axis", &op.axis}}; }
Fields fields(Gather& op) { return {{"axis_of", &op.axis_of}, {"shape", &op.shape}}; }
Fields fields(Reduce& op) { return {{"kind", &op.kind}, {"axes", &op.axes}}; }
Fields fields(Pool& op) {
  return around_window({{"kind", &op.kind}}, op.window, {"pad_after", &op.pad_after});
}
Fields fields(Scan& op) {
  return {{"kind", &op.kind}, {"axis", &op.axis}, {"exclusive", &op.exclusive}, {"reverse", &op.reverse}};
}
Fields fields(MatMul& /*op*/) { return {}; }
Fields fields(PackedMatMul& op) { return {{"bits", &op.bits}, {"block", &op.block}}; }
Fields fields(Conv& op) { return around_window({}, op.window, {"groups", &op.groups}); }
Fields fields(ConvTranspose& op) { return around_window({}, op.window, {"groups", &op.groups}); }
Fields fields(Attention& op) {
  return {{"scale", &op.scale},
          {"causal", &op.causal},
          {"causal_offset", &op.causal_offset},
          {"zero_masked_rows", &op.zero_masked_rows}};
}
Fields fields(Norm& op) { return {{"axes", &op.axes}, {"epsilon", &op.epsilon}, {"centred", &op.centred}}; }
Fields fields(Softmax& op) { return {{"axis", &op.axis}, {"log", &op.log}}; }
Fields fields(Scatter& op) { return {{"axis_of", &op.axis_of}, {"combine", &op.combine}}; }
Fields fields(Sort& op) { return {{"count", &op.count}, {"descending", &op.descending}}; }
Fields fields(Compact& /*op*/) { return {}; }
Fields fields(Suppress& /*op*/) { return {}; }
Fields fields(FromDims& op) {
  return {{"element", &op.element}, {"shape", &op.shape}, {"values", &op.values}};
}
Fields fields(ToDims& op) { return {{"symbols", &op.symbols}}; }
Fields fields(If& op) { return {{"results", &op.results}}; }
Fields fields(Loop& op) { return {{"state_count", &op.state_count}, {"results", &op.results}}; }
Fields fields(Custom& op) {
  return {{"name", &op.name}, {"attributes", &op.attributes}, {"results", &op.results}};
}

template <std::size_t... Indices>
std::optional<Op> make_op(std::string_view name, std::index_sequence<Indices...> /*all*/) {
  constexpr std::array<Op (*)(), sizeof...(Indices)> kMakers = {
      [] { return Op(std::in_place_index<Indices>); }...};
  const std::optional<std::size_t> index = find_name<std::size_t>(kOpNames, name);
  return index ? std::optional(kMakers[*index]()) : std::nullopt;
}

}  // namespace

std::vector<Field> fields_of(Op& op) {
  return std::visit([](auto& primitive) { return fields(primitive); }, op);
}

std::vector<ConstField> fields_of(const Op& op) {
  std::vector<ConstField> result;
  for (const Field& field : fields_of(const_cast<Op&>(op))) {
    const auto as_const = [](const auto* value) { return FieldTypes::ConstPointer(value); };
    result.push_back({field.name, std::visit(as_const, field.value)});
  }
  return result;
}

std::string_view name_of(const Op& op) { return kOpNames[op.index()]; }

std::optional<Op> make_op(std::string_view name) {
  return make_op(name, std::make_index_sequence<kOpNames.size()>());
}

std::string_view to_string(Reduction kind) { return kReductionNames.at(static_cast<std::size_t>(kind)); }
std::string_view to_string(Pooling kind) { return kPoolingNames.at(static_cast<std::size_t>(kind)); }
std::string_view to_string(Combine combine) { return kCombineNames.at(static_cast<std::size_t>(combine)); }

template <class Enum>
std::optional<Enum> parse_enum(std::string_view name) {
  if constexpr (std::is_same_v<Enum, DataType>) return parse_data_type(name);
  if constexpr (std::is_same_v<Enum, ScalarFn>) return parse_scalar_fn(name);
  if constexpr (std::is_same_v<Enum, Reduction>) return find_name<Enum>(kReductionNames, name);
  if constexpr (std::is_same_v<Enum, Pooling>) return find_name<Enum>(kPoolingNames, name);
  if constexpr (std::is_same_v<Enum, Combine>) return find_name<Enum>(kCombineNames, name);
}

template std::optional<DataType> parse_enum(std::string_view);
template std::optional<ScalarFn> parse_enum(std::string_view);
template std::optional<Reduction> parse_enum(std::string_view);
template std::optional<Pooling> parse_enum(std::string_view);
template std::optional<Combine> parse_enum(std::string_view);

}  // namespace kiln::ir
