#pragma once

// The portable graph, to and from the tables of engine.fbs.

#include <bit>
#include <span>

#include "engine/container.h"
#include "engine/engine_generated.h"
#include "ir/graph.h"

namespace kiln::engine {

struct WrittenGraph {
  flatbuffers::Offset<stored::Graph> graph;
  flatbuffers::Offset<flatbuffers::Vector<flatbuffers::Offset<stored::Symbol>>> symbols;
};

/// Picks constants.
using NodeFilter = bool (*)(const ir::Node&);

/// The elements of constants become sections of `container`, except for those that are `stripped`.
WrittenGraph write_graph(const ir::Graph& graph, flatbuffers::FlatBufferBuilder& builder,
                         ContainerWriter& container, NodeFilter stripped = nullptr);

/// Gives a verified graph, whose constants share `sections`.
ir::Graph read_graph(const stored::Profile& profile, std::span<const SharedBytes> sections);
/// The same for one without symbols.
ir::Graph read_graph(const stored::Graph& source, std::span<const SharedBytes> sections);

/// For a vector of 8-byte elements. FlatBuffers' verifier checks the alignment only of its length.
template <class T>
const flatbuffers::Vector<T>* aligned(const flatbuffers::Vector<T>* items) {
  if (items != nullptr && items->size() > 0 && std::bit_cast<std::uintptr_t>(items->Data()) % 8 != 0)
    fail_damaged("its metadata is misaligned");
  return items;
}

/// Checks that the section exists.
const SharedBytes& section_at(std::span<const SharedBytes> sections, std::uint32_t number);

}  // namespace kiln::engine
