#pragma once

// Small edits of scalar programs, from which tactics build their helper passes.

#include <vector>

#include "cpu/plan.h"
#include "fuse/problem.h"

namespace kiln::cpu {

/// These append an instruction and give its register.
fuse::Register append_load(fuse::ScalarProgram& program, const fuse::Access& access, DataType type);
fuse::Register append_literal(fuse::ScalarProgram& program, double value, DataType type);
fuse::Register append_anchor_result(fuse::ScalarProgram& program, DataType type);
/// The result has the type of `a`.
fuse::Register append_apply(fuse::ScalarProgram& program, ir::ScalarFn fn, fuse::Register a,
                            fuse::Register b = fuse::kNoRegister);

fuse::Register last_of(const fuse::ScalarProgram& program);

/// Appends the instructions of `other`, which has the same space, and gives the register of its last.
fuse::Register append_instructions(fuse::ScalarProgram& program, const fuse::ScalarProgram& other);

/// A range of coordinates on each axis.
using Region = std::vector<Range>;
Region whole_region(const fuse::ScalarProgram& program);
/// The program whose space is that region of this one's.
fuse::ScalarProgram restricted_to(const fuse::ScalarProgram& program, const Region& region);

/// The coalesced program, with its last axis cut to `columns` if that divides it.
fuse::ScalarProgram coalesced_to_rows(const fuse::ScalarProgram& program, std::int64_t columns);

/// The 64-bit type that holds every value of `type`.
DataType widest_of_kind(DataType type);

}  // namespace kiln::cpu
