#pragma once

#include <memory>
#include <set>
#include <string>
#include <vector>

#include "ir/graph.h"
#include "tune/backend.h"

namespace kiln::cpu::test {

/// One for each instruction set that this machine has, with different numbers of threads.
const std::vector<std::shared_ptr<tune::Backend>>& backends();

/// Runs one tactic on `operands`, one for each of the problem's, and replaces the outputs among them.
/// Touching memory beyond the end of an operand or of the scratch memory is a fault, and the scratch memory
/// holds NaNs.
void run_tactic(tune::Backend& backend, const fuse::Problem& problem, const tune::Tactic& tactic,
                std::span<Tensor> operands, const Bindings& sizes);

/// Expects each layer of the graph to agree with the reference under every tactic that accepts it, on every
/// back end, with its inputs both as constants and not. Gives the names of the layers' plain tactics, and of
/// the chains' likeliest ones.
std::set<std::string> check_layers(const ir::Graph& graph, std::span<const Tensor> inputs,
                                   int most_links = 1);

/// The one problem of a graph in the text form.
fuse::Problem problem_of(const std::string& text);

}  // namespace kiln::cpu::test
