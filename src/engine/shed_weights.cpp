#include "engine/shed_weights.h"

#include <algorithm>
#include <ranges>

#include "support/error.h"
#include "support/memory.h"

namespace kiln::engine {
namespace {

using Bytes = std::span<const std::byte>;

/// One entry for each reader of a constant.
void collect_reads(const Program& program, std::vector<Bytes>& reads) {
  const auto add = [&](const Tensor& value) {
    if (value.size() > 0) reads.push_back(value.bytes());
  };
  for (const Segment& segment : program.segments) {
    for (const auto& each : segment.layers) {
      if (const auto* layer = dynamic_cast<const Layer*>(each.get()))
        std::ranges::for_each(layer->constants(), add);
    }
    if (!segment.host_step) continue;
    for (const BufferId operand : segment.host_step->operands) add(program.buffers[operand].value);
    for (const Program& region : segment.host_step->regions) collect_reads(region, reads);
  }
}

}  // namespace

void ShedWeights::allow(const Program& program) {
  constexpr std::size_t kSmall = 32 << 10;
  std::vector<Bytes> reads;
  collect_reads(program, reads);
  std::ranges::sort(reads, std::less(), &Bytes::data);
  const std::byte* reached = nullptr;
  for (auto read = reads.begin(); read != reads.end(); ++read) {
    const std::byte* const end = read->data() + read->size();
    const bool overlaps =
        std::less()(read->data(), reached) || (read + 1 != reads.end() && std::less()(read[1].data(), end));
    if (!overlaps && read->size() > kSmall) read_once_.insert(read->data());
    reached = std::max(reached, end, std::less());
  }
}

void ShedWeights::shed(const Layer& layer) {
  const tune::Kernel* const kernel = layer.only_kernel();
  for (int operand = 0; kernel != nullptr && operand < std::ssize(layer.constants()); ++operand) {
    const Tensor& original = layer.constants()[operand];
    if (!read_once_.contains(original.data()) || !kernel->can_unpack(operand)) continue;
    const std::scoped_lock lock(mutex_);
    shed_[original.bytes().data()] = {kernel, operand, original.byte_size()};
    discard_pages(original.bytes());
  }
}

std::optional<Tensor> ShedWeights::restored(Bytes constant) const {
  const auto first = shed_.lower_bound(constant.data());
  const auto last = shed_.lower_bound(constant.data() + constant.size());
  if (first == last) return std::nullopt;
  Tensor whole(DataType::UInt8, {std::ssize(constant)});
  const std::span<std::byte> bytes = whole.mutable_values<std::byte>();
  if (first->second.bytes != constant.size()) std::ranges::copy(constant, bytes.begin());
  for (const auto& [original, weight] : std::ranges::subrange(first, last)) {
    const auto offset = static_cast<std::size_t>(original - constant.data());
    ensure(offset + weight.bytes <= bytes.size(), "a layer's weights lie within one constant");
    weight.kernel->unpack(weight.operand, &bytes[offset]);
  }
  return whole;
}

}  // namespace kiln::engine
