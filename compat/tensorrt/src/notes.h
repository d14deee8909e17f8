#pragma once

// The keys of the metadata in which an engine keeps what only this interface knows. docs/tensorrt.md lists
// them.

#include <string>

namespace kiln::trt::notes {

inline const std::string kName = "network name";
inline const std::string kMaxBatch = "implicit batch";
inline const std::string kVerbosity = "profiling verbosity";
inline const std::string kTacticSources = "tactic sources";
inline const std::string kCompatibility = "hardware compatibility";

// These are followed by a name.

/// An output that only a debug listener gets.
inline const std::string kDebugTensor = "debug tensor ";
/// A debug tensor that is an ordinary input or output too.
inline const std::string kDebugBinding = "debug binding ";
/// The number of a DataType whose codes the tensor holds.
inline const std::string kNarrowType = "narrow type of ";
/// An empty input whose first size is one element of a shape tensor: "<offset> <DataType> <rank> <tensor>".
inline const std::string kShapeElement = "shape element ";
/// The digest of a constant of the parsed model, in a refittable engine.
inline const std::string kConstant = "constant ";
/// Followed by "<ROLE> <layer>", and gives the name of those weights.
inline const std::string kWeights = "weights ";

}  // namespace kiln::trt::notes
