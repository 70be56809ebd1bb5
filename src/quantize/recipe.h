// A recipe says how each layer is stored and computed. Options or the search produce one, and
// apply_recipe() is the only code that acts on it.
#pragma once

#include <algorithm>
#include <compare>
#include <string_view>

#include "graph/graph.h"
#include "numerics/linear.h"
#include "quantize/layer.h"
#include "quantize/options.h"

namespace bitfold {

inline constexpr int kActivationBits = 8;
inline constexpr Grid kActivationGrid = unsigned_grid(kActivationBits);
inline constexpr int64_t kDefaultGroupSize = 64;

enum class WeightForm { kLinear, kCodebook, kFloat16 };

struct WeightRecipe {
  WeightForm form = WeightForm::kLinear;
  /// 2 to 8; for a codebook also 1; for kFloat16, 16.
  int bits = 8;
  Granularity granularity = Granularity::kChannel;
  int64_t group_size = kDefaultGroupSize;
  /// For kLinear.
  bool affine = false;
  /// Without data, weights round to nearest whatever this says.
  Rounding rounding = Rounding::kGptq;
  /// Of the integers that an integer layer multiplies by, if the target needs fewer than 8.
  int code_bits = 8;

  /// Those of a linear grid.
  Grid codes() const { return weight_grid(std::min(bits, code_bits)); }

  friend auto operator<=>(const WeightRecipe&, const WeightRecipe&) = default;
};

enum class ActivationMode { kStatic, kDynamic, kFloat };

/// How a layer takes its input. Unless that is kFloat, the layer computes in integers, and its
/// centroids lie on the int8 grid.
struct ActivationRecipe {
  ActivationMode mode = ActivationMode::kStatic;
  /// kStatic: 4 to 8, or 16. kDynamic: 4 to 8. kFloat: 32. Layers that share a static input all
  /// take it at the most bits, up to 8, that one of them asks for.
  int bits = kActivationBits;

  /// Whether the layer reads uint8 codes of a fixed scale, and can pass such on.
  bool on_bytes() const { return mode == ActivationMode::kStatic && bits <= kActivationBits; }

  friend auto operator<=>(const ActivationRecipe&, const ActivationRecipe&) = default;
};

inline constexpr ActivationRecipe kFloatActivations{ActivationMode::kFloat, 32};

/// The default is static int8.
struct LayerRecipe {
  WeightRecipe weights;
  ActivationRecipe activations;
  /// 2 or 4 for a convolution by Winograd's F(2, 3) or F(4, 3), and else 0.
  int winograd_side = 0;

  /// Never kAuto.
  Scheme scheme() const;

  friend auto operator<=>(const LayerRecipe&, const LayerRecipe&) = default;
};

inline constexpr LayerRecipe kFloat16Layer{{WeightForm::kFloat16, 16}, kFloatActivations};

struct Recipe {
  /// By Layer::output(). A layer that is absent stays in float.
  NameMap<LayerRecipe> layers;
  Calibrator calibrator = Calibrator::kMse;
  Target target = Target::kCpu;
  /// Fits the layers that use GPTQ at few bits one after the other, each to give the float model's
  /// outputs from the quantized model's inputs. That is the most accurate way, but it takes seconds
  /// for each large layer, and nothing of it can be cached.
  bool in_sequence = true;
};

/// Whether a layer has inputs enough for groups of this size. If not, each channel is one group.
bool has_groups(const Layer& layer, int64_t group_size);

/// Whether the integer kernels can take such weights.
bool can_be_integers(const Layer& layer, const WeightRecipe& recipe);

/// `wanted`, as far as a layer of `graph` allows it.
LayerRecipe fit_recipe(const Graph& graph, const Layer& layer, LayerRecipe wanted);

/// The layer's own recipe; but a recurrence computes in integers if the product before it does.
LayerRecipe as_computed(const Recipe& recipe, const Layer& layer);

/// Gives `wanted` to each layer of a simplified graph, as far as the layer allows.
Recipe uniform_recipe(const Graph& graph, const LayerRecipe& wanted);

/// Rejects options of method that are out of range, contradict each other, or lack their data.
void check_method(const QuantizeOptions& options, bool has_data);

/// The scheme of the options, or for kAuto the plainest that suits the other options and the data.
Scheme pinned_scheme(const QuantizeOptions& options, bool has_data);

/// What the options ask of each layer, with defaults for what they leave open.
LayerRecipe pinned_layer(const QuantizeOptions& options, bool has_data);

/// pinned_layer() for each layer, except that one with under 0.1% of the weights stays at 8 bits.
/// It calls check_method().
Recipe pinned_recipe(const Graph& graph, const QuantizeOptions& options, bool has_data);

/// As the command line spells it.
std::string_view name_of(Scheme scheme);

}  // namespace bitfold
