#pragma once

// Clients count on TensorRT's headers for CUDA's, where there is a toolkit.
#if defined(__has_include)
#if __has_include(<cuda_runtime_api.h>)
#include <cuda_runtime_api.h>
#endif
#endif

#include <memory>
#include <string>
#include <vector>

#include "kiln_nvinfer/macros.h"

using cudaStream_t = struct CUstream_st*;
using cudaEvent_t = struct CUevent_st*;
struct cublasContext;
struct cudnnContext;

namespace nvinfer1 {

using char_t = char;
using AsciiChar = char;

KILN_ENUM(DataType, kFLOAT, kHALF, kINT8, kINT32, kBOOL, kUINT8, kFP8, kBF16, kINT64, kINT4, kFP4, kE8M0);
KILN_ENUM(TensorFormat, kLINEAR, kCHW2, kHWC8, kCHW4, kCHW16, kCHW32, kDHWC8, kCDHW32, kHWC, kDLA_LINEAR,
          kDLA_HWC4, kHWC16, kDHWC);
KILN_ENUM(TensorLocation, kDEVICE, kHOST);
KILN_ENUM(TensorIOMode, kNONE, kINPUT, kOUTPUT);
KILN_ENUM(ErrorCode, kSUCCESS, kUNSPECIFIED_ERROR, kINTERNAL_ERROR, kINVALID_ARGUMENT, kINVALID_CONFIG,
          kFAILED_ALLOCATION, kFAILED_INITIALIZATION, kFAILED_EXECUTION, kFAILED_COMPUTATION, kINVALID_STATE,
          kUNSUPPORTED_STATE);
KILN_ENUM(EngineCapability, kSTANDARD, kSAFETY, kDLA_STANDALONE);
KILN_ENUM(DeviceType, kGPU, kDLA);
KILN_ENUM(OptProfileSelector, kMIN, kOPT, kMAX);
KILN_ENUM(TacticSource, kCUBLAS, kCUBLAS_LT, kCUDNN, kEDGE_MASK_CONVOLUTIONS, kJIT_CONVOLUTIONS);
KILN_ENUM(ProfilingVerbosity, kLAYER_NAMES_ONLY, kDEFAULT = kLAYER_NAMES_ONLY, kNONE, kDETAILED,
          kVERBOSE = kDETAILED);
KILN_ENUM(HardwareCompatibilityLevel, kNONE, kAMPERE_PLUS, kSAME_COMPUTE_CAPABILITY);
KILN_ENUM(WeightsRole, kKERNEL, kBIAS, kSHIFT, kSCALE, kCONSTANT, kANY);

// Sets of the above, with bit n for the enumerator n.
using TensorFormats = uint32_t;
using TacticSources = uint32_t;

/// A size of -1 is dynamic. A rank of -1 is how a function says that it failed.
class Dims64 {
 public:
  static constexpr int32_t MAX_DIMS = 8;

  int32_t nbDims;
  int64_t d[MAX_DIMS];
};
using Dims = Dims64;

class Dims2 : public Dims {
 public:
  Dims2() : Dims2(0, 0) {}
  Dims2(int64_t d0, int64_t d1) : Dims{2, {d0, d1}} {}
};

class DimsHW : public Dims2 {
 public:
  using Dims2::Dims2;
  DimsHW() = default;

  int64_t& h() { return d[0]; }
  int64_t h() const { return d[0]; }
  int64_t& w() { return d[1]; }
  int64_t w() const { return d[1]; }
};

class Dims3 : public Dims {
 public:
  Dims3() : Dims3(0, 0, 0) {}
  Dims3(int64_t d0, int64_t d1, int64_t d2) : Dims{3, {d0, d1, d2}} {}
};

class Dims4 : public Dims {
 public:
  Dims4() : Dims4(0, 0, 0, 0) {}
  Dims4(int64_t d0, int64_t d1, int64_t d2, int64_t d3) : Dims{4, {d0, d1, d2, d3}} {}
};

/// The caller's memory, which must stay valid until the engine is built.
class Weights {
 public:
  DataType type;
  const void* values;
  int64_t count;
};

class KILN_NVINFER_API INoCopy {
 public:
  INoCopy(const INoCopy&) = delete;
  INoCopy& operator=(const INoCopy&) = delete;

 protected:
  INoCopy() = default;
  virtual ~INoCopy() = default;
};

/// What the caller owns. Such objects share what they need, so they may be deleted in any order.
class KILN_NVINFER_API IDestroyable : public INoCopy {
 public:
  ~IDestroyable() override = default;
  void destroy() noexcept { delete this; }
};

class KILN_NVINFER_API IHostMemory final : public IDestroyable {
 public:
  IHostMemory(std::shared_ptr<void> bytes, std::size_t size) : mBytes(std::move(bytes)), mSize(size) {}

  void* data() const noexcept { return mBytes.get(); }
  std::size_t size() const noexcept { return mSize; }
  DataType type() const noexcept { return DataType::kINT8; }

 private:
  std::shared_ptr<void> mBytes;
  std::size_t mSize;
};

}  // namespace nvinfer1

extern "C" {
KILN_NVINFER_API int32_t getInferLibVersion() noexcept;
KILN_NVINFER_API int32_t getInferLibMajorVersion() noexcept;
KILN_NVINFER_API int32_t getInferLibMinorVersion() noexcept;
KILN_NVINFER_API int32_t getInferLibPatchVersion() noexcept;
KILN_NVINFER_API int32_t getInferLibBuildVersion() noexcept;
}
