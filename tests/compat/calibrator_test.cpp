#include "compat/helpers.h"

namespace trt_test {
namespace {

constexpr int kWidth = 16;

/// Gives one batch, whose largest magnitude is 127, so that a step is 1.
struct OneBatch : IInt8MinMaxCalibrator {
  int32_t getBatchSize() const noexcept override { return 1; }

  bool getBatch(void* bindings[], const char* names[], int32_t count) noexcept override {
    EXPECT_THAT(std::vector<std::string>(names, names + count), ElementsAre("x"));
    bindings[0] = batch.data();
    return calls++ == 0;
  }

  const void* readCalibrationCache(std::size_t& length) noexcept override {
    length = cache.size();
    return cache.empty() ? nullptr : cache.data();
  }

  void writeCalibrationCache(const void* text, std::size_t length) noexcept override {
    cache.assign(static_cast<const char*>(text), length);
  }

  kiln::DeviceMemory batch = on_device(Floats(kWidth, -127));
  int calls = 0;
  std::string cache;
};

/// The first result of an identity matrix, which shows how its input was rounded.
float quantized(OneBatch& calibrator, float value) {
  Floats identity(std::size_t{kWidth} * kWidth);
  for (std::size_t index = 0; index < identity.size(); index += kWidth + 1) identity[index] = 1;
  const Dims4 shape = {1, kWidth, 1, 1};
  Session s;
  ITensor* x = s.network->addInput("x", DataType::kFLOAT, shape);
  s.mark(s.network->addConvolutionNd(*x, kWidth, DimsHW{1, 1}, weights(identity), {}), "y");
  s.config->setFlag(BuilderFlag::kINT8);
  s.config->setInt8Calibrator(&calibrator);
  const auto engine = s.reloaded();
  EXPECT_NE(engine, nullptr) << s.logger.errors;
  return engine ? infer(*own(engine->createExecutionContext()), shape, Floats(kWidth, value)).at(0) : 0;
}

TEST(Calibrator, GivesBatchesOnceAndThenItsCache) {
  OneBatch calibrator;
  EXPECT_FLOAT_EQ(quantized(calibrator, 2.7F), 3);
  EXPECT_EQ(calibrator.cache, "TRT-100000-MinMaxCalibration\nx: 3f800000\n");
  EXPECT_FLOAT_EQ(quantized(calibrator, 500), 127);
  EXPECT_EQ(calibrator.calls, 2);
}

}  // namespace
}  // namespace trt_test
