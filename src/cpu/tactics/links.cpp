// The plain tactic of a chain: its links one after another, with what they hand over in scratch memory.

#include "cpu/kernel.h"

namespace kiln::cpu {
namespace {

class PackPass final : public Pass {
 public:
  PackPass(Plan& plan, std::shared_ptr<const Packer> packer, fuse::Access weights, int packed_operand)
      : packer_(std::move(packer)),
        weights_(std::move(weights)),
        offset_(weights_.offset.constant() * static_cast<Index>(size_of(plan.problem().type_of(weights_)))),
        packed_operand_(packed_operand),
        parts_(packer_->task_count(), plan.tasks_for(static_cast<double>(packer_->packed_size()) / 2)) {}

  Index task_count() const override { return parts_.size(); }

  void run(const Frame& frame, Index task) const override {
    for (Index part = parts_[task].begin; part < parts_[task].end; ++part) {
      packer_->pack(frame.operand<std::byte>(weights_.operand) + offset_,
                    frame.operand<float>(packed_operand_), part);
    }
  }

 private:
  std::shared_ptr<const Packer> packer_;
  fuse::Access weights_;
  Index offset_;
  int packed_operand_;
  Split parts_;
};

}  // namespace

void plan_packing(Plan& plan, const Link& link) {
  if (link.late_packer) plan.add<PackPass>(link.late_packer, link.problem.inputs[1], link.packed_operand);
}

void plan_links(Plan& plan, const Request& request) {
  for (const Link& link : request.links) {
    if (is_empty(link.problem)) continue;
    plan.enter(link.problem);
    plan_packing(plan, link);
    link.family->plan(plan, {link.tactic, link.packed_operand});
  }
}

const Family kLinksFamily = {
    .name = "links",
    .accepts = [](const fuse::Problem& problem, const Target&) { return !problem.links.empty(); },
    .plan = plan_links,
};

}  // namespace kiln::cpu
