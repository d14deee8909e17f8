#pragma once

#include "kiln_nvinfer/plugin_registry.h"
#include "kiln_nvinfer/runtime.h"
