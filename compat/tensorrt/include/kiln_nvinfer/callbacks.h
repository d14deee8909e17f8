#pragma once

// The interfaces that applications implement. An implementation must outlive whatever it is given to.

#include "kiln_nvinfer/types.h"

namespace nvinfer1 {

KILN_ENUM(APILanguage, kCPP, kPYTHON);
KILN_ENUM(SeekPosition, kSET, kCUR, kEND);
KILN_ENUM(AllocatorFlag, kRESIZABLE);
KILN_ENUM(CalibrationAlgoType, kLEGACY_CALIBRATION, kENTROPY_CALIBRATION, kENTROPY_CALIBRATION_2,
          kMINMAX_CALIBRATION);
using AllocatorFlags = uint32_t;
using InterfaceKind = const char*;

class InterfaceInfo {
 public:
  InterfaceKind kind;
  int32_t major;
  int32_t minor;
};

class KILN_NVINFER_API IVersionedInterface {
 public:
  virtual ~IVersionedInterface() = default;
  virtual APILanguage getAPILanguage() const noexcept { return APILanguage::kCPP; }
  virtual InterfaceInfo getInterfaceInfo() const noexcept = 0;
};

#define KILN_INTERFACE(kind, major)                                                     \
  InterfaceInfo getInterfaceInfo() const noexcept override { return {kind, major, 0}; } \
  static_assert(true, "")

class KILN_NVINFER_API ILogger {
 public:
  enum class Severity : int32_t { kINTERNAL_ERROR, kERROR, kWARNING, kINFO, kVERBOSE };

  virtual ~ILogger() = default;
  virtual void log(Severity severity, const char* msg) noexcept = 0;
};

class KILN_NVINFER_API ILoggerFinder {
 public:
  virtual ILogger* findLogger() = 0;

 protected:
  virtual ~ILoggerFinder() = default;
};

class KILN_NVINFER_API IErrorRecorder : public IVersionedInterface {
 public:
  using ErrorDesc = const char*;
  using RefCount = int32_t;
  static constexpr std::size_t kMAX_DESC_LENGTH = 127;

  KILN_INTERFACE("IErrorRecorder", 1);
  virtual int32_t getNbErrors() const noexcept = 0;
  virtual ErrorCode getErrorCode(int32_t errorIdx) const noexcept = 0;
  virtual ErrorDesc getErrorDesc(int32_t errorIdx) const noexcept = 0;
  virtual bool hasOverflowed() const noexcept = 0;
  virtual void clear() noexcept = 0;
  virtual bool reportError(ErrorCode val, ErrorDesc desc) noexcept = 0;
  virtual RefCount incRefCount() noexcept = 0;
  virtual RefCount decRefCount() noexcept = 0;
};

class KILN_NVINFER_API IProfiler {
 public:
  virtual ~IProfiler() = default;
  virtual void reportLayerTime(const char* layerName, float ms) noexcept = 0;
};

class KILN_NVINFER_API IProgressMonitor : public IVersionedInterface {
 public:
  KILN_INTERFACE("IProgressMonitor", 1);
  virtual void phaseStart(const char* phaseName, const char* parentPhase, int32_t nbSteps) noexcept = 0;
  /// False cancels the build.
  virtual bool stepComplete(const char* phaseName, int32_t step) noexcept = 0;
  virtual void phaseFinish(const char* phaseName) noexcept = 0;
};

class KILN_NVINFER_API IOutputAllocator : public IVersionedInterface {
 public:
  KILN_INTERFACE("IOutputAllocator", 1);
  virtual void* reallocateOutput(const char* /*tensorName*/, void* /*currentMemory*/, uint64_t /*size*/,
                                 uint64_t /*alignment*/) noexcept {
    return nullptr;
  }
  virtual void* reallocateOutputAsync(const char* tensorName, void* currentMemory, uint64_t size,
                                      uint64_t alignment, cudaStream_t /*stream*/) {
    return reallocateOutput(tensorName, currentMemory, size, alignment);
  }
  virtual void notifyShape(const char* tensorName, const Dims& dims) noexcept = 0;
};

class KILN_NVINFER_API IDebugListener : public IVersionedInterface {
 public:
  KILN_INTERFACE("IDebugListener", 1);
  virtual bool processDebugTensor(const void* addr, TensorLocation location, DataType type, const Dims& shape,
                                  const char* name, cudaStream_t stream) = 0;
};

class KILN_NVINFER_API IStreamReader : public IVersionedInterface {
 public:
  KILN_INTERFACE("IStreamReader", 1);
  virtual int64_t read(void* destination, int64_t nbBytes) = 0;
};

class KILN_NVINFER_API IStreamReaderV2 : public IVersionedInterface {
 public:
  KILN_INTERFACE("IStreamReaderV2", 1);
  /// The destination is always host memory.
  virtual int64_t read(void* destination, int64_t nbBytes, cudaStream_t stream) noexcept = 0;
  virtual bool seek(int64_t offset, SeekPosition where) noexcept = 0;
};

class KILN_NVINFER_API IStreamWriter : public IVersionedInterface {
 public:
  KILN_INTERFACE("IStreamWriter", 1);
  virtual int64_t write(const void* data, int64_t nbBytes) = 0;
};

/// Never called: setting one gives a warning.
class KILN_NVINFER_API IGpuAllocator : public IVersionedInterface {
 public:
  KILN_INTERFACE("IGpuAllocator", 1);
  virtual void* allocate(uint64_t size, uint64_t alignment, AllocatorFlags flags) noexcept = 0;
  virtual bool deallocate(void* memory) noexcept = 0;
  virtual void* reallocate(void* /*baseAddr*/, uint64_t /*alignment*/, uint64_t /*newSize*/) noexcept {
    return nullptr;
  }
  virtual void* allocateAsync(uint64_t size, uint64_t alignment, AllocatorFlags flags,
                              cudaStream_t /*stream*/) noexcept {
    return allocate(size, alignment, flags);
  }
  virtual bool deallocateAsync(void* memory, cudaStream_t /*stream*/) noexcept { return deallocate(memory); }
};

class KILN_NVINFER_API IGpuAsyncAllocator : public IGpuAllocator {
 public:
  void* allocateAsync(uint64_t size, uint64_t alignment, AllocatorFlags flags,
                      cudaStream_t stream) noexcept override = 0;
  bool deallocateAsync(void* memory, cudaStream_t stream) noexcept override = 0;
  void* allocate(uint64_t size, uint64_t alignment, AllocatorFlags flags) noexcept override {
    return allocateAsync(size, alignment, flags, nullptr);
  }
  bool deallocate(void* memory) noexcept override { return deallocateAsync(memory, nullptr); }
};

class KILN_NVINFER_API IInt8Calibrator : public IVersionedInterface {
 public:
  KILN_INTERFACE("IInt8Calibrator", 1);
  virtual int32_t getBatchSize() const noexcept = 0;
  virtual bool getBatch(void* bindings[], const char* names[], int32_t nbBindings) noexcept = 0;
  virtual const void* readCalibrationCache(std::size_t& length) noexcept = 0;
  virtual void writeCalibrationCache(const void* ptr, std::size_t length) noexcept = 0;
  virtual CalibrationAlgoType getAlgorithm() noexcept = 0;
};

template <CalibrationAlgoType kAlgorithm>
class KILN_NVINFER_API CalibratorOf : public IInt8Calibrator {
 public:
  CalibrationAlgoType getAlgorithm() noexcept override { return kAlgorithm; }
};

using IInt8EntropyCalibrator = CalibratorOf<CalibrationAlgoType::kENTROPY_CALIBRATION>;
using IInt8EntropyCalibrator2 = CalibratorOf<CalibrationAlgoType::kENTROPY_CALIBRATION_2>;
using IInt8MinMaxCalibrator = CalibratorOf<CalibrationAlgoType::kMINMAX_CALIBRATION>;

class KILN_NVINFER_API IInt8LegacyCalibrator : public CalibratorOf<CalibrationAlgoType::kLEGACY_CALIBRATION> {
 public:
  virtual double getQuantile() const noexcept = 0;
  virtual double getRegressionCutoff() const noexcept = 0;
  virtual const void* readHistogramCache(std::size_t& length) noexcept = 0;
  virtual void writeHistogramCache(const void* ptr, std::size_t length) noexcept = 0;
};

/// What logs its errors, and also gives them to a recorder.
class KILN_NVINFER_API IReporting : public IDestroyable {
 public:
  struct Log;

  void setErrorRecorder(IErrorRecorder* recorder) noexcept;
  IErrorRecorder* getErrorRecorder() const noexcept;
  ILogger* getLogger() const noexcept;

 protected:
  virtual Log& log() const noexcept = 0;
};

}  // namespace nvinfer1
