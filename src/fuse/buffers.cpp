#include "fuse/buffers.h"

#include <utility>

#include "support/parallel.h"

namespace kiln::fuse {

BufferId Buffers::add(Buffer::Kind kind, const ir::Value* value) { return add({kind, value->type()}, value); }

BufferId Buffers::holding(const ir::Value* value, DataType type) {
  const ir::Value* owner = analysis_.owner(value);
  const bool constant = analysis_[owner].constant;
  for (const BufferId id : of(owner)) {
    if (buffers_[id].type.element == type && constant == (buffers_[id].kind == Buffer::Kind::Constant))
      return id;
  }
  if (!constant) return add({Buffer::Kind::Intermediate, {type, owner->shape()}}, owner);
  return add({Buffer::Kind::Constant, {type, owner->shape()}, analysis_.elements(owner)}, owner);
}

BufferId Buffers::exactly(const ir::Value* value) {
  if (analysis_[value].constant) return holding(value, value->element());
  for (const BufferId id : of(analysis_.owner(value))) {
    if (buffers_[id].type == value->type()) return id;
  }
  return add(Buffer::Kind::Intermediate, value);
}

std::vector<BufferId> Buffers::of(const ir::Value* owner) const {
  const auto found = by_owner_.find(owner);
  return found == by_owner_.end() ? std::vector<BufferId>() : found->second;
}

std::vector<Buffer> Buffers::release() && {
  std::vector<Buffer*> unconverted;
  for (Buffer& buffer : buffers_) {
    if (buffer.kind == Buffer::Kind::Constant && buffer.value.type() != buffer.type.element)
      unconverted.push_back(&buffer);
  }
  parallel_for(unconverted.size(), [&](std::size_t index) {
    Buffer& buffer = *unconverted[index];
    buffer.value = buffer.value.converted(buffer.type.element);
  });
  return std::move(buffers_);
}

BufferId Buffers::add(Buffer buffer, const ir::Value* value) {
  const auto id = static_cast<BufferId>(buffers_.size());
  buffer.holds = analysis_.owner(value);
  by_owner_[buffer.holds].push_back(id);
  buffers_.push_back(std::move(buffer));
  return id;
}

}  // namespace kiln::fuse
