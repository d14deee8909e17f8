// Reads the text form; see docs/ir.md.

#include <algorithm>
#include <charconv>
#include <map>
#include <utility>

#include "ir/op_fields.h"
#include "ir/reference/strided.h"
#include "ir/text.h"
#include "ir/type_rules.h"
#include "shape/quoting.h"
#include "support/element.h"
#include "support/limits.h"

namespace kiln::ir {
namespace {

// Reads tokens, and the values of attributes.
class Scanner {
 public:
  explicit Scanner(std::string_view text) : whole_(text), rest_(text) {}

  std::ptrdiff_t line() const { return 1 + std::count(whole_.data(), rest_.data(), '\n'); }

  bool is_at(std::string_view token) {
    rest_.remove_prefix(std::min(rest_.find_first_not_of(" \t\r"), rest_.size()));
    if (rest_.starts_with('#')) rest_.remove_prefix(std::min(rest_.find('\n'), rest_.size()));
    const bool cuts_a_word = !token.empty() && is_name_character(token.back()) &&
                             rest_.size() > token.size() && is_name_character(rest_[token.size()]);
    return rest_.starts_with(token) && !cuts_a_word;
  }

  bool is_at_end() { return next().empty(); }
  bool is_at_line_end() { return is_at_end() || is_at("\n"); }
  bool is_at_name() { return !is_at_end() && is_name_character(rest_.front()); }

  bool accept(std::string_view token) {
    if (!is_at(token)) return false;
    rest_.remove_prefix(token.size());
    return true;
  }

  void expect(std::string_view token) {
    if (!accept(token)) fail_expected(kiln::format("'{}'", token), rest_);
  }

  void expect_line_end() {
    if (!is_at_line_end()) fail_expected("the end of the line", rest_);
  }

  void skip_blank_lines() {
    while (accept("\n")) {
    }
  }

  std::string name() { return parse_name(next()); }

  void declare_symbol() {
    const std::string symbol = name();
    Bounds bounds;
    if (!is_at("..")) read(bounds.min);
    expect("..");
    if (!is_at_line_end()) read(bounds.max);
    if (!symbols_.try_emplace(symbol, Dim::symbol(symbol, bounds)).second) {
      fail(ErrorKind::InvalidModel, "the symbol '{}' is declared after its first use", symbol);
    }
  }

  template <class T>
  T read() {
    T value{};
    read(value);
    return value;
  }

  template <class T>
    requires std::is_arithmetic_v<T>
  void read(T& value) {
    next();
    const auto [end, error] = std::from_chars(rest_.data(), rest_.data() + rest_.size(), value);
    if (error != std::errc()) fail_expected("a number that fits its type", rest_);
    rest_.remove_prefix(static_cast<std::size_t>(end - rest_.data()));
  }

  template <class T>
    requires std::is_enum_v<T>
  void read(T& value) {
    const std::string word = name();
    const std::optional<T> found = parse_enum<T>(word);
    if (!found)
      fail(ErrorKind::InvalidModel, "'{}' is no {}", word,
           std::is_same_v<T, DataType> ? "data type" : "choice here");
    value = *found;
  }

  template <class T>
  void read(std::vector<T>& items) {
    items.clear();
    expect("[");
    while (!accept("]")) {
      if (!items.empty()) expect(",");
      read(items.emplace_back());
    }
  }

  void read(bool& value) {
    value = accept("true") || accept("1");
    if (!value && !accept("false") && !accept("0")) fail_expected("true or false", rest_);
  }

  void read(Dim& dim) {
    dim = parse_dim(next(), [&](const std::string& symbol) {
      return symbols_.try_emplace(symbol, Dim::symbol(symbol)).first->second;
    });
  }

  void read(TensorType& type) {
    read(type.element);
    read(type.shape);
  }

  void read(std::string& text) { text = name(); }

  void read(Tensor& tensor) {
    const auto type = read<DataType>();
    const auto shape = read<Extents>();
    check_type({type, to_shape(shape)});
    std::vector<std::byte> bytes;
    expect("{");
    for (skip_blank_lines(); !accept("}"); skip_blank_lines()) {
      if (!bytes.empty()) expect(",");
      skip_blank_lines();
      if (is_at("...")) fail(ErrorKind::InvalidModel, "the elements of this constant were left out");
      bytes.resize(bytes.size() + size_of(type));
      dispatch(type, [&]<class T>() {
        const T value = convert<T>(read<std::conditional_t<kIsShortFloat<T>, float, T>>());
        std::copy_n(reinterpret_cast<const std::byte*>(&value), sizeof(T), bytes.end() - sizeof(T));
      });
    }
    const auto count = static_cast<std::int64_t>(bytes.size() / size_of(type));
    if (count != 1 && count != element_count(shape)) {
      fail(ErrorKind::InvalidModel, "the shape {} does not have {} elements", shape, count);
    }
    const std::span<const std::byte> elements = bytes;
    tensor = reference::repeated(Tensor::copy_of(type, count == 1 ? Extents{} : shape, elements), shape);
  }

 private:
  std::string_view& next() {
    is_at("");
    return rest_;
  }

  std::string_view whole_;
  std::string_view rest_;
  std::map<std::string, Dim> symbols_;
};

// Reads the statements of one graph or region.
class Parser {
 public:
  Parser(Scanner& scanner, int depth) : scanner_(scanner), depth_(depth) {}

  Graph parse() && {
    if (depth_ > limits::kNesting.most) fail(ErrorKind::InvalidModel, "regions are nested too deeply");
    for (scanner_.skip_blank_lines(); !is_at_close(); scanner_.skip_blank_lines()) {
      statement();
      scanner_.expect_line_end();
    }
    if (depth_ > 0) scanner_.expect("}");
    return std::move(graph_);
  }

 private:
  struct Label {
    std::string spelling;
    std::string name;
  };

  bool is_at_close() { return scanner_.is_at_end() || (depth_ > 0 && scanner_.is_at("}")); }

  void statement() {
    if (scanner_.accept("symbol")) {
      scanner_.declare_symbol();
    } else if (scanner_.accept("input")) {
      const Label input = label();
      scanner_.expect(":");
      define(input, graph_.add_input(input.name, scanner_.read<TensorType>()));
    } else if (scanner_.accept("output")) {
      output();
    } else if (scanner_.accept("guard")) {
      guard();
    } else {
      node();
    }
  }

  Label label() {
    scanner_.expect("%");
    const bool is_quoted = scanner_.is_at("\"");
    const std::string name = scanner_.name();
    if (!is_quoted && std::ranges::all_of(name, is_digit)) return {name, ""};
    return {spell_name(name) + (scanner_.accept(".") ? '.' + scanner_.name() : ""), name};
  }

  void define(const Label& named, Value* value) {
    value->name = named.name;
    if (!values_.try_emplace(named.spelling, value).second) {
      fail(ErrorKind::InvalidModel, "%{} is defined twice", named.spelling);
    }
  }

  Value* use() {
    const Label named = label();
    const auto found = values_.find(named.spelling);
    if (found == values_.end()) fail(ErrorKind::InvalidModel, "%{} is not defined", named.spelling);
    return found->second;
  }

  void output() {
    std::optional<std::string> name;
    if (!scanner_.is_at("%")) {
      name = scanner_.name();
      scanner_.expect("=");
    }
    Value* value = use();
    graph_.add_output(name.value_or(value->name), value);
  }

  void guard() {
    Guard guard{.expression = scanner_.read<Dim>()};
    if (!scanner_.accept("==")) {
      scanner_.expect(">=");
      guard.relation = Guard::Relation::NonNegative;
    }
    scanner_.expect("0");
    if (!scanner_.is_at_line_end()) guard.message = scanner_.name();
    if (!scanner_.is_at_line_end()) guard.node = scanner_.name();
    graph_.add_guard(std::move(guard));
  }

  template <class Read>
  auto comma_separated(Read read) {
    std::vector<decltype(read())> items;
    do {
      items.push_back(read());
    } while (scanner_.accept(","));
    return items;
  }

  Op primitive() {
    const std::string name = scanner_.name();
    if (const std::optional<ScalarFn> fn = parse_scalar_fn(name)) return Map{*fn};
    std::optional<Op> op = make_op(name);
    if (!op) fail(ErrorKind::InvalidModel, "there is no primitive '{}'", name);
    return std::move(*op);
  }

  void attribute(Op& op) {
    const std::string name = scanner_.name();
    const std::vector<Field> fields = fields_of(op);
    const auto field = std::ranges::find(fields, name, &Field::name);
    if (field == fields.end()) fail(ErrorKind::InvalidModel, "{} has no attribute '{}'", name_of(op), name);
    scanner_.expect("=");
    std::visit([&](auto* value) { scanner_.read(*value); }, field->value);
  }

  void node() {
    std::vector<Label> results;
    if (scanner_.is_at("%")) {
      results = comma_separated([&] { return label(); });
      scanner_.expect("=");
    }
    Op op = primitive();
    std::vector<Value*> operands;
    if (auto* constant = std::get_if<Constant>(&op)) {
      scanner_.read(constant->value);
    } else {
      scanner_.expect("(");
      if (!scanner_.is_at(")")) operands = comma_separated([&] { return use(); });
      scanner_.expect(")");
      while (scanner_.is_at_name() && !scanner_.is_at("from")) attribute(op);
    }
    std::vector<TensorType> stated;
    std::vector<std::string> sources;
    std::vector<Graph> regions;
    if (scanner_.accept(":")) stated = comma_separated([&] { return scanner_.read<TensorType>(); });
    if (scanner_.accept("from")) sources = comma_separated([&] { return scanner_.name(); });
    while (scanner_.accept("{")) regions.push_back(Parser(scanner_, depth_ + 1).parse());

    Node* added = graph_.add(std::move(op), std::move(operands), nullptr, std::move(regions));
    added->sources = std::move(sources);
    std::vector<TensorType> types;
    for (std::size_t index = 0; index < added->result_count(); ++index)
      types.push_back(added->result(index)->type());
    if (results.size() != types.size()) {
      fail(ErrorKind::InvalidModel, "{} has {} results, not {}", name_of(added->op()), types.size(),
           results.size());
    }
    if (!stated.empty() && stated != types) {
      fail(ErrorKind::InvalidModel, "the result is {}, not {}", join(types, ", "), join(stated, ", "));
    }
    for (std::size_t index = 0; index < results.size(); ++index) define(results[index], added->result(index));
  }

  Scanner& scanner_;
  int depth_;
  Graph graph_;
  std::map<std::string, Value*> values_;
};

}  // namespace

Graph parse_graph(std::string_view text) {
  Scanner scanner(text);
  try {
    return Parser(scanner, 0).parse();
  } catch (const Error& error) {
    if (error.kind() == ErrorKind::Internal || error.kind() == ErrorKind::OutOfMemory) throw;
    fail(ErrorKind::InvalidModel, "line {}: {}", scanner.line(), error.what());
  }
}

}  // namespace kiln::ir
