// Configs, and what they hold: profiles and timing caches.

#include <algorithm>

#include "define/definition.h"
#include "kiln/timing_cache.h"

namespace nvinfer1 {

using namespace kiln::trt;

namespace {

template <class Ranges>
auto* find_range(const Ranges& ranges, const char* name, OptProfileSelector select) {
  const auto input = ranges.find(name != nullptr ? name : "");
  return input != ranges.end() && input->second.contains(select) ? &input->second.at(select) : nullptr;
}

bool is_selector(OptProfileSelector select) {
  return select >= OptProfileSelector::kMIN && select <= OptProfileSelector::kMAX;
}

bool is_ordered(const IOptimizationProfile::Ranges::value_type& entry) {
  using enum OptProfileSelector;
  const auto& range = entry.second;
  return std::ssize(range) == EnumMax<OptProfileSelector>() &&
         std::ranges::equal(range.at(kMIN), range.at(kOPT), std::less_equal()) &&
         std::ranges::equal(range.at(kOPT), range.at(kMAX), std::less_equal());
}

}  // namespace

bool IOptimizationProfile::setDimensions(const char* inputName, OptProfileSelector select,
                                         const Dims& dims) noexcept {
  if (inputName == nullptr || !is_selector(select) || dims.nbDims < 0 || dims.nbDims > Dims::MAX_DIMS)
    return false;
  if (std::any_of(dims.d, dims.d + dims.nbDims, [](int64_t size) { return size < 0; })) return false;
  mShapes[inputName][select] = to_extents(dims);
  return true;
}

Dims IOptimizationProfile::getDimensions(const char* inputName, OptProfileSelector select) const noexcept {
  const kiln::Extents* shape = find_range(mShapes, inputName, select);
  return shape != nullptr ? to_dims(*shape) : kNoDims;
}

bool IOptimizationProfile::setShapeValuesV2(const char* inputName, OptProfileSelector select,
                                            const int64_t* values, int32_t nbValues) noexcept {
  if (inputName == nullptr || !is_selector(select) || values == nullptr || nbValues < 1) return false;
  mValues[inputName][select].assign(values, values + nbValues);
  mNarrowValues[inputName][select].assign(values, values + nbValues);
  return true;
}

bool IOptimizationProfile::setShapeValues(const char* inputName, OptProfileSelector select,
                                          const int32_t* values, int32_t nbValues) noexcept {
  return values != nullptr && nbValues > 0 &&
         setShapeValuesV2(inputName, select, kiln::Extents(values, values + nbValues).data(), nbValues);
}

int32_t IOptimizationProfile::getNbShapeValues(const char* inputName) const noexcept {
  const auto found = mValues.find(inputName != nullptr ? inputName : "");
  return found != mValues.end() ? static_cast<int32_t>(found->second.begin()->second.size()) : -1;
}

const int64_t* IOptimizationProfile::getShapeValuesV2(const char* inputName,
                                                      OptProfileSelector select) const noexcept {
  const auto* values = find_range(mValues, inputName, select);
  return values != nullptr ? values->data() : nullptr;
}

const int32_t* IOptimizationProfile::getShapeValues(const char* inputName,
                                                    OptProfileSelector select) const noexcept {
  const auto* values = find_range(mNarrowValues, inputName, select);
  return values != nullptr ? values->data() : nullptr;
}

bool IOptimizationProfile::isValid() const noexcept {
  return std::ranges::all_of(mShapes, is_ordered) && std::ranges::all_of(mValues, is_ordered);
}

IHostMemory* ITimingCache::serialize() const noexcept { return to_host_memory(mEntries->serialize()); }

bool ITimingCache::combine(const ITimingCache& inputCache, bool /*ignoreMismatch*/) noexcept {
  mEntries->combine(*inputCache.mEntries);
  return true;
}

bool ITimingCache::reset() noexcept {
  mEntries->clear();
  return true;
}

void BuilderSettings::setPluginsToSerialize(const char* const* paths, int32_t nbPaths) noexcept {
  mPlugins.clear();
  for (int32_t i = 0; paths != nullptr && i < nbPaths; ++i)
    mPlugins.emplace_back(paths[i] != nullptr ? paths[i] : "");
}

const char* BuilderSettings::getPluginToSerialize(int32_t index) const noexcept {
  return index >= 0 && index < getNbPluginsToSerialize() ? mPlugins[index].c_str() : nullptr;
}

// Whether it is valid is left to the build, which has a log to say why not.
int32_t BuilderSettings::addOptimizationProfile(const IOptimizationProfile* profile) noexcept {
  if (profile == nullptr) return -1;
  mProfiles.push_back(profile->shared_from_this());
  return getNbOptimizationProfiles() - 1;
}

bool BuilderSettings::setCalibrationProfile(const IOptimizationProfile* profile) noexcept {
  mCalibrationProfile = profile != nullptr ? profile->shared_from_this() : nullptr;
  return profile != nullptr;
}

void IBuilderConfig::reset() noexcept { static_cast<BuilderSettings&>(*this) = {}; }

ITimingCache* IBuilderConfig::createTimingCache(const void* blob, std::size_t size) const noexcept {
  const Log& log = mBuilder->log;
  return log.guard("createTimingCache", [&] {
    return new ITimingCache(std::make_shared<kiln::TimingCache>(
        kiln::TimingCache::deserialize(to_bytes(blob, size), log.native())));
  });
}

bool IBuilderConfig::setTimingCache(const ITimingCache& cache, bool ignoreMismatch) noexcept {
  mTimingCache = mEarlierCaches.emplace_back(std::make_shared<ITimingCache>(cache.entries()));
  mIgnoresMismatch = ignoreMismatch;
  return true;
}

}  // namespace nvinfer1
