#pragma once

#include <cstddef>
#include <filesystem>
#include <memory>
#include <span>

namespace kiln {

/// Read-only bytes, and what keeps them alive.
struct SharedBytes {
  std::span<const std::byte> bytes;
  std::shared_ptr<const void> owner;
};

/// Maps a file. Its contents must not be changed in place while they are in use.
SharedBytes map_file(const std::filesystem::path& path);

/// Some of the bytes that `owner` keeps alive. If those are a mapped file, this part's pages leave the
/// process with its last holder, so a file that is read piece by piece is never in memory as a whole.
SharedBytes part_of(const std::shared_ptr<const void>& owner, std::span<const std::byte> bytes);

/// The file that `path` leads to, which need not exist.
std::filesystem::path behind_links(std::filesystem::path path);

/// Writes `pieces` in order. A failure or a kill leaves an earlier file at `path` whole.
void write_file_atomically(const std::filesystem::path& path,
                           std::span<const std::span<const std::byte>> pieces);

}  // namespace kiln
