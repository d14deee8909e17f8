#include "fuse/step_order.h"

#include <algorithm>
#include <utility>

#include "fuse/chain.h"

namespace kiln::fuse {
namespace {

struct Traffic {
  std::vector<BufferId> reads;
  std::vector<BufferId> writes;
};

Traffic traffic_of(const Step& step) {
  if (const auto* read = std::get_if<ReadDims>(&step)) return {{read->buffer}, {}};
  if (const auto* flow = std::get_if<ControlFlow>(&step)) return {flow->operands, flow->results};
  const auto& layer = std::get<Layer>(step);
  Traffic traffic;
  for (std::size_t index = 0; index < layer.buffers.size(); ++index) {
    const bool written = layer.problem.operands[index].role == Operand::Role::Output;
    (written ? traffic.writes : traffic.reads).push_back(layer.buffers[index]);
  }
  return traffic;
}

bool may_move(const Step& step) {
  const auto* layer = std::get_if<Layer>(&step);
  return layer != nullptr && !layer->problem.anchor;
}

class Sorter {
 public:
  Sorter(std::vector<Step> steps, std::size_t buffer_count)
      : steps_(std::move(steps)), placed_(steps_.size()), writers_(buffer_count) {
    for (std::size_t index = 0; index < steps_.size(); ++index) {
      for (const BufferId buffer : traffic_of(steps_[index]).writes) writers_[buffer].push_back(index);
    }
  }

  std::vector<Step> run() && {
    std::vector<std::size_t> fixed;
    for (std::size_t index = 0; index < steps_.size(); ++index) {
      if (!may_move(steps_[index])) fixed.push_back(index);
    }
    for (std::size_t i = 0; i < fixed.size(); ++i) {
      if (i + 1 < fixed.size()) place_bias(steps_[fixed[i]], steps_[fixed[i + 1]]);
      place(fixed[i]);
    }
    for (std::size_t index = 0; index < steps_.size(); ++index) place(index);
    return std::move(sorted_);
  }

 private:
  /// Places an attention's bias before its projection, unless that would part the projection from another
  /// link.
  void place_bias(const Step& next, const Step& after_next) {
    const auto* last = sorted_.empty() ? nullptr : std::get_if<Layer>(&sorted_.back());
    const auto* projection = std::get_if<Layer>(&next);
    const auto* attention = std::get_if<Layer>(&after_next);
    if (projection == nullptr || attention == nullptr ||
        attention->problem.anchor_as<ir::Attention>() == nullptr || attention->problem.inputs.size() < 4 ||
        !feeds_link(*projection, *attention) || (last != nullptr && feeds_link(*last, *projection)))
      return;
    for (const std::size_t writer : writers_[attention->buffers[attention->problem.inputs[3].operand]])
      place(writer);
  }

  // After the steps that it reads from. It has its own stack, since chains of them can be very long.
  void place(std::size_t root) {
    struct Visit {
      std::size_t index;
      bool is_ready;
    };
    for (std::vector<Visit> stack = {{root, false}}; !stack.empty();) {
      const auto [index, is_ready] = stack.back();
      stack.pop_back();
      if (is_ready) sorted_.push_back(std::move(steps_[index]));
      if (placed_[index]) continue;
      placed_[index] = true;
      stack.push_back({index, true});
      const auto first_writer = std::ssize(stack);
      for (const BufferId buffer : traffic_of(steps_[index]).reads) {
        for (const std::size_t writer : writers_[buffer]) stack.push_back({writer, false});
      }
      std::reverse(stack.begin() + first_writer, stack.end());
    }
  }

  std::vector<Step> steps_;
  std::vector<bool> placed_;
  std::vector<std::vector<std::size_t>> writers_;
  std::vector<Step> sorted_;
};

}  // namespace

std::vector<Step> in_running_order(std::vector<Step> steps, std::size_t buffer_count) {
  return Sorter(std::move(steps), buffer_count).run();
}

}  // namespace kiln::fuse
