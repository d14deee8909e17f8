// The plain tactic of a chain: its links one after another, with what they hand over in scratch memory.

#include "cpu/kernel.h"

namespace kiln::cpu {

void plan_links(Plan& plan, const Request& request) {
  for (const Link& link : request.links) {
    if (is_empty(link.problem)) continue;
    plan.enter(link.problem);
    link.family->plan(plan, {link.tactic, link.packed_operand});
  }
}

const Family kLinksFamily = {
    .name = "links",
    .accepts = [](const fuse::Problem& problem, const Target&) { return !problem.links.empty(); },
    .plan = plan_links,
};

}  // namespace kiln::cpu
