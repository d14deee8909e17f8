#pragma once

#include <map>
#include <string>
#include <unordered_map>
#include <unordered_set>

#include "kiln/tensor.h"

namespace kiln::trt {

/// The names of a native network's tensors, which must be unique though those of ITensors need not be.
class Names {
 public:
  /// `wanted`, with a number if that is taken.
  std::string unique(const std::string& wanted);

  struct NamedWeights {
    std::string name;
    Extents shape;
    bool is_new = false;
  };

  /// Keeps `name` for the weights at `address`, so that a refit finds them under it.
  void reserve(const std::string& name, const void* address);
  /// The same name and address give the same constant, with the shape that it was first given.
  NamedWeights weights(const std::string& wanted, const void* address, const Extents& shape);

 private:
  using Key = std::pair<std::string, const void*>;

  std::unordered_set<std::string> taken_;
  std::unordered_map<std::string, int> repeats_;
  std::map<Key, std::string> reserved_;
  std::map<Key, NamedWeights> weights_;
};

}  // namespace kiln::trt
