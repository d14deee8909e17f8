#pragma once

#include "fuse/schedule.h"
#include "tune/tuner.h"

namespace kiln::engine {

/// Puts into `schedule` the chains that beat their links. The tactics that it chooses on the
/// way, for links too, are added to `decisions`.
tune::Choices choose_chains(fuse::Schedule& schedule, int most_links, const Bindings& sizes, bool specialises,
                            tune::Backend& backend, tune::Decisions& decisions,
                            const tune::TuneOptions& options);

}  // namespace kiln::engine
