// A product chained with the norm of its rows: kernels/norm_epilogue.cuh.

#include <algorithm>
#include <utility>

#include "cuda/tensor_core/chain_links.h"
#include "cuda/tensor_core/families.h"
#include "cuda/tensor_core/operands.h"
#include "cuda/tensor_core/wgmma.h"

namespace kiln::cuda {
namespace {

constexpr std::string_view kName = "wgmma_norm";
/// The model of cycles is only so good, so a chain that it finds a little slower is still timed.
constexpr double kBenefitOfDoubt = 1.1;

/// Whether the norm reads the product's rows as they are made, and nothing else of them.
bool normalises_rows(const fuse::Problem& product, const fuse::Problem& norm) {
  const fuse::ScalarProgram& prologue = norm.prologue;
  const fuse::Instruction& load = prologue.instructions.front();
  const Shape& space = product.epilogue.space;
  return norm.anchor_as<ir::Norm>()->axes == ir::Axes{prologue.rank() - 1} &&
         prologue.instructions.size() == 1 && load.type == DataType::Float32 &&
         prologue.space.back() == space.back() && kiln::product(prologue.space) == kiln::product(space) &&
         hands_over_in_order(product, norm, load.access, prologue.space);
}

std::vector<WgmmaShape> normalised_shapes(const fuse::Problem& chain, const DeviceInfo& device) {
  const fuse::Problem& product = chain.links.front();
  const fuse::Problem& norm = chain.links.back();
  if (chain.links.size() != 2 || norm.anchor_as<ir::Norm>() == nullptr || !normalises_rows(product, norm))
    return {};
  std::vector<WgmmaShape> shapes = wgmma_shapes(product, device);
  for (WgmmaShape& shape : shapes) shape.needs_whole_rows = true;
  return shapes;
}

std::string define_norm(const fuse::Problem& product, const fuse::Problem& norm, JobWriter& job) {
  write_handover(job, product, "Handover", kRun);
  job.flag("kCentred", norm.anchor_as<ir::Norm>()->centred);
  job.real("epsilon", norm.anchor_as<ir::Norm>()->epsilon);
  job.stage().define_program("Epilogue", coalesced(norm.epilogue, /*keep_last_axis=*/true), kRun);
  return "Normalised<Handover, Epilogue>";
}

std::optional<Plan> plan_chain(const fuse::Problem& chain, const tune::Tactic& tactic,
                               const DeviceInfo& device) {
  const fuse::Problem& product = chain.links.front();
  const fuse::Problem& norm = chain.links.back();
  return plan_wgmma_product(product, normalised_shapes(chain, device), WgmmaTiling::from(tactic), device,
                            [&](JobWriter& job, const WgmmaShape& /*shape*/, int /*run*/) {
                              return define_norm(product, norm, job);
                            });
}

// It cannot split the depth, which leaves most of the GPU idle if the rows are few.
std::vector<tune::Tactic> shortlist_chain(const fuse::Problem& chain, const Bindings& sizes,
                                          const DeviceInfo& device) {
  return shortlist_of_chain(chain, normalised_shapes(chain, device), kName, kBenefitOfDoubt, sizes, device);
}

}  // namespace

const Family kWgmmaNormFamily = {kName, shortlist_chain, plan_chain};

}  // namespace kiln::cuda
