#include "engine/stored_graph.h"

#include <algorithm>
#include <map>
#include <type_traits>
#include <unordered_map>
#include <utility>

#include "ir/op_fields.h"
#include "support/error.h"

namespace kiln::engine {
namespace {

using flatbuffers::Offset;
using Strings = flatbuffers::Vector<Offset<flatbuffers::String>>;

/// Each child is written in a statement of its own: the order of a call's arguments would vary with the
/// compiler, and the bytes with it.
class GraphWriter {
 public:
  GraphWriter(flatbuffers::FlatBufferBuilder& builder, ContainerWriter& container, NodeFilter stripped)
      : builder_(builder), container_(container), stripped_(stripped) {}

  Offset<stored::Graph> write(const ir::Graph& graph) {
    Numbers numbers;
    const auto inputs = write_each(graph.inputs(), [&](const ir::Value* input) {
      numbers.emplace(input, numbers.size());
      const auto name = text(input->name);
      return stored::CreateInput(builder_, name, write(input->type()));
    });
    const auto nodes = write_each(graph.nodes(), [&](const ir::Node* node) { return write(*node, numbers); });
    const auto outputs = write_each(graph.outputs(), [&](const ir::Output& output) {
      return stored::CreateOutput(builder_, text(output.name), numbers.at(output.value));
    });
    const auto guards = write_each(graph.guards(), [&](const ir::Guard& guard) {
      const auto expression = write(guard.expression);
      const auto message = text(guard.message);
      return stored::CreateGuard(builder_, expression, guard.relation == ir::Guard::Relation::Zero, message,
                                 text(guard.node));
    });
    return stored::CreateGraph(builder_, inputs, nodes, outputs, guards);
  }

  /// Those of everything written so far.
  Offset<flatbuffers::Vector<Offset<stored::Symbol>>> write_symbols() {
    return write_each(symbols_, [&](const auto& symbol) {
      return stored::CreateSymbol(builder_, text(symbol.first), symbol.second.min, symbol.second.max);
    });
  }

 private:
  using Numbers = std::unordered_map<const ir::Value*, std::uint32_t>;

  template <class Items, class Write, class Written = std::invoke_result_t<Write, typename Items::value_type>>
  Offset<flatbuffers::Vector<Written>> write_each(const Items& items, const Write& write_one) {
    std::vector<Written> written;
    written.reserve(items.size());
    for (const auto& item : items) written.push_back(write_one(item));
    return builder_.CreateVector(written);
  }

  Offset<flatbuffers::String> text(std::string_view value) {
    return builder_.CreateSharedString(value.data(), value.size());
  }

  Offset<Strings> write(const std::vector<std::string>& texts) {
    return write_each(texts, [&](const std::string& each) { return text(each); });
  }

  Offset<flatbuffers::String> write(const Dim& dim) {
    Shape symbols;
    dim.collect_symbols(symbols);
    for (const Dim& symbol : symbols) symbols_.emplace(*symbol.symbol_name(), symbol.bounds());
    return text(to_string(dim));
  }

  Offset<Strings> write(const Shape& shape) {
    return write_each(shape, [&](const Dim& dim) { return write(dim); });
  }

  Offset<stored::Type> write(const ir::TensorType& type) {
    const auto element = text(to_string(type.element));
    return stored::CreateType(builder_, element, write(type.shape));
  }

  Offset<stored::Tensor> write(const Tensor& tensor) {
    const auto element = text(to_string(tensor.type()));
    const auto shape = builder_.CreateVector(tensor.shape());
    if (strips_tensor_) return stored::CreateTensor(builder_, element, shape, 0, true);
    return stored::CreateTensor(builder_, element, shape, container_.add_section(tensor.bytes()));
  }

  template <class T>
  Offset<stored::Attribute> write_attribute(Offset<flatbuffers::String> name, const T& value) {
    if constexpr (std::is_integral_v<T>) {
      return write_attribute(name, Extents{value});
    } else if constexpr (std::is_same_v<T, ir::Axes>) {
      return write_attribute(name, Extents(value.begin(), value.end()));
    } else if constexpr (std::is_same_v<T, Dim>) {
      return write_attribute(name, Shape{value});
    } else if constexpr (std::is_same_v<T, Extents>) {
      return stored::CreateAttribute(builder_, name, builder_.CreateVector(value));
    } else if constexpr (std::is_same_v<T, double>) {
      return stored::CreateAttribute(builder_, name, {}, builder_.CreateVector(&value, 1));
    } else if constexpr (std::is_same_v<T, Shape>) {
      return stored::CreateAttribute(builder_, name, {}, {}, write(value));
    } else if constexpr (std::is_enum_v<T>) {
      return stored::CreateAttribute(builder_, name, {}, {}, {}, text(to_string(value)));
    } else if constexpr (std::is_same_v<T, std::string>) {
      return stored::CreateAttribute(builder_, name, {}, {}, {}, text(value));
    } else if constexpr (std::is_same_v<T, Tensor>) {
      return stored::CreateAttribute(builder_, name, {}, {}, {}, {}, write(value));
    } else {
      const auto types = write_each(value, [&](const ir::TensorType& type) { return write(type); });
      return stored::CreateAttribute(builder_, name, {}, {}, {}, {}, {}, types);
    }
  }

  Offset<stored::Node> write(const ir::Node& node, Numbers& numbers) {
    const auto primitive = text(ir::name_of(node.op()));
    strips_tensor_ = stripped_ != nullptr && node.as<ir::Constant>() != nullptr && stripped_(node);
    const auto attributes = write_each(ir::fields_of(node.op()), [&](const ir::ConstField& field) {
      return std::visit([&](const auto* value) { return write_attribute(text(field.name), *value); },
                        field.value);
    });
    const auto operands =
        write_each(node.operands(), [&](const ir::Value* value) { return numbers.at(value); });
    std::vector<std::string> names;
    for (std::size_t i = 0; i < node.result_count(); ++i) {
      numbers.emplace(node.result(i), numbers.size());
      names.push_back(node.result(i)->name);
    }
    const auto result_names = write(names);
    const auto sources = write(node.sources);
    const auto regions = write_each(node.regions(), [&](const ir::Graph& region) { return write(region); });
    return stored::CreateNode(builder_, primitive, attributes, operands, result_names, sources, regions);
  }

  flatbuffers::FlatBufferBuilder& builder_;
  ContainerWriter& container_;
  NodeFilter stripped_;
  /// For the node that is being written.
  bool strips_tensor_ = false;
  std::map<std::string, Bounds> symbols_;
};

[[noreturn]] void fail_unknown(std::string_view kind, std::string_view name) {
  fail(ErrorKind::Unsupported,
       "the engine uses the {} '{}', which this release does not know; upgrade TensorKiln", kind, name);
}

template <class T>
const T& present(const T* field) {
  if (field == nullptr) fail_damaged("an attribute has the wrong type");
  return *field;
}

template <class Items>
auto only(const Items* items) {
  if (present(items).size() != 1) fail_damaged("an attribute has the wrong length");
  return items->Get(0);
}

int narrowed(std::int64_t value) {
  if (!std::in_range<int>(value)) fail_damaged("an attribute is out of range");
  return static_cast<int>(value);
}

template <class Enum>
Enum read_choice(const flatbuffers::String& name) {
  const std::optional<Enum> choice = ir::parse_enum<Enum>(name.string_view());
  if (!choice) fail_unknown("type or function", name.string_view());
  return *choice;
}

class GraphReader {
 public:
  explicit GraphReader(std::span<const SharedBytes> sections) : sections_(sections) {}
  GraphReader(const stored::Profile& profile, std::span<const SharedBytes> sections) : sections_(sections) {
    for (const stored::Symbol* symbol : *profile.symbols()) {
      if (symbol->min() > symbol->max()) fail_damaged("a symbol has no values");
      const std::string name = symbol->name()->str();
      symbols_.emplace(name, Dim::symbol(name, {symbol->min(), symbol->max()}));
    }
  }

  ir::Graph read(const stored::Graph& source) const {
    ir::Graph graph;
    std::vector<ir::Value*> values;
    for (const stored::Input* input : *source.inputs()) {
      values.push_back(graph.add_input(input->name()->str(), read(*input->type())));
    }
    for (const stored::Node* node : *source.nodes()) add_node(*node, graph, values);
    for (const stored::Output* output : *source.outputs()) {
      graph.add_output(output->name()->str(), value_at(values, output->value()));
    }
    for (const stored::Guard* guard : *source.guards()) {
      const auto relation =
          guard->must_be_zero() ? ir::Guard::Relation::Zero : ir::Guard::Relation::NonNegative;
      graph.add_guard({read(*guard->expression()), relation, guard->message()->str(), guard->node()->str()});
    }
    return graph;
  }

 private:
  static ir::Value* value_at(const std::vector<ir::Value*>& values, std::uint32_t number) {
    if (number >= values.size()) fail_damaged("a value is used before it is defined");
    return values[number];
  }

  Dim read(const flatbuffers::String& source) const {
    std::string_view rest = source.string_view();
    Dim dim = parse_dim(rest, [&](const std::string& name) {
      const auto symbol = symbols_.find(name);
      if (symbol == symbols_.end()) fail_damaged(kiln::format("the symbol '{}' is not declared", name));
      return symbol->second;
    });
    if (!rest.empty()) fail_damaged(kiln::format("'{}' is not a dimension", source.string_view()));
    return dim;
  }

  Shape read(const Strings& dims) const {
    Shape shape;
    for (const flatbuffers::String* dim : dims) shape.push_back(read(*dim));
    return shape;
  }

  ir::TensorType read(const stored::Type& type) const {
    return {read_choice<DataType>(*type.element()), read(*type.shape())};
  }

  Tensor read(const stored::Tensor& source) const {
    const auto element = read_choice<DataType>(*source.element());
    const auto* sizes = aligned(source.shape());
    const Extents shape(sizes->begin(), sizes->end());
    if (source.is_stripped()) return Tensor::zeros(element, shape);
    const SharedBytes& section = section_at(sections_, source.section());
    Tensor tensor(element, shape, section.bytes.data(), section.owner);
    if (tensor.byte_size() != section.bytes.size()) fail_damaged("a constant does not fit its section");
    return tensor;
  }

  template <class T>
  void read_attribute(const stored::Attribute& attribute, T& value) const {
    if constexpr (std::is_same_v<T, int>) {
      value = narrowed(only(aligned(attribute.integers())));
    } else if constexpr (std::is_integral_v<T>) {
      value = static_cast<T>(only(aligned(attribute.integers())));
    } else if constexpr (std::is_same_v<T, ir::Axes>) {
      for (const std::int64_t axis : present(aligned(attribute.integers()))) value.push_back(narrowed(axis));
    } else if constexpr (std::is_same_v<T, Dim>) {
      value = read(*only(attribute.dims()));
    } else if constexpr (std::is_same_v<T, Extents>) {
      for (const std::int64_t extent : present(aligned(attribute.integers()))) value.push_back(extent);
    } else if constexpr (std::is_same_v<T, double>) {
      value = only(aligned(attribute.reals()));
    } else if constexpr (std::is_same_v<T, Shape>) {
      value = read(present(attribute.dims()));
    } else if constexpr (std::is_enum_v<T>) {
      value = read_choice<T>(present(attribute.choice()));
    } else if constexpr (std::is_same_v<T, std::string>) {
      value = present(attribute.choice()).str();
    } else if constexpr (std::is_same_v<T, Tensor>) {
      value = read(present(attribute.tensor()));
    } else {
      for (const stored::Type* type : present(attribute.types())) value.push_back(read(*type));
    }
  }

  /// An attribute that the file lacks keeps its default, so a later release may add one.
  ir::Op read_op(const stored::Node& node) const {
    std::optional<ir::Op> op = ir::make_op(node.primitive()->string_view());
    if (!op) fail_unknown("primitive", node.primitive()->string_view());
    const std::vector<ir::Field> fields = ir::fields_of(*op);
    for (const stored::Attribute* attribute : *node.attributes()) {
      const auto field = std::ranges::find(fields, attribute->name()->string_view(), &ir::Field::name);
      if (field == fields.end()) fail_unknown("attribute", attribute->name()->string_view());
      std::visit([&](auto* value) { read_attribute(*attribute, *value); }, field->value);
    }
    return std::move(*op);
  }

  void add_node(const stored::Node& source, ir::Graph& graph, std::vector<ir::Value*>& values) const {
    std::vector<ir::Value*> operands;
    for (const std::uint32_t number : *source.operands()) operands.push_back(value_at(values, number));
    std::vector<ir::Graph> regions;
    for (const stored::Graph* region : *source.regions()) regions.push_back(read(*region));
    ir::Node* node = graph.add(read_op(source), std::move(operands), nullptr, std::move(regions));
    for (const flatbuffers::String* name : *source.sources()) node->sources.push_back(name->str());
    if (source.result_names()->size() != node->result_count()) fail_damaged("a node has the wrong results");
    for (std::uint32_t i = 0; i < node->result_count(); ++i) {
      node->result(i)->name = source.result_names()->Get(i)->str();
      values.push_back(node->result(i));
    }
  }

  std::span<const SharedBytes> sections_;
  std::map<std::string, Dim> symbols_;
};

}  // namespace

const SharedBytes& section_at(std::span<const SharedBytes> sections, std::uint32_t number) {
  if (number >= sections.size()) fail_damaged("a section is missing");
  return sections[number];
}

WrittenGraph write_graph(const ir::Graph& graph, flatbuffers::FlatBufferBuilder& builder,
                         ContainerWriter& container, NodeFilter stripped) {
  GraphWriter writer(builder, container, stripped);
  const auto written = writer.write(graph);
  return {written, writer.write_symbols()};
}

ir::Graph read_graph(const stored::Profile& profile, std::span<const SharedBytes> sections) {
  ir::Graph graph = GraphReader(profile, sections).read(*profile.graph());
  ir::verify(graph);
  return graph;
}

ir::Graph read_graph(const stored::Graph& source, std::span<const SharedBytes> sections) {
  ir::Graph graph = GraphReader(sections).read(source);
  ir::verify(graph);
  return graph;
}

}  // namespace kiln::engine
