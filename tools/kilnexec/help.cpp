#include "help.h"

#include <algorithm>
#include <vector>

#include "console.h"
#include "flags.h"
#include "foreign_flags.h"

namespace kilnexec {
namespace {

std::string entry(std::string_view names, std::string_view value, std::string_view meaning) {
  constexpr std::size_t kColumn = 38;
  const std::string usage = text("  {}{}{}", joined(split(names, ' ')), value.empty() ? "" : "=", value);
  if (usage.size() + 2 <= kColumn) return text("{:<{}}{}\n", usage, kColumn, meaning);
  return text("{}\n{:<{}}{}\n", usage, "", kColumn, meaning);
}

std::string foreign_group(std::string_view title, Verdict verdict) {
  std::string group = text("\n=== {} ===\n", title);
  for (const ForeignFlag& flag : foreign_flags()) {
    if (flag.verdict == verdict) group += entry(flag.names, flag.value, flag.reason);
  }
  return group;
}

/// The fewest insertions, deletions, replacements and swaps of neighbours that make `a` into `b`.
std::size_t edit_distance(std::string_view a, std::string_view b) {
  std::vector cost(a.size() + 1, std::vector<std::size_t>(b.size() + 1));
  for (std::size_t i = 0; i <= a.size(); ++i) {
    for (std::size_t j = 0; j <= b.size(); ++j) {
      if (i == 0 || j == 0) {
        cost[i][j] = i + j;
        continue;
      }
      cost[i][j] =
          std::min({cost[i - 1][j] + 1, cost[i][j - 1] + 1, cost[i - 1][j - 1] + (a[i - 1] != b[j - 1])});
      if (i > 1 && j > 1 && a[i - 1] == b[j - 2] && a[i - 2] == b[j - 1])
        cost[i][j] = std::min(cost[i][j], cost[i - 2][j - 2] + 1);
    }
  }
  return cost[a.size()][b.size()];
}

/// Without its dashes and capitals, which are the commonest slips.
std::string bare(std::string_view flag) {
  std::string letters = lower_case(flag);
  std::erase_if(letters, [](char letter) { return letter == '-' || letter == '_'; });
  return letters;
}

}  // namespace

std::string help_text() {
  std::string help =
      "Builds a TensorKiln engine from an ONNX model, or loads one, and times it. It takes trtexec's flags.\n"
      "\n"
      "Usage: kilnexec --onnx=FILE [FLAG...]\n"
      "       kilnexec --loadEngine=FILE [FLAG...]\n"
      "       kilnexec --help | --version\n";
  for (const FlagGroup& group : flag_groups()) {
    help += text("\n=== {} ===\n", group.title);
    for (const Flag& flag : group.flags) help += entry(flag.names, flag.value, flag.help);
  }
  return help + foreign_group("Unnecessary here", Verdict::Unnecessary) +
         foreign_group("Accepted with a warning", Verdict::Unused) +
         foreign_group("Refused without GPU fallback", Verdict::NeedsFallback) +
         foreign_group("Refused", Verdict::Refused);
}

std::string_view nearest_flag(std::string_view mistyped) {
  constexpr std::size_t kMostSlips = 3;
  const std::string typed = bare(mistyped);
  std::size_t to_beat = std::min(typed.size() / 3, kMostSlips) + 1;
  std::string_view nearest;
  const auto consider = [&](std::string_view names) {
    for (const std::string_view name : split(names, ' ')) {
      if (typed.size() > name.size() + kMostSlips) continue;
      const std::size_t distance = edit_distance(typed, bare(name));
      if (distance >= to_beat) continue;
      to_beat = distance;
      nearest = name;
    }
  };
  for (const FlagGroup& group : flag_groups()) {
    for (const Flag& flag : group.flags) consider(flag.names);
  }
  for (const ForeignFlag& flag : foreign_flags()) consider(flag.names);
  consider("--help --version");
  return nearest;
}

}  // namespace kilnexec
