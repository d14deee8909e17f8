#include "translate/names.h"

#include "log.h"

namespace kiln::trt {

std::string Names::unique(const std::string& wanted) {
  std::string name = wanted;
  while (name.empty() || !taken_.insert(name).second) name = text("{} ({})", wanted, 2 + repeats_[wanted]++);
  return name;
}

void Names::reserve(const std::string& name, const void* address) {
  reserved_[{name, address}] = unique(name);
}

Names::NamedWeights Names::weights(const std::string& wanted, const void* address, const Extents& shape) {
  const Key key(wanted, address);
  const auto known = weights_.find(key);
  if (known != weights_.end() && element_count(known->second.shape) == element_count(shape))
    return known->second;
  auto reserved = reserved_.extract(key);
  const std::string name = reserved ? reserved.mapped() : unique(wanted);
  weights_[key] = {name, shape};
  return {name, shape, true};
}

}  // namespace kiln::trt
