#include "cuda/tensor_core/wgmma_instruction.h"

#include <vector>

#include "support/element.h"
#include "support/format.h"

namespace kiln::cuda {
namespace {

/// Of the sums, of A and of B.
std::string_view types_of(DataType type) {
  switch (type) {
    case DataType::Float32: return "f32.tf32.tf32";
    case DataType::Float16: return "f32.f16.f16";
    case DataType::BFloat16: return "f32.bf16.bf16";
    case DataType::Float8: return "f32.e4m3.e4m3";
    default: return type == DataType::Int8 ? "s32.s8.s8" : "s32.u8.s8";
  }
}

/// The signs of A and B, and whether each is transposed, as far as the type allows them.
std::string_view modifiers_of(DataType type, WgmmaOperands operands) {
  if (is_byte_integer(type)) return "";
  if (!is_short_float(type)) return ", 1, 1";
  if (operands == WgmmaOperands::Registers) return ", 1, 1, 0";
  return operands == WgmmaOperands::RegistersByColumns ? ", 1, 1, 1" : ", 1, 1, 0, 0";
}

}  // namespace

std::string wgmma_instruction(std::string_view name, DataType type, int columns, WgmmaOperands operands) {
  const int count = columns / 2;
  std::vector<std::string> sums;
  std::vector<std::string> outputs;
  for (int i = 0; i < count; ++i) {
    sums.push_back(kiln::format("%{}", i));
    outputs.push_back(kiln::format(R"("+{}"(sums[{}]))", is_byte_integer(type) ? "r" : "f", i));
  }
  const bool is_sparse = operands == WgmmaOperands::Sparse;
  std::string_view parameters = is_sparse ? "uint64 a, uint64 b, uint32 places" : "uint64 a, uint64 b";
  std::string_view inputs = is_sparse ? R"("l"(a), "r"(places), "n"(kPair))" : R"("l"(a))";
  std::string matrices = kiln::format("%{}, %{}", count + 2, count + 1);
  if (is_sparse) matrices += kiln::format(", %{}, %{}", count + 3, count + 4);
  if (operands == WgmmaOperands::Registers || operands == WgmmaOperands::RegistersByColumns) {
    parameters = "tensor_core::Fragment a, uint64 b";
    inputs = R"("r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]))";
    matrices =
        kiln::format("{{%{},%{},%{},%{}}}, %{}", count + 2, count + 3, count + 4, count + 5, count + 1);
  }
  return kiln::format(R"(struct {} {{
  {}static KILN_DEVICE void run({}* sums, {}, int accumulate) {{
    asm volatile("{{.reg .pred p; setp.ne.b32 p, %{}, 0;"
      "wgmma.mma_async{}.sync.aligned.m64n{}k{}.{} {{{}}}, {}, p{};}}"
      : {} : "r"(accumulate), "l"(b), {});
  }}
}};)",
                      name, is_sparse ? "template <int kPair> " : "",
                      is_byte_integer(type) ? "int32" : "float", parameters, count, is_sparse ? ".sp" : "",
                      columns, (is_sparse ? 64 : 32) / size_of(type), types_of(type), join(sums, ","),
                      matrices, modifiers_of(type, operands), join(outputs, ","), inputs);
}

}  // namespace kiln::cuda
