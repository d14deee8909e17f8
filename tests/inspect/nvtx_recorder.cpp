// A profiler, as NVTX knows one, that prints the ranges of TensorKiln's domain to stderr.

#define NVTX_NO_IMPL
#include <nvtx3/nvToolsExt.h>

#include <cstdio>
#include <string_view>

namespace {

// NVIDIA's libraries may have domains too.
int ours = 0;
int theirs = 0;

bool is_ours(nvtxDomainHandle_t domain) { return static_cast<void*>(domain) == &ours; }

nvtxDomainHandle_t create_domain(const char* name) {
  return reinterpret_cast<nvtxDomainHandle_t>(std::string_view(name) == "TensorKiln" ? &ours : &theirs);
}

int push(nvtxDomainHandle_t domain, const nvtxEventAttributes_t* event) {
  const bool is_valid = event->version == NVTX_VERSION && event->size == NVTX_EVENT_ATTRIB_STRUCT_SIZE &&
                        event->messageType == NVTX_MESSAGE_TYPE_ASCII;
  if (is_ours(domain))
    std::fprintf(stderr, "nvtx push %s\n", is_valid ? event->message.ascii : "an invalid event");
  return 0;
}

int pop(nvtxDomainHandle_t domain) {
  if (is_ours(domain)) std::fputs("nvtx pop\n", stderr);
  return 0;
}

}  // namespace

extern "C" __attribute__((visibility("default"))) int InitializeInjectionNvtx2(
    NvtxGetExportTableFunc_t get_table) {
  const auto* callbacks = static_cast<const NvtxExportTableCallbacks*>(get_table(NVTX_ETID_CALLBACKS));
  NvtxFunctionTable functions = nullptr;
  unsigned size = 0;
  if (callbacks->GetModuleFunctionTable(NVTX_CB_MODULE_CORE2, &functions, &size) == 0) return 0;
  *functions[NVTX_CBID_CORE2_DomainCreateA] = reinterpret_cast<NvtxFunctionPointer>(create_domain);
  *functions[NVTX_CBID_CORE2_DomainRangePushEx] = reinterpret_cast<NvtxFunctionPointer>(push);
  *functions[NVTX_CBID_CORE2_DomainRangePop] = reinterpret_cast<NvtxFunctionPointer>(pop);
  return 1;
}
