#pragma once

#include "NvInferRuntime.h"
#include "kiln_nvinfer/builder.h"
#include "kiln_nvinfer/network.h"
