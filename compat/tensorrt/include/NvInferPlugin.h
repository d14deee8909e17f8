#pragma once

#include "NvInfer.h"

/// Registers the creator of EfficientNMS_TRT. ONNX models can use that operator without this.
extern "C" KILN_NVINFER_API bool initLibNvInferPlugins(void* logger, const char* libNamespace);
