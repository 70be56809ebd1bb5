#include "numerics/encoded_weights.h"

#include <algorithm>
#include <array>
#include <cstring>

#include "base/arithmetic.h"
#include "base/convert.h"

namespace bitfold {
namespace {

/// `values`, or `fallback` if absent, repeated to one per group or channel.
Tensor spread_parameters(const EncodedWeights& weights, const std::optional<Tensor>& values,
                         float fallback) {
  const Shape shape = weights.group_size > 0 ? weights.group_shape() : Shape{weights.outputs()};
  const int64_t count = element_count(shape);
  const std::vector<float> given = values ? values->to_vector<float>() : std::vector{fallback};
  const int64_t inner = weights.axis == 0 ? count / weights.outputs() : 1;
  std::vector<float> spread(count);
  for (int64_t i = 0; i < count; ++i) {
    spread[i] = given[std::ssize(given) == count ? i : i / inner % std::ssize(given)];
  }
  return Tensor::of(shape, spread);
}

template <int kBits>
void unpack_octets(const std::byte* packed, int64_t octets, uint8_t* labels) {
  for (int64_t octet = 0; octet < octets; ++octet) {
    uint64_t word = 0;
    std::memcpy(&word, packed + octet * kBits, kBits);
    // Three times, the upper half of each field moves up to make the field twice as wide.
    constexpr uint64_t kQuads = (uint64_t{1} << (4 * kBits)) - 1;
    constexpr uint64_t kPairs = ((uint64_t{1} << (2 * kBits)) - 1) * 0x0000000100000001;
    constexpr uint64_t kSingles = ((uint64_t{1} << kBits) - 1) * 0x0001000100010001;
    word = (word & kQuads) | ((word >> (4 * kBits) & kQuads) << 32);
    word = (word & kPairs) | ((word >> (2 * kBits) & kPairs) << 16);
    word = (word & kSingles) | ((word >> kBits & kSingles) << 8);
    std::memcpy(labels + octet * 8, &word, 8);
  }
}

}  // namespace

EncodedWeights EncodedWeights::of_floats(const Tensor& values, int64_t axis) {
  return {.shape = values.shape(), .bits = bits_of(values.dtype()), .labels = values, .axis = axis};
}

Shape EncodedWeights::group_shape() const {
  Shape groups = shape;
  groups[1 - axis] = ceil_div(shape[1 - axis], group_size);
  return groups;
}

bool EncodedWeights::is_linear() const {
  return table.dtype() == DType::kInt8 &&
         std::memcmp(table.data(), linear_table(bits).data(), table.bytes()) == 0;
}

int64_t EncodedWeights::bytes() const {
  int64_t total = labels.bytes() + (bits > 8 || is_linear() ? 0 : table.bytes());
  for (const auto* part : {&scales, &multipliers, &zeros}) total += *part ? (*part)->bytes() : 0;
  return total;
}

Tensor linear_table(int bits) {
  const int sign = 1 << (bits - 1);
  std::vector<int8_t> table(size_t{1} << bits);
  for (int label = 0; label < 2 * sign; ++label)
    table[label] = static_cast<int8_t>((label ^ sign) - sign);
  return Tensor::vector(table);
}

Tensor pack_labels(const Tensor& labels, int bits) {
  Tensor packed(DType::kUint8, {ceil_div(labels.size(), 8), bits});
  const auto* bytes = reinterpret_cast<const uint8_t*>(labels.data());
  for (int64_t first = 0; first < labels.size(); first += 8) {
    uint64_t word = 0;
    for (int64_t i = 0; i < std::min<int64_t>(8, labels.size() - first); ++i) {
      word |= uint64_t{bytes[first + i] & ((1U << bits) - 1)} << (i * bits);
    }
    std::memcpy(packed.data() + first / 8 * bits, &word, bits);
  }
  return packed;
}

void unpack_labels(const Tensor& packed, int bits, int64_t first, std::span<uint8_t> labels) {
  constexpr std::array kUnpackers{unpack_octets<1>, unpack_octets<2>, unpack_octets<3>,
                                  unpack_octets<4>, unpack_octets<5>, unpack_octets<6>,
                                  unpack_octets<7>, unpack_octets<8>};
  const auto* bytes = reinterpret_cast<const uint8_t*>(packed.data());
  // A lone label touches only its own bytes, so int4 and int8 tensors need no padding.
  const auto label_at = [&](int64_t index) {
    const int64_t bit = index * bits;
    const unsigned upper = bit % 8 + bits > 8 ? bytes[bit / 8 + 1] << 8U : 0;
    return static_cast<uint8_t>(((bytes[bit / 8] | upper) >> (bit % 8)) & ((1U << bits) - 1));
  };
  const int64_t count = std::ssize(labels);
  const int64_t head = std::min(round_up(first, 8) - first, count);
  const int64_t octets = (count - head) / 8;
  for (int64_t i = 0; i < head; ++i) labels[i] = label_at(first + i);
  kUnpackers[bits - 1](packed.data() + (first + head) / 8 * bits, octets, labels.data() + head);
  for (int64_t i = head + 8 * octets; i < count; ++i) labels[i] = label_at(first + i);
}

Tensor integer_codes(const EncodedWeights& weights) {
  if (weights.bits == 8 && weights.is_linear() && !weights.zeros && !weights.multipliers) {
    return Tensor::view(DType::kInt8, weights.shape, weights.labels.data(),
                        std::make_shared<Tensor>(weights.labels));
  }
  const WeightDecoder decoder(weights, false);
  std::vector<float> values(decoder.row_size());
  Tensor codes(DType::kInt8, weights.shape);
  for (int64_t row = 0; row < weights.shape[0]; ++row) {
    decoder.decode_row(row, values.data());
    std::ranges::transform(values, &codes.mutable_values<int8_t>()[row * decoder.row_size()],
                           [](float value) { return static_cast<int8_t>(value); });
  }
  return codes;
}

std::vector<float> channel_scales(const EncodedWeights& weights) {
  return spread_parameters({.shape = weights.shape, .axis = weights.axis}, weights.scales, 1)
      .to_vector<float>();
}

Tensor weight_factors(const EncodedWeights& weights, bool scaled) {
  Tensor factors = spread_parameters(weights, weights.multipliers, 1);
  if (!scaled) return factors;
  const Tensor scales = spread_parameters(weights, weights.scales, 1);
  const std::span<float> values = factors.mutable_values<float>();
  std::ranges::transform(values, scales.values<float>(), values.begin(), std::multiplies());
  return factors;
}

Tensor weight_zeros(const EncodedWeights& weights) {
  return spread_parameters(weights, weights.zeros, 0);
}

WeightDecoder::WeightDecoder(EncodedWeights weights, bool scaled)
    : weights_(std::move(weights)), row_size_(element_count(std::span(weights_.shape).subspan(1))) {
  if (weights_.bits > 8) return;
  table_ = weights_.table.to_vector<float>();
  factors_ = weight_factors(weights_, scaled).to_vector<float>();
  zeros_ = weight_zeros(weights_).to_vector<float>();
}

void WeightDecoder::decode_row(int64_t row, float* values) const {
  const EncodedWeights& w = weights_;
  if (w.bits > 8) {
    convert(w.labels.dtype(), w.labels.data() + row * row_size_ * w.bits / 8, DType::kFloat32,
            values, row_size_);
    return;
  }
  constexpr int64_t kChunk = 256;
  std::array<uint8_t, kChunk> labels{};
  for (int64_t first = 0; first < row_size_; first += kChunk) {
    const int64_t count = std::min(kChunk, row_size_ - first);
    unpack_labels(w.labels, w.bits, row * row_size_ + first, std::span(labels).first(count));
    for (int64_t i = 0; i < count; ++i) values[first + i] = table_[labels[i]];
  }
  const auto apply = [&](int64_t i, int64_t at) {
    values[i] = (values[i] - zeros_[at]) * factors_[at];
  };
  if (w.axis == 1) {
    const int64_t first = w.group_size > 0 ? row / w.group_size * row_size_ : 0;
    for (int64_t i = 0; i < row_size_; ++i) apply(i, first + i);
  } else if (w.group_size == 0) {
    for (int64_t i = 0; i < row_size_; ++i) apply(i, row);
  } else {
    const int64_t taps = row_size_ / w.shape[1];
    const int64_t groups = ceil_div(w.shape[1], w.group_size);
    for (int64_t channel = 0; channel < w.shape[1]; ++channel) {
      const int64_t first = (row * groups + channel / w.group_size) * taps;
      for (int64_t tap = 0; tap < taps; ++tap) apply(channel * taps + tap, first + tap);
    }
  }
}

Tensor decode_weights(const EncodedWeights& weights) {
  if (weights.bits > 8) return weights.labels.cast(DType::kFloat32);
  const WeightDecoder decoder(weights);
  Tensor values(DType::kFloat32, weights.shape);
  for (int64_t row = 0; row < weights.shape[0]; ++row) {
    decoder.decode_row(row, values.mutable_values<float>().data() + row * decoder.row_size());
  }
  return values;
}

}  // namespace bitfold
