#include "argument.h"

#include <algorithm>
#include <cctype>
#include <charconv>
#include <cmath>

#include "console.h"
#include "kiln/tensor.h"

namespace kilnexec {
namespace {

constexpr auto kNowhere = std::string_view::npos;

template <class Number>
bool parse_whole(std::string_view digits, Number& number) {
  const char* const last = digits.data() + digits.size();
  const auto [end, error] = std::from_chars(digits.data(), last, number);
  return error == std::errc() && end == last;
}

std::size_t position_in(std::string_view choices, std::string_view value) {
  const std::vector<std::string_view> names = split(choices, '|');
  const auto found = std::ranges::find(names, lower_case(value), lower_case);
  return found == names.end() ? kNowhere : static_cast<std::size_t>(found - names.begin());
}

}  // namespace

double Argument::number() const {
  double result = 0;
  if (!parse_whole(value, result)) reject("{}: '{}' is not a number", flag, value);
  return result;
}

double Argument::amount() const {
  const double result = number();
  if (!std::isfinite(result) || result < 0) reject("{} must be zero or more, not {}", flag, value);
  return result;
}

int Argument::count(int least, int most) const {
  std::int64_t result = 0;
  if (!parse_whole(value, result)) reject("{}: '{}' is not a whole number", flag, value);
  if (result < least && most == std::numeric_limits<int>::max())
    reject("{} must be {} or more, not {}", flag, least, value);
  if (result < least || result > most) reject("{} must be {} to {}, not {}", flag, least, most, value);
  return static_cast<int>(result);
}

std::size_t Argument::bytes() const {
  constexpr std::string_view kUnits = "bkmg";
  constexpr double kMostBytes = 0x1p62;
  std::string digits = lower_case(value);
  if (digits.empty() || kUnits.find(digits.back()) == kNowhere) digits += 'm';
  const auto unit = static_cast<int>(kUnits.find(digits.back()));
  digits.pop_back();
  double size = 0;
  if (!parse_whole(digits, size) || !(size >= 0)) {
    reject("{}: '{}' is not a size such as 512, which is MiB, or 1.5G; the units are B, K, M and G", flag,
           value);
  }
  return static_cast<std::size_t>(std::min(std::ldexp(size, 10 * unit), kMostBytes));
}

std::size_t Argument::choice(std::string_view choices) const {
  if (!is_one_of(choices)) reject("{}: '{}' is not one of {}", flag, value, joined(split(choices, '|')));
  return position_in(choices, value);
}

bool Argument::is_one_of(std::string_view choices) const { return position_in(choices, value) != kNowhere; }

std::vector<Argument> Argument::items(char separator) const {
  std::vector<Argument> members;
  for (const std::string_view item : split(value, separator)) members.push_back({flag, std::string(item)});
  return members;
}

std::pair<std::string, Argument> Argument::named() const {
  // A shell strips bare quotes, so an unquoted name runs to the last colon.
  const bool quoted = value.starts_with('\'');
  const std::size_t end = quoted ? value.find("':", 1) : value.rfind(':');
  if (end == kNowhere || end == 0) reject("{}: '{}' is not of the form name:value", flag, value);
  if (quoted) return {value.substr(1, end - 1), {flag, value.substr(end + 2)}};
  return {value.substr(0, end), {flag, value.substr(end + 1)}};
}

std::vector<std::string_view> split(std::string_view list, char separator) {
  std::vector<std::string_view> parts;
  bool quoted = false;
  std::size_t start = 0;
  for (std::size_t i = 0; i < list.size(); ++i) {
    if (list[i] == '\'') quoted = !quoted;
    if (list[i] != separator || quoted) continue;
    parts.push_back(list.substr(start, i - start));
    start = i + 1;
  }
  parts.push_back(list.substr(start));
  return parts;
}

std::string lower_case(std::string_view text) {
  std::string lower(text);
  for (char& letter : lower) letter = static_cast<char>(std::tolower(static_cast<unsigned char>(letter)));
  return lower;
}

bool matches(std::string_view pattern, std::string_view name) {
  const std::size_t star = pattern.find('*');
  if (star == kNowhere) return pattern == name;
  return name.size() + 1 >= pattern.size() && name.starts_with(pattern.substr(0, star)) &&
         name.ends_with(pattern.substr(star + 1));
}

template <class Value>
std::map<std::string, Value> PerTensor<Value>::resolve(const std::vector<std::string>& tensors,
                                                       std::string_view kind) const {
  const auto has_own_entry = [&](const std::string& tensor) {
    return std::ranges::count(entries, tensor, &std::pair<std::string, Value>::first) > 0;
  };
  std::map<std::string, Value> values;
  for (const auto& [pattern, value] : entries) {
    bool used = false;
    for (const std::string& tensor : tensors) {
      if (!matches(pattern, tensor)) continue;
      used = true;
      if (pattern == tensor || !has_own_entry(tensor)) values[tensor] = value;
    }
    if (used) continue;
    reject("{0}: there is no {1} '{2}'; the {1}s are: {3}", flag, kind, pattern,
           tensors.empty() ? "none" : "'" + joined(tensors, "', '") + "'");
  }
  return values;
}

template struct PerTensor<std::string>;
template struct PerTensor<kiln::Extents>;

PerTensor<std::string> parse_per_tensor(const Argument& argument) {
  PerTensor<std::string> parsed{argument.flag, {}};
  for (const Argument& item : argument.items()) {
    const auto [name, entry] = item.named();
    for (const auto& earlier : parsed.entries) {
      if (earlier.first == name) reject("{}: '{}' is given twice", parsed.flag, name);
    }
    parsed.entries.emplace_back(name, entry.value);
  }
  return parsed;
}

}  // namespace kilnexec
