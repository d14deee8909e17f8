#include "support/files.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <atomic>
#include <cerrno>
#include <chrono>
#include <cstdio>
#include <system_error>

#include "support/error.h"
#include "support/memory.h"

namespace kiln {
namespace {

class Descriptor {
 public:
  explicit Descriptor(int number) : number_(number) {}
  Descriptor(const Descriptor&) = delete;
  Descriptor& operator=(const Descriptor&) = delete;
  ~Descriptor() {
    if (number_ >= 0) close(number_);
  }

  int number() const { return number_; }

 private:
  int number_;
};

struct Unmapper {
  std::size_t size = 0;

  void operator()(void* address) const { munmap(address, size); }
};

[[noreturn]] void fail_with_errno(std::string_view verb, const std::filesystem::path& path) {
  const int code = errno;
  fail(code == ENOMEM ? ErrorKind::OutOfMemory : ErrorKind::InvalidArgument, "cannot {} '{}': {}", verb, path,
       std::generic_category().message(code));
}

bool write_all(int descriptor, std::span<const std::span<const std::byte>> pieces) {
  for (std::span<const std::byte> rest : pieces) {
    while (!rest.empty()) {
      const ssize_t written = write(descriptor, rest.data(), rest.size());
      if (written < 0 && errno != EINTR) return false;
      if (written > 0) rest = rest.subspan(static_cast<std::size_t>(written));
    }
  }
  return true;
}

// Processes in different containers may share a folder and have one id, so the name has the time too.
std::string partial_name() {
  static std::atomic<unsigned> serial;
  const auto now = std::chrono::system_clock::now().time_since_epoch().count();
  return kiln::format("kiln-{}-{}-{:x}.partial", getpid(), serial++, now);
}

// Where the system allows, the file gets its name only once it is filled, so that a kill leaves nothing
// behind.
template <class Fill>
bool create_whole(const std::filesystem::path& path, const std::filesystem::path& folder, const Fill& fill) {
  if (const Descriptor unnamed(open(folder.c_str(), O_TMPFILE | O_WRONLY | O_CLOEXEC, 0666));
      unnamed.number() >= 0) {
    if (!fill(unnamed)) return false;
    const std::string handle = kiln::format("/proc/self/fd/{}", unnamed.number());
    if (linkat(AT_FDCWD, handle.c_str(), AT_FDCWD, path.c_str(), AT_SYMLINK_FOLLOW) == 0) return true;
  }
  const Descriptor named(open(path.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666));
  return named.number() >= 0 && fill(named);
}

}  // namespace

SharedBytes map_file(const std::filesystem::path& path) {
  const Descriptor file(open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK));
  struct stat status{};
  if (file.number() < 0 || fstat(file.number(), &status) != 0) fail_with_errno("open", path);
  if (!S_ISREG(status.st_mode))
    fail(ErrorKind::InvalidArgument, "cannot read '{}': it is not a regular file", path);
  const auto size = static_cast<std::size_t>(status.st_size);
  if (size == 0) return {};
  void* address = mmap(nullptr, size, PROT_READ, MAP_PRIVATE, file.number(), 0);
  if (address == MAP_FAILED) fail_with_errno("read", path);
  return {{static_cast<const std::byte*>(address), size}, std::shared_ptr<void>(address, Unmapper{size})};
}

SharedBytes part_of(const std::shared_ptr<const void>& owner, std::span<const std::byte> bytes) {
  constexpr std::size_t kSmall = 64 << 10;
  if (bytes.size() < kSmall || std::get_deleter<Unmapper>(owner) == nullptr) return {bytes, owner};
  return {bytes, {bytes.data(), [owner, bytes](const void*) { discard_pages(bytes); }}};
}

std::filesystem::path behind_links(std::filesystem::path path) {
  constexpr int kMostLinks = 40;
  std::error_code is_no_link;
  for (int count = 0; count < kMostLinks; ++count) {
    const std::filesystem::path next = std::filesystem::read_symlink(path, is_no_link);
    if (is_no_link) break;
    path = path.parent_path() / next;
  }
  return path;
}

void write_file_atomically(const std::filesystem::path& path,
                           std::span<const std::span<const std::byte>> pieces) {
  // A rename would replace a device or a pipe, where the caller meant to write to it.
  struct stat status{};
  const bool exists = stat(path.c_str(), &status) == 0;
  if (exists && !S_ISREG(status.st_mode)) {
    const Descriptor file(open(path.c_str(), O_WRONLY | O_CLOEXEC));
    if (file.number() < 0 || !write_all(file.number(), pieces)) fail_with_errno("write", path);
    return;
  }

  // A link stays, and the file that it leads to is replaced.
  const std::filesystem::path target = behind_links(path);
  const std::filesystem::path folder = target.has_parent_path() ? target.parent_path() : ".";
  const std::filesystem::path partial = folder / partial_name();

  const auto fill = [&](const Descriptor& file) {
    // Not every file system has permissions to keep.
    if (exists) fchmod(file.number(), status.st_mode & ACCESSPERMS);
    return write_all(file.number(), pieces) && fsync(file.number()) == 0;
  };
  if (!create_whole(partial, folder, fill) || rename(partial.c_str(), target.c_str()) != 0) {
    const int cause = errno;
    unlink(partial.c_str());
    errno = cause;
    fail_with_errno("write", path);
  }
}

}  // namespace kiln
