#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "argument.h"
#include "kiln/build.h"
#include "kiln/io_format.h"

// Shapes on the command line and in reports are logical ones. The engine's own are those that are stored.
namespace kilnexec {

struct IoFormat {
  /// Nothing keeps the model's.
  std::optional<kiln::DataType> type;
  kiln::Layout layout;
};

/// One for each tensor, one for all, or none.
struct IoFormats {
  std::string flag;
  std::vector<IoFormat> entries;
};

/// Such as "fp16:chw,hwc8+chw4".
IoFormats parse_io_formats(const Argument& argument);

/// "fp16" for float16, and so on.
std::string_view short_name_of(kiln::DataType type);

/// Also changes the shapes of `profiles` to the stored ones.
void apply_io_formats(const IoFormats& inputs, const IoFormats& outputs, kiln::Network& network,
                      std::vector<kiln::InputShapes>& profiles);
/// Gives `network` the formats that were applied to the network of `engine`.
void copy_io_formats(const kiln::Engine& engine, kiln::Network& network);

std::vector<kiln::TensorInfo> logical_inputs(const kiln::Engine& engine, int profile);

/// Such as "float16 1x3x8x8 as hwc8".
std::string describe_tensor(kiln::DataType type, const kiln::Extents& stored_shape,
                            const kiln::Layout& layout);

/// An input or output of an engine, on the host.
struct NamedTensor {
  std::string name;
  kiln::Tensor stored;
  kiln::Layout layout;

  /// Row-major, and without padding.
  kiln::Tensor logical() const;
};

}  // namespace kilnexec
