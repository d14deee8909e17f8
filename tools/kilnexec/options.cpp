#include "options.h"

#include "console.h"
#include "flags.h"
#include "foreign_flags.h"
#include "help.h"
#include "option_checks.h"

namespace kilnexec {
namespace {

/// Takes `--flag`, `--flag=value` or `--flag value` from the front of `words`.
Argument take_argument(std::span<const std::string>& words, bool has_value) {
  const std::string& word = words.front();
  words = words.subspan(1);
  const std::size_t equals = word.find('=');
  Argument argument{word.substr(0, equals), {}};
  if (equals != std::string::npos) {
    if (!has_value) reject("{} takes no value", argument.flag);
    argument.value = word.substr(equals + 1);
  } else if (has_value && !words.empty() && !words.front().starts_with("--")) {
    argument.value = words.front();
    words = words.subspan(1);
  }
  if (has_value && argument.value.empty()) reject("{} needs a value", word);
  return argument;
}

Options read_words(std::span<const std::string> words) {
  Options options;
  while (!words.empty()) {
    const std::string name = words.front().substr(0, words.front().find('='));
    if (const Flag* flag = find_flag(name)) {
      flag->apply(options, take_argument(words, !flag->value.empty()));
      options.given.emplace(first_of(flag->names));
    } else if (const ForeignFlag* foreign = find_foreign_flag(name)) {
      options.foreign.push_back(take_argument(words, !foreign->value.empty()));
      options.given.emplace(first_of(foreign->names));
    } else if (const std::string_view meant = nearest_flag(name); !meant.empty()) {
      reject("unknown flag {}; did you mean {}?", name, meant);
    } else {
      reject("unknown flag {} (--help lists every flag)", words.front());
    }
  }
  return options;
}

}  // namespace

Options parse_options(std::span<const std::string> words) {
  Options options = read_words(words);
  if (options.has("--best") && options.has("--calib") &&
      options.build.quantization == kiln::Quantization::None)
    options.build.quantization = kiln::Quantization::Int8;
  check_options(options);
  answer_foreign_flags(options.foreign, options.has("--allowGPUFallback"));
  warn_of_idle_flags(options);
  return options;
}

}  // namespace kilnexec
