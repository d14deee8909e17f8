#pragma once

#include <set>

#include "layers/writer.h"

namespace kiln::trt {

/// Writes the layers that are asked for into a native network, with loops and conditionals as subgraphs.
class Translator final : public Walk {
 public:
  /// `ranges` cover every profile, and are what plugins are told.
  Translator(const Definition& definition, InputShapes ranges, Network& network);

  Names& names() { return names_; }
  /// Every input must be given its name before any layer is asked for.
  void bind_input(const ITensor& input, const Name& name);
  bool has_translated(const ITensor& tensor) const { return translated_.contains(&tensor); }
  /// Adds what `write` writes to the network that is open, under the name of a layer.
  Name write_as(const std::string& layer_name, const std::function<Name(Writer&)>& write);

  const std::set<std::string>& float32_layers() const { return float32_layers_; }
  const std::set<std::string>& unquantized_layers() const { return unquantized_layers_; }
  /// By "<ROLE> <layer>", the names of weights.
  const std::map<std::string, Name>& weights() const { return weights_; }

 private:
  /// One reading of a loop's body or of a branch. A layer goes to the innermost scope that it depends on, so
  /// what does not depend on a loop is computed before it.
  struct Scope {
    Network* target;
    std::vector<const ITensor*> tensors;
  };
  class LoopParts;

  std::vector<ITensor*> needs_of(const ILayer& layer) const override;
  void visit_layer(const ILayer& layer) override;
  void visit_input(const ITensor& input) override;

  Writer writer_for(const ILayer& layer);
  void place(Fragment fragment, std::size_t depth);
  void bind(const ITensor& tensor, Name name, std::size_t depth);
  void bind(const ITensor& tensor, Name name) { bind(tensor, std::move(name), scopes_.size() - 1); }
  void open_scope(Network& target);
  void close_scope();

  // ---- In control_flow.cpp

  static std::vector<ITensor*> needs_of_region(const IRegion& region);
  void write_conditional(const IIfConditional& conditional);
  void write_loop(const ILoop& loop);
  /// Opens a scope in which the loop is at the trip `trip`, with these states.
  void open_trip(const LoopParts& parts, Network& target, const Name& trip, const NameList& states);
  /// Whether that trip runs, in the network that is open.
  Name trip_condition(const LoopParts& parts, Network& target, const Name& trip, const NameList& states);
  Network loop_body(const LoopParts& parts);

  const Definition& definition_;
  const InputShapes ranges_;
  Network& root_;
  Names names_;
  Name batch_source_;
  std::unique_ptr<Probe> bounded_probe_;
  std::vector<Scope> scopes_;
  std::unordered_map<const ITensor*, std::size_t> depths_;
  std::set<const IRegion*> open_regions_;
  std::set<std::string> float32_layers_;
  std::set<std::string> unquantized_layers_;
  std::map<std::string, Name> weights_;
};

}  // namespace kiln::trt
