#include "cpu/kernel.h"

#include <map>

#include "cpu/machine.h"
#include "cpu/tactics/catalogue.h"
#include "fuse/program_walks.h"

namespace kiln::cpu {
namespace {

/// Its scratch memory holds each thread's part, and then the plan's temporaries.
class Launch final : public tune::Launch {
 public:
  /// `held` has the kernel's own copy, or nothing, for each of the first operands.
  Launch(Plan plan, ThreadPool& pool, std::span<const std::optional<Tensor>> held, std::size_t given_count)
      : plan_(std::move(plan)), pool_(pool), operands_(plan_.problem().operands.size()) {
    for (std::size_t index = 0; index < operands_.size(); ++index) {
      const fuse::Operand& operand = plan_.problem().operands[index];
      if (index < held.size() && held[index]) {
        operands_[index] = const_cast<void*>(held[index]->data());
        if (index >= given_count) packed_.push_back(held[index]->bytes());
      } else if (index < given_count && operand.role != fuse::Operand::Role::Internal) {
        given_.push_back(index);
      } else {
        temporaries_.emplace_back(index, temporary_bytes_);
        temporary_bytes_ += round_up(bytes_of(operand), Plan::kAlignment);
      }
    }
  }

  std::size_t scratch_bytes() const override {
    return plan_.thread_bytes() * pool_.size() + temporary_bytes_;
  }

  void run(const tune::Arguments& arguments, Stream /*stream*/) override {
    auto* const scratch = static_cast<std::byte*>(arguments.scratch);
    // Spread over all the room, each thread has the same memory in layer after layer, which no other core's
    // cache must first give up.
    const std::size_t room = std::max(arguments.scratch_room, scratch_bytes()) - temporary_bytes_;
    const std::size_t thread_bytes = room / pool_.size() / Plan::kAlignment * Plan::kAlignment;
    // Writing only what changed leaves the table in every core's cache from one run to the next.
    const auto point = [&](std::size_t index, void* address) {
      if (operands_[index] != address) operands_[index] = address;
    };
    for (const std::size_t index : given_) point(index, arguments.operands[index]);
    for (const auto& [index, offset] : temporaries_)
      point(index, scratch + thread_bytes * pool_.size() + offset);
    for (const std::unique_ptr<Pass>& pass : plan_.passes()) {
      pool_.for_each(pass->task_count(), [&pass = *pass, operands = operands_.data(), scratch, thread_bytes](
                                             Index task, int thread) {
        pass.run({operands, scratch + thread * thread_bytes}, task);
      });
    }
  }

  void set_caches(const tune::Arguments& arguments) const {
    for (const std::span<const std::byte> weights : packed_)
      evict_from_caches(weights.data(), weights.size());
    pool_.for_each(pool_.size(), [&](Index part, int /*thread*/) {
      for (const std::size_t index : given_) {
        const fuse::Operand& operand = plan_.problem().operands[index];
        if (operand.role != fuse::Operand::Role::Input) continue;
        const Split parts(bytes_of(operand), pool_.size(), Plan::kAlignment);
        if (part >= parts.size()) continue;
        auto* const bytes = static_cast<volatile char*>(arguments.operands[index]);
        for (Index at = parts[part].begin; at < parts[part].end; at += Plan::kAlignment)
          bytes[at] = bytes[at];
      }
    });
  }

 private:
  static Index bytes_of(const fuse::Operand& operand) {
    return operand.size.constant() * static_cast<Index>(size_of(operand.type));
  }

  Plan plan_;
  ThreadPool& pool_;
  std::vector<void*> operands_;
  std::vector<std::size_t> given_;
  /// Operands, and their offsets among the temporaries.
  std::vector<std::pair<std::size_t, std::size_t>> temporaries_;
  std::size_t temporary_bytes_ = 0;
  std::vector<std::span<const std::byte>> packed_;
};

bool has_fixed_weights(const fuse::Problem& problem) {
  const fuse::View& weights = problem.inputs[1];
  return problem.is_constant(weights) && weights.offset.is_constant() && is_static(weights.shape) &&
         is_static(weights.strides);
}

int count_reads(const fuse::Problem& problem, int operand) {
  std::vector<const fuse::Access*> accesses = fuse::accesses_of(problem.epilogue);
  for (const fuse::View& input : problem.inputs) accesses.push_back(&input);
  return static_cast<int>(std::ranges::count(accesses, operand, &fuse::Access::operand));
}

/// Whether the view has each element of its operand.
bool covers_operand(const fuse::Problem& problem, const fuse::View& view) {
  std::vector<std::pair<Index, Index>> strides_and_sizes;
  for (int axis = 0; axis < view.rank(); ++axis) {
    if (view.strides[axis] != 0)
      strides_and_sizes.emplace_back(view.strides[axis].constant(), view.shape[axis].constant());
  }
  std::ranges::sort(strides_and_sizes);
  Index covered = 1;
  for (const auto& [stride, size] : strides_and_sizes) {
    if (stride != covered) return false;
    covered *= size;
  }
  return view.offset == 0 && count_of(view.shape) > 0 && problem.operands[view.operand].size == covered;
}

/// A problem that is no chain is its own only link.
std::span<const fuse::Problem> links_of(const fuse::Problem& problem) {
  return problem.links.empty() ? std::span(&problem, 1) : std::span(problem.links);
}

/// All that a kernel is but its constants.
class Recipe {
 public:
  Recipe(const Target& target, const fuse::Problem& problem, const Family& family, tune::Tactic tactic)
      : target_(target), problem_(problem), family_(family), tactic_(std::move(tactic)) {
    if (problem.links.empty()) methods_.push_back({&family, tactic_});
    for (const fuse::Problem& link : problem.links) {
      const tune::Tactic plain = plain_tactic_of(link, target);
      methods_.push_back({family_of(link, plain, target), plain});
    }
  }

  /// A slot for each of the problem's operands, and then one for each link's packed weights, which are a
  /// plan's first temporaries. `pack` fills those whose weights are fixed.
  template <class Pack>
  std::vector<std::optional<Tensor>> slots(const Pack& pack) const {
    std::vector<std::optional<Tensor>> held(problem_.operands.size());
    for (std::size_t index = 0; index < methods_.size(); ++index) {
      const auto& [family, tactic] = methods_[index];
      const fuse::Problem& link = links_of(problem_)[index];
      if (family->packer == nullptr) continue;
      held.emplace_back();
      if (has_fixed_weights(link)) held.back() = pack(link, family->packer(link, tactic, target_));
    }
    return held;
  }

  std::unique_ptr<Launch> bind(const Bindings& sizes, ThreadPool& pool,
                               std::span<const std::optional<Tensor>> held) const {
    return std::make_unique<Launch>(plan(sizes), pool, held, problem_.operands.size());
  }

 private:
  struct Method {
    const Family* family = nullptr;
    tune::Tactic tactic;
  };

  Plan plan(const Bindings& sizes) const {
    Plan plan(target_, fuse::specialised(problem_, sizes));
    if (is_empty(plan.problem())) return plan;
    std::vector<Link> links;
    for (std::size_t index = 0; index < methods_.size(); ++index) {
      links.push_back({links_of(plan.problem())[index], methods_[index].family, methods_[index].tactic});
      Link& link = links.back();
      if (link.family->packer == nullptr) continue;
      std::unique_ptr<Packer> packer = link.family->packer(link.problem, link.tactic, target_);
      link.packed_operand = plan.add_temporary(DataType::Float32, {packer->packed_size()}).operand;
      if (!has_fixed_weights(links_of(problem_)[index])) link.late_packer = std::move(packer);
    }
    if (problem_.links.empty()) plan_packing(plan, links.front());
    family_.plan(plan, {tactic_, links.front().packed_operand, links});
    return plan;
  }

  Target target_;
  fuse::Problem problem_;
  const Family& family_;
  tune::Tactic tactic_;
  /// One for each link.
  std::vector<Method> methods_;
};

class Kernel final : public tune::Kernel {
 public:
  Kernel(Recipe recipe, std::shared_ptr<ThreadPool> pool, std::span<const fuse::Operand> operands,
         std::span<const Tensor> constants)
      : recipe_(std::move(recipe)), pool_(std::move(pool)) {
    std::vector<bool> is_replaced(operands.size());
    held_ = recipe_.slots([&](const fuse::Problem& link, std::unique_ptr<Packer> packer) {
      const fuse::View& view = link.inputs[1];
      is_replaced[view.operand] = count_reads(link, view.operand) == 1;
      const Tensor& given = constants[view.operand];
      Tensor elements =
          packed(*packer, given.bytes().data() + view.offset.constant() * size_of(given.type()));
      if (is_replaced[view.operand] && packer->is_reversible() && covers_operand(link, view))
        reversible_[view.operand] = {std::move(packer), elements};
      return elements;
    });
    for (std::size_t index = 0; index < operands.size(); ++index) {
      if (operands[index].role == fuse::Operand::Role::Constant)
        held_[index] = is_replaced[index] ? Tensor() : constants[index];
    }
  }

  std::unique_ptr<tune::Launch> bind(const Bindings& sizes) const override {
    return recipe_.bind(sizes, *pool_, held_);
  }

  std::size_t weight_bytes() const override {
    std::size_t bytes = 0;
    for (const std::optional<Tensor>& tensor : held_) bytes += tensor ? tensor->byte_size() : 0;
    return bytes;
  }

  bool can_unpack(int operand) const override { return reversible_.contains(operand); }

  void unpack(int operand, void* original) const override {
    const Packed& weights = reversible_.at(operand);
    pool_->for_each(weights.packer->task_count(), [&](Index task, int /*thread*/) {
      weights.packer->unpack(static_cast<const float*>(weights.elements.data()),
                             static_cast<float*>(original), task);
    });
  }

 private:
  struct Packed {
    std::unique_ptr<Packer> packer;
    Tensor elements;
  };

  Tensor packed(const Packer& packer, const void* weights) const {
    Tensor result(DataType::Float32, {packer.packed_size()});
    pool_->for_each(result.size() > 0 ? packer.task_count() : 0, [&](Index task, int /*thread*/) {
      packer.pack(weights, static_cast<float*>(result.mutable_data()), task);
    });
    return result;
  }

  Recipe recipe_;
  std::shared_ptr<ThreadPool> pool_;
  std::vector<std::optional<Tensor>> held_;
  /// By operand.
  std::map<int, Packed> reversible_;
};

}  // namespace

std::unique_ptr<tune::Kernel> make_kernel(const Target& target, std::shared_ptr<ThreadPool> pool,
                                          const fuse::Problem& problem, const Family& family,
                                          const tune::Tactic& tactic, std::span<const Tensor> constants) {
  return std::make_unique<Kernel>(Recipe(target, problem, family, tactic), std::move(pool), problem.operands,
                                  constants);
}

std::size_t scratch_bytes_of(const Target& target, ThreadPool& pool, const fuse::Problem& problem,
                             const Family& family, const tune::Tactic& tactic, const Bindings& sizes) {
  const Recipe recipe(target, problem, family, tactic);
  const auto held =
      recipe.slots([](const fuse::Problem&, const std::unique_ptr<Packer>&) { return Tensor(); });
  return recipe.bind(sizes, pool, held)->scratch_bytes();
}

void set_caches_as_in_inference(const tune::Launch& launch, const tune::Arguments& arguments) {
  if (const auto* const ours = dynamic_cast<const Launch*>(&launch)) ours->set_caches(arguments);
}

bool is_empty(const fuse::Problem& problem) {
  if (!problem.links.empty()) return std::ranges::all_of(problem.links, is_empty);
  if (problem.outputs.empty()) return count_of(problem.epilogue.space) == 0;
  return std::ranges::all_of(problem.outputs,
                             [](const fuse::View& output) { return count_of(output.shape) == 0; });
}

}  // namespace kiln::cpu
