#include "bind.h"

namespace kiln::python {
namespace {

using Definition = INetworkDefinition;
using Tensors = std::vector<ITensor*>;

int32_t count_of(const Tensors& tensors) { return static_cast<int32_t>(tensors.size()); }

/// Has the network keep the arrays that `layer` was added with.
template <class Layer, class... Held>
Layer* holding(Layer* layer, const Held&... weights) {
  if (layer != nullptr) (layer->keepAlive(weights.owner), ...);
  return layer;
}

auto optional_weights(const char* name) { return nb::arg(name).none() = nb::none(); }

void def_layers_with_weights(nb::class_<Definition>& type) {
  using Held = const HeldWeights&;
  // The names without "_nd" are TensorRT 8's.
  for (const char* name : {"add_convolution_nd", "add_convolution"}) {
    type.def(
        name,
        [](Definition& self, ITensor& x, int64_t maps, const Dims& size, Held kernel, Held bias) {
          return holding(self.addConvolutionNd(x, maps, size, kernel.weights, bias.weights), kernel, bias);
        },
        "input"_a, "num_output_maps"_a, "kernel_shape"_a, "kernel"_a.none(), optional_weights("bias"));
  }
  for (const char* name : {"add_deconvolution_nd", "add_deconvolution"}) {
    type.def(
        name,
        [](Definition& self, ITensor& x, int64_t maps, const Dims& size, Held kernel, Held bias) {
          return holding(self.addDeconvolutionNd(x, maps, size, kernel.weights, bias.weights), kernel, bias);
        },
        "input"_a, "num_output_maps"_a, "kernel_shape"_a, "kernel"_a.none(), optional_weights("bias"));
  }
  type.def(
      "add_fully_connected",
      [](Definition& self, ITensor& x, int32_t outputs, Held kernel, Held bias) {
        return holding(self.addFullyConnected(x, outputs, kernel.weights, bias.weights), kernel, bias);
      },
      "input"_a, "num_outputs"_a, "kernel"_a.none(), optional_weights("bias"));
  type.def(
      "add_scale",
      [](Definition& self, ITensor& x, ScaleMode mode, Held shift, Held scale, Held power) {
        return holding(self.addScale(x, mode, shift.weights, scale.weights, power.weights), shift, scale,
                       power);
      },
      "input"_a, "mode"_a, optional_weights("shift"), optional_weights("scale"), optional_weights("power"));
  type.def(
      "add_scale_nd",
      [](Definition& self, ITensor& x, ScaleMode mode, Held shift, Held scale, Held power, int32_t axis) {
        return holding(self.addScaleNd(x, mode, shift.weights, scale.weights, power.weights, axis), shift,
                       scale, power);
      },
      "input"_a, "mode"_a, optional_weights("shift"), optional_weights("scale"), optional_weights("power"),
      "channel_axis"_a = 1);
  type.def(
      "add_constant",
      [](Definition& self, const Dims& shape, Held values) {
        return holding(self.addConstant(shape, values.weights), values);
      },
      "shape"_a, "weights"_a);
  type.def(
      "set_weights_name",
      [](Definition& self, Held values, const char* name) {
        // The name goes with an address, which must not pass to other weights.
        nb::find(self)
            .attr("__dict__")
            .attr("setdefault")("_named_weights", nb::list())
            .attr("append")(nb::handle(static_cast<const PyObject*>(values.owner.get())));
        return self.setWeightsName(values.weights, name);
      },
      "weights"_a, "name"_a);
}

void def_layers_with_lists(nb::class_<Definition>& type) {
  type.def(
      "add_concatenation",
      [](Definition& self, const Tensors& parts) {
        return self.addConcatenation(parts.data(), count_of(parts));
      },
      "inputs"_a);
  type.def(
      "add_einsum",
      [](Definition& self, const Tensors& inputs, const char* equation) {
        return self.addEinsum(inputs.data(), count_of(inputs), equation);
      },
      "inputs"_a, "equation"_a);
  type.def(
      "add_plugin_v2",
      [](Definition& self, const Tensors& inputs, const PluginV2& held) {
        return self.addPluginV2(inputs.data(), count_of(inputs), *held.plugin);
      },
      "inputs"_a, "plugin"_a);
  type.def(
      "add_plugin_v3",
      [](Definition& self, const Tensors& inputs, const Tensors& shapes, const PluginV3& held) {
        return self.addPluginV3(inputs.data(), count_of(inputs), shapes.data(), count_of(shapes),
                                *held.plugin);
      },
      "inputs"_a, "shape_inputs"_a, "plugin"_a);
  type.def(
      "add_dist_collective",
      [](Definition& self, ITensor& x, CollectiveOperation op, ReduceOperation reduction, int64_t root,
         std::vector<int64_t> groups) {
        return self.addDistCollective(x, op, reduction, root, groups.data(), std::ssize(groups));
      },
      "input"_a, "dist_collective_op"_a, "reduce_op"_a, "root"_a, "groups"_a);
}

void def_other_layers(nb::class_<Definition>& type) {
  using N = Definition;
  type.def("add_activation", &N::addActivation, "input"_a, "type"_a)
      .def("add_assertion", &N::addAssertion, "condition"_a, "message"_a)
      .def("add_attention", &N::addAttention, "query"_a, "key"_a, "value"_a, "norm_op"_a, "causal"_a, kPart)
      .def("add_cast", &N::addCast, "input"_a, "to_type"_a)
      .def("add_cumulative", &N::addCumulative, "input"_a, "axis"_a, "op"_a, "exclusive"_a, "reverse"_a)
      .def("add_dequantize", &N::addDequantize, "input"_a, "scale"_a, "output_type"_a = DataType::kFLOAT)
      .def("add_dynamic_quantize", &N::addDynamicQuantize, "input"_a, "axis"_a, "block_size"_a,
           "output_type"_a, "scale_type"_a)
      .def("add_dynamic_quantize_v2", &N::addDynamicQuantizeV2, "input"_a, "block_shape"_a, "output_type"_a,
           "scale_type"_a)
      .def("add_elementwise", &N::addElementWise, "input1"_a, "input2"_a, "op"_a)
      .def("add_fill", &N::addFill, "shape"_a, "op"_a, "output_type"_a = DataType::kFLOAT)
      .def("add_gather", &N::addGather, "input"_a, "indices"_a, "axis"_a)
      .def("add_gather_v2", &N::addGatherV2, "input"_a, "indices"_a, "mode"_a)
      .def("add_grid_sample", &N::addGridSample, "input"_a, "grid"_a)
      .def("add_identity", &N::addIdentity, "input"_a)
      .def("add_if_conditional", &N::addIfConditional, kPart)
      .def("add_kv_cache_update", &N::addKVCacheUpdate, "cache"_a, "update"_a, "write_indices"_a,
           "cache_mode"_a)
      .def("add_loop", &N::addLoop, kPart)
      .def("add_lrn", &N::addLRN, "input"_a, "window"_a, "alpha"_a, "beta"_a, "k"_a)
      .def("add_matrix_multiply", &N::addMatrixMultiply, "input0"_a, "op0"_a, "input1"_a, "op1"_a)
      .def("add_moe", &N::addMoE, "hidden_states"_a, "selected_experts_for_tokens"_a,
           "scores_for_selected_experts"_a)
      .def("add_nms", &N::addNMS, "boxes"_a, "scores"_a, "max_output_boxes_per_class"_a,
           "indices_type"_a = DataType::kINT32)
      .def("add_non_zero", &N::addNonZero, "input"_a, "indices_type"_a = DataType::kINT32)
      .def("add_normalization", &N::addNormalization, "input"_a, "scale"_a, "bias"_a, "axesMask"_a)
      .def("add_normalization_v2", &N::addNormalizationV2, "input"_a, "scale"_a, "bias"_a, "axesMask"_a)
      .def("add_one_hot", &N::addOneHot, "indices"_a, "values"_a, "depth"_a, "axis"_a)
      .def("add_padding", &N::addPaddingNd, "input"_a, "pre_padding"_a, "post_padding"_a)
      .def("add_padding_nd", &N::addPaddingNd, "input"_a, "pre_padding"_a, "post_padding"_a)
      .def("add_parametric_relu", &N::addParametricReLU, "input"_a, "slopes"_a)
      .def("add_pooling", &N::addPoolingNd, "input"_a, "type"_a, "window_size"_a)
      .def("add_pooling_nd", &N::addPoolingNd, "input"_a, "type"_a, "window_size"_a)
      .def("add_quantize", &N::addQuantize, "input"_a, "scale"_a, "output_type"_a = DataType::kINT8)
      .def("add_ragged_softmax", &N::addRaggedSoftMax, "input"_a, "bounds"_a)
      .def("add_reduce", &N::addReduce, "input"_a, "op"_a, "axes"_a, "keep_dims"_a)
      .def("add_resize", &N::addResize, "input"_a)
      .def("add_reverse_sequence", &N::addReverseSequence, "input"_a, "sequence_lens"_a)
      .def("add_rotary_embedding", &N::addRotaryEmbedding, "input"_a, "cos_cache"_a, "sin_cache"_a,
           "interleaved"_a, "rotary_embedding_dim"_a)
      .def("add_scatter", &N::addScatter, "data"_a, "indices"_a, "updates"_a, "mode"_a)
      .def("add_select", &N::addSelect, "condition"_a, "then_input"_a, "else_input"_a)
      .def("add_shape", &N::addShape, "input"_a)
      .def("add_shuffle", &N::addShuffle, "input"_a)
      .def("add_slice", &N::addSlice, "input"_a, "start"_a, "shape"_a, "stride"_a)
      .def("add_softmax", &N::addSoftMax, "input"_a)
      .def("add_squeeze", &N::addSqueeze, "input"_a, "axes"_a)
      .def("add_topk", &N::addTopK, "input"_a, "op"_a, "k"_a, "axes"_a, "indices_type"_a = DataType::kINT32)
      .def("add_unary", &N::addUnary, "input"_a, "op"_a)
      .def("add_unsqueeze", &N::addUnsqueeze, "input"_a, "axes"_a);
}

ILayer* layer_at(Definition& self, int32_t index) {
  const int32_t count = self.getNbLayers();
  if (index < -count || index >= count) throw nb::index_error("the network has no such layer");
  return self.getLayer(index < 0 ? index + count : index);
}

}  // namespace

void bind_network(nb::module_& module) {
  using N = Definition;
  auto type = reporting_class<N>(module, "INetworkDefinition", nb::dynamic_attr());
  type.def_prop_rw("name", &N::getName, &N::setName)
      .def_prop_ro("builder", &N::getBuilder)
      .def_prop_ro("flags", &N::getFlags)
      .def_prop_ro("has_implicit_batch_dimension", &N::hasImplicitBatchDimension)
      .def_prop_ro("num_layers", &N::getNbLayers)
      .def_prop_ro("num_inputs", &N::getNbInputs)
      .def_prop_ro("num_outputs", &N::getNbOutputs)
      .def("__len__", &N::getNbLayers)
      .def("__getitem__", layer_at)
      .def("get_flag", &N::getFlag, "flag"_a)
      .def("get_layer", &N::getLayer, "index"_a)
      .def("get_input", &N::getInput, "index"_a, kPart)
      .def("get_output", &N::getOutput, "index"_a, kPart)
      .def("add_input", &N::addInput, "name"_a, "dtype"_a, "shape"_a, kPart)
      .def("remove_tensor", &N::removeTensor, "tensor"_a)
      .def("mark_output", &N::markOutput, "tensor"_a)
      .def("unmark_output", &N::unmarkOutput, "tensor"_a)
      .def("mark_output_for_shapes", &N::markOutputForShapes, "tensor"_a)
      .def("unmark_output_for_shapes", &N::unmarkOutputForShapes, "tensor"_a)
      .def("mark_debug", &N::markDebug, "tensor"_a)
      .def("unmark_debug", &N::unmarkDebug, "tensor"_a)
      .def("is_debug_tensor", &N::isDebugTensor, "tensor"_a)
      .def("mark_unfused_tensors_as_debug_tensors", &N::markUnfusedTensorsAsDebugTensors)
      .def("unmark_unfused_tensors_as_debug_tensors", &N::unmarkUnfusedTensorsAsDebugTensors)
      .def("mark_weights_refittable", &N::markWeightsRefittable, "name"_a)
      .def("unmark_weights_refittable", &N::unmarkWeightsRefittable, "name"_a)
      .def("are_weights_marked_refittable", &N::areWeightsMarkedRefittable, "name"_a);
  def_layers_with_weights(type);
  def_layers_with_lists(type);
  def_other_layers(type);
}

}  // namespace kiln::python
