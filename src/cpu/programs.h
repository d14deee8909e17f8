#pragma once

// Small edits of scalar programs, from which tactics build their helper passes.

#include "fuse/problem.h"

namespace kiln::cpu {

/// These append an instruction and give its register.
fuse::Register append_load(fuse::ScalarProgram& program, const fuse::Access& access, DataType type);
fuse::Register append_literal(fuse::ScalarProgram& program, double value, DataType type);
fuse::Register append_anchor_result(fuse::ScalarProgram& program, DataType type);
/// The result has the type of `a`.
fuse::Register append_apply(fuse::ScalarProgram& program, ir::ScalarFn fn, fuse::Register a,
                            fuse::Register b = fuse::kNoRegister);

/// The coalesced program, with its last axis cut to `columns` if that divides it.
fuse::ScalarProgram coalesced_to_rows(const fuse::ScalarProgram& program, std::int64_t columns);

/// The 64-bit type that holds every value of `type`.
DataType widest_of_kind(DataType type);

}  // namespace kiln::cpu
