// Parses kilnexec's command line, one argument for each line of the input. It opens no file.

#include <sstream>

#include "fuzz/fuzzer.h"
#include "options.h"

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  std::vector<std::string> arguments;
  std::istringstream lines(std::string(data, data + size));
  for (std::string line; std::getline(lines, line);) arguments.push_back(line);

  kiln::fuzz::is_accepted([&] {
    const kilnexec::Options options = kilnexec::parse_options(arguments);
    if (!options.builds()) return;
    const std::vector<std::string> inputs = {"x", "input:0"};
    options.shapes.ranges(inputs);
    for (const auto& [pair, files] : options.data) files.inputs.resolve(inputs);
  });
  return 0;
}
