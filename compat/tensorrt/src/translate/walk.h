#pragma once

#include <string>
#include <unordered_map>
#include <unordered_set>
#include <vector>

#include "define/definition.h"

namespace kiln::trt {

/// Translates tensors on demand, each after those that it needs. It has its own stack, since networks can be
/// very deep.
class Walk {
 public:
  virtual ~Walk() = default;

  /// The native tensor that stands for `tensor`.
  std::string name_of(const ITensor& tensor);

 protected:
  virtual std::vector<ITensor*> needs_of(const ILayer& layer) const { return layer.state().inputs; }
  // Each of these must put its tensors among the `translated_`.
  virtual void visit_layer(const ILayer& layer) = 0;
  virtual void visit_input(const ITensor& input) = 0;

  std::unordered_map<const ITensor*, std::string> translated_;

 private:
  /// The layers that wait for what they need.
  std::unordered_set<const ILayer*> waiting_;
};

/// Runs `action`, and names `layer` in any Error from it that names none yet.
template <class Action>
void blaming(const ILayer& layer, const Action& action) {
  try {
    action();
  } catch (const Error& error) {
    if (!error.node().empty()) throw;
    throw Error(error.kind(), error.what(), layer.getName());
  }
}

}  // namespace kiln::trt
