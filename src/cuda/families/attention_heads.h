#pragma once

#include "cuda/families/job_writer.h"

namespace kiln::cuda {

/// Describes an attention's operands, masks and sizes, as every attention kernel reads them.
void write_heads(JobWriter& job, const fuse::Problem& problem);

/// narrow_index_guards, and the same for positions under a causal mask.
Shape narrow_attention_guards(const fuse::Problem& problem);

}  // namespace kiln::cuda
