#pragma once

#include <optional>

#include "cuda/plan.h"
#include "cuda/runtime/compiled_code.h"
#include "tune/backend.h"

namespace kiln::cuda {

/// The part of a GPU's back end that needs only a description of it: its tactics and their code.
class PlanningBackend : public tune::Backend {
 public:
  bool overlaps_streams() const final { return true; }
  bool is_gpu() const final { return true; }
  std::string description() const final;
  std::string fingerprint() const final;
  fuse::Policy policy(Precision precision, bool allow_tf32, const Logger& logger) const final;

  tune::Tactic plain_tactic(const fuse::Problem& problem) const final;
  std::vector<tune::Tactic> shortlist(const fuse::Problem& problem, const Bindings& sizes) const final;
  bool supports(const fuse::Problem& problem, const tune::Tactic& tactic) const final;
  std::size_t scratch_bytes(const fuse::Problem& problem, const tune::Tactic& tactic,
                            const Bindings& sizes) const override;

  void precompile(std::span<const tune::Candidate> candidates,
                  const std::function<void(std::size_t, std::size_t)>& progress) final;
  tune::CodeCache export_code(std::span<const tune::Candidate> candidates) final;
  void import_code(const tune::CodeCache& code) final;
  void use_archive(const std::shared_ptr<tune::CodeArchive>& archive) final {
    compiled_code().use_archive(archive);
  }

 protected:
  virtual const DeviceInfo& device() const = 0;
  virtual CompiledCode& compiled_code() = 0;
  /// Nothing if the tactic is not legal for the problem here.
  virtual std::optional<Plan> plan_of(const fuse::Problem& problem, const tune::Tactic& tactic) const;
  /// As `plan_of`, but that is an Unsupported error.
  Plan checked_plan_of(const fuse::Problem& problem, const tune::Tactic& tactic) const;

 private:
  std::vector<std::string> sources_of(std::span<const tune::Candidate> candidates) const;
};

}  // namespace kiln::cuda
