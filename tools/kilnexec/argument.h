#pragma once

#include <cstddef>
#include <limits>
#include <map>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace kilnexec {

/// One `--flag=value`. Each way to read the value rejects it, by the flag's name, if it is something else.
struct Argument {
  std::string flag;
  std::string value;

  double number() const;
  /// A finite number that is not negative.
  double amount() const;
  int count(int least = 0, int most = std::numeric_limits<int>::max()) const;
  /// Such as "512", which is MiB, or "1.5G".
  std::size_t bytes() const;
  /// The value's position in `choices`, such as "none|prefer|obey", whatever its case.
  std::size_t choice(std::string_view choices) const;
  bool is_one_of(std::string_view choices) const;

  /// The members of a list.
  std::vector<Argument> items(char separator = ',') const;
  /// The two halves of `name:value`. The name may be in single quotes.
  std::pair<std::string, Argument> named() const;
};

/// Splits at each `separator` that is not inside single quotes.
std::vector<std::string_view> split(std::string_view list, char separator);
std::string lower_case(std::string_view text);
/// `pattern` may hold one `*`.
bool matches(std::string_view pattern, std::string_view name);

/// The value of a flag of the form `name:value,name:value`. A name may hold one `*`.
template <class Value>
struct PerTensor {
  std::string flag;
  std::vector<std::pair<std::string, Value>> entries;

  /// The value of each of `tensors` that is named. An exact name beats a pattern, and a later pattern an
  /// earlier one. An entry that matches none is an error, which calls them `kind`.
  std::map<std::string, Value> resolve(const std::vector<std::string>& tensors,
                                       std::string_view kind = "input") const;
};

PerTensor<std::string> parse_per_tensor(const Argument& argument);

}  // namespace kilnexec
