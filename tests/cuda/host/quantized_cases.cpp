#include "cuda/host/cases.h"
#include "support/format.h"

namespace kiln::cuda::test {
namespace {

Case conversions(std::string_view type, int width) {
  return {.name = kiln::format("quantized/conversions of {} in rows of {}", type, width),
          .graph = kiln::format(R"(
            input %x: {0}[5,{1}]
            input %bytes: uint8[5,{1}]
            %gain = constant {0}[] {{256}}
            %edges = constant {0}[8] {{nan, inf, -inf, 0.5, 1.5, -2.5, 127.5, 464}}
            %wide = mul(%x, %gain)
            %signed = quantize(%wide) to=int8
            %unsigned = quantize(%wide) to=uint8
            %zero = constant {0}[] {{0}}
            %positive = max(%wide, %zero)
            %signed_positive = quantize(%positive) to=int8
            %unsigned_positive = quantize(%positive) to=uint8
            %bits = encode_float8(%wide) to=uint8
            %from_signed = cast(%signed) to=float32
            %from_unsigned = cast(%bytes) to=float32
            %from_bits = decode_float8(%bytes)
            %signed_edges = quantize(%edges) to=int8
            %unsigned_edges = quantize(%edges) to=uint8
            %edge_bits = encode_float8(%edges) to=uint8
            output %unsigned
            output %signed_positive
            output %unsigned_positive
            output %bits
            output %from_signed
            output %from_unsigned
            output %from_bits
            output %signed_edges
            output %unsigned_edges
            output %edge_bits)",
                                type, width)};
}

Case of_bytes(std::string_view x, std::string_view weights, std::string_view product) {
  return {.name = kiln::format("quantized/{} by {}: {}", x, weights, product),
          .graph = kiln::format("input %x: {}\ninput %w: {}\n%y = {}\noutput %y", x, weights, product)};
}

}  // namespace

Case packed_case(std::string_view type, int rows, int depth, int columns, int bits, int block,
                 bool has_zero_points) {
  const int blocks = (depth + block - 1) / block;
  return {.name = kiln::format("quantized/{}[{},{}] by {} columns of {} bits in {}s", type, rows, depth,
                               columns, bits, block),
          .graph = kiln::format(R"(
            input %x: {0}[{1},{2}]
            %codes = constant uint8[{3},{4}] {{random}}
            %scales = constant float32[{3},{5}] {{random}}
            %zeros = constant float32[{3},{5}] {{random}}
            %bias = constant {0}[1,{3}] {{random}}
            %p = packed_matmul(%x, %codes, %scales{6}) bits={7} block={8}
            %y = add(%p, %bias)
            output %y)",
                                type, rows, depth, columns, blocks * block * bits / 8, blocks,
                                has_zero_points ? ", %zeros" : "", bits, block)};
}

std::vector<Case> quantized_cases() {
  return {
      conversions("float32", 32),
      conversions("float16", 7),
      of_bytes("uint8[9,37]", "int8[37,11]", "matmul(%x, %w)"),
      of_bytes("int8[2,5,16]", "int8[2,16,8]", "matmul(%x, %w)"),
      of_bytes("float8_e4m3fn[9,20]", "float8_e4m3fn[20,6]", "matmul(%x, %w)"),
      of_bytes("uint8[1,5,5,6]", "int8[4,3,3,3]",
               "conv(%x, %w) size=[3,3] stride=[1,2] dilation=[1,1] pad_before=[1,1] output=[5,3] groups=2"),
      packed_case("float32", 3, 96, 7, 4, 32, false),
      packed_case("float16", 2, 45, 5, 4, 6, true),
      packed_case("float32", 19, 40, 9, 8, 16, true)};
}

}  // namespace kiln::cuda::test
