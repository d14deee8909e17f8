#include "cuda/tensor_core/families.h"

#include <array>

namespace kiln::cuda {

std::span<const Family> tensor_core_families() {
  static const std::array families = {
      kStemFamily,        kWgmmaFamily, kWgmmaSparseFamily,    kPackedFragmentsFamily,
      kWgmmaPackedFamily, kMmaFamily,   kWgmmaAttentionFamily, kFlashAttentionFamily};
  return families;
}

}  // namespace kiln::cuda
