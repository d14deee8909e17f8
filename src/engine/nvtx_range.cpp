#include "engine/nvtx_range.h"

#ifdef KILN_HAS_NVTX
// It is only headers, which load the library that a profiler names in the environment.
#include <nvtx3/nvToolsExt.h>
#endif

namespace kiln::engine {

#ifdef KILN_HAS_NVTX

namespace {
nvtxDomainHandle_t nvtx_domain = nullptr;
}

// Only a profiler makes domains.
bool NvtxRange::attach() {
  nvtx_domain = nvtxDomainCreateA("TensorKiln");
  return nvtx_domain != nullptr;
}

void NvtxRange::push(const char* name) {
  nvtxEventAttributes_t event = {};
  event.version = NVTX_VERSION;
  event.size = NVTX_EVENT_ATTRIB_STRUCT_SIZE;
  event.messageType = NVTX_MESSAGE_TYPE_ASCII;
  event.message.ascii = name;
  nvtxDomainRangePushEx(nvtx_domain, &event);
}

void NvtxRange::pop() { nvtxDomainRangePop(nvtx_domain); }

#else

bool NvtxRange::attach() { return false; }
void NvtxRange::push(const char* /*name*/) {}
void NvtxRange::pop() {}

#endif

}  // namespace kiln::engine
