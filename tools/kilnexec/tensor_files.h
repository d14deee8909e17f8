#pragma once

#include <initializer_list>
#include <string>
#include <string_view>

#include "kiln/tensor.h"

namespace kilnexec {

/// Reads a file that holds exactly such a tensor's elements. `flag` and `what` are for errors.
kiln::Tensor read_raw(std::string_view flag, const std::string& path, std::string_view what,
                      kiln::DataType type, const kiln::Extents& shape);

void write_file(const std::string& path, std::initializer_list<std::string_view> pieces);
void write_raw(const std::string& path, const kiln::Tensor& tensor);
/// NumPy has no bfloat16, so that becomes float32.
void write_numpy(const std::string& path, const kiln::Tensor& tensor);
/// The shape on one line, and the elements on the next.
void write_text(const std::string& path, const kiln::Tensor& tensor);

/// With as many digits as it takes to read each element back exactly.
std::string values_text(const kiln::Tensor& tensor, std::string_view separator);

/// Short enough for the name of a file, and with no character that means something in a path.
std::string as_file_name(std::string_view tensor_name);

}  // namespace kilnexec
