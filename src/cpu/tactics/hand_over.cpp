#include "cpu/tactics/hand_over.h"

#include "cpu/interpreter.h"

namespace kiln::cpu {
namespace {

class HandOverPass final : public Pass {
 public:
  HandOverPass(Plan& plan, const fuse::ScalarProgram& prologue, const fuse::ScalarProgram& epilogue,
               DataType type)
      : prologue_(plan, fuse::coalesced(prologue, false), type),
        epilogue_(plan, fuse::coalesced(epilogue, false), type),
        points_(count_of(prologue.space), plan.tasks_for(prologue_.cycles() + epilogue_.cycles()),
                Interpreter::kBlockSize),
        values_(plan.reserve<double>(Interpreter::kBlockSize)) {}

  Index task_count() const override { return points_.size(); }

  void run(const Frame& frame, Index task) const override {
    const Range points = points_[task];
    for (Index first = points.begin; first < points.end; first += Interpreter::kBlockSize) {
      const Range block = {first, std::min(first + Interpreter::kBlockSize, points.end)};
      prologue_.run(frame, block, frame[values_]);
      epilogue_.run(frame, block, frame[values_]);
    }
  }

 private:
  Interpreter prologue_;
  Interpreter epilogue_;
  Split points_;
  Scratch<double> values_;
};

}  // namespace

void add_hand_over(Plan& plan, const fuse::ScalarProgram& prologue, const fuse::ScalarProgram& epilogue) {
  plan.add<HandOverPass>(prologue, epilogue, prologue.instructions.back().type);
}

}  // namespace kiln::cpu
