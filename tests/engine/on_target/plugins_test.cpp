#include "engine/on_target/fixture.h"
#include "kiln/plugin.h"
#include "plugin/attributes.h"
#include "testing/errors.h"

namespace kiln::engine {
namespace {

using test::fails_with;
using ::testing::ElementsAre;

/// Repeats a vector. Its kernel only enqueues copies.
class Repeat final : public Plugin {
 public:
  static inline int calls = 0;

  explicit Repeat(const Attributes& attributes)
      : times_(std::get<std::int64_t>(attributes.at("times").value)),
        is_stuck_(attributes.contains("stuck")) {}

  std::vector<PluginType> output_types(std::span<PluginType> inputs) const override {
    return {{inputs[0].type, {inputs[0].shape.at(0) * times_}}};
  }
  bool runs_on(const Device& /*device*/) const override { return !is_stuck_; }
  bool may_be_recorded() const override { return true; }

  PluginKernel create_kernel(const Device& device) const override {
    return [device, times = times_](const PluginCall& call) {
      ++calls;
      const std::size_t bytes = element_count(call.inputs[0].shape) * size_of(call.inputs[0].type);
      for (std::int64_t i = 0; i < times; ++i)
        device.copy(static_cast<std::byte*>(call.outputs[0].data) + i * bytes, call.inputs[0].data, bytes,
                    call.stream);
    };
  }

 private:
  std::int64_t times_;
  bool is_stuck_;
};

class Plugins : public OnTarget {
 protected:
  void TearDown() override { register_plugin("Repeat", {}); }

  static Network repeating(const Attributes& attributes) {
    Network network;
    const std::string x = network.add("Neg", {network.add_input("x", DataType::Float32, {"n"})});
    const std::string constant =
        network.add_constant(Tensor::copy_of(DataType::Float32, {1}, std::vector{5.0F}));
    const std::string joined = network.add(
        "Concat", {network.add("Repeat", {x}, attributes), network.add("Repeat", {constant}, attributes)},
        {{"axis", 0}});
    network.mark_output(network.add("Abs", {joined}), "y");
    return network;
  }

  const PluginRegistration<Repeat> registration_{"Repeat"};
};

TEST_F(Plugins, RunAmongTheOtherLayersAndAreReplayedWithThem) {
  const Engine engine = deserialize(build(repeating({{"times", 2}}), options()).serialize());
  Context context = engine.create_context();
  Repeat::calls = 0;
  for (const float first : {1.0F, 3.0F, 4.0F, 6.0F}) {
    const Tensor x = Tensor::copy_of(DataType::Float32, {2}, std::vector{first, 2.0F});
    EXPECT_THAT(context.run({{"x", x}}).at("y").values<float>(), ElementsAre(first, 2, first, 2, 5, 5));
  }
  EXPECT_EQ(Repeat::calls, engine.device().is_gpu() ? 4 : 8);
  EXPECT_THAT(context.run({{"x", Tensor(DataType::Float32, {0})}}).at("y").values<float>(),
              ElementsAre(5, 5));
}

TEST_F(Plugins, AreNamedWhenTheyFailOrAreMissing) {
  EXPECT_TRUE(fails_with(ErrorKind::InvalidModel, "the plugin 'Repeat' failed",
                         [] { build(repeating({}), options()); }));
  EXPECT_TRUE(
      fails_with(ErrorKind::InvalidModel, "negative", [] { build(repeating({{"times", -1}}), options()); }));
  EXPECT_TRUE(fails_with(ErrorKind::Unsupported, "'Repeat' has no kernel for",
                         [] { build(repeating({{"times", 1}, {"stuck", 1}}), options()); }));
  const std::vector<std::byte> bytes = build(repeating({{"times", 1}}), options()).serialize();
  register_plugin("Repeat", {});
  EXPECT_TRUE(fails_with(ErrorKind::Unsupported, "needs the plugin 'Repeat'", [&] { deserialize(bytes); }));
}

TEST(PluginAttributes, KeepEveryKindOfValueAndRefuseDamage) {
  const Attributes attributes = {
      {"integer", -3},
      {"real", 0.5},
      {"text", std::string("a\0b", 3)},
      {"integers", Extents{}},
      {"reals", {1.5, 2.5}},
      {"texts", std::vector<std::string>{"", "x"}},
      {"tensor", Tensor::copy_of(DataType::Int16, {1, 2}, std::vector<std::int16_t>{1, 2})}};
  const Tensor bytes = plugin::encode_attributes(attributes);
  const Attributes read = plugin::decode_attributes(bytes);
  for (const auto& [name, attribute] : attributes)
    EXPECT_EQ(read.at(name).value.index(), attribute.value.index());
  EXPECT_TRUE(std::ranges::equal(plugin::encode_attributes(read).bytes(), bytes.bytes()));
  const Tensor cut(DataType::UInt8, {bytes.size() - 1}, bytes.data(), nullptr);
  EXPECT_TRUE(fails_with(ErrorKind::InvalidModel, "damaged", [&] { plugin::decode_attributes(cut); }));
}

}  // namespace
}  // namespace kiln::engine
