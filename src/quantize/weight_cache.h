#pragma once

#include <map>
#include <mutex>
#include <string>
#include <tuple>
#include <vector>

#include "quantize/calibration.h"
#include "quantize/weights.h"
#include "quantize/winograd_ranges.h"

namespace bitfold {

/// The layers of one calibration, each quantized at most once in each way, however many recipes
/// are tried. Two recipes of a layer are the same way if their weights' recipes are equal and both
/// or neither have float activations. Layers must be those of the calibration's graph.
class WeightCache {
 public:
  /// `calibration` and `pool` must outlive the cache.
  WeightCache(const Calibration& calibration, ThreadPool& pool, Progress progress = ignore_progress)
      : calibration_(calibration), pool_(pool), progress_(std::move(progress)) {}

  const Calibration& calibration() const { return calibration_; }
  ThreadPool& pool() const { return pool_; }
  const Progress& progress() const { return progress_; }

  /// Quantizes layers, by Layer::output(), in each of the given ways. At few bits this is far more
  /// accurate than leaving it to weights(): it takes one more pass over the samples to find each
  /// layer's whole Gram matrix, and factors that once for all the ways.
  void prepare(const NameMap<std::vector<LayerRecipe>>& ways);

  /// What prepare() made, or else quantizes the layer now. It stays valid as long as the cache.
  const QuantizedWeights& weights(const Layer& layer, const LayerRecipe& recipe);

  /// The weights of each layer in a recipe. Only those fitted in sequence take time again.
  NameMap<QuantizedWeights> weights(const Recipe& recipe);

  /// The parameters of a value with a histogram. Several threads may ask at once.
  QuantParams activation_params(const std::string& value, Calibrator calibrator, int bits);

  /// Must come before a recipe in which one of these layers uses Winograd's algorithm.
  void observe_taps(std::span<const Layer> layers) {
    taps_ = observe_tap_ranges(calibration_, layers, pool_);
  }
  const TapRanges& taps() const { return taps_; }

 private:
  using Key = std::tuple<std::string, WeightRecipe, bool>;

  static Key key_of(const Layer& layer, const LayerRecipe& recipe);
  LayerInput input_of(const Layer& layer) const;

  const Calibration& calibration_;
  ThreadPool& pool_;
  Progress progress_;
  std::map<Key, QuantizedWeights> entries_;
  TapRanges taps_;
  std::mutex params_mutex_;
  std::map<std::tuple<std::string, Calibrator, int>, QuantParams> params_;
};

}  // namespace bitfold
