#pragma once

#include <unordered_map>
#include <unordered_set>

#include "fuse/analysis.h"
#include "fuse/schedule.h"

namespace kiln::fuse {

/// The types in which a policy has the values of a graph stored.
class StorageTypes {
 public:
  StorageTypes(const ir::Graph& graph, const Analysis& analysis, const Policy& policy);

  /// The type of the buffer that programs load an owner from.
  DataType for_loads(const ir::Value* owner) const;
  /// The type in which a Strided or Irregular node reads an operand.
  DataType for_operand(const ir::Node& node, std::size_t operand) const;
  /// What stands for `type` on the target.
  DataType legal(DataType type) const;
  /// Why a node reads or stores float32 where the policy would allow 16 bits, if it does.
  std::string_view float32_reason(const ir::Node& node, bool stores_float32) const;

 private:
  struct Traits {
    /// Computed from a matrix product, with no reduction since.
    bool follows_product = false;
    /// May hold numbers beyond the range of a 16-bit float, as a mask or a square does.
    bool huge = false;
    /// Made of the sums of a quantised product, which are in range only once they are scaled.
    bool unscaled = false;
    /// Has a term that is neither constant nor from a product, and so might be the caller's mask.
    bool has_foreign_term = false;
    /// The result of a product whose operands may have 16 bits.
    bool is_narrow_product = false;
    bool feeds_softmax = false;
    bool feeds_matrix = false;
    /// One of Policy::float32_layers loads it, perhaps through views.
    bool feeds_float32_layer = false;
    /// Has a buffer of its declared type whatever we choose.
    bool exact = false;
    /// Likewise, of its legal type.
    bool full_width = false;
  };

  void find_huge_weights();
  /// Whether a node reads an operand in a type of its own choice, whatever the other readers take.
  bool chooses_type(const ir::Node& node, std::size_t operand) const;
  bool keeps_float32(const ir::Node& node) const;
  bool may_be_narrow(const ir::Node& node) const;
  std::string_view reason_against_narrow_operands(const ir::Node& product) const;
  Traits derive(const ir::Node& node) const;
  bool is_huge(const ir::Value* value) const;
  void note_operands(const ir::Node& node);

  const Analysis& analysis_;
  const Policy& policy_;
  std::unordered_map<const ir::Value*, Traits> traits_;
  std::unordered_set<const ir::Value*> huge_weights_;
};

/// Whether a node is a MatMul, PackedMatMul, Conv, ConvTranspose or Attention.
bool is_product(const ir::Node& node);

}  // namespace kiln::fuse
