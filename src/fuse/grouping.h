#pragma once

#include <deque>
#include <optional>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "fuse/group.h"

namespace kiln::fuse {

/// Why a group cannot take on some work; nothing if it can.
using Refusal = std::optional<std::string_view>;

/// Decides which values are computed once, by a group, and which wherever they are used. It takes the nodes
/// in order and never changes its mind, so a program that could be lowered when a value joined it still can.
class Grouping {
 public:
  explicit Grouping(const Analysis& analysis);

  const Membership& membership() const { return membership_; }
  /// Each after those that it loads from.
  std::vector<Group*> in_order();

  /// Has the group that computes a part of a Concat of `epoch` write it as well, if that group can.
  Refusal attach_part(const Write& write, int epoch);

 private:
  /// What it takes to compute an element of a value from those of groups, counting shared terms repeatedly.
  struct Footprint {
    int instructions = 0;
    int loads = 0;
    /// The loads that are not of constants.
    int streams = 0;
    /// In simple arithmetic operations.
    int work = 0;
    /// Whether it has predicated or displaced loads, which kernels cannot stream.
    bool scattered = false;
    /// The last group that it loads from.
    Group* latest = nullptr;
  };

  void add_anchor(const ir::Node& node, Group::Kind kind);
  void add_pointwise(const ir::Node& node);
  Group& add_group(Group::Kind kind, const ir::Node& node, int stage);

  Footprint footprint(const ir::Value* value) const;
  Footprint measure(const ir::Node& node) const;
  bool needs_group(const ir::Value* value, const Footprint& cost) const;
  bool extends_epilogue(const ir::Node& node, const Group* host) const;
  bool is_assembled(const ir::Node& concat, const Footprint& cost) const;
  /// The member that `value` is, or is a Reshape or Transpose of; else null.
  const ir::Value* member_behind(const ir::Value* value) const;

  Refusal try_join(Group* host, const ir::Value* value);
  /// Replaces `host` by `grown` if that has a program of a reasonable size.
  Refusal try_grow(Group& host, Group grown) const;

  const Analysis& analysis_;
  std::deque<Group> groups_;
  Membership membership_;
  std::unordered_map<const ir::Value*, Footprint> footprints_;
  int stage_count_ = 0;
};

}  // namespace kiln::fuse
