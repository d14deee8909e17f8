#include "cuda/families/attention_heads.h"

#include "support/format.h"

namespace kiln::cuda {

void write_heads(JobWriter& job, const fuse::Problem& problem) {
  const ir::Attention& attention = *problem.anchor_as<ir::Attention>();
  const Shape& q = problem.inputs[0].shape;
  const Shape& k = problem.inputs[1].shape;
  for (int index = 0; const std::string_view name : {"q", "k", "v"}) {
    const fuse::View& view = problem.inputs[index++];
    job.pointer(name, view);
    job.linear(kiln::format("{}_offset", name), std::span(view.strides).first(3));
  }
  const bool has_bias = problem.inputs.size() > 3;
  job.flag("kHasBias", has_bias);
  if (has_bias) {
    job.pointer("bias", problem.inputs[3]);
    job.linear("bias_offset", problem.inputs[3].strides);
  }
  job.flag("kCausal", attention.causal);
  if (attention.causal) job.size("causal_offset", attention.causal_offset);
  job.flag("kZeroMaskedRows", attention.zero_masked_rows);
  job.real("scale", attention.scale);
  job.size("queries", q[1]);
  job.size("keys", k[1]);
  job.size("heads", q[2]);
  job.size("heads_per_key", floor_div(q[2], k[2]));
}

Shape narrow_attention_guards(const fuse::Problem& problem) {
  Shape guards = narrow_index_guards(problem);
  const Dim& offset = problem.anchor_as<ir::Attention>()->causal_offset;
  guards.push_back((std::int64_t{1} << 30) - problem.inputs[0].shape[1] - max(offset, -offset));
  return guards;
}

}  // namespace kiln::cuda
