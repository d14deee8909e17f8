#include "cuda/host/emulator.h"

#include <dlfcn.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <cstdlib>
#include <cstring>
#include <filesystem>
#include <fstream>
#include <list>
#include <set>

#include "cuda/host/block_runner.h"
#include "cuda/runtime/kernel_headers.h"
#include "support/arithmetic.h"
#include "support/error.h"

namespace kiln::cuda::test {
namespace {

// ---- Compiling

/// Replaces each include of a header not yet `seen` by its text. Headers that use a stage's Params must be
/// repeated for every stage, which `#pragma once` would prevent.
std::string flattened(std::string_view source, std::set<std::string_view>& seen) {
  constexpr std::string_view kInclude = "#include \"";
  std::string text;
  while (!source.empty()) {
    const std::string_view line = source.substr(0, std::min(source.find('\n'), source.size() - 1) + 1);
    source.remove_prefix(line.size());
    if (line.starts_with(kInclude)) {
      const std::string_view name = line.substr(kInclude.size(), line.rfind('"') - kInclude.size());
      const auto header = std::ranges::find_if(kernel_headers(),
                                               [&](const KernelHeader& known) { return name == known.name; });
      ensure(header != kernel_headers().end(), "a stage includes an unknown header");
      if (seen.insert(name).second) text += flattened(header->text, seen);
    } else if (!line.starts_with("#pragma once")) {
      text += line;
    }
  }
  return text;
}

std::string translation_unit(std::span<const Stage* const> stages) {
  std::set<std::string_view> shared = {"types.cuh", "hardware.cuh", "tensor_core.cuh"};
  std::string text = "#include \"cuda/host/device_shim.cuh\"\n#include \"cuda/host/tensor_core_shim.cuh\"\n" +
                     flattened("#include \"scalar.cuh\"\n", shared);
  for (std::size_t index = 0; index < stages.size(); ++index) {
    std::set<std::string_view> seen = shared;
    text += kiln::format(
        "#undef kiln\n#define kiln device::stage{0}\n#define {1} entry{0}\n{2}#undef {1}\n"
        "extern \"C\" void run{0}(const emulation::Machine* state, const void* params) {{\n"
        "  machine = state;\n  kiln::entry{0}(*static_cast<const kiln::Params*>(params));\n}}\n",
        index, stages[index]->entry, flattened(stages[index]->source, seen));
  }
  return text;
}

/// After a failure the source stays, for the compiler's messages to point into.
std::shared_ptr<void> compile(const std::string& source) {
  std::string folder = std::filesystem::temp_directory_path() / "kiln-emulator-XXXXXX";
  ensure(mkdtemp(folder.data()) != nullptr, "cannot make a temporary folder");
  std::ofstream(folder + "/stages.cpp") << source;
  const std::string command = kiln::format(
      "'{0}' -std=c++20 -O0 -w -pipe -shared -fPIC -Wl,-Bsymbolic -ffp-contract=off "
      "-fsanitize=alignment,bounds "
      "-fsanitize-undefined-trap-on-error -I'{1}/src' -I'{1}/include' -I'{1}/tests' '{2}/stages.cpp' -o "
      "'{2}/stages.so'",
      KILN_HOST_COMPILER, KILN_SOURCE_FOLDER, folder);
  ensure(std::system(command.c_str()) == 0, "the stages do not compile for the host");
  void* library = dlopen((folder + "/stages.so").c_str(), RTLD_NOW);
  ensure(library != nullptr, "the compiled stages do not load");
  std::filesystem::remove_all(folder);
  return {library, dlclose};
}

// ---- Running

/// Ends as near to an inaccessible page as an alignment of 16 bytes allows.
class GuardedBuffer {
 public:
  GuardedBuffer(std::span<const std::byte> contents, int access)
      : size_(contents.size()), usable_(round_up(std::ssize(contents), page())), access_(access) {
    mapping_ = static_cast<std::byte*>(
        mmap(nullptr, usable_ + 2 * page(), PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
    ensure(mapping_ != MAP_FAILED, "cannot map a buffer");
    protect(PROT_READ | PROT_WRITE);
    std::fill_n(mapping_ + page(), usable_, kMargin);
    std::ranges::copy(contents, data());
    open();
  }
  GuardedBuffer(const GuardedBuffer&) = delete;
  ~GuardedBuffer() { munmap(mapping_, usable_ + 2 * page()); }

  std::byte* data() const { return end() - round_up(static_cast<std::int64_t>(size_), 16); }
  std::span<const std::byte> bytes() const { return {data(), size_}; }
  void open() const { protect(access_); }
  void close() const { protect(PROT_NONE); }

  bool margins_are_intact() const {
    const auto is_margin = [](std::byte value) { return value == kMargin; };
    return std::all_of(mapping_ + page(), data(), is_margin) && std::all_of(data() + size_, end(), is_margin);
  }

 private:
  /// As a float of any type, it is NaN.
  static constexpr std::byte kMargin{0xff};

  static std::int64_t page() { return sysconf(_SC_PAGESIZE); }
  std::byte* end() const { return mapping_ + page() + usable_; }
  void protect(int access) const { mprotect(mapping_ + page(), usable_, access); }

  std::size_t size_;
  std::size_t usable_;
  int access_;
  std::byte* mapping_;
};

std::string trap_message;

void report_trap(int signal) {
  [[maybe_unused]] const auto written = write(STDERR_FILENO, trap_message.data(), trap_message.size());
  std::signal(signal, SIG_DFL);
}

/// `gated` buffers are inaccessible until the first block has awaited its inputs.
void run_stage(const Stage& stage, emulation::Kernel kernel, std::vector<std::int64_t> params,
               std::span<const GuardedBuffer* const> gated, const Bindings& sizes) {
  const Extents grid = evaluate(stage.grid, sizes);
  if (element_count(grid) == 0) return;
  for (const Dim& size : stage.sizes) params.push_back(size.evaluate(sizes));
  params.push_back(0);
  BlockLaunch launch = {.kernel = kernel,
                        .params = params.data(),
                        .grid = {static_cast<unsigned>(grid[0]), static_cast<unsigned>(grid[1]),
                                 static_cast<unsigned>(grid[2])},
                        .threads = stage.threads,
                        .shared_bytes = stage.shared_bytes,
                        .on_await = [&] { std::ranges::for_each(gated, &GuardedBuffer::open); }};
  std::ranges::for_each(gated, &GuardedBuffer::close);
  for (unsigned block = 0; block < element_count(grid); ++block) {
    launch.block = {block % launch.grid.x, block / launch.grid.x % launch.grid.y,
                    block / launch.grid.x / launch.grid.y};
    run_block(launch);
    launch.on_await = nullptr;
  }
}

}  // namespace

Emulator::Emulator(std::span<const Plan> plans) {
  std::vector<const Stage*> distinct;
  for (const Plan& plan : plans) {
    for (const Stage& stage : plan.stages) {
      if (kernels_.try_emplace(stage.source).second) distinct.push_back(&stage);
    }
  }
  library_ = compile(translation_unit(distinct));
  for (std::size_t index = 0; index < distinct.size(); ++index) {
    kernels_[distinct[index]->source] =
        reinterpret_cast<emulation::Kernel>(dlsym(library_.get(), kiln::format("run{}", index).c_str()));
  }
}

std::vector<Tensor> Emulator::run(const std::string& label, const Plan& plan, const fuse::Problem& problem,
                                  std::vector<Tensor> operands, const Bindings& sizes) const {
  using Role = fuse::Operand::Role;
  trap_message = kiln::format("A kernel trapped in {}\n", label);
  for (const int signal : {SIGSEGV, SIGILL, SIGTRAP, SIGFPE}) std::signal(signal, report_trap);
  for (const Packing& packing : plan.packings)
    operands[packing.operand] = packing.pack(operands[packing.operand]);

  std::list<GuardedBuffer> buffers;
  std::vector<const GuardedBuffer*> gated;
  std::vector<std::int64_t> addresses;
  const auto add = [&](std::span<const std::byte> contents, Role role) {
    const GuardedBuffer& buffer =
        buffers.emplace_back(contents, PROT_READ | (role == Role::Output ? PROT_WRITE : 0));
    if (role != Role::Constant) gated.push_back(&buffer);
    addresses.push_back(reinterpret_cast<std::intptr_t>(buffer.data()));
  };
  for (std::size_t index = 0; index < operands.size(); ++index)
    add(operands[index].bytes(), problem.operands[index].role);
  add(std::vector(plan.scratch_bytes.evaluate(sizes), std::byte{0xff}), Role::Output);

  for (const Stage& stage : plan.stages) run_stage(stage, kernels_.at(stage.source), addresses, gated, sizes);

  ensure(std::ranges::all_of(buffers, &GuardedBuffer::margins_are_intact), "a kernel wrote outside a buffer");
  auto buffer = buffers.begin();
  for (Tensor& operand : operands)
    operand = Tensor::copy_of(operand.type(), operand.shape(), (buffer++)->bytes());
  return operands;
}

}  // namespace kiln::cuda::test
