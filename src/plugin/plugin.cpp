#include "kiln/plugin.h"

#include "shape/dim.h"

namespace kiln {

Size::Size(std::int64_t value) : Size(Dim(value)) {}

Size::Size(const Dim& dim) : dim_(std::make_shared<const Dim>(dim)) {}

std::optional<std::int64_t> Size::constant() const {
  return dim_->is_constant() ? std::optional(dim_->constant()) : std::nullopt;
}

Size operator+(const Size& a, const Size& b) { return Size(*a.dim_ + *b.dim_); }
Size operator-(const Size& a, const Size& b) { return Size(*a.dim_ - *b.dim_); }
Size operator*(const Size& a, const Size& b) { return Size(*a.dim_ * *b.dim_); }
Size floor_div(const Size& a, const Size& b) { return Size(floor_div(*a.dim_, *b.dim_)); }
Size ceil_div(const Size& a, const Size& b) { return Size(ceil_div(*a.dim_, *b.dim_)); }
Size min(const Size& a, const Size& b) { return Size(min(*a.dim_, *b.dim_)); }
Size max(const Size& a, const Size& b) { return Size(max(*a.dim_, *b.dim_)); }

Plugin::~Plugin() = default;

std::vector<Sizes> Plugin::exact_shapes(std::span<const PluginType> /*inputs*/,
                                        const std::function<Size(int)>& /*read*/) const {
  return {};
}

std::size_t Plugin::scratch_bytes(std::span<const PluginTensor> /*inputs*/,
                                  std::span<const PluginTensor> /*outputs*/) const {
  return 0;
}

bool Plugin::may_be_recorded() const { return false; }

}  // namespace kiln
