#include "translate/walk.h"

namespace kiln::trt {

std::string Walk::name_of(const ITensor& tensor) {
  struct Frame {
    const ILayer* layer;
    std::vector<ITensor*> unread;
  };
  std::vector<Frame> stack;
  const auto enter = [&](const ITensor* next) {
    if (next == nullptr || translated_.contains(next)) return;
    const ITensor::State& state = next->state();
    if (state.is_input) return visit_input(*next);
    if (state.producer == nullptr) reject("the tensor '{}' was removed from the network", state.name);
    if (waiting_.contains(state.producer))
      throw Error(ErrorKind::InvalidModel, "it depends on its own output", state.producer->getName());
    const std::vector<ITensor*> needs = needs_of(*state.producer);
    stack.push_back({state.producer, {needs.rbegin(), needs.rend()}});
    waiting_.insert(state.producer);
  };

  try {
    for (enter(&tensor); !stack.empty();) {
      Frame& top = stack.back();
      if (top.unread.empty()) {
        blaming(*top.layer, [&] { visit_layer(*top.layer); });
        waiting_.erase(top.layer);
        stack.pop_back();
      } else {
        const ITensor* next = top.unread.back();
        top.unread.pop_back();
        enter(next);
      }
    }
  } catch (...) {
    for (const Frame& frame : stack) waiting_.erase(frame.layer);
    throw;
  }
  return translated_.at(&tensor);
}

}  // namespace kiln::trt
