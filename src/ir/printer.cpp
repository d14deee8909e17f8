// Writes the text form; see docs/ir.md.

#include <unordered_map>

#include "ir/builder.h"
#include "ir/op_fields.h"
#include "ir/text.h"
#include "shape/quoting.h"
#include "support/element.h"
#include "support/format.h"

namespace kiln::ir {
namespace {

std::string spell(const Tensor& tensor) {
  constexpr std::int64_t kMostPrinted = 64;
  const std::int64_t count = is_splat(tensor) ? 1 : tensor.size();
  std::string elements = count > kMostPrinted ? "..." : "";
  for (std::int64_t index = 0; index < count && count <= kMostPrinted; ++index) {
    if (index > 0) elements += ", ";
    elements += dispatch(tensor.type(), [&]<class T>() {
      using Printed = std::conditional_t<kIsShortFloat<T>, float, T>;
      return kiln::format("{}", convert<Printed>(tensor.values<T>()[index]));
    });
  }
  return kiln::format("{}{} {{{}}}", tensor.type(), tensor.shape(), elements);
}

std::string spell(const std::string& text) { return quote(text); }

template <class T>
std::string spell(const T& value) {
  return kiln::format("{}", value);
}

std::string_view spelled_name(const Op& op) {
  const auto* map = std::get_if<Map>(&op);
  return map != nullptr ? to_string(map->fn) : name_of(op);
}

// Each with a space in front.
std::string attributes(const Op& op) {
  if (const auto* constant = std::get_if<Constant>(&op)) return ' ' + spell(constant->value);
  if (const auto* map = std::get_if<Map>(&op))
    return is_conversion(map->fn) ? kiln::format(" to={}", map->to) : "";
  const Op blank = *make_op(name_of(op));
  const std::vector<ConstField> defaults = fields_of(blank);
  const std::vector<ConstField> fields = fields_of(op);
  std::string text;
  for (std::size_t index = 0; index < fields.size(); ++index) {
    const ConstField& field = fields[index];
    if (field.name != "kind" && field.name != "axis" && same_value(field, defaults[index])) continue;
    text += kiln::format(" {}={}", field.name,
                         std::visit([](const auto* value) { return spell(*value); }, field.value));
  }
  return text;
}

std::string symbol_declarations(const Graph& graph) {
  std::vector<Dim> symbols;
  for (const Value* input : graph.inputs()) {
    for (const Dim& dim : input->shape()) dim.collect_symbols(symbols);
  }
  for (const Node* node = graph.first(); node != nullptr; node = node->next()) {
    for (const Dim& symbol : mentioned_symbols(*node)) symbol.collect_symbols(symbols);
  }
  std::string text;
  for (const Dim& symbol : symbols) {
    const Bounds bounds = symbol.bounds();
    if (bounds == Bounds{}) continue;
    text += kiln::format("symbol {} {}..{}\n", symbol, bounds.min,
                         bounds.max == Bounds::kHighest ? "" : spell(bounds.max));
  }
  return text;
}

// Writes one graph or region.
class Printer {
 public:
  Printer(std::string& text, std::size_t depth) : text_(text), depth_(depth) {}

  void print(const Graph& graph) {
    for (const Value* input : graph.inputs())
      line(kiln::format("input {}: {}", declare(input), input->type()));
    for (const Node* node = graph.first(); node != nullptr; node = node->next()) print(*node);
    for (const Guard& guard : graph.guards()) print(guard);
    for (const auto& [name, value] : graph.outputs()) {
      line(kiln::format("output {}{}", name == value->name ? "" : spell_name(name) + " = ", label(value)));
    }
  }

 private:
  void line(const std::string& content) { text_ += std::string(2 * depth_, ' ') + content + '\n'; }

  const std::string& declare(const Value* value) {
    const int earlier = name_counts_[value->name]++;
    std::string spelled = value->name.empty() ? spell(earlier) : spell_name(value->name);
    if (!value->name.empty() && earlier > 0) spelled += '.' + spell(earlier);
    return labels_[value] = '%' + spelled;
  }

  // Broken graphs are printed too, to find out what broke them.
  std::string label(const Value* value) const {
    const auto found = labels_.find(value);
    return found != labels_.end() ? found->second : "%?";
  }

  void print(const Node& node) {
    std::vector<std::string> operands;
    std::vector<std::string> results;
    std::vector<std::string> types;
    std::vector<std::string> sources;
    for (const Value* operand : node.operands()) operands.push_back(label(operand));
    for (std::size_t index = 0; index < node.result_count(); ++index) {
      results.push_back(declare(node.result(index)));
      types.push_back(to_string(node.result(index)->type()));
    }
    for (const std::string& source : node.sources) sources.push_back(spell_name(source));

    const bool is_constant = node.as<Constant>() != nullptr;
    std::string content = results.empty() ? "" : join(results, ", ") + " = ";
    content += spelled_name(node.op());
    if (!is_constant) content += '(' + join(operands, ", ") + ')';
    content += attributes(node.op());
    if (!is_constant && !types.empty()) content += " : " + join(types, ", ");
    if (!sources.empty()) content += " from " + join(sources, ", ");
    for (const Graph& region : node.regions()) {
      line(content + " {");
      Printer(text_, depth_ + 1).print(region);
      content = "}";
    }
    line(content);
  }

  void print(const Guard& guard) {
    std::string content = kiln::format("guard {} {} 0", guard.expression,
                                       guard.relation == Guard::Relation::Zero ? "==" : ">=");
    if (!guard.message.empty() || !guard.node.empty()) content += ' ' + quote(guard.message);
    if (!guard.node.empty()) content += ' ' + quote(guard.node);
    line(content);
  }

  std::string& text_;
  std::size_t depth_;
  std::unordered_map<const Value*, std::string> labels_;
  std::unordered_map<std::string, int> name_counts_;
};

}  // namespace

std::string describe(const Op& op) { return std::string(spelled_name(op)) + attributes(op); }

std::string to_text(const Graph& graph) {
  std::string text = symbol_declarations(graph);
  Printer(text, 0).print(graph);
  return text;
}

}  // namespace kiln::ir
