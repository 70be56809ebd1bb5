#include "ops/linear/finishing.h"

#include <algorithm>
#include <cmath>

#include "ops/fusion.h"
#include "ops/layer_weights.h"

namespace bitfold {
namespace {

/// The sum of each output's integer weights, less their zero points.
std::vector<int32_t> weight_sums(EncodedWeights weights) {
  const int64_t outputs = weights.outputs();
  const int64_t depth = element_count(weights.shape) / outputs;
  std::vector<int32_t> sums(outputs);
  if (integer_fit(weights) == IntegerFit::kZerosApart) {
    sums = weight_zeros(weights).to_vector<int32_t>();
    for (int32_t& sum : sums) sum *= static_cast<int32_t>(-depth);
    weights.zeros.reset();
  }
  const Tensor codes = integer_codes(weights);
  const int8_t* values = codes.values<int8_t>().data();
  for (int64_t row = 0; row < weights.shape[0]; ++row) {
    if (weights.axis == 1) {
      for (int32_t& sum : sums) sum += *values++;
    } else {
      int32_t sum = 0;
      for (int64_t k = 0; k < depth; ++k) sum += *values++;
      sums[row] += sum;
    }
  }
  return sums;
}

template <class T>
std::vector<T> bias_or_zeros(const Binding& binding, int64_t outputs) {
  return binding.has(kLayerBias) ? binding.constant(kLayerBias).to_vector<T>()
                                 : std::vector<T>(outputs);
}

Storage storage_of(const std::optional<QuantParams>& params) {
  return params ? Storage::kBytes : Storage::kFloats;
}

}  // namespace

template <class T>
const T* Finishing::keep(const std::vector<T>& values) {
  Tensor& padded = columns_.emplace_back(Tensor(kDTypeOf<T>, {groups_, group_columns_}));
  const int64_t count = std::ssize(values) / groups_;
  for (int64_t group = 0; group < groups_; ++group) {
    T* columns = &padded.mutable_values<T>()[group * group_columns_];
    for (int64_t first = 0; first < group_columns_; first += count) {
      std::copy_n(&values[group * count], std::min(count, group_columns_ - first), columns + first);
    }
  }
  return padded.values<T>().data();
}

Finishing::Finishing(const Binding& binding, const EncodedWeights& weights, int64_t groups,
                     int64_t group_columns)
    : groups_(groups), group_columns_(group_columns) {
  const Fusion fusion = Fusion::of(binding.node);
  // Sums go straight to the output's steps, unless an activation needs their real values first.
  const float output_scale = fusion.output ? fusion.output->scale : 1;
  const float unit = fusion.has_curve() ? 1 : output_scale;
  const Range limits = fusion.limits();
  epilogue_ = {
      .residual_storage = binding.has(kLayerResidual) ? storage_of(fusion.second) : Storage::kNone,
      .residual_zero = fusion.second ? fusion.second->zero_point : 0,
      .residual_scale = (fusion.second ? fusion.second->scale : 1) / unit,
      .activate = fusion.has_curve(),
      .activation = fusion.activation.value_or(Unary{}),

      .low = limits.low,
      .high = limits.high,
      .output_storage = storage_of(fusion.output),
      .zero_point = fusion.output ? fusion.output->zero_point : 0};
  // Narrowing to bytes saturates by itself, provided that rounding to int32 did not overflow.
  epilogue_.clip = fusion.output
                       ? limits.high - limits.low < 255 || epilogue_.residual_scale > 0x1p20F
                       : fusion.activation && !fusion.has_curve();
  const UnaryOp curve = epilogue_.activation.op;
  const bool is_gelu = curve == UnaryOp::kGelu || curve == UnaryOp::kGeluTanh;
  if (fusion.has_curve() && (fusion.output || binding.has(kLayerGains) || !is_gelu)) {
    std::vector<float> gains = binding.has(kLayerGains)
                                   ? binding.constant(kLayerGains).to_vector<float>()
                                   : std::vector<float>(weights.outputs(), 1);
    gains.resize(weights.outputs(), float{gains[0]});
    for (float& gain : gains) gain /= output_scale;
    epilogue_.activation_scale = keep(gains);
  }
  if (epilogue_.activate && epilogue_.activation.op == UnaryOp::kLeakyRelu) {
    std::vector<float> slopes = binding.has(kLayerSlopes)
                                    ? binding.constant(kLayerSlopes).to_vector<float>()
                                    : std::vector{epilogue_.activation.alpha};
    slopes.resize(weights.outputs(), float{slopes[0]});
    epilogue_.slopes = keep(slopes);
  }
  if (binding.dtype(kLayerInput) == DType::kUint8) {
    add_integer_terms(binding, weights, unit);
  } else {
    epilogue_.bias = keep(bias_or_zeros<float>(binding, weights.outputs()));
  }
}

void Finishing::add_integer_terms(const Binding& binding, const EncodedWeights& weights,
                                  float unit) {
  const std::optional<QuantParams> input = Fusion::of(binding.node).input;
  const int64_t outputs = weights.outputs();
  std::vector<float> scales = channel_scales(weights);
  for (float& scale : scales) {
    scale = scale * (input ? input->scale : 1) / unit;
    epilogue_.clip |= epilogue_.output_storage == Storage::kBytes && std::abs(scale) > 0.5F;
  }
  epilogue_.scale = keep(scales);
  if (integer_fit(weights) == IntegerFit::kZerosApart) {
    epilogue_.weight_zeros = keep(weight_zeros(weights).to_vector<int32_t>());
  }
  if (!input) {
    std::vector<float> offsets = bias_or_zeros<float>(binding, outputs);
    for (float& offset : offsets) offset /= unit;
    epilogue_.bias = keep(std::vector<int32_t>(outputs));
    epilogue_.weight_sums = keep(weight_sums(weights));
    epilogue_.offset = keep(offsets);
    return;
  }
  // `sum w (x - Zx) + b = sum w x + (b - Zx sum w)`, so the zero point costs nothing at run time.
  // The parts may wrap around, since the total does not.
  std::vector<int32_t> bias = bias_or_zeros<int32_t>(binding, outputs);
  if (input->zero_point != 0) {
    const std::vector<int32_t> sums = weight_sums(weights);
    for (int64_t i = 0; i < outputs; ++i) {
      bias[i] = static_cast<int32_t>(bias[i] - int64_t{input->zero_point} * sums[i]);
    }
  }
  epilogue_.bias = keep(bias);
}

}  // namespace bitfold
