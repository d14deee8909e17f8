#pragma once

#include <deque>
#include <functional>

#include "kiln/plugin.h"
#include "log.h"

namespace kiln::trt {

/// A plugin's shape arithmetic, done on Sizes.
class Expressions final : public IExprBuilder {
 public:
  /// Without `read`, a size that the plugin will find is its upper bound.
  explicit Expressions(std::function<Size(int)> read = {}) : read_(std::move(read)) {}

  DimsExprs wrap(const Sizes& sizes);
  /// Also reports what went wrong inside the plugin's calls, which cannot throw.
  Sizes unwrap(const DimsExprs& shape) const;
  bool has_size_tensors() const { return has_size_tensors_; }

  const IDimensionExpr* constant(std::int64_t value) noexcept override;
  const IDimensionExpr* operation(DimensionOperation op, const IDimensionExpr& first,
                                  const IDimensionExpr& second) noexcept override;
  const IDimensionExpr* declareSizeTensor(std::int32_t outputIndex, const IDimensionExpr& opt,
                                          const IDimensionExpr& upper) noexcept override;

 private:
  struct Expression final : IDimensionExpr {
    Expression(Size value, bool is_found) : size(std::move(value)), is_size_tensor(is_found) {}
    bool isConstant() const noexcept override { return !is_size_tensor && size.constant(); }
    std::int64_t getConstantValue() const noexcept override { return size.constant().value_or(INT64_MIN); }
    bool isSizeTensor() const noexcept override { return is_size_tensor; }

    Size size;
    bool is_size_tensor;
  };

  static const Size& size_in(const IDimensionExpr& expression) {
    return static_cast<const Expression&>(expression).size;
  }
  const IDimensionExpr* keep(const std::function<Size()>& compute, bool is_size_tensor = false) noexcept;

  std::function<Size(int)> read_;
  std::deque<Expression> expressions_;
  std::exception_ptr failure_;
  bool has_size_tensors_ = false;
};

}  // namespace kiln::trt
