// Bytes, packed weights and sparse weights, for the tensor cores.

#include "cuda/tensor_core_cases.h"
#include "support/format.h"

namespace kiln::cuda::test {
namespace {

constexpr std::string_view kMatMul = "matmul(%x, %w)";
constexpr std::string_view kFloat8 = "float8_e4m3fn";

std::string conv(std::string_view window) { return kiln::format("conv(%x, %w) dilation=[1,1] {}", window); }

/// The scales are powers of two, so that the bytes that come out are exactly the reference's. `result` is the
/// shape of the result and of a residual, in which m is 333.
Case requantized(std::string_view x, std::string_view weights, std::string_view product,
                 std::string_view result, int columns, std::string_view ending) {
  return {.name = kiln::format("{} by {}: {}, {}", x, weights, product, ending),
          .graph = kiln::format(R"(
            input %x: {0}
            input %r: uint8[{3},{4}]
            %w = constant {1} {{random}}
            %scale = constant float32[] {{0.0009765625}}
            %bias = constant float32[{5}{4}] {{random}}
            %p = {2}
            %scaled = mul(%p, %scale)
            %biased = add(%scaled, %bias)
            %residual = cast(%r) to=float32
            %s = add(%biased, %residual)
            %y = {6}
            output %y)",
                                x, weights, product, result, columns, product == kMatMul ? "1," : "1,1,1,",
                                ending),
          .sizes = {{"m", 333}}};
}

Case of_float8(std::string_view rows, int depth, int columns, std::string_view type) {
  return {.name = kiln::format("float8[{},{}] to {} {}", rows, depth, columns, type),
          .graph = kiln::format(
              "input %x: {0}[{1},{2}]\n%w = constant {0}[{2},{3}] {{random}}\n%p = matmul(%x, %w)\n"
              "%y = cast(%p) to={4}\noutput %y",
              kFloat8, rows, depth, columns, type),
          .sizes = {{"m", 333}}};
}

Case sparse(std::string_view type, std::string_view x, std::string_view weights, std::string_view product,
            std::string_view result) {
  return {
      .name = kiln::format("sparse {}{} by {}", type, x, weights),
      .graph = kiln::format("input %x: {0}{1}\ninput %r: {0}{4}\n%w = constant {0}{2} {{random}}\n%p = {3}\n"
                            "%y = add(%p, %r)\noutput %y",
                            type, x, weights, product, result),
      .sizes = {{"m", 333}},
      .policy = {.uses_sparsity = true}};
}

Case packed_with_residual() {
  return {.name = "packed, with a residual and two results",
          .graph = R"(
            input %x: float16[m,640]
            input %r: float16[m,200]
            %codes = constant uint8[200,320] {random}
            %scales = constant float32[200,5] {random}
            %p = packed_matmul(%x, %codes, %scales) bits=4 block=128
            %y = add(%p, %r)
            output %p
            output %y)",
          .sizes = {{"m", 53}}};
}

Case packed_by_broadcast_rows() {
  return {.name = "packed, by broadcast rows", .graph = R"(
            input %v: float16[1,640]
            %x = broadcast(%v) shape=[200,640]
            %codes = constant uint8[64,320] {random}
            %scales = constant float32[64,5] {random}
            %y = packed_matmul(%x, %codes, %scales) bits=4 block=128
            output %y)"};
}

}  // namespace

std::vector<Case> byte_product_cases() {
  constexpr std::string_view kUnsigned = "quantize(%s) to=uint8";
  constexpr std::string_view kSigned = "quantize(%s) to=int8";
  return {
      requantized("uint8[m,528]", "int8[528,320]", kMatMul, "m", 320, kUnsigned),
      requantized("int8[130,1040]", "int8[1040,101]", kMatMul, "130", 101, kSigned),
      requantized("int8[m,32]", "int8[32,72]", kMatMul, "m", 72, "cast(%s) to=float16"),
      requantized("uint8[70,38]", "int8[38,40]", kMatMul, "70", 40, kUnsigned),
      requantized("uint8[3,11,9,64]", "int8[64,3,3,64]",
                  conv("size=[3,3] stride=[1,1] pad_before=[1,1] output=[11,9]"), "3,11,9", 64, kUnsigned),
      requantized("int8[2,12,9,144]", "int8[48,3,2,144]",
                  conv("size=[3,2] stride=[2,2] pad_before=[1,0] output=[6,4]"), "2,6,4", 48, kSigned),
      requantized("uint8[2,7,7,32]", "int8[32,3,3,16]",
                  conv("size=[3,3] stride=[1,1] pad_before=[1,1] output=[7,7] groups=2"), "2,7,7", 32,
                  kSigned),
      of_float8("m", 272, 128, kFloat8),
      of_float8("65", 48, 40, "float16")};
}

std::vector<Case> packed_product_cases() {
  return {packed_case("float16", 1, 2176, 37, 4, 128, false),
          packed_case("bfloat16", 7, 1056, 40, 8, 32, true),
          packed_case("float16", 43, 332, 50, 4, 20, true),
          packed_case("bfloat16", 37, 584, 130, 4, 16, false),
          packed_case("float16", 290, 840, 301, 4, 192, true),
          packed_case("float16", 70, 328, 264, 8, 328, false),
          packed_case("float16", 20, 24, 9, 8, 16, true),
          packed_with_residual(),
          packed_by_broadcast_rows(),
          packed_case("float16", 150, 200, 72, 4, 32, true)};
}

std::vector<Case> sparse_product_cases() {
  return {sparse("float16", "[m,520]", "[520,296]", kMatMul, "[m,296]"),
          sparse("bfloat16", "[40,24]", "[24,101]", kMatMul, "[40,101]"),
          sparse("float16", "[3,11,9,72]", "[136,3,3,72]",
                 conv("size=[3,3] stride=[2,1] pad_before=[1,1] output=[6,9]"), "[3,6,9,136]")};
}

std::vector<tune::Tactic> sparse_tactics() {
  return tactics_of(
      "wgmma_sparse",
      {{.groups = 2, .slabs = 2, .columns = 256, .stages = 3, .sharers = 2, .transposed_rows = 176},
       {.groups = 2, .columns = 128, .stages = 2, .transposed_rows = 256},
       {.slabs = 2, .columns = 128, .teams = 2, .stages = 5, .transposed_rows = 48}});
}

std::vector<tune::Tactic> packed_tactics() {
  return tactics_of("wgmma_packed", {{.groups = 2, .columns = 128, .stages = 2, .transposed_rows = 256},
                                     {.groups = 4, .columns = 256, .stages = 3, .transposed_rows = 32},
                                     {.groups = 3, .columns = 192, .stages = 4, .transposed_rows = 80},
                                     {.columns = 64, .teams = 2, .stages = 5, .transposed_rows = 16}});
}

std::vector<tune::Tactic> split_packed_tactics() {
  return tactics_of("wgmma_packed",
                    {{.columns = 64, .stages = 2, .split = 3, .blocks = 2, .transposed_rows = 48},
                     {.groups = 3, .columns = 192, .stages = 4, .split = 8, .transposed_rows = 16}});
}

}  // namespace kiln::cuda::test
