#pragma once

// The outer layer of an engine file: a header, metadata, and sections, with every byte accounted for.

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "kiln/tensor.h"
#include "support/files.h"

namespace kiln::engine {

using Bytes = std::span<const std::byte>;

inline constexpr std::uint32_t kFormatVersion = 1;

/// Throws the InvalidModel error for a file that is not as it was written.
[[noreturn]] void fail_damaged(std::string_view what);

struct Section {
  std::uint64_t offset = 0;
  std::uint64_t size = 0;
  std::uint64_t checksum = 0;
};

/// Gives a whole copy of bytes that have given up their pages, and nothing for others.
using Restore = std::function<std::optional<Tensor>(Bytes)>;

class ContainerWriter {
 public:
  explicit ContainerWriter(Restore restore = {}) : restore_(std::move(restore)) {}

  /// Gives the section's number; equal contents share one. `contents` must outlive the writer.
  std::uint32_t add_section(Bytes contents);
  const std::vector<Section>& sections() const { return sections_; }

  /// The file as consecutive pieces, which are valid while the writer and `metadata` are.
  std::vector<Bytes> finish(Bytes metadata);

 private:
  Restore restore_;
  std::vector<Tensor> restored_;
  std::vector<Section> sections_;
  std::vector<Bytes> contents_;
  std::unordered_multimap<std::uint64_t, std::uint32_t> by_checksum_;
  std::uint64_t end_ = 0;
  std::vector<std::byte> header_;
};

/// Gives checked copies, so that nothing refers to the file afterwards.
class ContainerReader {
 public:
  /// Checks the header and the metadata. If `owner` is a mapped file, each section's pages go once it is
  /// read.
  explicit ContainerReader(Bytes file, std::shared_ptr<const void> owner = nullptr);

  Bytes metadata() const { return metadata_.bytes; }
  /// `sections` must be all of them, in order.
  std::vector<SharedBytes> read(std::span<const Section> sections) const;

 private:
  std::shared_ptr<const void> owner_;
  SharedBytes metadata_;
  Bytes data_;
};

}  // namespace kiln::engine
