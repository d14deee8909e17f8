#include "engine/container.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cstring>
#include <utility>

#include "support/error.h"
#include "support/file_kind.h"
#include "support/hash.h"
#include "support/memory.h"
#include "support/parallel.h"

namespace kiln::engine {
namespace {

static_assert(std::endian::native == std::endian::little, "engine files are little-endian");

constexpr std::size_t kAlignment = 64;
constexpr std::array<std::byte, kAlignment> kZeros = {};
/// Like PNG's, it shows up a transfer that changed line ends or dropped the high bit.
constexpr std::array<char, 8> kMagic = {'\x89', 'K', 'I', 'L', 'N', '\r', '\n', '\x1a'};

struct Header {
  std::array<char, 8> magic = kMagic;
  std::uint32_t version = kFormatVersion;
  std::uint32_t reserved_word = 0;
  std::uint64_t file_size = 0;
  std::uint64_t metadata_size = 0;
  std::uint64_t metadata_checksum = 0;
  std::array<std::uint64_t, 2> reserved = {};
  /// Of the bytes before it.
  std::uint64_t checksum = 0;
};
static_assert(sizeof(Header) == kAlignment);

Bytes bytes_of(const Header& header) { return std::as_bytes(std::span(&header, 1)); }

std::uint64_t checksum_of(const Header& header) {
  return hash_bytes(bytes_of(header).first(offsetof(Header, checksum)));
}

std::size_t padding_after(std::uint64_t size) { return -size % kAlignment; }

bool same_bytes(Bytes a, Bytes b) {
  return a.size() == b.size() && (a.empty() || std::memcmp(a.data(), b.data(), a.size()) == 0);
}

Header read_header(Bytes file) {
  if (file.empty()) fail(ErrorKind::InvalidModel, "the engine file is empty");
  const std::size_t known = std::min(file.size(), kMagic.size());
  if (std::memcmp(file.data(), kMagic.data(), known) != 0) {
    const std::string_view kind =
        describe_foreign_file({reinterpret_cast<const char*>(file.data()), file.size()});
    if (!kind.empty()) fail(ErrorKind::InvalidModel, "this is not a TensorKiln engine: it is {}", kind);
    fail(ErrorKind::InvalidModel, "this is not a TensorKiln engine; build one from the model first");
  }
  if (file.size() < sizeof(Header))
    fail(ErrorKind::InvalidModel, "the engine is truncated within its header");
  Header header;
  std::memcpy(&header, file.data(), sizeof header);
  if (header.checksum != checksum_of(header)) fail_damaged("the header's checksum is wrong");
  if (header.version != kFormatVersion) {
    fail(ErrorKind::Unsupported,
         "the engine has format version {}, but this release reads version {}; upgrade TensorKiln, or build "
         "the engine again",
         header.version, kFormatVersion);
  }
  if (file.size() < header.file_size) {
    fail(ErrorKind::InvalidModel, "the engine is truncated: it has {} of its {} bytes", file.size(),
         header.file_size);
  }
  if (file.size() > header.file_size) {
    fail_damaged(kiln::format("{} bytes follow its end", file.size() - header.file_size));
  }
  return header;
}

/// Removes `size` bytes and their padding from the front of `rest`.
Bytes take_padded(Bytes& rest, std::uint64_t size) {
  const std::size_t padding = padding_after(size);
  if (size > rest.size() || padding > rest.size() - size) fail_damaged("a section runs past its end");
  if (!same_bytes(rest.subspan(size, padding), Bytes(kZeros).first(padding)))
    fail_damaged("padding is not zero");
  return std::exchange(rest, rest.subspan(size + padding)).first(size);
}

/// The copy is what is checked, as the file might change meanwhile.
SharedBytes checked_copy(Bytes source, std::uint64_t checksum, std::string_view what) {
  const std::shared_ptr<void> memory = allocate_aligned(source.size());
  std::memcpy(memory.get(), source.data(), source.size());
  const Bytes copy(static_cast<const std::byte*>(memory.get()), source.size());
  if (hash_bytes(copy) != checksum) fail_damaged(kiln::format("the checksum of {} is wrong", what));
  return {copy, memory};
}

}  // namespace

void fail_damaged(std::string_view what) { fail(ErrorKind::InvalidModel, "the engine is damaged: {}", what); }

std::uint32_t ContainerWriter::add_section(Bytes contents) {
  if (std::optional<Tensor> whole = restore_ ? restore_(contents) : std::nullopt)
    contents = restored_.emplace_back(std::move(*whole)).bytes();
  const std::uint64_t checksum = hash_bytes(contents);
  for (auto [same, end] = by_checksum_.equal_range(checksum); same != end; ++same) {
    if (same_bytes(contents_[same->second], contents)) return same->second;
  }
  const auto number = static_cast<std::uint32_t>(sections_.size());
  sections_.push_back({end_, contents.size(), checksum});
  contents_.push_back(contents);
  by_checksum_.emplace(checksum, number);
  end_ += contents.size() + padding_after(contents.size());
  return number;
}

std::vector<Bytes> ContainerWriter::finish(Bytes metadata) {
  Header header;
  header.file_size = sizeof header + metadata.size() + padding_after(metadata.size()) + end_;
  header.metadata_size = metadata.size();
  header.metadata_checksum = hash_bytes(metadata);
  header.checksum = checksum_of(header);
  header_.assign(bytes_of(header).begin(), bytes_of(header).end());

  std::vector<Bytes> pieces = {header_};
  const auto add_padded = [&](Bytes piece) {
    pieces.push_back(piece);
    pieces.push_back(Bytes(kZeros).first(padding_after(piece.size())));
  };
  add_padded(metadata);
  for (const Bytes contents : contents_) add_padded(contents);
  return pieces;
}

ContainerReader::ContainerReader(Bytes file, std::shared_ptr<const void> owner) : owner_(std::move(owner)) {
  const Header header = read_header(file);
  data_ = file.subspan(sizeof header);
  metadata_ =
      checked_copy(take_padded(data_, header.metadata_size), header.metadata_checksum, "the metadata");
}

std::vector<SharedBytes> ContainerReader::read(std::span<const Section> sections) const {
  std::vector<SharedBytes> contents;
  Bytes rest = data_;
  for (const Section& section : sections) {
    if (section.offset != data_.size() - rest.size()) fail_damaged("its sections do not follow one another");
    contents.push_back(part_of(owner_, take_padded(rest, section.size)));
  }
  if (!rest.empty()) fail_damaged("its sections do not fill it");
  parallel_for(sections.size(), [&](std::size_t i) {
    contents[i] = checked_copy(contents[i].bytes, sections[i].checksum, "a section of weights or code");
  });
  return contents;
}

}  // namespace kiln::engine
