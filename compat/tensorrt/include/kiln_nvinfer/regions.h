#pragma once

// Loops, conditionals and attention: each is a group of layers, and belongs to its network.

#include "kiln_nvinfer/layer.h"

namespace kiln {
namespace trt {
class Definition;
}
}  // namespace kiln

namespace nvinfer1 {

KILN_ENUM(LoopOutput, kLAST_VALUE, kCONCATENATE, kREVERSE);
KILN_ENUM(TripLimit, kCOUNT, kWHILE);
KILN_ENUM(AttentionNormalizationOp, kNONE, kSOFTMAX);

class IAttention;
class IIfConditional;
class ILoop;

class KILN_NVINFER_API IRegion : public INoCopy {
 public:
  IRegion(kiln::trt::Definition& network, std::string name) : mNetwork(network), mName(std::move(name)) {}
  ~IRegion() override = default;

  bool setName(const char* name) noexcept {
    if (name != nullptr) mName = name;
    return name != nullptr;
  }
  const char* getName() const noexcept { return mName.c_str(); }
  /// The layers at its boundary, in the order in which they were added.
  const std::vector<ILayer*>& layers() const noexcept { return mLayers; }

 protected:
  template <class Layer, class Region, class... Settings>
  Layer* add(Region& self, std::vector<ITensor*> inputs, int nbOutputs, Settings... settings) noexcept;

 private:
  kiln::trt::Definition& mNetwork;
  std::string mName;
  std::vector<ILayer*> mLayers;
};

// ---- Loops

class KILN_NVINFER_API ILoopBoundaryLayer : public ILayer {
 public:
  ILoopBoundaryLayer(LayerType type, ILoop& loop) : ILayer(type), mLoop(&loop) {}
  ILoop* getLoop() const noexcept { return mLoop; }

 private:
  ILoop* mLoop;
};

/// Input 1 is its value in the next trip.
class KILN_NVINFER_API IRecurrenceLayer final : public ILoopBoundaryLayer {
 public:
  explicit IRecurrenceLayer(ILoop& loop) : ILoopBoundaryLayer(LayerType::kRECURRENCE, loop) {}
};

class KILN_NVINFER_API ITripLimitLayer final : public ILoopBoundaryLayer {
 public:
  ITripLimitLayer(ILoop& loop, TripLimit kind)
      : ILoopBoundaryLayer(LayerType::kTRIP_LIMIT, loop), mKind(kind) {}
  TripLimit getTripLimit() const noexcept { return mKind; }

 private:
  TripLimit mKind;
};

class KILN_NVINFER_API IIteratorLayer final : public ILoopBoundaryLayer {
 public:
  explicit IIteratorLayer(ILoop& loop) : ILoopBoundaryLayer(LayerType::kITERATOR, loop) {}
  KILN_LAYER_SETTING(int32_t, Axis, 0);
  KILN_LAYER_SETTING(bool, Reverse, false);
};

/// Input 1 is the length of a concatenation, which zeros make up after the last trip.
class KILN_NVINFER_API ILoopOutputLayer final : public ILoopBoundaryLayer {
 public:
  ILoopOutputLayer(ILoop& loop, LoopOutput kind)
      : ILoopBoundaryLayer(LayerType::kLOOP_OUTPUT, loop), mKind(kind) {}
  LoopOutput getLoopOutput() const noexcept { return mKind; }
  KILN_LAYER_SETTING(int32_t, Axis, 0);

 private:
  LoopOutput mKind;
};

class KILN_NVINFER_API ILoop final : public IRegion {
 public:
  using IRegion::IRegion;
  IRecurrenceLayer* addRecurrence(ITensor& initialValue) noexcept;
  ITripLimitLayer* addTripLimit(ITensor& tensor, TripLimit limit) noexcept;
  IIteratorLayer* addIterator(ITensor& tensor, int32_t axis = 0, bool reverse = false) noexcept;
  ILoopOutputLayer* addLoopOutput(ITensor& tensor, LoopOutput outputKind, int32_t axis = 0) noexcept;
};

// ---- Conditionals. A branch is what depends on the inputs; all else is computed before.

class KILN_NVINFER_API IIfConditionalBoundaryLayer : public ILayer {
 public:
  IIfConditionalBoundaryLayer(LayerType type, IIfConditional& conditional)
      : ILayer(type), mConditional(&conditional) {}
  IIfConditional* getConditional() const noexcept { return mConditional; }

 private:
  IIfConditional* mConditional;
};

template <LayerType kType>
class KILN_NVINFER_API ConditionalLayerOf final : public IIfConditionalBoundaryLayer {
 public:
  explicit ConditionalLayerOf(IIfConditional& conditional)
      : IIfConditionalBoundaryLayer(kType, conditional) {}
};

using IConditionLayer = ConditionalLayerOf<LayerType::kCONDITION>;
using IIfConditionalInputLayer = ConditionalLayerOf<LayerType::kCONDITIONAL_INPUT>;
using IIfConditionalOutputLayer = ConditionalLayerOf<LayerType::kCONDITIONAL_OUTPUT>;

class KILN_NVINFER_API IIfConditional final : public IRegion {
 public:
  using IRegion::IRegion;
  IConditionLayer* setCondition(ITensor& condition) noexcept;
  IIfConditionalInputLayer* addInput(ITensor& input) noexcept;
  IIfConditionalOutputLayer* addOutput(ITensor& trueOutput, ITensor& falseOutput) noexcept;
};

// ---- Attention, with no scale: [batch, heads, positions, depth]

class KILN_NVINFER_API IAttentionBoundaryLayer : public ILayer {
 public:
  IAttentionBoundaryLayer(LayerType type, IAttention& attention) : ILayer(type), mAttention(&attention) {}
  IAttention* getAttention() const noexcept { return mAttention; }

 private:
  IAttention* mAttention;
};

template <LayerType kType>
class KILN_NVINFER_API AttentionLayerOf final : public IAttentionBoundaryLayer {
 public:
  explicit AttentionLayerOf(IAttention& attention) : IAttentionBoundaryLayer(kType, attention) {}
};

using IAttentionInputLayer = AttentionLayerOf<LayerType::kATTENTION_INPUT>;
using IAttentionOutputLayer = AttentionLayerOf<LayerType::kATTENTION_OUTPUT>;

class KILN_NVINFER_API IAttention final : public IRegion {
 public:
  IAttention(kiln::trt::Definition& network, std::string name, ITensor& query, ITensor& key, ITensor& value);

  // None of these changes a shape.
  KILN_BOOL_SETTING(AttentionNormalizationOp, NormalizationOperation, AttentionNormalizationOp::kSOFTMAX);
  KILN_BOOL_SETTING(bool, Causal, false);
  /// Every attention builds, fused or not.
  KILN_BOOL_SETTING(bool, Decomposable, false);

  bool setInput(int32_t index, ITensor& input) noexcept {
    layers().front()->setInput(index, input);
    return getInput(index) == &input;
  }
  int32_t getNbInputs() const noexcept { return layers().front()->getNbInputs(); }
  ITensor* getInput(int32_t index) const noexcept { return layers().front()->getInput(index); }
  int32_t getNbOutputs() const noexcept { return 1; }
  ITensor* getOutput(int32_t index) const noexcept { return layers().back()->getOutput(index); }
  bool setMask(ITensor& mask) noexcept { return setInput(3, mask); }
  ITensor* getMask() const noexcept { return getInput(3); }

  bool setNormalizationQuantizeScale(ITensor& scale) noexcept { return setInput(4, scale); }
  ITensor* getNormalizationQuantizeScale() const noexcept { return getInput(4); }
  KILN_BOOL_SETTING(DataType, NormalizationQuantizeToType, DataType::kFP8);

  bool setMetadata(const char* metadata) noexcept {
    layers().front()->setMetadata(metadata);
    return true;
  }
  const char* getMetadata() const noexcept { return layers().front()->getMetadata(); }
  bool setNbRanks(int32_t nbRanks) noexcept { return layers().front()->setNbRanks(nbRanks); }
  int32_t getNbRanks() const noexcept { return 1; }
};

}  // namespace nvinfer1
