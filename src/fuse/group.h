#pragma once

#include <string_view>
#include <unordered_map>
#include <vector>

#include "fuse/analysis.h"
#include "fuse/schedule.h"

namespace kiln::fuse {

/// A value, and where in a buffer it goes. The strides are for the axes of the value.
struct Write {
  const ir::Value* value = nullptr;
  BufferId buffer = 0;
  Dim offset;
  Shape strides;

  static Write dense(const ir::Value* value, BufferId buffer) {
    return {value, buffer, 0, dense_strides(value->shape())};
  }
};

/// Values that one step computes. Other groups load them; every other value is computed again by each group
/// that needs it.
struct Group {
  enum class Kind : std::uint8_t {
    Pointwise,
    Anchored,   // A Fold or Strided node and its epilogue.
    Copy,       // Only writes a value, which may belong to another group.
    Assembled,  // A Concat whose parts are written to its buffer by other groups. It has no step.
    Irregular,
    Host,
  };

  Kind kind = Kind::Pointwise;
  const ir::Node* node = nullptr;
  int epoch = 0;
  /// A group loads only from those whose (stage, number) is less. Each anchor and Host node starts a stage.
  int stage = 0;
  int number = 0;
  /// The first is the seed, and the others follow from it element for element.
  std::vector<const ir::Value*> members;
  /// The shape of the seed, with axes split so that the program needs few divisions.
  Shape space;
  /// Writes to the buffers of Concats.
  std::vector<Write> parts;
  /// For Pointwise and Copy: why the last group that it loads from does not do its work.
  std::string_view unfused_reason;

  bool precedes(const Group& other) const {
    return stage != other.stage ? stage < other.stage : number < other.number;
  }
};

/// The group of each value that is a member of one.
using Membership = std::unordered_map<const ir::Value*, Group*>;

}  // namespace kiln::fuse
