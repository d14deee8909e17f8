#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "kiln/export.h"
#include "kiln/network.h"

namespace kiln {

/// How an input or output whose shape ends in channels and spatial axes lies in the caller's memory. The
/// engine's own tensor has the stored shape. Channels of padding are ignored in inputs, and zero in outputs.
struct KILN_API Layout {
  /// "chw" is row-major. "chw4" is [..., C/4, H, W, 4], and "hwc8" is [..., H, W, C] with C rounded up to a
  /// multiple of 8. "cdhw" and "dhwc" are those for volumes.
  static std::optional<Layout> parse(std::string_view name);
  /// That of a tensor of the network or engine that has this metadata.
  static Layout of(const Metadata& metadata, std::string_view tensor);

  std::string name() const;
  bool is_row_major() const { return !channels_last && channel_multiple == 1; }
  int channel_axis(int logical_rank) const { return logical_rank - spatial_rank - 1; }
  /// Dynamic dimensions stay -1.
  Extents stored_shape(Extents logical) const;
  Extents logical_shape(Extents stored) const;

  bool channels_last = false;
  int spatial_rank = 2;
  int channel_multiple = 1;
  /// Without padding. It is set in the results of `of`.
  std::int64_t channels = 0;
};

/// Has an input arrive in another type or layout than the layers read, and notes the layout in the metadata.
/// Its shape, in the build options too, is then the stored one.
KILN_API void set_input_format(Network& network, std::string_view input, std::optional<DataType> type,
                               Layout layout = {});
KILN_API void set_output_format(Network& network, std::string_view output, std::optional<DataType> type,
                                Layout layout = {});

}  // namespace kiln
